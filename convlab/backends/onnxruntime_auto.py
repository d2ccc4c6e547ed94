"""ONNX Runtime with the padding sent as `auto_pad`, as many exported models hold it."""

from dataclasses import replace

from convlab.backends import onnxruntime
from convlab.formats.onnx_nodes import auto_pad
from convlab.kernels.call import Call, KernelOutput


def forward(call: Call) -> KernelOutput:
    word = auto_pad(call.case)
    if word is None:
        raise NotImplementedError("auto_pad can say only valid, same and same_lower, with zeros")
    return onnxruntime.forward(call, word)


KERNEL = replace(onnxruntime.KERNEL, run=forward, quantized=forward)
