"""Rewrite the dense layers of a float32 graph to multiply in 8 bits, in ONNX Runtime on a CPU.

A few tokens and a few channels have values that are a hundred times the rest. One scale for all would round the rest
away, so a layer's input goes through three steps:

1. Each channel is centred and scaled, and the weights and the bias undo that (as in SmoothQuant). One run of a sample
   text shows which channels are large, since they are much the same for any text.
2. Each token is divided by a scale of its own, found as the model runs. So nothing is ever clipped, and no token's
   rounding depends on the others in its batch.
3. It is rounded to a byte, with zero placed to suit the sample. An activation function gives few negative values.

From float32 this changes about one answer in fifty, for DistilBERT on English XQuAD and RoBERTa on SQuAD 2.0.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bridge.models.runtimes import onnx_session
from bridge.models.signature import read_signature
from bridge.ragged import Array

from .checkpoint import Checkpoint, known
from .families import HEAD
from .onnx_graph import span_graph

_SAMPLE = (
    "When did the bridge open, and who paid for it?",
    "The Harbour Bridge, a steel arch of 503 metres, opened on 19 March 1932. It was paid for by the state (about "
    "$13.5 million), although many engineers had argued that a tunnel would be cheaper. Today it carries trains, cars "
    "and bicycles; tolls are collected in one direction only.",
)
_RUNTIME_DOMAIN = "com.microsoft"
_TINY = np.float32(1e-12)
"""Keeps a scale above zero."""


def quantized(source: Path, checkpoint: Checkpoint) -> Any:
    """Give the `onnx.ModelProto` for the checkpoint's float32 file, whose folder serves as scratch space."""
    seen = _sample_inputs(checkpoint, source.with_name(f"sample-{source.name}"))
    model = onnx.load(source, "protobuf")
    graph, products = model.graph, _products(model.graph)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    biases = {products[node.input[0]].input[1]: node.input[1] for node in graph.node if node.input[0] in products}
    rewrite = _Rewrite(graph)
    for kernels, values in seen.items():
        rewrite.store([(weights[kernel], weights[biases[kernel]]) for kernel in kernels], np.concatenate(values))
    for node in graph.node:
        if node.output[0] in products:
            rewrite.multiply(node.input[0], node.input[1], node.output[0])
        else:
            rewrite.nodes.append(node)
    del graph.node[:]
    graph.node.extend(rewrite.nodes)
    model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    return model


def _products(graph: Any) -> dict[str, Any]:
    """Give the dense layers' MatMul nodes by output. The head takes no time, so it stays in float32."""
    kernels = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2} - {f"{HEAD}.weight"}
    return {node.output[0]: node for node in graph.node if node.op_type == "MatMul" and node.input[1] in kernels}


def _sample_inputs(checkpoint: Checkpoint, scratch: Path) -> dict[tuple[str, ...], list[Array]]:
    """Give what the dense layers read in the sample, by their kernels' names, as `(tokens, channels)`.

    Query, key and value read one input, and a layer of ALBERT reads one in each block.
    """
    config, model = checkpoint.config, span_graph(checkpoint, False, None, None)
    readers, seen = defaultdict(list), defaultdict(list)
    for node in _products(model.graph).values():
        readers[node.input[0]].append(node.input[1])
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, readers))
    onnx.save_model(model, scratch, "protobuf", save_as_external_data=True)
    del model
    tokens = known(checkpoint.preprocessing).tokenizer.backend().encode(*_SAMPLE)
    # A tokenizer that has more tokens or types than the model is no error until a text needs them.
    columns = {
        "input_ids": np.minimum(tokens.ids, config.values["vocab_size"] - 1),
        "attention_mask": np.ones(len(tokens)),
        "token_type_ids": np.minimum(tokens.type_ids, config.values.get("type_vocab_size", 2) - 1),
    }
    row = {name: columns[name][None, : config.max_length].astype(np.int32) for name in config.inputs()}
    found = onnx_session(read_signature(scratch), None).run(list(readers), row)
    for kernels, values in zip(readers.values(), found, strict=True):
        seen[tuple(kernels)].append(values[0])
    return seen


def _rounded(kernel: Array) -> tuple[Array, Array]:
    """Give a kernel in int8, and a scale for each of its columns.

    A CPU without VNNI adds the products of rows 2i and 2i + 1 in 16 bits, and saturates. Where those two weights add up
    to at most 128, the sum is at most 255 * 128, which fits. That costs less than giving up a bit of every weight.
    """
    pairs = np.add.reduceat(kernel, np.arange(0, len(kernel), 2))
    scale = np.maximum(abs(kernel).max(0), abs(pairs).max(0)) / np.float32(127) + _TINY
    return np.rint(kernel / scale).astype(np.int8), scale


class _Rewrite:
    """Changes a graph's weights in place, and gathers its new nodes."""

    def __init__(self, graph: Any) -> None:
        self.nodes: list[Any] = []
        self._graph = graph
        self._stored: dict[str, tuple[Array | None, Array, int, Array]] = {}
        self._bytes: dict[str, tuple[str, str]] = {}

    def store(self, layers: Sequence[tuple[Any, Any]], values: Array) -> None:
        """Quantize the kernels and correct the biases of some layers, which all read these `values` in the sample."""
        kernels = [numpy_helper.to_array(kernel) for kernel, _ in layers]
        # The layer that narrows follows the activation function. Its many zeros are rounded exactly if left alone.
        centre = None if len(kernels[0]) > kernels[0].shape[1] else values.mean(0)
        centred = values if centre is None else values - centre
        peaks, weights = abs(centred).max(0), np.hstack(kernels).std(1)
        # A channel that is quiet in the sample, as most are after ReLU, may not be in other text.
        peaks = np.maximum(peaks, max(np.median(peaks), peaks.mean() / 3))
        # Pruning leaves channels whose weights are all zero.
        spread = np.sqrt((peaks + _TINY) / (weights + weights.mean() / 100 + _TINY))
        balanced = centred / spread
        zero = int(np.clip(np.median(255 * -balanced.min(1) / (np.ptp(balanced, axis=1) + _TINY)), 16, 239))
        for (kernel, bias), exact in zip(layers, kernels, strict=True):
            whole, scale = _rounded(exact * spread[:, None])
            self._stored[kernel.name] = centre, spread, zero, scale
            # The bias makes up for the centring, and for what rounding the weights does to the mean token.
            lost = values.mean(0) @ exact - balanced.mean(0) @ whole * scale
            bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + lost, bias.name))
            kernel.CopyFrom(numpy_helper.from_array(whole, kernel.name))

    def multiply(self, values: str, kernel: str, output: str) -> None:
        """Add the nodes that stand for a MatMul. An input is rounded once, however many layers read it."""
        centre, spread, zero, column_scales = self._stored[kernel]
        if values not in self._bytes:
            balanced = self._op("Mul", values if centre is None else self._op("Sub", values, centre), 1 / spread)
            above = self._op("Div", self._op("ReduceMax", balanced, axes=[-1]), np.float32(255 - zero))
            below = self._op("Div", self._op("ReduceMin", balanced, axes=[-1]), np.float32(-zero))
            scale = self._op("Max", above, below, _TINY)
            as_bytes = self._op("QuantizeLinear", self._op("Div", balanced, scale), np.float32(1), np.uint8(zero))
            self._bytes[values] = as_bytes, scale
        as_bytes, scale = self._bytes[values]
        operands = (as_bytes, kernel, np.float32(1), column_scales, np.uint8(zero))
        self._op("Mul", self._op("MatMulIntegerToFloat", *operands, domain=_RUNTIME_DOMAIN), scale, output=output)

    def _op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        node = f"int8_{kind}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{node}_{place}" for place, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        self.nodes.append(helper.make_node(kind, names, [output or f"{node}_output"], node, **attributes))
        return str(self.nodes[-1].output[0])
