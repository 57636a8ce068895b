"""Small ONNX span models, and the same arithmetic in numpy."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bridge.tokenizers.definition import load_tokenizer
from squad_data.features.preprocessing import METADATA_KEY, Preprocessing
from squad_data.settings import FeatureSettings
from tests.helpers import BERT

BERT_IDS = 30_522
NAMES = ("input_ids", "attention_mask")


def table(rows=BERT_IDS):
    return np.random.default_rng(0).normal(size=(rows, 2)).astype(np.float32)


def numpy_logits(ids, mask):
    """Start and end logits. The mask counts for something, so feeding it as the ids, or the ids as it, shows."""
    both = table()[ids] + (mask[..., None].astype(np.float32) - 1) * 50
    return both[..., 0], both[..., 1]


def save_model(
    path,
    *,
    names=NAMES,
    order=(0, 1),
    dtype="int64",
    shape=("batch", "length"),
    outputs=("start_logits", "end_logits"),
    transposed=False,
    rows=BERT_IDS,
    metadata=None,
    positions=None,
    **saving,
):
    """`names` begins with the ids and the mask. One name in `outputs` gives one output that holds both sides."""
    constants = {"table": table(rows), "one": np.float32(1), "fifty": np.float32(50), "last": np.array([2])}
    constants |= {"start": np.array(0), "end": np.array(1)}
    node = helper.make_node
    nodes = [
        node("Cast", [names[0]], ["wide_ids"], to=TensorProto.INT64),
        node("Gather", ["table", "wide_ids"], ["embedded"]),
        node("Cast", [names[1]], ["real"], to=TensorProto.FLOAT),
        node("Sub", ["real", "one"], ["padding"]),
        node("Mul", ["padding", "fifty"], ["penalty"]),
        node("Unsqueeze", ["penalty", "last"], ["penalties"]),
        node("Add", ["embedded", "penalties"], ["both"]),
    ]
    if positions:
        # As `convert` writes it. The embeddings are zeros, so the logits are the same.
        constants |= {"positions": np.zeros((positions, 2), "f4"), "first": np.array([0]), "second": np.array([1])}
        nodes[1:2] = [
            node("Gather", ["table", "wide_ids"], ["words"]),
            node("Shape", [names[0]], ["shape"]),
            node("Slice", ["shape", "second", "last"], ["row_length"]),
            node("Slice", ["positions", "first", "row_length"], ["places"]),
            node("Add", ["words", "places"], ["embedded"]),
        ]
    if len(outputs) == 1:
        nodes.append(node("Transpose", ["both"], outputs, perm=[0, 2, 1] if transposed else [0, 1, 2]))
        output_shape = [shape[0], 2, shape[1]] if transposed else [*shape, 2]
    else:
        nodes += [node("Gather", ["both", "start" if "start" in name else "end"], [name], axis=2) for name in outputs]
        output_shape = shape
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "spans",
        [helper.make_tensor_value_info(names[at], element, shape) for at in (*order, *range(2, len(names)))],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, output_shape) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path, **saving)
    return path


def save_left_padded_model(path):
    tokenizer = replace(load_tokenizer(BERT), padding_side="left")
    carried = Preprocessing(tokenizer, FeatureSettings(64, 16, 16, "context-first"))
    return save_model(path, metadata={METADATA_KEY: carried.as_json()})
