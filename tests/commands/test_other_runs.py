"""Results and settings that come from somewhere other than the export at hand."""

import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest

import bridge
from bridge.tokenizers.definition import load_tokenizer
from squad_data import SquadDataModule, Synthetic
from tests.helpers import BERT, SMALL
from tests.onnx_models import numpy_logits, save_model
from tests.runners import run_device

SOURCE = "synthetic:count=20,max_words=40"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("model.onnx")


def test_a_reference_must_be_a_run_of_the_same_rows(cli, tmp_path):
    for out, options in {"same": [], "other": ["--order", "context-first"]}.items():
        cli("export", SOURCE, "--model", "model.onnx", "--out", out, *SMALL, *options)
        cli("run", out, "--model", "model.onnx", "--out", f"{out}-run")
    cli(
        "export",
        SOURCE,
        "--inputs",
        "input_ids,attention_mask",
        "--dtype",
        "int16",
        "--out",
        "inputs",
        *SMALL,
        "--line-breaks",
        "space",
    )
    results = run_device(tmp_path / "inputs", tmp_path / "results", numpy_logits)
    assert "another export?" not in cli("score", "inputs", results, "--reference", "same-run").err
    assert "cannot be the reference" in cli("score", "inputs", results, "--reference", "other-run", status=1).err


def test_one_buckets_results_are_read_without_a_warning(cli, tmp_path):
    cli("export", SOURCE, "--model", "model.onnx", "--out", "inputs", *SMALL, "--buckets", 2)
    cli("run", "inputs", "--model", "model.onnx", "--out", "reference")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(bridge.read_results(min(tmp_path.glob("inputs/length_*")), "reference")) == 2


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_two_runs_of_unknown_width_get_a_warning_if_they_are_not_float32(cli, tmp_path, dtype):
    cli("export", SOURCE, "--out", "inputs", *SMALL)
    for name in "ab":
        run_device(tmp_path / "inputs", tmp_path / name, lambda *x: [np.stack(numpy_logits(*x[:2]), -1).astype(dtype)])
    assert ("name its type with --dtype" in cli("compare", "inputs", "a", "b").err) == (dtype == "float16")


def test_buckets_with_left_padding_get_a_warning():
    tokenizer = replace(load_tokenizer(BERT), padding_side="left")
    dm = SquadDataModule(validation=Synthetic(20), tokenizer=tokenizer, order="context-first")
    with pytest.warns(bridge.DataWarning, match="may answer otherwise in buckets"):
        dm.export("inputs", buckets=2)


def test_read_results_reads_the_dtype_that_the_run_recorded_or_the_models_shape_shows(cli, tmp_path):
    model = onnx.load("model.onnx")
    for output in model.graph.output:
        model.graph.node.append(onnx.helper.make_node("Cast", [output.name], [f"{output.name}_half"], to=10))
        output.name, output.type.tensor_type.elem_type = f"{output.name}_half", onnx.TensorProto.FLOAT16
    onnx.save(model, "half.onnx")
    cli("export", SOURCE, "--inputs", "input_ids,attention_mask", "--dtype", "int64", "--out", "inputs", *SMALL)
    cli("run", "inputs", "--model", "half.onnx", "--out", "reference")
    cli("export", SOURCE, "--model", "model.onnx", "--out", "shaped", *SMALL)
    run_device(tmp_path / "shaped", tmp_path / "device", lambda *x: [side.astype("f2") for side in numpy_logits(*x)])
    rows = bridge.read_export("inputs")
    expected = np.array(numpy_logits(rows["input_ids"], rows["attention_mask"]), "f2")
    for export, results in (("inputs", "reference"), ("shaped", "device")):
        np.testing.assert_array_equal(np.array(bridge.read_results(export, results)), expected, strict=True)


def test_read_results_takes_int32_from_the_model_although_float32_has_the_same_size(cli, tmp_path):
    model = onnx.load("model.onnx")
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.INT32
    onnx.save(model, "whole.onnx")
    cli("export", SOURCE, "--model", "whole.onnx", "--out", "inputs", *SMALL)
    run_device(tmp_path / "inputs", tmp_path / "device", lambda ids, mask: [ids.astype("i4"), mask.astype("i4")])
    ids = bridge.read_export("inputs")["input_ids"].astype("i4")
    np.testing.assert_array_equal(bridge.read_results("inputs", "device")[0], ids, strict=True)
    assert bridge.read_results("inputs", "device", dtype="float32")[0].dtype == "float32"
