"""Computes the torch functions of a narrow layer, on a backend where one is given, and judges them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from convlab.findings.violation import ViolationError
from convlab.formats.torch_calls import FUNCTION, read_call
from convlab.judge.decide import decide
from convlab.judge.inputs import Inputs
from convlab.judge.trial import Trial
from convlab.judge.verdict import Judgement
from convlab.kernels.call import Kernel
from convlab.networks.judged import judged, judged_linear, without_result
from convlab.networks.network import Judged
from convlab.networks.torch_steps import Function
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.text.errors import ConvlabError
from convlab.text.tracebacks import kernel_traceback


def windowed_call(
    function: Function, args: Any, kwargs: dict[str, Any]
) -> tuple[Case, dict[str, Tensor]] | None:
    """Returns the case and the batched tensors of a convolution or pooling that convlab can express."""
    if FUNCTION.fullmatch(name := getattr(function, "__name__", "")):
        with suppress(ConvlabError):
            fields, tensors = read_call(name, args, kwargs)
            case, x = Case(**fields), tensors["x"]
            if x.is_floating_point():
                return case, tensors | {"x": x.reshape(case.input_shape)}
    return None


def linear_call(function: Function, args: Any, kwargs: dict[str, Any]) -> dict[str, Tensor] | None:
    """Returns the tensors of a product with one matrix, as `F.linear` takes them."""
    name = getattr(function, "__name__", "").strip("_")
    weight: Any
    if name == "linear":
        given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        x, weight, bias = (given.get(one) for one in ("input", "weight", "bias"))
    elif name in ("matmul", "mm", "addmm") and not kwargs and len(args) == 2 + (name == "addmm"):
        bias, x, weight = cast(Any, (None, *args)[-3:])
        weight = weight.T if getattr(weight, "ndim", 0) == 2 else None
    else:
        return None
    if (
        x is None
        or weight is None
        or weight.ndim != 2
        or not x.is_floating_point()
        or not x.numel()
    ):
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    return {"x": x, "weight": weight} | ({} if bias is None else {"bias": bias})


class NarrowCalls:
    """Is called for each torch function within a narrow layer."""

    def __init__(
        self,
        settings: Settings,
        kernel: Kernel | None,
        report: Callable[[Judged], None] | None = None,
    ) -> None:
        """`kernel` takes torch's place in convolutions. With `report`, calls are judged too."""
        self._settings, self._kernel, self._report = settings, kernel, report

    def __call__(self, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        windowed = windowed_call(function, args, kwargs) if self._kernel or self._report else None
        if windowed and self._kernel and windowed[0].operator.has_weight:
            values = self._on_backend(self._kernel, *windowed)
            if values is not None:
                x = args[0] if args else kwargs["input"]
                return values.reshape(values.shape[-x.ndim :])
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        if self._report and windowed:
            case, tensors = windowed
            parts = result if isinstance(result, tuple) else (result,)
            values, indices, *_ = (
                *(part.reshape(case.output_shape) for part in parts[: 1 + case.indices]),
                None,
            )
            self._tell(judged(case, self._settings_of(values, "torch"), tensors, (values, indices)))
        elif self._report and (tensors := linear_call(function, args, kwargs)):  # type: ignore[assignment]
            self._tell(judged_linear(self._settings_of(result, "torch"), tensors, result))
        return result

    def _settings_of(self, tensor: Tensor, backend: str) -> Settings:
        """A model may run some layers in a wider type than its own."""
        name = str(tensor.dtype).removeprefix("torch.")
        dtype = self._settings.dtype if name == self._settings.format.storage else name
        return replace(self._settings, dtype=dtype, backend=backend)

    def _tell(self, found: Judged | None) -> None:
        if found and self._report:
            self._report(found)

    def _on_backend(self, kernel: Kernel, case: Case, tensors: dict[str, Tensor]) -> Tensor | None:
        """Returns the kernel's result, or None if it gives none, so that torch stands in."""
        settings = self._settings_of(tensors["x"], self._settings.backend)
        try:
            trial = Trial(case, settings, kernel)
            given = {name: tensor.to(trial.device).contiguous() for name, tensor in tensors.items()}
            values = trial.run(Inputs(given)).values.to(
                tensors["x"].device, copy=True, memory_format=torch.contiguous_format
            )
        except ViolationError as error:
            failure = Judgement("wrong", findings=(error.finding,))
        except NotImplementedError as error:
            failure = Judgement("unsupported", str(error) or "the kernel declined")
        except Exception as error:
            failure = Judgement("crashed", kernel_traceback(error))
        else:
            if self._report:
                self._tell(_settled(trial, judged(case, settings, given, (values, None))))
            return values
        self._tell(without_result(failure, case, settings))
        return None


def _settled(trial: Trial, found: Judged | None) -> Judged | None:
    """One result may leave it open whether a fault or coarse arithmetic is at work. Further inputs tell."""
    if found and found.judgement.verdict == "imprecise":
        # A kernel may decline or mishandle inputs that the model never gives it.
        with suppress(Exception):
            if (thorough := decide(trial)).verdict == "wrong":
                return found._replace(judgement=thorough)
    return found
