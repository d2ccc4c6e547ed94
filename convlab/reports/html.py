"""Writes a run as one HTML file that needs no network, with its explanation and its heatmaps."""

from collections.abc import Iterator

from convlab.judge.verdict import VERDICTS
from convlab.reports.run import FinishedRun
from convlab.runner.plan import ResultRecord
from convlab.runner.result_files.reading import as_row
from convlab.text.errors import ConvlabError, plural
from convlab.views.catalog.explain import draw_explanation
from convlab.views.lab import Lab, SharedResources
from convlab.views.markup import Html, badge, offline_page, page, table, tag
from convlab.views.registry import find

_MOST_DRAWN = 3
_MOST_LISTED = 500
_STYLE = "body { max-width: 1100px; margin: 2em auto; padding: 0 1em; font: 15px system-ui, sans-serif; }"


def _drawn_rows(run: FinishedRun) -> list[ResultRecord]:
    """Returns one failing row for each kind of finding, or, if none fails, the row nearest to its budget."""
    with_values = [r for r in run.failures if r["verdict"] in ("wrong", "imprecise")]
    kinds = {record["finding"]: record for record in reversed(with_values)}
    chosen = sorted(kinds.values(), key=run.failures.index)[:_MOST_DRAWN]
    return chosen if run.failures else list(filter(None, [run.summary.worst]))


def _heatmaps(record: ResultRecord, lab: Lab) -> Iterator[Html]:
    params = {"sweep": as_row(record).text}
    yield page(tag("h2", f"Row {record['row']}"), tag("p", tag("code", params["sweep"])))
    try:
        for name in ("verdict", "errors"):
            picture = find(name).draw(params, lab)
            assert isinstance(picture, Html)
            yield picture
    except ConvlabError as error:
        yield page(tag("p.note", f"It is not drawn: {error}"))


def _parts(run: FinishedRun, lab: Lab) -> Iterator[Html]:
    counts = [(badge(v, run.summary.counts[v]), " ") for v in VERDICTS if run.summary.counts[v]]
    yield page(
        tag("h1", run.title),
        tag("p", counts),
        tag("p", run.summary.headline()),
        tag("p.note", run.versions),
    )
    if run.explanation:
        yield page(tag("h2", "Why it fails"))
        yield draw_explanation(Lab(lab.resources), run.explanation)
    for record in _drawn_rows(run):
        yield from _heatmaps(record, lab)
    if run.failures:
        rows = [
            [
                r["row"],
                badge(r["verdict"]),
                tag("code", as_row(r).text),
                (r["message"] or "").partition("\n")[0],
            ]
            for r in run.failures[:_MOST_LISTED]
        ]
        rest = len(run.failures) - len(rows)
        yield page(
            tag("h2", "Failing rows"),
            tag("div.layers", table(["row", "verdict", "case", "message"], rows)),
            tag("p.note", f"This leaves out {plural(rest, 'more row')}.") if rest else None,
        )


def to_html(run: FinishedRun) -> str:
    lab = Lab(SharedResources(run.examiner.kernels), allow_slow=False)
    body = "".join(part.fragment() for part in _parts(run, lab))
    return offline_page(run.title, body, _STYLE)
