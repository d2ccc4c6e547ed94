"""Reads oneDNN's logs under ONEDNN_VERBOSE, from version 1.1."""

import re
from typing import Any

from convlab.formats import onednn_quantization, post_ops
from convlab.formats.benchdnn import CHANNELS_LAST, POOLINGS, dtype_under_fpmath
from convlab.formats.benchdnn_descriptor import read_descriptor
from convlab.formats.imports import Import, distinct_lines
from convlab.problem.settings import QUANTIZED_DTYPES
from convlab.text.errors import ConvlabError
from convlab.text.values import choice

NAME = "a oneDNN log"

_DRIVERS = {
    "convolution": "conv",
    "deconvolution": "deconv",
    "pooling": "pool",
    "pooling_v2": "pool",
}
_DIRECTIONS = {
    **dict.fromkeys(("forward_training", "forward_inference"), "forward"),
    "backward_data": "backward_data",
    "backward_weights": "backward_weight",
}
_PREFIX = r"(?:onednn|dnnl|mkldnn)_verbose,(?:[\w.]+,){0,3}exec,(?:[\w:]+,)?"
# The group leaves out the last field, the time, which differs from call to call.
_CALL = re.compile(rf"{_PREFIX}(?=(?:{'|'.join(_DRIVERS)})(?:,|$))(.*(?=,)|)")
# A tensor's name, its type and its layout, as in src_f32::blocked:abcd:f0 and src:f32:a:blocked:abcd::f0.
_TENSOR = re.compile(r"(?:^| )(?:diff_)?(src|wei|bia|dst)[_:](\w+):\w*:\w*:(\w*)")
_POST_OPS = re.compile(r"attr-post-ops:(\S+)")
_QUANTIZATION = re.compile(r"attr-(zero-points|scales|oscale):(\S+)")
_FPMATH = re.compile(r"attr-fpmath(?:_mode)?:(\w+)")


def is_format(text: str) -> bool:
    return "dnn_verbose," in text or "dnnl_verbose," in text


def read(text: str, result: Import) -> None:
    for line, places in distinct_lines(text, _CALL, result).items():
        with result.at(places):
            result.add(_row_values(line.split(","), result), len(places))


def _row_values(fields: list[str], result: Import) -> dict[str, Any]:
    if len(fields) < 6:
        raise ConvlabError("the line is cut short")
    kind, _, direction, memory, *middle, descriptor = fields
    tensors = {name: (dtype, tag) for name, dtype, tag in reversed(_TENSOR.findall(memory))}
    if "src" not in tensors:
        raise ConvlabError("it names no data type, as logs from before oneDNN 1.1 do not")
    values, _ = read_descriptor(descriptor, _DRIVERS[kind])
    if _DRIVERS[kind] == "pool":
        algorithm = re.search(r"alg:(\w+)|$", " ".join(middle))
        values |= POOLINGS[choice("alg", algorithm and algorithm[1], POOLINGS)]
    else:
        values["bias"] = tensors.get("bia", ("undef",))[0] != "undef"
    direction = _DIRECTIONS[choice("the propagation kind", direction, _DIRECTIONS)]
    if _DRIVERS[kind] != "pool" and (post := _POST_OPS.search(" ".join(middle))):
        values |= post_ops.read(post[1], direction, result)
    elif any("post" in field for field in middle):
        result.remark("Post-ops are left out.")
    tag = tensors["src"][1]
    types = [tensors[name][0] for name in ("src", "wei", "dst") if name in tensors]
    values |= result.dtypes(direction, *([name for name in types if name != "undef"] or types))
    if _DRIVERS[kind] != "pool" and (mode := _FPMATH.search(" ".join(middle))):
        values["dtype"] = dtype_under_fpmath(values["dtype"], mode[1], result)
    if _DRIVERS[kind] != "pool" and values["dtype"] in QUANTIZED_DTYPES:
        attributes = dict(_QUANTIZATION.findall(" ".join(middle)))
        points, scales, output_scales = (
            attributes.get(n, "") for n in ("zero-points", "scales", "oscale")
        )
        values |= onednn_quantization.read(points, scales, output_scales, is_log=True)
    return values | {
        "layout": "channels_last" if tag in CHANNELS_LAST else "channels_first",
        "direction": direction,
    }
