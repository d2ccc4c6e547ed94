"""Reads and writes oneDNN's post-ops, as benchdnn takes them and its logs print them."""

from math import isclose
from typing import Any

from convlab.formats.code import activation_for
from convlab.formats.imports import Import
from convlab.problem.case import Case

# Each activation's name and parameters.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("relu", ()),
    "relu6": ("clip", (0, 6)),
    "gelu": ("gelu_erf", ()),
    "gelu_tanh": ("gelu_tanh", ()),
    "silu": ("swish", (1,)),
    "hardswish": ("hardswish", (0.16666667, 0.5)),
    "sigmoid": ("logistic", ()),
    "tanh": ("tanh", ()),
}


def _step(text: str) -> dict[str, Any] | None:
    """Returns the fields that one post-op sets, or None if convlab has no such step."""
    name, *words = text.removeprefix("eltwise_").split(":")
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        return None
    if name in ("relu", "swish"):
        # A log may print a second parameter, which these do not use.
        numbers = numbers[:1]
    while numbers and not numbers[-1]:
        numbers.pop()
    if name == "sum":
        return {"residual": True} if not words or numbers == [1] else None
    if name == "relu" and len(numbers) == 1:
        return {"activation": "leaky_relu", "leaky_slope": numbers[0]}
    for activation, (word, parameters) in _ACTIVATIONS.items():
        if (
            word == name
            and len(parameters) == len(numbers)
            and all(isclose(a, b, rel_tol=1e-5) for a, b in zip(parameters, numbers, strict=True))
        ):
            return {"activation": activation}
    return None


def read(text: str, direction: str, result: Import) -> dict[str, Any]:
    """Returns the fields of a convolution's post-ops. It notes those that it leaves out."""
    fields: dict[str, Any] = {}
    for word in filter(None, text.split("+")):
        step = _step(word)
        if step is None or "activation" in fields or step.keys() & fields.keys():
            result.remark(
                "Post-ops other than a convolution's sum and then one activation are left out."
            )
            return {}
        fields |= step
    if "activation" in fields and direction != "forward":
        result.remark(
            "oneDNN runs no post-op in a backward pass. Those rows check the gradient through the activation."
        )
    return fields


def write(case: Case) -> str:
    steps = ["sum"] if case.residual else []
    if case.activation != "none":
        name, parameters = activation_for(
            _ACTIVATIONS | {"leaky_relu": ("relu", (case.leaky_slope,))}, case, "benchdnn"
        )
        steps.append(":".join([name, *map(str, parameters)]))
    return "+".join(steps)
