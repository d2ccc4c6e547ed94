"""Looks up an export's entry for an operator, and writes pieces of Python code."""

from collections.abc import Mapping
from typing import Any

from convlab.problem.case import Case, shortest
from convlab.text.errors import ConvlabError


class ExportError(ConvlabError):
    """A format cannot express a case."""


def writer_for[T](table: Mapping[str, T], case: Case, target: str) -> T:
    """Returns a format's entry for the case's operator, and refuses an operator that has none."""
    if case.op not in table:
        raise ExportError(f"{target} has no {case.operator.title}")
    return table[case.op]


def short(value: Any) -> Any:
    """Returns a per-axis value as one number if it is the same along every axis."""
    return shortest("", value)


def keywords(**values: tuple[Any, Any]) -> str:
    """Writes keyword arguments from (value, default) pairs, omitting those at their default."""
    given = {name: short(value) for name, (value, usual) in values.items() if short(value) != usual}
    return "".join(f", {name}={value!r}".replace("'", '"') for name, value in given.items())


def kernel_function(imports: str, case: Case, *lines: str) -> str:
    body = "".join(f"    {line}\n" for line in lines)
    return f"{imports}\n\ndef kernel({', '.join(case.tensor_shapes())}):\n{body}"


def activation_for[T](table: Mapping[str, T], case: Case, target: str) -> T:
    """Returns a format's entry for the case's activation, and refuses one that has none."""
    if case.activation not in table:
        raise ExportError(f"{target} has no {case.activation}")
    return table[case.activation]
