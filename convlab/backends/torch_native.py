"""Torch with cuDNN and oneDNN off: its native kernels, or NNPACK's."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.backends import cudnn, mkldnn

from convlab.backends.torch import backward, forward
from convlab.kernels.call import Kernel, switched


@contextmanager
def _without_vendor_libraries() -> Iterator[None]:
    with switched(cudnn, "enabled", False), switched(mkldnn, "enabled", False):
        yield


KERNEL = Kernel(forward, backward=backward, context=_without_vendor_libraries)
