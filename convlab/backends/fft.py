"""Convolution by the Fourier transform: sliding a filter is a product of spectra."""

from math import prod

import torch
from torch import Tensor

from convlab.backends._steps import apply_epilogues, padded_input, slice_spatial
from convlab.kernels.call import Call, Kernel, by_operator
from convlab.problem.case import Case
from convlab.text.units import shape_text


def forward(call: Call) -> Tensor:
    if call.x.element_size() == 2:
        raise NotImplementedError(f"torch has no FFT of every size in {call.settings.dtype}")
    case, x = call.case, padded_input(call)
    size, dims = x.shape[2:], tuple(range(2, x.ndim))
    call.notes.append(f"FFT of {shape_text(size)}")

    # Dilation puts zeros between the taps, and the filter is padded to the input's size.
    taps = [slice(0, axis.span, axis.dilation) for axis in case.axes]
    weight = x.new_zeros(*call.weight.shape[:2], *size)
    slice_spatial(weight, taps).copy_(call.weight)

    # The conjugate makes it a correlation: deep learning's convolution does not flip the filter.
    x_spectrum = torch.fft.rfftn(x, dim=dims).unflatten(1, (case.groups, -1))
    w_spectrum = torch.fft.rfftn(weight, dim=dims).unflatten(0, (case.groups, -1)).conj()
    y_spectrum = torch.einsum("ngc...,gkc...->ngk...", x_spectrum, w_spectrum).flatten(1, 2)
    y = torch.fft.irfftn(y_spectrum, size, dim=dims)

    # Every position was computed. Keep each stride's, up to where windows wrap around the end.
    kept = [slice(0, (axis.out - 1) * axis.stride + 1, axis.stride) for axis in case.axes]
    return apply_epilogues(slice_spatial(y, kept), call)


def workspace(case: Case) -> int:
    """Counts the elements of the padded filters and of their spectra."""
    plane = prod(axis.before + axis.size + axis.after for axis in case.axes)
    return 2 * case.out_channels * case.channels // case.groups * plane


KERNEL = Kernel(by_operator("fft", {"conv": forward}), workspace={"conv": workspace})
