"""`export --model`, `run` and `compare`, with small ONNX models."""

import json
import os
import shlex
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import bridge
from bridge.models.signature import read_signature
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.checksums import write_file
from bridge.tokenizers.definition import load_tokenizer
from squad_data import SquadDataModule
from squad_data.features.preprocessing import METADATA_KEY, Preprocessing
from squad_data.settings import FeatureSettings
from tests.helpers import BERT, DISTILBERT, SMALL, tree
from tests.onnx_models import NAMES, numpy_logits, save_model
from tests.runners import run_device

SOURCE = "synthetic:count=12"
WINDOWS = ["--stride", 8, "--max-question-length", 16]
MODEL = ["--model", "model.onnx"]


pytestmark = pytest.mark.usefixtures("in_new_folder")


@pytest.fixture(scope="module")
def expected():
    """numpy's answers, by a route that shares no file with the commands."""
    dm = SquadDataModule(validation=SOURCE, max_length=64, stride=8, max_question_length=16)
    arrays = dm.predict_stream().arrays()
    return {answer.id: answer.text for answer in dm.answers(*numpy_logits(*(arrays[name] for name in NAMES)))}


def answers(cli, *arguments):
    cli("score", *arguments, "--predictions", "answers.json", "--overwrite")
    return json.loads(Path("answers.json").read_text())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({}, []),
        ({"dtype": "int32", "order": (1, 0), "names": ("input_ids:0", "input_mask:0")}, ["--format", "npy"]),
        ({"shape": (5, 64), "outputs": ["logits"]}, []),
        ({"shape": (5, 64), "dtype": "int32", "order": (1, 0), "outputs": ("end_logits", "start_logits")}, []),
        ({"outputs": ["logits"], "transposed": True}, ["--buckets", 3]),
        ({"names": ("x", "y"), "order": (1, 0)}, ["--inputs", "attention_mask,input_ids"]),
        ({"names": ("x", "padding_mask", "segment_ids")}, ["--inputs", "x=input_ids", "--buckets", "32,48"]),
        ({"names": (*NAMES, "segment_ids"), "dtype": "int32"}, ["--layout", "mindspore-bert"]),
    ],
)
def test_export_run_and_score_give_what_numpy_gives(cli, expected, model, options):
    signature = read_signature(save_model("model.onnx", **model))
    shape = [] if "shape" in model else ["--max-length", 64, "--batch-size", 5]
    lines = cli("export", SOURCE, *MODEL, "--out", "in", *shape, *WINDOWS, *options).out.splitlines()
    assert "rows a second" in cli("run", "in", *MODEL, "--out", "reference").out
    assert answers(cli, "in", "reference") == expected
    cli("verify", "reference")

    # A device's results carry no manifest, so only the export's record of the outputs can guide the scoring.
    shutil.copytree("reference", "results", ignore=shutil.ignore_patterns("manifest.json"))
    assert answers(cli, "in", "results") == expected
    converter = shlex.split([line for line in lines if line.startswith("  atc ")][-1])
    assert f"--input_shape={';'.join(f'{tensor.name}:5,64' for tensor in signature.inputs)}" in converter
    runner = shlex.split(lines[-1])
    folders = runner[runner.index("--input") + 1].split(",")
    assert (len(folders), all(map(os.path.isdir, folders))) == (len(signature.inputs), True)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"shape": (5, 64)}, ["--batch-size", 4], "fixed at --batch-size 5"),
        ({"shape": (5, 64)}, ["--max-length", 384], "fixed at --max-length 64"),
        ({"shape": (5, 64)}, ["--buckets", 2], "free length"),
        ({}, ["--dtype", "int32"], "takes input_ids as int64"),
        ({}, ["--pack"], "takes no sequence_ids"),
        ({}, ["--inputs", "attention_mask,input_ids"], "in the order input_ids, attention_mask"),
        ({}, ["--inputs", "input_id=input_ids"], "did you mean 'input_ids'"),
        ({}, ["--layout", "modelzoo-bert"], "takes 2 inputs"),
        ({"names": (*NAMES, "segment_ids")}, ["--layout", "modelzoo-bert"], "attention_mask in the place of"),
        ({"names": ("x", "input_mask")}, [], "the input 'x'"),
        ({"names": (*NAMES, "position_ids")}, [], "only packed rows"),
        ({"rows": 28_996}, [], "has 30,522 ids"),
    ],
)
def test_what_contradicts_the_model_gets_one_line(cli, model, options, message):
    save_model("model.onnx", **model)
    error = cli("export", SOURCE, *MODEL, "--out", "in", *options, status=2).err
    assert (message in error, error.count("\n"), os.listdir()) == (True, 1, ["model.onnx"])


def test_a_much_smaller_tokenizer_gets_a_warning_and_a_padded_table_does_not(cli):
    save_model("model.onnx", rows=30_592)
    assert cli("export", SOURCE, *MODEL, "--out", "a").err == ""
    assert "has 28,996 ids" in cli("export", SOURCE, *MODEL, "--out", "b", "--tokenizer", DISTILBERT).err


def test_a_model_that_carries_its_preprocessing_needs_nothing_more(cli):
    carried = Preprocessing(load_tokenizer(DISTILBERT), FeatureSettings(64, 8, 16, "context-first"))
    names = (*NAMES, "position_ids", "sequence_ids")
    save_model("model.onnx", names=names, metadata={METADATA_KEY: carried.as_json()})
    found = cli("export", SOURCE, *MODEL, "--out", "in", "--stride", 8, "--alignment", "strict", "--json").json
    squad = found["details"]["squad"]
    assert squad["settings"] == vars(carried.settings) | {"alignment": "strict"}
    assert (squad["tokenizer"], squad["windows_per_row"]) == (DISTILBERT, 6)
    assert squad["tokenizer_revision"] == carried.tokenizer.revision
    for flag in (["--order", "question-first"], ["--tokenizer", BERT]):
        assert flag[0] in cli("export", SOURCE, *MODEL, "--out", "other", *flag, status=2).err

    cli("export", SOURCE, "--out", "other", "--pack", *SMALL, "--inputs", ",".join(names), "--dtype", "int64")
    assert cli("run", "in", *MODEL, "--out", "right").err == ""
    warnings = cli("run", "other", *MODEL, "--out", "wrong").err
    assert f"was made with {BERT}" in warnings
    assert "--order context-first" in warnings


def test_a_saved_copy_of_a_tokenizer_stands_for_the_original(cli):
    # Saving a SentencePiece tokenizer moves its scores in the last digit, which likewise changes only the bytes.
    original = load_tokenizer(BERT)
    copy = replace(original, name="saved", backend_json=original.backend_json + b"\n")
    save_model("model.onnx", metadata={METADATA_KEY: Preprocessing(copy, FeatureSettings(64, 8, 16)).as_json()})
    cli("export", SOURCE, "--out", "in", *SMALL, "--inputs", ",".join(NAMES), "--dtype", "int64")
    assert cli("run", "in", *MODEL, "--out", "results").err == ""
    cli("export", SOURCE, *MODEL, "--tokenizer", BERT, "--out", "named")


def test_a_model_without_an_answer_head_gets_a_warning(cli):
    model = onnx.load(save_model("model.onnx", outputs=["last_hidden_state"]))
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 768
    onnx.save(model, "model.onnx")
    assert "with its answer head" in cli("export", SOURCE, *MODEL, "--out", "in").err


def test_the_weights_are_not_read():
    path = save_model("model.onnx", rows=1_000_000)
    tracemalloc.start()
    signature = read_signature(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert signature.table_rows == {"input_ids": 1_000_000}
    assert peak < os.path.getsize(path) / 10


def test_a_damaged_model_or_missing_weights_get_one_line(cli):
    save_model("model.onnx", save_as_external_data=True, location="weights.data")
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL)
    cli("run", "in", *MODEL, "--out", "whole")
    os.truncate("weights.data", 100)
    assert "weights.data, which is cut short" in cli("run", "in", *MODEL, "--out", "out", status=1).err
    os.unlink("weights.data")
    assert cli("export", SOURCE, *MODEL, "--out", "b", *SMALL, "--buckets", 2).err.count("which is missing") == 1
    assert "weights.data, which is missing" in cli("run", "in", *MODEL, "--out", "out", status=1).err

    whole = Path(save_model("model.onnx")).read_bytes()
    for content in (b"", whole[:5000], whole[:-3], b"version https://git-lfs.github.com/spec/v1\n", bytes(99)):
        Path("model.onnx").write_bytes(content)
        for command in (["export", SOURCE], ["run", "in"]):
            error = cli(*command, *MODEL, "--out", "out", status=1).err
            assert ("model.onnx is" in error, error.count("\n"), os.path.exists("out")) == (True, 1, False)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({}, "takes input_ids as int64"),
        ({"dtype": "int32", "order": (1, 0)}, "takes attention_mask in the place of 00_input_ids"),
        ({"dtype": "int32", "shape": (8, 64)}, "in the shape (8, 64)"),
        ({"dtype": "int32", "rows": 200}, "failed on squad_bs4_0"),
    ],
)
def test_run_refuses_files_that_do_not_fit_and_leaves_nothing(cli, model, message):
    assert "PyTorch take int64" in cli("export", SOURCE, "--out", "in", *SMALL, "--inputs", ",".join(NAMES)).out
    save_model("model.onnx", **model)
    assert message in cli("run", "in", *MODEL, "--out", "out", status=1).err
    assert sorted(os.listdir()) == ["in", "model.onnx"]


def test_run_writes_what_a_runner_writes_and_replaces_nothing_unasked(cli):
    save_model("model.onnx")
    assert (
        "PyTorch" not in cli("export", SOURCE, "--out", "in", *SMALL, "--inputs", ",".join(NAMES), "--dtype=int64").out
    )
    assert cli("run", "in", *MODEL, "--out", "out", "--provider", "cpu", "--json").json["rows_per_second"] > 0
    ours = {name: content for name, content in tree(Path("out")).items() if name != "manifest.json"}
    assert ours == tree(run_device(Path("in"), Path("device"), numpy_logits))
    assert "--overwrite" in cli("run", "in", *MODEL, "--out", "out", status=1).err
    assert "it has" in cli("run", "in", *MODEL, "--out", "new", "--provider", "abacus", status=2).err
    assert "inside the export" in cli("run", "in", *MODEL, "--out", "in/results", status=2).err

    cli("export", SOURCE, *MODEL, "--out", "other", *SMALL, "--order", "context-first")
    assert "made from other input files" in cli("score", "other", "out").err


def test_records_follow_the_model_and_compare_over_real_tokens(cli):
    ids, mask = np.arange(1, 21).reshape(5, 4), np.tril(np.ones((5, 4), int))
    write_file("data.tfrecord", tfrecord_blocks({"input_ids": ids, "input_mask": mask, "label": ids[:, 0]}))
    save_model("model.onnx", order=(1, 0), dtype="int32", shape=(2, 6), outputs=["logits"])
    manifest = cli("export-records", "data.tfrecord", *MODEL, "--out", "in", "--json").json
    assert manifest["model_inputs"] == ["00_input_mask", "01_input_ids"]
    assert manifest["model"]["outputs"] == [{"name": "logits", "dtype": "float32", "shape": [2, 6, 2]}]
    assert bridge.read_export("in")["label"].ravel().tolist() == ids[:, 0].tolist()
    assert "as int32" in cli("export-records", "data.tfrecord", *MODEL, "--out=b", "--dtype=int64", status=2).err
    bridge.run_export("in", "reference", model="model.onnx")

    def device(mask, ids):
        both = np.stack(numpy_logits(ids, mask), -1)
        both[mask == 0] = 7
        both[ids == 13] += 0.5
        return [both.astype("f2")]

    run_device(Path("in"), Path("results"), device, "ais_bench")
    (found,) = cli("compare", "in", "reference", "results", "--json").json["outputs"]
    right, wrong = np.stack(numpy_logits(ids, mask), -1)[mask == 1], device(mask, ids)[0][mask == 1].astype("f8")
    assert found["cosine"] == pytest.approx((right * wrong).sum() / np.linalg.norm(right) / np.linalg.norm(wrong))
    assert found["largest_error"] == pytest.approx(0.5, abs=0.01)
    assert (found["values"], found["worst_rows"][0]["row"]) == (2 * mask.sum(), 3)
    assert "under --min-cosine" in cli("compare", "in", "reference", "results", "--min-cosine", 0.9999, status=1).err


def test_runs_that_nothing_describes_compare_by_the_dtypes_given():
    values = np.random.default_rng(0).normal(size=(7, 3)).astype("f4")
    bridge.export(bridge.from_numpy({"x": values}, batch_size=4), "in")
    run_device(Path("in"), Path("a"), lambda x: [x])
    run_device(Path("in"), Path("b"), lambda x: [(x.view("u4") >> 16).astype("u2")])
    run_device(Path("in"), Path("nan"), lambda x: [np.where(x == values[5, 0], np.nan, x)], suffix="npy")
    (found,) = bridge.compare_results("in", "a", "b", dtype=["float32", "bfloat16"])
    assert (found.values, found.real_tokens_only, 0 < found.largest_error < 0.02) == (21, False, True)
    with pytest.warns(bridge.DataWarning, match="suspect"):
        bridge.compare_results("in", "a", "b")
    with pytest.raises(bridge.DataError, match="row 5: the second run holds NaN"):
        bridge.compare_results("in", "a", "nan")
