"""Reads the convolutions of XLA's HLO text, as JAX and TensorFlow print it in modules and logs."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from convlab.formats.hlo_text import Instruction, Tensor, first_tensor, instructions
from convlab.formats.imports import Import
from convlab.problem.case import Case
from convlab.problem.geometry import Shape, span
from convlab.text.errors import ConvlabError, plural, shown
from convlab.text.values import spelled, typed, whole

NAME = "XLA's HLO"

_FUSED = "__cudnn$convBiasActivationForward"
_DIRECTIONS = {
    "__cudnn$convForward": "forward",
    _FUSED: "forward",
    "__cudnn$convBackwardInput": "backward_data",
    "__cudnn$convBackwardFilter": "backward_weight",
}
# What the first operand, the second operand and the result are to the forward convolution.
_ROLES = {
    "forward": ("input", "weight", "output"),
    "backward_data": ("output", "weight", "input"),
    "backward_weight": ("input", "output", "weight"),
}
# Older versions print an activation's number.
_ACTIVATIONS = {"kNone": "none", "0": "none", "kRelu": "relu", "2": "relu"}
_ACTIVATIONS |= {"kRelu6": "relu6", "3": "relu6"}
_ACTIVATIONS |= {"kSigmoid": "sigmoid", "1": "sigmoid", "kTanh": "tanh", "5": "tanh"}
_ACTIVATIONS |= {"kLeakyRelu": "leaky_relu"}
_DTYPES = {"pred": "bool", "c64": "complex64", "c128": "complex128"}
_POOLING_OPCODES = ("reduce-window", "select-and-scatter")
_LABELS = re.compile(r"\bdim_labels=[bf0-9?]++_")
_STABLE_HLO = re.compile(r'hlo\.convolution"?\(')
_MODULE = re.compile(r"^HloModule ", re.MULTILINE)


class _Window(NamedTuple):
    """The fields of `window={...}`, each with a value for every spatial axis."""

    size: Shape
    stride: Shape
    pad: tuple[tuple[int, int], ...]
    lhs_dilate: Shape
    rhs_dilate: Shape
    rhs_reversal: Shape


def is_format(text: str) -> bool:
    marks = (("dim_labels=", _LABELS), ("hlo.convolution", _STABLE_HLO), ("HloModule ", _MODULE))
    return any(word in text and pattern.search(text) for word, pattern in marks)


def read(text: str, result: Import) -> None:
    handled: set[int] = set()
    for instruction in instructions(text):
        if instruction.opcode in _POOLING_OPCODES:
            result.remark(f"Passed over {instruction.opcode}: pooling is not read from HLO.")
        elif _is_convolution(instruction):
            handled.update(_lines_up_to_labels(instruction))
            with result.at([instruction.line]):
                result.add(_row_values(instruction, result), label=instruction.name)
    for number, line in enumerate(text.split("\n"), 1):
        if number not in handled and line.strip():
            with result.at([number]):
                _refuse_unparsed(line)
                result.passed_over += 1


def _lines_up_to_labels(instruction: Instruction) -> range:
    """Returns the numbers of an instruction's lines, as far as its own dim_labels."""
    has_labels = "dim_labels" in instruction.attributes()
    before = instruction.rest.partition("dim_labels=")[0] if has_labels else ""
    return range(instruction.line, instruction.line + before.count("\n") + 1)


def _refuse_unparsed(line: str) -> None:
    if _STABLE_HLO.search(line):
        raise ConvlabError('this is StableHLO: print HLO instead, in JAX with as_text("hlo")')
    if _LABELS.search(line):
        raise ConvlabError(
            "these dim_labels are not part of a whole convolution, "
            "from its result's shape to its attributes: the line may be cut or wrapped"
        )


def _is_convolution(instruction: Instruction) -> bool:
    if instruction.opcode != "custom-call":
        return instruction.opcode == "convolution"
    attributes = instruction.attributes()
    is_named = re.search(r"\$conv(?!er)", attributes.get("custom_call_target", ""))
    return bool(is_named) or "window" in attributes or "dim_labels" in attributes


def _row_values(instruction: Instruction, result: Import) -> dict[str, Any]:
    operands, attributes = instruction.operands(), instruction.attributes()
    target = _target(instruction, attributes)
    direction = _DIRECTIONS[target] if target else "forward"
    has_side_input = target == _FUSED and len(operands) == 4
    if len(operands) != (needed := 3 if target == _FUSED else 2) and not has_side_input:
        raise ConvlabError(f"it has {plural(len(operands), 'operand')}, and needs {needed}")
    if (batch_groups := attributes.get("batch_group_count", "1")) != "1":
        raise ConvlabError(
            f"it has batch_group_count={batch_groups[:20]}, and convlab groups only channels"
        )
    printed = (*operands[:2], first_tensor(instruction.result))
    tensors = dict(zip(_ROLES[direction], printed, strict=True))
    labels = _labels(attributes, tensors)
    shapes = {role: _in_torch_order(tensors[role], labels[role]) for role in tensors}
    window = _window(attributes.get("window", ""), len(shapes["input"]) - 2)
    fields = _case_fields(shapes, window, attributes.get("feature_group_count", "1"))
    if target:
        fields |= _fused_fields(attributes.get("backend_config"), target == _FUSED, has_side_input)
    if (output := Case(**fields).output_shape) != shapes["output"]:
        raise ConvlabError(
            f"its window gives an output of {output} as (batch, channels, size), "
            f"but the line has {shapes['output']}"
        )
    if any(window.rhs_reversal):
        result.remark("rhs_reversal is left out, since it only mirrors the weight.")
    is_last = tensors["input"].innermost == labels["input"].index("f")
    layout = "channels_last" if is_last else "channels_first"
    return fields | _dtypes(printed, result) | {"layout": layout, "direction": direction}


def _target(instruction: Instruction, attributes: Mapping[str, str]) -> str | None:
    """Returns the cuDNN function that a custom call names, and None for a plain convolution."""
    if instruction.opcode == "convolution":
        return None
    if not (target := attributes.get("custom_call_target", "").strip('"')):
        raise ConvlabError("it has no custom_call_target: the line may be cut short")
    if target not in _DIRECTIONS:
        raise ConvlabError(f"convlab does not read the custom call {shown(target)}")
    return target


def _labels(attributes: Mapping[str, str], tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Returns the letters that name each tensor's axes."""
    if (text := attributes.get("dim_labels")) is None:
        raise ConvlabError("it has no dim_labels: the line may be cut short")
    if "?" in text:
        raise ConvlabError("its channels are split into vectors, which ? marks in dim_labels")
    if not (match := re.fullmatch(r"([bf0-9]++)_([io0-9]++)->([bf0-9]++)", text)):
        raise ConvlabError(f"dim_labels {shown(text)} is not of the form b01f_01io->b01f")
    labels = dict(zip(_ROLES["forward"], match.groups(), strict=True))
    digits = "0123456789"[: max(len(match[1]) - 2, 0)]
    for role, letters in labels.items():
        if sorted(letters) != sorted(digits + ("io" if role == "weight" else "bf")):
            raise ConvlabError(f"dim_labels {shown(text)} does not name each {role} axis once")
        if len(letters) != len(dims := tensors[role].dims):
            raise ConvlabError(f"its {role} has shape {dims}, but {len(letters)} dim_labels")
    if not digits:
        raise ConvlabError("it has no spatial axis, so it is a matrix product")
    return labels


def _in_torch_order(tensor: Tensor, letters: str) -> Shape:
    """Returns the sizes as (batch, channels, size), or as (output, input channels, kernel)."""
    sizes = dict(zip(letters, tensor.dims, strict=True))
    return tuple(sizes[letter] for letter in "bofi0123456789" if letter in sizes)


def _window(text: str, rank: int) -> _Window:
    given = dict(word.partition("=")[::2] for word in text.strip("{}").split())
    if "size" not in given:
        raise ConvlabError("it has no window size")
    if unknown := given.keys() - set(_Window._fields):
        raise ConvlabError(f"its window has the unknown field {shown(min(unknown))}")
    values: dict[str, Any] = {}
    for name in _Window._fields:
        default = {"pad": "0_0", "rhs_reversal": "0"}.get(name, "1")
        items = given[name].split("x") if name in given else [default] * rank
        pattern = r"-?[0-9]{1,18}_-?[0-9]{1,18}" if name == "pad" else r"[0-9]{1,18}"
        if len(items) != rank or not all(re.fullmatch(pattern, item) for item in items):
            raise ConvlabError(
                f"its window's {name} is {shown(given[name])}, "
                f"and needs the form {'x'.join([default] * rank)}"
            )
        numbers = [tuple(map(int, item.split("_"))) for item in items]
        values[name] = tuple(pair if name == "pad" else pair[0] for pair in numbers)
    return _Window(**values)


def _case_fields(shapes: Mapping[str, Shape], window: _Window, group_count: str) -> dict[str, Any]:
    batch, channels, *size = shapes["input"]
    out_channels, group_channels, *kernel = shapes["weight"]
    groups = whole("feature_group_count", typed(group_count))
    if group_channels * groups != channels:
        raise ConvlabError(
            f"its weight takes {plural(group_channels * groups, 'input channel')} "
            f"with feature_group_count={groups}, but its input has {channels}"
        )
    if tuple(kernel) != window.size:
        raise ConvlabError(
            f"its weight's kernel is {spelled(kernel)}, but its window is {spelled(window.size)}"
        )
    fields = {"batch": batch, "channels": channels, "out_channels": out_channels, "groups": groups}
    sizes = {"size": size, "kernel": kernel, "dilation": window.rhs_dilate}
    if set(window.lhs_dilate) != {1}:
        return fields | sizes | _transposed_fields(window)
    return fields | sizes | {"op": "conv", "stride": window.stride, "padding": window.pad}


def _transposed_fields(window: _Window) -> dict[str, Any]:
    """Describes a convolution of a dilated input as a transposed one, with the weight mirrored."""
    if set(window.stride) != {1}:
        raise ConvlabError(
            "it has both lhs_dilate and a stride, and a transposed convolution skips no output"
        )
    crops, extras = [], []
    axes = zip(window.size, window.rhs_dilate, window.lhs_dilate, window.pad, strict=True)
    for kernel, dilation, stride, pads in axes:
        # The uncropped transposed convolution pads by one less than the kernel's span.
        before, after = (span(kernel, dilation) - 1 - pad for pad in pads)
        # Frameworks give a slightly smaller crop at the end as output padding.
        extra = before - after if before >= 0 and 0 < before - after < stride else 0
        crops.append((before, after + extra))
        extras.append(extra)
    fields = {"op": "conv_transpose", "stride": window.lhs_dilate}
    return fields | {"padding": crops, "output_padding": extras}


def _fused_fields(config: str | None, has_bias: bool, has_side_input: bool) -> dict[str, Any]:
    """Returns the epilogue of a cuDNN call, given its `backend_config`."""
    if config is None and has_bias:
        raise ConvlabError("it has no whole backend_config, which names its activation")
    scale = _config_value(config or "", "conv_?result_?scale") or "1"
    if not re.fullmatch(r"1(\.0*)?", scale):
        raise ConvlabError(f"it scales its result by {scale}, which convlab cannot do")
    activation = _config_value(config or "", "activation_?mode") or "kNone"
    if activation not in _ACTIVATIONS:
        raise ConvlabError(f"convlab has no activation {shown(activation)}")
    fields: dict[str, Any] = {"bias": has_bias, "activation": _ACTIVATIONS[activation]}
    if fields["activation"] == "leaky_relu":
        fields["leaky_slope"] = _config_value(config or "", "leakyrelu_?alpha") or 0
    if has_side_input:
        factor = _config_value(config or "", "side_?input_?scale") or "0"
        if not re.fullmatch(r"[01](\.0*)?", factor):
            raise ConvlabError(f"it scales its side input by {factor}, which convlab cannot do")
        fields["residual"] = float(factor) == 1
    return fields


def _config_value(config: str, key: str) -> str | None:
    """Finds a value in JSON that may itself be quoted, and whose keys may be in camel case."""
    match = re.search(rf'{key}[\\"]*+:[\s\\"]*+([\w.+-]{{1,40}})', config, re.IGNORECASE)
    return match[1] if match else None


def _dtypes(printed: tuple[Tensor, ...], result: Import) -> dict[str, str]:
    """Returns the types of a convolution's two operands and its result."""
    names = [_DTYPES.get(tensor.dtype, tensor.dtype) for tensor in printed]
    dtypes = result.dtypes("forward", *names)
    if len(set(names)) > len(dtypes):
        mixed = " and ".join(sorted(set(names)))
        result.remark(f"A convolution that mixes {mixed} is read as {dtypes['dtype']}.")
    return dtypes
