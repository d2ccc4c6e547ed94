"""Runs torch's own operators, through the lowering that the PyTorch export also prints."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from convlab.backends import _torch_quantized
from convlab.backends._steps import TorchTarget
from convlab.formats.lowering import LOWERINGS
from convlab.kernels.call import Call, Kernel, KernelOutput, by_operator, values_of
from convlab.kernels.layout import in_layout
from convlab.problem.geometry import Shape

_BACKWARD = torch.ops.aten.convolution_backward.default


class _CallTarget(TorchTarget):
    """Computes with torch, and writes down in a call's notes what it runs."""

    def __init__(self, call: Call) -> None:
        self._call, self.has_widened = call, False

    def widened(self, x: Tensor, only_on_cpu: bool = False) -> Tensor:
        if x.element_size() > 2 or (only_on_cpu and not x.is_cpu):
            return x
        self.note("widened to float32")
        self.has_widened = True
        return x.float()

    def note(self, text: str) -> None:
        self._call.notes.append(text)

    def note_convolution(self, x: Tensor, bias: Any, padding: Shape, output_padding: Shape) -> None:
        call, geometry = self._call, _geometry(self._call, padding, output_padding)
        path = torch._C._select_conv_backend(x, call.weight, bias, *geometry)  # type: ignore[attr-defined]
        # Torch's Python enum has no name for the member after Mkldnn.
        is_unnamed = path.value == type(path).__members__["Mkldnn"].value + 1
        call.notes.insert(0, "MkldnnTranspose" if is_unnamed else path.name)


def _geometry(call: Call, padding: Shape, output_padding: Shape) -> tuple[Any, ...]:
    """Returns the arguments of `torch.convolution` that follow its tensors."""
    case, is_transposed = call.case, call.case.operator.windows == "transposed"
    return case.stride, padding, case.dilation, is_transposed, output_padding, case.groups


def _run(call: Call) -> KernelOutput:
    case, target = call.case, _CallTarget(call)
    y = LOWERINGS[case.op](target, case, call.tensors)
    return y.to(call.x.dtype) if target.has_widened else y


def _run_into_layout(call: Call) -> Tensor:
    """Runs an operator whose input does not have the row's layout, so that its output would not."""
    spec = call.case.operator.tensor_spec("dy", call.case.output_shape, call.settings.format)
    return in_layout(values_of(_run(call)), spec, call.settings)


def backward(call: Call) -> Callable[[], Tensor] | None:
    """Returns the one call that autograd would make for a plain convolution, with no forward pass."""
    case, padding = call.case, call.case.operator.has_weight and call.case.even_padding
    if not padding or case.activation != "none" or case.channel_scale:
        return None
    x, weight, bias = call.x, call.weight, call.tensors.get("bias")
    _CallTarget(call).note_convolution(x, bias, padding, case.output_padding)
    geometry = _geometry(call, padding, case.output_padding)
    wanted = (x.requires_grad, weight.requires_grad, bias is not None and bias.requires_grad)
    given = (call.tensors["dy"], x.detach(), weight.detach(), None if bias is None else bias.shape)
    return lambda: _BACKWARD(*given, *geometry, wanted)[wanted.index(True)]


forward = by_operator(
    "torch", dict.fromkeys(LOWERINGS, _run) | {"winograd_output": _run_into_layout}
)
KERNEL = Kernel(forward, backward=backward, quantized=_torch_quantized.runner())
