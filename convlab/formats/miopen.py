"""Reads and writes MIOpenDriver command lines, alone or in a log."""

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


def _flag_names(table: str) -> dict[str, str]:
    """Maps both spellings of each flag to its long name, given `SHORT LONG` pairs."""
    words = table.split()
    pairs = list(zip(words[::2], words[1::2], strict=True))
    return {f"-{short}": name for short, name in pairs} | {f"--{name}": name for _, name in pairs}


# -u is the stride along the height for a convolution, and along the width for pooling.
_SHARED_FLAGS = (
    "n batchsize  c in_channels  H in_h  p pad_h  q pad_w  m mode  z pad_mode  F forw  t "
    "time  i iter  V verify  w wall  r pad_val  P print  P printconv "
)
_CONV = _flag_names(
    _SHARED_FLAGS
    + """k out_channels  _ spatial_dim  g group_count  ! in_d  W in_w  @ fil_d  y fil_h  x fil_w
    # conv_stride_d  u conv_stride_h  v conv_stride_w  $ pad_d  ^ dilation_d  l dilation_h  j dilation_w
    % trans_output_pad_d  Y trans_output_pad_h  X trans_output_pad_w  b bias
    I in_layout  f fil_layout  O out_layout  Z tensor_vect  L vector_length
    U in_cast_type  R wei_cast_type  T out_cast_type  s search  S solution  G gpualloc  o dump_output
    C verification_cache  d in_data  e weights  a in_bias  D dout_data"""
)
_POOL = _flag_names(
    _SHARED_FLAGS
    + """W input  D in_d  d spatial_dim  Z win_d  y win_h  x win_w  s pool_stride_d  v pool_stride_h
    u pool_stride_w  o pad_d  M index_position  I index_type  j in_data  k out_data  l dump_root"""
) | {f"--{name}": name for name in ("in_w", "dinput", "output", "doutput")}
_ANY_COMMAND = re.compile(r"MIOpenDriver(?:\.exe)?[:\"]?[^\S\n]+")
_COMMAND = re.compile(rf"{_ANY_COMMAND.pattern}((?:conv|pool)(?:.*\S)?)")
# A command in a script ends at one of these.
_SHELL = re.compile(r"[|;&]|\s\d?>|\s#")
_SUFFIXES = {
    **{"float32": "", "tf32": "", "float16": "fp16", "bfloat16": "bfp16"},
    **{"int8": "int8", "float8": "fp8", "bfloat8": "bfp8"},
}
_CASTS = ("in_cast_type", "wei_cast_type", "out_cast_type")
_PASSES = {1: "forward", 2: "backward_data", 4: "backward_weight"}


def is_format(text: str) -> bool:
    return _ANY_COMMAND.search(text) is not None


def read(text: str, result: Import) -> None:
    for (line, comment), places in distinct_lines(text, _COMMAND, result).items():
        with result.at(places):
            for values in _line_rows(line, result):
                result.add(values, len(places), comment=comment)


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


class _Flags(dict[str, str]):
    """The values of a command line's flags, by long name."""

    def number(self, name: str, default: int) -> int:
        text = self.get(name)
        return default if text is None else _number(name, text)

    def per_axis(self, prefix: str, rank: int, default: int) -> tuple[int, ...]:
        names = _axis_flags(prefix, rank)
        return _numbers(names, tuple(map(self.get, names)), default)

    def word(self, name: str, *choices: str) -> str:
        """Returns a flag's value, which must be one of `choices` and defaults to the first."""
        return choice(f"--{name}", self[name], choices) if name in self else choices[0]


def _line_rows(line: str, result: Import) -> Iterator[dict[str, Any]]:
    command, *words = (_SHELL.split(line)[0] if re.search("[|;&>#]", line) else line).split()
    table = _CONV if command.startswith("conv") else _POOL
    flags = _Flags()
    for flag, value in zip(words[::2], words[1::2], strict=False):
        if flag not in table:
            raise ConvlabError(f"{command} has no flag {shown(flag)} that convlab knows")
        flags[table[flag]] = value
    if len(words) % 2:
        raise ConvlabError(f"{shown(words[-1])} has no value: the line may be cut short")
    values, directions = (_convolution if table is _CONV else _pooling)(flags, result)
    casts = [flags[name] for name in _CASTS if flags.get(name, "-1") != "-1"]
    values["dtype"] = result.dtype(command[4:] or "fp32", *casts)
    return (values | {"direction": direction} for direction in directions)


def _rank(flags: _Flags) -> int:
    return int(flags.word("spatial_dim", "2", "3"))


def _layout(name: str, result: Import) -> str:
    if name.upper() not in ("NCHW", "NCDHW", "NHWC", "NDHWC"):
        result.remark(f"convlab has no layout {shown(name)}: those rows run channels-first.")
    return "channels_last" if name.upper() in ("NHWC", "NDHWC") else "channels_first"


def _convolution(flags: _Flags, result: Import) -> tuple[dict[str, Any], list[str]]:
    rank, transposed = _rank(flags), flags.word("mode", "conv", "trans") == "trans"
    size, kernel = flags.per_axis("in", rank, 32), flags.per_axis("fil", rank, 3)
    stride, dilation = flags.per_axis("conv_stride", rank, 1), flags.per_axis("dilation", rank, 1)
    padding, named = (
        flags.per_axis("pad", rank, 0),
        flags.word("pad_mode", "default", "same", "valid"),
    )
    if named != "default" and not transposed and 1 in (max(dilation), max(kernel)) and min(stride):
        # The driver puts half of TensorFlow's total, rounded down, on both sides.
        axes = zip(size, kernel, stride, strict=True)
        padding = tuple(padding_pair(named, *axis)[0] for axis in axes)
    layouts = [
        _layout(flags.get(f"{name}_layout", "NCHW"), result) for name in ("in", "fil", "out")
    ]
    if len(set(layouts)) > 1:
        result.remark(
            "Some lines give their tensors different layouts: those rows take the input's."
        )
    if flags.number("tensor_vect", 0) or any(flags.get(name, "-1") != "-1" for name in _CASTS):
        result.remark("Casts and channel vectorisation are left out.")
    values = {
        "op": "conv_transpose" if transposed else "conv",
        "batch": flags.number("batchsize", 100),
        "channels": flags.number("in_channels", 3),
        "out_channels": flags.number("out_channels", 32),
        "groups": flags.number("group_count", 1) or 1,
        "size": size,
        "kernel": kernel,
        "stride": stride,
        "dilation": dilation,
        "padding": padding,
        "output_padding": flags.per_axis("trans_output_pad", rank, 0) if transposed else 0,
        "bias": flags.get("bias", "0") != "0",
        "layout": layouts[0],
    }
    passes = int(flags.word("forw", *"01234567")) or 7
    return values, [direction for bit, direction in _PASSES.items() if passes & bit]


def _pooling(flags: _Flags, result: Import) -> tuple[dict[str, Any], list[str]]:
    tensor, _, order = flags.get("input", "").partition(",")
    if "x" in tensor:
        shape, steps = typed(tensor), typed(order)
        if not isinstance(shape, tuple) or len(shape) not in (4, 5):
            raise ConvlabError(f"--input must be NxCxHxW or NxCxDxHxW, not {shown(tensor)}")
        if isinstance(steps, tuple):
            order = "NHWC" if steps[1:2] == (1,) and shape[1] != 1 and steps[-1] != 1 else "NCHW"
    else:
        flags |= {"in_w": tensor} if tensor else {}
        batch, channels = flags.number("batchsize", 100), flags.number("in_channels", 3)
        shape = (batch, channels, *flags.per_axis("in", _rank(flags), 32))
    rank, mode = len(shape) - 2, flags.word("mode", "max", "avg", "avg_in")
    named = flags.word("pad_mode", "default", "same", "valid")
    values = {
        "op": "max_pool" if mode == "max" else "avg_pool",
        "batch": shape[0],
        "channels": shape[1],
        "size": shape[2:],
        "kernel": flags.per_axis("win", rank, 3),
        "stride": flags.per_axis("pool_stride", rank, 1),
        "padding": flags.per_axis("pad", rank, 0) if named == "default" else named,
        "count_pad": mode != "avg",
        "layout": _layout(order or "NCHW", result),
    }
    passes = {"0": ["forward", "backward_data"], "1": ["forward"], "2": ["backward_data"]}
    return values, passes[flags.word("forw", *passes)]


_MODES = {"conv": "conv", "conv_transpose": "trans", "max_pool": "max", "avg_pool": "avg"}
_MODES |= {"adaptive_max_pool": "max", "adaptive_avg_pool": "avg"}


def write(row: Row) -> str:
    mode, is_conv = writer_for(_MODES, row.case, "MIOpenDriver"), row.case.operator.has_weight
    settings, case = row.settings, explicit.with_plain_windows(row.case, "MIOpenDriver")
    if settings.dtype not in _SUFFIXES:
        raise ExportError(f"MIOpenDriver has no {settings.dtype}")
    if not is_conv and max(case.dilation) > 1:
        raise ExportError("MIOpenDriver has no dilated pooling")
    same = not is_conv and not case.even_padding and case.replace(padding="same") == case
    even = [(max(min(pair), 0) if case.pad_mode == "zeros" else 0,) * 2 for pair in case.padding]
    case, step = explicit.split_padding(case, list(case.padding) if same else even, "MIOpenDriver")
    rank, is_last = max(case.rank, 2), settings.layout == "channels_last"

    def per_axis(flags: str, values: Any, neutral: int = 1) -> str:
        """Writes a flag for each axis. A 1-D case gets a height axis with the `neutral` value."""
        pairs = zip(flags[-rank:], (neutral, *values)[-rank:], strict=True)
        return " ".join(f"-{flag} {value}" for flag, value in pairs)

    pads, axes = [before for before, _ in case.padding], "DHW"[-rank:]
    layout, suffix = f"N{axes}C" if is_last else f"NC{axes}", _SUFFIXES[settings.dtype]
    passes = next(bit for bit, direction in _PASSES.items() if direction == settings.direction)
    if is_conv:
        words = [
            f"conv{suffix} -n {case.batch} -c {case.channels} -k {case.out_channels}",
            "--spatial_dim 3" if rank == 3 else "",
            *(per_axis("!HW", case.size), per_axis("@yx", case.kernel), per_axis("$pq", pads, 0)),
            *(per_axis("#uv", case.stride), per_axis("^lj", case.dilation)),
            per_axis("%YX", case.output_padding, 0) if mode == "trans" else "",
            f"-m {mode} -g {case.groups}{' -b 1' if case.bias else ''}",
            f"-I {layout} -f {layout} -O {layout}" if is_last else "",
        ]
    else:
        shape = "x".join(map(str, (case.batch, case.channels, *(1, *case.size)[-rank:])))
        words = [
            f"pool{suffix} --input {shape},{layout}",
            *(per_axis("Zyx", case.kernel), per_axis("svu", case.stride)),
            "-z same" if same else per_axis("opq", pads, 0),
            "-m avg_in" if mode == "avg" and case.count_pad else f"-m {mode}",
        ]
    # The short flags of the depth are characters that a shell would act on.
    long = {flag: f"--{name}" for flag, name in _CONV.items() if flag[1] in "!@#$^%"}
    line = " ".join(long.get(word, word) for word in " ".join(words).split()) + f" -F {passes}"
    read_back = Row.of(next(_line_rows(line, Import(NAME))))
    note = explicit.comment(row.case, read_back.case, step)
    return f"# {note}\nMIOpenDriver {line}\n" if note else f"MIOpenDriver {line}\n"
