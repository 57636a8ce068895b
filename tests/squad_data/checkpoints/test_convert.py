"""`convert` of a checkpoint to ONNX, which needs no framework."""

import gzip
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from bridge import DataError
from squad_data import convert
from squad_data.checkpoints import onnx_file
from tests.helpers import CHECKOUT, question, squad_file
from tests.squad_data.checkpoints.support import (
    FAMILIES,
    STORED,
    carried,
    changed_checkpoint,
    expected,
    letters,
    packed_together,
    run,
)

SAVED = STORED / "saved-roberta-v1"


@pytest.mark.filterwarnings("error::bridge.DataWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_plain_and_packed_graphs_have_the_logits_of_transformers(family, tmp_path):
    for pack, (inputs, logits) in {False: expected(family), True: packed_together(*expected(family))}.items():
        done = convert(STORED / "checkpoints" / family, tmp_path / f"{pack}.onnx", pack=pack, tokenizer=letters())
        assert done.largest_difference < 1e-4
        np.testing.assert_allclose(run(done.path, inputs), logits, atol=5e-5)


def test_it_loads_no_framework_and_prints_only_its_result(tmp_path):
    convert(SAVED, tmp_path / "warm.onnx")
    program = (
        "import sys, squad_data; squad_data.convert(*sys.argv[1:], quantize='int8');"
        "print(*{'tensorflow', 'keras', 'torch', 'transformers'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, SAVED, tmp_path / "model.onnx"]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=CHECKOUT)
    assert (finished.stdout, finished.stderr) == ("\n", "")


@pytest.mark.parametrize("is_large", [False, True])
def test_an_int8_file_has_int8_kernels_and_keeps_its_tokenizer(is_large, cli, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr(onnx_file, "_MOST_BYTES_INSIDE", 1000)
    path, (inputs, logits) = tmp_path / "model.onnx", expected("roberta")
    assert "not meant for atc" in cli("convert", SAVED, "--out", path, "--quantize", "int8").out
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data"][: 1 + is_large]
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in onnx.load(path).graph.initializer) == 2 * 6
    is_real = inputs["attention_mask"] > 0
    assert 0 < np.abs(run(path, inputs) - logits)[:, is_real].mean() < logits[:, is_real].std() / 10
    assert carried(path).tokenizer.backend().get_vocab() == letters().backend().get_vocab()


def test_export_and_run_warn_of_an_untrained_head(cli, tmp_path):
    def without_head(tensors):
        return {name: array for name, array in tensors.items() if not name.startswith("qa_outputs")}

    new, stored = tmp_path / "new.onnx", tmp_path / "stored.onnx"
    folder = changed_checkpoint(tmp_path / "encoder", tensors=without_head)
    outcome = cli("convert", folder, "--out", new, "--tokenizer", SAVED)
    assert "untrained" in outcome.err
    assert "Next" not in outcome.out
    stored.write_bytes(gzip.decompress((STORED / "bert-untrained-int8.onnx.gz").read_bytes()))
    source = squad_file(tmp_path / "dev.json", [question("Ada wrote it.", "Ada", "Who?")])
    for model in (new, stored):
        inputs, results = model.with_suffix(".in"), model.with_suffix(".out")
        assert f"{model} is untrained" in cli("export", source, "--model", model, "--out", inputs).err
        assert f"{model} is untrained" in cli("run", inputs, "--model", model, "--out", results).err


def test_export_gives_no_ascend_commands_for_an_int8_model(cli, tmp_path):
    stored = tmp_path / "stored.onnx"
    stored.write_bytes(gzip.decompress((STORED / "bert-untrained-int8.onnx.gz").read_bytes()))
    source = squad_file(tmp_path / "dev.json", [question("Ada wrote it.", "Ada", "Who?")])
    for model in (stored, convert(SAVED, tmp_path / "new.onnx", quantize="int8").path):
        printed = cli("export", source, "--model", model, "--out", model.with_suffix(".in")).out
        assert "The model is int8" in printed and "squad-data run" in printed and "atc " not in printed


def test_weights_that_give_nan_replace_nothing(tmp_path):
    diverged = {"qa_outputs.bias": np.full(2, np.nan, np.float32)}
    folder, path = changed_checkpoint(tmp_path / "in", tensors=lambda tensors: tensors | diverged), tmp_path / "m.onnx"
    path.write_text("earlier")
    with pytest.raises(DataError, match="gives NaN"):
        convert(folder, path, tokenizer=letters(), overwrite=True)
    assert path.read_text() == "earlier"


def test_the_checkpoints_own_weights_are_never_replaced(cli, tmp_path):
    weights = changed_checkpoint(tmp_path) / "model.safetensors"
    assert "is also an input" in cli("convert", tmp_path, "--out", weights, "--overwrite", status=2).err


def test_a_transformers_folder_takes_window_settings_and_no_onnx_settings(cli, tmp_path):
    flags = ["convert", SAVED, "--out", tmp_path / "out", "--format", "transformers"]
    for flag in (["--pack"], ["--quantize", "int8"], ["--batch-size", 8]):
        assert f"{flag[0]} is for ONNX files" in cli(*flags, *flag, status=2).err
    assert "at most --max-length 30" in cli(*flags, "--max-length", 31, status=2).err
    assert cli(*flags, "--stride", 2, "--json").json["settings"]["stride"] == 2
    assert json.loads((tmp_path / "out/config.json").read_bytes())["squad_data"]["settings"]["stride"] == 2
