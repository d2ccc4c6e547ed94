"""What `explain` has workers do."""

from convlab.diagnose.reproducer import reproducer
from convlab.diagnose.study import study
from convlab.judge.decide import examine
from convlab.judge.trial import Trial
from convlab.runner.request import Request
from convlab.runner.tasks import attempt


def findings(request: Request) -> object:
    """`detail` is other cases that fail alike, or None if the case must not be varied."""
    return attempt(request, lambda trial: study(trial, request.detail))


def script(request: Request) -> object:
    """`detail` says whether the kernel can safely be run, to find the inputs that it fails on."""

    def work(trial: Trial) -> str | None:
        inputs = examine(trial)[1] if request.detail else trial.draw(trial.settings.fill)
        return reproducer(trial, inputs, request.source)

    return attempt(request, work)
