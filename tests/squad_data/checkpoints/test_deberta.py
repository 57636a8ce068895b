"""What is particular to DeBERTa-v3. The tests that run for every family have the rest."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bridge import DataError, SettingsError
from bridge.models.float16 import Float16Rehearsal
from bridge.models.signature import read_signature
from squad_data import Answerer, convert
from squad_data.checkpoints.folders import read_checkpoint
from tests.helpers import DEBERTA, question, squad_file
from tests.squad_data.checkpoints.support import STORED, changed_checkpoint, expected, letters, run

FAMILY = "deberta-v2"
TINY = STORED / "checkpoints" / FAMILY


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("conv_kernel_size", 3),
        ("relative_attention", False),
        ("position_biased_input", True),
        ("share_att_key", False),
        ("pos_att_type", ["c2p"]),
        ("norm_rel_ebd", "none"),
        ("max_relative_positions", 16),
        ("type_vocab_size", 2),
    ],
)
def test_the_settings_of_older_models_are_refused_by_name(key, value, tmp_path):
    with pytest.raises(SettingsError, match=f"has the {key} "):
        read_checkpoint(changed_checkpoint(tmp_path, FAMILY, **{key: value}))


def test_a_model_without_buckets_is_refused(tmp_path):
    with pytest.raises(DataError, match="position_buckets"):
        read_checkpoint(changed_checkpoint(tmp_path, FAMILY, position_buckets=-1))


def test_a_config_means_what_it_does_to_transformers(tmp_path):
    path = changed_checkpoint(tmp_path, FAMILY, pos_att_type="p2c|c2p", max_relative_positions=32) / "config.json"
    config = json.loads(path.read_bytes())
    del config["layer_norm_eps"]
    path.write_text(json.dumps(config))
    assert read_checkpoint(tmp_path, letters()).config.epsilon == 1e-7
    del config["position_biased_input"]
    path.write_text(json.dumps(config))
    with pytest.raises(SettingsError, match="has the position_biased_input True"):
        read_checkpoint(tmp_path, letters())


def test_a_row_has_the_same_logits_at_every_length_and_nearly_so_in_float16(tmp_path):
    path, (inputs, logits) = convert(TINY, tmp_path / "model.onnx", tokenizer=letters()).path, expected(FAMILY)
    for length in (9, 10, 31, 32):
        row = {name: np.pad(rows[1:2], ((0, 0), (0, 8)))[:, :length] for name, rows in inputs.items()}
        np.testing.assert_allclose(np.stack(run(path, row))[:, 0, :9], logits[:, 1, :9], atol=5e-5)
    rehearsal = Float16Rehearsal(read_signature(path))
    np.testing.assert_allclose(rehearsal.predict(list(inputs.values())), logits, atol=0.02)
    assert not rehearsal.overflows


@pytest.mark.parametrize("pack", [False, True])
def test_it_is_quantized_and_answers_on_every_route(pack, cli, tmp_path):
    folder = convert(TINY, tmp_path / "folder", format="transformers", tokenizer=letters()).path
    source, out = squad_file(tmp_path / "dev.json", [question("Ada wrote it.", "Ada", "Who?")]), tmp_path / "out.jsonl"
    answer = Answerer(folder).answer("Who?", "Ada wrote it.")
    path = convert(folder, tmp_path / "model.onnx", pack=pack).path
    cli("predict", source, "--model", path, "--out", out)
    assert answer.text and json.loads(out.read_bytes())["prediction"] == answer.text
    quantized = Answerer(convert(folder, tmp_path / "int8.onnx", pack=pack, quantize="int8").path)
    assert 0 < abs(quantized.answer("Who?", "Ada wrote it.").null_odds - answer.null_odds) < 0.2


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("TORCH_PYTHON"), reason="`make test-pytorch` runs this")
def test_a_real_encoder_has_the_logits_of_pytorch_at_every_distance(tmp_path):
    folder = convert(DEBERTA, tmp_path / "folder", format="transformers").path
    # The first row has all 512 positions.
    texts = json.dumps([["Who?", "Why not?"], [" ".join(["Ada wrote it, in Zürich."] * 99), "So."]])
    script = Path(__file__).parents[1] / "keras/pytorch_logits.py"
    subprocess.run([os.environ["TORCH_PYTHON"], script, folder, texts], check=True)
    inputs = dict(np.load(f"{folder}.npz"))
    logits, is_real = inputs.pop("logits"), inputs["attention_mask"] > 0
    assert is_real.shape == (2, 512)
    ours = run(convert(folder, tmp_path / "model.onnx").path, {name: np.int32(rows) for name, rows in inputs.items()})
    np.testing.assert_allclose(np.stack(ours)[:, is_real], logits[:, is_real], atol=1e-4)
