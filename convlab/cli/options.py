"""Declares the arguments and flags that several commands share."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from convlab.problem.settings import SETTING_CHOICES, SETTINGS, ZERO_POINTS
from convlab.runner.plan import Plan, backends_in, with_flags
from convlab.sweeps.presets import presets

Workers = Annotated[
    int | None, typer.Option(help="Worker processes. Default: one a core, up to 8.")
]
Timeout = Annotated[
    float | None,
    typer.Option(help="Seconds that one call of a kernel may take. Default: 60, more if large."),
]
Out = Annotated[Path | None, typer.Option(help="Write result rows to a .jsonl or .csv.")]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Fail on imprecise too, as a kernel of your own always does."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

_SWEEP_HELP = f"Sweep text, a link, a file, or a preset: {', '.join(presets())}."
_HELP = {
    "backend": "torch, torch_native, torch_tuned, torch_compile, torch_qnnpack, jax, im2col, winograd, fft, "
    "onnxruntime, onnxruntime_auto, litert, litert_reference, fault_NAME, "
    "FILE.py:FUNCTION, MODULE:FUNCTION, FILE.c:FUNCTION, "
    "LIBRARY.so:FUNCTION, exec:COMMAND",
    "device": "auto, cpu, cuda[:N], mps",
    "seed": "integers",
    **dict.fromkeys(ZERO_POINTS, "auto, integers"),
    "weight_bits": "2 to 8",
    **{name: ", ".join(choices) for name, choices in SETTING_CHOICES.items()},
}


def takes_sweep(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the SWEEP argument and a flag for each setting, in place of its `Plan`."""
    return _with_flags(command, lambda sweep, kernels: [Plan(sweep, kernels)], 1)


def lists_sweep(command: Callable[..., None]) -> Callable[..., None]:
    """Acts as `takes_sweep` for a command that runs no kernel. It fails on unread lines."""

    @wraps(command)
    def listing(plan: Plan, **given: Any) -> None:
        command(plan, **given)
        if plan.sweep.unread:
            print(f"{plan.sweep.unread}.", file=sys.stderr)
            raise typer.Exit(1)

    return _with_flags(listing, lambda sweep, kernels: [Plan(sweep, kernels, runs=False)], 1)


def takes_partial_sweep(command: Callable[..., None]) -> Callable[..., None]:
    """Acts as `takes_sweep` with an optional SWEEP, and passes a `Sweep` and its kernels."""
    return _with_flags(command, lambda *both: both, 2, default="op = conv")


def _with_flags(
    command: Callable[..., None], prepare: Callable[..., Any], taken: int, **default: str
) -> Callable[..., None]:
    @wraps(command)
    def with_sweep(sweep: str, **given: Any) -> None:
        flags = {name: given.pop(name) for name in SETTINGS}
        settings: dict[str, Any] = {
            name: ",".join(values) for name, values in flags.items() if values
        }
        if flags["backend"]:
            settings["backend"] = [one for text in flags["backend"] for one in backends_in(text)]
        reading = {name: given.pop(name) for name in ("sizes", "skip_unread")}
        read, kernels = with_flags(sweep, settings | reading)
        for note in read.notes:
            print(note, file=sys.stderr)
        command(*prepare(read, kernels), **given)

    def parameter(name: str, annotation: Any, **default: Any) -> inspect.Parameter:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Parameter(name, kind, annotation=annotation, **default)

    argument = typer.Argument(help=_SWEEP_HELP, metavar="SWEEP")
    parameters = [parameter("sweep", Annotated[str, argument], **default)]
    parameters += list(inspect.signature(command).parameters.values())[taken:]
    for name in SETTINGS:
        option = typer.Option(help=f"A comma list of: {_HELP[name]}.", metavar="LIST")
        parameters.append(parameter(name, Annotated[list[str] | None, option], default=None))
    option = typer.Option(
        help="The sizes that an ONNX model or a printed module leaves open.", metavar="NAME=N,..."
    )
    parameters.append(parameter("sizes", Annotated[str | None, option], default=None))
    option = typer.Option("--skip-unread", help="Accept an import with lines that cannot be read.")
    parameters.append(parameter("skip_unread", Annotated[bool, option], default=False))
    with_sweep.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_sweep.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_sweep
