"""Cuts an ONNX model into segments, each of which computes one tensor from some that come before.

A quantized or converted model holds one value in several forms, joined by nodes that only convert
it. A segment takes and gives real values, and does those conversions itself.
"""

import copy
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from convlab.formats.onnx_graph import nested_nodes, subgraphs

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_PAIR = ("QuantizeLinear", "DequantizeLinear")
# Where a node with integer output has that output's scale. Its zero point comes next.
_OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7}
_OUTPUT_SCALE |= {f"QLinear{name}": 6 for name in ("Conv", "MatMul", "Add", "Mul")}
_OUTPUT_SCALE |= {
    f"QLinear{name}": 3
    for name in ("AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu", "Softmax")
}


class Scaling(NamedTuple):
    """The scale and the zero point of an integer tensor."""

    scale: np.ndarray
    zero_point: np.ndarray

    def real(self, integers: np.ndarray) -> np.ndarray:
        return (integers.astype(np.float32) - self.zero_point) * self.scale.astype(np.float32)

    def integers(self, real: np.ndarray) -> np.ndarray:
        limits = np.iinfo(self.zero_point.dtype)
        steps = np.rint(np.nan_to_num(real.astype(np.float32)) / self.scale.astype(np.float32))
        return (steps + self.zero_point).clip(limits.min, limits.max).astype(limits.dtype)


def attributes_of(node: Any) -> dict[str, Any]:
    values = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    return {
        name: v.decode(errors="replace") if type(v) is bytes else v for name, v in values.items()
    }


def sources_of(node: Any) -> list[str]:
    """Names the tensors that a node reads, with those that its subgraphs take from outside."""
    inner = [name for graph in subgraphs(node) for one in nested_nodes(graph) for name in one.input]
    return [name for name in (*node.input, *inner) if name]


def sort_nodes(graph: Any) -> None:
    """Puts each node after those that it reads. ONNX Runtime's float16 converter leaves casts last."""
    nodes = list(graph.node)
    makers = {name: place for place, node in enumerate(nodes) for name in node.output}
    earlier = [{makers[name] for name in sources_of(node) if name in makers} for node in nodes]
    sorter = TopologicalSorter(dict(enumerate(earlier)))
    sorter.prepare()
    ready, order = list[int](), []
    while sorter.is_active():
        # The model's own order is kept wherever it can be.
        ready = sorted([*ready, *sorter.get_ready()], reverse=True)
        order.append(ready.pop())
        sorter.done(order[-1])
    if order != sorted(order):
        ordered = [copy.copy(nodes[place]) for place in order]
        graph.ClearField("node")
        graph.node.extend(ordered)


class Graph:
    def __init__(self, model: Any, types: Mapping[str, int]) -> None:
        """`types` has the element type of each tensor for which that is known."""
        self.model, self.types, graph = model, types, model.graph
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [value.name for value in graph.input if value.name not in self.initializers]
        self.outputs = [value.name for value in graph.output]
        self.nodes = list(graph.node)
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[Any]] = {}
        self.varying = dict.fromkeys(self.inputs)
        """The tensors that depend on the input, in the order in which they are computed."""
        for node in self.nodes:
            for name in (sources := sources_of(node)):
                self.readers.setdefault(name, []).append(node)
            if any(name in self.varying for name in sources):
                self.varying |= dict.fromkeys(filter(None, node.output))

    @cached_property
    def is_quantized(self) -> bool:
        return any(
            node.op_type in _PAIR
            or node.op_type.endswith("Integer")
            or node.op_type in _OUTPUT_SCALE
            for node in self.nodes
        )

    def converts(self, node: Any) -> bool:
        """Says whether a node gives its input in another form."""
        if node.op_type == "Cast":
            return all(
                self.types.get(name) in FLOAT_TYPES for name in (node.input[0], node.output[0])
            )
        return (
            node.op_type in _PAIR
            and self.scaling(node.output[0] if node.op_type == _PAIR[0] else node.input[0])
            is not None
        )

    def first_form(self, name: str) -> str:
        while (node := self.makers.get(name)) and self.converts(node):
            name = node.input[0]
        return name

    def last_form(self, name: str) -> str:
        """Follows a value through the conversions that all of its readers see."""
        while (
            name not in self.outputs
            and (readers := self.readers.get(name))
            and all(map(self.converts, readers))
        ):
            name = readers[0].output[0]
        return name

    def constant(self, name: str) -> np.ndarray | None:
        node = self.makers.get(name)
        if node and node.op_type == "Constant" and node.attribute[0].HasField("t"):
            return numpy_helper.to_array(node.attribute[0].t)
        return numpy_helper.to_array(self.initializers[name]) if name in self.initializers else None

    def scaling_names(self, name: str) -> list[str] | None:
        """Names the scale and any zero point of an integer tensor."""
        for reader in self.readers.get(name, ()):
            if reader.op_type == "DequantizeLinear" and reader.input[0] == name:
                return list(reader.input[1:3])
        if (node := self.makers.get(name)) is None:
            return None
        if (place := _OUTPUT_SCALE.get(node.op_type)) is not None:
            return list(node.input[place : place + 2]) or None
        # A node such as MaxPool or Reshape passes integers on as they are.
        passes_on = (
            node.op_type not in (*_PAIR, "Shape", "Cast") and node.input and name == node.output[0]
        )
        return (
            self.scaling_names(node.input[0])
            if passes_on and not node.op_type.endswith("Integer")
            else None
        )

    def scaling(self, name: str) -> Scaling | None:
        """Returns the one scale and zero point of an integer tensor, if they are constants."""
        scale, zero, *_ = [*(self.scaling_names(name) or []), "", ""]
        kind = helper.tensor_dtype_to_np_dtype(self.types.get(name) or TensorProto.UINT8)
        values = self.constant(scale), self.constant(zero) if zero else np.zeros((), kind)
        if (
            values[0] is None
            or values[1] is None
            or values[0].size != 1
            or values[1].dtype.kind not in "iu"
        ):
            return None
        return Scaling(values[0].reshape(()), values[1].reshape(()))

    def needed_for(
        self, results: Collection[str], given: Collection[str]
    ) -> tuple[list[Any], list[str]]:
        """Returns the nodes, in order, that compute some tensors, and those of `given` that they read."""
        reached, waiting = set[str](), list(results)
        while waiting:
            if (name := waiting.pop()) not in reached:
                reached.add(name)
                waiting += (
                    sources_of(self.makers[name])
                    if name in self.makers and name not in given
                    else []
                )
        computed = reached.difference(given)
        nodes = [node for node in self.nodes if not computed.isdisjoint(node.output)]
        return nodes, [name for name in given if name in reached]

    def segment(self, nodes: list[Any], feeds: Mapping[str, np.ndarray], results: list[str]) -> Any:
        """Returns a model of some nodes, for inputs of the types and shapes of `feeds`."""
        read = {name for node in nodes for name in sources_of(node)}.union(results)
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        constants = [tensor for name, tensor in self.initializers.items() if name in read]
        graph = helper.make_graph(nodes, "segment", inputs, outputs, constants)
        # From version 4 on, an initializer need not be an input too.
        return helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=max(self.model.ir_version, 4)
        )


def counterparts(original: Graph, narrow: Graph) -> dict[str, str]:
    """Maps the original's tensors to the first forms of the same values in a converted model.

    Quantizers and converters keep a tensor's name for one of its forms, or add `_quantized` to it.
    """
    found: dict[str, str] = {}
    for name in original.varying:
        if (first := _form_of(narrow, name)) and first not in found.values():
            found[_after_dropped_clamp(original, narrow, name)] = first
    return {name: found[name] for name in original.varying if name in found}


def _form_of(narrow: Graph, name: str) -> str | None:
    forms = (one for one in (name, f"{name}_quantized") if one in narrow.varying)
    return next(map(narrow.first_form, forms), None)


def _after_dropped_clamp(original: Graph, narrow: Graph, name: str) -> str:
    """A quantizer drops a Relu or a Clip, and gives the tensor before it the range of the one after."""
    readers = original.readers.get(name, [])
    if len(readers) != 1 or readers[0].op_type not in ("Relu", "Clip") or name in original.outputs:
        return name
    after = str(readers[0].output[0])
    is_dropped = narrow.is_quantized and _form_of(narrow, after) in (None, _form_of(narrow, name))
    return after if is_dropped else name


def _tensors(message: Any) -> Iterator[Any]:
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from [part] if isinstance(part, TensorProto) else _tensors(part)


def has_external_data(model: Any) -> bool:
    return any(tensor.data_location or tensor.external_data for tensor in _tensors(model))


def retyped(model: Any, dtype: type, rounding: Any = None) -> Any:
    """Puts all of a segment's floating-point constants and casts into one type, after any `rounding`."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for tensor in _tensors(model):
        if tensor.data_type in FLOAT_TYPES and (rounding or tensor.data_type != kind):
            values: np.ndarray = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(
                numpy_helper.from_array(rounding(values) if rounding else values, tensor.name)
            )
    for node in nested_nodes(model.graph):
        for attribute in node.attribute if node.op_type == "Cast" else ():
            if attribute.name == "to" and attribute.i in FLOAT_TYPES:
                attribute.i = kind
    return model
