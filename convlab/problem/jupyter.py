"""Has Jupyter show a `Case` with the shapes of its tensors."""

from IPython.core.getipython import get_ipython

from convlab.problem.case import Case
from convlab.text.units import shape_text


def _html(case: Case) -> str:
    shapes = case.tensor_shapes() | {"output": case.output_shape}
    # No field holds free text, so there is nothing to escape.
    rows = "".join(f"<tr><th>{n}</th><td>{shape_text(s)}</td></tr>" for n, s in shapes.items())
    return f"<code>{case!r}</code><table>{rows}</table>"


def register_case_display() -> None:
    if display := getattr(get_ipython(), "display_formatter", None):
        display.formatters["text/html"].for_type(Case, _html)
