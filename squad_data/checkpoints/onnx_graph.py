"""A `Checkpoint` as an ONNX graph, written node by node from its weights.

A traced graph has Einsum and Erfc, which devices' converters refuse. This one keeps to opset 11, the last that
Graphcore's PopART reads, and spells layer norm and GELU as PyTorch's exporter does, since runtimes fuse those patterns.

The graph is safe in float16. Real models have hidden values of over 1,000, and a layer norm that is not fused squares
them, far past float16's limit of 65,504. So the hidden states between blocks (the residual stream) are kept at 1/16 of
their true size. The factor is folded into the weights that write and read those states, and into epsilon. It adds no
node, so every fusion still applies, and as a power of two it leaves the float32 logits as they are.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bridge.ragged import Array

from .checkpoint import MASKED_LOGIT, Checkpoint
from .families import EMBEDDING_NORM, HEAD, TOKEN_TYPES, WORDS

_OUTPUTS = ("start_logits", "end_logits")
_OPSET, _IR_VERSION = 11, 6
_STREAM_SCALE = 1 / 16


def span_graph(checkpoint: Checkpoint, packed: bool, batch_size: int | None, length: int | None) -> Any:
    """Give the `onnx.ModelProto`, in float32. An axis of size None is free."""
    graph = _Graph(checkpoint, batch_size, length)
    for name in checkpoint.config.inputs(packed):
        graph.proto.input.append(helper.make_tensor_value_info(name, TensorProto.INT32, graph.axes))

    is_token = graph.op("Cast", "attention_mask", to=TensorProto.FLOAT)
    padding_penalty = graph.penalty(is_token)
    if packed:
        queries, keys = (graph.op("Unsqueeze", "sequence_ids", axes=axes) for axes in ([1, 3], [1, 2]))
        attention_bias = graph.penalty(graph.op("Cast", graph.op("Equal", queries, keys), to=TensorProto.FLOAT))
    else:
        attention_bias = graph.op("Unsqueeze", padding_penalty, axes=[1, 2])

    hidden = graph.embeddings(packed)
    for block in checkpoint.config.blocks:
        attended = graph.attention(block, hidden, attention_bias)
        hidden = graph.add_and_norm(block["attention_norm"], attended, hidden)
        widened = graph.activation(graph.dense(block["intermediate"], hidden, given=_STREAM_SCALE))
        narrowed = graph.dense(block["output"], widened, wanted=_STREAM_SCALE)
        hidden = graph.add_and_norm(block["output_norm"], narrowed, hidden)

    both = graph.dense(HEAD, hidden, given=_STREAM_SCALE)
    for index, name in enumerate(_OUTPUTS):
        logits = graph.op("Squeeze", graph.op("Slice", both, [index], [index + 1], [2]), axes=[2])
        graph.op("Add", graph.op("Mul", logits, is_token), padding_penalty, output=name)
        graph.proto.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, graph.axes))
    return graph.model


class _Graph:
    """Each method adds nodes, and gives the name of their result.

    `given` and `wanted` are the scales of a layer's input and output, as multiples of their true values.
    """

    def __init__(self, checkpoint: Checkpoint, batch_size: int | None, length: int | None) -> None:
        empty = helper.make_graph([], "span_model", [], [])
        opsets = [helper.make_opsetid("", _OPSET)]
        self.model = helper.make_model(empty, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="squad-data")
        self.proto = self.model.graph
        self.axes = [batch_size or "batch", length or "length"]
        self._checkpoint, self._config = checkpoint, checkpoint.config
        # To Reshape, 0 means the size that the axis already has.
        self._batch_size, self._length = batch_size or 0, length or 0
        self._stored: set[str] = set()

    def op(self, kind: str, *inputs: str | float | list[int] | Array, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        node = f"{kind}_{len(self.proto.node)}"
        output = output or f"{node}_output"
        self.proto.node.append(helper.make_node(kind, names, [output], node, **attributes))
        return output

    def penalty(self, allowed: str) -> str:
        """Turn 1 into 0, and 0 into a logit that counts for nothing."""
        return self.op("Mul", self.op("Sub", 1.0, allowed), MASKED_LOGIT)

    def embeddings(self, packed: bool) -> str:
        table = self._checkpoint.position_embeddings
        if packed:
            positions = self.op("Gather", table, "position_ids")
        elif self._length:
            positions = self._constant(table[: self._length])
        else:
            positions = self.op("Slice", table, [0], self.op("Slice", self.op("Shape", "input_ids"), [1], [2]))
        total = self.op("Add", self.op("Gather", self._weight(f"{WORDS}.weight"), "input_ids"), positions)
        if self._config.takes_token_types:
            total = self.op("Add", total, self.op("Gather", self._weight(f"{TOKEN_TYPES}.weight"), "token_type_ids"))
        # Embeddings are small already. Scaled down, their squares would vanish in float16.
        if projection := self._config.projection:
            return self.dense(projection, self.norm(EMBEDDING_NORM, total, given=1, wanted=1), wanted=_STREAM_SCALE)
        return self.norm(EMBEDDING_NORM, total, given=1, wanted=_STREAM_SCALE)

    def dense(self, layer: str, values: str, given: float = 1, wanted: float = 1) -> str:
        kernel = self._weight(f"{layer}.weight", wanted / given, transpose=True)
        return self.op("Add", self.op("MatMul", values, kernel), self._weight(f"{layer}.bias", wanted))

    def norm(self, layer: str, values: str, given: float, wanted: float) -> str:
        centred = self.op("Sub", values, self.op("ReduceMean", values, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, 2.0), axes=[-1])
        normal = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, self._config.epsilon * given**2)))
        gain, bias = (self._weight(f"{layer}.{kind}", wanted) for kind in ("weight", "bias"))
        return self.op("Add", self.op("Mul", normal, gain), bias)

    def add_and_norm(self, layer: str, update: str, hidden: str) -> str:
        return self.norm(layer, self.op("Add", update, hidden), given=_STREAM_SCALE, wanted=_STREAM_SCALE)

    def attention(self, block: Mapping[str, str], hidden: str, bias: str) -> str:
        heads = self._config.size("num_heads")
        width = self._config.size("hidden_dim") // heads

        def by_head(role: str, order: list[int], scale: float = 1) -> str:
            values = self.dense(block[role], hidden, given=_STREAM_SCALE, wanted=scale)
            split = self.op("Reshape", values, [self._batch_size, self._length, heads, width])
            return self.op("Transpose", split, perm=order)

        # Scaling the query's weights saves a pass over the scores, and keeps them inside float16.
        queries, keys = by_head("query", [0, 2, 1, 3], width**-0.5), by_head("key", [0, 2, 3, 1])
        shares = self.op("Softmax", self.op("Add", self.op("MatMul", queries, keys), bias), axis=3)
        mixed = self.op("Transpose", self.op("MatMul", shares, by_head("value", [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        joined = self.op("Reshape", mixed, [self._batch_size, self._length, heads * width])
        return self.dense(block["attention_output"], joined, wanted=_STREAM_SCALE)

    def activation(self, values: str) -> str:
        name = self._config.activation
        if name == "relu":
            return self.op("Relu", values)
        if name == "silu":
            return self.op("Mul", values, self.op("Sigmoid", values))
        if name == "gelu":
            curve = self.op("Erf", self.op("Div", values, math.sqrt(2)))
        else:
            # In float16 the cube can overflow, but only where tanh gives 1 or -1 anyway.
            cubic = self.op("Add", values, self.op("Mul", self.op("Pow", values, 3.0), 0.044715))
            curve = self.op("Tanh", self.op("Mul", cubic, math.sqrt(2 / math.pi)))
        return self.op("Mul", self.op("Mul", values, 0.5), self.op("Add", curve, 1.0))

    def _weight(self, name: str, scale: float = 1, transpose: bool = False) -> str:
        """A weight is stored once, however often ALBERT uses it."""
        if name not in self._stored:
            values = self._checkpoint.arrays[name]
            values = values if scale == 1 else values * np.float32(scale)
            self.proto.initializer.append(numpy_helper.from_array(values.T if transpose else values, name))
            self._stored.add(name)
        return name

    def _constant(self, value: float | list[int] | Array) -> str:
        name = f"constant_{len(self.proto.initializer)}"
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name
