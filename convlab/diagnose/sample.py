"""One run of a kernel, with its inputs, its result and the reference as NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convlab import reference
from convlab.diagnose.explanation import ErrorMap
from convlab.judge.evidence import Run
from convlab.judge.grading import BlockErrors
from convlab.problem.case import Case
from convlab.problem.operator import Operator
from convlab.problem.settings import Settings
from convlab.problem.tensors import ADDENDS
from convlab.reference.workspace import HOST

CallKernel = Callable[[dict[str, np.ndarray]], np.ndarray]
_MOST_MAPPED = 1 << 24


@dataclass(frozen=True)
class Sample:
    case: Case
    settings: Settings
    tensors: dict[str, np.ndarray]
    got: np.ndarray
    want: np.ndarray
    budget: np.ndarray
    bad: np.ndarray
    """The elements that are past their budget, or have a wrong index."""
    indices: np.ndarray | None
    call_kernel: CallKernel

    @classmethod
    def of(cls, run: Run, call_kernel: CallKernel) -> "Sample":
        shape = run.case.result_shape(run.direction)
        want, budget, bad = np.empty(shape), np.zeros(shape), np.empty(shape, bool)

        def keep(graded: BlockErrors) -> None:
            at, host = graded.block.index, run.ws.to_host
            want[at], bad[at] = host(graded.want), host(graded.used > 1)
            if graded.block.norm is not None:
                budget[at] = host(run.budget.of(graded.block, graded.want))
            if graded.bad_indices is not None:
                bad[at] |= host(graded.bad_indices)

        run.grade(on_block=keep)
        tensors = {operand: HOST.read(tensor) for operand, tensor in run.tensors.items()}
        indices = None if run.indices is None else HOST.peek(run.indices)
        got = HOST.read(run.values)
        return cls(run.case, run.settings, tensors, got, want, budget, bad, indices, call_kernel)

    def error_map(self, region: np.ndarray | None) -> ErrorMap | None:
        """Returns the errors for a picture, unless they are too many to pass between processes."""
        if self.bad.size > _MOST_MAPPED:
            return None
        with reference.quiet():
            errors = abs(self.got - self.want).astype(np.float32)
        # An element that is bad without a finite error has a NaN, an infinity or a wrong index.
        errors = np.where(np.isfinite(errors) & (errors > 0), errors, np.where(self.bad, np.inf, 0))
        return ErrorMap(errors.astype(np.float32), self.bad, region)

    @property
    def direction(self) -> str:
        return self.settings.direction

    @property
    def roundoff(self) -> float:
        return self.settings.result_format.roundoff

    @property
    def operator(self) -> Operator:
        return self.case.operator_in(self.direction)

    def per_channel(self, name: str) -> np.ndarray:
        """Returns the bias or the scale, shaped to broadcast over the output."""
        return self.tensors[name].reshape(-1, *(1,) * self.case.rank)

    @property
    def bias(self) -> np.ndarray | float:
        """What is added to each sum: the bias and the residual, shaped to broadcast over the result."""
        if self.direction != "forward":
            return 0.0
        return (self.per_channel("bias") if self.case.bias else 0.0) + self.tensors.get(
            "residual", 0.0
        )

    @property
    def linear_operand(self) -> str | None:
        """The name of the operand in which the result is linear, if there is one."""
        if self.direction != "forward":
            return "dy"
        return "x" if self.case.operator.is_linear and self.case.activation == "none" else None

    @cached_property
    def bad_count(self) -> int:
        return int(self.bad.sum())

    @cached_property
    def sums_to_zero(self) -> np.ndarray:
        """The elements whose terms add up to nothing, as on padding, on zeros or between windows."""
        return (self.want == 0) | np.isinf(self.want) | (self.want == self.bias)

    @cached_property
    def can_fail(self) -> np.ndarray:
        """The elements in which the fault could show."""
        return self.bad | ~self.sums_to_zero

    def agrees(self, other: np.ndarray) -> np.ndarray:
        """Marks where the kernel's result equals `other`, rounding aside."""
        tolerance = 2 * (self.budget + self.roundoff * abs(other))
        if not self.case.operator.has_sums(self.direction):
            tolerance = 4 * self.roundoff * abs(other) + 1e-30
        return (abs(self.got - other) <= np.nan_to_num(tolerance, posinf=0)) | (self.got == other)

    def reference(self, case: Case | None = None, /, **tensors: np.ndarray) -> np.ndarray:
        """Returns the reference for another case or other tensors, in this result's shape."""
        case, given = case or self.case, self.tensors | tensors
        for name in given.keys() & {"dy", "residual"}:
            given[name] = _crop_or_pad(given[name], case.output_shape, 0)
        shapes = case.tensor_shapes(self.direction)
        if any(given[name].shape != shape for name, shape in shapes.items()):
            raise ValueError
        result = reference.assembled(case, self.direction, given)
        return _crop_or_pad(result, self.got.shape, np.nan)

    def run(self, **tensors: np.ndarray) -> np.ndarray:
        """Returns the kernel's result with some tensors replaced."""
        return self.call_kernel(self.tensors | tensors)

    def without_bias(self, operand: str, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernel's result and the reference for other data and no bias or residual."""
        given = {operand: data}
        for name in self.tensors.keys() & ADDENDS if self.direction == "forward" else ():
            given[name] = 0 * self.tensors[name]
        return self.run(**given), self.reference(**given)


def _crop_or_pad(array: np.ndarray, shape: tuple[int, ...], fill: float) -> np.ndarray:
    array = array[tuple(map(slice, shape))]
    missing = [(0, n - m) for n, m in zip(shape, array.shape, strict=True)]
    return np.pad(array, missing, constant_values=fill)
