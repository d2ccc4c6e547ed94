"""What `dump` and `compare` have workers do. A request's `detail` is its row's folder."""

from convlab.judge.offline import Recorded
from convlab.judge.verdict import Judgement
from convlab.runner.request import Request
from convlab.runner.tasks import attempt, versions
from convlab.text.errors import ConvlabError


def dump(request: Request) -> int:
    """Writes a row's inputs, and returns the number of sets. A type that convlab lacks has none."""
    if request.settings.why_unsupported:
        return 0
    try:
        count = attempt(
            request, lambda _: Recorded(request.case, request.settings, request.detail).dump()
        )
    except OSError as error:
        raise ConvlabError(f"cannot write to {request.detail}: {error.strerror}") from None
    if isinstance(count, Judgement):
        raise ConvlabError(f"cannot dump {request.detail}: {count.message}")
    return count


def compare(request: Request) -> tuple[Judgement, dict[str, str]]:
    if request.settings.why_unsupported:
        return Judgement("unsupported", request.settings.why_unsupported), versions()
    return Recorded(request.case, request.settings, request.detail).judge(), versions()
