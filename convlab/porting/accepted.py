"""The table of what each framework refuses. Every claim that a layer fails comes from here, or from
an argument that the layer does not have. The tests hold both against the frameworks themselves.
"""

from collections.abc import Callable
from typing import NamedTuple

from convlab.porting.layer import Layer
from convlab.problem.case import Case


class Rule(NamedTuple):
    framework: str
    operators: tuple[str, ...]
    applies: Callable[[Layer, Case], bool]
    reason: str
    always_fails: bool = True
    """If not, the layer runs in some cases, or gives another result than its specification."""


_CONV, _TRANSPOSED, _POOLS = ("conv",), ("conv_transpose",), ("max_pool", "avg_pool")
_ALL = (*_CONV, *_TRANSPOSED, *_POOLS, "lp_pool")


def _is_strided(case: Case) -> bool:
    return max(case.stride) > 1


def _has_negative_numbers(layer: Layer, case: Case) -> bool:
    return (
        not layer.padding_name
        and "output_shape" not in layer.given
        and min(map(min, case.padding)) < 0
    )


def _is_same(layer: Layer) -> bool:
    return layer.padding_name in ("same", "same_lower")


def _output_padding_reaches_stride(_: Layer, case: Case) -> bool:
    return any(
        extra >= stride for extra, stride in zip(case.output_padding, case.stride, strict=True)
    )


RULES = (
    Rule(
        "pytorch",
        _CONV,
        lambda layer, case: _is_same(layer) and _is_strided(case),
        'it takes padding="same" only at stride 1',
    ),
    Rule(
        "pytorch",
        (*_TRANSPOSED, *_POOLS),
        lambda layer, _: bool(layer.padding_name),
        "only a plain convolution takes its padding by name",
    ),
    Rule(
        "pytorch",
        _POOLS,
        lambda _, case: any(2 * a.before > a.kernel for a in case.axes),
        "a pooling's padding may be at most half its kernel",
    ),
    Rule(
        "pytorch",
        ("avg_pool", "lp_pool"),
        lambda _, case: case.rank == 3 and any(a.size < a.kernel for a in case.axes),
        "in 3-D, the input may not be smaller than the kernel",
    ),
    Rule("pytorch", _POOLS, _has_negative_numbers, "a pooling's padding may not be negative"),
    Rule(
        "pytorch",
        (*_CONV, *_TRANSPOSED),
        _has_negative_numbers,
        "it does not document negative padding",
        always_fails=False,
    ),
    Rule(
        "keras",
        (*_CONV, *_TRANSPOSED),
        lambda layer, case: (
            _is_strided(case) and max(case.dilation) > 1 and not layer.is_keras_depthwise
        ),
        "it takes a stride or a dilation, but not both",
    ),
    Rule(
        "keras",
        _CONV,
        lambda layer, case: (
            _is_strided(case)
            and layer.is_keras_depthwise
            and (max(case.dilation) > 1 or len(set(case.stride)) > 1)
        ),
        "its documentation rules out a depthwise layer whose strides differ or come with a dilation",
        always_fails=False,
    ),
    Rule(
        "keras",
        _TRANSPOSED,
        _output_padding_reaches_stride,
        "output_padding must be less than the stride",
    ),
    Rule(
        "keras",
        _ALL,
        lambda layer, case: (
            layer.padding_name == "causal"
            and (case.op != "conv" or case.rank > 1 or layer.is_keras_depthwise)
        ),
        'only Conv1D takes padding="causal"',
    ),
    Rule("onnx", _ALL, _has_negative_numbers, "pads may not be negative"),
    Rule(
        "onnx",
        (*_POOLS, "lp_pool"),
        lambda layer, case: (
            not layer.padding_name and any(max(a.before, a.after) >= a.kernel for a in case.axes)
        ),
        "ONNX Runtime needs a pooling's pads to be less than its kernel",
    ),
    Rule(
        "onnx",
        _TRANSPOSED,
        _output_padding_reaches_stride,
        "ONNX Runtime needs output_padding to be less than the stride",
    ),
    Rule(
        "onnx",
        _CONV,
        lambda layer, case: _is_same(layer) and max(case.dilation) > 1,
        "ONNX Runtime takes no dilation with this auto_pad",
    ),
    Rule(
        "onnx",
        _ALL,
        lambda layer, case: (
            _is_same(layer) and any(a.dilation > 1 or a.span < a.stride for a in case.axes)
        ),
        "with a dilation, or a stride longer than the window, "
        "ONNX Runtime does not always follow the specification of auto_pad",
        always_fails=False,
    ),
    Rule(
        "onnx",
        _POOLS,
        lambda layer, _: bool(layer.padding_name and layer.given.get("ceil_mode")),
        "ONNX Runtime applies ceil_mode beside auto_pad, and the specification does not",
        always_fails=False,
    ),
)


def broken_rule(layer: Layer) -> Rule | None:
    """Returns the first rule of the layer's own framework that stands against it."""
    case = layer.case()
    rules = (
        rule for rule in RULES if rule.framework == layer.framework and case.op in rule.operators
    )
    return next((rule for rule in rules if rule.applies(layer, case)), None)
