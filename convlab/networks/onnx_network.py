"""An ONNX model on ONNX Runtime as a `Network`. Each layer is a model of its own, so none is kept in memory."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from convlab import reference
from convlab.judge.budget import stored
from convlab.networks.network import Alone, LayerInfo, Network, Observe, Outputs, ValueRange
from convlab.networks.numbers import float_range
from convlab.networks.onnx_files import REFUSALS, named_inputs, reporting_refusal, session
from convlab.networks.onnx_judge import case_of, judge_segment, kind_of, plain_type
from convlab.networks.onnx_segments import FLOAT_TYPES, Graph, counterparts, retyped
from convlab.networks.spool import Spool
from convlab.problem.settings import DTYPES
from convlab.reference.workspace import HOST
from convlab.text.errors import ConvlabError, shown

Arrays = Mapping[str, np.ndarray]
# These only read, move, choose or convert values.
_MOVES = frozenset(
    """Reshape Flatten Transpose Squeeze Unsqueeze Concat Split Slice Pad Identity Dropout Cast CastLike Expand
    Tile Gather GatherElements GatherND Where DepthToSpace SpaceToDepth ConstantOfShape Trilu Range""".split()  # noqa: SIM905
)


@dataclass
class _Segment:
    """The nodes of both models that compute one of the original's tensors from earlier ones."""

    tensor: str
    wide_nodes: list[Any]
    wide_inputs: list[str]
    narrow_nodes: list[Any]
    narrow_inputs: list[str]
    """These too are named as in the original."""
    narrow_output: str
    sessions: dict[str, Any] = field(default_factory=dict)
    number: int | None = None
    """Its place among the layers, unless it only moves values or gives none in floating point."""


def _is_float(array: np.ndarray) -> bool:
    return "float" in array.dtype.name


class OnnxNetwork(Network):
    def __init__(
        self,
        narrow: Graph,
        original: Graph | None,
        inputs: tuple[Any, ...],
        dtype: str | None,
        spool: Spool,
        folder: Path,
    ) -> None:
        if (original or narrow).is_quantized:
            raise ConvlabError(
                "--against needs the float original, and that model is quantized"
                if original
                else "this model is quantized, so give its float original too: as --against, against= or an upload"
            )
        self._narrow, self._wide, self._spool, self._folder = (
            narrow,
            original or narrow,
            spool,
            folder,
        )
        self._inputs, own = named_inputs(self._wide, inputs), _type_of(narrow)
        if dtype not in (None, own) and (original or dtype not in ("float16", "bfloat16")):
            raise ConvlabError(
                f"this model computes in {own}. Without --against, --dtype can narrow it to "
                "float16 or bfloat16, and to nothing else"
            )
        self._simulated = dtype if dtype != own else None
        self.type_name = dtype or own
        self.wide_name = "float64" if self.type_name in ("float32", "float64") else "float32"
        if self._simulated:
            self.notes = (
                f"{dtype} is simulated: each layer's inputs, weights and output are rounded "
                "to it, and it computes in float32.",
            )
        self._forms = (
            counterparts(self._wide, narrow)
            if original
            else {name: name for name in narrow.varying}
        )
        if lost := [
            name
            for name in (*self._wide.inputs, *self._wide.outputs)
            if name in self._wide.varying and name not in self._forms
        ]:
            raise ConvlabError(
                f"the two models do not belong together: only the original has the input or output {shown(lost[0])}"
            )
        self._segments = [
            self._segment(name) for name in self._forms if name not in self._wide.inputs
        ]
        if narrow.is_quantized:
            self.keeping_note = (
                "Remove the pairs around a kept layer too, since ONNX Runtime quantizes a float "
                "node that stands between DequantizeLinear and QuantizeLinear."
            )
        self._layers: list[_Segment] = []
        self._fused: set[str] | None = None
        self._plain = None if self._simulated else self._run_whole()

    def _segment(self, tensor: str) -> _Segment:
        others = {form: name for name, form in self._forms.items() if name != tensor}
        wide_nodes, wide_inputs = self._wide.needed_for([tensor], others.values())
        output = (
            tensor if self._narrow is self._wide else self._narrow.last_form(self._forms[tensor])
        )
        narrow_nodes, forms = self._narrow.needed_for([output], others)
        return _Segment(
            tensor, wide_nodes, wide_inputs, narrow_nodes, [others[form] for form in forms], output
        )

    def _run_whole(self) -> Outputs:
        """Runs the narrow model as it is, and notes which weights end up in fused integer nodes."""
        graph = self._narrow
        copy = self._folder / "optimized.onnx" if graph.is_quantized else None
        feeds = {name: self._in_narrow_form(name, self._inputs[name]) for name in self._wide.inputs}
        with reporting_refusal("the model"):
            outputs = session(graph.model, optimized_copy=copy).run(
                [name for name in self._wide.outputs if name in self._forms], feeds
            )
        if copy:
            self._fused = {
                name
                for node in onnx.load(copy).graph.node
                if node.op_type != "DequantizeLinear"
                for name in node.input
            }
        return [
            output for output in outputs if isinstance(output, np.ndarray) and _is_float(output)
        ]

    def _in_narrow_form(self, name: str, real: np.ndarray) -> np.ndarray:
        if not _is_float(real):
            return real
        if self._simulated:
            return self._rounded(real)
        form = self._forms[name]
        if self._narrow.types.get(form) not in FLOAT_TYPES and (
            scaling := self._narrow.scaling(form)
        ):
            return scaling.integers(real)
        with np.errstate(over="ignore"):
            return real.astype(
                helper.tensor_dtype_to_np_dtype(self._narrow.types.get(form) or TensorProto.FLOAT)
            )

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        with reference.quiet():
            return np.asarray(
                stored(HOST, np.atleast_1d(values), DTYPES[self.type_name]), np.float32
            ).reshape(values.shape)

    def _run_wide(self, segment: _Segment, values: Arrays) -> np.ndarray:
        """Runs a segment of the original. A node that ONNX Runtime lacks in float64 runs in float32."""
        node, kind = segment.wide_nodes[-1], np.dtype(self.wide_name)
        if (
            kind == np.float64
            and plain_type(node)
            and kind_of(node) != "linear"
            and node.output[0] == segment.tensor
        ):
            with suppress(ConvlabError):
                return self._by_reference(segment, values)

        def run_in(dtype: Any) -> np.ndarray:
            feeds = {
                n: values[n].astype(dtype, copy=False) if _is_float(values[n]) else values[n]
                for n in segment.wide_inputs
            }
            if dtype not in segment.sessions:
                segment.sessions[dtype] = None
                model = self._wide.segment(segment.wide_nodes, feeds, [segment.tensor])
                segment.sessions[dtype] = session(retyped(model, dtype))
            (result,) = segment.sessions[dtype].run(None, feeds)
            if not isinstance(result, np.ndarray):
                raise ConvlabError(
                    f"{shown(segment.tensor)} is not a tensor, and an audit follows only tensors"
                )
            return result.astype(kind, copy=False) if _is_float(result) else result

        if kind == np.float64 and segment.sessions.get("float64", True):
            with suppress(*REFUSALS):
                return run_in("float64")
        with reporting_refusal(f"the node that gives {shown(segment.tensor)}"):
            return run_in("float32")

    def _by_reference(self, segment: _Segment, values: Arrays) -> np.ndarray:
        """Computes a convolution or a pooling in float64 with convlab's own reference."""
        node = segment.wide_nodes[-1]
        found = [
            values[name] if name in segment.wide_inputs else self._wide.constant(name)
            for name in node.input
            if name
        ]
        if any(one is None for one in found):
            raise ConvlabError("its weights are computed")
        tensors: dict[str, Any] = dict(zip(("x", "weight", "bias"), found, strict=False))
        return reference.assembled(case_of(node, tensors), "forward", tensors)

    def _narrow_feeds(self, segment: _Segment, values: Arrays) -> dict[str, np.ndarray]:
        feeds, graph = {}, self._narrow
        for name in segment.narrow_inputs:
            form, array = self._forms[name], self._in_narrow_form(name, values[name])
            # ONNX Runtime may skip this cast, and the judge must see the values that the layer had.
            if (
                array.dtype == np.float32
                and graph.types.get(graph.last_form(form)) == TensorProto.FLOAT16
            ):
                with np.errstate(over="ignore"):
                    array = array.astype(np.float16).astype(np.float32)
            feeds[form] = array
        return feeds

    def _narrow_session(
        self, nodes: list[Any], feeds: Arrays, results: list[str], fuses: bool
    ) -> Any:
        model = self._narrow.segment(nodes, feeds, results)
        return session(
            retyped(model, np.float32, self._rounded) if self._simulated else model, fuses
        )

    def _run_narrow(self, segment: _Segment, values: Arrays) -> np.ndarray:
        feeds, graph = self._narrow_feeds(segment, values), self._narrow
        with reporting_refusal(f"the nodes that give {shown(segment.tensor)}"):
            if "narrow" not in segment.sessions:
                # A layer that the runtime leaves in floating point within the model must stay so by itself.
                weights = [
                    node.input[0]
                    for node in segment.narrow_nodes
                    if node.op_type == "DequantizeLinear" and node.input[0] in graph.initializers
                ]
                fuses = self._fused is None or not weights or not self._fused.isdisjoint(weights)
                segment.sessions["narrow"] = self._narrow_session(
                    segment.narrow_nodes, feeds, [segment.narrow_output], fuses
                )
            (result,) = segment.sessions["narrow"].run(None, feeds)
        if not _is_float(result):
            scaling = graph.scaling(segment.narrow_output)
            return scaling.real(result) if scaling else result
        return self._rounded(result) if self._simulated else result

    def _run(
        self,
        segments: Iterable[_Segment],
        compute: Callable[[_Segment, Arrays], np.ndarray],
        known: Arrays,
    ) -> Outputs:
        """Computes some segments in order. What they read and is not among them comes from the record."""
        segments, live = list(segments), dict(known)
        reads = [{*one.wide_inputs, *one.narrow_inputs} for one in segments]
        last_reader = {name: place for place, names in enumerate(reads) for name in names}
        for place, (segment, names) in enumerate(zip(segments, reads, strict=True)):
            given = {name: live[name] if name in live else self._spool[name] for name in names}
            live[segment.tensor] = compute(segment, given)
            for name in (*names, segment.tensor):
                if last_reader.get(name, place) == place and name not in self._wide.outputs:
                    live.pop(name, None)
        outputs = (
            live[name] if name in live else self._spool[name]
            for name in self._wide.outputs
            if name in self._forms
        )
        return list(filter(_is_float, outputs))

    def record(self) -> tuple[list[LayerInfo], Outputs]:
        infos: list[LayerInfo] = []
        for name, array in self._inputs.items():
            self._spool[name] = array

        def compute(segment: _Segment, values: Arrays) -> np.ndarray:
            self._spool[segment.tensor] = result = self._run_wide(segment, values)
            nodes = [
                node
                for node in segment.wide_nodes
                if node.output[0] in self._wide.varying and node.op_type not in _MOVES
            ]
            if nodes and _is_float(result) and result.size:
                main = next(filter(plain_type, nodes), nodes[0])
                is_taken = not main.name or any(info.name == main.name for info in infos)
                segment.number = len(infos)
                self._layers.append(segment)
                infos.append(
                    LayerInfo(
                        segment.tensor if is_taken else main.name, kind_of(main), result.shape
                    )
                )
                weight = (
                    self._wide.initializers.get("".join(main.input[1:2]))
                    if plain_type(main)
                    else None
                )
                self.terms += result.size * int(np.prod(weight.dims[1:])) if weight else 0
            return result

        return infos, self._run(self._segments, compute, {})

    def exact(self, layer: int) -> np.ndarray:
        return self._spool[self._layers[layer].tensor]

    def _range(self, segment: _Segment, result: np.ndarray) -> ValueRange:
        graph, output = self._narrow, segment.narrow_output
        for name in (output, *graph.makers[output].input[:1]) if graph.is_quantized else ():
            if graph.types.get(name) not in FLOAT_TYPES and (scaling := graph.scaling(name)):
                limits = np.iinfo(scaling.zero_point.dtype)
                low, high = scaling.real(np.array([limits.min - 0.5, limits.max + 0.5]))
                return ValueRange(
                    float(low), float(high), 0.5001 * float(scaling.scale), clamps=True
                )
        first = graph.types.get(self._forms[segment.tensor])
        name = (
            helper.tensor_dtype_to_np_dtype(first).name
            if first in FLOAT_TYPES
            else result.dtype.name
        )
        return float_range(DTYPES[self._simulated or name])

    def run_narrow(self, observe: Observe) -> Outputs:
        return self.run_keeping((), observe)

    def run_keeping(self, kept: Collection[int], observe: Observe | None = None) -> Outputs:
        wide = {self._layers[number].tensor for number in kept}

        def compute(segment: _Segment, values: Arrays) -> np.ndarray:
            # A node that only moves values stays wide after a wide layer.
            if segment.number is None and wide.intersection(segment.wide_inputs):
                wide.add(segment.tensor)
            result = (self._run_wide if segment.tensor in wide else self._run_narrow)(
                segment, values
            )
            if observe and segment.number is not None:
                observe(segment.number, HOST.peek(result), self._range(segment, result))
            return result

        return self._run(self._segments, compute, {})

    def run_undisturbed(self) -> Outputs | None:
        return self._plain

    def run_alone(self, layer: int) -> Alone:
        segment = self._layers[layer]
        exact = {name: self._spool[name] for name in segment.narrow_inputs}
        values = self._run_narrow(segment, exact)
        read = partial(self._read, self._narrow_feeds(segment, exact))
        found = judge_segment(
            self._narrow, segment.narrow_nodes, segment.narrow_output, values, read, self._simulated
        )
        changed, later = {segment.tensor}, []
        for other in self._segments:
            if not changed.isdisjoint(other.wide_inputs):
                changed.add(other.tensor)
                later.append(other)
        return Alone(
            HOST.peek(values), found, self._run(later, self._run_wide, {segment.tensor: values})
        )

    def _read(self, feeds: Arrays, names: list[str]) -> list[np.ndarray]:
        """Returns tensors from within a narrow segment."""
        graph, found = self._narrow, dict(feeds)
        for name in set(names) - feeds.keys():
            if (value := graph.constant(name)) is not None:
                found[name] = (
                    self._rounded(value) if self._simulated and _is_float(value) else value
                )
        if missing := list(set(names) - found.keys()):
            nodes, used = graph.needed_for(missing, feeds)
            given = {name: feeds[name] for name in used}
            with reporting_refusal("a part of a layer"):
                found |= zip(
                    missing,
                    self._narrow_session(nodes, given, missing, False).run(None, given),
                    strict=True,
                )
        return [found[name] for name in names]


def _type_of(graph: Graph) -> str:
    """Names the narrowest type that a model computes in."""
    if graph.is_quantized:
        integers = (
            scaling.zero_point.dtype.name
            for name in graph.varying
            if (scaling := graph.scaling(name))
        )
        return next(integers, "int8")
    kinds = {graph.types.get(name) for name in graph.varying}
    order = (TensorProto.BFLOAT16, TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
    return helper.tensor_dtype_to_np_dtype(
        next(filter(kinds.__contains__, order), TensorProto.FLOAT)
    ).name
