"""`Call`: one call in pasted source code, and its arguments by name. Nothing is executed."""

import ast
import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from convlab.text.errors import ConvlabError, hint, shown

MOST_CALL_CHARACTERS = 5000


class RefusedError(ConvlabError):
    """A framework would raise on this layer."""


def parsed(text: str) -> ast.expr | None:
    with (
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(text.strip(), mode="eval").body
    return None


@dataclass(frozen=True)
class Call:
    prefix: str
    """What stands before the name, as in `tf.keras.layers.`"""
    name: str
    arguments: str
    """The text of the arguments, with their brackets."""
    line: int
    label: str = ""
    """The name that the source gives the layer, after those of the modules that hold it."""
    reads: str = ""
    """The variable that holds its input, where the source shows that."""
    writes: str = ""
    """The variable that its result is assigned to."""

    @property
    def text(self) -> str:
        with suppress(ConvlabError):
            return self.prefix + ast.unparse(self.node)
        return self.prefix + self.name + self.arguments

    @cached_property
    def node(self) -> ast.Call:
        if not self.arguments.endswith(")"):
            raise ConvlabError(f"the bracket after {self.name} is never closed")
        is_short = len(self.arguments) <= MOST_CALL_CHARACTERS
        node = parsed(self.name + self.arguments) if is_short else None
        if not isinstance(node, ast.Call):
            raise ConvlabError(
                f"the arguments of {self.name} are not valid Python: {shown(self.arguments)}"
            )
        return node

    def bind(
        self, parameters: str, ignored: Collection[str] | re.Pattern[str] = ()
    ) -> dict[str, ast.expr]:
        """Returns the arguments by name. `parameters` lists the names in their order."""
        order, args, keywords = parameters.split(), self.node.args, self.node.keywords
        for unpacked in (
            *(a for a in args if isinstance(a, ast.Starred)),
            *(k for k in keywords if not k.arg),
        ):
            raise ConvlabError(
                f"{self.name} gets {ast.unparse(unpacked)}: write those arguments out, "
                "or delete it if it holds only such things as the device and the dtype"
            )
        if len(args) > len(order):
            raise RefusedError(f"{self.name} takes at most {len(order)} arguments without a name")
        bound = dict(zip(order, args, strict=False))
        for name, value in ((keyword.arg or "", keyword.value) for keyword in keywords):
            if name in bound:
                raise RefusedError(f"{self.name} gets {name} twice")
            is_ignored = (
                ignored.fullmatch(name) if isinstance(ignored, re.Pattern) else name in ignored
            )
            if name not in order and not is_ignored:
                raise RefusedError(
                    f"{self.name} has no argument {name}.{hint(name, order)}".removesuffix(".")
                )
            bound |= {} if is_ignored else {name: value}
        return bound
