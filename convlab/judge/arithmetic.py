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
from convlab.judge.error_sample import ErrorSample, Level, rms
from convlab.judge.evidence import Run
from convlab.problem.settings import DTYPES
from convlab.reference.block import Block
from convlab.reference.workspace import HOST, Array

_FORMATS = {
    "float32": DTYPES["float32"],
    "TF32": replace(DTYPES["float32"], bits=11),
    "float16": DTYPES["float16"],
    "bfloat16": DTYPES["bfloat16"],
}


@dataclass(frozen=True)
class Emulation:
    """An honest kernel that passes some of its values through a narrower format."""

    format_name: str
    truncates: bool
    tensors: tuple[str, ...] = ()
    narrows_result: bool = False
    divisor: int | None = None
    """An average's divisor, if its reciprocal is what the format holds."""

    @property
    def may_be_float16(self) -> bool:
        return _FORMATS[self.format_name].bits == DTYPES["float16"].bits

    def explains(self, run: Run) -> bool:
        """Says whether every element is within its ordinary budget of what this kernel gives."""
        grader = run.grader
        with reference.quiet():
            tensors = dict(run.tensors)
            for name in self.tensors:
                tensors[name] = self._narrowed(run, grader.ws.read(tensors[name]))
        blocks = reference.blocks(grader.case, grader.settings.direction, tensors, grader.ws)
        emulated = replace(run, tensors=tensors)
        return emulated.grade(blocks=(self._block(run, block) for block in blocks)).passes

    def finding(self, dtype: str) -> Finding:
        if self.divisor:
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

    def _narrowed(self, run: Run, values: Array) -> Array:
        return narrowed(run.grader.ws, values, _FORMATS[self.format_name], self.truncates)

    def _block(self, run: Run, block: Block) -> Block:
        if self.divisor:
            share = np.array(1 / self.divisor)
            held = narrowed(HOST, share, _FORMATS[self.format_name], self.truncates)
            return replace(block, value=block.value * float(held / share))
        if self.narrows_result:
            return replace(block, nearest=partial(self._nearest_result, run, block))
        return block

    def _nearest_result(self, run: Run, block: Block, got: Array) -> Array:
        """Returns the value nearest to `got` that narrowing a result within its budget can give."""
        want = block.value if block.nearest is None else block.nearest(got)
        budget = 0 if block.norm is None else run.grader.budget.before_rounding().of(block, want)
        low, high = (self._narrowed(run, end) for end in (want - budget, want + budget))
        xp = run.grader.ws.xp
        return self._narrowed(run, xp.minimum(xp.maximum(got, low), high))


def _candidates(run: Run, sample: ErrorSample) -> Iterator[Emulation]:
    """Yields the emulations whose errors would be about as large as those seen, simplest first."""
    case, settings = run.grader.case, run.grader.settings
    factors = case.operator.factors(settings.direction)
    is_forward = settings.direction == "forward"
    bias = ("bias",) if case.adds_bias(settings.direction) else ()
    choices = [factors, factors + bias, *((role,) for role in factors + bias)]
    if not case.operator.is_linear and not is_forward:
        choices += [("x", "dy")] if case.operator.selects else [("x",), ("x", "dy")]
    worst = Level.of(sample.relative).worst / case.operator.degree(case)
    for name, kind in _FORMATS.items():
        # The budget of a sum in float32 is too wide to tell truncation to float32 from rounding.
        is_dtype = name == settings.dtype and kind.is_half and sample.count >= 8
        narrower = kind.bits < settings.format.bits
        if not (narrower or is_dtype) or not kind.roundoff / 1024 < worst < 8 * kind.roundoff:
            continue
        if name == "TF32" and sample.fits(DTYPES["float16"]):
            continue
        holds_result = name != "TF32" and sample.fits(kind)
        for truncates in (False, True):
            # Narrowing the inputs of a maximum gives the same values, and makes new ties too.
            if holds_result and (narrower or truncates) and not (case.indices and is_forward):
                yield Emulation(name, truncates, narrows_result=True)
            for tensors in dict.fromkeys(choices) if narrower else ():
                yield Emulation(name, truncates, tensors, holds_result)
            if case.operator.averages and name != "TF32":
                yield Emulation(name, truncates, divisor=prod(axis.kernel for axis in case.axes))


def find_emulation(run: Run, sample: ErrorSample) -> Emulation | None:
    return next((one for one in _candidates(run, sample) if one.explains(run)), None)


def drift_of_long_sum(sample: ErrorSample, dtype: str) -> Finding | None:
    """Names a float32 running sum if its drift covers every error. No narrower format is then needed."""
    drifts = (abs(sample.error) <= sample.float32_drift * abs(sample.want)).all()
    numbers = {"dtype": dtype, "format": dtype}
    return (
        Finding(Imprecision.AMPLIFIED_ROUNDING, numbers) if drifts and dtype == "float32" else None
    )


def name_by_size(run: Run, sample: ErrorSample, direct: bool) -> Finding:
    """Names arithmetic whose errors are as large. `direct` means that the kernel uses no transform."""
    settings = run.grader.settings
    dtype = settings.format.storage
    # The result's is_dtype rounding is least where the values are small.
    wants = abs(sample.want[sample.distinct])
    small = wants <= np.quantile(wants, 0.25 if len(wants) > 40 else 1)
    noise = rms(sample.error[sample.distinct][small]) / (rms(wants) or 1)
    names = [name for name in ("bfloat16", "float16", "float32") if name != dtype]
    holding = [
        name
        for name in names
        if DTYPES[name].bits < settings.format.bits
        if sample.fits(DTYPES[name])
    ]
    coarse = [
        (name, noise / DTYPES[name].roundoff)
        for name in ((*holding, dtype, *names) if direct or not settings.format.is_half else ())
        if DTYPES[name].is_half or DTYPES[name].bits < settings.format.bits
    ]
    steps = next((name for name, roundoffs in coarse if 1 / 16 < roundoffs < 2), None)
    for name, roundoffs in coarse:
        # A running sum of K terms errs by about u √K / 5 of a typical result.
        can_sum = name in holding or DTYPES[name].bits >= settings.format.bits
        if direct and can_sum and 1 / 3 < roundoffs / (sqrt(sample.terms + 4) / 5) < 2.5:
            kind = (
                Imprecision.NARROW_SUM_OR_STEPS
                if name != steps == dtype
                else Imprecision.NARROW_SUM
            )
            return Finding(kind, {"dtype": dtype, "format": name})
    if steps:
        return Finding(Imprecision.NARROW_STEPS, {"dtype": dtype, "format": steps})
    return Finding(Imprecision.AMPLIFIED_ROUNDING, {"dtype": dtype, "format": (*holding, dtype)[0]})
