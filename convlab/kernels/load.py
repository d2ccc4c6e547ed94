"""Imports a user's function, and wraps it as a `Kernel`."""

import importlib
import inspect
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from convlab.findings.finding import Finding
from convlab.findings.kinds import BrokenRule
from convlab.findings.violation import ViolationError
from convlab.kernels.arrays import call_kernel, library_of
from convlab.kernels.c.program import Program
from convlab.kernels.call import Call, Kernel, KernelOutput
from convlab.kernels.execute import require_dense
from convlab.kernels.guards import check_written, fenced
from convlab.kernels.isolation import KernelState
from convlab.kernels.source import Source
from convlab.problem.case import Case
from convlab.problem.settings import OPTIONAL_SETTINGS, ZERO_POINTS, Settings
from convlab.problem.support import zero_points
from convlab.problem.tensors import OPERANDS
from convlab.text.errors import ConvlabError, hint, names_text
from convlab.text.tracebacks import kernel_traceback

_FUSED_OPERANDS = ("scale", "residual")
# A kernel finds the zero points in `quant`, and has no use for `onnx_form`.
_SETTINGS = tuple([name for name in OPTIONAL_SETTINGS if name not in (*ZERO_POINTS, "onnx_form")])
ARGUMENTS = ("case", *OPERANDS, "direction", "layout", *_SETTINGS, "quant", "out")
# An annotation may name what was imported only for a type checker, so it is not evaluated.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED = {"annotation_format": Format.STRING}


class _Parameters(NamedTuple):
    """Those of `ARGUMENTS` that a user's function takes."""

    always: tuple[str, ...]
    if_set: tuple[str, ...]
    """It gets these only from a row that has them, and otherwise keeps its own defaults."""

    def for_row(self, case: Case, settings: Settings) -> tuple[str, ...]:
        in_row = [name for name in case.tensor_shapes() if name in _FUSED_OPERANDS]
        in_row += ["quant"] if _needs_quant(case, settings) else []
        if lacking := [name for name in in_row if name not in self.always + self.if_set]:
            raise NotImplementedError(f"the kernel has no parameter {names_text(lacking)}")
        in_row += ["quant"] if settings.is_quantized else []
        in_row += [n for n in _SETTINGS if getattr(settings, n) != getattr(Settings, n)]
        return self.always + tuple([name for name in self.if_set if name in in_row])


def _needs_quant(case: Case, settings: Settings) -> bool:
    """Says whether a row's result cannot be known without its scales or zero points."""
    if not settings.is_quantized:
        return False
    zeros = zero_points(case, settings)
    if case.operator.has_weight:
        return not settings.has_raw_sums or any(zeros)
    counts_padding = case.operator.averages and case.count_pad and max(map(max, case.padding)) > 0
    return zeros.out != zeros.x or (counts_padding and zeros.x != 0)


def quant_argument(call: Call) -> SimpleNamespace | None:
    """Returns `quant` as a kernel gets it, with new tensors on its device."""
    if call.quant is None:
        return None
    numbers = call.quant.for_kernel(call.case.activation)
    for name in ("weight_scale", "multiplier", "shift"):
        numbers[name] = torch.tensor(numbers[name], device=call.x.device)
    return SimpleNamespace(**numbers)


def wanted_arguments(source: Source, case: Case, settings: Settings) -> tuple[str, ...]:
    """Returns the arguments that a user's function is called with."""
    return _parameters_of(_imported(source)[0], source.function).for_row(case, settings)


def setting_arguments(settings: Settings) -> dict[str, Any]:
    """Returns the settings that a kernel can ask for, with no `auto` left among them."""
    return {
        **{name: getattr(settings, name) for name in ("direction", "layout", *_SETTINGS)},
        "accumulate": settings.accumulator.storage,
        "out_dtype": settings.result_format.storage,
        "weight_layout": settings.weight_order,
    }


@cache
def _imported(source: Source) -> tuple[Callable[..., Any], KernelState]:
    """Returns a user's function, and the global state that importing it has set up."""
    # The kernel's files may be newer than this process's listings of their folders.
    importlib.invalidate_caches()
    state = KernelState()
    with state.importing():
        return user_function(source), state


def user_function(source: Source) -> Any:
    if source.program:
        return Program(*source.program)
    try:
        if source.pickled:
            return pickle.loads(source.pickled)
        path = source.path
        module = _run_file(path) if path else importlib.import_module(source.module or "")
    except (Exception, SystemExit) as error:
        lines = [line.strip() for line in kernel_traceback(error).splitlines()]
        raise ConvlabError(f"cannot load {source.name}: {' '.join(lines)}") from None
    function = getattr(module, source.function, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        file, advice = source.name.rpartition(":")[0], hint(source.function, names)
        raise ConvlabError(f"{file} has no function {source.function}.{advice}")
    return function


def _run_file(path: Path) -> ModuleType:
    """Runs a file as a module that can import its neighbours."""
    # Under its own name, a process that the kernel spawns can import it too.
    is_free = path.stem.isidentifier() and path.stem not in sys.modules
    module = ModuleType(path.stem if is_free else f"convlab_kernel_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


def _parameters_of(function: Callable[..., Any], name: str) -> _Parameters:
    try:
        parameters = inspect.signature(
            getattr(function, "forward", function), **_UNEVALUATED
        ).parameters
    except ValueError:
        example = f"lambda x, weight: {name}(x, weight)"
        raise ConvlabError(f"{name} is built in: wrap it, as in {example}") from None
    for parameter in parameters.values():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        is_required = parameter.default is parameter.empty and not variadic
        if is_required and parameter.name not in ARGUMENTS:
            raise ConvlabError(
                f"{name} takes {parameter.name}, but a kernel's arguments are chosen from "
                f"{', '.join(ARGUMENTS)}"
            )
    # One that takes any keyword gets those that do not change what is asked of it.
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    implied = ("case", "x", "weight", "bias", *_FUSED_OPERANDS, "quant") if takes_any else ()
    taken = [one for one in ARGUMENTS if one in parameters or one in implied]
    required = [one for one in parameters if parameters[one].default is inspect.Parameter.empty]
    if_set = [
        one
        for one in (*_FUSED_OPERANDS, *_SETTINGS, "quant")
        if one in taken and one not in required
    ]
    return _Parameters(tuple([one for one in taken if one not in if_set]), tuple(if_set))


def user_kernel(source: Source) -> Kernel:
    (function, state), name = _imported(source), source.function
    parameters = _parameters_of(function, name)
    run, wanted = partial(_call, function, name, parameters), parameters.always
    library = library_of(function)
    if library == "jax" and "out" in wanted:
        raise ConvlabError(
            f"{name} takes out, but a JAX array cannot be written: return the result"
        )
    if library != "torch" and not find_spec(library):
        raise ConvlabError(f"{name} takes {library} arrays, and {library} is not installed")
    on_cpu = library == "numpy" or isinstance(function, Program)
    return Kernel(
        run,
        "dy" in wanted,
        context=state.running,
        cpu_only=on_cpu,
        guarded=True,
        has_one_type=False,
        takes_strides=library != "jax",
    )


def _call(
    function: Callable[..., Any], name: str, parameters: _Parameters, call: Call
) -> KernelOutput:
    call.notes.append(name)
    settings, out = call.settings, None
    wanted = parameters.for_row(call.case, settings)
    offered = {"case": call.case, **setting_arguments(settings), **call.tensors}
    offered["quant"] = quant_argument(call)
    if "out" in wanted:
        result_settings = settings if "dy" in wanted else replace(settings, direction="forward")
        out = fenced(call.case.result(result_settings), settings, call.x.device).as_output(
            call.is_repeat
        )
        offered["out"] = out.tensor
    try:
        answer = call_kernel(function, {argument: offered.get(argument) for argument in wanted})
    except ConvlabError as error:
        # From a kernel it is that row's failure, not bad input to the run.
        raise RuntimeError(f"ConvlabError: {error}").with_traceback(error.__traceback__) from None
    if out is not None:
        check_written(out)
        answer = (out.tensor, answer[1]) if isinstance(answer, tuple | list) else out.tensor
    if isinstance(answer, tuple | list) and len(answer) == 2:
        return _tensor(answer[0]), _tensor(answer[1])
    return _tensor(answer)


def _tensor(value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        kind = type(value).__name__ + (f" of {value.dtype}" if hasattr(value, "dtype") else "")
        raise ViolationError(Finding(BrokenRule.NOT_A_TENSOR, {"type": kind}))
    return require_dense(value)
