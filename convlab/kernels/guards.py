"""Finds what a kernel has done to memory that it must not touch, or has left unwritten."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.kernels.execute import KernelResult
from convlab.kernels.fence import Fenced, same_bits
from convlab.kernels.layout import placement, torch_dtype
from convlab.problem.settings import Settings
from convlab.problem.tensors import TensorSpec


def fenced(spec: TensorSpec, settings: Settings, device: torch.device) -> Fenced:
    return Fenced(spec.shape, *placement(spec, settings), torch_dtype(spec), device)


def fenced_call(
    call: Callable[[Mapping[str, Tensor]], KernelResult],
    tensors: Mapping[str, Tensor],
    copies: Mapping[str, Fenced],
) -> KernelResult:
    """Calls a kernel on fenced copies of its inputs, and checks that it leaves them as they were."""
    result = call({name: copy.tensor for name, copy in copies.items()})
    for name, copy in copies.items():
        if not same_bits(copy.tensor, tensors[name]):
            raise ViolationError(Finding(BrokenRule.MODIFIED_INPUT, {"tensor": name}))
        if copy.written_outside().any() or copy.written_in_gaps():
            raise ViolationError(Finding(BrokenRule.WROTE_OUTSIDE_INPUT, {"tensor": name}))
    return result


def check_written(out: Fenced) -> None:
    """Checks that a kernel has written all of `out`, and nothing around it."""
    kinds = (BrokenRule.WROTE_BEFORE_OUT, BrokenRule.WROTE_PAST_OUT)
    for written, kind in zip(out.written_outside(), kinds, strict=True):
        if written.any():
            raise ViolationError(Finding(kind, {"count": int(written.sum()), "tensor": "out"}))
    if count := out.written_in_gaps():
        raise ViolationError(Finding(BrokenRule.WROTE_IN_GAPS, {"count": count, "tensor": "out"}))
    # Any integer may be a result, so there it takes the repeated call to tell.
    if out.tensor.is_floating_point() and (missed := out.unwritten()).any():
        first = np.unravel_index(int((missed.reshape(-1) * 1).argmax()), tuple(missed.shape))
        finding = Finding(BrokenRule.LEFT_UNWRITTEN, {"count": int(missed.sum()), "at": first})
        raise ViolationError(finding, out.tensor.detach())
