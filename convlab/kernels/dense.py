"""Tells the tensors whose values can be read from those that cannot. It needs no torch."""

from typing import Any


def unreadable_form(tensor: Any) -> str | None:
    """Names what a torch tensor is, such as `meta` or `sparse_coo`, if it is not a dense one."""
    for form in ("meta", "nested", "quantized"):
        if getattr(tensor, f"is_{form}", False):
            return form
    layout = str(getattr(tensor, "layout", "strided")).removeprefix("torch.").lstrip("_")
    return None if layout == "strided" else layout
