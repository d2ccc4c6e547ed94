"""Winograd's matrices as text, LaTeX, NumPy and C."""

from collections.abc import Callable
from fractions import Fraction

from convlab.tiles.winograd import Matrix, Transform

NAMES = {"AT": "Aᵀ", "G": "G", "BT": "Bᵀ"}


def _text(name: str, matrix: Matrix) -> str:
    width = max(len(str(entry)) for row in matrix for entry in row)
    return f"{name} =\n" + "".join(
        "".join(f"{e!s:>{width + 2}}" for e in row) + "\n" for row in matrix
    )


def _latex(name: str, matrix: Matrix) -> str:
    def entry(e: Fraction) -> str:
        sign = "-" * (e < 0)
        return (
            str(e)
            if e.denominator == 1
            else rf"{sign}\frac{{{abs(e.numerator)}}}{{{e.denominator}}}"
        )

    rows = " \\\\\n".join("  " + " & ".join(map(entry, row)) for row in matrix)
    return f"{name.replace('T', '^T')} = \\begin{{bmatrix}}\n{rows}\n\\end{{bmatrix}}\n"


def _numpy(name: str, matrix: Matrix) -> str:
    rows = "".join(f"    [{', '.join(map(str, row))}],\n" for row in matrix)
    return f"{name} = np.array([\n{rows}], dtype=float)\n"


def _c(name: str, matrix: Matrix) -> str:
    def entry(e: Fraction) -> str:
        return f"{e.numerator}.0f" + f" / {e.denominator}.0f" * (e.denominator != 1)

    rows = "".join(f"    {{{', '.join(map(entry, row))}}},\n" for row in matrix)
    return f"static const float {name}[{len(matrix)}][{len(matrix[0])}] = {{\n{rows}}};\n"


WRITERS: dict[str, Callable[[str, Matrix], str]] = {
    "text": _text,
    "latex": _latex,
    "numpy": _numpy,
    "c": _c,
}


def write_matrices(transform: Transform, form: str) -> str:
    parts = [WRITERS[form](name, getattr(transform, name)) for name in NAMES]
    return "\n".join(["import numpy as np\n"] * (form == "numpy") + parts)
