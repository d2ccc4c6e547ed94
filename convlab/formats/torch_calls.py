"""Converts a call of one of torch's convolution or pooling functions to a case's fields."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from convlab.problem.case import Case
from convlab.text.errors import ConvlabError

FUNCTION = re.compile(
    r"_?(conv|conv_transpose|(?:adaptive_)?(?:max|avg)_pool|lp_pool)([123])d(_with_indices)?"
)
ARGUMENTS = {
    "conv": "weight bias stride padding dilation groups",
    "conv_transpose": "weight bias stride padding output_padding groups dilation",
    "max_pool": "kernel_size stride padding dilation ceil_mode return_indices",
    "avg_pool": "kernel_size stride padding ceil_mode count_include_pad divisor_override",
    "lp_pool": "norm_type kernel_size stride ceil_mode",
    "adaptive_avg_pool": "output_size",
    "adaptive_max_pool": "output_size return_indices",
}
"""Each function's parameters after the input, in order."""
TORCH_NAMES = {
    "in_channels": "channels",
    "kernel_size": "kernel",
    "output_size": "out_size",
    "padding_mode": "pad_mode",
    "norm_type": "lp_order",
    "ceil_mode": "ceil",
    "count_include_pad": "count_pad",
    "return_indices": "indices",
}


def call_fields(op: str, shape: tuple[int, ...], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a case's fields from the batched input's shape and the other arguments by name."""
    if given.get("divisor_override") is not None:
        raise ConvlabError("convlab has no divisor_override")
    fields = {
        TORCH_NAMES.get(n, n): v[0] if isinstance(v, list | tuple) and len(v) == 1 else v
        for n, v in given.items()
        if n != "divisor_override"
    }
    if "kernel_size" in ARGUMENTS[op]:
        fields["stride"] = fields.get("stride") or fields.get("kernel")
    if op.startswith("adaptive"):
        wanted = fields.get("out_size")
        if isinstance(wanted, list | tuple) and len(wanted) == len(shape) - 2:
            sizes = zip(wanted, shape[2:], strict=True)
            fields["out_size"] = [size if out is None else out for out, size in sizes]
    fields |= {"op": op, "batch": shape[0], "channels": shape[1], "size": shape[2:]}
    if op == "lp_pool":
        case = Case(**fields)
        if case.operator.degree(case) % 2:
            raise ConvlabError(
                "torch's Lp pooling takes no absolute value, so at an odd order it is not lp_pool"
            )
        if any(axis.overhang > 0 for axis in case.axes):
            raise ConvlabError(
                "torch's Lp pooling scales up a window that ceil_mode cuts short, and lp_pool does not"
            )
    return fields


def read_call(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the fields and the tensors of a call of a function whose name matches `FUNCTION`."""
    match = FUNCTION.fullmatch(name)
    assert match
    op, rank, with_indices = match.groups()
    given = dict(zip(("input", *ARGUMENTS[op].split()), args, strict=False)) | dict(kwargs)
    tensors = {
        "x": given.pop("input"),
        "weight": given.pop("weight", None),
        "bias": given.get("bias"),
    }
    given |= {"bias": tensors["bias"] is not None} | (
        {"return_indices": True} if with_indices else {}
    )
    fields = call_fields(op, (1, *tensors["x"].shape)[-int(rank) - 2 :], given)
    if (weight := tensors["weight"]) is not None:
        filters = weight.shape[0] if op == "conv" else weight.shape[1] * fields.get("groups", 1)
        fields |= {"kernel": tuple(weight.shape[2:]), "out_channels": filters}
    return fields, {name: tensor for name, tensor in tensors.items() if tensor is not None}
