"""Records the convolutions and pooling that a torch module runs."""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from convlab.formats.imports import Import, Rows, quantized_values
from convlab.formats.torch_calls import FUNCTION, read_call
from convlab.problem.row import Row
from convlab.text.errors import ConvlabError

_UNSUPPORTED = re.compile(r"fractional_max_pool|max_unpool|conv_tbc|_?convolution")


def _type_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.").removeprefix("q")


def _quantized_convolution(name: str, arguments: tuple[Any, ...], y: Any) -> dict[str, Any]:
    """Returns the row of a call of `torch.ops.quantized`, whose weight and window come packed."""
    if not (match := re.fullmatch(r"(conv|conv_transpose)([123])d(_relu)?", name)):
        raise ConvlabError(f"convlab has no quantized {name}")
    (x, packed), op, rank = arguments[:2], match[1], int(match[2])
    weight, bias = packed.unpack()
    # A 1-D convolution is packed as a 2-D one of height 1.
    names = ("stride", "padding", "dilation", *(["output_padding"] if op != "conv" else []))
    fields = {name: getattr(packed, name)()[-rank:] for name in names}
    fields |= {"op": op, "batch": x.shape[0], "channels": x.shape[1], "size": tuple(x.shape[2:])}
    fields |= {
        "kernel": tuple(weight.shape[-rank:]),
        "out_channels": y.shape[1],
        "groups": packed.groups(),
    }
    fields |= {"bias": bias is not None} | ({"activation": "relu"} if match[3] else {})
    is_per_channel = weight.qscheme() in (torch.per_channel_affine, torch.per_channel_symmetric)
    weight_zero = (
        int(weight.q_per_channel_zero_points()[0]) if is_per_channel else weight.q_zero_point()
    )
    zero_points, largest = (
        (x.q_zero_point(), y.q_zero_point(), weight_zero),
        int(weight.int_repr().int().abs().max()),
    )
    return fields | quantized_values(
        _type_name(x), _type_name(y), _type_name(weight), zero_points, is_per_channel, largest
    )


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls = Import("a torch module", "call")
        self.module_stack: list[tuple[str, torch.nn.Module]] = []

    def enter(self, name: str, module: torch.nn.Module, _: Any) -> None:
        self.module_stack.append((name, module))

    def leave(self, *_: Any) -> None:
        self.module_stack.pop()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        layer, module = self.module_stack[-1] if self.module_stack else ("", None)
        if getattr(func, "_qualified_op_name", "").startswith("quantized::conv"):
            with self.calls.at([f"in {layer or 'the model'}"]):
                self.calls.add(_quantized_convolution(name, args, result), label=layer)
        elif (match := FUNCTION.fullmatch(name)) or _UNSUPPORTED.match(name):
            with self.calls.at([f"in {layer or 'the model'}"]):
                if not match:
                    raise ConvlabError(f"convlab has no {name}")
                self._record(name, args, kwargs, layer, module)
        return result

    def _record(self, name: str, args: Any, kwargs: Any, layer: str, module: Any) -> None:
        fields, tensors = read_call(name, args, kwargs)
        x, rank = tensors["x"], len(fields["size"])
        if fields["op"] == "conv" and getattr(module, "padding_mode", "zeros") != "zeros":
            # The layer has padded its input itself, by these amounts.
            sides = module._reversed_padding_repeated_twice
            pairs = list(zip(sides[-2::-2], sides[::-2], strict=True))
            size = [n - sum(pair) for n, pair in zip(fields["size"], pairs, strict=True)]
            fields |= {"size": size, "padding": pairs, "pad_mode": module.padding_mode}
        if x.ndim == rank + 2 and not x.is_contiguous() and x.movedim(1, -1).is_contiguous():
            fields["layout"] = "channels_last"
        fields["dtype"] = self.calls.dtype(_type_name(x))
        fields |= {"zero_point": x.q_zero_point()} if x.is_quantized else {}
        self.calls.add(fields, label=layer)


def trace(model: Callable[..., Any], example: Any, *more: Any) -> list[Row]:
    """Returns each distinct convolution and pooling of a forward pass, functional calls included.

    `example` is a tensor, a tuple of arguments, or a dict of keyword arguments. The pass runs in
    evaluation mode, and leaves the model as it was.
    """
    if isinstance(model, torch.jit.ScriptModule):
        raise ConvlabError(
            "a TorchScript module cannot be traced: use the module that it was made from"
        )
    recorder = _Recorder()
    with ExitStack() as undo:
        for name, module in model.named_modules() if isinstance(model, torch.nn.Module) else ():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            enter = partial(recorder.enter, name)
            undo.enter_context(module.register_forward_pre_hook(enter))
            undo.enter_context(module.register_forward_hook(recorder.leave, always_call=True))
        with torch.no_grad(), recorder:
            if isinstance(example, Mapping):
                model(**example)
            else:
                model(*(example if isinstance(example, tuple) else (example,)), *more)
    rows = Rows(recorder.calls.rows(), recorder.calls.unread)
    for note in recorder.calls.notes()[1:]:
        warnings.warn(note, stacklevel=2)
    return rows
