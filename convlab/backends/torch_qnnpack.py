"""Torch's quantized operators on QNNPACK, the engine that it uses on Arm processors."""

from typing import NoReturn

from convlab.backends import _torch_quantized
from convlab.kernels.call import Call, Kernel


def _decline(call: Call) -> NoReturn:
    raise NotImplementedError(f"torch_qnnpack takes int8 and uint8, not {call.settings.dtype}")


KERNEL = Kernel(_decline, computes_gradients=True, quantized=_torch_quantized.runner("qnnpack"))
