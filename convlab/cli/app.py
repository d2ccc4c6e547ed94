"""Implements `convlab app`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from convlab.cli.audit import Against, Inputs
from convlab.kernels.source import KERNELS_VARIABLE, Source
from convlab.networks.subject import MODEL_VARIABLE, model_source, read_inputs
from convlab.text.errors import ConvlabError


def entry() -> Path:
    """Returns the path of app.py, which is inside a wheel's package and beside a checkout's."""
    package = Path(__file__).parents[1]
    packed = package / "site" / "app.py"
    return packed if packed.exists() else package.parent / "app.py"


def app(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 8501.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    headless: Annotated[bool, typer.Option("--headless", help="Open no browser.")] = False,
    kernel: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE:FUNCTION", help="Offer your kernel as a backend."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="FILE:FUNCTION", help="Offer your model on the Network page."),
    ] = None,
    inputs: Inputs = None,
    against: Against = None,
) -> None:
    """Open the app."""
    os.environ[KERNELS_VARIABLE] = json.dumps([Source.named(name).name for name in kernel or []])
    if model:
        # A wrong name is reported here, and not on the page.
        if isinstance(source := model_source(model), Path) and not source.is_file():
            raise ConvlabError(f"there is no file {model}")
        read_inputs(inputs or ())
        os.environ[MODEL_VARIABLE] = json.dumps([model, inputs or [], against], default=str)
    elif inputs or against:
        raise ConvlabError("--input and --against go with --model")
    from streamlit.web import cli

    flags = [f"--server.address={host}"]
    flags += [f"--server.port={port}"] if port else []
    flags += ["--server.headless=true"] if headless else []
    cli.main(["run", str(entry()), *flags], "convlab")
