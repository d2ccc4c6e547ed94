"""Lp pooling as in ONNX: (Σ|x|^p)^(1/p) over each window, to which padding adds nothing."""

from math import prod, sqrt

from convlab.problem.case import Case
from convlab.problem.fields import Field, declare
from convlab.problem.operator import WINDOW_FIELDS, Operator
from convlab.reference import columns, windows
from convlab.reference.block import Block, Blocks, Tensors, finite
from convlab.reference.windows import Box, boxes, index
from convlab.reference.workspace import Array, Workspace

# Past this order, the powers of ordinary values leave the range of float32.
declare(Field("lp_order", "count", 2, most=16, samples=(1, 2, 2, 2, 3, 4)))

_SMALLEST_NORMAL = 2.0**-126


class _Windows:
    """A box of windows, as arrays of (batch element · channel, tap, window)."""

    def __init__(self, ws: Workspace, case: Case, x: Array, box: Box) -> None:
        self.ws, self.xp, self.order = ws, ws.xp, case.operator.degree(case)
        self.shape = list(map(len, box))
        padded = columns.padded(ws, x, index(*box[:2]), case.axes, box[2:])
        planes = padded.reshape(-1, 1, *padded.shape[2:])
        self.taps = columns.unfolded(ws, planes, len(planes), case.axes, box[2:])
        # Dividing by each window's largest size keeps the powers within the range of float64.
        sizes = abs(self.taps)
        unit = self._or_one(finite(ws, self.xp.max(sizes, axis=1, keepdims=True)))
        powers = ((sizes / unit) ** self.order).sum(1, keepdims=True)
        self.norms = unit * powers ** (1 / self.order)

    def _or_one(self, values: Array) -> Array:
        return self.xp.where(values > 0, values, 1.0)

    def slopes(self) -> Array:
        """Returns the derivative of each norm by each tap, which is taken as 0 where the tap is 0."""
        shares = abs(self.taps) / self._or_one(self.norms)
        return self.xp.sign(self.taps) * shares ** (self.order - 1)

    def _roundoffs(self) -> Array:
        """Returns how many times a plain sum's relative error a norm may have."""
        # The root's exponent 1/p is rounded, which costs more the further the norm is from 1.
        return 1 + abs(self.xp.log(self._or_one(self.norms)))

    def _lost(self, power: int) -> Array:
        """Returns the share of norm**power that float32 can lose to underflow."""
        lost = (_SMALLEST_NORMAL ** (1 / power) / self._or_one(self.norms)).clip(max=1) ** power
        return (self.taps.shape[1] * lost).clip(max=1)

    def norm_errors(self) -> Array:
        """Returns the size that each norm's rounding error is in proportion to."""
        return finite(self.ws, self.norms * self._roundoffs()).reshape(self.shape)

    def norm_underflow(self) -> Array:
        share = 1 - (1 - self._lost(self.order)) ** (1 / self.order)
        return finite(self.ws, self.norms * share).reshape(self.shape)

    def slope_errors(self, slopes: Array) -> tuple[Array, Array]:
        """Returns the size that each slope's rounding error is in proportion to, and its underflow."""
        if self.order == 1:
            # The slopes are exact. Their limit of 1 also bounds the gradient where x is 0.
            return self.xp.ones_like(slopes), self.xp.zeros_like(slopes)
        of_norm = self._roundoffs() + sqrt(slopes.shape[1]) / self.order
        lost = abs(slopes) * self._lost(self.order) + self._lost(self.order - 1) * (self.taps != 0)
        return abs(slopes) * (1 + (self.order - 1) * of_norm), lost


class LpPool(Operator):
    name, title = "lp_pool", "Lp pooling"
    fields = (*WINDOW_FIELDS, "ceil", "lp_order")
    is_linear, takes_powers = False, True

    def degree(self, case: Case) -> int:
        return case.fields()["lp_order"]

    def reference(self, ws: Workspace, case: Case, direction: str, tensors: Tensors) -> Blocks:
        most = ws.chunk // prod(case.kernel)
        if direction == "forward":
            for box in boxes(case.output_shape, most):
                found = _Windows(ws, case, tensors["x"], box)
                norms = found.norms.reshape(found.shape)
                yield Block(index(*box), norms, found.norm_errors, underflow=found.norm_underflow)
            return
        plane = max(prod(case.size), prod(case.output_size))
        for planes in boxes(case.input_shape[:2], most // plane):
            yield self._plane_gradient(ws, case, tensors, planes, most)

    def _plane_gradient(
        self, ws: Workspace, case: Case, tensors: Tensors, planes: Box, most: int
    ) -> Block:
        order, where = self.degree(case), index(*planes, *map(range, case.size))
        dx, scale, lost = ws.zeros((3, *map(len, planes), *case.size))
        for outs in boxes(case.output_size, most // prod(map(len, planes))):
            found = _Windows(ws, case, tensors["x"], (*planes, *outs))
            dy = ws.read(tensors["dy"], index(*planes, *outs)).reshape(found.norms.shape)
            slopes = found.slopes()
            errors = (finite(ws, abs(dy) * each) for each in found.slope_errors(slopes))
            parts = list(map(windows.reading, case.axes, outs))
            for total, products in zip((dx, scale, lost), (dy * slopes, *errors), strict=True):
                shaped = products.reshape(-1, *case.kernel, 1, *map(len, outs))
                target = total[(..., *index(*(part.ins for part in parts)))]
                target += columns.folded(ws, shaped, parts).reshape(target.shape)

        def nearest(got: Array) -> Array:
            """|x| has no derivative at 0, so any slope from -1 to 1 is right there."""
            is_free = (ws.peek(tensors["x"], where) == 0) & ws.xp.isfinite(dx + got)
            return ws.xp.where(is_free, ws.xp.minimum(ws.xp.maximum(got, -scale), scale), dx)

        choice = nearest if order == 1 else None
        return Block(where, dx, lambda: scale, nearest=choice, underflow=lambda: lost)

    def peak(self, case: Case, direction: str) -> float:
        return max(self.terms(case, "forward"), self.terms(case, direction))

    def smallest_coefficient(self, case: Case) -> float:
        return 1 / prod(case.kernel)

    def formula(self, case: Case) -> tuple[str, str, str]:
        return f"|{{}}|^{self.degree(case)}", " + ", f"({{}})^(1/{self.degree(case)})"


FAMILY = (LpPool(),)
