"""Reads and writes oneDNN's zero points and scales, as benchdnn takes them and its logs print them."""

import re
from typing import Any

from convlab.problem.row import Row
from convlab.problem.support import zero_points

_SETTINGS = {"src": "zero_point", "dst": "out_zero_point", "wei": "weight_zero_point"}
_ARGUMENT = re.compile(r"(src|dst|wei)0?:([\w:.*-]*?)(?=\+|_(?:src|dst|wei)|['\"]|$)")
# benchdnn gives a policy, and a log gives a mask of the axes along which the value varies.
_ONE_VALUE = ("common", "host_scalar", "0")


def read(points: str, scales: str, output_scales: str, is_log: bool) -> dict[str, Any]:
    """Returns the settings that the three attributes give, where they differ from none at all."""
    values: dict[str, Any] = {}
    for argument, text in _ARGUMENT.findall(points):
        words = text.replace("*", "").split(":")
        if len(words) == 1 and not is_log:
            words = ["common", *words]
        # A value that is given at run time, or for each channel, is not in the line.
        is_stated = words[0] in _ONE_VALUE and re.fullmatch(r"-?[0-9]{1,3}", "".join(words[1:2]))
        values[_SETTINGS[argument]] = int(words[1]) if is_stated else "auto"
    policies = [text for argument, text in _ARGUMENT.findall(scales) if argument == "wei"] + [
        output_scales
    ]
    if any(policy.partition(":")[0] not in (*_ONE_VALUE, "", "none") for policy in policies):
        values["weight_scales"] = "per_channel"
    return values


def write(row: Row) -> str:
    """Returns benchdnn's options for a quantized convolution, each after a space."""
    zeros = zero_points(row.case, row.settings)
    points = {"src": zeros.x, "wei": zeros.weight, "dst": zeros.out}
    text = "+".join(f"{argument}:common:{value}" for argument, value in points.items() if value)
    is_per_channel = row.settings.weight_scales == "per_channel" and not row.settings.has_raw_sums
    return (f" --attr-zero-points={text}" if text else "") + (
        " --attr-scales=wei:per_oc" if is_per_channel else ""
    )
