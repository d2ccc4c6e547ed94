"""Works out the shapes of an ONNX model's tensors, by inference and from what the file holds."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

from convlab.formats.imports import Import
from convlab.formats.onnx_graph import (
    import_domain,
    is_standard,
    nested_graphs,
    nested_nodes,
    subgraphs,
    type_name,
)
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, shown

_NOT_INFERRED = "convlab.not_inferred"
"""A domain that shape inference does not know, so that it keeps the shapes declared for its nodes."""
_MOST_KEPT_VALUES = 1024


class Tensor(NamedTuple):
    shape: Shape
    elem_type: int


class Shapes:
    """The tensors of a flattened model whose shapes are fully known. It changes the model."""

    def __init__(self, model: Any, sizes: Mapping[str, int], result: Import) -> None:
        self._model, self._result = model, result
        self._graphs = nested_graphs(model.graph)
        self._makers = {name: n for n in nested_nodes(model.graph) for name in n.output if name}
        self._owners = {name: g for g in self._graphs for n in g.node for name in n.output}
        self._order = {name: place for place, name in enumerate(self._makers)}
        self._known: dict[str, Tensor] = {}
        # For each tensor whose shape was sought in vain, the type of the node that lost it.
        self._lost_at: dict[str, str] = {}
        _set_symbolic_sizes(model.graph, sizes, result)
        # Stored shapes may be out of date, so they count only where inference finds none.
        self._stored = _declared_tensors(self._graphs)
        for graph in self._graphs:
            del graph.value_info[:]
            for value in graph.output:
                if value.type.HasField("tensor_type"):
                    value.type.tensor_type.ClearField("shape")
            for tensor in graph.initializer:
                # Inference copies the model, and needs no weights.
                if prod(tensor.dims) > _MOST_KEPT_VALUES:
                    tensor.ClearField("raw_data")
        self._infer()

    def get(self, name: str) -> Tensor | None:
        """Returns a tensor, with the help of stored shapes if inference stops before it."""
        while name not in self._known:
            usable = [n for n in self._first_unknown(name) if n in self._stored]
            if not usable:
                if sources := self._unknown_sources(name):
                    first = self._lost_at.get(sources[0]) or type_name(self._makers[sources[0]])
                    self._lost_at[name] = first
                return None
            # Inference never passes a custom operator, so one run may as well serve them all.
            custom = [n for n, node in self._makers.items() if not is_standard(node)]
            usable += [n for n in custom if n in self._stored and n not in self._known]
            for output in dict.fromkeys(usable):
                maker = type_name(self._makers[output])
                self._result.remark(f"The shape after {maker} is taken as the file holds it.")
                self._declare(output, self._stored.pop(output))
            self._infer()
        return self._known[name]

    def require(self, name: str, role: str) -> Tensor:
        """Returns a node's tensor, or raises an error that says where its shape was lost."""
        if not name:
            raise ConvlabError(f"it has no {role}")
        if tensor := self.get(name):
            return tensor
        cause = "the file does not hold it"
        if name in self._lost_at:
            cause = f"the shape after {self._lost_at[name]} is neither inferred nor in the file"
        raise ConvlabError(f"the shape of its {role} is unknown: {cause}")

    def correct(self, node: Any, shape: Shape) -> None:
        """Sets the shape of a node's outputs, if inference found another."""
        outputs = {name: self._known[name] for name in node.output if name in self._known}
        if any(tensor.shape != shape for tensor in outputs.values()):
            node.domain = _NOT_INFERRED
            import_domain(self._model, _NOT_INFERRED)
            for name, tensor in outputs.items():
                self._declare(name, tensor._replace(shape=shape))
            self._infer()

    def constant(self, name: str) -> list[Any] | None:
        """Returns the values of a small initializer or Constant, unless they are in another file."""
        from onnx.numpy_helper import to_array

        tensors = [t for graph in self._graphs for t in graph.initializer if t.name == name]
        if (maker := self._makers.get(name)) and maker.op_type == "Constant":
            if numbers := [number for attribute in maker.attribute for number in attribute.ints]:
                return numbers
            tensors = [attribute.t for attribute in maker.attribute if attribute.HasField("t")]
        if not tensors or tensors[0].data_location or prod(tensors[0].dims) > _MOST_KEPT_VALUES:
            return None
        try:
            return to_array(tensors[0]).ravel().tolist()
        except (ValueError, TypeError, KeyError):
            raise ConvlabError(f"the values of its constant {shown(name)} are damaged") from None

    def _unknown_inputs(self, name: str) -> list[str]:
        """Returns the unknown tensors from which the node that makes this one computes it."""
        if (maker := self._makers.get(name)) is None or name in self._lost_at:
            return []
        results = [value.name for graph in subgraphs(maker) for value in graph.output]
        return [
            source for source in (*maker.input, *results) if source and source not in self._known
        ]

    def _unknown_sources(self, name: str) -> list[str]:
        """Returns an unknown tensor and the unknown ones that lead to it, the earliest first."""
        found, waiting = {name}, [name]
        while waiting:
            new = set(self._unknown_inputs(waiting.pop())) - found
            found |= new
            waiting += new
        return sorted(found & self._order.keys(), key=self._order.__getitem__)

    def _first_unknown(self, name: str) -> list[str]:
        """Returns the tensors on the way to `name` that no other stored shape could help to infer."""
        first, helped = [], set()
        for source in self._unknown_sources(name):
            is_helped = any(n in helped for n in self._unknown_inputs(source))
            if not is_helped:
                first.append(source)
            if is_helped or source in self._stored:
                helped.add(source)
        return first

    def _declare(self, name: str, tensor: Tensor) -> None:
        from onnx.helper import make_tensor_type_proto

        graph = self._owners[name]
        values = [value for value in (*graph.value_info, *graph.output) if value.name == name]
        for value in values or [graph.value_info.add(name=name)]:
            value.type.CopyFrom(make_tensor_type_proto(tensor.elem_type, tensor.shape))

    def _infer(self) -> None:
        from onnx.checker import ValidationError
        from onnx.shape_inference import InferenceError, infer_shapes

        try:
            graphs = nested_graphs(infer_shapes(self._model, data_prop=True).graph)
        except (InferenceError, ValidationError, RuntimeError, ValueError) as error:
            raise ConvlabError(f"cannot read the ONNX model: {str(error).strip()[:200]}") from None
        self._known = _declared_tensors(graphs)
        for graph in graphs:
            self._known |= {t.name: Tensor(tuple(t.dims), t.data_type) for t in graph.initializer}


def _declared_tensors(graphs: list[Any]) -> dict[str, Tensor]:
    """Returns the tensors that the graphs declare with a number for every size."""
    tensors = {}
    for graph in graphs:
        for value in (*graph.input, *graph.value_info, *graph.output):
            kind = value.type.tensor_type
            shape = tuple(dim.dim_value for dim in kind.shape.dim)
            if kind.HasField("shape") and all(size > 0 for size in shape):
                tensors[value.name] = Tensor(shape, kind.elem_type)
    return tensors


def _set_symbolic_sizes(graph: Any, sizes: Mapping[str, int], result: Import) -> None:
    """Replaces the symbolic sizes of the model's inputs by numbers, wherever they are declared."""
    weights = {tensor.name for tensor in graph.initializer}
    symbolic = [
        (dim.dim_param or f"{value.name}.{place}", place, dim)
        for value in graph.input
        for place, dim in enumerate(value.type.tensor_type.shape.dim)
        if value.name not in weights and dim.dim_value <= 0
    ]
    if unknown := sizes.keys() - {name for name, _, _ in symbolic}:
        raise ConvlabError(f"the model has no symbolic size {shown(min(unknown))}")
    if missing := {name: None for name, place, _ in symbolic if place and name not in sizes}:
        wanted = ",".join(f"{name}=N" for name in missing)
        raise ConvlabError(
            f"the model's input has symbolic sizes: give them, as in --sizes {wanted}"
        )
    numbers = {name: sizes.get(name, 1) for name, _, _ in symbolic}
    if numbers.keys() - sizes.keys():
        result.remark("A symbolic batch is taken as 1.")
    for name, _, dim in symbolic:
        dim.dim_value = numbers[name]
    for nested in nested_graphs(graph):
        for value in (*nested.input, *nested.value_info, *nested.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param in numbers:
                    dim.dim_value = numbers[dim.dim_param]
