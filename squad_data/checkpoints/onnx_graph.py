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
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bridge.ragged import Array

from .checkpoint import MASKED_LOGIT, Checkpoint
from .families import DISTANCE_NORM, EMBEDDING_NORM, HEAD, TOKEN_TYPES, WORDS

_OUTPUTS = ("start_logits", "end_logits")
_OPSET, _IR_VERSION = 11, 6
_STREAM_SCALE = 1 / 16
_TO_THE_END = 2**31 - 1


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
        total = self.op("Gather", self._weight(f"{WORDS}.weight"), "input_ids")
        if not self._config.family.relative_attention:
            table = self._checkpoint.position_embeddings
            positions = self.op("Gather", table, "position_ids") if packed else self._first_rows(table)
            total = self.op("Add", total, positions)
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

        is_relative = self._config.family.relative_attention
        # Scaling the query's weights saves a pass over the scores, and keeps them inside float16.
        scale = (3 * width if is_relative else width) ** -0.5
        queries = by_head("query", [0, 2, 1, 3], scale)
        if is_relative:
            # A score has three terms: query by key, query by the distance's key, and key by the distance's query.
            keys, (behind, ahead) = by_head("key", [0, 2, 1, 3]), self._buckets
            of_keys = self.op("MatMul", queries, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
            of_distances = self._by_distance(queries, self._distances_through(block["key"]), behind)
            reverse = self._by_distance(keys, self._distances_through(block["query"]) * scale, ahead)
            reverse = self.op("Transpose", reverse, perm=[0, 1, 3, 2])
            scores = self.op("Add", self.op("Add", of_keys, of_distances), reverse)
        else:
            scores = self.op("MatMul", queries, by_head("key", [0, 2, 3, 1]))
        shares = self.op("Softmax", self.op("Add", scores, bias), axis=3)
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

    @cached_property
    def _row_length(self) -> str:
        if self._length:
            return self._constant([self._length])
        return self.op("Slice", self.op("Shape", "input_ids"), [1], [2])

    def _first_rows(self, table: Array) -> str:
        """Give a row for each token. `read_signature` knows the longest row that the model takes by this Slice."""
        return self._constant(table[: self._length]) if self._length else self.op("Slice", table, [0], self._row_length)

    @cached_property
    def _buckets(self) -> tuple[str, str]:
        """The distance table's rows for the distances from `length` down to `1 - length`, and for their opposites."""
        longest, span = self._config.max_length, self._config.size("bucket_size")
        distances, exact = np.arange(longest, -longest, -1), span // 2
        # Near tokens have a bucket for each distance, and the far ones share buckets that widen logarithmically.
        growth = np.log(np.maximum(abs(distances), exact) / exact) / np.log((longest - 1) / exact)
        buckets = np.sign(distances) * (np.minimum(abs(distances), exact) + np.ceil(growth * (exact - 1)).astype(int))
        # A row needs the middle `2 * length` of those.
        two_a_token = self._first_rows(np.arange(longest, 3 * longest).reshape(longest, 2))
        middle = self.op("Sub", self.op("Reshape", two_a_token, [-1]), self._row_length)
        behind, ahead = (self.op("Gather", np.clip(span + way, 0, 2 * span - 1), middle) for way in (buckets, -buckets))
        return behind, ahead

    def _distances_through(self, layer: str) -> Array:
        """Give the distances' queries or keys, as `(heads, buckets, width)`. No input changes them."""
        table, arrays = self._checkpoint.position_embeddings, self._checkpoint.arrays
        normal = (table - table.mean(1, keepdims=True)) / np.sqrt(table.var(1, keepdims=True) + self._config.epsilon)
        normal = normal * arrays[f"{DISTANCE_NORM}.weight"] + arrays[f"{DISTANCE_NORM}.bias"]
        values: Array = normal @ arrays[f"{layer}.weight"].T + arrays[f"{layer}.bias"]
        return values.reshape(len(table), self._config.size("num_heads"), -1).swapaxes(0, 1)

    def _by_distance(self, tokens: str, table: Array, buckets: str) -> str:
        """Score each token against its distance from every other. In a packed row, a window's distances are its own.

        Token i is scored against all `2 * length` distances, and that from token j is in column `length - i + j`.
        Read again in rows that are one shorter, those columns line up, so no score has to be gathered on its own.
        """
        distances = self.op("Transpose", self.op("Gather", table, buckets, axis=1), perm=[0, 2, 1])
        flat = self.op("Reshape", self.op("MatMul", tokens, distances), [0, 0, -1])
        length = self._row_length
        shorter = self.op("Add", self.op("Mul", length, [0, 0, 1, 2]), [0, 0, 0, -1])
        lined_up = self.op("Reshape", self.op("Slice", flat, length, [_TO_THE_END], [2]), shorter)
        return self.op("Slice", lined_up, [0], length, [3])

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
        array = np.asarray(value, np.int64 if np.asarray(value).dtype.kind == "i" else np.float32)
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name
