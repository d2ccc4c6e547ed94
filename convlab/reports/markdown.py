"""Writes a run as a summary for a pull request."""

import re

from convlab.reports.run import FinishedRun
from convlab.runner.result_files.reading import as_row
from convlab.text.errors import plural

# GitHub takes a comment of up to 65,536 characters.
_MOST_ROWS = 30
_MOST_CHARACTERS = 600


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """Returns text as code on one line, in which nothing is a link, a mention or a cell's end."""
    line = " ".join(text.split())[:_MOST_CHARACTERS]
    return f"{_ticks(line, 1)} {line} {_ticks(line, 1)}" if line else ""


def to_markdown(run: FinishedRun) -> str:
    parts = [f"### {run.title}", _code(run.summary.headline())]
    if found := run.explanation:
        parts.append(f"{_ticks(repr(found), 3)}text\n{found!r}\n{_ticks(repr(found), 3)}")
    if run.failures:
        rows = [["Row", "Verdict", "Case", "Message"], ["--:", "---", "---", "---"]]
        for record in run.failures[:_MOST_ROWS]:
            texts = as_row(record).text, (record["message"] or "").partition("\n")[0]
            rows.append(
                [
                    str(record["row"]),
                    record["verdict"],
                    *(_code(t).replace("|", "\\|") for t in texts),
                ]
            )
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    if rest := run.failures[_MOST_ROWS:]:
        parts.append(f"This leaves out {plural(len(rest), 'more failing row')}.")
    return "\n\n".join([*parts, _code(run.versions)]) + "\n"
