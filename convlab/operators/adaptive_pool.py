"""Adaptive pooling, whose windows follow from the output size and may be uneven."""

from math import prod
from typing import Any

from convlab.operators.pool import AvgPool, MaxPool
from convlab.problem import geometry
from convlab.problem.case import Case
from convlab.problem.operator import SHAPE_FIELDS, Operator
from convlab.problem.spatial import SpatialFields


class _Adaptive(Operator):
    fields: tuple[str, ...] = (*SHAPE_FIELDS, "out_size")
    windows = "adaptive"
    warm_up: tuple[dict[str, Any], ...] = ()

    def geometry(self, given: SpatialFields) -> dict[str, Any]:
        out_size = given.numbers("out_size")
        axes = tuple(map(geometry.adaptive_axis, given.checked["size"], out_size))
        return given.stored(axes) | {"kernel": (), "out_size": out_size}

    def terms(self, case: Case, direction: str) -> int:
        if direction != "forward" and any(axis.adaptive for axis in case.axes):
            return prod([-(-axis.out // axis.size) + 1 for axis in case.axes])
        return super().terms(case, direction)


class AdaptiveAvgPool(_Adaptive, AvgPool):
    name, title = "adaptive_avg_pool", "adaptive average pooling"


class AdaptiveMaxPool(_Adaptive, MaxPool):
    name, title = "adaptive_max_pool", "adaptive max pooling"
    optional_fields = ("indices",)
    fields = (*_Adaptive.fields, *optional_fields)


FAMILY = (AdaptiveAvgPool(), AdaptiveMaxPool())
