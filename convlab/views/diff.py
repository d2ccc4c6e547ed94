"""Two result files side by side. They are not in the URL, so this is no registered view."""

from convlab.formats.rows import json_line
from convlab.runner.result_files.diff import Diff
from convlab.runner.result_files.reading import as_row
from convlab.sweeps.links import Link
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import Html, badge, page, tag

_MOST_LISTED = 300
_EXAMPLE = "op = avg_pool; size = (9, 9); kernel = [2, 3]; stride = [1, 2]; padding = [0, 1]"


def example(lab: Lab) -> list[tuple[str, bytes]]:
    files = []
    for name, backend in (("before", "torch"), ("after", "fault_other_divisor")):
        records = lab.results(SweepParams(_EXAMPLE, (("backend", backend),))).records()
        files.append((name, "".join(map(json_line, records)).encode()))
    return files


def draw_diff(found: Diff) -> Html:
    changed = found.changed
    entries = [
        tag(
            "div.entry",
            badge(a["verdict"]),
            "→ ",
            badge(b["verdict"]),
            tag(
                "a",
                tag("code", text),
                href=f"explore?{Link('explore', {'sweep': as_row(b).text}).query()}",
            ),
            tag("p.note", str(b["message"] or a["message"] or "").partition("\n")[0]),
        )
        for text, a, b in changed[:_MOST_LISTED]
    ]
    return page(
        [tag("p", line) for line in found.summary()],
        entries,
        tag("p.note", f"The first {_MOST_LISTED} are listed.") if changed[_MOST_LISTED:] else None,
    )
