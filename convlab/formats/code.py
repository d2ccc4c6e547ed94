"""Pieces of the Python that the PyTorch and Keras exports write."""

from typing import Any

from convlab.problem.case import Case, shortest


def short(value: Any) -> Any:
    """One number for a value that is the same along every axis."""
    return shortest("", value)


def keywords(**values: tuple[Any, Any]) -> str:
    """Keyword arguments from (value, default) pairs, without those at their default."""
    given = {name: short(value) for name, (value, usual) in values.items() if short(value) != usual}
    return "".join(f", {name}={value!r}".replace("'", '"') for name, value in given.items())


def overhang(case: Case) -> list[tuple[int, int]]:
    """The further padding that `ceil` needs."""
    return [(0, axis.overrun - axis.after if case.ceil else 0) for axis in case.axes]


def kernel_function(imports: str, case: Case, *lines: str) -> str:
    body = "".join(f"    {line}\n" for line in lines)
    return f"{imports}\n\ndef kernel({', '.join(case.tensor_shapes())}):\n{body}"
