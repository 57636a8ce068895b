"""Rehearse a device's float16 arithmetic on this machine, and find the nodes of an ONNX model that overflow.

A CPU computes a float16 model in float32 and skips the rounding between nodes, so converting the model shows nothing.
Here the graph stays in float32. Its weights are rounded, each node's output passes through float16 and back, and each
node's largest value becomes an extra output. What happens inside one node, such as a fused layer norm, is not rounded.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError, counted, first_line, require, warn
from ..ragged import Array
from .runtimes import onnx_session
from .signature import Signature, Tensor

FLOAT16_MAX = 65504.0
# These are ONNX's numbers for the types.
_FLOAT32, _INT64, _FLOAT16 = 1, 7, 10
_CONTROL_FLOW = ("If", "Loop", "Scan")


@dataclass(frozen=True)
class Overflow:
    """A node whose inputs fit in float16 and whose output does not.

    Attributes:
        node: The node's name, or else its output's.
        operator: Its ONNX operator, such as "Pow".
        largest: The largest magnitude that it gave.
        in_layer_norm: Whether it squares the distance from a mean, as a layer norm does.
    """

    node: str
    operator: str
    largest: float
    in_layer_norm: bool

    def __str__(self) -> str:
        place = " in a layer norm" if self.in_layer_norm else ""
        return f"{self.node} ({self.operator}{place}), which reaches {self.largest:,.0f}"


class Float16Rehearsal:
    """An ONNX model that runs as if in float16.

    Example:
        rehearsal = Float16Rehearsal(read_signature("model.onnx"))
        start, end = rehearsal.predict([input_ids, attention_mask])
        assert not rehearsal.overflows
    """

    def __init__(self, model: Signature, provider: str | None = None) -> None:
        if model.weights_fault:
            raise DataError(model.weights_fault)
        onnx = require("onnx", "onnx")
        proto = _typed_model(model.path)
        rewriter = _Rewriter()
        peaks = rewriter.round_graph(proto.graph, {}, {})
        self._inputs = [rewriter.round_input(proto.graph, tensor) for tensor in model.inputs]
        proto.graph.output.extend(map(_float_value, peaks.values()))
        if rewriter.untyped:
            warn(
                f"{model.path}: the rehearsal cannot round {counted(len(rewriter.untyped), 'node')} of unknown type, "
                f"the first being a {rewriter.untyped[0]}; rehearse the model as it was before a runtime optimized it"
            )
        self._watched, self._peak_numbers = rewriter.watched, list(peaks)
        self._largest: dict[int, float] = {}
        # A model of over 2 GB can only be loaded from files.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            onnx.save(proto, copy := Path(folder, "model.onnx"), save_as_external_data=True)
            self._session = onnx_session(model, provider, rewritten=copy)
        self.name: str = self._session.get_providers()[0]

    @property
    def overflows(self) -> list[Overflow]:
        """The nodes that have overflowed in any batch so far, in the graph's order."""
        return [replace(self._watched[at][0], largest=self._largest[at]) for at in sorted(self._largest)]

    def predict(self, arrays: Sequence[Array]) -> list[Any]:
        """Take the model's inputs by position, and give its outputs in order."""
        results = self._session.run(None, dict(zip(self._inputs, arrays, strict=True)))
        own = len(results) - len(self._peak_numbers)
        peaks = dict(zip(self._peak_numbers, map(float, results[own:]), strict=True))
        for number, peak in peaks.items():
            # A node that is fed infinity, or an attention mask's "minus infinity", is not at fault.
            if peak > FLOAT16_MAX and all(
                peaks.get(source, np.inf) < FLOAT16_MAX for source in self._watched[number][1]
            ):
                self._largest[number] = max(peak, self._largest.get(number, 0))
        return list(results[:own])


def _typed_model(path: Path) -> Any:
    """Load the model with its weights, its functions inlined, and the type of every value that ONNX can infer."""
    onnx, inliner, folder = require("onnx", "onnx"), require("onnx.inliner", "onnx"), str(path.parent)
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        # Inference reads shapes and axes, but cannot take a model of over 2 GB, so the weights are loaded after it.
        for tensor in proto.graph.initializer:
            if tensor.data_type == _INT64 and tensor.external_data:
                tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor, folder), tensor.name))
        proto = onnx.shape_inference.infer_shapes(inliner.inline_local_functions(proto) if proto.functions else proto)
        onnx.load_external_data_for_model(proto, folder)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise DataError(f"{path} is not a valid ONNX model: {first_line(error)}") from None
    return proto


class _Rewriter:
    """Adds the rounding to a graph. A "peak" is the largest magnitude in a node's output, before it is rounded."""

    _SATURATED = -1
    """Stands for the peak of a constant that was too large for float16."""

    def __init__(self) -> None:
        self.watched: list[tuple[Overflow, list[int]]] = []
        """For each peak's number, its node and the numbers of its inputs' peaks."""
        self.untyped: list[str] = []
        self._names = (f"rehearsal/{number}" for number in count())
        self._make_node = require("onnx", "onnx").helper.make_node

    def round_input(self, graph: Any, tensor: Tensor) -> str:
        """Round one of the model's inputs if it holds floats, and give the name to feed it by."""
        value = next(value for value in graph.input if value.name == tensor.name)
        if tensor.dtype in ("float32", "float16"):
            value.name = next(self._names)
            value.type.tensor_type.elem_type = _FLOAT32 if tensor.dtype == "float32" else _FLOAT16
            for node in reversed(self._rounding(value.name, tensor.name)):
                graph.node.insert(0, node)
        return str(value.name)

    def round_graph(self, graph: Any, outer_peaks: dict[str, int], producers: dict[str, Any]) -> dict[int, str]:
        """Rewrite a graph in place, and give the name of the value that holds each of its peaks, by number."""
        types = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        del graph.value_info[:]
        peak_of = outer_peaks | {
            tensor.name: self._SATURATED for tensor in graph.initializer if _round_constant(tensor)
        }
        harmless = _only_squashed(graph)
        nodes: list[Any] = []
        peaks: dict[int, str] = {}
        for node in graph.node:
            nodes.append(node)
            outputs = [name for name in node.output if name]
            producers |= dict.fromkeys(outputs, node)
            if any(map(_round_constant, _tensors_of(node))):
                peak_of[outputs[0]] = self._SATURATED
                continue
            inner = self._round_subgraphs(node, peak_of, producers)
            for number, name in inner.items():
                peaks[number] = self._add(nodes, "ReduceMax", name, keepdims=0)
            if node.op_type == "Cast":
                for attribute in node.attribute:
                    attribute.i = _FLOAT32 if (attribute.name, attribute.i) == ("to", _FLOAT16) else attribute.i
            if outputs and not (outputs[0] in types and types[outputs[0]].WhichOneof("value")):
                self.untyped.append(node.op_type)
            sources = [*inner, *(peak_of[name] for name in node.input if name in peak_of)]
            for place, name in enumerate(node.output):
                if name in types and types[name].tensor_type.elem_type in (_FLOAT32, _FLOAT16):
                    node.output[place] = exact = next(self._names)
                    nodes += self._rounding(exact, name)
                    if name in harmless:
                        continue
                    peak_of[name] = len(self.watched)
                    peaks[peak_of[name]] = self._add(nodes, "ReduceMax", self._add(nodes, "Abs", exact), keepdims=0)
                    found = Overflow(node.name or name, node.op_type, 0, _squares_deviation(node, producers))
                    self.watched.append((found, sources))
        original = len(graph.node)
        graph.node.extend(nodes)
        del graph.node[:original]
        # A model that was converted to float16 is widened, or the CPU would skip its rounding.
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == _FLOAT16:
                value.type.tensor_type.elem_type = _FLOAT32
        return peaks

    def _round_subgraphs(self, node: Any, peak_of: dict[str, int], producers: dict[str, Any]) -> dict[int, str]:
        """Rewrite a node's branches or body, and pass their peaks out as further outputs of the node."""
        graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        inner = [self.round_graph(graph, peak_of, producers) for graph in graphs]
        outputs = {number: next(self._names) for peaks in inner for number in peaks if node.op_type in _CONTROL_FLOW}
        zero = require("onnx", "onnx").numpy_helper.from_array(np.zeros((), np.float32))
        for graph, peaks in zip(graphs, inner, strict=True):
            # Both branches of an If must give the same outputs.
            names = [peaks.get(number) or self._add(graph.node, "Constant", value=zero) for number in outputs]
            graph.output.extend(map(_float_value, names))
        node.output.extend(outputs.values())
        for attribute in node.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.extend([0] * len(outputs))
        return outputs

    def _rounding(self, exact: str, rounded: str) -> list[Any]:
        nodes: list[Any] = []
        half = self._add(nodes, "Cast", exact, to=_FLOAT16)
        return [*nodes, self._make_node("Cast", [half], [rounded], to=_FLOAT32)]

    def _add(self, nodes: Any, operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(self._make_node(operator, inputs, [output := next(self._names)], **attributes))
        return output


def _tensors_of(node: Any) -> list[Any]:
    """Give the tensors among a node's attributes. A Constant that holds bare floats is given a tensor of them first."""
    if node.op_type == "Constant" and node.attribute[0].name in ("value_float", "value_floats"):
        onnx = require("onnx", "onnx")
        values = np.array(onnx.helper.get_attribute_value(node.attribute[0]), np.float32)
        node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(values)))
    return [attribute.t for attribute in node.attribute if attribute.HasField("t")]


def _round_constant(tensor: Any) -> bool:
    """Round a tensor of floats in place, and tell whether it reaches float16's limit.

    Compilers clip constants to that limit. An attention mask's -3.4e38 would otherwise give zero times infinity.
    """
    if tensor.data_type not in (_FLOAT32, _FLOAT16):
        return False
    helper = require("onnx", "onnx").numpy_helper
    values = np.asarray(helper.to_array(tensor).clip(-FLOAT16_MAX, FLOAT16_MAX), np.float16).astype(np.float32)
    tensor.CopyFrom(helper.from_array(values, tensor.name))
    return bool(np.abs(values).max(initial=0) == FLOAT16_MAX)


def _only_squashed(graph: Any) -> set[str]:
    """Find the values that only feed a function that is flat far from zero, for which infinity is as good as any.

    The cube in GELU's tanh form is one, and it overflows in ALBERT.
    """
    needed = {value.name for value in graph.output}
    squashed: set[str] = set()
    for node in reversed(graph.node):
        passes_on = node.op_type in ("Add", "Mul") and node.output[0] in squashed and node.output[0] not in needed
        (squashed if passes_on or node.op_type in ("Tanh", "Sigmoid", "Erf") else needed).update(node.input)
    return squashed - needed


def _squares_deviation(node: Any, producers: dict[str, Any]) -> bool:
    is_square = node.op_type == "Pow" or (node.op_type == "Mul" and node.input[0] == node.input[1])
    deviation = producers.get(node.input[0]) if is_square else None
    mean = producers.get(deviation.input[1]) if deviation and deviation.op_type == "Sub" else None
    return bool(mean and mean.op_type == "ReduceMean")


def _float_value(name: str) -> Any:
    return require("onnx", "onnx").helper.make_tensor_value_info(name, _FLOAT32, ())
