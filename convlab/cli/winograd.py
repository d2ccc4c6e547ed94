"""Implements `convlab winograd`."""

import json
from math import isfinite
from typing import Annotated

import typer

from convlab.cli.options import Json
from convlab.formats.matrices import NAMES, WRITERS, write_matrices
from convlab.text.values import choice
from convlab.tiles.winograd import saving, transform, typed_points


def winograd(
    m: Annotated[int, typer.Argument(metavar="M", help="Outputs of a tile.")],
    r: Annotated[int, typer.Argument(metavar="R", help="Taps of the kernel.")],
    points: Annotated[
        str, typer.Option(help="M + R - 2 finite points, such as 0,1,-1,1/2,-2.")
    ] = "",
    form: Annotated[str, typer.Option("--as", help=", ".join(WRITERS))] = "text",
    as_json: Json = False,
) -> None:
    """Print the exact matrices of Winograd's F(M, R), and their measured error."""
    from convlab.tiles.winograd_error import direct_error, mean_error

    chosen = typed_points(points, m, r)
    found, form = transform(m, r, chosen), choice("--as", form, WRITERS)
    if form != "text" and not as_json:
        print(write_matrices(found, form), end="")
        return
    error = mean_error(m, r, chosen)
    if as_json:
        record: dict[str, object] = {"m": m, "r": r}
        record |= {name: [list(map(str, row)) for row in getattr(found, name)] for name in NAMES}
        record["points"] = list(map(str, found.points))
        record["mean_abs_error"] = error if isfinite(error) else None
        print(json.dumps(record))
        return
    print(f"F({m}, {r}) on {', '.join([*map(str, found.points), '∞'])}\n")
    print(write_matrices(found, form))
    print(f"In 2-D: {saving(m, r):.3g}× fewer multiplications.")
    print(f"Mean float32 error: {error:.3g}, against {direct_error(r):.3g} for direct convolution.")
