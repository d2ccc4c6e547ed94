"""Applies benchdnn's `--match`, which searches the whole line that it prints for a problem."""

import re
from collections.abc import Mapping
from functools import lru_cache

from convlab.text.errors import ConvlabError

# The options in the order of printing, each with the default at which it is not printed.
_CONV_OPTIONS = {
    **{"dir": "FWD_B", "dt": "f32:f32:f32", "cfg": "f32", "bia-dt": "undef"},
    **{"stag": "any", "wtag": "any", "dtag": "any", "strides": "::", "alg": "direct"},
}
_POOL_OPTIONS = {"dir": "FWD_D", "dt": "f32:f32", "cfg": "f32", "tag": "abx", "alg": "max"}
_SHORT_ALGORITHMS = {
    **{"pooling_max": "max", "pooling_avg_exclude_padding": "avg_np"},
    **{"pooling_avg_include_padding": "avg_p", "convolution_direct": "direct"},
    **{"convolution_auto": "auto", "convolution_wino": "wino"},
}


def canonical_line(driver: str, options: Mapping[str, str], descriptor: str) -> str:
    """Returns the line that benchdnn prints for one problem, given its canonical descriptor."""
    defaults = _POOL_OPTIONS if driver == "pool" else _CONV_OPTIONS
    values = defaults | {name: options[name] for name in defaults if options.get(name)}
    values["dir"], algorithm = values["dir"].upper(), values["alg"].lower()
    values["alg"] = _SHORT_ALGORITHMS.get(algorithm, algorithm)
    if ":" not in values["dt"]:
        values["dt"] = ":".join([values["dt"]] * len(defaults["dt"].split(":")))
    if values["dir"] in ("FWD_B", "BWD_WB"):
        values.pop("bia-dt", None)
    printed = {name: value for name, value in values.items() if value != defaults[name]}
    printed |= {
        n: v for n, v in options.items() if n.startswith("attr") and v not in ("", "strict")
    }
    engine = [f"--engine={options['engine']}"] if options.get("engine", "cpu") != "cpu" else []
    words = (f"--{name}={value}" for name, value in printed.items())
    return " ".join([f"--{driver}", *engine, *words, descriptor])


@lru_cache(maxsize=4096)
def matches(pattern: str, line: str) -> bool:
    """Applies a `--match` pattern, and refuses one that could backtrack without end."""
    # A search finds the same lines without .* at the start, and far sooner.
    needed = re.sub(r"^(?:\.\*)+(?![*+?{])", "", pattern)
    quantifiers = re.findall(r"[*+{?]", needed)
    if re.search(r"\)[*+{]", needed) or len(quantifiers) > 3 or len(line) > 300:
        raise ConvlabError(f"--match={pattern} is too intricate to apply")
    try:
        return re.search(needed, line) is not None
    except re.error as error:
        raise ConvlabError(f"--match={pattern}: {error}") from None
