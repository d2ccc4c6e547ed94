"""Shrinks a failed probe to the fewest values that still fail."""

from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np
import torch
from torch import Tensor

from convlab.findings.finding import Element, Finding, Proof
from convlab.findings.kinds import Fault
from convlab.judge.grading import ErrorStats
from convlab.judge.inputs import Inputs
from convlab.judge.probe import Probe
from convlab.judge.trial import Trial
from convlab.kernels.execute import DeclinedError
from convlab.reference.adjoint import factor_gradient
from convlab.reference.workspace import HOST

_MOST_RUNS_FOR_PROOF = 150
_MOST_VALUES_IN_PROOF = 8


class Shrinker:
    def __init__(self, trial: Trial, failed: Inputs) -> None:
        self._trial, self._probe = trial, Probe(trial.case, trial.settings)
        self._tensors = {role: tensor.contiguous() for role, tensor in failed.tensors.items()}
        self._tally = self._measure({})
        has_bias = trial.case.adds_bias(trial.direction)
        self._roles = [*self._probe.factors, *(["bias"] if has_bias else [])]

    def single_term_fault(self) -> Finding | None:
        """Returns what is wrong with one term by itself, if the failure shrinks that far."""
        worst = self._tally.worst if self._halves_to_one_term else None
        has_term = all(self._tensors[role].any() for role in self._probe.factors)
        if worst is None or not has_term or not self._is_more_than_rounding(worst):
            return None
        numbers = {"term": "product" if self._trial.case.operator.has_weight else "term"}
        return Finding(self._kind(worst), numbers, proof=self._as_proof())

    def few_terms_fault(self) -> Finding | None:
        """On a few small integers a direct sum is exact, and a transform leaves fractions."""
        if self._gives_whole_numbers() and (proof := self.proof()) and len(proof.values) > 2:
            return (
                Finding(Fault.WRONG_ON_INTEGERS, proof=proof)
                if self._gives_whole_numbers()
                else None
            )
        return None

    def _gives_whole_numbers(self) -> bool:
        values = self._trial.run(self._trial.inputs.prepare(self._tensors)).values
        return self._probe.whole and self._probe.is_whole(values)

    def proof(self) -> Proof | None:
        """Goes on where halving stops: a clamp or a misplaced activation needs several terms."""
        runs, pieces = 0, 2
        while not self._halves_to_one_term and runs < _MOST_RUNS_FOR_PROOF:
            count = self._count()
            self._keep_terms_of_worst()
            for role in self._roles:
                for rest in _without_pieces(self._tensors[role], pieces):
                    runs += 1
                    if self._keep_if_failing({role: rest}) or runs >= _MOST_RUNS_FOR_PROOF:
                        break
            if self._count() == count:
                if pieces >= count:
                    break
                pieces *= 2
        return self._as_proof() if self._count() <= _MOST_VALUES_IN_PROOF else None

    def _keep_terms_of_worst(self) -> None:
        """Clears every value that the worst element does not depend on, if it then still fails."""
        trial, worst = self._trial, self._tally.worst
        if not trial.case.operator.is_linear or worst is None:
            return
        one = np.zeros(trial.case.result_shape(trial.direction))
        one[worst.at] = 1
        sizes = {role: abs(HOST.read(tensor)) for role, tensor in self._tensors.items()}
        kept = {}
        for role in self._probe.factors:
            used = factor_gradient(trial.case, trial.direction, role, sizes, one) != 0
            kept[role] = self._tensors[role] * torch.as_tensor(used, device=trial.device)
        self._keep_if_failing(kept)

    def _count(self) -> int:
        return sum(int(self._tensors[role].count_nonzero()) for role in self._roles)

    def _measure(self, changes: dict[str, Tensor]) -> ErrorStats:
        inputs = self._trial.inputs.prepare(self._tensors | changes)
        try:
            run = self._trial.references.as_run(inputs, self._trial.run(inputs))
        except DeclinedError:
            return ErrorStats()
        return run.grade(self._probe.budget)

    def _keep_if_failing(self, changes: dict[str, Tensor]) -> bool:
        if (stats := self._measure(changes)).used > 1:
            self._tensors, self._tally = self._tensors | changes, stats
        return stats.used > 1

    @cached_property
    def _halves_to_one_term(self) -> bool:
        """Halves the fullest operand while a half fails, and says whether one term is left."""
        trial = self._trial
        if trial.case.operator.averages:
            self._keep_terms_of_worst()
        while role := self._fullest():
            best: tuple[ErrorStats, Tensor] | None = None
            for half in _halves(self._tensors[role], signs=trial.case.activation != "none"):
                found = self._measure({role: half})
                if best is None or found.used > best[0].used:
                    best = found, half
                if found.used > max(1, self._tally.used / 2):
                    break
            if best is None or best[0].used <= 1:
                return False
            self._tally, self._tensors[role] = best
        for role in reversed(self._roles):
            self._keep_if_failing({role: torch.zeros_like(self._tensors[role])})
        return self._tally.used > 1

    def _fullest(self) -> str | None:
        """Returns the operand with the most values left, while one has more than one."""
        count, role = max((int(self._tensors[role].count_nonzero()), role) for role in self._roles)
        return role if count > 1 else None

    def _as_proof(self) -> Proof | None:
        values = tuple(
            (role, tuple(at), float(self._tensors[role][tuple(at)]))
            for role in self._roles
            for at in self._tensors[role].nonzero().tolist()
        )
        # These inputs steer a gradient without being part of any term.
        is_steered = self._trial.case.is_gated(self._trial.direction)
        others = tuple(role for role in self._tensors if role not in self._roles and is_steered)
        return self._tally.worst and Proof(values, self._tally.worst, others)

    def _is_more_than_rounding(self, worst: Element) -> bool:
        case, probe = self._trial.case, self._probe
        error = abs(worst.got - worst.want)
        term = abs(prod(float(self._tensors[role].sum()) for role in probe.factors))
        if probe.whole:
            return error >= 0.45 * term
        smallest, averages = case.operator.smallest_coefficient(case), case.operator.averages
        coarse = (1 / 64 if averages else 1 / 16) * case.operator.degree(case)
        share = error / (max(abs(worst.want), term * smallest) or 1 / 4)
        return share > coarse or (averages and self._has_other_divisor(term, worst, share))

    def _has_other_divisor(self, term: float, worst: Element, share: float) -> bool:
        """Says whether a slightly wrong mean is, to the dtype's precision, that over another count."""
        roundoff = self._trial.settings.format.roundoff
        if not worst.got or share <= 8 * roundoff:
            return False
        divisor = term / abs(worst.got)
        return abs(divisor - round(divisor)) <= 3 * roundoff * divisor

    def _kind(self, worst: Element) -> Fault:
        trial = self._trial
        if "bias" in self._roles and self._tensors["bias"].any():
            return Fault.WRONG_TERM_OR_BIAS
        if trial.case.activation == "none":
            for role in self._probe.factors:
                if self._measure({role: -self._tensors[role]}).passes:
                    return Fault.DEPENDS_ON_SIGN
        # A misplaced term is still whole. A transform that has lost its bits leaves fractions.
        if trial.case.operator.has_weight and not self._gives_whole_numbers():
            return Fault.WRONG_TERM
        if worst.got and worst.want:
            return Fault.WRONG_TERM
        return Fault.EXTRA_TERM if worst.got else Fault.MISSING_TERM


def _halves(tensor: Tensor, signs: bool) -> Iterator[Tensor]:
    """Yields each half of a tensor's values. With `signs` also negated, since ReLU hides one sign."""
    for sign in (1, -1) if signs else (1,):
        yield from (half * sign for half in _without_pieces(tensor, 2))


def _without_pieces(tensor: Tensor, pieces: int) -> Iterator[Tensor]:
    """Yields copies of a tensor, each with one of some equal runs of its values set to zero."""
    flat = tensor.flatten()
    for piece in reversed(flat.nonzero()[:, 0].tensor_split(pieces)):
        if len(piece):
            yield flat.index_fill(0, piece, 0).view(tensor.shape)
