"""Assembles the `convlab` command."""

import sys

import typer

from convlab import __version__
from convlab.cli import app, audit, kernels, offline, sweeps, winograd
from convlab.cli.signals import signals_as_interrupts
from convlab.cli.streams import protect_output
from convlab.text.errors import ConvlabError

cli = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(app.app, sweeps.cases, sweeps.run, sweeps.link, sweeps.diff),
    *(kernels.explain, kernels.hunt, kernels.header, offline.dump, offline.compare),
    *(audit.audit, winograd.winograd),
):
    # A SWEEP can start like a flag, as a benchdnn line does.
    cli.command(context_settings={"ignore_unknown_options": command not in (app.app, audit.audit)})(
        command
    )


@cli.callback(invoke_without_command=True)
def start(context: typer.Context, version: bool = typer.Option(False, "--version")) -> None:
    """A lab for convolution, pooling and Winograd. With no command, opens the app.

    A SWEEP is a preset's name, sweep text, a link or a file. Exit status: 0 passed, 1 failed or
    nothing could be checked, 2 bad input.
    """
    if version:
        print(f"convlab {__version__}")
    elif context.invoked_subcommand is None:
        app.app()


def main() -> None:
    protect_output()
    try:
        with signals_as_interrupts():
            cli(prog_name="convlab")
    except ConvlabError as error:
        print(f"convlab: {error}", file=sys.stderr)
        sys.exit(2)
