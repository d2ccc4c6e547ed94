"""Reads and writes the command lines and batch files of oneDNN's benchdnn."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from convlab.formats import explicit, onednn_quantization, post_ops
from convlab.formats.benchdnn_descriptor import (
    PAIR,
    PER_AXIS,
    canonical_descriptor,
    read_descriptor,
)
from convlab.formats.benchdnn_match import canonical_line, matches
from convlab.formats.code import ExportError, writer_for
from convlab.formats.imports import Import
from convlab.problem.geometry import span
from convlab.problem.row import Row
from convlab.problem.settings import QUANTIZED_DTYPES
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import choice, typed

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

_DIRECTIONS = {
    **dict.fromkeys(("fwd_b", "fwd_d", "fwd_i"), "forward"),
    "bwd_d": "backward_data",
    **dict.fromkeys(("bwd_w", "bwd_wb"), "backward_weight"),
}
_WEIGHT_TAGS = {
    "oihw": ("abx", "oiw", "oihw", "oidhw"),
    "ohwi": ("axb", "owi", "ohwi", "odhwi"),
    "hwio": ("xba", "wio", "hwio", "dhwio"),
}
_TYPES = {
    **{"float32": "f32", "tf32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"},
    **{"int8": "s8", "uint8": "u8", "int32": "s32"},
    **{"float8_e4m3": "f8_e4m3", "float8_e5m2": "f8_e5m2"},
}
# One tensor's type, as in u8:s8:f32 and in the older u8s8f32.
_TYPE = re.compile(r"[bt]?[fsu]\d+(?:_e\dm\d)?")
_MATH_MODES = ("strict", "tf32", "f16", "bf16", "any")
_QUANTIZATION = ("attr-zero-points", "attr-scales", "attr-oscale")
_REPRO = "__REPRO:"
_MOST_INCLUDES = 200
_MOST_VARIANTS = 10_000


def is_format(text: str) -> bool:
    return re.search(rf"(?m)(?:^|[ \t])(?:--batch=|(?:{PAIR}){{3}})", text) is not None


def dtype_under_fpmath(dtype: str, attribute: str, result: Import) -> str:
    """Returns a convolution's dtype under a math mode, which lets oneDNN round float32 inputs."""
    mode = choice("the fpmath mode", attribute.partition(":")[0] or "strict", _MATH_MODES)
    if dtype != "float32" or mode == "strict":
        return dtype
    if mode != "tf32":
        result.remark(
            f"convlab has no fpmath mode {mode}: those rows have the dtype tf32, which is stricter. "
            f"To check a kernel that uses the mode, give --dtype {'float16' if mode == 'f16' else 'bfloat16'}."
        )
    return "tf32"


def _is_program(word: str) -> bool:
    return not word.startswith("--") and "benchdnn" in word.partition('"')[0]


def _is_printed(line: str) -> bool:
    """Returns whether benchdnn printed a line: a problem's result, or the totals."""
    return _REPRO in line or line.startswith(("tests:", "total:", "total perf:", "==="))


def _words(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields each word of a batch file as (line number, word, the comment just before it)."""
    comment, continued, in_shell = "", "", False
    for number, line in enumerate(text.split("\n"), 1):
        # benchdnn's own output has each problem's whole line after its result.
        line = f"--reset {line.partition(_REPRO)[2]}" if _is_printed(line) else line
        words = re.findall(r'(?:[^\s"]|"[^"]*"|")+', line)
        words = words[: next((n for n, word in enumerate(words) if word[0] == "#"), None)]
        comment = line if line.lstrip().startswith("#") else comment
        if words:
            words[0], continued = continued + words[0], ""
            in_shell = words[-1].endswith("\\") and (in_shell or any(map(_is_program, words)))
            # A batch file joins the words around a lone backslash, and a shell keeps them apart.
            if words[-1].endswith("\\"):
                continued = words.pop()[:-1] or (words.pop() if words and not in_shell else "")
        for word in words:
            yield number, word, comment
            comment = comment if word.startswith("--") else ""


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
            if word == "--reset" or _is_program(word):
                self.options = {}
            elif word.startswith("--batch="):
                self._include(value, folder)
            elif word.startswith("--") and option in DRIVERS:
                self.driver = option
            elif word.startswith("--"):
                self.options[option] = value.strip("\"'")
            elif not re.fullmatch(r"-v\d+|&&|;", word):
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
        axes = zip(*(values[name] for name in PER_AXIS[:5]), strict=True)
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

    def _variants(self, driver: str) -> Iterator[dict[str, str]]:
        """Yields each combination of the options that shape a row, with one value for each."""
        pooling = driver == "pool"
        types = "cfg" if self.options.get("cfg") and not self.options.get("dt") else "dt"
        lists = {
            "mb": self._option("0", "mb"),
            **({"alg": self._option("max", "alg")} if pooling else {}),
            "dir": self._option("fwd_d" if pooling else "fwd_b", "dir"),
            types: self._option("f32", types),
            "bia-dt": ["undef"] if pooling else self._option("undef", "bia-dt"),
            "tag" if pooling else "stag": self._option("", "tag", "stag"),
            **(
                {"wtag": self._option("", "wtag")}
                if driver == "conv" and self.options.get("wtag")
                else {}
            ),
            "attr-post-ops": self._option("", "attr-post-ops"),
            "attr-fpmath": self._option("", "attr-fpmath"),
            **{name: self._option("", name) for name in _QUANTIZATION if self.options.get(name)},
        }
        if prod(map(len, lists.values())) > _MOST_VARIANTS:
            raise ConvlabError(f"its options give more than {_MOST_VARIANTS:,} combinations")
        return (dict(zip(lists, values, strict=True)) for values in product(*lists.values()))

    def _add_rows(self, descriptor: str, driver: str, comment: str) -> None:
        values, name = read_descriptor(descriptor, driver)
        repeats = (re.search(r"\*([1-9]\d{0,5})$", part) for part in name.split("&"))
        count = sum(int(repeat[1]) if repeat else 1 for repeat in repeats)
        pattern, is_run = self.options.get("match"), False
        for variant in self._variants(driver):
            fields = values | {"batch": typed(variant["mb"]) or values["batch"]}
            if pattern:
                printed = canonical_descriptor(descriptor, fields)
                if not matches(pattern, canonical_line(driver, self.options | variant, printed)):
                    continue
            is_run = True
            self.result.add(fields | self._variant_values(driver, variant), count, name, comment)
        if not is_run:
            self.result.passed_over += 1

    def _variant_values(self, driver: str, variant: dict[str, str]) -> dict[str, Any]:
        """Returns the fields and settings that one combination of options gives."""
        result, post = self.result, variant["attr-post-ops"]
        direction = choice("--dir", variant["dir"], _DIRECTIONS)
        types, tag = (
            variant.get("dt", variant.get("cfg", "")),
            variant.get("tag", variant.get("stag")),
        )
        row: dict[str, Any] = {
            "direction": _DIRECTIONS[direction],
            **result.dtypes(_DIRECTIONS[direction], *(_TYPE.findall(types) or [types])),
            "layout": "channels_last" if tag in CHANNELS_LAST else "channels_first",
        }
        if driver == "pool":
            row |= POOLINGS[choice("--alg", variant["alg"], POOLINGS)]
            if post:
                result.remark("A pooling's post-ops are left out.")
        else:
            has_bias_type = variant["bia-dt"] not in ("undef", "") and direction != "bwd_d"
            row["bias"] = direction in ("fwd_b", "bwd_wb") or has_bias_type
            row["dtype"] = dtype_under_fpmath(row["dtype"], variant["attr-fpmath"], result)
            row |= post_ops.read(post, row["direction"], result)
            if row["dtype"] in QUANTIZED_DTYPES:
                points, scales, output_scales = (variant.get(name, "") for name in _QUANTIZATION)
                row |= onednn_quantization.read(points, scales, output_scales, is_log=False)
            for order, tags in _WEIGHT_TAGS.items():
                if variant.get("wtag") in tags:
                    row["weight_layout"] = order
        return row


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
    names = ("x", "weight", "dy") if is_conv else ("x", "dy")
    each = [_TYPES[settings.operand_format(name).storage] for name in names]
    if settings.out_dtype != "auto":
        each[{"forward": -1, "backward_data": 0}.get(settings.direction, 1)] = _TYPES[
            settings.out_dtype
        ]
    types = ":".join(each) if len(set(each)) > 1 or (each[1] == "u8" and is_conv) else each[0]
    # End padding is deduced from the output's size, so it can be anything that a window reaches.
    kept = [(max(b, 0), a) if case.pad_mode == "zeros" else (0, 0) for b, a in case.padding]
    case, step = explicit.split_padding(case, kept, "benchdnn")
    direction = {
        "forward": "FWD_B" if case.bias else "FWD_D",
        "backward_data": "BWD_D",
        "backward_weight": "BWD_WB" if case.bias else "BWD_W",
        "backward_bias": "BWD_WB",
    }
    tag = "axb" if settings.layout == "channels_last" else "abx"
    if is_conv:
        # A post-op would come before the steps that benchdnn lacks.
        is_last = not case.channel_scale and not (step and kind == "deconv")
        post = post_ops.write(case) if is_last else ""
        options = f"--{kind} --reset --stag={tag} --dtag={tag}"
        if settings.weight_layout != "auto" and kind == "conv" and case.groups == 1:
            options += f" --wtag={_WEIGHT_TAGS[settings.weight_layout][0]}"
        # oneDNN has post-ops only for the forward pass.
        options += f" --attr-post-ops={post}" if post and settings.direction == "forward" else ""
        options += " --attr-fpmath=tf32" if settings.dtype == "tf32" else ""
        options += onednn_quantization.write(row) if settings.is_quantized else ""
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
    note = explicit.row_comment(row, read_back.rows()[0], step)
    return f"# {note}\n{line}\n" if note else f"{line}\n"
