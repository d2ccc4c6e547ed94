"""Where, when and why a case or a sweep fails, and its smallest failing case."""

from collections.abc import Callable, Hashable, Iterable

from convlab.diagnose.explain import Examiner, JudgedRow
from convlab.diagnose.explanation import NO_PATTERN, QUESTIONS, Explanation
from convlab.findings.finding import Finding
from convlab.findings.text import diagnosis_parts
from convlab.judge.verdict import VERDICTS
from convlab.runner.request import seconds
from convlab.sweeps.links import Link
from convlab.views.catalog.errors import judgement_of, planes_of
from convlab.views.lab import CaseParams, Lab, SweepParams
from convlab.views.markup import Html, Markup, badge, joined, page, tag
from convlab.views.registry import view


def _explained(
    lab: Lab, key: Hashable, outcomes: Callable[[], Iterable[JudgedRow]], summary: str, cost: float
) -> Explanation:
    examiner = Examiner(lab.resources.pool_for(cost), lab.resources.kernels)
    return lab.cached((key, summary), cost, lambda: examiner.explain(outcomes(), summary))


def _case(text: str, message: str | None) -> Markup:
    query = Link("explore", {"sweep": text, "view": "errors"}).query()
    return joined([tag("a", tag("code", text), href=f"explore?{query}"), tag("pre.note", message)])


def _answer(finding: Finding | None) -> Markup:
    if finding is None:
        return tag("b", NO_PATTERN)
    claim, evidence = diagnosis_parts(finding)
    return joined([tag("b", claim), tag("span.note", f": {evidence}." if evidence else ".")])


def draw_explanation(found: Explanation, skip: str = "") -> Html:
    if not found.example:
        return page(tag("p", badge(found.verdict), "There is no failure to explain."))
    rows = {"Example": _case(found.example, found.message)}
    rows |= {name.title(): _answer(found.findings.get(name)) for name in QUESTIONS if name != skip}
    rows["Smallest"] = _case(found.smallest_text or "", found.smallest_message)
    table = [tag("tr", tag("th", name), tag("td", body)) for name, body in rows.items()]
    note = tag("small", " It needs only NumPy, torch and the kernel.")
    script = found.script and tag("p", tag("button", "Download it as a test"), note)
    data = {"name": "test_smallest.py", "text": found.script}
    return page(tag("table.prose", table), script, script="download" if script else None, data=data)


@view("explain", "Explain", "explore")
def explain(params: CaseParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    found = judgement_of(planes_of(lab, row))
    outcomes = [JudgedRow(row, found.verdict, found.finding_name, found.message)]
    explanation = _explained(lab, row.text, lambda: outcomes, "", 20 * seconds(row))
    return draw_explanation(explanation, skip="when")


@view("diagnosis", "Explain", "sweep")
def diagnosis(params: SweepParams, lab: Lab) -> Html:
    table = lab.results(params)
    if table.running or not table.done:
        return page(tag("p.note", "The explanation follows when the sweep has run."))

    def outcomes() -> Iterable[JudgedRow]:
        texts = table.texts["finding"], table.texts["message"]
        for row, verdict, *rest in zip(table.plan.rows(), table.verdicts, *texts, strict=True):
            if verdict >= 0:
                yield JudgedRow(row, VERDICTS[verdict], *rest)

    return draw_explanation(_explained(lab, params, outcomes, table.summary.headline(), 0))
