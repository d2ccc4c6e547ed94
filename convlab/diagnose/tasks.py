"""What `explain` has workers do."""

from convlab.diagnose.reproducer import reproducer
from convlab.diagnose.study import study
from convlab.findings.kinds import BrokenRule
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
        own = trial.inputs.draw()
        if not request.detail:
            return reproducer(trial, own, request.source)
        judgement, inputs = examine(trial)
        kinds = [finding.kind for finding in judgement.findings]
        earlier = own if BrokenRule.USES_EARLIER_CALL in kinds else None
        return reproducer(trial, inputs, request.source, earlier)

    return attempt(request, work)
