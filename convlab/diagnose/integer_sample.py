"""One run of a quantized kernel, with each tensor counted from its zero point.

A zero then stands for the real value 0, so the mistakes of floating-point kernels apply unchanged.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convlab.diagnose.sample import CallKernel, Sample
from convlab.judge.evidence import Run
from convlab.judge.grading import BlockErrors
from convlab.judge.integers.grading import IntegerRun
from convlab.problem.case import Case
from convlab.problem.quantization import Quantization
from convlab.problem.support import why_unsupported
from convlab.reference import integers
from convlab.reference.workspace import HOST


@dataclass(frozen=True)
class IntegerSample(Sample):
    """`budget` is how far a correct output can lie from the true value: half a step and a little."""

    quant: Quantization
    marks: np.ndarray
    """Which outputs sit on a tie or a clamp."""

    @classmethod
    def of(cls, run: Run, call_kernel: CallKernel) -> "IntegerSample":
        assert isinstance(run, IntegerRun)
        case, quant = run.case, run.steps.quant
        want, bad, marks = (np.empty(case.output_shape, kind) for kind in (float, bool, np.int8))

        def keep(graded: BlockErrors) -> None:
            at = graded.block.index
            want[at], bad[at], marks[at] = graded.want, graded.used > 1, graded.marks
            if graded.bad_indices is not None:
                bad[at] |= graded.bad_indices

        run.grade(on_block=keep)
        factors = integers.centred(case, run.tensors, quant)
        tensors = {name: HOST.read(one) for name, one in {**run.tensors, **factors}.items()}
        budget = np.broadcast_to(
            (0.5 + run.steps.widest_tie).reshape(-1, *(1,) * case.rank), want.shape
        )
        got, want = (values - quant.out_zero_point for values in (HOST.read(run.values), want))
        indices = None if run.indices is None else HOST.peek(run.indices)
        return cls(
            case, run.settings, tensors, got, want, budget, bad, indices, call_kernel, quant, marks
        )

    @cached_property
    def multiplier(self) -> np.ndarray:
        """Each channel's multiplier, shaped to broadcast over the output."""
        return self.quant.real_multiplier.reshape(-1, *(1,) * self.case.rank)

    @property
    def bias(self) -> np.ndarray | float:
        """The output of a window without terms."""
        return (
            np.rint(self.clamped(self.per_channel("bias") * self.multiplier))
            if self.case.bias
            else 0.0
        )

    @cached_property
    def sums(self) -> np.ndarray:
        """The exact accumulators, bias included."""
        return self.sums_of(self.case)

    def sums_of(self, case: Case, /, **tensors: np.ndarray) -> np.ndarray:
        return Sample.reference(self, case.replace(activation="none"), **tensors)

    def clamped(self, steps: np.ndarray, activation: str | None = None) -> np.ndarray:
        low, high = self.quant.limits(activation or self.case.activation)
        return steps.clip(low - self.quant.out_zero_point, high - self.quant.out_zero_point)

    def output_of(self, sums: np.ndarray, activation: str | None = None) -> np.ndarray:
        """Scales and clamps accumulators. They are not rounded, since any scheme may do that."""
        return self.clamped(sums * self.multiplier, activation)

    def reference(self, case: Case | None = None, /, **tensors: np.ndarray) -> np.ndarray:
        if why_unsupported(case := case or self.case, self.settings):
            raise ValueError
        return self.output_of(self.sums_of(case, **tensors), case.activation)

    def agrees(self, other: np.ndarray) -> np.ndarray:
        return abs(self.got - other) <= self.budget


def sample_of(run: Run, call_kernel: CallKernel) -> Sample:
    return (IntegerSample if isinstance(run, IntegerRun) else Sample).of(run, call_kernel)
