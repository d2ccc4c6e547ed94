"""Reads oneDNN's problem descriptors, such as `mb1ic3oc8ih9kh3`, and prints them as benchdnn does."""

import re
from collections.abc import Mapping
from typing import Any

from convlab.problem.geometry import span
from convlab.text.errors import ConvlabError, shown
from convlab.text.values import whole

PAIR = r"(mb|g|[io]c|[iokspd][dhw])(-?[0-9]{1,12})_?"
PER_AXIS = ("size", "kernel", "stride", "dilation", "padding", "output_padding")


def read_descriptor(descriptor: str, driver: str) -> tuple[dict[str, Any], str]:
    """Returns the fields of a descriptor's case, and its name."""
    match = re.fullmatch(rf"_?((?:{PAIR})++)(?:n(?P<name>.*))?", descriptor)
    if not match:
        raise ConvlabError(f"{shown(descriptor)} is not a descriptor")
    keys = {key: int(value) for key, value in re.findall(PAIR, match[1])}
    used = "".join(axis for axis in "dhw" if any(key + axis in keys for key in "ioksp"))
    if used not in ("w", "h", "d", "hw", "dhw"):
        raise ConvlabError(f"{shown(descriptor)} must give the axes w, h, d, h and w, or all three")
    # An axis that is not given may have a dilation only if it repeats the first given axis's.
    for axis in set("dhw") - set(used):
        if keys.get(f"d{axis}") not in (None, keys.get(f"d{used[0]}", 0)):
            raise ConvlabError(f"{shown(descriptor)} gives d{axis}, but no i{axis}")
    required = ["ic", *(key + axis for axis in used for key in "ik")]
    for name in required if driver == "pool" else [*required, "oc"]:
        if name not in keys:
            raise ConvlabError(f"{shown(descriptor)} has no {name}")
    axes = []
    for axis in {"h": "hh", "d": "ddd"}.get(used, used):
        size, kernel, dilation = keys[f"i{axis}"], keys[f"k{axis}"], keys.get(f"d{axis}", 0) + 1
        stride = whole("stride", keys.get(f"s{axis}", 1))
        before, out, reach = keys.get(f"p{axis}"), keys.get(f"o{axis}"), span(kernel, dilation)
        # benchdnn's divisions round towards zero, as in C.
        if out is None:
            before = before or 0
            if driver == "deconv":
                out = (size - 1) * stride + reach - 2 * before
            else:
                out = int((size + 2 * before - reach) / stride) + 1
        windows, covered = (size, out) if driver == "deconv" else (out, size)
        total = (windows - 1) * stride + reach - covered
        if before is None:
            before = -(-total // 2) if total < 0 else total // 2
        after = total - before
        extra = before - after if driver == "deconv" and 0 < before - after < stride else 0
        axes.append((size, kernel, stride, dilation, (before, after + extra), extra))
    values: dict[str, Any] = dict(zip(PER_AXIS, zip(*axes, strict=True), strict=True))
    values |= {"batch": keys.get("mb", 2), "channels": keys["ic"]}
    if driver != "pool":
        op = "conv" if driver == "conv" else "conv_transpose"
        values |= {"op": op, "out_channels": keys["oc"], "groups": keys.get("g", 1) or 1}
    return values, (match["name"] or "").strip('"')


def canonical_descriptor(descriptor: str, values: Mapping[str, Any]) -> str:
    """Returns a descriptor as benchdnn prints it, given it as written and its case's fields."""
    numbers, named, name = descriptor.partition("n")
    axes = []
    for size, kernel, stride, dilation, pair, extra in zip(*map(values.get, PER_AXIS), strict=True):
        if values.get("op") == "conv_transpose":
            out = (size - 1) * stride + span(kernel, dilation) - sum(pair) + extra
        else:
            out = (size + sum(pair) - span(kernel, dilation)) // stride + 1
        axes.append(
            {"i": size, "o": out, "k": kernel, "s": stride, "p": pair[0], "d": dilation - 1}
        )
    printed = list(zip("dhw"[-len(axes) :], axes, strict=True))
    # A square or a cube is printed by its first axis alone.
    if all(axis == axes[0] for axis in axes):
        printed = printed[:1]

    def spatial(key: str, omitted: int | None = None) -> str:
        if all(axis[key] == omitted for axis in axes):
            return ""
        return "".join(f"{key}{letter}{axis[key]}" for letter, axis in printed)

    parts = [
        f"g{values['groups']}" if "g" in numbers and "groups" in values else "",
        f"mb{values['batch']}" if values["batch"] != 2 else "",
        f"ic{values['channels']}{spatial('i')}",
        f"oc{values['out_channels']}" if "out_channels" in values else "",
        *(spatial("o"), spatial("k"), spatial("s", 1), spatial("p"), spatial("d", 0)),
    ]
    return "".join(parts) + named + name
