"""Where, when and why a case or a sweep fails, and its smallest failing case."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from convlab.diagnose.explain import Examiner, JudgedRow
from convlab.diagnose.explanation import NO_PATTERN, Diagnosis, ErrorMap, Explanation
from convlab.diagnose.single_result import study_result
from convlab.findings.finding import Finding
from convlab.findings.text import diagnosis_parts
from convlab.judge.verdict import PASSING, VERDICTS
from convlab.problem.row import Row
from convlab.runner.request import seconds
from convlab.text.errors import plural
from convlab.views.heatmap import Heatmaps, error_scale, step_scale
from convlab.views.heatmap_data import Plane, overview_of, signed
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import Html, Markup, badge, case_link, joined, page, tag
from convlab.views.proof import draw_proof
from convlab.views.registry import view
from convlab.views.result_panels import ResultPanels
from convlab.views.results import ResultParams, result_of
from convlab.views.sweep_table import PENDING, SweepTable
from convlab.views.tensor_files import judge_upload


def answer_line(question: str, finding: Finding | None) -> Markup:
    claim, evidence = diagnosis_parts(finding) if finding else (NO_PATTERN.removesuffix("."), "")
    ending = tag("span.note", f": {evidence}." if evidence else ".")
    return tag("p.answer", tag("span.question", question), tag("span", tag("b", claim), ending))


def _outline(plane: Plane) -> np.ndarray | None:
    """Returns the cells of a region, unless it covers the plane."""
    cells = plane.layers[0] > 0
    return None if cells.all() else cells


def _error_map(maps: Heatmaps, row: Row, found: ErrorMap | None) -> Markup | None:
    """Draws the errors by position and by slice, with the named region outlined in each."""
    if found is None:
        return None
    layout = ResultPanels(row)
    projection, slices, _ = overview_of(signed(found.errors, found.bad))
    in_plane = in_slices = None
    if found.region is not None:
        in_plane, in_slices = map(_outline, overview_of(found.region.astype(np.float32))[:2])
    scale, name = error_scale([projection], in_budgets=False), "absolute error"
    if row.settings.is_quantized:
        scale, name = step_scale([projection]), "error in steps"
    panel = layout.of_projection(name, projection, scale, outline=in_plane, height=240)
    which = "the worst over all slices" if layout.has_several_slices else None
    panels = [maps.panel(panel, name, tag("small", which), zoom=True)]
    if layout.has_several_slices:
        panel = layout.of_slices(f"worst {name}", slices, scale, outline=in_slices, height=70)
        panels.append(maps.panel(panel, "worst of each slice"))
    is_outlined = in_plane is not None or in_slices is not None
    outlined = tag("span", tag("i.region"), "the region named below") if is_outlined else None
    return joined([panels, scale.legend(outlined)])


def _smallest(lab: Lab, found: Explanation) -> Markup:
    text = found.smallest_text or ""
    row, picture = lab.row(text), None
    # A crash has no numbers to draw, and need not be repeated.
    if found.verdict != "crashed":
        findings = result_of(replace(lab, allow_slow=True), row).judgement.findings
        picture = draw_proof(row, findings[0]) if findings else None
    download = None
    if found.script:
        button = tag("button", "Download it as a test", data_download="test_smallest.py")
        note = tag("small", "\N{EN SPACE}It runs with Python or pytest.")
        download = tag("p.secondary", button, tag("template", found.script), note)
    # The message's worst element is from other inputs than the proof's, so one of the two is shown.
    lines = (found.smallest_message or "").splitlines()
    message = tag("pre.note", "\n".join(lines[:1] if picture else lines))
    return joined([tag("h4", "The smallest case"), case_link(text), picture, message, download])


def draw_explanation(lab: Lab, found: Explanation, asked: Row | None = None) -> Html:
    """Draws the explanation of a sweep, or of the one row that was `asked` about."""
    if not found.example:
        return page(_nothing_to_explain(found.verdict))
    maps, example = Heatmaps(), lab.row(found.example)
    questions = ("where", "cause") if asked else ("where", "when", "cause")
    introduction = "On a smaller case that fails alike: " if asked else "One failing row: "
    is_asked = asked and asked.text == example.text
    return maps.page(
        None if is_asked else tag("p", introduction, case_link(found.example)),
        _error_map(maps, example, found.error_map),
        [answer_line(name.title(), found.findings.get(name)) for name in questions],
        None if is_asked else tag("pre.note", found.message),
        _smallest(lab, found),
    )


def _nothing_to_explain(verdict: str) -> Markup:
    words = "There is no failure to explain." if verdict in PASSING else "Nothing was checked."
    return tag("p", badge(verdict), words)


def _explain_upload(lab: Lab, row: Row, token: str) -> Html:
    def studied() -> Diagnosis:
        run = judge_upload(row, lab.upload(token))[2]
        return study_result(run) if run else Diagnosis()

    found, maps = lab.cached((token, row.text), 20 * seconds(row), studied), Heatmaps()
    limits = (
        "This comes from one result, which can fit a pattern by chance. To vary the inputs and find "
        "the smallest case, convlab must call the kernel: convlab app --kernel FILE.py:FUNCTION."
    )
    return maps.page(
        _error_map(maps, row, found.error_map),
        answer_line("Where", found.place),
        answer_line("Cause", found.cause),
        tag("p.note", limits),
    )


@view("explain", "Explain", "explore")
def explain(params: ResultParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    found = result_of(lab, row, upload=params.upload).judgement
    if found.passed:
        return page(_nothing_to_explain(found.verdict))
    if params.upload:
        return _explain_upload(lab, row, params.upload)
    outcome, cost = (
        JudgedRow(row, found.verdict, found.finding_name, found.message),
        20 * seconds(row),
    )
    examiner = Examiner(lab.resources.pool_for(cost), lab.resources.kernels)
    explanation = lab.cached(row.text, cost, lambda: examiner.explain([outcome], ""))
    return draw_explanation(lab, explanation, asked=row)


def explain_sweep(lab: Lab, table: SweepTable) -> Explanation:
    """Explains the rows that have run."""

    def outcomes() -> Iterable[JudgedRow]:
        texts = table.texts["finding"], table.texts["message"]
        for row, verdict, *rest in zip(table.plan.rows(), table.verdicts, *texts, strict=True):
            if verdict != PENDING:
                yield JudgedRow(row, VERDICTS[verdict], *rest)

    examiner, summary = Examiner(lab.resources.pool_for(0), lab.resources.kernels), table.summary
    key = table.token, table.done
    return lab.cached(key, 0, lambda: examiner.explain(outcomes(), summary.headline()))


@view("diagnosis", "Explain", "sweep")
def diagnosis(params: SweepParams, lab: Lab) -> Html:
    table = lab.results(params)
    if table.running or not table.done:
        return page(tag("p.note", "The explanation follows when the sweep has run."))
    found, rest = explain_sweep(lab, table), table.plan.count - table.done
    if not rest:
        return draw_explanation(lab, found)
    partial = f"Only {table.done:,} of {plural(table.plan.count, 'row')} have run."
    if not found.example:
        return page(tag("p", f"{partial} None of those fails, and the others may."))
    picture = draw_explanation(lab, found)
    return replace(picture, body=tag("p.note", f"{partial} This is about those.") + picture.body)
