"""Reads and writes the problem descriptors and batch files of oneDNN's benchdnn."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from convlab.formats import explicit
from convlab.formats.code import ExportError, activation_for, writer_for
from convlab.formats.imports import Import
from convlab.problem.geometry import span
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import choice, typed, whole

NAME = "benchdnn descriptors"
DRIVERS = ("conv", "deconv", "pool")
POOLINGS: dict[str, dict[str, Any]] = {
    "max": {"op": "max_pool"},
    "avg_np": {"op": "avg_pool", "count_pad": False},
    "avg_p": {"op": "avg_pool"},
    "pooling_max": {"op": "max_pool"},
    "pooling_avg_exclude_padding": {"op": "avg_pool", "count_pad": False},
    "pooling_avg_include_padding": {"op": "avg_pool"},
}
CHANNELS_LAST = ("axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc")

_PAIR = r"(mb|g|[io]c|[iokspd][dhw])(-?[0-9]{1,12})_?"
_DIRECTIONS = {
    **dict.fromkeys(("fwd_b", "fwd_d", "fwd_i"), "forward"),
    "bwd_d": "backward_data",
    **dict.fromkeys(("bwd_w", "bwd_wb"), "backward_weight"),
}
_POST_OPS = {"": "none", "relu": "relu", "clip:0:6": "relu6"}
_TYPES = {
    **{"float32": "f32", "tf32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"},
    **{"int8": "s8", "uint8": "u8", "int32": "s32"},
    **{"float8_e4m3": "f8_e4m3", "float8_e5m2": "f8_e5m2"},
}
# One tensor's type, as in u8:s8:f32 and in the older u8s8f32.
_TYPE = re.compile(r"[bt]?[fsu]\d+(?:_e\dm\d)?")
_PER_AXIS = ("size", "kernel", "stride", "dilation", "padding", "output_padding")
_MOST_INCLUDES = 200
_MOST_VARIANTS = 10_000


def is_format(text: str) -> bool:
    return re.search(rf"(?m)(?:^|[ \t])(?:--batch=|(?:{_PAIR}){{3}})", text) is not None


def read_descriptor(descriptor: str, driver: str) -> tuple[dict[str, Any], str]:
    """Returns the fields of a descriptor's case, and its name."""
    match = re.fullmatch(rf"_?((?:{_PAIR})++)(?:n(?P<name>.*))?", descriptor)
    if not match:
        raise ConvlabError(f"{shown(descriptor)} is not a descriptor")
    keys = {key: int(value) for key, value in re.findall(_PAIR, match[1])}
    used = "".join(axis for axis in "dhw" if any(key + axis in keys for key in "ioksp"))
    if used not in ("w", "h", "d", "hw", "dhw"):
        raise ConvlabError(f"{shown(descriptor)} must give the axes w, h, d, h and w, or all three")
    # An axis that is not given may have a dilation only if it repeats the first given axis's.
    for axis in set("dhw") - set(used):
        if keys.get(f"d{axis}") not in (None, keys.get(f"d{used[0]}", 0)):
            raise ConvlabError(f"{shown(descriptor)} gives d{axis}, but no i{axis}")
    required = ["ic", *(key + axis for axis in used for key in "ik")]
    for name in required if driver == "pool" else [*required, "oc"]:
        if name not in keys:
            raise ConvlabError(f"{shown(descriptor)} has no {name}")
    axes = []
    for axis in {"h": "hh", "d": "ddd"}.get(used, used):
        size, kernel, dilation = keys[f"i{axis}"], keys[f"k{axis}"], keys.get(f"d{axis}", 0) + 1
        stride = whole("stride", keys.get(f"s{axis}", 1))
        before, out, reach = keys.get(f"p{axis}"), keys.get(f"o{axis}"), span(kernel, dilation)
        # benchdnn's divisions round towards zero, as in C.
        if out is None:
            before = before or 0
            if driver == "deconv":
                out = (size - 1) * stride + reach - 2 * before
            else:
                out = int((size + 2 * before - reach) / stride) + 1
        windows, covered = (size, out) if driver == "deconv" else (out, size)
        total = (windows - 1) * stride + reach - covered
        if before is None:
            before = -(-total // 2) if total < 0 else total // 2
        after = total - before
        extra = before - after if driver == "deconv" and 0 < before - after < stride else 0
        axes.append((size, kernel, stride, dilation, (before, after + extra), extra))
    values: dict[str, Any] = dict(zip(_PER_AXIS, zip(*axes, strict=True), strict=True))
    values |= {"batch": keys.get("mb", 2), "channels": keys["ic"]}
    if driver != "pool":
        op = "conv" if driver == "conv" else "conv_transpose"
        values |= {"op": op, "out_channels": keys["oc"], "groups": keys.get("g", 1) or 1}
    return values, (match["name"] or "").strip('"')


def _words(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields each word of a batch file as (line number, word, the comment just before it)."""
    comment, continued = "", ""
    for number, line in enumerate(text.split("\n"), 1):
        words = re.findall(r'(?:[^\s"]|"[^"]*"|")+', line)
        words = words[: next((n for n, word in enumerate(words) if word[0] == "#"), None)]
        comment = line if line.lstrip().startswith("#") else comment
        if words:
            words[0], continued = continued + words[0], ""
            if words[-1].endswith("\\"):
                continued = words.pop()[:-1] or (words.pop() if words else "")
        for word in words:
            yield number, word, comment
            comment = comment if word.startswith("--") else ""


def _matches(pattern: str, descriptor: str) -> bool:
    """Applies a `--match` pattern, and refuses one that could backtrack without end."""
    quantifiers = re.findall(r"[*+{?]", pattern)
    if re.search(r"\)[*+{]", pattern) or len(quantifiers) > 3 or len(descriptor) > 300:
        raise ConvlabError(f"--match={pattern} is too intricate to apply")
    try:
        return re.search(pattern, descriptor) is not None
    except re.error as error:
        raise ConvlabError(f"--match={pattern}: {error}") from None


@dataclass
class _Reader:
    """The state of reading a batch file: options apply to the descriptors after them."""

    result: Import
    driver: str | None
    load: Callable[[Path], str] | None
    options: dict[str, str] = field(default_factory=dict)
    includes: int = 0

    def batch(self, text: str, folder: Path | None, name: str = "") -> None:
        for number, word, comment in _words(text):
            option, _, value = word.removeprefix("--").partition("=")
            if word == "--reset":
                self.options = {}
            elif word.startswith("--batch="):
                self._include(value, folder)
            elif word.startswith("--") and option in DRIVERS:
                self.driver = option
            elif word.startswith("--"):
                self.options[option] = value
            elif "benchdnn" not in word.partition('"')[0] and not re.fullmatch(r"-v\d+", word):
                driver = self.driver or self._guess_driver(word)
                with self.result.at([f"{number}{name}"]):
                    self._add_rows(word, driver, comment)

    def _include(self, name: str, folder: Path | None) -> None:
        self.includes += 1
        if folder is None or self.load is None:
            raise ConvlabError(
                f"--batch={name} names a file, which only a file on the command line or in Python may do"
            )
        if self.includes > _MOST_INCLUDES:
            raise ConvlabError(
                f"more than {_MOST_INCLUDES} files are included: one may include itself"
            )
        self.batch(self.load(folder / name), (folder / name).parent, f" of {name}")

    def _guess_driver(self, descriptor: str) -> str:
        """Returns the driver for a bare descriptor. It refuses one that fits only as transposed."""
        if not re.search(r"oc\d", descriptor.partition("n")[0]):
            return "pool"
        try:
            values, _ = read_descriptor(descriptor, "conv")
        except ConvlabError:
            return "conv"
        axes = zip(*(values[name] for name in _PER_AXIS[:5]), strict=True)
        if any(s > 1 and sum(pair) >= 2 * span(k, d) + i * (s - 1) for i, k, s, d, pair in axes):
            raise ConvlabError(
                f"{shown(descriptor)} looks transposed: put --deconv, or --conv, before it"
            )
        self.result.remark(
            "Nothing says --conv or --deconv, so descriptors with oc are read as convolutions."
        )
        return "conv"

    def _option(self, default: str, *names: str) -> list[str]:
        given = next((self.options[name] for name in names if self.options.get(name)), default)
        return list(dict.fromkeys(given.lower().split(",")))

    def _add_rows(self, descriptor: str, driver: str, comment: str) -> None:
        result, pooling, pattern = self.result, driver == "pool", self.options.get("match")
        if pattern and not _matches(pattern, descriptor):
            result.passed_over += 1
            return
        values, name = read_descriptor(descriptor, driver)
        repeats = (re.search(r"\*([1-9]\d{0,5})$", part) for part in name.split("&"))
        count = sum(int(repeat[1]) if repeat else 1 for repeat in repeats)
        lists = [
            self._option("0", "mb"),
            self._option("max", "alg") if pooling else [""],
            self._option("fwd_d" if pooling else "fwd_b", "dir"),
            self._option("f32", "dt", "cfg"),
            self._option("abx", "tag", "stag"),
            self._option("", "attr-post-ops"),
        ]
        if prod(map(len, lists)) > _MOST_VARIANTS:
            raise ConvlabError(f"its options give more than {_MOST_VARIANTS:,} combinations")
        for batch, algorithm, direction, types, tag, post in product(*lists):
            direction = choice("--dir", direction, _DIRECTIONS)
            row = values | {
                "batch": typed(batch) or values["batch"],
                "direction": _DIRECTIONS[direction],
                "dtype": result.dtype(*(_TYPE.findall(types) or [types])),
                "layout": "channels_last" if tag in CHANNELS_LAST else "channels_first",
            }
            if pooling:
                row |= POOLINGS[choice("--alg", algorithm, POOLINGS)]
            else:
                row["bias"] = direction in ("fwd_b", "bwd_wb")
            if driver == "conv" and post in _POST_OPS:
                row["activation"] = _POST_OPS[post]
            elif post:
                result.remark("Post-ops other than a convolution's relu are left out.")
            result.add(row, count, name, comment)


def read(
    text: str, result: Import, path: Path | None = None, load: Callable[[Path], str] | None = None
) -> None:
    """Reads a batch file. `load` reads an included file, and `path`'s folder may name the driver."""
    folder = path and path.parent
    driver = folder.name if folder and folder.name in DRIVERS else None
    _Reader(result, driver, load).batch(text, folder)


_KINDS = {"conv": "conv", "conv_transpose": "deconv", "max_pool": "max", "avg_pool": "avg"}
_KINDS |= {"adaptive_max_pool": "max", "adaptive_avg_pool": "avg"}


def write(row: Row) -> str:
    kind, is_conv = writer_for(_KINDS, row.case, "benchdnn"), row.case.operator.has_weight
    settings, case = row.settings, explicit.with_plain_windows(row.case, "benchdnn")
    if settings.dtype not in _TYPES:
        raise ExportError(f"benchdnn has no {settings.dtype}")
    # oneDNN's integer weights are always signed.
    types = "u8:s8:u8" if is_conv and settings.dtype == "uint8" else _TYPES[settings.dtype]
    # End padding is deduced from the output's size, so it can be anything that a window reaches.
    kept = [(max(b, 0), a) if case.pad_mode == "zeros" else (0, 0) for b, a in case.padding]
    case, step = explicit.split_padding(case, kept, "benchdnn")
    direction = {
        "forward": "FWD_B" if case.bias else "FWD_D",
        "backward_data": "BWD_D",
        "backward_weight": "BWD_WB" if case.bias else "BWD_W",
    }
    tag = "axb" if settings.layout == "channels_last" else "abx"
    if is_conv:
        post = activation_for({name: word for word, name in _POST_OPS.items()}, case, "benchdnn")
        options = f"--{kind} --reset --stag={tag} --dtag={tag}"
        options += f" --attr-post-ops={post}" if post else ""
        head = f"g{case.groups}mb{case.batch}_ic{case.channels}oc{case.out_channels}"
    else:
        algorithm = kind if kind != "avg" else "avg_p" if case.count_pad else "avg_np"
        options = f"--pool --reset --tag={tag} --alg={algorithm}"
        head = f"mb{case.batch}ic{case.channels}"
    sizes = zip("dhw"[-case.rank :], case.size, case.output_size, case.axes, strict=True)
    axes = "".join(
        f"_i{x}{i}o{x}{o}k{x}{a.kernel}s{x}{a.stride}d{x}{a.dilation - 1}p{x}{a.before}"
        for x, i, o, a in sizes
    )
    name = re.sub(r"[^\w.:/-]", "_", row.label or "")
    line = f"{options} --dir={direction[settings.direction]} --dt={types} {head}{axes}"
    line += f'_n"{name}"' if name else ""
    read(line, read_back := Import(NAME))
    note = explicit.comment(row.case, read_back.rows()[0].case, step)
    return f"# {note}\n{line}\n" if note else f"{line}\n"
