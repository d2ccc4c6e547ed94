"""Torch with cuDNN and oneDNN off: its own kernels, or NNPACK's."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.backends import cudnn, mkldnn

from convlab.backends.torch import backward, forward
from convlab.kernels.call import Kernel, switched


@contextmanager
def _vendors_off() -> Iterator[None]:
    with switched(cudnn, "enabled", False), switched(mkldnn, "enabled", False):
        yield


KERNEL = Kernel(forward, backward=backward, context=_vendors_off)
