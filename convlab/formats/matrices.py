"""Writes Winograd's matrices as text, LaTeX, NumPy and C."""

from fractions import Fraction

from convlab.tiles.winograd import Matrix, Transform

NAMES = {"AT": "Aᵀ", "G": "G", "BT": "Bᵀ"}


def _text(name: str, matrix: Matrix) -> str:
    width = max(len(str(entry)) for row in matrix for entry in row)
    rows = ["".join(f"{e!s:>{width + 2}}" for e in row) for row in matrix]
    return "\n".join([f"{name} =", *rows, ""])


def _latex(name: str, matrix: Matrix) -> str:
    def entry(e: Fraction) -> str:
        fraction = rf"{'-' if e < 0 else ''}\frac{{{abs(e.numerator)}}}{{{e.denominator}}}"
        return str(e) if e.denominator == 1 else fraction

    rows = " \\\\\n".join("  " + " & ".join(map(entry, row)) for row in matrix)
    return f"{name.replace('T', '^T')} = \\begin{{bmatrix}}\n{rows}\n\\end{{bmatrix}}\n"


def _numpy(name: str, matrix: Matrix) -> str:
    rows = "".join(f"    [{', '.join(map(str, row))}],\n" for row in matrix)
    return f"{name} = np.array([\n{rows}], dtype=float)\n"


def _c(name: str, matrix: Matrix) -> str:
    def entry(e: Fraction) -> str:
        return f"{e}.0f" if e.denominator == 1 else f"{e.numerator}.0f / {e.denominator}.0f"

    rows = "".join(f"    {{{', '.join(map(entry, row))}}},\n" for row in matrix)
    return f"static const float {name}[{len(matrix)}][{len(matrix[0])}] = {{\n{rows}}};\n"


WRITERS = {"text": _text, "latex": _latex, "numpy": _numpy, "c": _c}


def write_matrices(transform: Transform, form: str) -> str:
    parts = [WRITERS[form](name, getattr(transform, name)) for name in NAMES]
    return "\n".join(["import numpy as np\n", *parts] if form == "numpy" else parts)
