"""Summarizes a sweep: its verdicts, what they are about, and what failed and why."""

from collections import Counter

import numpy as np

from convlab.diagnose.explanation import QUESTIONS
from convlab.judge.verdict import VERDICTS, failing_verdicts
from convlab.text.errors import plural
from convlab.views.catalog.explain import answer_line, explain_sweep
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import Html, Markup, badge, case_link, page, tag
from convlab.views.registry import view
from convlab.views.sweep_table import SweepTable
from convlab.views.verdicts import sweep_settings_text

_MOST_KINDS = 3
_MOST_LINES = 5


@view("counts", "Verdicts", "sweep")
def counts(params: SweepParams, lab: Lab) -> Html:
    table = lab.results(params)
    found, rest = table.summary.counts, table.plan.count - table.done
    return page(
        [badge(verdict, found[verdict]) for verdict in VERDICTS if found[verdict]],
        tag("b.settings", sweep_settings_text(table)),
        tag("span.note", f" · {plural(rest, 'row')} not run yet") if rest else None,
    )


def _kind(table: SweepTable, rows: np.ndarray) -> Markup:
    """Describes rows that have one verdict and one kind of finding, by the first of them."""
    first = int(rows[0])
    count = f"{plural(len(rows), 'row')} {'is' if len(rows) == 1 else 'are'}"
    verdict = VERDICTS[table.verdicts[first]]
    state = f"{plural(len(rows), 'row')} crashed" if verdict == "crashed" else f"{count} {verdict}"
    example = ", such as " if rows[1:].size else ": ", case_link(table.row(first).text)
    lines = table.texts["message"][first].splitlines()
    reason = (
        tag("pre", "\n".join(lines[:_MOST_LINES]))
        if verdict == "crashed"
        else tag("div", lines[:1])
    )
    return tag("div.failure", tag("div", tag("b", state), example), reason)


@view("failures", "Failures", "sweep")
def failures(params: SweepParams, lab: Lab) -> Html:
    """Lists the commonest kinds of failure."""
    table = lab.results(params)
    rows = np.flatnonzero(table.has_verdict(failing_verdicts(strict=True)))
    verdicts, findings = table.verdicts[rows], table.texts["finding"][rows]
    kinds = Counter(zip(verdicts.tolist(), findings, strict=True)).most_common()
    groups = [rows[(verdicts == v) & (findings == f)] for (v, f), _ in kinds[:_MOST_KINDS]]
    rest = sum(count for _, count in kinds[_MOST_KINDS:])
    others = tag("p.note", f"The table has {plural(rest, 'other failing row')}.") if rest else None
    return page([_kind(table, group) for group in groups], others)


@view("causes", "Causes", "sweep")
def causes(params: SweepParams, lab: Lab) -> Html:
    """Gives the answers that Explain has found, without its pictures."""
    table = lab.results(params)
    if table.running or not table.has_verdict(failing_verdicts(strict=True)).any():
        return page()
    found = explain_sweep(lab, table)
    answers = {name: answer_line(name.title(), one) for name, one in found.findings.items() if one}
    if found.verdict == "crashed" or not answers.keys() - {"when"}:
        return page(answers.get("when"))
    example = tag(
        "p.note",
        "Where and Cause count the elements of ",
        case_link(found.example or "", "explain"),
    )
    return page([answers[name] for name in QUESTIONS if name in answers], example)
