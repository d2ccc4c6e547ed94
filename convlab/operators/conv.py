"""Convolution, and the transposed convolution that is its gradient."""

from math import prod
from typing import Any

from convlab.epilogues import EPILOGUES, FUSED_FIELDS
from convlab.epilogues.bias import BiasGradient
from convlab.operators.winograd import tile_and_points
from convlab.problem import geometry
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.operator import WINDOW_FIELDS, Dependence, Operator
from convlab.problem.settings import Format
from convlab.problem.spatial import SpatialFields
from convlab.problem.tensors import TensorSpec
from convlab.reference import convolution
from convlab.reference.block import Blocks, Tensors
from convlab.reference.workspace import Workspace

_FIELDS = (*WINDOW_FIELDS, "out_channels", "groups", "bias")
_FACTORS = {
    "forward": ("x", "weight"),
    "backward_data": ("dy", "weight"),
    "backward_weight": ("dy", "x"),
}


class _Convolution(Operator):
    """What the two have in common. `correlates` names the direction in which windows are summed."""

    correlates: str
    weight_axes: tuple[str, str]
    has_weight = multiplies = has_integer_form = True
    negation_factor = 1
    epilogues, bias_gradient = EPILOGUES, BiasGradient()

    def tensor_spec(self, name: str, shape: Shape, kind: Format) -> TensorSpec:
        if name != "weight":
            return super().tensor_spec(name, shape, kind)
        axes = self.weight_axes + ("tap",) * (len(shape) - 2)
        return TensorSpec(name, shape, kind, axes, is_weight=True)

    def total_terms(self, case: Case) -> int:
        return super().total_terms(case) * case.out_channels // case.groups

    def terms(self, case: Case, direction: str) -> int:
        if direction == "backward_weight":
            return case.batch * prod([axis.out for axis in case.axes])
        summed = (case.channels if direction == "forward" else case.out_channels) // case.groups
        like = "forward" if direction == self.correlates else "backward_data"
        return summed * super().terms(case, like)

    def dependence(self, case: Case, direction: str) -> Dependence:
        if direction != "backward_weight":
            source = super().dependence(case, direction).source
            return Dependence(case.axes, source, scatters=direction != self.correlates)
        # One tap meets a grid of elements: a window with stride and dilation exchanged.
        axes = (
            a._replace(out=a.kernel, kernel=a.out, stride=a.dilation, dilation=a.stride)
            for a in case.axes
        )
        return Dependence(tuple(axes), super().dependence(case, self.correlates).source, False)

    def reference(self, ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Blocks:
        if direction != "backward_weight":
            apply = convolution.correlate if direction == self.correlates else convolution.transpose
            return apply(ws, case, *(tensors[name] for name in _FACTORS[direction]))
        windowed, other = ("x", "dy") if self.correlates == "forward" else ("dy", "x")
        return convolution.weight_gradient(ws, case, tensors[windowed], tensors[other])

    def factors(self, direction: str) -> tuple[str, ...]:
        return _FACTORS[direction]

    def special_operand(self, direction: str) -> str:
        return _FACTORS[self.correlates if direction == "backward_weight" else direction][0]

    def independent_groups(self, case: Case) -> int:
        return case.groups

    def patterns(self, direction: str) -> dict[str, dict[str, str]]:
        # No algorithm mixes output channels, so a large filter costs the others no precision.
        large_filter = {"weight": "large_first", "bias": "zeros"}
        return {"large-filter": large_filter} if direction == "forward" else {}


class Conv(_Convolution):
    name, title, correlates = "conv", "convolution", "forward"
    optional_fields = FUSED_FIELDS
    fields = (*_FIELDS, "pad_mode", "activation", "tile", "points", *optional_fields)
    weight_axes = ("output channel", "input channel")
    is_often_transformed = True
    warm_up = (
        {"batch": 2, "channels": 4, "size": (9, 9), "kernel": 3, "bias": True},
        # oneDNN takes 30 ms to generate the matmul that it uses for small groups.
        {"batch": 2, "channels": 4, "out_channels": 8, "size": (9, 9), "kernel": 3, "groups": 2},
    )

    def geometry(self, given: SpatialFields) -> dict[str, Any]:
        return super().geometry(given) | tile_and_points(given, is_needed=False)

    def weight_shape(self, case: Case) -> Shape:
        return (case.out_channels, case.channels // case.groups, *case.kernel)


class ConvTranspose(_Convolution):
    name, title, correlates = "conv_transpose", "transposed convolution", "backward_data"
    optional_fields = ("activation", *FUSED_FIELDS)
    fields = (*_FIELDS, "output_padding", *optional_fields)
    windows = "transposed"
    weight_axes = ("input channel", "output channel")

    def geometry(self, given: SpatialFields) -> dict[str, Any]:
        extra = given.checked["output_padding"]
        axes = tuple(map(geometry.transposed_axis, *given.windows(), extra))
        padding = tuple([(a.before, a.after + more) for a, more in zip(axes, extra, strict=True)])
        return given.stored(axes) | {"padding": padding, "output_size": tuple(a.size for a in axes)}

    def weight_shape(self, case: Case) -> Shape:
        return (case.channels, case.out_channels // case.groups, *case.kernel)


FAMILY = (Conv(), ConvTranspose())
