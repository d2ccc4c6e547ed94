"""The PyTorch export of a case, under `torch.compile`. Each case is compiled once, which takes seconds."""

import os
import shutil
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
import torch._functorch.config

from convlab.formats import pytorch
from convlab.kernels.call import Call, Kernel, KernelOutput, switched
from convlab.problem.case import Case
from convlab.problem.settings import Settings


@lru_cache(maxsize=1)
def _compiled(case: Case, _: Settings) -> Callable[..., Any]:
    exec(pytorch.write(case), names := dict[str, Any]())
    torch.compiler.reset()
    return torch.compile(names["kernel"], dynamic=False)


def _run(call: Call) -> KernelOutput:
    compiler = os.environ.get("CXX") or "g++"
    if call.x.is_cpu and not (
        shutil.which(compiler) or shutil.which("clang++") or shutil.which("cl")
    ):
        raise NotImplementedError("torch.compile needs a C++ compiler on the CPU")
    call.notes.append("inductor")
    return _compiled(call.case, call.settings)(
        **{name: call.tensors[name] for name in call.case.tensor_shapes()}
    )


# A backward pass is timed twice, so it may not reuse the buffers that the forward pass saved.
KERNEL = Kernel(_run, context=partial(switched, torch._functorch.config, "donated_buffer", False))
