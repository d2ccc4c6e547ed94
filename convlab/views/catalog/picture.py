"""Draws a picture through a well-known filter, with the case's stride, dilation and padding."""

import io
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from convlab import reference
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.sweeps.case_edits import padding_name
from convlab.text.errors import ConvlabError, ImpossibleError, NotApplicableError
from convlab.text.units import shape_text
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, canvas_panel, page, tag
from convlab.views.registry import view

FILTERS = {
    "sobel-x": np.outer([1, 2, 1], [-1, 0, 1]),
    "sobel-y": np.outer([-1, 0, 1], [1, 2, 1]),
    "laplacian": np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]]),
    "sharpen": np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]]),
    "emboss": np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]),
    "box": np.full((3, 3), 1 / 9),
    "gaussian": np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256,
    "bilinear": np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 16,
}
_SIDE = 160
_MOST_PIXELS = 170_000_000


@dataclass(frozen=True)
class PictureParams(CaseParams):
    filter: Literal[
        "sobel-x", "sobel-y", "laplacian", "sharpen", "emboss", "box", "gaussian", "bilinear"
    ] = "sobel-x"
    image: str = ""
    """The token of an uploaded picture."""


def built_in_picture(side: int) -> np.ndarray:
    """Returns a ramp with a disc, a square, a ring and stripes, for edges at every angle."""
    y, x = np.mgrid[:side, :side] / side
    image = 0.25 + 0.3 * x
    image[np.hypot(x - 0.3, y - 0.3) < 0.2] = 0.95
    image[(abs(x - 0.74) < 0.15) & (abs(y - 0.28) < 0.15)] = 0.05
    image[abs(np.hypot(x - 0.72, y - 0.73) - 0.15) < 0.035] = 1
    image[(abs(x - 0.28) < 0.2) & (abs(y - 0.75) < 0.16) & ((x + y) * 16 % 2 < 1)] = 0.85
    return image


def read_picture(data: bytes) -> np.ndarray:
    """Returns a picture in grey, small enough to draw. What is transparent becomes mid-grey."""
    from PIL import Image, ImageOps

    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP", "BMP", "GIF")) as file,
        ):
            if file.width * file.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            file.draft("L", (_SIDE, _SIDE))
            image = file.convert("LA" if file.has_transparency_data else "F")
            factor = min(_SIDE / max(image.size), 1)
            size = max(round(factor * image.width), 1), max(round(factor * image.height), 1)
            image = image.resize(size, reducing_gap=2)
            pixels = np.asarray(ImageOps.exif_transpose(image), float)
    except Image.DecompressionBombError:
        raise ConvlabError(f"a picture is limited to {_MOST_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise ConvlabError("the file is not a PNG, JPEG, WebP, BMP or GIF picture") from None
    return pixels if pixels.ndim == 2 else 128 + (pixels[..., 0] - 128) * pixels[..., 1] / 255


def takes_pictures(case: Case) -> bool:
    return case.rank == 2 and case.operator.windows != "tiled"


def _on_picture(case: Case, size: Shape, weight: np.ndarray, padding: str | None) -> Case:
    """Returns the case at the picture's size. A named padding is worked out anew."""
    changes: dict[str, Any] = {"padding": padding} if padding else {}
    changes |= {"kernel": weight.shape} if case.operator.has_weight else {}
    try:
        case = case.one_plane(
            slice(None), size=size, bias=False, channel_scale=False, residual=False, **changes
        )
    except ImpossibleError as error:
        raise NotApplicableError(f"This case does not fit the picture: {error}.") from None
    reach = max(a.span + abs(a.before) + abs(a.after) for a in case.axes)
    if max(*case.output_size, reach) > 4 * _SIDE:
        raise NotApplicableError("This case makes the picture too large to draw.")
    return case


@view("picture", "Picture", "explore")
def picture(params: PictureParams, lab: Lab) -> Html:
    given = lab.row(params.sweep).case
    if not takes_pictures(given):
        raise NotApplicableError("A picture goes through a 2-D convolution or pooling.")
    if params.image:
        file = lab.upload(params.image)
        image = lab.cached(params.image, 0, lambda: read_picture(file.data))
    else:
        is_transposed = given.operator.windows == "transposed"
        image = built_in_picture(_SIDE // 4 if is_transposed else _SIDE * 3 // 5)
    weight = FILTERS[params.filter]
    case = _on_picture(given, image.shape, weight, padding_name(params.sweep))
    tensors = {"x": image[None, None], "weight": weight[None, None]}
    output = reference.assembled(case, "forward", tensors)[0, 0]
    output[~np.isfinite(output)] = image.min()
    planes = [
        {"values": p, "shape": p.shape, "low": float(p.min()), "high": float(p.max())}
        for p in (image, output)
    ]
    panels = [
        canvas_panel(name, tag("small", shape_text(p.shape)))
        for name, p in (("input", image), ("output", output))
    ]
    replaced = "the picture as its input"
    reduced = (
        f"Your picture is in grey, at no more than {_SIDE} pixels a side. " if params.image else ""
    )
    if case.operator.has_weight:
        rows = [tag("tr", [tag("td.weight", f"{w:.2g}") for w in row]) for row in weight]
        matrix = tag("div.scroll", tag("table.matrix", rows))
        panels.insert(1, tag("div", tag("div.caption", params.filter), matrix))
        replaced += f" and the {shape_text(weight.shape)} filter as its kernel"
    note = (
        f"This is the true forward pass, with {replaced}. {reduced}"
        "Each picture is scaled from its own lowest value, in black, to its own highest, in white."
    )
    body = tag("div.grid", panels), tag("p.note", note)
    return page(body, script="picture", data={"planes": planes})
