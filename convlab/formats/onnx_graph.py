"""Rewrites an ONNX model so that it calls no function and each tensor has a name of its own."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

_OTHER_OPSET = "convlab.opset"
"""Starts the domain of a standard node that came from a function with an opset of its own."""


def subgraphs(node: Any) -> list[Any]:
    single = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return single + [graph for attribute in node.attribute for graph in attribute.graphs]


def nested_nodes(graph: Any) -> Iterator[Any]:
    """Yields a graph's or function's nodes in order, each followed by those of its subgraphs."""
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from nested_nodes(subgraph)


def nested_graphs(graph: Any) -> list[Any]:
    return [graph, *(subgraph for node in nested_nodes(graph) for subgraph in subgraphs(node))]


def is_standard(node: Any) -> bool:
    """Returns whether a node is one of ONNX's own operators, of whichever opset."""
    return not node.domain or node.domain.startswith(_OTHER_OPSET)


def type_name(node: Any) -> str:
    """Returns a node's type for a message, with the domain of a custom operator."""
    return node.op_type if is_standard(node) else f"{node.domain} {node.op_type}"


def opsets(model: Any) -> dict[str, int]:
    """Returns the version of each domain that a model or a function imports."""
    return {opset.domain: opset.version for opset in model.opset_import}


def import_domain(model: Any, domain: str, version: int = 1) -> int:
    """Returns the model's version of a domain, which it imports at `version` if it lacks one."""
    if domain not in opsets(model):
        model.opset_import.add(domain=domain, version=version)
    return opsets(model)[domain]


def flattened(model: Any) -> Any:
    """Returns the model with its functions inlined, and with no tensor name used twice."""
    from onnx.inliner import inline_local_functions

    _escape_invalid_text(model)
    # The standard domain has two names, and ONNX's tools do not all know the longer one.
    for owner, body in [(model, model.graph), *((f, f) for f in model.functions)]:
        for item in (*owner.opset_import, *nested_nodes(body)):
            if item.domain == "ai.onnx":
                item.domain = ""
    if model.functions:
        for function in model.functions:
            _adopt_opsets(function, model)
        model = inline_local_functions(model)
    _rename_reused(model.graph, {}, set())
    for number, node in enumerate(nested_nodes(model.graph)):
        if node.domain.startswith(_OTHER_OPSET):
            _keep_own_opset(node, model, number)
        # Shape inference stops at a node whose domain the model does not import.
        if node.domain:
            import_domain(model, node.domain)
    return model


def _escape_invalid_text(message: Any) -> None:
    """Turns each name that is not UTF-8, which protobuf hands over as bytes, into text."""
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_MESSAGE:
            value = getattr(message, field.name)
            is_single = hasattr(value, "DESCRIPTOR")
            if not is_single or message.HasField(field.name):
                for part in [value] if is_single else value:
                    _escape_invalid_text(part)
        elif field.type == field.TYPE_STRING:
            value = getattr(message, field.name)
            if isinstance(value, bytes):
                setattr(message, field.name, _as_text(value))
            elif not isinstance(value, str):
                value[:] = list(map(_as_text, value))


def _as_text(name: str | bytes) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _adopt_opsets(function: Any, model: Any) -> None:
    """Gives a function the model's opsets, without which ONNX's inliner leaves it in place.

    ONNX's version converter fails on many functions. So each standard node is left as it is,
    and its domain records the opset that it was written for.
    """
    for opset in function.opset_import:
        own, opset.version = opset.version, import_domain(model, opset.domain, opset.version)
        if not opset.domain and own != opset.version:
            for node in nested_nodes(function):
                node.domain = node.domain or f"{_OTHER_OPSET}{own}"


def _signature(op_type: str, version: int) -> tuple[list[str], set[str]] | None:
    """Returns the names of a standard operator's inputs and attributes in one opset."""
    from onnx.defs import SchemaError, get_schema

    try:
        schema = get_schema(op_type, version)
    except SchemaError:
        return None
    return [formal.name for formal in schema.inputs], set(schema.attributes)


def _keep_own_opset(node: Any, model: Any, number: int) -> None:
    """Lets shape inference read an inlined node in the opset that it was written for.

    An operator that changed between the opsets, as Squeeze did when its axes became an input,
    becomes a call of a function that holds only this node.
    """
    from onnx.helper import make_function, make_opsetid

    version = int(node.domain.removeprefix(_OTHER_OPSET))
    node.domain = ""
    is_unchanged = _signature(node.op_type, version) == _signature(node.op_type, opsets(model)[""])
    if is_unchanged or subgraphs(node) or node.op_type == "Constant":
        return
    domain, imports = f"{_OTHER_OPSET}{version}.node{number}", [make_opsetid("", version)]
    function = make_function(domain, node.op_type, node.input, node.output, [node], imports)
    model.functions.append(function)
    node.domain = domain


def _rename_reused(graph: Any, outer: Mapping[str, str], taken: set[str]) -> None:
    """Renames a graph's tensors whose names are `taken`. `outer` has the enclosing graphs' names."""
    declared = [*graph.input, *graph.initializer, *(t.values for t in graph.sparse_initializer)]
    own = [value.name for value in declared] + [n for node in graph.node for n in node.output]
    names = dict(outer)
    for name in dict.fromkeys(filter(None, own)):
        candidates = (f"{name}#{number}" for number in count(len(taken)))
        names[name] = next(n for n in candidates if n not in taken) if name in taken else name
        taken.add(names[name])
    for value in (*declared, *graph.value_info, *graph.output):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
        for subgraph in subgraphs(node):
            _rename_reused(subgraph, names, taken)
