"""The verdict: the budget first, then the probes that part a bug from lost bits."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import torch

from convlab.backends.protocol.call import ViolationError
from convlab.backends.protocol.execute import Outcome
from convlab.errors import plural
from convlab.judge import findings, guards
from convlab.judge.budget import Budget
from convlab.judge.confirm import confirm
from convlab.judge.inputs import Recipe, special_role
from convlab.judge.probe import Probe
from convlab.judge.tally import RESULT_NAMES, Graded, Tally
from convlab.judge.trial import Inputs, Recipes, Trial
from convlab.judge.verdict import Judgement
from convlab.reference import ACTIVATION_RANGES
from convlab.reference.block import finite

LOST = 0.1
"""An error above this share of the largest Σ|terms| is no longer an answer."""
# Past this many terms, one of them can be smaller than a float32 budget.
_MOST_VISIBLE_TERMS = 4096
# Halving costs some fifty runs. On a case this large, it is kept for errors that may be rounding.
_COSTLY_TERMS = 50_000_000
_DRAWS = 4
_TIES = {"x": Recipe("ones"), "dy": Recipe("positive")}


class WrongError(ViolationError):
    """A finding, with the inputs that showed it."""

    def __init__(self, message: str, inputs: Inputs) -> None:
        super().__init__(message)
        self.inputs = inputs


def decide(trial: Trial, warm: bool = False, name_kernels: bool = False) -> Judgement:
    return examine(trial, warm, name_kernels)[0]


def examine(
    trial: Trial, warm: bool = False, name_kernels: bool = False
) -> tuple[Judgement, Inputs]:
    """The verdict, and the inputs on which the kernel fails, if it does."""
    inputs = trial.draw(trial.settings.fill)
    try:
        outcome = trial.run(inputs, warm or trial.device.type != "cpu", name_kernels)
    except ViolationError as error:
        return Judgement("wrong", str(error)), inputs
    tally = trial.tally(inputs, outcome)
    try:
        if trial.kernel.guarded:
            _repeats(trial, inputs, outcome)
        if trial.settings.fill == "special":
            judgement = _with_specials(trial, inputs, tally)
        else:
            judgement = _on_finite_inputs(trial, inputs, outcome, tally)
    except ViolationError as error:
        judgement = findings.judged(tally, "wrong", str(error))
        if tally.passes and isinstance(error, WrongError):
            inputs = error.inputs
    except (NotImplementedError, MemoryError, RuntimeError) as error:
        if tally.passes:
            raise
        # It must not end as unsupported, which would let a run pass.
        extent = findings.extent(tally, trial.case, trial.direction)
        message = f"over budget ({extent}), and then on further inputs: {error!r}"
        judgement = findings.judged(tally, "crashed", message[:1000])
    return replace(judgement, algorithm=outcome.algorithm, time_ms=outcome.time_ms), inputs


def further_recipes(trial: Trial) -> Iterator[Recipes | str]:
    """Every other set of inputs that a verdict may ask for, halving aside."""
    if trial.settings.fill == "special":
        yield "uniform"
    if trial.case.is_max and trial.direction == "forward":
        yield from _maximum_fills(trial)
        return
    yield from Probe(trial.case, trial.settings).recipes(_DRAWS)
    yield "positive"
    if trial.case.is_max:
        yield _TIES


def _repeats(trial: Trial, inputs: Inputs, first: Outcome) -> None:
    """Runs it again with zeros around its inputs. A change is a stray read, or chance."""
    values = first.values.clone()
    again = trial.run(inputs, poisoned=False).values.clone()
    if guards.same(values, again) or not _differ(trial, inputs, values, again):
        return
    third = trial.run(inputs, poisoned=False).values
    if _differ(trial, inputs, again, third) or values.isfinite().sum() >= again.isfinite().sum():
        raise ViolationError("its result changes from run to run by more than rounding")
    raise ViolationError(
        "it reads outside its inputs: the result depends on the memory around them"
    )


def _differ(trial: Trial, inputs: Inputs, a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two results lie further apart than two honest ones can."""
    ws = trial.ws
    blocks = (
        replace(block, value=ws.read(a, block.index, like=block.value), nearest=None)
        for block in trial.blocks(inputs)
    )
    return not trial.grader(trial.budget.times(2)).tally(blocks, b).passes


def _on_finite_inputs(trial: Trial, inputs: Inputs, outcome: Outcome, tally: Tally) -> Judgement:
    case, direction = trial.case, trial.direction
    _refuse_plain_faults(trial, inputs, tally)
    if case.is_max and direction == "forward":
        return _maximum(trial, inputs, outcome, tally)
    extent = findings.extent(tally, case, direction)
    if not tally.passes:
        _refuse_unclamped(trial, outcome)
    draws = _draws(trial, tally)
    gross = not tally.passes and _lost(trial, inputs, outcome)
    if gross and case.terms > _COSTLY_TERMS:
        raise ViolationError(f"other terms, or precision lost: {extent}")
    try:
        if draws:
            _probe(trial, draws)
            if case.is_max:
                _ties(trial)
    except WrongError as error:
        raise WrongError(
            f"{error}" + ("" if tally.passes else f". {extent}"), error.inputs
        ) from None
    if gross:
        raise ViolationError(f"precision lost: {extent}")
    # Few elements can all lie within their budgets by chance.
    few = trial.settings.format.is_half and prod(outcome.values.shape) < 64 and trial.terms > 256
    if not tally.passes or few:
        _same_sign(trial)
    if tally.passes:
        return findings.passed(tally)
    message = f"the right terms, with fewer bits than {trial.settings.dtype} promises: {extent}"
    return findings.judged(tally, "imprecise", message)


def _draws(trial: Trial, tally: Tally) -> int:
    """How often to probe. Equal integers hide a misplaced term, so a suspect gets several draws."""
    if not tally.passes:
        return _DRAWS
    blind = _budget_is_blind(trial)
    if trial.kernel.guarded:
        return _DRAWS if blind or trial.case.is_max else 1
    return int(blind)


def _budget_is_blind(trial: Trial) -> bool:
    """Whether a whole term could go missing unseen."""
    settings = trial.settings
    return (
        settings.format.is_half
        or settings.dtype == "tf32"
        or settings.fill in ("ones", "integers")
        or trial.terms > _MOST_VISIBLE_TERMS
        or trial.case.activation != "none"
    )


def _refuse_plain_faults(trial: Trial, inputs: Inputs, tally: Tally) -> None:
    if amiss := findings.plainly_wrong(tally, trial.direction):
        raise WrongError(amiss, inputs)


def _refuse_unclamped(trial: Trial, outcome: Outcome) -> None:
    if trial.direction == "forward" and trial.case.activation != "none":
        low, high = ACTIVATION_RANGES[trial.case.activation]
        for value in (float(outcome.values.min()), float(outcome.values.max())):
            if not low <= value <= high:
                raise ViolationError(f"{trial.case.activation} cannot give {value:.6g}")


def _maximum(trial: Trial, inputs: Inputs, outcome: Outcome, tally: Tally) -> Judgement:
    """A maximum has no budget. It is imprecise only if it is the true one, narrowed."""
    narrowed = None if tally.passes else _narrowed(trial, inputs, outcome, tally, "")
    for fill in _maximum_fills(trial):
        other = trial.draw(fill)
        result = trial.run(other)
        found = trial.tally(other, result)
        _refuse_plain_faults(trial, other, found)
        if not found.passes:
            message = _narrowed(trial, other, result, found, f"on {fill} inputs, ")
            narrowed = narrowed or message
    return findings.judged(tally, "imprecise", narrowed) if narrowed else findings.passed(tally)


def _narrowed(trial: Trial, inputs: Inputs, outcome: Outcome, tally: Tally, on: str) -> str:
    extent = on + findings.extent(tally, trial.case, "forward")
    for narrow in (torch.float32, torch.float16, torch.bfloat16):
        x = inputs.tensors["x"].to(narrow).to(trial.dtype)
        if narrow != trial.dtype and trial.tally(Inputs({"x": x}), outcome).passes:
            return f"it passes through {str(narrow).removeprefix('torch.')}: {extent}"
    raise WrongError(f"not the window's maximum: {extent}", inputs)


def _maximum_fills(trial: Trial) -> Iterator[str]:
    if trial.settings.fill in ("ones", "integers"):
        yield "uniform"
    if trial.kernel.guarded:
        # A zero that stands in for -inf wins only where the whole window is negative.
        yield "negative"
        # A window that is one too long or short seldom changes a random maximum. On a slope it does.
        yield from ("rising", "falling")


def _probe(trial: Trial, draws: int) -> None:
    probe = Probe(trial.case, trial.settings)
    halved = 0
    for recipes in probe.recipes(draws):
        inputs = trial.draw(recipes)
        outcome = trial.run(inputs)
        tally = trial.tally(inputs, outcome, probe.budget)
        _refuse_plain_faults(trial, inputs, tally)
        if tally.used > 1 and halved < 4:
            _refuse_unclamped(trial, outcome)
            halved += 1
            if finding := confirm(trial, probe, inputs, tally):
                raise WrongError(finding, inputs)


def _ties(trial: Trial) -> None:
    inputs = trial.draw(_TIES)
    tally = trial.measure(inputs, Budget(0, LOST, 1e-3))
    _refuse_plain_faults(trial, inputs, tally)
    if tally.unshared > 1:
        raise WrongError("tied maxima do not share their gradient: it is not conserved", inputs)


def _lost(trial: Trial, inputs: Inputs, outcome: Outcome, same_sign: bool = False) -> bool:
    sizes = [0.0]

    def watch(graded: Graded) -> None:
        block = graded.block
        size = block.magnitude(graded.want)
        if block.norm and not same_sign:
            size += block.norm()
        sizes.append(float(finite(trial.ws, size).max()))

    return trial.tally(inputs, outcome, watch=watch).max_abs_error > LOST * max(sizes)


def _same_sign(trial: Trial) -> None:
    """Signed data hides an accumulator that stalls."""
    inputs = trial.draw("positive")
    outcome = trial.run(inputs)
    tally = trial.tally(inputs, outcome)
    element = tally.stray or tally.worst
    # Winograd's output transform has signs of its own.
    same_sign = trial.case.op != "winograd_output"
    if element and not tally.passes and (tally.stray or _lost(trial, inputs, outcome, same_sign)):
        evidence = element.sentence(RESULT_NAMES[trial.direction])
        raise WrongError(f"precision lost: on positive inputs, {evidence}", inputs)


def _with_specials(trial: Trial, inputs: Inputs, tally: Tally) -> Judgement:
    """NaN hides other faults, so the same inputs are first judged without it."""
    plain = trial.draw("uniform")
    outcome = trial.run(plain)
    plain_tally = trial.tally(plain, outcome)
    base = _on_finite_inputs(trial, plain, outcome, plain_tally)
    case, name = trial.case, RESULT_NAMES[trial.direction]
    contained = tally.planes <= _reachable(trial, inputs)
    if not contained or tally.bad_index or (case.is_max and trial.direction == "forward"):
        _refuse_plain_faults(trial, inputs, tally)
    spoiled = tally.worst if tally.used > 2 * max(1, plain_tally.used) and base.passed else None
    # An activation turns what was spread into finite values, or into gradients that it stops.
    activated = case.activation != "none" and special_role(case, trial.direction) == "x"
    if tally.dropped and not (activated and tally.stray):
        raise ViolationError(f"a NaN or an infinity is lost: {tally.dropped.sentence(name)}")
    if spoiled and not activated:
        raise ViolationError(f"a NaN or an infinity spoils others: {spoiled.sentence(name)}")
    if example := tally.stray or spoiled:
        message = (
            f"it spreads NaN or infinity to {plural(tally.strays or tally.over, 'element')} outside "
            f"their windows, as a transform does over its tile: {example.sentence(name)}"
        )
        return replace(base, verdict="imprecise", message=message)
    return findings.passed(tally) if base.passed and tally.passes else base


def _reachable(trial: Trial, inputs: Inputs) -> set[tuple[int, int]]:
    """The planes of the result that share a batch element and a group with a special value."""
    case = trial.case
    tensor = inputs.tensors[special_role(case, trial.direction)]
    shape = case.result_shape(trial.direction)
    groups = case.groups if case.is_conv else 1 if case.op == "winograd_output" else case.channels
    held = (~tensor.isfinite()).reshape(case.batch, groups, -1).any(2)
    if trial.direction == "backward_weight":
        planes = held.any(0).repeat_interleave(shape[0] // groups)[:, None].expand(shape[:2])
    else:
        planes = held.repeat_interleave(shape[1] // groups, 1)
    return set(map(tuple, planes.nonzero().tolist()))
