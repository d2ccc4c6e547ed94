"""MIOpenDriver command lines, alone or in a log."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from convlab.formats import explicit
from convlab.formats.code import ExportError, writer_for
from convlab.formats.imports import Import, distinct_lines
from convlab.problem.geometry import padding_pair
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import choice, typed, whole

NAME = "MIOpenDriver lines"


def _flags(table: str) -> dict[str, str]:
    """From `SHORT LONG` pairs, both spellings to the long name."""
    words = table.split()
    pairs = list(zip(words[::2], words[1::2], strict=True))
    return {f"-{short}": name for short, name in pairs} | {f"--{name}": name for _, name in pairs}


# -u is the stride along the height for a convolution, and along the width for pooling.
_BOTH = (
    "n batchsize  c in_channels  H in_h  p pad_h  q pad_w  m mode  z pad_mode  F forw  t "
    "time  i iter  V verify  w wall  r pad_val  P print  P printconv "
)
_CONV = _flags(
    _BOTH
    + """k out_channels  _ spatial_dim  g group_count  ! in_d  W in_w  @ fil_d  y fil_h  x fil_w
    # conv_stride_d  u conv_stride_h  v conv_stride_w  $ pad_d  ^ dilation_d  l dilation_h  j dilation_w
    % trans_output_pad_d  Y trans_output_pad_h  X trans_output_pad_w  b bias
    I in_layout  f fil_layout  O out_layout  Z tensor_vect  L vector_length
    U in_cast_type  R wei_cast_type  T out_cast_type  s search  S solution  G gpualloc  o dump_output
    C verification_cache  d in_data  e weights  a in_bias  D dout_data"""
)
_POOL = _flags(
    _BOTH
    + """W input  D in_d  d spatial_dim  Z win_d  y win_h  x win_w  s pool_stride_d  v pool_stride_h
    u pool_stride_w  o pad_d  M index_position  I index_type  j in_data  k out_data  l dump_root"""
) | {f"--{name}": name for name in ("in_w", "dinput", "output", "doutput")}
_ANY_COMMAND = re.compile(r"MIOpenDriver(?:\.exe)?[:\"]?[^\S\n]+")
_COMMAND = re.compile(rf"{_ANY_COMMAND.pattern}((?:conv|pool).*)")
# Where the command ends in a script.
_SHELL = re.compile(r"[|;&]|\s\d?>|\s#")
_SUFFIXES = {
    **{"float32": "", "tf32": "", "float16": "fp16", "bfloat16": "bfp16"},
    **{"int8": "int8", "float8": "fp8", "bfloat8": "bfp8"},
}
_CASTS = ("in_cast_type", "wei_cast_type", "out_cast_type")
_PASSES = {1: "forward", 2: "backward_data", 4: "backward_weight"}


def holds(text: str) -> bool:
    return _ANY_COMMAND.search(text) is not None


def read(text: str, found: Import) -> None:
    def command(line: str) -> str | None:
        match = _COMMAND.search(line)
        return match[1].strip() if match else None

    for (line, comment), places in distinct_lines(text, command, found).items():
        with found.at(places):
            for values in _problems(line, found):
                found.add(values, len(places), comment=comment)


@lru_cache(maxsize=4096)
def _number(name: str, text: str) -> int:
    return whole(f"--{name}", typed(text), 0)


@cache
def _axis_flags(prefix: str, rank: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{axis}" for axis in "dhw"[-rank:])


@lru_cache(maxsize=4096)
def _numbers(
    names: tuple[str, ...], texts: tuple[str | None, ...], default: int
) -> tuple[int, ...]:
    pairs = zip(names, texts, strict=True)
    return tuple(default if text is None else _number(name, text) for name, text in pairs)


class _Given(dict[str, str]):
    def number(self, name: str, default: int) -> int:
        text = self.get(name)
        return default if text is None else _number(name, text)

    def each(self, prefix: str, rank: int, default: int) -> tuple[int, ...]:
        names = _axis_flags(prefix, rank)
        return _numbers(names, tuple(map(self.get, names)), default)

    def word(self, name: str, *choices: str) -> str:
        return choice(f"--{name}", self[name], choices) if name in self else choices[0]


def _problems(line: str, found: Import) -> Iterator[dict[str, Any]]:
    command, *words = (_SHELL.split(line)[0] if re.search("[|;&>#]", line) else line).split()
    table = _CONV if command.startswith("conv") else _POOL
    given = _Given()
    for flag, value in zip(words[::2], words[1::2], strict=False):
        if flag not in table:
            raise ConvlabError(f"{command} has no flag {shown(flag)} that convlab knows")
        given[table[flag]] = value
    if len(words) % 2:
        raise ConvlabError(f"{shown(words[-1])} has no value: the line may be cut short")
    values, directions = (_convolution if table is _CONV else _pooling)(given, found)
    casts = [given[name] for name in _CASTS if given.get(name, "-1") != "-1"]
    values["dtype"] = found.dtype(command[4:] or "fp32", *casts)
    return (values | {"direction": direction} for direction in directions)


def _rank(given: _Given) -> int:
    return int(given.word("spatial_dim", "2", "3"))


def _layout(name: str, found: Import) -> str:
    if name.upper() not in ("NCHW", "NCDHW", "NHWC", "NDHWC"):
        found.remark(f"convlab has no layout {shown(name)}: those rows run channels-first.")
    return "channels_last" if name.upper() in ("NHWC", "NDHWC") else "channels_first"


def _convolution(given: _Given, found: Import) -> tuple[dict[str, Any], list[str]]:
    rank, transposed = _rank(given), given.word("mode", "conv", "trans") == "trans"
    size, kernel = given.each("in", rank, 32), given.each("fil", rank, 3)
    stride, dilation = given.each("conv_stride", rank, 1), given.each("dilation", rank, 1)
    padding, named = given.each("pad", rank, 0), given.word("pad_mode", "default", "same", "valid")
    if named != "default" and not transposed and 1 in (max(dilation), max(kernel)) and min(stride):
        # The driver puts half of TensorFlow's total, rounded down, on both sides.
        padding = tuple(
            padding_pair(named, *axis)[0] for axis in zip(size, kernel, stride, strict=True)
        )
    layouts = [_layout(given.get(f"{name}_layout", "NCHW"), found) for name in ("in", "fil", "out")]
    if len(set(layouts)) > 1:
        found.remark(
            "Some lines give their tensors different layouts: those rows take the input's."
        )
    if given.number("tensor_vect", 0) or any(given.get(name, "-1") != "-1" for name in _CASTS):
        found.remark("Casts and channel vectorisation are left out.")
    values = {
        "op": "conv_transpose" if transposed else "conv",
        "batch": given.number("batchsize", 100),
        "channels": given.number("in_channels", 3),
        "out_channels": given.number("out_channels", 32),
        "groups": given.number("group_count", 1) or 1,
        "size": size,
        "kernel": kernel,
        "stride": stride,
        "dilation": dilation,
        "padding": padding,
        "output_padding": given.each("trans_output_pad", rank, 0) if transposed else 0,
        "bias": given.get("bias", "0") != "0",
        "layout": layouts[0],
    }
    passes = int(given.word("forw", *"01234567")) or 7
    return values, [direction for bit, direction in _PASSES.items() if passes & bit]


def _pooling(given: _Given, found: Import) -> tuple[dict[str, Any], list[str]]:
    tensor, _, order = given.get("input", "").partition(",")
    if "x" in tensor:
        shape, steps = typed(tensor), typed(order)
        if not isinstance(shape, tuple) or len(shape) not in (4, 5):
            raise ConvlabError(f"--input must be NxCxHxW or NxCxDxHxW, not {shown(tensor)}")
        if isinstance(steps, tuple):
            order = "NHWC" if steps[1:2] == (1,) and shape[1] != 1 and steps[-1] != 1 else "NCHW"
    else:
        given |= {"in_w": tensor} if tensor else {}
        shape = (
            given.number("batchsize", 100),
            given.number("in_channels", 3),
            *given.each("in", _rank(given), 32),
        )
    rank, mode = len(shape) - 2, given.word("mode", "max", "avg", "avg_in")
    named = given.word("pad_mode", "default", "same", "valid")
    values = {
        "op": "max_pool" if mode == "max" else "avg_pool",
        "batch": shape[0],
        "channels": shape[1],
        "size": shape[2:],
        "kernel": given.each("win", rank, 3),
        "stride": given.each("pool_stride", rank, 1),
        "padding": given.each("pad", rank, 0) if named == "default" else named,
        "count_pad": mode != "avg",
        "layout": _layout(order or "NCHW", found),
    }
    passes = {"0": ["forward", "backward_data"], "1": ["forward"], "2": ["backward_data"]}
    return values, passes[given.word("forw", *passes)]


_MODES = {
    "conv": "conv",
    "conv_transpose": "trans",
    **dict.fromkeys(("max_pool", "adaptive_max_pool"), "max"),
    **dict.fromkeys(("avg_pool", "adaptive_avg_pool"), "avg"),
}


def write(row: Row) -> str:
    mode, is_conv = writer_for(_MODES, row.case, "MIOpenDriver"), row.case.operator.has_weight
    settings, case = row.settings, explicit.windowed(row.case, "MIOpenDriver")
    if settings.dtype not in _SUFFIXES:
        raise ExportError(f"MIOpenDriver has no {settings.dtype}")
    if not is_conv and max(case.dilation) > 1:
        raise ExportError("MIOpenDriver has no dilated pooling")
    same = not is_conv and not case.even_padding and case.replace(padding="same") == case
    even = [(max(min(pair), 0) * (case.pad_mode == "zeros"),) * 2 for pair in case.padding]
    case, steps = explicit.padded_first(case, list(case.padding) if same else even, "MIOpenDriver")
    rank, last = max(case.rank, 2), settings.layout == "channels_last"

    def each(flags: str, values: Any, flat: int) -> str:
        pairs = zip(flags[-rank:], (flat, *values)[-rank:], strict=True)
        return " ".join(f"-{flag} {value}" for flag, value in pairs)

    pads, axes = [before for before, _ in case.padding], "DHW"[-rank:]
    layout = f"N{axes}C" if last else f"NC{axes}"
    passes = next(bit for bit, direction in _PASSES.items() if direction == settings.direction)
    if is_conv:
        words = [
            f"conv{_SUFFIXES[settings.dtype]} -n {case.batch} -c {case.channels} -k {case.out_channels}",
            "--spatial_dim 3" * (rank == 3),
            *(each("!HW", case.size, 1), each("@yx", case.kernel, 1), each("$pq", pads, 0)),
            *(each("#uv", case.stride, 1), each("^lj", case.dilation, 1)),
            each("%YX", case.output_padding, 0) if mode == "trans" else "",
            f"-m {mode} -g {case.groups}" + " -b 1" * case.bias,
            f"-I {layout} -f {layout} -O {layout}" * last,
        ]
    else:
        shape = "x".join(map(str, (case.batch, case.channels, *(1, *case.size)[-rank:])))
        mode = "avg_in" if mode == "avg" and case.count_pad else mode
        words = [
            f"pool{_SUFFIXES[settings.dtype]} --input {shape},{layout}",
            *(each("Zyx", case.kernel, 1), each("svu", case.stride, 1)),
            "-z same" if same else each("opq", pads, 0),
            f"-m {mode}",
        ]
    line = " ".join(filter(None, [*words, f"-F {passes}"]))
    # The short flags of the depth are characters that a shell would act on.
    long = {flag: f"--{name}" for flag, name in _CONV.items() if flag[1] in "!@#$^%"}
    line = " ".join(long.get(word, word) for word in line.split())
    back = Row.of(next(_problems(line, Import(NAME))))
    note = explicit.comment(row.case, back.case, steps)
    return f"# {note}\n" * bool(note) + f"MIOpenDriver {line}\n"
