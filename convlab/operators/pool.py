"""Max pooling and average pooling."""

from math import inf, prod
from typing import Any

from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.problem.operator import WINDOW_FIELDS, Operator
from convlab.problem.settings import Format
from convlab.problem.tensors import TensorSpec, image_axes
from convlab.reference import pooling
from convlab.reference.block import Block, Blocks, Tensors
from convlab.reference.workspace import Array, Workspace

_WARM_UP = ({"channels": 2, "size": (9, 9), "kernel": 3, "padding": 1},)


class MaxPool(Operator):
    name, title = "max_pool", "max pooling"
    fields: tuple[str, ...] = (*WINDOW_FIELDS, "ceil", "indices")
    warm_up: tuple[dict[str, Any], ...] = _WARM_UP
    is_linear, selects_largest, has_integer_form = False, True, True

    def tensor_spec(self, name: str, shape: Shape, kind: Format) -> TensorSpec:
        # A maximum may pass over NaN, but not over infinity.
        return TensorSpec(name, shape, kind, image_axes(shape), poison=inf)

    def reference(self, ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Blocks:
        if direction == "forward":
            return pooling.maxima(ws, case, tensors["x"])
        return pooling.max_gradient(ws, case, tensors["x"], tensors["dy"])

    def wrong_indices(
        self, ws: Workspace, case: Case, x: Array, block: Block, indices: Array
    ) -> Array:
        return pooling.wrong_indices(ws, case, x, block, indices)

    def peak(self, case: Case, direction: str) -> float:
        return 1 if direction == "forward" else super().peak(case, direction)

    def formula(self, case: Case) -> tuple[str, str, str]:
        return "{}", ", ", "max({})"

    def probe_fills(self, draw: int) -> dict[str, str]:
        return {"x": ("negative", "uniform", "rising", "falling")[draw % 4]}

    def patterns(self, direction: str) -> dict[str, dict[str, str]]:
        # A window that is one too long or short seldom changes a random maximum, but it does on a
        # slope. The probes of a gradient have these slopes already.
        fills = ("rising", "falling", "close") if direction == "forward" else ("close",)
        return {fill: {"x": fill} for fill in fills}


class AvgPool(Operator):
    name, title = "avg_pool", "average pooling"
    fields: tuple[str, ...] = (*WINDOW_FIELDS, "ceil", "count_pad")
    warm_up: tuple[dict[str, Any], ...] = _WARM_UP
    averages, negation_factor, has_integer_form = True, -1, True

    def reference(self, ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Blocks:
        if direction == "forward":
            return pooling.averages(ws, case, tensors["x"])
        return pooling.average_gradient(ws, case, tensors["dy"])

    def peak(self, case: Case, direction: str) -> float:
        return 1

    def smallest_coefficient(self, case: Case) -> float:
        return 1 / prod(int(counts.max()) for counts in self.divisors(case))

    def divisors(self, case: Case) -> list[Array]:
        return [pooling.divisors(axis, case.count_pad) for axis in case.axes]


FAMILY = (MaxPool(), AvgPool())
