"""Lets SIGTERM and SIGHUP stop a command as Ctrl-C does."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """The process was asked to end by a signal other than Ctrl-C's."""


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Raises `Terminated` in the block on such a signal, and then exits with 128 plus its number."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # `timeout` and a closing terminal send theirs twice, which must not cut the cleanup short.
        if len(received) == 1:
            raise Terminated

    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # Under `nohup`, SIGHUP stays ignored.
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        if received:
            sys.exit(128 + received[0])
