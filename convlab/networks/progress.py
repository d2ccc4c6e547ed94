"""Shows how far an audit is: as a bar on a terminal or in Jupyter, and else as a line for each stage."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from convlab.networks.measure import Progress


@contextmanager
def shown_progress(writes_lines: bool) -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import BarColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    console, stages = Console(stderr=True), set[str]()
    if console.is_terminal or console.is_jupyter:
        with Bar(
            BarColumn(), TimeElapsedColumn(), "{task.description}", console=console, transient=True
        ) as bar:
            task = bar.add_task("Loading the model", total=1)
            yield lambda stage, done: bar.update(task, completed=done, description=stage)
        return

    def write(stage: str, done: float) -> None:
        if writes_lines and stage not in stages:
            stages.add(stage)
            print(f"{stage} ({done:.0%} done)", file=sys.stderr)

    yield write
