"""For an imprecise run: how many bits it keeps, and what arithmetic keeps that many."""

from dataclasses import replace
from functools import partial
from math import log2, sqrt

import numpy as np

from convlab import reference
from convlab.diagnose.neighbours import answer
from convlab.diagnose.sample import Finding, Sample
from convlab.judge.budget import rounded, ulp
from convlab.reference.workspace import HOST
from convlab.settings import DTYPES, Format

_NARROW = {
    "float32": DTYPES["float32"],
    "TF32": replace(DTYPES["float32"], bits=11),
    "float16": DTYPES["float16"],
    "bfloat16": DTYPES["bfloat16"],
}


def _narrowed(kind: Format, truncated: bool, values: np.ndarray) -> np.ndarray:
    if not truncated:
        return np.asarray(rounded(HOST, values, kind))
    step = ulp(HOST, values, kind)
    return np.asarray(np.trunc(values / step) * step)


def _rms(values: np.ndarray) -> float:
    return sqrt(np.mean(np.square(values[np.isfinite(values)])))


def precision(sample: Sample) -> Finding | None:
    kind, terms = sample.settings.format, reference.terms(sample.case, sample.direction)
    with reference.quiet():
        # The output's own rounding is least where the values are small.
        small = abs(sample.want) <= np.quantile(
            abs(sample.want), 0.25 if sample.want.size > 40 else 1
        )
        noise = _rms((sample.got - sample.want)[small]) / (_rms(sample.want) or 1)
        if not 0 < noise < np.inf:
            return None
        bits = f"it keeps about {min(-log2(noise), kind.bits):.0f} bits, and {kind.storage} has {kind.bits}"
        narrower = {name: narrow for name, narrow in _NARROW.items() if narrow.bits < kind.bits}
        for name, narrow in narrower.items():
            for truncated in (False, True):
                cut = partial(_narrowed, narrow, truncated)
                inputs = {
                    role: t if role == "bias" else cut(t) for role, t in sample.tensors.items()
                }
                verb = "truncated" if truncated else "rounded"
                if sample.agrees(answer(sample, **inputs)).all():
                    return Finding(
                        f"It behaves like {name}, with inputs {verb} to {narrow.bits} bits", bits
                    )
                if name != "TF32" and np.mean(sample.got == cut(sample.want)) > 0.95:
                    return Finding(f"Its result is {verb} to {name} on the way", bits)
                if name != "TF32" and np.mean(sample.got == cut(answer(sample, **inputs))) > 0.95:
                    return Finding(
                        f"It computes in {name}, with inputs and result {verb} to it", bits
                    )
        if np.mean(sample.got == _narrowed(kind, True, sample.want)) > 0.95:
            return Finding(
                f"It truncates its result to {kind.storage}, where it should round", bits
            )
        for name in ("bfloat16", "float16", "float32"):
            narrow = DTYPES[name]
            fits = (
                narrow.bits >= kind.bits
                or (sample.got == _narrowed(narrow, False, sample.got)).all()
            )
            # A running sum of K terms errs by about u √K / 5 of a typical result.
            if (
                fits
                and narrow.bytes < 8
                and 1 / 3 < noise / (narrow.roundoff * sqrt(terms + 4) / 5) < 2.5
                and (narrow.is_half or kind.bytes == 8)
            ):
                return Finding(f"It sums in {name}", bits)
    return Finding("It loses bits as a transform or a coarser format does", bits)
