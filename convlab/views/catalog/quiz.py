"""Shows a planted fault's errors, and asks which of four faults it is."""

import random
from dataclasses import dataclass, replace

from convlab.backends.faults import FAULTS
from convlab.views.catalog import errors
from convlab.views.lab import Lab
from convlab.views.markup import Html, joined, tag
from convlab.views.registry import bounded, view
from convlab.views.results import result_of
from convlab.views.verdicts import judgement_details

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
    result = result_of(lab, row)
    rng = random.Random(params.puzzle)
    choices = [fault, *rng.sample([name for name in _PUZZLES if name != fault], 3)]
    rng.shuffle(choices)
    judgement = result.judgement
    yes = tag("p", f"Yes. The verdict is {judgement.verdict}."), judgement_details(judgement)
    no = tag("p", "No. Where would that put the errors, and how large?")
    answers = [
        tag("details", tag("summary", FAULTS[c]), yes if c == fault else no) for c in choices
    ]
    picture = errors.draw_errors(row, errors.ErrorParams(measure="absolute"), result)
    heading = tag("p", tag("b", f"Puzzle {params.puzzle} of {len(_PUZZLES)}: "), tag("code", _CONV))
    body = joined([heading, picture.body, tag("h4", "What is the fault?"), answers])
    return replace(picture, body=body)
