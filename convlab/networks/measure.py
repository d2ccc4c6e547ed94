"""Measures each layer of a network, and searches for the fewest to keep in float32."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from convlab.networks.network import LayerInfo, Network, Outputs, ValueRange
from convlab.networks.numbers import RangeUse, difference, output_difference, overflows, range_use
from convlab.networks.result import FAILING, Audit, Kept, Layer
from convlab.text.errors import ConvlabError

Progress = Callable[[str, float], None]
"""Is told what is being done, and the share of all the work that is finished."""
# A model with more products than this is run again only as often as it takes to confirm a remedy.
_FEW_TERMS = 200_000_000
_MOST_LEFT = 1 / 2


class _Observed(NamedTuple):
    """A layer in the run of the whole narrow model."""

    drift: float
    overflows: bool
    use: RangeUse


def measure(network: Network, progress: Progress = lambda *_: None) -> Audit:
    progress(f"Running the model in {network.wide_name}", 0)
    infos, exact = network.record()
    if not infos or not exact:
        raise ConvlabError(
            f"the model has no {'output' if infos else 'layer'} that computes in floating point"
        )
    if not any(np.isfinite(output).any() for output in exact):
        raise ConvlabError(
            f"the model's output is all NaN or infinity even in {network.wide_name}, so there "
            "is nothing to compare with"
        )
    observed: dict[int, _Observed] = {}

    def observe(layer: int, values: np.ndarray, held: ValueRange) -> None:
        progress(f"Running it in {network.type_name}", 0.05 + 0.15 * layer / len(infos))
        want = network.exact(layer)
        observed[layer] = _Observed(
            difference(values, want).relative, overflows(values, want), range_use(want, held)
        )

    network.start_undisturbed()
    outputs = network.run_narrow(observe)
    plain = network.run_undisturbed()
    layers = []
    for number, info in enumerate(infos):
        progress("Narrowing one layer at a time", 0.2 + 0.65 * number / len(infos))
        layers.append(_layer(network, number, info, observed.get(number), exact))
    error = output_difference(plain or outputs, exact)
    audit = Audit(
        tuple(layers),
        network.type_name,
        network.wide_name,
        *error,
        _apart(plain, outputs) if plain else None,
        notes=network.notes,
    )
    if network.wide_name == "float64" or audit.blamed.verdict in FAILING or not error.relative:
        return audit
    progress("Confirming which layers to keep in float32", 0.85)
    return replace(
        audit,
        kept=_fewest_to_keep(network, layers, exact, output_difference(outputs, exact).relative),
    )


def _apart(plain: Outputs, observed: Outputs) -> float:
    """Returns how far two runs' outputs lie apart. NaN in the same places is no difference."""
    return max(
        output_difference(plain, observed).relative, output_difference(observed, plain).relative
    )


def _layer(
    network: Network, number: int, info: LayerInfo, seen: _Observed | None, exact: Outputs
) -> Layer:
    values, judged, outputs, overflows_inside = network.run_alone(number)
    use = seen and seen.use
    return Layer(
        info.name,
        info.kind,
        verdict=judged and judged.judgement.verdict,
        local_error=difference(values, network.exact(number)).relative,
        drift=seen and seen.drift,
        effect=output_difference(outputs, exact).relative,
        headroom=use and use.headroom,
        underflow=use and use.underflow,
        clamped=use and use.clamped,
        overflows=overflows_inside or bool(seen and seen.overflows),
        peak=use and use.peak,
        shape=info.shape,
        message=judged.judgement.message if judged else "",
        case=judged and judged.case_text,
    )


def _fewest_to_keep(network: Network, layers: list[Layer], exact: Outputs, total: float) -> Kept:
    """Keeps layers in the order of their effects, and runs the model to see how many it takes.

    Independent errors add in squares, which gives the first guess.
    """
    order = sorted(range(len(layers)), key=lambda number: -layers[number].effect)
    squares = [layers[number].effect ** 2 for number in order]
    all_finite = sqrt(sum(square for square in squares if square < inf))
    # After an overflow, a finite output is the goal, as long as it is about as good as the other layers allow.
    goal = _MOST_LEFT * total if total < inf else max(4 * all_finite, 1e-3)
    # Where a run is costly, the first guess errs on the side of too many layers.
    is_quick = network.terms <= _FEW_TERMS
    guess = _MOST_LEFT * (1 if is_quick else 2 / 3) * all_finite if total < inf else goal
    count = next(n for n in range(1, len(order) + 1) if sqrt(sum(squares[n:])) <= guess)
    errors: dict[int, float] = {}

    def is_enough(count: int) -> bool:
        errors[count] = output_difference(network.run_keeping(order[:count]), exact).relative
        return errors[count] <= goal

    too_few = 0
    while not (found := is_enough(count)) and count < len(order):
        too_few, count = count, min(count + count // 3 + 1, len(order))
    while found and count - too_few > 1 and (is_quick or count <= 4):
        middle = (too_few + count) // 2
        too_few, count = (too_few, middle) if is_enough(middle) else (middle, count)
    return Kept(
        tuple(layers[number].layer for number in sorted(order[:count])),
        errors[count],
        found,
        network.keeping_note,
    )
