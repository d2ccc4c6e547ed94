"""Implements `convlab audit`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from convlab.cli.options import Json
from convlab.networks.measure import measure
from convlab.networks.progress import shown_progress
from convlab.networks.subject import Subject, read_inputs

Inputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--input",
        metavar="X.npy",
        help="The model's input. Repeat it for several, or give an .npz of them by name.",
    ),
]


Against = Annotated[
    Path | None,
    typer.Option(metavar="FLOAT.onnx", help="The original of a quantized or half-precision model."),
]


def audit(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="FILE.onnx, or FILE.py:FUNCTION, which returns a torch module."
        ),
    ],
    inputs: Inputs = None,
    dtype: Annotated[
        str | None,
        typer.Option(help="float16, bfloat16, tf32 or float32. Default: the model's own."),
    ] = None,
    against: Against = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda[:N] or mps. Default: the module's own.")
    ] = None,
    backend: Annotated[
        str | None, typer.Option(help="A kernel or a planted fault for the module's convolutions.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say which layer of a network costs its output most, and whether a kernel is wrong."""
    subject = Subject(model, read_inputs(inputs or ()), dtype, device, backend, against)
    # What the model prints must not get into the JSON.
    with (
        shown_progress(writes_lines=True) as progress,
        redirect_stdout(sys.stderr),
        subject.opened() as network,
    ):
        found = measure(network, progress)
    print(json.dumps(found.record(), allow_nan=False) if as_json else found)
    raise typer.Exit(int(not found.passed))
