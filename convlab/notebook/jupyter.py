"""Has Jupyter show a `Case` with the shapes of its tensors."""

from IPython.core.getipython import get_ipython

from convlab.problem.case import Case
from convlab.text.units import shape_text
from convlab.views.markup import joined, tag


def _html(case: Case) -> str:
    shapes = case.tensor_shapes() | {"output": case.output_shape}
    rows = [
        tag("tr", tag("th", name), tag("td", shape_text(shape))) for name, shape in shapes.items()
    ]
    return joined([tag("code", repr(case)), tag("table", rows)])


def register_case_display() -> None:
    if display := getattr(get_ipython(), "display_formatter", None):
        display.formatters["text/html"].for_type(Case, _html)
