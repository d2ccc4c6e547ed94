"""Shortens a traceback to what a kernel's author needs."""

import traceback
from pathlib import Path


class ProgramError(RuntimeError):
    """A kernel in C has died or returned an error. Python's frames say nothing of where."""


def kernel_traceback(error: BaseException) -> str:
    """Formats an exception with the frames of the code under test, and none of convlab's."""
    if isinstance(error, ProgramError):
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    frames = traceback.extract_tb(error.__traceback__)
    package = str(Path(__file__).parents[1])
    last = max((n for n, f in enumerate(frames) if f.filename.startswith(package)), default=-1)
    kept = [f for f in frames[last + 1 :] if not f.filename.startswith("<frozen")] or frames[-1:]
    summary = "".join(traceback.format_exception_only(error)).strip()[:2000]
    if type(error).__module__.startswith("convlab."):
        summary = summary.removeprefix(f"{type(error).__module__}.")
    return f"{summary}\n{''.join(traceback.format_list(kept[-12:]))}".rstrip()
