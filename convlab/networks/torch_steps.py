"""Hands each step of a torch model's forward pass to a function, which decides how it is computed.

A step is a call of a module that has no children, or a call of a torch function anywhere else.
"""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

Function = Callable[..., Any]
CallFunction = Callable[[Function, Any, dict[str, Any]], Any]
"""Computes one call of a torch function from its arguments and keywords."""

# These only read, move, choose or convert values. Views are recognised by their memory.
_MOVES = frozenset(
    """get set getitem setitem size dim numel item tolist to type type_as float double half bfloat16 cpu cuda
    clone contiguous detach copy reshape reshape_as flatten unflatten cat concat concatenate stack pad repeat
    tile repeat_interleave roll flip gather index_select take where masked_fill fill zero unfold im2col
    pixel_shuffle pixel_unshuffle channel_shuffle triu tril zeros_like ones_like empty_like full_like
    rand_like randn_like new_zeros new_ones new_empty new_full new_tensor tensor as_tensor requires_grad
    dropout dropout1d dropout2d dropout3d alpha_dropout unsqueeze squeeze transpose t""".split()  # noqa: SIM905
)
_SAME_AS = {
    "iadd": "add",
    "radd": "add",
    "isub": "sub",
    "rsub": "sub",
    "imul": "mul",
    "rmul": "mul",
}
_SAME_AS |= {"truediv": "div", "itruediv": "div", "rtruediv": "div", "rdiv": "div", "idiv": "div"}


class Key(NamedTuple):
    """Names a step alike in every run of a model."""

    module: str
    call: int
    """Which call of that module it is, or belongs to."""
    function: str = ""
    repeat: int = 0
    """Which call of that function it is, within the module's call."""


class Step(NamedTuple):
    key: Key
    args: Any
    kwargs: dict[str, Any]
    function: Function | None = None
    """The torch function, unless the step is a module's."""


type Handle = Callable[[Tracer, Step], Any]
"""Computes a step, and returns its result."""


def function_name(function: Function) -> str:
    name = getattr(function, "__name__", "").strip("_")
    return _SAME_AS.get(name, name)


def computes(function: Function) -> bool:
    return function_name(function) not in _MOVES


def float_tensors(value: Any) -> list[Tensor]:
    """Lists the floating-point tensors in nested tuples, lists, dicts and dataclasses."""
    found = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, Tensor):
            found += [leaf] if leaf.is_floating_point() else []
        elif isinstance(leaf, Mapping) or hasattr(leaf, "__dataclass_fields__"):
            found += float_tensors(
                list((leaf if isinstance(leaf, Mapping) else vars(leaf)).values())
            )
    return found


def converted(
    tensor: Tensor, dtype: torch.dtype, device: torch.device, copies: bool = False
) -> Tensor:
    return tensor.detach().to(
        device, dtype if tensor.is_floating_point() else tensor.dtype, copy=copies
    )


def plain_call(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


class ModelCopy:
    """A copy of a model in one dtype and in evaluation mode. The original is never run or changed."""

    def __init__(self, model: nn.Module, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        # With these known in advance, no tensor is copied twice.
        known: dict[int, Any] = {}
        for module in model.modules():
            for tensor in (
                *module._parameters.values(),
                *module._buffers.values(),
                *vars(module).values(),
            ):
                if isinstance(tensor, Tensor) and id(tensor) not in known:
                    new = converted(tensor, dtype, device, copies=True)
                    known[id(tensor)] = (
                        nn.Parameter(new, False) if isinstance(tensor, nn.Parameter) else new
                    )
        self.model = copy.deepcopy(model, known).eval()
        self.modules = dict(self.model.named_modules())

    def arguments(self, given: Any) -> Any:
        """Returns new copies of a call's tensors, which a model may write into."""
        return tree_map_only(
            Tensor, lambda t: converted(t, self.dtype, self.device, copies=True), given
        )


class Tracer(TorchFunctionMode):
    def __init__(self, model: ModelCopy, handle: Handle, opened: Collection[str]) -> None:
        """`opened` names modules without children whose functions are steps all the same."""
        super().__init__()
        self._model, self._handle, self._opened = model, handle, opened
        self._calls, self._stack = Counter[Any](), [Key("", 0)]
        self._is_in_step = False
        self._inner: CallFunction = plain_call
        self.latest = Key("", 0)

    def run(self, args: Any, kwargs: dict[str, Any]) -> Any:
        modules = {name: module for name, module in self._model.modules.items() if name}
        # Unlike a hook, this can replace a call, and it takes the module's own hooks in.
        for name, module in modules.items():
            module._call_impl = partial(self._on_module, name, module)  # type: ignore[method-assign]
        try:
            with self:
                return self._model.model(*args, **kwargs)
        finally:
            for module in modules.values():
                del module._call_impl

    def _on_module(self, name: str, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_step:
            return type(module)._call_impl(module, *args, **kwargs)
        key = Key(name, self._calls[name])
        self._calls[name] += 1
        if not module._modules and name not in self._opened:
            return self._step(Step(key, args, kwargs))
        self._stack.append(key)
        try:
            return type(module)._call_impl(module, *args, **kwargs)
        finally:
            self._stack.pop()

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self._is_in_step:
            return self._inner(func, args, kwargs or {})
        if not computes(func):
            return func(*args, **kwargs or {})
        place = self._stack[-1]._replace(function=function_name(func))
        self._calls[place] += 1
        return self._step(
            Step(place._replace(repeat=self._calls[place] - 1), args, kwargs or {}, func)
        )

    def _step(self, step: Step) -> Any:
        self._is_in_step, self.latest = True, step.key
        try:
            return self._handle(self, step)
        finally:
            self._is_in_step = False

    def compute(self, step: Step, model: ModelCopy, inner: CallFunction = plain_call) -> Any:
        """Computes a step with the module of some copy. Each torch function in it goes through `inner`."""
        if step.function:
            return inner(step.function, step.args, step.kwargs)
        module, self._inner = model.modules[step.key.module], inner
        try:
            return type(module)._call_impl(module, *step.args, **step.kwargs)
        finally:
            self._inner = plain_call
