"""Reads a printed torch module as rows. It has no input size, so the user gives one."""

import re
from collections.abc import Mapping

from convlab.formats.imports import Import
from convlab.porting.stack import LayerSource, MissingInputError
from convlab.problem.geometry import axis_names
from convlab.text.errors import ConvlabError, shown
from convlab.text.units import shape_text

NAME = "a printed torch module"
_LAYER = re.compile(
    r"(?m)^[ \t]*+(?:\([\w-]++\): )?(?:\d++ x )?\w*(?:Conv|Transpose|Pool)[123]d\("
    r"(?:\d+, \d+, |norm_type=[\d.]+, )?(?:kernel|output)_size="
)
_INPUT = re.compile(r"(?im)^[ \t]*+input[ \t]*+[:=](.*)$")


def is_format(text: str) -> bool:
    return _LAYER.search(text) is not None


def read(text: str, result: Import, sizes: Mapping[str, int]) -> None:
    """Takes the input from a line such as `input: 1x3x224x224`, or from `sizes`."""
    source, given = LayerSource(text), _INPUT.search(text)
    try:
        stack = source.read(given[1] if given else "")
    except MissingInputError as error:
        names = axis_names(error.rank)
        for name in sizes.keys() - {*names, "batch"}:
            raise ConvlabError(
                f"the module has no size {shown(name)}: it has batch, {', '.join(names)}"
            ) from None
        if not set(names) <= sizes.keys():
            wanted = ",".join(f"{name}=N" for name in names)
            example = shape_text([224] * error.rank).replace("×", "x")
            raise ConvlabError(
                f"a printed module does not give its input's size: give it as --sizes {wanted}, "
                f"or add a line such as input: {example}"
            ) from None
        stack = source.read(
            ", ".join([str(sizes.get("batch", 1)), "C", *(str(sizes[name]) for name in names)])
        )
    for note in (*stack.notes, *(note for layer in stack.layers for note in layer.notes)):
        result.remark(note)
    for number, layer in enumerate(stack.layers, 1):
        with result.at([number]):
            result.add(layer.fields, label=layer.label)
