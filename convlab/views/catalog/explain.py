"""Where, when and why a case or a sweep fails, and its smallest failing case."""

from collections.abc import Callable, Hashable, Iterable

from convlab.judge.verdict import VERDICTS
from convlab.row import Row
from convlab.runner.explain import Examiner, Explanation
from convlab.runner.request import seconds
from convlab.sweeps.links import Link
from convlab.views.catalog.errors import judgement_of, planes_of
from convlab.views.lab import CaseParams, Lab, SweepParams
from convlab.views.markup import Html, badge, page, tag
from convlab.views.registry import view

Outcomes = Callable[[], Iterable[tuple[Row, str, str]]]


def _explained(
    lab: Lab, key: Hashable, outcomes: Outcomes, summary: str, cost: float
) -> Explanation:
    shop = lab.shop
    key = ("explain", key, summary, *shop.stamps().values())
    if key not in shop.answers:
        lab.afford(cost)
    found: Explanation = shop.answers.get(
        key, lambda: Examiner(shop.pool_for(cost), shop.kernels).explain(outcomes(), summary)
    )
    return found


def draw_explanation(found: Explanation, skip: str = "") -> Html:
    if not found.example:
        return page(tag("p", badge(found.verdict), "There is no failure to explain."))
    rows = []
    for name, text in found.parts():
        if name in ("Example", "Smallest"):
            case, _, message = text.partition("\n")
            link = Link("explore", {"sweep": case, "view": "errors"})
            body = [
                tag("a", tag("code", case), href=f"explore?{link.query()}"),
                tag("pre.note", message),
            ]
        else:
            claim, colon, evidence = text.rpartition(": ")
            body = (
                [tag("b", claim), tag("span.note", colon, evidence)] if colon else [tag("b", text)]
            )
        if name != skip:
            rows.append(tag("tr", tag("th", name), tag("td", body)))
    script = found.script and tag(
        "p",
        tag("button", "Download it as a test"),
        tag("small", " It needs only NumPy, torch and the kernel."),
    )
    data = {"name": "test_smallest.py", "text": found.script}
    return page(tag("table.prose", rows), script, script="download" if script else None, data=data)


@view("explain", "Explain", "explore")
def explain(params: CaseParams, lab: Lab) -> Html:
    row = lab.row(params.sweep)
    found = judgement_of(planes_of(lab, row))
    outcomes = [(row, found.verdict, found.message)]
    return draw_explanation(
        _explained(lab, row.text, lambda: outcomes, "", 20 * seconds(row)), skip="When"
    )


@view("diagnosis", "Explain", "sweep")
def diagnosis(params: SweepParams, lab: Lab) -> Html:
    board = lab.results(params)
    if board.running or not board.done:
        return page(tag("p.note", "The explanation follows when the sweep has run."))

    def outcomes() -> Iterable[tuple[Row, str, str]]:
        done = zip(board.plan.rows(), board.verdicts, board.texts["message"], strict=True)
        return ((row, VERDICTS[verdict], message) for row, verdict, message in done if verdict >= 0)

    return draw_explanation(_explained(lab, params, outcomes, board.summary.headline(), 0))
