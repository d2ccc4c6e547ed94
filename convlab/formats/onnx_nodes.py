"""Describes a case as a chain of ONNX nodes. Only `model` imports onnx."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from convlab.formats.code import ExportError, activation_for, writer_for
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ImpossibleError

OPSET = 22
_AUTO_PADS = {"valid": "VALID", "same": "SAME_UPPER", "same_lower": "SAME_LOWER"}
PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
"""The names that ONNX and NumPy give the padding modes."""


class Node(NamedTuple):
    """A node whose inputs are the previous node's output, then `tensors`, then `constants`."""

    op: str
    attributes: dict[str, Any]
    tensors: tuple[str, ...] = ()
    constants: tuple[Any, ...] = ()
    gates: bool = False
    """Whether it also takes the previous node's input."""


def auto_pad(case: Case) -> str | None:
    """Returns the `auto_pad` value that gives the case's padding, or None."""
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
    """Returns a Pad node if one is needed. Negative numbers crop."""
    pads = _begins_then_ends([(0, 0), (0, 0), *pairs])
    return [Node("Pad", {"mode": PAD_MODES[mode]}, constants=(pads,))] if any(pads) else []


def _window(case: Case, auto: str | None) -> dict[str, Any]:
    """Returns a node's attributes for its windows. Negative padding is left to a Pad node."""
    window: dict[str, Any] = {
        "kernel_shape": [axis.kernel for axis in case.axes],
        "strides": [axis.stride for axis in case.axes],
        "dilations": list(case.dilation),
    }
    if case.operator.windows == "transposed":
        window |= {"group": case.groups, "output_padding": list(case.output_padding)}
    if case.pad_mode != "zeros":
        return window
    return window | ({"auto_pad": auto} if auto else {"pads": _begins_then_ends(_sides(case, max))})


def _sides(case: Case, pick: Callable[[int, int], int]) -> list[tuple[int, int]]:
    """Returns the part of the padding that adds elements with `max`, or that crops with `min`."""
    return [(pick(before, 0), pick(after, 0)) for before, after in case.padding]


def _crop(case: Case) -> list[Node]:
    if any(not axis.kept for axis in case.axes):
        raise ExportError("ONNX cannot crop away the whole input")
    return _pad(_sides(case, min))


def _with_addends(case: Case, convolution: Node, after: list[Node]) -> list[Node]:
    """Returns a convolution, the nodes `after` it, and then its scale, bias and residual."""
    after = [*after, Node("Mul", {}, ("scale",))] if case.channel_scale else after
    # The convolution adds the bias itself only if nothing comes between them.
    own = ("weight", "bias") if case.bias and not after else ("weight",)
    added = ["offset"] if case.bias and after else []
    added += ["residual"] if case.residual else []
    return [
        convolution._replace(tensors=own),
        *after,
        *(Node("Add", {}, (name,)) for name in added),
    ]


def tensor_shapes(case: Case) -> dict[str, Shape]:
    """Returns the shapes that nodes take tensors in. `offset` is the bias, shaped to broadcast."""
    return case.tensor_shapes() | dict.fromkeys(
        ("offset", "scale"), (case.out_channels, *(1,) * case.rank)
    )


def _conv(case: Case, auto: str | None) -> list[Node]:
    padding = [] if case.pad_mode == "zeros" else _pad(_sides(case, max), case.pad_mode)
    conv = Node("Conv", _window(case, auto) | {"group": case.groups})
    return [*_crop(case), *padding, *_with_addends(case, conv, [])]


def _conv_transpose(case: Case, auto: str | None) -> list[Node]:
    sides = zip(case.output_size, _sides(case, min), strict=True)
    if not auto and any(size + sum(pair) < 1 for size, pair in sides):
        raise ExportError("ONNX cannot crop away the whole output")
    window = _window(case, auto)
    extended = [] if auto else _pad([(-before, -after) for before, after in _sides(case, min)])
    return _with_addends(case, Node("ConvTranspose", window), extended)


def _pool(name: str, case: Case, auto: str | None, **attributes: int) -> list[Node]:
    if case.out_size and max(case.out_size) == 1 and not case.indices:
        return [Node(f"Global{name}", {})]
    if any(axis.adaptive for axis in case.axes):
        raise ExportError("ONNX has no adaptive pooling with uneven windows")
    if (crop := _crop(case)) and case.indices:
        raise ExportError("after a crop, ONNX's indices count from the cropped input")
    return [*crop, Node(name, _window(case, auto) | {"ceil_mode": int(case.ceil)} | attributes)]


def _average(case: Case, auto: str | None) -> list[Node]:
    return _pool("AveragePool", case, auto, count_include_pad=int(case.count_pad))


_NODES: dict[str, Callable[[Case, str | None], list[Node]]] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    **dict.fromkeys(("max_pool", "adaptive_max_pool"), partial(_pool, "MaxPool")),
    **dict.fromkeys(("avg_pool", "adaptive_avg_pool"), _average),
    "lp_pool": lambda case, auto: _pool("LpPool", case, auto, p=case.operator.degree(case)),
}
_ACTIVATIONS: dict[str, list[Node]] = {
    "none": [],
    "relu": [Node("Relu", {})],
    "relu6": [Node("Clip", {}, (), (0.0, 6.0))],
    "gelu": [Node("Gelu", {})],
    "gelu_tanh": [Node("Gelu", {"approximate": "tanh"})],
    "silu": [Node("Sigmoid", {}), Node("Mul", {}, gates=True)],
    "hardswish": [Node("HardSwish", {})],
    "sigmoid": [Node("Sigmoid", {})],
    "tanh": [Node("Tanh", {})],
}


def nodes(case: Case, auto: str | None = None) -> list[Node]:
    """Returns a chain of nodes, with the padding as `auto_pad` if that is given."""
    activations = _ACTIVATIONS | {"leaky_relu": [Node("LeakyRelu", {"alpha": case.leaky_slope})]}
    return writer_for(_NODES, case, "ONNX")(case, auto) + activation_for(activations, case, "ONNX")


def connect(
    case: Case, chain: list[Node], names: list[str]
) -> Iterator[tuple[Node, list[str], list[str], dict[str, Any]]]:
    """Yields each node with its inputs, outputs and constants. `names` are the nodes' results."""
    for place, (node, source, name) in enumerate(zip(chain, ["x", *names], names, strict=False)):
        constants = {f"c{place}_{number}": value for number, value in enumerate(node.constants)}
        outputs = [name, "indices"] if case.indices and node.op == "MaxPool" else [name]
        gated = [names[place - 2]] if node.gates else []
        yield node, [source, *gated, *node.tensors, *constants], outputs, constants


def model(case: Case, chain: list[Node], arrays: dict[str, Any]) -> Any:
    """Returns a ModelProto whose inputs are `x` and any residual. Other `arrays` are initializers."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    dtype = arrays["x"].dtype
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    shapes, given = tensor_shapes(case), ("x", "residual") if case.residual else ("x",)
    arrays = arrays | {"offset": arrays.get("bias")}
    protos, tensors, names = [], [], [f"y{place}" for place in range(len(chain))]
    for node, inputs, outputs, constants in connect(case, chain, names):
        protos.append(helper.make_node(node.op, inputs, outputs, **node.attributes))
        tensors += [
            numpy_helper.from_array(arrays[name].reshape(shapes[name]), name)
            for name in node.tensors
            if name not in given
        ]
        for name, value in constants.items():
            array = np.array(value, dtype if isinstance(value, float) else "int64")
            tensors.append(numpy_helper.from_array(array, name))
    sources = [helper.make_tensor_value_info(name, kind, shapes[name]) for name in given]
    any_shape = [None] * (case.rank + 2)
    results = [helper.make_tensor_value_info(names[-1], kind, any_shape)]
    if case.indices:
        results.append(helper.make_tensor_value_info("indices", TensorProto.INT64, any_shape))
    graph = helper.make_graph(protos, case.op, sources, results, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
