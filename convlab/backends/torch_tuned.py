"""Torch with cuDNN's autotuner, which times its algorithms and keeps the fastest."""

from torch.backends import cudnn

from convlab.backends import torch as plain
from convlab.kernels.call import Call, Kernel, KernelOutput, by_operator, switched


def forward(call: Call) -> KernelOutput:
    if call.x.device.type != "cuda":
        raise NotImplementedError("cuDNN's autotuner needs a CUDA device")
    return plain.forward(call)


_run = by_operator("cuDNN's autotuner", {"conv": forward, "conv_transpose": forward})
KERNEL = Kernel(_run, context=lambda: switched(cudnn, "benchmark", True))
