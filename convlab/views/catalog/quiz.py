"""Find the fault: a planted fault's errors, and four things that it might be."""

import random
from dataclasses import dataclass, replace

from convlab.backends.faults import FAULTS
from convlab.views.catalog.errors import (
    ErrorParams,
    draw_errors,
    judgement_details,
    judgement_of,
    planes_of,
)
from convlab.views.lab import Lab
from convlab.views.markup import Html, joined, tag
from convlab.views.registry import bounded, view

_CONV = "op = conv; batch = 2; channels = 6; size = (12, 19); kernel = 3; padding = 1"
# Each leaves a pattern that no other in this list does.
_PUZZLES = (
    *("fault_partial_tile", "fault_replicate_border", "fault_half_sum", "fault_channel_tail"),
    *("fault_tile_seam", "fault_one_term", "fault_row_wrap", "fault_batch_stride"),
    "fault_flipped_kernel",
)


@dataclass(frozen=True)
class QuizParams:
    puzzle: int = bounded(1, 1, len(_PUZZLES))


@view("quiz", "Find the fault", "view")
def quiz(params: QuizParams, lab: Lab) -> Html:
    fault = _PUZZLES[params.puzzle - 1]
    row = lab.row(f"{_CONV}; backend = {fault}")
    found = planes_of(lab, row, "absolute")
    chance = random.Random(params.puzzle)
    choices = [fault, *chance.sample([name for name in _PUZZLES if name != fault], 3)]
    chance.shuffle(choices)
    judgement = judgement_of(found)
    right = [tag("p", f"Yes. The verdict is {judgement.verdict}."), judgement_details(judgement)]
    answers = [
        tag(
            "details",
            tag("summary", FAULTS[name]),
            right
            if name == fault
            else tag("p", "No. Where would that put the errors, and how large?"),
        )
        for name in choices
    ]
    picture = draw_errors(row, ErrorParams(measure="absolute"), found)
    heading = tag("p", tag("b", f"Puzzle {params.puzzle} of {len(_PUZZLES)}: "), tag("code", _CONV))
    return replace(
        picture, body=joined([heading, picture.body, tag("h4", "What is the fault?"), answers])
    )
