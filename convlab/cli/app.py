"""Implements `convlab app`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from convlab.kernels.source import KERNELS_VARIABLE, Source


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
) -> None:
    """Open the app."""
    os.environ[KERNELS_VARIABLE] = json.dumps([Source.named(name).name for name in kernel or []])
    from streamlit.web import cli

    flags = [f"--server.address={host}"]
    flags += [f"--server.port={port}"] if port else []
    flags += ["--server.headless=true"] if headless else []
    cli.main(["run", str(entry()), *flags], "convlab")
