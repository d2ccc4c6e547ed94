"""Steps that several backends take: padding, slicing, windows, bias and activation."""

from collections.abc import Iterable

from torch import Tensor
from torch.nn import functional

from convlab.kernels.call import Call
from convlab.problem.case import Case


def pad(
    x: Tensor, pairs: Iterable[tuple[int, int]], mode: str = "zeros", value: float = 0
) -> Tensor:
    """Pads the last axes by (before, after) pairs. A negative number crops."""
    sides = [side for pair in reversed(list(pairs)) for side in pair]
    grow, crop = [max(side, 0) for side in sides], [min(side, 0) for side in sides]
    if mode == "zeros":
        x = functional.pad(x, grow, value=value) if any(grow) else x
        return functional.pad(x, crop) if any(crop) else x
    return functional.pad(functional.pad(x, crop), grow, mode)


def padded_input(call: Call) -> Tensor:
    return pad(call.x, call.case.padding, call.case.pad_mode)


def pad_with_overhang(x: Tensor, case: Case, value: float, overhang: float) -> Tensor:
    """Pads a tensor with `value`, and then with `overhang` as far as the windows reach."""
    ends = [(0, axis.overhang) for axis in case.axes]
    return pad(pad(x, case.padding, value=value), ends, value=overhang)


def slice_spatial(tensor: Tensor, parts: Iterable[slice]) -> Tensor:
    """Returns a view with a slice of each spatial axis."""
    return tensor[(slice(None), slice(None), *parts)]


def windows(x: Tensor, case: Case) -> Tensor:
    """Returns a view of a padded input as (batch, channel, *output, *kernel)."""
    for dim, axis in enumerate(case.axes, 2):
        x = x.unfold(dim, axis.span, axis.stride)[..., :: axis.dilation]
    return x


def activate(y: Tensor, case: Case) -> Tensor:
    return y if case.activation == "none" else getattr(functional, case.activation)(y)


def apply_epilogues(y: Tensor, call: Call) -> Tensor:
    """Adds the bias, then applies the activation."""
    if call.case.bias:
        y = y + call.tensors["bias"].reshape(-1, *(1,) * call.case.rank)
    return activate(y, call.case)
