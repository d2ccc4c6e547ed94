"""Compares two result files. They are not in the URL, so this is not a registered view."""

from collections.abc import Collection, Sequence

from convlab.backends import backend_names
from convlab.formats.rows import json_line
from convlab.judge.verdict import WORST_FIRST
from convlab.runner.plan import ResultRecord
from convlab.runner.result_files.diff import Diff
from convlab.runner.result_files.reading import as_row
from convlab.text.errors import plural
from convlab.views.lab import Lab, SweepParams
from convlab.views.markup import Html, Markup, badge, case_link, joined, page, tag
from convlab.views.uploads import Upload
from convlab.views.verdicts import settings_text

_MOST_LISTED = 300
_EXAMPLE = "op = avg_pool; size = (9, 9); kernel = [2, 3]; stride = [1, 2]; padding = [0, 1]"


def example(lab: Lab) -> list[Upload]:
    files = []
    for name, backend in (("before", "torch"), ("after", "fault_other_divisor")):
        records = lab.results(SweepParams(_EXAMPLE, (("backend", backend),))).records()
        files.append(Upload(name, "".join(map(json_line, records)).encode()))
    return files


def _entry(records: Sequence[ResultRecord], kernels: Collection[str]) -> Markup:
    """Shows one run's verdict in each file that has it, with its case and its message."""
    rows = list(map(as_row, records))
    verdicts = [
        (
            "→ " if place else None,
            badge(record["verdict"]),
            tag("small", settings_text(row.settings), " "),
        )
        for place, (record, row) in enumerate(zip(records, rows, strict=True))
    ]
    worst = min(records, key=lambda record: WORST_FIRST.index(record["verdict"]))
    row = as_row(worst)
    # Explore cannot run another machine's code, and must not show torch's verdict in its place.
    can_run = row.settings.backend in (*backend_names(), *kernels)
    case = case_link(row.text) if can_run else tag("code", row.text)
    message = str(worst["message"] or "").partition("\n")[0]
    return tag("div.entry", tag("div", case), verdicts, tag("p.note", message))


def _section(
    title: str, entries: Sequence[Sequence[ResultRecord]], kernels: Collection[str]
) -> Markup | None:
    if not entries:
        return None
    rest = (
        tag("p.note", f"The first {_MOST_LISTED} are listed.") if entries[_MOST_LISTED:] else None
    )
    listing = tag(
        "div.scroll.tall", [_entry(records, kernels) for records in entries[:_MOST_LISTED]]
    )
    return joined([tag("h4", f"{title}: {plural(len(entries), 'row')}"), listing, rest])


def draw_diff(diff: Diff, kernels: Collection[str], is_example: bool) -> tuple[Html, Html]:
    """Returns the result in a few lines, and the rows behind it."""
    alone = [(name, diff.unmatched(side)) for side, name in enumerate(diff.names)]
    counts = [f"Only {name} has {plural(len(rows), 'other row')}." for name, rows in alone if rows]
    notice = "Until you give two files, here is an example: torch against a kernel with a fault."
    headline = page(
        tag("p.note", notice) if is_example else None,
        tag("p.large", tag("b", diff.headline()), " ", " ".join(counts)),
        tag("p", " ".join(diff.other_changes())),
    )
    changed = sorted(diff.changed, key=lambda pair: WORST_FIRST.index(pair[2]["verdict"]))
    return headline, page(
        _section("Changed verdict", [records for _, *records in changed], kernels),
        [_section(f"Only in {name}", [[row] for row in rows], kernels) for name, rows in alone],
        tag("h4", "The files"),
        [tag("p.note", line) for line in diff.file_lines()],
    )
