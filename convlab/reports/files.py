"""Writes the file of `--report`, by its suffix. It replaces only an earlier report."""

from collections.abc import Callable
from pathlib import Path

from convlab.reports.html import to_html
from convlab.reports.junit import to_junit
from convlab.reports.markdown import to_markdown
from convlab.reports.run import FinishedRun
from convlab.runner.result_files.safe_writing import replacing, writable_path
from convlab.text.errors import ConvlabError

_WRITERS: dict[str, Callable[[FinishedRun], str]] = {
    ".html": to_html,
    ".md": to_markdown,
    ".xml": to_junit,
}
_MARK = b"<!-- A report of convlab's. The next run may overwrite it. -->\n"


def check_report(path: Path) -> None:
    """Refuses a path at which writing a report would fail, or lose a file."""
    if path.suffix.lower() not in _WRITERS:
        raise ConvlabError(f"--report needs a name that ends in .html, .md or .xml, not {path}")
    _replaceable(path)


def write_report(path: Path, run: FinishedRun) -> None:
    text = _WRITERS[path.suffix.lower()](run)
    try:
        with replacing(_replaceable(path)) as file:
            file.write(text.encode(errors="replace") + b"\n" + _MARK)
    except OSError as error:
        raise ConvlabError(f"cannot write {path}: {error.strerror}") from None


def _replaceable(given: Path) -> Path:
    path = writable_path(given)
    if path.exists() and (old := path.read_bytes().rstrip()) and not old.endswith(_MARK.rstrip()):
        raise ConvlabError(
            f"--report would overwrite {given}, which is not a report of convlab's: "
            "give another name, or delete the file first"
        )
    return path
