"""Names the coarser arithmetic that explains a run's errors: by emulating it, or by their size."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod, sqrt

import numpy as np

from convlab import reference
from convlab.findings.finding import Finding
from convlab.findings.kinds import Imprecision
from convlab.judge.budget import narrowed
from convlab.judge.computation import Computation
from convlab.judge.error_sample import ErrorSample, Level, rms
from convlab.judge.evidence import Run
from convlab.problem.settings import DTYPES, Format
from convlab.reference.block import Block
from convlab.reference.workspace import HOST, Array, Workspace

_FORMATS = {
    "float32": DTYPES["float32"],
    "TF32": replace(DTYPES["float32"], bits=11),
    "float16": DTYPES["float16"],
    "bfloat16": DTYPES["bfloat16"],
}


@dataclass(frozen=True)
class Emulation:
    """A correct kernel that passes some of its values through a narrower format."""

    format_name: str
    truncates: bool
    tensors: tuple[str, ...] = ()
    narrows_result: bool = False
    divisor: int | None = None
    """An average's divisor, if its reciprocal is what the format holds."""
    narrows_activation: bool = False
    """Whether the activation's own steps have the errors of that format."""

    @property
    def may_be_float16(self) -> bool:
        return _FORMATS[self.format_name].bits == DTYPES["float16"].bits

    def explains(self, run: Run) -> bool:
        """Says whether every element of a run is within its budget of what this kernel gives."""
        if self.narrows_activation:
            return run.grade(
                replace(run.budget, per_step=4 * _FORMATS[self.format_name].roundoff)
            ).passes
        with reference.quiet():
            narrow = {n: self._narrowed(run.ws, run.ws.read(run.tensors[n])) for n in self.tensors}
        emulated = replace(run, tensors={**run.tensors, **narrow})
        blocks = reference.blocks(run.case, run.direction, emulated.tensors, run.ws)
        return emulated.grade(blocks=(self._emulated_block(run, block) for block in blocks)).passes

    def finding(self, dtype: str) -> Finding:
        if self.narrows_activation:
            kind = Imprecision.NARROW_ACTIVATION
        elif self.divisor:
            kind = Imprecision.NARROW_DIVISOR
        elif self.tensors:
            both = Imprecision.NARROW_INPUTS_AND_RESULT
            kind = both if self.narrows_result else Imprecision.NARROW_INPUTS
        else:
            is_dtype = self.format_name == dtype
            kind = Imprecision.TRUNCATED_RESULT if is_dtype else Imprecision.NARROW_RESULT
        numbers = {
            "dtype": dtype,
            # Their significands are the same, and on values near 1 nothing tells them apart.
            "format": "TF32 or float16" if self.format_name == "TF32" else self.format_name,
            "bits": _FORMATS[self.format_name].bits,
            "rounding": "truncated" if self.truncates else "rounded",
            "tensors": self.tensors,
            "divisor": self.divisor,
        }
        return Finding(kind, numbers)

    def _narrowed(self, ws: Workspace, values: Array) -> Array:
        return narrowed(ws, values, _FORMATS[self.format_name], self.truncates)

    def _emulated_block(self, run: Run, block: Block) -> Block:
        if self.divisor:
            exact = np.array(1 / self.divisor)
            return replace(block, value=block.value * float(self._narrowed(HOST, exact) / exact))
        if self.narrows_result:
            return replace(block, nearest=partial(self._nearest_result, run, block))
        return block

    def _nearest_result(self, run: Run, block: Block, got: Array) -> Array:
        """Returns the value nearest to `got` that narrowing a result within its budget can give."""
        want = block.value if block.nearest is None else block.nearest(got)
        of_sum = run.budget.before_rounding(run.settings.result_format)
        budget = 0 if block.norm is None else of_sum.of(block, want)
        low, high = (self._narrowed(run.ws, end) for end in (want - budget, want + budget))
        return self._narrowed(run.ws, run.ws.xp.minimum(run.ws.xp.maximum(got, low), high))


def plausible_emulations(row: Computation, sample: ErrorSample) -> Iterator[Emulation]:
    """Yields the emulations whose errors would be about as large as the sample's, simplest first."""
    choices = [row.factors, row.factors_and_addends, *((name,) for name in row.factors_and_addends)]
    if not row.operator.is_linear and not row.is_forward:
        choices += [("x", "dy")] if row.operator.selects_largest else [("x",), ("x", "dy")]
    if row.case.channel_scale or row.activation.is_curved:
        choices += [tuple(row.case.tensor_shapes(way)) for way in ("forward", row.direction)]
    # Narrowing the inputs of a maximum gives the same values, and makes new ties too.
    has_indices = row.case.indices and row.is_forward
    worst = Level.of(sample.relative).worst / row.degree
    for name, kind in _FORMATS.items():
        # The budget of a sum in float32 is too wide to tell truncation to float32 from rounding.
        is_dtype = name == row.format.storage and kind.is_half and sample.count >= 8
        narrower = kind.bits < row.format.bits
        if not (narrower or is_dtype) or not kind.roundoff / 1024 < worst < 8 * kind.roundoff:
            continue
        if name == "TF32" and sample.fits(DTYPES["float16"]):
            continue
        holds_result = name != "TF32" and sample.fits(kind)
        for truncates in (False, True):
            if holds_result and (narrower or truncates) and not has_indices:
                yield Emulation(name, truncates, narrows_result=True)
            for tensors in dict.fromkeys(choices) if narrower else ():
                yield Emulation(name, truncates, tensors, holds_result)
            if row.operator.averages and name != "TF32":
                yield Emulation(name, truncates, divisor=prod(a.kernel for a in row.case.axes))
    if row.activation.is_curved:
        yield Emulation(
            "bfloat16" if row.format.bits == 8 else "float16", False, narrows_activation=True
        )


def name_by_size(sample: ErrorSample, own: Format, direct: bool) -> Finding:
    """Names arithmetic whose errors are as large as the sample's. `direct` rules out a transform."""
    dtype = own.storage
    # The result's own rounding is least where the values are small.
    wants = abs(sample.want[sample.distinct])
    small = wants <= np.quantile(wants, 0.25 if len(wants) > 40 else 1)
    noise = rms(sample.error[sample.distinct][small]) / (rms(wants) or 1)
    others = [name for name in ("bfloat16", "float16", "float32") if name != dtype]
    narrower = [name for name in others if DTYPES[name].bits < own.bits]
    exact_in = [name for name in narrower if sample.fits(DTYPES[name])]
    coarse = [
        (name, noise / DTYPES[name].roundoff)
        for name in ((*exact_in, dtype, *others) if direct or not own.is_half else ())
        if DTYPES[name].is_half or name in narrower
    ]
    steps = next((name for name, roundoffs in coarse if 1 / 16 < roundoffs < 2), None)
    for name, roundoffs in coarse:
        # A running sum of K terms errs by about u √K / 5 of a typical result.
        can_sum = name in exact_in or name not in narrower
        if direct and can_sum and 1 / 3 < roundoffs / (sqrt(sample.terms + 4) / 5) < 2.5:
            is_either = name != steps == dtype
            kind = Imprecision.NARROW_SUM_OR_STEPS if is_either else Imprecision.NARROW_SUM
            return Finding(kind, {"dtype": dtype, "format": name})
    kind = Imprecision.NARROW_STEPS if steps else Imprecision.AMPLIFIED_ROUNDING
    return Finding(kind, {"dtype": dtype, "format": steps or (*exact_in, dtype)[0]})
