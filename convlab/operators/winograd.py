"""Winograd's output transform, which turns the transformed tiles M into a convolution's output."""

from math import prod, sqrt
from typing import Any

from convlab.epilogues import EPILOGUES, FUSED_FIELDS
from convlab.epilogues.bias import BiasGradient
from convlab.problem.case import Case
from convlab.problem.fields import Field, declare
from convlab.problem.geometry import Shape
from convlab.problem.operator import WINDOW_FIELDS, Operator
from convlab.problem.settings import Format
from convlab.problem.spatial import SpatialFields, checked_points, default_tile
from convlab.problem.tensors import TensorSpec
from convlab.reference import winograd
from convlab.reference.block import Blocks, Tensors
from convlab.reference.winograd import coefficients
from convlab.reference.workspace import Array, Workspace
from convlab.text.errors import ImpossibleError

declare(Field("tile", "other"), Field("points", "other"))


def tile_and_points(given: SpatialFields, is_needed: bool) -> dict[str, Any]:
    """Returns both fields in stored form. A convolution needs them only on a Winograd backend."""
    kernel, points = given.numbers("kernel"), given.raw["points"]
    tile = None if given.raw["tile"] is None else given.numbers("tile")
    used = tile or default_tile(kernel)
    if is_needed or points is not None:
        points = checked_points(points, *max(zip(used, kernel, strict=True), key=sum))
    return {"tile": used if is_needed else tile, "points": points}


class WinogradOutput(Operator):
    name, title = "winograd_output", "Winograd output transform"
    optional_fields = FUSED_FIELDS
    fields = (*WINDOW_FIELDS, "bias", "activation", "tile", "points", *optional_fields)
    epilogues, bias_gradient = EPILOGUES, BiasGradient()
    windows = "tiled"
    multiplies = has_signed_constants = True

    def geometry(self, given: SpatialFields) -> dict[str, Any]:
        fields = super().geometry(given)
        stride, dilation = given.checked["stride"], given.checked["dilation"]
        if max(stride + dilation) > 1:
            raise ImpossibleError(
                f"{self.name} needs stride and dilation 1, not {stride} and {dilation}"
            )
        return fields | tile_and_points(given, is_needed=True)

    def input_shape(self, case: Case) -> Shape:
        return (case.batch, prod(case.alphas), prod(case.tile_counts), case.channels)

    def tensor_spec(self, name: str, shape: Shape, kind: Format) -> TensorSpec:
        if name != "x":
            return super().tensor_spec(name, shape, kind)
        axes = ("batch element", "transformed value", "tile", "channel")
        return TensorSpec(name, shape, kind, axes, has_fixed_layout=True)

    def total_terms(self, case: Case) -> int:
        return prod(case.output_shape) * prod(case.alphas)

    def terms(self, case: Case, direction: str) -> int:
        return prod(case.alphas if direction == "forward" else case.winograd_tile)

    def reference(self, ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Blocks:
        if direction == "forward":
            return winograd.output_transform(ws, case, tensors["x"])
        return winograd.output_gradient(ws, case, tensors["dy"])

    def independent_groups(self, case: Case) -> int:
        return 1

    def peak(self, case: Case, direction: str) -> float:
        return float(_sizes(case, direction).sum(1).max()) + 1 + case.residual

    def deviation(self, case: Case) -> float:
        return sqrt(float((coefficients(case) ** 2).sum(1).mean()) / 3)

    def probe_variance(self, case: Case, direction: str) -> float:
        rows = (row for row in _sizes(case, direction) if row.any())
        return max(float((row @ row) / row[row > 0].min() ** 2) for row in rows)

    def smallest_coefficient(self, case: Case) -> float:
        sizes = _sizes(case, "forward")
        return float(sizes[sizes > 0].min())


def _sizes(case: Case, direction: str) -> Array:
    """Returns the sizes of the coefficients, with one row for each result of a tile."""
    sizes = abs(coefficients(case))
    return sizes if direction == "forward" else sizes.T


FAMILY = (WinogradOutput(),)
