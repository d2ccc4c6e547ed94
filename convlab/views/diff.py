"""Compares two result files. They are not in the URL, so this is not a registered view."""

from convlab.formats.rows import json_line
from convlab.runner.plan import ResultRecord
from convlab.runner.result_files.diff import Diff
from convlab.runner.result_files.reading import as_row
from convlab.sweeps.links import Link
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import Html, Markup, badge, page, tag

_MOST_LISTED = 300
_EXAMPLE = "op = avg_pool; size = (9, 9); kernel = [2, 3]; stride = [1, 2]; padding = [0, 1]"


def example(lab: Lab) -> list[tuple[str, bytes]]:
    files = []
    for name, backend in (("before", "torch"), ("after", "fault_other_divisor")):
        records = lab.results(SweepParams(_EXAMPLE, (("backend", backend),))).records()
        files.append((name, "".join(map(json_line, records)).encode()))
    return files


def _change(text: str, before: ResultRecord, after: ResultRecord) -> Markup:
    query = Link("explore", {"sweep": as_row(after).text}).query()
    link = tag("a", tag("code", text), href=f"explore?{query}")
    note = tag("p.note", str(after["message"] or before["message"] or "").partition("\n")[0])
    return tag("div.entry", badge(before["verdict"]), "→ ", badge(after["verdict"]), link, note)


def draw_diff(diff: Diff) -> Html:
    changed = diff.changed
    return page(
        [tag("p", line) for line in diff.summary()],
        [_change(*change) for change in changed[:_MOST_LISTED]],
        tag("p.note", f"The first {_MOST_LISTED} are listed.") if changed[_MOST_LISTED:] else None,
    )
