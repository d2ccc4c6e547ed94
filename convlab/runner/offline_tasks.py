"""The requests of `convlab dump` and `compare`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from convlab.judge.verdict import Judgement
from convlab.runner.request import Checked, Request
from convlab.runner.versions import installed_versions
from convlab.text.errors import ConvlabError
from convlab.workers.job import T

if TYPE_CHECKING:
    from convlab.judge.offline import Recorded


@dataclass(frozen=True)
class FolderRequest(Request[T]):
    folder: Path
    preload = ("convlab.judge.offline",)

    def recorded(self) -> "Recorded":
        from convlab.judge.offline import Recorded

        return Recorded(self.case, self.settings, self.folder)


class Dump(FolderRequest[int]):
    """Writes a row's inputs, and returns the number of sets. A type that convlab lacks has none."""

    def __call__(self) -> int:
        from convlab.runner.tasks import attempt

        if self.settings.why_unsupported:
            return 0
        try:
            count = attempt(self, lambda _: self.recorded().dump())
        except OSError as error:
            raise ConvlabError(f"cannot write to {self.folder}: {error.strerror}") from None
        if isinstance(count, Judgement):
            raise ConvlabError(f"cannot dump {self.folder}: {count.message}")
        return count


class CompareDump(FolderRequest[Checked]):
    def __call__(self) -> Checked:
        reason = self.settings.why_unsupported
        judgement = Judgement("unsupported", reason) if reason else self.recorded().judge()
        return Checked(judgement, installed_versions())
