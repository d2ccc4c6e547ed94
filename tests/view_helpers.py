import html
import io
import re

import numpy as np

from convlab.views.lab import python_lab
from convlab.views.registry import find
from convlab.views.uploads import Upload


def visible_text(picture):
    """Returns the words of an HTML view, or a figure's titles, tick labels and legend."""
    if hasattr(picture, "body"):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", picture.body)).split())
    axes = picture.layout.xaxis, picture.layout.yaxis
    words = [word for axis in axes for word in (axis.title.text, *(axis.ticktext or ()))]
    words += [picture.layout.title.text, *(trace.name for trace in picture.data)]
    return " ".join(filter(None, words))


def upload_view(name, sweep, arrays, **params):
    """Draws a view of uploaded tensors."""
    np.savez(file := io.BytesIO(), **arrays)
    token = python_lab().resources.uploads.add("", Upload("mine.npz", file.getvalue()))
    return find(name).draw({"sweep": sweep, "upload": token, **params}, python_lab())
