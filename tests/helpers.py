import subprocess
import sys
import time

import psutil

import convlab
from convlab.backends._load import load
from convlab.cli import cli as commands
from convlab.judge.decide import decide
from convlab.judge.trial import Trial
from convlab.judge.verdict import Judgement
from convlab.kernels.call import Kernel
from convlab.kernels.source import Source


def judge(case, settings, kernel=None):
    """In this process. `kernel` is a Kernel, a user's function, or None for the row's backend."""
    if not isinstance(kernel, Kernel):
        kernel = load(Source.of(kernel) if kernel else settings.backend)
    try:
        return decide(Trial(case, settings, kernel))
    except NotImplementedError as error:
        return Judgement("unsupported", str(error))


def judge_text(text, kernel=None, **settings):
    (row,) = convlab.cases(text, **settings)
    return judge(row.case, row.settings, kernel)


def cli_here(capsys, *arguments):
    """Runs a command in this process, on warm workers. Returns its status, output and errors."""
    try:
        status = commands(list(map(str, arguments)), standalone_mode=False) or 0
    except convlab.ConvlabError as error:
        print(error, file=sys.stderr)
        status = 2
    return status, *capsys.readouterr()


def cli(*arguments, **options):
    command = [sys.executable, "-m", "convlab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def eventually(condition):
    """Waits for what another process is about to do. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
