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
from convlab.problem.tensors import ADDENDS
from convlab.reference.adjoint import factor_gradient
from convlab.reference.workspace import HOST
from convlab.text.errors import names_text

_MOST_RUNS_FOR_PROOF = 150
_MOST_VALUES_IN_PROOF = 8


class Shrinker:
    def __init__(self, trial: Trial, failed: Inputs) -> None:
        self._trial, self._probe = trial, Probe(trial.case, trial.settings)
        self._tensors = {name: tensor.contiguous() for name, tensor in failed.tensors.items()}
        self._stats = self._grade_with({})
        self._case, self._operands = trial.case, self._probe.factors_and_addends

    def single_term_fault(self) -> Finding | None:
        """Returns what is wrong with one term by itself, if the failure shrinks that far."""
        worst = self._stats.worst if self._halves_to_one_term else None
        if (
            worst
            and not self._probe.activation.only_clamps
            and not self._is_more_than_rounding(worst)
        ):
            # Such an activation passes only a little of a negative term.
            name = self._probe.factors[0]
            self._keep_if_failing({name: -self._tensors[name]})
            worst = self._stats.worst
        has_term = all(self._tensors[name].any() for name in self._probe.factors)
        if worst is None or not has_term or not self._is_more_than_rounding(worst):
            return None
        numbers = {"term": "product" if self._probe.operator.has_weight else "term"}
        numbers["addend"] = names_text(self._addends() or ["bias"])
        return Finding(self._fault_kind(worst), numbers, proof=self._as_proof())

    def few_terms_fault(self) -> Finding | None:
        """Returns a wrong integer result from a few values. A transform would leave fractions."""
        proof = self.proof() if self._gives_integers() else None
        if proof and len(proof.values) > 2 and self._gives_integers():
            return Finding(Fault.WRONG_ON_INTEGERS, proof=proof)
        return None

    def _gives_integers(self) -> bool:
        values = self._trial.run(self._trial.inputs.prepare(self._tensors)).values
        return self._probe.has_integer_terms and self._probe.is_integer(values)

    def proof(self) -> Proof | None:
        """Returns the fewest values found to fail, if few enough to read. A clamp needs several."""
        runs, pieces = 0, 2
        while not self._halves_to_one_term and runs < _MOST_RUNS_FOR_PROOF:
            count = self._nonzeros()
            self._keep_terms_of_worst()
            for name in self._operands:
                for rest in _without_pieces(self._tensors[name], pieces):
                    runs += 1
                    if self._keep_if_failing({name: rest}) or runs >= _MOST_RUNS_FOR_PROOF:
                        break
            if self._nonzeros() == count:
                if pieces >= count:
                    break
                pieces *= 2
        return self._as_proof() if self._nonzeros() <= _MOST_VALUES_IN_PROOF else None

    def _keep_terms_of_worst(self) -> None:
        """Clears every value that the worst element does not depend on, if it then still fails."""
        trial, worst = self._trial, self._stats.worst
        if not self._case.operator.is_linear or worst is None:
            return
        one = np.zeros(self._case.result_shape(trial.direction))
        one[worst.at] = 1
        sizes = {name: abs(HOST.read(tensor)) for name, tensor in self._tensors.items()}
        kept = {}
        for name in self._probe.factors:
            used = factor_gradient(trial.case, trial.direction, name, sizes, one) != 0
            kept[name] = self._tensors[name] * torch.as_tensor(used, device=trial.device)
        self._keep_if_failing(kept)

    def _nonzeros(self, *names: str) -> int:
        """Counts the nonzero values in the named operands, or else in all."""
        return sum(int(self._tensors[name].count_nonzero()) for name in names or self._operands)

    def _grade_with(self, changes: dict[str, Tensor]) -> ErrorStats:
        inputs = self._trial.inputs.prepare(self._tensors | changes)
        try:
            run = self._trial.references.as_run(inputs, self._trial.run(inputs))
        except DeclinedError:
            return ErrorStats()
        return self._probe.grade(run)

    def _keep_if_failing(self, changes: dict[str, Tensor]) -> bool:
        if (stats := self._grade_with(changes)).used > 1:
            self._tensors, self._stats = self._tensors | changes, stats
        return stats.used > 1

    @cached_property
    def _halves_to_one_term(self) -> bool:
        """Whether one term is left after halving the densest operand for as long as a half fails."""
        if self._case.operator.averages:
            self._keep_terms_of_worst()
        while name := self._densest_operand():
            best: tuple[ErrorStats, Tensor] | None = None
            for half in _halves(self._tensors[name], signs=self._case.activation != "none"):
                found = self._grade_with({name: half})
                if best is None or found.used > best[0].used:
                    best = found, half
                if found.used > max(1, self._stats.used / 2):
                    break
            if best is None or best[0].used <= 1:
                return False
            self._stats, self._tensors[name] = best
        for name in reversed(self._operands):
            self._keep_if_failing({name: torch.zeros_like(self._tensors[name])})
        return self._stats.used > 1

    def _densest_operand(self) -> str | None:
        """Returns the operand with the most nonzero values, if it has more than one."""
        count, name = max((self._nonzeros(name), name) for name in self._operands)
        return name if count > 1 else None

    def _as_proof(self) -> Proof | None:
        values = tuple(
            (name, tuple(at), float(self._tensors[name][tuple(at)]))
            for name in self._operands
            for at in self._tensors[name].nonzero().tolist()
        )
        # These inputs scale a sum or route a gradient, without being part of any term.
        is_gated = self._case.is_gated(self._trial.direction)
        others = tuple(
            name
            for name in self._tensors
            if name not in self._operands and (is_gated or name == "scale")
        )
        return self._stats.worst and Proof(values, self._stats.worst, others)

    def _is_more_than_rounding(self, worst: Element) -> bool:
        probe, operator = self._probe, self._probe.operator
        error = abs(worst.got - worst.want)
        term = abs(prod(float(self._tensors[name].sum()) for name in probe.factors))
        if probe.has_integer_terms and probe.activation.is_curved:
            values = probe.activation.value(HOST, np.array([0, term]))
            return error >= max(0.45 * (values[1] - values[0]), abs(worst.want) / 32)
        if probe.has_integer_terms:
            return error >= 0.45 * term
        smallest, averages = operator.smallest_coefficient(self._case), operator.averages
        coarse = (1 / 64 if averages else 1 / 16) * probe.degree
        share = error / (max(abs(worst.want), term * smallest) or 1 / 4)
        return share > coarse or (averages and self._has_other_divisor(term, worst, share))

    def _has_other_divisor(self, term: float, worst: Element, share: float) -> bool:
        """Says whether a slightly wrong mean is, to the dtype's precision, that over another count."""
        roundoff = self._probe.format.roundoff
        if not worst.got or share <= 8 * roundoff:
            return False
        divisor = term / abs(worst.got)
        return abs(divisor - round(divisor)) <= 3 * roundoff * divisor

    def _addends(self) -> list[str]:
        """Names those of the bias and the residual without which the probe would not fail."""
        return [name for name in ADDENDS if name in self._operands and self._tensors[name].any()]

    def _fault_kind(self, worst: Element) -> Fault:
        if self._addends():
            return Fault.WRONG_TERM_OR_BIAS
        if self._case.activation == "none":
            for name in self._probe.factors:
                if self._grade_with({name: -self._tensors[name]}).passes:
                    return Fault.DEPENDS_ON_SIGN
        # A misplaced term is still an integer. A transform that has lost its bits leaves fractions.
        has_fractions = (
            self._probe.operator.has_weight
            and self._probe.activation.only_clamps
            and not self._gives_integers()
        )
        if has_fractions or (worst.got and worst.want):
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
