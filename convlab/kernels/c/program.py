"""Talks to a program that has the `main` of convlab.h, which describes the messages."""

import shlex
import signal
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn, cast

import torch
from torch import Tensor

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.kernels.c.compiler import compiled
from convlab.kernels.c.messages import (
    INPUTS,
    TENSORS,
    call_numbers,
    memory_of,
    quant_numbers,
    quant_tensors,
    tensor_numbers,
)
from convlab.kernels.fence import Fenced
from convlab.text.errors import ConvlabError
from convlab.text.tracebacks import ProgramError

_GREETING = b"convlab3"
_OK, _UNSUPPORTED = 0, 1
_MODIFIED, _WROTE_BEFORE, _HIT_GUARD = 1, 2, 4
_MOST_PRINTED = 2000


class Program:
    """A kernel like any user's function. Its program is started again after a crash."""

    def __init__(self, place: str, function: str = "") -> None:
        """Takes a file and its function, or else a command."""
        self._command, self._built = place, compiled(Path(place), function) if function else None
        self._process: subprocess.Popen[bytes] | None = None
        # A file, unlike a pipe, never fills up and stops a kernel that prints.
        self._printed = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._start()

    def _start(self) -> None:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if self._built is None:
                arguments = shlex.split(self._command)
            else:
                (file := Path(folder, "kernel.exe")).write_bytes(self._built)
                file.chmod(0o700)
                arguments = [str(file)]
            try:
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(
                    arguments, stdin=pipe, stdout=pipe, stderr=self._printed
                )
                greeting = self._receive(16)
            except (OSError, ProgramError) as error:
                reason = getattr(error, "strerror", None) or error
                raise ConvlabError(f"cannot start {self._command}: {reason}") from None
        if not greeting.startswith(_GREETING):
            self._stop()
            raise ConvlabError(
                f"{self._command} starts by printing {bytes(greeting)!r}. It must be built with "
                "this version's convlab.h and -DCONVLAB_MAIN=FUNCTION for a little-endian machine, "
                "and nothing else may write to its output"
            )
        (self._known_numbers,) = struct.unpack("<q", greeting[8:])

    def _stop(self) -> int:
        """Ends the program, and returns its exit status."""
        process, self._process = self._process, None
        assert process
        with suppress(subprocess.TimeoutExpired, OSError):
            process.communicate(timeout=2)
        process.kill()
        return process.wait()

    def _take_printed(self) -> str:
        """Returns what the program has printed since the last time. It shares the file's position."""
        self._printed.seek(0)
        text = self._printed.read().decode(errors="replace")
        self._printed.seek(0)
        self._printed.truncate()
        return text

    def _ended(self) -> NoReturn:
        status = self._stop()
        how = (
            f"died of {signal.Signals(-status).name}"
            if status < 0
            else f"exited with status {status}"
        )
        raise ProgramError(f"The program {how}.\n{self._take_printed()[:_MOST_PRINTED]}".rstrip())

    def _receive(self, count: int) -> bytearray:
        data = bytearray(count)
        self._receive_into(data)
        return data

    def _receive_into(self, target: Any) -> None:
        assert self._process
        if cast(Any, self._process.stdout).readinto(target) != len(target):
            self._ended()

    def _send(self, numbers: bytes, quant: bytes, tensors: dict[str, Tensor | None]) -> None:
        # An older header knows fewer numbers.
        numbers = numbers[: 8 * self._known_numbers]
        if len(numbers) < 8 * self._known_numbers:
            raise NotImplementedError("the program was built with the header of a later convlab")
        assert self._process
        pipe = cast(IO[bytes], self._process.stdin)
        try:
            pipe.write(numbers + quant)
            for name in TENSORS:
                pipe.write(tensor_numbers(tensor := tensors[name]))
                if tensor is not None and name in INPUTS:
                    pipe.write(memory_of(tensor))
            pipe.flush()
        except OSError:
            self._ended()

    def __call__(
        self,
        case: Any,
        direction: str,
        layout: str,
        weight_layout: str,
        buffers: str,
        accumulate: str,
        requantize: str,
        quant: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        dy: Tensor | None,
        scale: Tensor | None,
        residual: Tensor | None,
        out: Tensor,
    ) -> Any:
        if self._process is None:
            self._start()
        indices = None
        if case.indices and direction == "forward":
            indices = Fenced(out.shape, out.stride(), 0, torch.int64, "cpu").as_output().tensor
        inputs = (x, weight, bias, dy, scale, residual, *quant_tensors(quant))
        tensors = dict(zip(TENSORS, (*inputs, out, indices), strict=True))
        memory = {"layout": layout, "weight_layout": weight_layout, "buffers": buffers}
        numbers = call_numbers(case, memory | {"direction": direction, "accumulate": accumulate})
        self._send(numbers, quant_numbers(quant, requantize), tensors)
        status, breach, place, amount = struct.unpack("<4q", self._receive(32))
        if breach == _HIT_GUARD:
            self._stop()
        elif status == _OK:
            for result in (out, indices):
                if result is not None:
                    self._receive_into(memory_of(result))
        printed = self._take_printed()
        if status == _UNSUPPORTED:
            raise NotImplementedError(printed.strip() or "the kernel returned CONVLAB_UNSUPPORTED")
        if status != _OK:
            raise ProgramError(f"The kernel returned {status}.\n{printed[:_MOST_PRINTED]}".rstrip())
        sys.stderr.write(printed)
        if breach:
            raise ViolationError(_finding(breach, TENSORS[place], amount, tensors))
        return out if indices is None else (out, indices)


def _finding(breach: int, name: str, amount: int, tensors: dict[str, Any]) -> Finding:
    if breach == _HIT_GUARD:
        count, element = tensors[name].numel(), amount // tensors[name].element_size()
        kind = BrokenRule.TOUCHED_PAST_END if element >= 0 else BrokenRule.TOUCHED_BEFORE_START
        return Finding(kind, {"tensor": name, "element": element, "count": count})
    if breach == _MODIFIED:
        return Finding(BrokenRule.MODIFIED_INPUT, {"tensor": name})
    if name in INPUTS:
        return Finding(BrokenRule.WROTE_OUTSIDE_INPUT, {"tensor": name})
    kind = BrokenRule.WROTE_BEFORE_OUT if breach == _WROTE_BEFORE else BrokenRule.WROTE_PAST_OUT
    return Finding(kind, {"count": amount, "tensor": name})
