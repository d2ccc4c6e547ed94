"""Writes a case as plain PyTorch code, by recording the steps of its lowering."""

from functools import partialmethod
from typing import Any

from convlab.formats.code import kernel_function, keywords, writer_for
from convlab.formats.lowering import LOWERINGS, Target
from convlab.problem.case import Case

_IMPORTS = "import torch\nimport torch.nn.functional as F\n"
# Keyword arguments are left out at these values.
_DEFAULTS = {
    **dict.fromkeys(("padding", "output_padding", "value", "ceil_mode", "return_indices"), 0),
    **dict.fromkeys(("dilation", "groups", "count_include_pad"), 1),
}


class _Code:
    """A stand-in for a tensor or a module. Each operation on it gives the code of that operation."""

    def __init__(self, text: str, is_operation: bool = False) -> None:
        self._text, self._operand = text, f"({text})" if is_operation else text

    def __repr__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> "_Code":
        return _Code(f"{self._operand}.{name}")

    def __call__(self, *arguments: Any, **options: Any) -> "_Code":
        defaults = _DEFAULTS | ({"stride": 1} if self._text.startswith("F.conv") else {})
        named = keywords(**{name: (value, defaults.get(name)) for name, value in options.items()})
        return _Code(f"{self}({', '.join(repr(a) for a in arguments if a is not None)}{named})")

    def __getitem__(self, index: Any) -> "_Code":
        parts = map(_index_text, index if isinstance(index, tuple) else (index,))
        return _Code(f"{self._operand}[{', '.join(parts)}]")

    def __neg__(self) -> "_Code":
        return _Code(f"-{self._operand}")

    def _binary(self, sign: str, other: Any) -> "_Code":
        return _Code(f"{self._operand} {sign} {getattr(other, '_operand', other)}", True)

    __add__, __sub__ = partialmethod(_binary, "+"), partialmethod(_binary, "-")
    __mul__, __truediv__ = partialmethod(_binary, "*"), partialmethod(_binary, "/")
    __mod__, __matmul__ = partialmethod(_binary, "%"), partialmethod(_binary, "@")


def _index_text(index: Any) -> str:
    if not isinstance(index, slice):
        return "..." if index is ... else str(index)
    return f"{index.start or ''}:{index.stop or ''}" + (f":{index.step}" if index.step else "")


class _Recorder(Target):
    torch, F = _Code("torch"), _Code("F")

    def __init__(self) -> None:
        self.lines: list[str] = []

    def named(self, name: str, value: Any) -> Any:
        self.lines.append(f"{name} = {value}")
        return tuple(map(_Code, name.split(", "))) if ", " in name else _Code(name)


def write(case: Case) -> str:
    """Writes a function `kernel`, which convlab can also run as a backend."""
    shapes, code = case.tensor_shapes(), _Recorder()
    y = writer_for(LOWERINGS, case, "PyTorch")(code, case, {name: _Code(name) for name in shapes})
    result = "y, indices" if case.indices else y
    comment = ", ".join(f"{name}: {shape}" for name, shape in shapes.items())
    return kernel_function(_IMPORTS, case, f"# {comment}", *code.lines, f"return {result}")
