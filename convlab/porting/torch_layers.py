"""Reads and writes PyTorch's convolution and pooling, as modules and as functions."""

import ast
import re

from convlab.formats.code import keywords, short
from convlab.formats.torch_calls import ARGUMENTS, FUNCTION, call_fields
from convlab.porting.calls import Call
from convlab.porting.layer import Framework, Given, Layer, Needs, Padding
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import whole

_MODULES = {
    "conv": "Conv",
    "conv_transpose": "ConvTranspose",
    "max_pool": "MaxPool",
    "avg_pool": "AvgPool",
    "lp_pool": "LPPool",
    "adaptive_avg_pool": "AdaptiveAvgPool",
    "adaptive_max_pool": "AdaptiveMaxPool",
}
_MODULE = re.compile(rf"(Lazy)?({'|'.join(_MODULES.values())})([123])d")
_SHARED = "in_channels out_channels kernel_size stride padding"
_PARAMETERS = ARGUMENTS | {
    "conv": f"{_SHARED} dilation groups bias padding_mode",
    "conv_transpose": f"{_SHARED} output_padding groups bias dilation padding_mode",
    "max_pool": "kernel_size stride padding dilation return_indices ceil_mode",
}
_PRINTED_AVERAGE = re.compile(r"AvgPool\dd\(kernel_size=[^=]+, stride=[^=]+, padding=[^=]+\)")
_HIDDEN_BY_PRINTING = "A printed AvgPool does not show ceil_mode or count_include_pad, "
"so they are taken at their defaults."
_FUNCTION_PREFIX = re.compile(r"(\w+\.)*(F|f|torch|functional|nnf|func)\.|")


def _identify(call: Call) -> tuple[str, int]:
    """Returns a call's operator and its rank."""
    if module := _MODULE.fullmatch(call.name):
        return next(op for op, name in _MODULES.items() if name == module[2]), int(module[3])
    function = FUNCTION.fullmatch(call.name)
    assert function
    return function[1], int(function[2])


def _knows(call: Call) -> bool:
    if _MODULE.fullmatch(call.name):
        return not call.prefix.endswith(("self.", "layers."))
    return bool(FUNCTION.fullmatch(call.name) and _FUNCTION_PREFIX.fullmatch(call.prefix))


def _arguments(call: Call) -> dict[str, ast.expr]:
    op, _ = _identify(call)
    if _MODULE.fullmatch(call.name):
        parameters = _PARAMETERS[op].removeprefix(
            "in_channels " if call.name.startswith("Lazy") else ""
        )
        return call.bind(parameters, ("device", "dtype"))
    if not call.prefix and not _arguments_fit(call, op):
        raise ConvlabError(f"{call.name} seems to be the source's own function, and not PyTorch's")
    bound = call.bind(f"input {ARGUMENTS[op]}")
    bound.pop("input", None)
    if "bias" in ARGUMENTS[op]:
        bias = bound.get("bias", ast.Constant(None))
        bound["bias"] = ast.Constant(not isinstance(bias, ast.Constant) or bias.value is not None)
    return bound


def _arguments_fit(call: Call, op: str) -> bool:
    """Says whether a bare `conv2d(…)` has what PyTorch's needs: a tensor first, and then a weight."""
    tensors = call.node.args[: 2 if "weight" in ARGUMENTS[op] else 1]
    return call.node.args[1:] != [] and not any(isinstance(one, ast.Constant) for one in tensors)


def _weight(call: Call, given: Given) -> Shape:
    weight, (_, rank) = given.get("weight"), _identify(call)
    if not isinstance(weight, tuple) or len(weight) != rank + 2:
        raise ConvlabError(
            f"the weight stands for its shape, which needs {rank + 2} numbers, not {shown(weight)}"
        )
    return tuple(whole("the weight's shape", size) for size in weight)


def _needs(call: Call, given: Given) -> Needs:
    op, rank = _identify(call)
    channels = given.get("in_channels")
    if "weight" in given:
        weight = _weight(call, given)
        channels = (
            weight[1] * whole("groups", given.get("groups", 1)) if op == "conv" else weight[0]
        )
    return Needs(rank, None if channels is None else whole("in_channels", channels))


def _read(call: Call, given: Given, shape: Shape) -> list[Layer]:
    (op, _), values = _identify(call), dict(given)
    if "weight" in values:
        weight, groups = _weight(call, values), values.get("groups", 1)
        del values["weight"]
        values |= {
            "kernel_size": weight[2:],
            "out_channels": weight[0] if op == "conv" else weight[1] * groups,
        }
    for name in ("out_channels", "kernel_size", "output_size", "norm_type"):
        if name in _PARAMETERS[op].split() and values.get(name) is None:
            raise ConvlabError(f"{call.name} needs {name}")
    if isinstance(word := values.get("padding"), str) and word not in ("valid", "same"):
        raise ConvlabError(f"padding must be numbers, 'valid' or 'same', not {shown(word)}")
    if "bias" in _PARAMETERS[op]:
        values["bias"] = bool(values.get("bias", True))
    notes = (_HIDDEN_BY_PRINTING,) if _PRINTED_AVERAGE.fullmatch(call.text) else ()
    return [Layer("pytorch", call.text, call_fields(op, shape, values), given, notes)]


def _write(case: Case, padding: Padding, sets_divisor: bool) -> str | None:
    name, amount = f"nn.{_MODULES[case.op]}{case.rank}d", padding.amount
    if not isinstance(amount, str) and any(before != after for before, after in amount):
        return None
    if case.out_size:
        return f"{name}({short(case.out_size)})"
    numbers = amount if isinstance(amount, str) else tuple(before for before, _ in amount)
    first = [case.channels, case.out_channels] if case.operator.has_weight else []
    first += [case.operator.degree(case)] if case.operator.takes_powers else []
    options = keywords(
        stride=(case.stride, 1 if case.operator.has_weight else short(case.kernel)),
        padding=(numbers, 0),
        output_padding=(padding.output_padding or 0, 0),
        dilation=(case.dilation, 1),
        groups=(case.groups, 1),
        bias=(case.bias, case.operator.has_weight),
        padding_mode=(case.pad_mode, "zeros"),
        ceil_mode=(case.ceil, False),
        count_include_pad=(case.count_pad or not sets_divisor, True),
    )
    return f"{name}({', '.join(map(str, [*first, short(case.kernel)]))}{options})"


def _obvious_paddings(layer: Layer) -> list[Padding]:
    case = layer.case()
    named = [Padding("same")] if layer.padding_name == "same" else []
    if case.even_padding or all(before == after >= 0 for before, after in case.padding):
        return [*named, Padding(case.padding, case.output_padding)]
    halves = [
        axis.span // 2 if max(pair) > 0 else 0
        for axis, pair in zip(case.axes, case.padding, strict=True)
    ]
    extras = tuple(
        (a.stride - a.span + 2 * p) % a.stride for a, p in zip(case.axes, halves, strict=True)
    )
    is_transposed = case.operator.windows == "transposed"
    return [*named, Padding(tuple((p, p) for p in halves), extras if is_transposed else None)]


PYTORCH = Framework(
    "PyTorch", _knows, _arguments, _needs, _read, _write, _obvious_paddings, ("same",)
)
