"""`to_onnx` and `squad-data convert`, run in ONNX Runtime against the logits of transformers. Needs keras-hub."""

import gzip
import json
import os

import keras
import numpy as np
import onnx
import onnxruntime
import pytest

from bridge import DataError, SettingsError
from bridge.models.signature import read_signature
from squad_data.checkpoints import onnx_file
from squad_data.keras import SpanModel
from tests.helpers import BERT, question, squad_file
from tests.squad_data.checkpoints.support import (
    FAMILIES,
    STORED,
    carried,
    letters,
    packed_together,
    run,
    shapes,
    stored_rows,
)
from tests.squad_data.keras.support import own_model, scrambled, stored_model, tiny_backbone

# A graph of fixed shape has no others, and docs/models.md lists them.
OPERATORS = (
    "Add Cast Div Equal Erf Gather MatMul Mul Pow ReduceMean Relu Reshape Sigmoid Slice Softmax Sqrt Squeeze Sub Tanh "
    "Transpose Unsqueeze"
)


@pytest.mark.parametrize("family", FAMILIES)
def test_free_plain_and_fixed_packed_graphs_have_the_logits_of_transformers(family, tmp_path):
    model, path = stored_model(family), tmp_path / "model.onnx"
    inputs, logits = stored_rows(STORED / "checkpoints" / family / "expected.npz")
    assert model.to_onnx(path) < 1e-4
    assert list(shapes(path).items()) == [(name, ["batch", "length"]) for name in inputs]
    np.testing.assert_allclose(run(path, inputs), logits, atol=5e-5)
    assert carried(path).as_json() == model.preprocessing.as_json()
    # These small models have fewer positions than the default length, so they carry their number as the length.
    assert read_signature(path).positions == model.preprocessing.settings.max_length < 384

    inputs, logits = packed_together(inputs, logits)
    model.to_onnx(path, pack=True, batch_size=1, max_length=24)
    assert list(shapes(path).items()) == [(name, [1, 24]) for name in inputs]
    np.testing.assert_allclose(run(path, inputs), logits, atol=5e-5)
    assert carried(path).settings.max_length == 24
    proto = onnx.load(path)
    assert [(opset.domain, opset.version) for opset in proto.opset_import] == [("", 11)]
    assert {node.op_type for node in proto.graph.node} <= set(OPERATORS.split())
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_onnx_runtime_fuses_every_layer_norm_and_gelu(tmp_path):
    stored_model("distilbert").to_onnx(tmp_path / "model.onnx", pack=True, batch_size=3, max_length=24)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    assert not {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node} & {"Erf", "ReduceMean"}


def test_large_weights_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "_MOST_BYTES_INSIDE", 1000)
    monkeypatch.chdir(tmp_path)
    for _ in ("new", "replaced"):
        stored_model("roberta").to_onnx("model.onnx")
    assert (tmp_path / "model.onnx.data").stat().st_size > 1000
    inputs, logits = stored_rows(STORED / "checkpoints/roberta/expected.npz")
    np.testing.assert_allclose(run(tmp_path / "model.onnx", inputs), logits, atol=5e-5)


def test_lora_weights_reach_the_graph_and_the_answers(tmp_path):
    model = scrambled(SpanModel(tiny_backbone("DistilBert")))
    model.set_tokenizer(letters())
    before = model.answer("Who?", "Ada wrote it.")
    model.backbone.enable_lora(2)
    for weight in model.weights:
        if "lora" in weight.name:
            weight.assign(np.ones(weight.shape))
    assert model.answer("Who?", "Ada wrote it.").null_odds != pytest.approx(before.null_odds)
    assert model.to_onnx(tmp_path / "model.onnx") < 1e-3


def test_a_graph_that_differs_from_keras_replaces_nothing(tmp_path):
    path, backbone = tmp_path / "model.onnx", stored_model("camembert").backbone
    path.write_text("earlier")
    doubled = SpanModel(backbone)
    doubled.head.call = lambda hidden, training=None: 2 * keras.layers.Dense.call(doubled.head, hidden)
    with pytest.raises(DataError, match="was not written, since its logits differ"):
        doubled.to_onnx(path)
    with pytest.raises(DataError, match="not a plain Dense"):
        SpanModel(backbone, head=keras.layers.Dense(2, activation="tanh")).to_onnx(path)
    with pytest.raises(SettingsError, match="takes at most `max_length=30`"):
        stored_model("roberta").to_onnx(path, max_length=31)
    assert (os.listdir(tmp_path), path.read_text()) == (["model.onnx"], "earlier")


def test_convert_takes_a_released_model_once_it_has_a_tokenizer(cli, tmp_path):
    saved, out = tmp_path / "old.keras", tmp_path / "model.onnx"
    saved.write_bytes(gzip.decompress((STORED / "released-distilbert-packed.keras.gz").read_bytes()))
    assert "name it with --tokenizer" in cli("convert", saved, "--out", out, status=2).err
    flags = ["--tokenizer", BERT, "--stride", 1, "--order", "context-first"]
    outcome = cli("convert", saved, "--out", out, *flags, "--json")
    assert "has 30,522 tokens, and the model has 20" in outcome.err
    assert outcome.json["packed"]
    settings = carried(out).settings
    assert (settings.max_length, settings.stride, settings.order) == (12, 1, "context-first")
    inputs, logits = stored_rows(STORED / "released-distilbert-packed.npz")
    np.testing.assert_allclose(run(out, inputs), logits, atol=5e-5)

    assert "--overwrite" in cli("convert", saved, "--out", out, *flags, status=1).err
    assert "plain" in cli("convert", saved, "--out", out, *flags, "--no-pack", "--overwrite").out
    assert list(shapes(out)) == ["input_ids", "attention_mask"]


def test_convert_names_what_it_cannot_read(cli, tmp_path):
    (tmp_path / "cut.keras").write_bytes(b"PK")
    own_model().save(tmp_path / "own.keras")
    for name, message in {"cut": "cannot load", "own": "only a SpanModel", "missing": "does not exist"}.items():
        assert message in cli("convert", tmp_path / f"{name}.keras", "--out", tmp_path / "m.onnx", status=1).err
    assert "is a folder" in cli("convert", tmp_path / "own.keras", "--out", tmp_path, status=2).err


def test_a_stored_onnx_model_still_shapes_an_export_and_gives_its_answers(cli, tmp_path):
    model, inputs, results, answers = (tmp_path / name for name in ("model.onnx", "in", "out", "answers.json"))
    model.write_bytes(gzip.decompress((STORED / "roberta-packed.onnx.gz").read_bytes()))
    source = squad_file(tmp_path / "dev.json", [question("Ada wrote it.", "Ada", "Who?")])
    cli("export", source, "--model", model, "--out", inputs)
    cli("run", inputs, "--model", model, "--out", results)
    cli("score", inputs, results, "--predictions", answers)
    assert json.loads(answers.read_bytes()) == {"q": stored_model("roberta").answer("Who?", "Ada wrote it.").text}
