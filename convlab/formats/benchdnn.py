"""oneDNN's benchdnn: problem descriptors, and batch files of them."""

import re
from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from convlab.formats import explicit
from convlab.formats.code import ExportError, writer_for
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
LAST_TAGS = ("axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc")

_PAIR = r"(mb|g|[io]c|[iokspd][dhw])(-?[0-9]{1,12})_?"
_DIRECTIONS = {
    "fwd_b": "forward",
    "fwd_d": "forward",
    "fwd_i": "forward",
    "bwd_d": "backward_data",
    "bwd_w": "backward_weight",
    "bwd_wb": "backward_weight",
}
_POST_OPS = {"": "none", "relu": "relu", "clip:0:6": "relu6"}
_TYPES = {
    **{"float32": "f32", "tf32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"},
    **{"int8": "s8", "uint8": "u8", "int32": "s32"},
    **{"float8_e4m3": "f8_e4m3", "float8_e5m2": "f8_e5m2"},
}
# One tensor's type, as in u8:s8:f32 and in the older u8s8f32.
_TYPE = re.compile(r"[bt]?[fsu]\d+(?:_e\dm\d)?")
_MOST_INCLUDES = 200
_MOST_VARIANTS = 10_000


def holds(text: str) -> bool:
    return re.search(rf"(?m)(?:^|[ \t])(?:--batch=|(?:{_PAIR}){{3}})", text) is not None


def _half(total: int) -> int:
    """As C divides."""
    return -(-total // 2) if total < 0 else total // 2


def geometry(descriptor: str, driver: str) -> tuple[dict[str, Any], str]:
    """A descriptor's fields, and its name."""
    match = re.fullmatch(rf"_?((?:{_PAIR})++)(?:n(?P<name>.*))?", descriptor)
    if not match:
        raise ConvlabError(f"{shown(descriptor)} is not a descriptor")
    keys = {key: int(value) for key, value in re.findall(_PAIR, match[1])}
    used = "".join(axis for axis in "dhw" if any(key + axis in keys for key in "ioksp"))
    if used not in ("w", "h", "d", "hw", "dhw"):
        raise ConvlabError(f"{shown(descriptor)} must give the axes w, h, d, h and w, or all three")
    # A dilation alone does not bring an axis in, as long as it only repeats the copied one.
    for axis in set("dhw") - set(used):
        if keys.get(f"d{axis}") not in (None, keys.get(f"d{used[0]}", 0)):
            raise ConvlabError(f"{shown(descriptor)} gives d{axis}, but no i{axis}")
    for name in (
        "ic",
        *(key + axis for axis in used for key in "ik"),
        *["oc"] * (driver != "pool"),
    ):
        if name not in keys:
            raise ConvlabError(f"{shown(descriptor)} has no {name}")
    axes = []
    for axis in {"h": "hh", "d": "ddd"}.get(used, used):
        size, kernel, dilation = keys[f"i{axis}"], keys[f"k{axis}"], keys.get(f"d{axis}", 0) + 1
        stride = whole("stride", keys.get(f"s{axis}", 1))
        before = keys.get(f"p{axis}")
        out = keys.get(f"o{axis}")
        reach = span(kernel, dilation)
        if out is None:
            before = before or 0
            steps = size + 2 * before - reach
            out = (
                (size - 1) * stride + reach - 2 * before
                if driver == "deconv"
                else int(steps / stride) + 1
            )
        few, many = (size, out) if driver == "deconv" else (out, size)
        total = (few - 1) * stride + reach - many
        before = _half(total) if before is None else before
        after = total - before
        extra = before - after if driver == "deconv" and 0 < before - after < stride else 0
        axes.append((size, kernel, stride, dilation, (before, after + extra), extra))
    names = ("size", "kernel", "stride", "dilation", "padding", "output_padding")
    values: dict[str, Any] = dict(zip(names, zip(*axes, strict=True), strict=True))
    values |= {"batch": keys.get("mb", 2), "channels": keys["ic"]}
    if driver != "pool":
        op = "conv" if driver == "conv" else "conv_transpose"
        values |= {"op": op, "out_channels": keys["oc"], "groups": keys.get("g", 1) or 1}
    return values, (match["name"] or "").strip('"')


def _words(text: str) -> Iterator[tuple[int, str, str]]:
    """Each with its line, and the comment that came just before it."""
    comment, glued = "", ""
    for number, line in enumerate(text.split("\n"), 1):
        words = re.findall(r'(?:[^\s"]|"[^"]*"|")+', line)
        words = words[: next((n for n, word in enumerate(words) if word[0] == "#"), None)]
        comment = line if line.lstrip().startswith("#") else comment
        if words:
            words[0], glued = glued + words[0], ""
            if words[-1].endswith("\\"):
                glued = words.pop()[:-1] or (words.pop() if words else "")
        for word in words:
            yield number, word, comment
            comment = comment if word.startswith("--") else ""


class _Reader:
    def __init__(
        self, found: Import, driver: str | None, load: Callable[[Path], str] | None
    ) -> None:
        self.found, self.driver, self.load = found, driver, load
        self.options: dict[str, str] = {}
        self.includes = 0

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
            elif "benchdnn" in word.partition('"')[0] or re.fullmatch(r"-v\d+", word):
                continue
            else:
                driver = self.driver or self._guessed(word)
                with self.found.at([f"{number}{name}"]):
                    self._problem(word, driver, comment)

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

    def _guessed(self, descriptor: str) -> str:
        """A descriptor does not say what it is. One that fits only as transposed is not guessed at."""
        if not re.search(r"oc\d", descriptor.partition("n")[0]):
            return "pool"
        try:
            values, _ = geometry(descriptor, "conv")
        except ConvlabError:
            return "conv"
        axes = zip(
            *(values[name] for name in ("size", "kernel", "stride", "dilation", "padding")),
            strict=True,
        )
        if any(s > 1 and sum(pair) >= 2 * span(k, d) + i * (s - 1) for i, k, s, d, pair in axes):
            raise ConvlabError(
                f"{shown(descriptor)} looks transposed: put --deconv, or --conv, before it"
            )
        self.found.remark(
            "Nothing says --conv or --deconv, so descriptors with oc are read as convolutions."
        )
        return "conv"

    def _each(self, default: str, *names: str) -> list[str]:
        given = next((self.options[name] for name in names if self.options.get(name)), default)
        return list(dict.fromkeys(given.lower().split(",")))

    def _problem(self, descriptor: str, driver: str, comment: str) -> None:
        found, pooling = self.found, driver == "pool"
        if pattern := self.options.get("match"):
            # Only patterns that cannot backtrack without end.
            if (
                re.search(r"\)[*+{]", pattern)
                or len(re.findall(r"[*+{?]", pattern)) > 3
                or len(descriptor) > 300
            ):
                raise ConvlabError(f"--match={pattern} is too intricate to apply")
            try:
                if not re.search(pattern, descriptor):
                    found.passed_over += 1
                    return
            except re.error as error:
                raise ConvlabError(f"--match={pattern}: {error}") from None
        values, name = geometry(descriptor, driver)
        count = sum(
            int(times[1]) if (times := re.search(r"\*([1-9]\d{0,5})$", part)) else 1
            for part in name.split("&")
        )
        lists = [
            self._each("0", "mb"),
            self._each("max", "alg") if pooling else [""],
            self._each("fwd_d" if pooling else "fwd_b", "dir"),
            self._each("f32", "dt", "cfg"),
            self._each("abx", "tag", "stag"),
            self._each("", "attr-post-ops"),
        ]
        if prod(map(len, lists)) > _MOST_VARIANTS:
            raise ConvlabError(f"its options give more than {_MOST_VARIANTS:,} combinations")
        for batch, algorithm, direction, types, tag, post in product(*lists):
            direction = choice("--dir", direction, _DIRECTIONS)
            row = values | {
                "batch": typed(batch) or values["batch"],
                "direction": _DIRECTIONS[direction],
                "dtype": found.dtype(*(_TYPE.findall(types) or [types])),
                "layout": "channels_last" if tag in LAST_TAGS else "channels_first",
            }
            row |= (
                POOLINGS[choice("--alg", algorithm, POOLINGS)]
                if pooling
                else {"bias": direction in ("fwd_b", "bwd_wb")}
            )
            if driver == "conv" and post in _POST_OPS:
                row["activation"] = _POST_OPS[post]
            elif post:
                found.remark("Post-ops other than a convolution's relu are left out.")
            found.add(row, count, name, comment)


def read(
    text: str, found: Import, path: Path | None = None, load: Callable[[Path], str] | None = None
) -> None:
    """`load` reads an included file. The folder of `path` says which driver the descriptors are for."""
    folder = path and path.parent
    _Reader(found, folder.name if folder and folder.name in DRIVERS else None, load).batch(
        text, folder
    )


_KINDS = {
    "conv": "conv",
    "conv_transpose": "deconv",
    **dict.fromkeys(("max_pool", "adaptive_max_pool"), "max"),
    **dict.fromkeys(("avg_pool", "adaptive_avg_pool"), "avg"),
}


def write(row: Row) -> str:
    kind, is_conv = writer_for(_KINDS, row.case, "benchdnn"), row.case.operator.has_weight
    settings, case = row.settings, explicit.windowed(row.case, "benchdnn")
    if settings.dtype not in _TYPES:
        raise ExportError(f"benchdnn has no {settings.dtype}")
    # oneDNN's integer weights are always signed.
    types = "u8:s8:u8" if is_conv and settings.dtype == "uint8" else _TYPES[settings.dtype]
    # End padding is deduced from the output's size, so it can be anything that a window reaches.
    kept = [(max(before, 0), after) for before, after in case.padding]
    case, steps = explicit.padded_first(
        case, kept if case.pad_mode == "zeros" else [(0, 0)] * case.rank, "benchdnn"
    )
    direction = {
        "forward": "FWD_B" if case.bias else "FWD_D",
        "backward_data": "BWD_D",
        "backward_weight": "BWD_WB" if case.bias else "BWD_W",
    }
    tag = "axb" if settings.layout == "channels_last" else "abx"
    if is_conv:
        post = next(word for word, name in _POST_OPS.items() if name == case.activation)
        options = f"--{kind} --reset --stag={tag} --dtag={tag}" + f" --attr-post-ops={post}" * bool(
            post
        )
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
    line = (
        f"{options} --dir={direction[settings.direction]} --dt={types} {head}{axes}"
        + f'_n"{name}"' * bool(name)
    )
    read(line, back := Import(NAME))
    note = explicit.comment(row.case, back.rows()[0].case, steps)
    return f"# {note}\n" * bool(note) + f"{line}\n"
