"""Torch with cuDNN's autotuner, which times its algorithms and keeps the fastest."""

from torch.backends import cudnn

from convlab.backends import torch as plain
from convlab.kernels.call import Call, Kernel, KernelOutput, only, switched


def forward(call: Call) -> KernelOutput:
    only(call, "cuDNN's autotuner", "conv", "conv_transpose")
    if call.x.device.type != "cuda":
        raise NotImplementedError("cuDNN's autotuner needs a CUDA device")
    return plain.forward(call)


KERNEL = Kernel(forward, context=lambda: switched(cudnn, "benchmark", True))
