"""A case as ONNX nodes, described without importing onnx."""

from dataclasses import dataclass, field
from typing import Any

from convlab.problem.case import Case
from convlab.text.errors import ImpossibleError

OPSET = 22
_AUTO_PADS = {"valid": "VALID", "same": "SAME_UPPER", "same_lower": "SAME_LOWER"}
_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@dataclass(frozen=True)
class Node:
    """It reads the node before it, then `tensors` of the case, then `constants`."""

    op: str
    attributes: dict[str, Any] = field(default_factory=dict)
    tensors: tuple[str, ...] = ()
    constants: tuple[Any, ...] = ()


def auto_pad(case: Case) -> str | None:
    """The `auto_pad` that says this case's padding, if one does."""
    if case.pad_mode != "zeros" or case.ceil or case.out_size:
        return None
    for name, word in _AUTO_PADS.items():
        try:
            if case.replace(padding=name) == case:
                return word
        except ImpossibleError:
            continue
    return None


def _begins_then_ends(pairs: list[tuple[int, int]]) -> list[int]:
    return [before for before, _ in pairs] + [after for _, after in pairs]


def _pad(pairs: list[tuple[int, int]], mode: str = "zeros") -> list[Node]:
    """A Pad node, which crops where its numbers are negative."""
    pads = _begins_then_ends([(0, 0), (0, 0), *pairs])
    return [Node("Pad", {"mode": _PAD_MODES[mode]}, constants=(pads,))] if any(pads) else []


def nodes(case: Case, auto: str | None = None) -> list[Node]:
    """Raises NotImplementedError where ONNX has no such operator."""
    kind = "Max" if case.is_max else "Average"
    if case.op == "winograd_output":
        raise NotImplementedError("ONNX has no Winograd output transform")
    if case.out_size and max(case.out_size) == 1:
        return [Node(f"Global{kind}Pool")]
    if any(axis.adaptive for axis in case.axes):
        raise NotImplementedError("ONNX has no adaptive pooling with uneven windows")

    grown = [(max(before, 0), max(after, 0)) for before, after in case.padding]
    cropped = [(min(before, 0), min(after, 0)) for before, after in case.padding]
    window: dict[str, Any] = {
        "kernel_shape": [axis.kernel for axis in case.axes],
        "strides": [axis.stride for axis in case.axes],
        "dilations": list(case.dilation),
    }
    tensors = ("weight", "bias") if case.bias else ("weight",)
    if case.op == "conv_transpose":
        window |= {"group": case.groups, "output_padding": list(case.output_padding)}
        if auto:
            return [Node("ConvTranspose", window | {"auto_pad": auto}, tensors)]
        window["pads"] = _begins_then_ends(grown)
        extended = _pad([(-before, -after) for before, after in cropped])
        if not (extended and case.bias):
            return [Node("ConvTranspose", window, tensors), *extended]
        # The bias reaches the added border too, so it is added last.
        return [Node("ConvTranspose", window, ("weight",)), *extended, Node("Add", {}, ("offset",))]

    if any(not axis.kept for axis in case.axes):
        raise NotImplementedError("ONNX cannot crop away the whole input")
    chain = _pad(cropped)
    if case.pad_mode == "zeros":
        window |= {"auto_pad": auto} if auto else {"pads": _begins_then_ends(grown)}
    else:
        chain += _pad(grown, case.pad_mode)
    if case.op == "conv":
        activation = {
            "none": [],
            "relu": [Node("Relu")],
            "relu6": [Node("Clip", constants=(0.0, 6.0))],
        }[case.activation]
        return [*chain, Node("Conv", window | {"group": case.groups}, tensors), *activation]
    if case.indices and chain:
        raise NotImplementedError("after a crop, ONNX's indices count from the cropped input")
    window["ceil_mode"] = int(case.ceil)
    if case.is_average:
        window["count_include_pad"] = int(case.count_pad)
    return [*chain, Node(f"{kind}Pool", window)]


def model(case: Case, chain: list[Node], arrays: dict[str, Any]) -> Any:
    """A ModelProto with input `x`. `arrays` gives its type, and the weight and bias to hold."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    dtype = arrays["x"].dtype
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    if case.bias:
        arrays = arrays | {"offset": arrays["bias"].reshape(-1, *(1,) * case.rank)}
    held: dict[str, Any] = {}
    made, last = [], "x"
    for place, node in enumerate(chain):
        own = {name: arrays[name] for name in node.tensors}
        for number, value in enumerate(node.constants):
            own[f"c{place}_{number}"] = np.array(
                value, dtype if isinstance(value, float) else "int64"
            )
        names = [f"y{place}", *["indices"] * (case.indices and node.op == "MaxPool")]
        made.append(helper.make_node(node.op, [last, *own], names, **node.attributes))
        held |= own
        last = names[0]
    free = [None] * (case.rank + 2)
    outputs = [helper.make_tensor_value_info(last, kind, free)]
    if case.indices:
        outputs.append(helper.make_tensor_value_info("indices", TensorProto.INT64, free))
    graph = helper.make_graph(
        made,
        case.op,
        [helper.make_tensor_value_info("x", kind, case.input_shape)],
        outputs,
        [numpy_helper.from_array(array, name) for name, array in held.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
