"""Draws a picture through a well-known filter, with the case's stride, dilation and padding."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convlab import reference
from convlab.problem.case import Case
from convlab.text.errors import ConvlabError
from convlab.text.units import shape_text
from convlab.views.lab import CaseParams, Lab
from convlab.views.markup import Html, canvas_panel, packed, page, tag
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
_MOST_PIXELS = 40_000_000


@dataclass(frozen=True)
class PictureParams(CaseParams):
    filter: Literal[
        "sobel-x", "sobel-y", "laplacian", "sharpen", "emboss", "box", "gaussian", "bilinear"
    ] = "sobel-x"


def _test_picture(side: int) -> np.ndarray:
    """Returns a ramp with a disc, a square, a ring and stripes, for edges at every angle."""
    y, x = np.mgrid[:side, :side] / side
    image = 0.25 + 0.3 * x
    image[np.hypot(x - 0.3, y - 0.3) < 0.2] = 0.95
    image[(abs(x - 0.74) < 0.15) & (abs(y - 0.28) < 0.15)] = 0.05
    image[abs(np.hypot(x - 0.72, y - 0.73) - 0.15) < 0.035] = 1
    image[(abs(x - 0.28) < 0.2) & (abs(y - 0.75) < 0.16) & ((x + y) * 16 % 2 < 1)] = 0.85
    return image


def read_picture(data: bytes) -> np.ndarray:
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP", "BMP", "GIF")) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            grey = ImageOps.exif_transpose(image).convert("F")
            return np.asarray(ImageOps.contain(grey, (_SIDE, _SIDE)), float)
    except Image.DecompressionBombError:
        raise ConvlabError(f"a picture is limited to {_MOST_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise ConvlabError("the file is not a PNG, JPEG, WebP, BMP or GIF picture") from None


@view("picture", "Picture", "explore")
def picture(params: PictureParams, lab: Lab) -> Html:
    return draw_picture(lab.row(params.sweep).case, params, None)


def draw_picture(case: Case, params: PictureParams, image: np.ndarray | None) -> Html:
    if case.rank != 2 or case.operator.windows == "tiled":
        raise ConvlabError("a picture goes through a 2-D convolution or pooling")
    if image is None:
        image = _test_picture(
            _SIDE // 4 if case.operator.windows == "transposed" else _SIDE * 3 // 5
        )
    weight = FILTERS[params.filter]
    kernel = {"kernel": weight.shape} if case.operator.has_weight else {}
    case = case.one_plane(slice(None), size=image.shape, bias=False, **kernel)
    reach = max(a.span + abs(a.before) + abs(a.after) for a in case.axes)
    if max(*case.output_size, reach) > 4 * _SIDE:
        raise ConvlabError("this case makes the picture too large to draw")
    tensors = {"x": image[None, None], "weight": weight[None, None]}
    output = reference.assembled(case, "forward", tensors)[0, 0]
    output[~np.isfinite(output)] = image.min()
    planes = [
        {"values": packed(p), "shape": p.shape, "low": float(p.min()), "high": float(p.max())}
        for p in (image, output)
    ]
    panels = [
        canvas_panel(name, tag("small", shape_text(p.shape)))
        for name, p in (("input", image), ("output", output))
    ]
    if case.operator.has_weight:
        rows = [tag("tr", [tag("td.weight", f"{w:.2g}") for w in row]) for row in weight]
        matrix = tag("div.scroll", tag("table.matrix", rows))
        panels.insert(1, tag("div", tag("div.caption", params.filter), matrix))
    note = tag("p.note", "Each picture is scaled from its own darkest to its own brightest value.")
    return page(tag("div.grid", panels), note, script="picture", data={"planes": planes})
