"""A torch module as a `Network`: one copy in high precision, and one in the narrow type."""

from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from convlab.backends._load import load
from convlab.kernels.call import switched
from convlab.kernels.execute import device_for
from convlab.kernels.source import Source
from convlab.networks.judged import worst
from convlab.networks.network import Alone, Judged, LayerInfo, Network, Observe, Outputs
from convlab.networks.numbers import float_range
from convlab.networks.spool import Spool
from convlab.networks.torch_judge import NarrowCalls, linear_call, windowed_call
from convlab.networks.torch_model import as_arguments
from convlab.networks.torch_steps import (
    CallFunction,
    Function,
    Handle,
    Key,
    ModelCopy,
    Step,
    Tracer,
    computes,
    converted,
    float_tensors,
    function_name,
)
from convlab.problem.settings import DTYPES, Settings
from convlab.reference.workspace import HOST
from convlab.text.errors import ConvlabError

_SLOW_TERMS = 200_000_000


@dataclass
class _Layer:
    number: int
    kind: str
    shape: tuple[int, ...]
    can_be_replayed: bool
    """Whether its recorded output can stand in for it: it gives one new tensor, and changes none."""
    has_infinite: bool
    """Whether one of its functions gives NaN or infinity even in high precision, as with a mask."""
    narrow_types: list[torch.dtype] = field(default_factory=list)
    """The types of its inputs in the narrow model, which may widen some of them itself."""


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _has_infinite(result: Any) -> bool:
    tensors = (one for one in float_tensors(result) if one.layout == torch.strided)
    return any(
        not one.sum(dtype=torch.float32).isfinite() and not one.isfinite().all() for one in tensors
    )


def _type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class TorchNetwork(Network):
    def __init__(
        self,
        model: nn.Module,
        inputs: tuple[Any, ...],
        dtype: str | None,
        device: str | None,
        backend: Source | str | None,
        spool: Spool,
    ) -> None:
        if any(
            isinstance(one, torch.jit.ScriptModule) or hasattr(one, "_packed_params")
            for one in model.modules()
        ):
            raise ConvlabError(
                "the layers of a TorchScript or a quantized torch module cannot be run in another type. "
                "Use the module that it was made from, or export both to ONNX and give --against"
            )
        self._inputs, self._spool = as_arguments(inputs), spool
        own = next(
            chain(float_tensors(list(model.parameters())), float_tensors(self._inputs)),
            torch.empty(0),
        )
        name = backend.name if isinstance(backend, Source) else backend or "torch"
        self._settings = Settings(name, device or str(own.device), dtype or _type_name(own.dtype))
        if self._settings.dtype not in DTYPES:
            raise ConvlabError(
                f"a torch module is audited in {', '.join(DTYPES)}, not in "
                f"{self._settings.dtype}. For integers, audit a quantized ONNX model with "
                "--against"
            )
        self._kernel = load(backend) if backend and backend != "torch" else None
        try:
            place = device_for(self._settings, load("torch"))
        except NotImplementedError as error:
            raise ConvlabError(str(error)) from None
        self.type_name = self._settings.dtype
        # Against a type of 11 bits or fewer, the rounding of float32 is too small to see.
        self.wide_name = "float64" if self.type_name in ("float32", "float64") else "float32"
        wide_place = place if place.type == "cuda" else torch.device("cpu")
        try:
            self._wide = ModelCopy(model, getattr(torch, self.wide_name), wide_place)
            self._narrow = ModelCopy(model, getattr(torch, self._settings.format.storage), place)
        except (TypeError, RuntimeError) as error:
            raise ConvlabError(
                f"the model cannot be copied, which an audit needs so as to leave it unchanged: {error}"
            ) from None
        self._layers: dict[Key, _Layer] = {}
        self._opened: set[str] = set()
        self._undisturbed: Future[Outputs] | None = None
        self._draws = False
        """Whether the model draws random numbers, which two threads would take from each other."""
        sizes = (HOST.read(one) for one in float_tensors(self._inputs))
        limit = self._settings.format.largest
        if self.type_name == "tf32" and place.type != "cuda":
            self.notes = ("Only a CUDA GPU computes in tf32, so this run was in float32.",)
        if any(((abs(one) > limit) & (abs(one) < 1e30)).any() for one in sizes):
            self.notes = (f"The model's input is itself too large for {self.type_name}.",)

    @contextmanager
    def _conditions(self, allows_tf32: bool) -> Iterator[None]:
        """Makes every run alike, and leaves torch's random state and switches as they were."""
        devices = [self._narrow.device.index] if self._narrow.device.type == "cuda" else []
        with (
            torch.random.fork_rng(devices),
            torch.inference_mode(False),
            torch.no_grad(),
            self._tf32(allows_tf32),
        ):
            torch.default_generator.manual_seed(0)
            for index in devices:
                torch.cuda.default_generators[index].manual_seed(0)
            yield

    @contextmanager
    def _tf32(self, is_narrow: bool) -> Iterator[None]:
        if self._narrow.device.type != "cuda":
            yield
            return
        allowed = is_narrow and self.type_name == "tf32"
        with (
            switched(torch.backends.cudnn, "allow_tf32", allowed),
            switched(torch.backends.cuda.matmul, "allow_tf32", allowed),
        ):
            yield

    def _run(self, model: ModelCopy, handle: Handle | None) -> Outputs:
        with self._conditions(model is self._narrow):
            state = torch.get_rng_state()
            outputs = self._call(model, handle)
            self._draws = not state.equal(torch.get_rng_state())
        return outputs

    def _call(self, model: ModelCopy, handle: Handle | None) -> Outputs:
        tracer = Tracer(model, handle or (lambda *_: None), self._opened)
        args, kwargs = model.arguments(self._inputs)
        try:
            result = tracer.run(args, kwargs) if handle else model.model(*args, **kwargs)
        except ConvlabError:
            raise
        except Exception as error:
            place = ":".join(filter(None, (tracer.latest.module, tracer.latest.function)))
            at = f" at or after {place}" if place else ""
            raise ConvlabError(
                f"the model fails in {_type_name(model.dtype)}{at}, with {type(error).__name__}: {error}"
            ) from error
        return [HOST.peek(tensor).copy() for tensor in float_tensors(result)]

    def _wide_call(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """Widens what a model's own code has put into a fixed type, such as float32."""
        if (
            computes(function)
            and "inplace" not in kwargs
            and not getattr(function, "__name__", "").endswith("_")
        ):
            args, kwargs = tree_map_only(Tensor, self._widened, (args, kwargs))
        return function(*args, **kwargs)

    def _widened(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._wide.dtype) if tensor.is_floating_point() else tensor

    def record(self) -> tuple[list[LayerInfo], Outputs]:
        opened = set(self._opened)
        self._layers, self.terms = {}, 0
        outputs = self._run(self._wide, self._record_step)
        if opened != self._opened:
            return self.record()
        names = _layer_names(list(self._layers))
        return [
            LayerInfo(name, one.kind, one.shape)
            for name, one in zip(names, self._layers.values(), strict=True)
        ], outputs

    def _record_step(self, tracer: Tracer, step: Step) -> Any:
        judged_kinds, others, infinite = list[str](), list[str](), list[bool]()

        def watched(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
            inputs = float_tensors((args, kwargs)) if computes(function) else []
            versions = [tensor._version for tensor in inputs]
            result = self._wide_call(function, args, kwargs)
            infinite.append(bool(inputs) and _has_infinite(result))
            if windowed := windowed_call(function, args, kwargs):
                judged_kinds.append(windowed[0].op)
                self.terms += windowed[0].terms
            elif linear := linear_call(function, args, kwargs):
                judged_kinds.append("linear")
                self.terms += linear["x"].numel() * len(linear["weight"])
            elif inputs and (made := float_tensors(result)):
                is_view = _memory(made[0]) in map(_memory, inputs) and versions == [
                    t._version for t in inputs
                ]
                others.extend([] if is_view else [function_name(function)])
            return result

        inputs = float_tensors((step.args, step.kwargs))
        versions = [tensor._version for tensor in inputs]
        result = tracer.compute(step, self._wide, watched)
        if len(judged_kinds) > 1:
            self._opened.add(step.key.module)
        if (
            (kinds := judged_kinds or others)
            and (made := float_tensors(result))
            and made[0].numel()
            and made[0].layout == torch.strided
        ):
            kind = (
                kinds[0] if len(kinds) == 1 else type(self._wide.modules[step.key.module]).__name__
            )
            is_new = _memory(made[0]) not in map(_memory, inputs) and versions == [
                t._version for t in inputs
            ]
            can_be_replayed = (
                result is made[0]
                and is_new
                and result.is_contiguous()
                and result.dtype == self._wide.dtype
            )
            layer = self._layers[step.key] = _Layer(
                len(self._layers), kind, tuple(made[0].shape), can_be_replayed, any(infinite)
            )
            self._spool[layer.number] = HOST.peek(made[0])
        return result

    def exact(self, layer: int) -> np.ndarray:
        return self._spool[layer]

    def _narrowed(self, tracer: Tracer, step: Step, layer: _Layer, inner: CallFunction) -> Any:
        """Computes a layer as the narrow copy does, whatever the types of the tensors that reach it."""
        inputs, model = float_tensors((step.args, step.kwargs)), self._narrow
        is_known = len(layer.narrow_types) == len(inputs)
        types = layer.narrow_types if is_known else [model.dtype] * len(inputs)
        copies = {
            id(t): converted(t, kind, model.device) for t, kind in zip(inputs, types, strict=True)
        }
        versions = {key: tensor._version for key, tensor in copies.items()}
        args, kwargs = tree_map_only(
            Tensor,
            lambda t: copies[id(t)] if id(t) in copies else t.to(model.device),
            (step.args, step.kwargs),
        )
        with self._tf32(is_narrow=True):
            result = tracer.compute(step._replace(args=args, kwargs=kwargs), model, inner)
        # What an in-place layer has written into a copy belongs in the original.
        originals = {
            id(copies[id(t)]): t for t in inputs if copies[id(t)]._version != versions[id(t)]
        }
        for original in originals.values():
            original.copy_(copies[id(original)])
        return tree_map_only(Tensor, lambda tensor: originals.get(id(tensor), tensor), result)

    def _in_wide_model(self, tracer: Tracer, step: Step, layer: _Layer, calls: CallFunction) -> Any:
        """Computes one narrow layer within the wide model. Widening its result loses nothing."""
        result = self._narrowed(tracer, step, layer, calls)
        return tree_map_only(Tensor, lambda t: self._widened(t).to(self._wide.device), result)

    def run_narrow(self, observe: Observe) -> Outputs:
        calls = NarrowCalls(self._settings, self._kernel)

        def handle(tracer: Tracer, step: Step) -> Any:
            if not (layer := self._layers.get(step.key)):
                return tracer.compute(step, self._narrow, calls)
            layer.narrow_types = [one.dtype for one in float_tensors((step.args, step.kwargs))]
            result = tracer.compute(step, self._narrow, calls)
            if made := float_tensors(result):
                held = float_range(DTYPES[_type_name(made[0].dtype)])
                observe(layer.number, HOST.peek(made[0]), held)
            return result

        return self._run(self._narrow, handle)

    def run_keeping(self, kept: Collection[int]) -> Outputs:
        """The wide model runs, so that a kept function gets weights that were never rounded."""
        calls = NarrowCalls(self._settings, self._kernel)

        def handle(tracer: Tracer, step: Step) -> Any:
            if (layer := self._layers.get(step.key)) and layer.number not in kept:
                return self._in_wide_model(tracer, step, layer, calls)
            return tracer.compute(step, self._wide, self._wide_call)

        return self._run(self._wide, handle)

    def start_undisturbed(self) -> None:
        """Without instructions for them, torch computes half-precision convolutions on one core."""
        is_half_on_cpu = self._narrow.device.type == "cpu" and self._narrow.dtype.itemsize == 2
        if is_half_on_cpu and not self._kernel and not self._draws and self.terms > _SLOW_TERMS:
            twin = ModelCopy(self._narrow.model, self._narrow.dtype, self._narrow.device)
            thread = ThreadPoolExecutor(1)
            self._undisturbed = thread.submit(torch.no_grad()(self._call), twin, None)
            thread.shutdown(wait=False)

    def run_undisturbed(self) -> Outputs | None:
        if self._undisturbed:
            return self._undisturbed.result()
        # Without an audit, nothing would put the backend into the model.
        return None if self._kernel else self._run(self._narrow, None)

    def run_alone(self, layer: int) -> Alone:
        found: list[Judged] = []
        values: list[np.ndarray] = []
        calls, overflows = NarrowCalls(self._settings, self._kernel, found.append), list[bool]()

        def watched(function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
            result = calls(function, args, kwargs)
            overflows.append(computes(function) and _has_infinite(result))
            return result

        def handle(tracer: Tracer, step: Step) -> Any:
            known = self._layers.get(step.key)
            if known and known.number == layer:
                result = self._in_wide_model(tracer, step, known, watched)
                values.append(HOST.peek(float_tensors(result)[0]).copy())
                return result
            if known and not values and known.can_be_replayed:
                return torch.from_numpy(self._spool[known.number]).to(self._wide.device)
            return tracer.compute(step, self._wide, self._wide_call)

        outputs = self._run(self._wide, handle)
        if not values:
            raise ConvlabError(
                "the model runs other layers from one call to the next, so they cannot be compared"
            )
        is_new = any(overflows) and not list(self._layers.values())[layer].has_infinite
        return Alone(values[0], worst(found), outputs, overflows_inside=is_new)


def _layer_names(keys: list[Key]) -> list[str]:
    """Names a module by its path and a function as `path:function`. From its second run on, each has `#N`."""
    runs, names = Counter[str](), []
    for key in keys:
        name = ":".join(filter(None, (key.module, key.function)))
        runs[name] += 1
        names.append(name if runs[name] == 1 else f"{name}#{runs[name]}")
    return names
