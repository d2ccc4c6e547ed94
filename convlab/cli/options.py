"""Arguments and flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from convlab.runner.plan import Plan, with_flags
from convlab.settings import SETTING_CHOICES, SETTINGS
from convlab.sweeps.presets import presets

Workers = Annotated[
    int | None, typer.Option(help="Worker processes. Default: one a core, up to 8.")
]
Timeout = Annotated[
    float | None,
    typer.Option(help="Seconds that one call of a kernel may take. Default: 60, more if large."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

_SWEEP_HELP = f"Sweep text, a link, a file, or a preset: {', '.join(presets())}."
_HELP = {
    "backend": "torch, torch_native, torch_tuned, im2col, winograd, fft, onnxruntime, "
    "onnxruntime_auto, fault_NAME, FILE.py:FUNCTION, MODULE:FUNCTION",
    "device": "auto, cpu, cuda[:N], mps",
    "seed": "integers",
    **{name: ", ".join(choices) for name, choices in SETTING_CHOICES.items()},
}


def takes_sweep(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command whose first parameter is a `Plan` the SWEEP argument and a flag a setting."""

    @wraps(command)
    def with_sweep(sweep: str, **given: Any) -> None:
        flags = {name: given.pop(name) for name in SETTINGS}
        settings = {name: ",".join(values) for name, values in flags.items() if values}
        command(Plan(*with_flags(sweep, settings)), **given)

    def parameter(name: str, annotation: Any, **default: Any) -> inspect.Parameter:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Parameter(name, kind, annotation=annotation, **default)

    parameters = [
        parameter("sweep", Annotated[str, typer.Argument(help=_SWEEP_HELP, metavar="SWEEP")]),
        *list(inspect.signature(command).parameters.values())[1:],
    ]
    for name in SETTINGS:
        option = typer.Option(help=f"A comma list of: {_HELP[name]}.", metavar="LIST")
        parameters.append(parameter(name, Annotated[list[str] | None, option], default=None))
    with_sweep.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_sweep.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_sweep
