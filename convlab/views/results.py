"""Gets the judged result that a view shows: a backend's, or one that the user uploaded."""

from dataclasses import dataclass
from math import prod

from convlab.judge.verdict import Judgement
from convlab.problem.row import Row
from convlab.views.heatmap_data import Selection
from convlab.views.lab import CaseParams, Lab
from convlab.views.planes import Heatmaps, JudgedResult, elements_of
from convlab.views.tensor_files import judge_upload

MOST_KEPT_ELEMENTS = 1 << 23
_DEFAULT = Selection()


@dataclass(frozen=True)
class ResultParams(CaseParams):
    upload: str = ""
    """The token of uploaded tensors, whose result takes the place of the backend's."""


def result_of(
    lab: Lab,
    row: Row,
    selection: Selection = _DEFAULT,
    upload: str = "",
    most_kept: int = MOST_KEPT_ELEMENTS,
) -> JudgedResult:
    """Returns a judged result. One of up to `most_kept` elements serves every selection."""
    is_kept = prod(row.case.result_shape(row.settings.direction)) <= most_kept
    asked = None if is_kept else selection
    if not upload:
        answer = lab.ask(Heatmaps(row.case, row.settings, asked))
        return JudgedResult(answer, row.settings) if isinstance(answer, Judgement) else answer
    file = lab.upload(upload)

    def judged() -> JudgedResult:
        judgement, settings, run = judge_upload(row, file)
        return JudgedResult(judgement, settings, elements_of(run, asked) if run else None)

    return lab.cached((upload, row.case, row.settings, asked), 0, judged)
