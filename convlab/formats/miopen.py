"""Reads and writes MIOpenDriver command lines, alone or in a log."""

from collections.abc import Iterator
from typing import Any

from convlab.formats import explicit
from convlab.formats.code import ExportError, writer_for
from convlab.formats.imports import Import
from convlab.formats.miopen_commands import commands, has_command
from convlab.formats.miopen_flags import CONV_FLAGS, Flags, read_flags
from convlab.problem.geometry import padding_pair
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import typed

NAME = "MIOpenDriver lines"


_SUFFIXES = {
    **{"float32": "", "tf32": "", "float16": "fp16", "bfloat16": "bfp16"},
    **{"int8": "int8", "float8": "fp8", "bfloat8": "bfp8"},
}
_CASTS = ("in_cast_type", "wei_cast_type", "out_cast_type")
_LAYOUTS = ("in_layout", "fil_layout", "out_layout")
_PASSES = {1: "forward", 2: "backward_data", 4: "backward_weight"}


def is_format(text: str) -> bool:
    return has_command(text)


def read(text: str, result: Import) -> None:
    for command, places in commands(text, result):
        with result.at(places):
            for values in _command_rows(command.text, result, command.logged):
                result.add(values, len(places), comment=command.comment)


def _command_rows(text: str, result: Import, logged: bool = False) -> Iterator[dict[str, Any]]:
    command, *words = text.split()
    flags, is_conv = read_flags(command, words, result), command.startswith("conv")
    # The logger prints these after the shape.
    if logged and "forw" not in flags and "time" not in flags:
        raise ConvlabError("the logged line is cut short: it has neither -F nor -t")
    values, directions = _convolution(flags, result, logged) if is_conv else _pooling(flags, result)
    casts = [flags[name] for name in _CASTS if flags.get(name, "-1") != "-1"]
    if casts or flags.number("tensor_vect", 0):
        result.remark("Casts and channel vectorisation are left out.")
    values["dtype"] = result.dtype(command[4:] or "fp32", *casts)
    if values["dtype"] == "int8":
        values |= {"zero_point": 0, **({"out_dtype": "int32"} if is_conv else {})}
    # Under float32's budget, a kernel that takes this permission would be judged imprecise.
    if values["dtype"] == "float32" and flags.number("math_type", 1) == 0:
        result.remark("-M 0 allows TF32, so those float32 lines have the dtype tf32.")
        values["dtype"] = "tf32"
    return (values | {"direction": direction} for direction in directions)


def _rank(flags: Flags) -> int:
    return int(flags.word("spatial_dim", "2", "3"))


def _layout(name: str, result: Import) -> str:
    if name.upper() not in ("NCHW", "NCDHW", "NHWC", "NDHWC"):
        result.remark(f"convlab has no layout {shown(name)}: those rows run channels-first.")
    return "channels_last" if name.upper() in ("NHWC", "NDHWC") else "channels_first"


def _convolution(flags: Flags, result: Import, logged: bool) -> tuple[dict[str, Any], list[str]]:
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
    layout, of_weight, of_output = (_layout(flags.get(name, "NCHW"), result) for name in _LAYOUTS)
    if of_output != layout:
        result.remark(
            "Some lines give the input and the output different layouts: those rows take the input's."
        )
    groups, out_channels = flags.number("group_count", 1) or 1, flags.number("out_channels", 32)
    if transposed and logged:
        # The logger prints the output channels of one group, and the driver takes those of all.
        out_channels *= groups
        result.remark("MIOpen's log omits output padding, so logged transposed rows have none.")
    values = {
        "op": "conv_transpose" if transposed else "conv",
        "batch": flags.number("batchsize", 100),
        "channels": flags.number("in_channels", 3),
        "out_channels": out_channels,
        "groups": groups,
        "size": size,
        "kernel": kernel,
        "stride": stride,
        "dilation": dilation,
        "padding": padding,
        "output_padding": flags.per_axis("trans_output_pad", rank, 0) if transposed else 0,
        "bias": flags.get("bias", "0") != "0",
        "layout": layout,
    }
    if of_weight != layout:
        values["weight_layout"] = "ohwi" if of_weight == "channels_last" else "oihw"
    passes = int(flags.word("forw", *"01234567")) or 7
    return values, [direction for bit, direction in _PASSES.items() if passes & bit]


def _pooling(flags: Flags, result: Import) -> tuple[dict[str, Any], list[str]]:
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
    if named == "same":
        result.remark(
            "Pooling with -z same is padded as the driver's own check pads it. "
            "MIOpen's kernels get no padding."
        )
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
    # Padding is always spelled out, since pooling's kernels get none under -z same.
    even = [(max(min(pair), 0) if case.pad_mode == "zeros" else 0,) * 2 for pair in case.padding]
    case, step = explicit.split_padding(case, even, "MIOpenDriver")
    rank, is_last = max(case.rank, 2), settings.layout == "channels_last"

    def per_axis(flags: str, values: Any, neutral: int = 1) -> str:
        """Writes a flag for each axis. A 1-D case gets a height axis with the `neutral` value."""
        pairs = zip(flags[-rank:], (neutral, *values)[-rank:], strict=True)
        return " ".join(f"-{flag} {value}" for flag, value in pairs)

    pads, axes = [before for before, _ in case.padding], "DHW"[-rank:]
    layout, suffix = f"N{axes}C" if is_last else f"NC{axes}", _SUFFIXES[settings.dtype]
    # The driver computes the gradient of the bias together with that of the weight.
    passes = next((bit for bit, name in _PASSES.items() if name == settings.direction), 4)
    if is_conv:
        weights = {"oihw": f"NC{axes}", "ohwi": f"N{axes}C"}.get(settings.weight_order, layout)
        words = [
            f"conv{suffix} -n {case.batch} -c {case.channels} -k {case.out_channels}",
            "--spatial_dim 3" if rank == 3 else "",
            *(per_axis("!HW", case.size), per_axis("@yx", case.kernel), per_axis("$pq", pads, 0)),
            *(per_axis("#uv", case.stride), per_axis("^lj", case.dilation)),
            per_axis("%YX", case.output_padding, 0) if mode == "trans" else "",
            f"-m {mode} -g {case.groups}{' -b 1' if case.bias else ''}",
            f"-I {layout} -f {weights} -O {layout}" if "C" in (layout[-1], weights[-1]) else "",
        ]
    else:
        shape = "x".join(map(str, (case.batch, case.channels, *(1, *case.size)[-rank:])))
        words = [
            f"pool{suffix} --input {shape},{layout}",
            *(per_axis("Zyx", case.kernel), per_axis("svu", case.stride)),
            per_axis("opq", pads, 0),
            "-m avg_in" if mode == "avg" and case.count_pad else f"-m {mode}",
        ]
    # The short flags of the depth are characters that a shell would act on.
    long = {flag: f"--{name}" for flag, name in CONV_FLAGS.items() if flag[1] in "!@#$^%"}
    line = " ".join(long.get(word, word) for word in " ".join(words).split()) + f" -F {passes}"
    line += " -M 0" if is_conv and settings.dtype == "tf32" else ""
    note = explicit.row_comment(row, Row.of(next(_command_rows(line, Import(NAME)))), step)
    return f"# {note}\nMIOpenDriver {line}\n" if note else f"MIOpenDriver {line}\n"
