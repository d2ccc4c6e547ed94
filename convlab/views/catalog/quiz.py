"""Shows a planted fault's errors, and asks which of four faults it is."""

import random
from dataclasses import dataclass, replace

import numpy as np

from convlab.backends.faults import FAULTS
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError
from convlab.text.units import shape_text
from convlab.views.heatmap import Heatmaps, error_scale
from convlab.views.heatmap_data import Planes, Selection
from convlab.views.lab import Lab
from convlab.views.markup import Html, tag
from convlab.views.planes import JudgedResult
from convlab.views.registry import bounded, view
from convlab.views.result_panels import ResultPanels
from convlab.views.results import result_of
from convlab.views.verdicts import verdict_line

# Each leaves a pattern that no other does, which its entry describes.
PATTERNS = {
    "fault_partial_tile": "Only the last few columns are wrong, in every slice.",
    "fault_replicate_border": "All four edges are wrong, and nothing else.",
    "fault_half_sum": "The errors are everywhere, but a small fraction of the values.",
    "fault_channel_tail": "Only the last channels are wrong, at every position.",
    "fault_tile_seam": "Every eighth column is wrong.",
    "fault_one_term": "One element of one slice is wrong.",
    "fault_row_wrap": "The left and right edges are wrong, but not the top and bottom.",
    "fault_batch_stride": "Only the last batch element is wrong, at every position.",
    "fault_flipped_kernel": "The errors are everywhere, and as large as the values.",
}
_OPTIONS = 4
_MOST_DRAWS = 20
_ABSOLUTE = Selection("absolute")


@dataclass(frozen=True)
class QuizParams:
    puzzle: int = bounded(1, 1, len(PATTERNS))
    seed: int = bounded(0, 0, 10**6)


def _failing_case(fault: str, rng: random.Random, lab: Lab) -> tuple[Row, JudgedResult, Planes]:
    """Draws shapes until the fault fails the row, on its own inputs and in the picture."""
    for _ in range(_MOST_DRAWS):
        shape = {"batch": rng.randint(2, 3), "channels": rng.randint(5, 7)}
        size = rng.randint(9, 13), rng.choice([18, 19, 21, 22, 23, 26, 27])
        row = Row.of(
            {"op": "conv", **shape, "size": size, "kernel": 3, "padding": 1, "backend": fault}
        )
        result = result_of(lab, row, _ABSOLUTE)
        planes = result.planes(_ABSOLUTE)
        is_shown = planes and np.signbit(planes.overview.slices.layers[0]).any()
        if planes and is_shown and not result.judgement.passed and not result.on_further_inputs:
            return row, result, planes
    raise ConvlabError(f"no shape was found on which {fault} fails")


@view("quiz", "Find the fault", "view")
def quiz(params: QuizParams, lab: Lab) -> Html:
    fault = random.Random(params.seed).sample(list(PATTERNS), len(PATTERNS))[params.puzzle - 1]
    rng = random.Random(f"{params.seed} {params.puzzle}")
    options = rng.sample(
        [fault, *rng.sample([f for f in PATTERNS if f != fault], _OPTIONS - 1)], _OPTIONS
    )
    row, result, planes = _failing_case(fault, rng, lab)
    layout, maps, (projection, slices, _) = ResultPanels(row), Heatmaps(), planes.overview
    scale, name = error_scale([projection], in_budgets=False), "absolute error"
    typical = float(np.sqrt(np.mean(planes.plane.layers[1] ** 2)))
    facts = f"The output is {shape_text(row.case.output_shape)}, and its true values are typically ±{typical:.1f}."
    picture = maps.page(
        tag("p", tag("b", f"Puzzle {params.puzzle} of {len(PATTERNS)}. "), facts),
        maps.panel(
            layout.of_projection(name, projection, scale, height=190),
            "the worst error at each position",
        ),
        maps.panel(
            layout.of_slices(name, slices, scale, height=70), "the worst error of each slice"
        ),
        scale.legend(tag("span", tag("i"), "no error")),
        tag("p.reply", role="status"),
        tag("div.options", [tag("button", FAULTS[option]) for option in options]),
        tag(
            "div.report",
            tag("p.note", "This is convlab's report on the kernel:"),
            verdict_line(result.judgement, result.settings),
            hidden="",
        ),
        tag("div.bar", tag("b.score"), tag("button.again", "Start again")),
    )
    replies = [
        f"You are right. {PATTERNS[fault]}"
        if option == fault
        else f"No. That fault has another pattern: {PATTERNS[option].lower()}"
        for option in options
    ]
    quiz_data = {
        "seed": params.seed,
        "puzzle": params.puzzle,
        "right": options.index(fault),
        "replies": replies,
    }
    return replace(picture, script="quiz", data=picture.data | quiz_data)
