"""A lab for convolution, pooling and Winograd. Importing it imports neither torch nor Streamlit."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from convlab import operators  # noqa: F401 (importing it registers the operators)
from convlab.problem.case import Case
from convlab.text.errors import ConvlabError

if TYPE_CHECKING:
    from convlab.api import assert_correct, audit, cases, explain, link, parametrize, run, view
    from convlab.formats.trace import trace
    from convlab.judge.compare import compare, expected
    from convlab.kernels.declaration import kernel

__version__ = "0.2.0"
__all__ = [
    "Case",
    "ConvlabError",
    "assert_correct",
    "audit",
    "cases",
    "compare",
    "expected",
    "explain",
    "kernel",
    "link",
    "parametrize",
    "run",
    "trace",
    "view",
]

_HOMES = {
    "compare": "judge.compare",
    "expected": "judge.compare",
    "trace": "formats.trace",
    "kernel": "kernels.declaration",
}

if "IPython" in sys.modules:
    from convlab.problem.jupyter import register_case_display

    register_case_display()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'convlab' has no attribute {name!r}")
    return getattr(import_module(f"convlab.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
