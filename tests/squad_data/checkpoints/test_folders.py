"""Reading transformers folders, and saving them, with no framework."""

import json
import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from bridge import DataError, DataWarning, MissingExtraError, OutputError, SettingsError
from bridge.tokenizers.definition import load_tokenizer
from squad_data import convert
from squad_data.checkpoints import families, folders
from squad_data.checkpoints.folders import read_checkpoint, save_checkpoint
from tests.helpers import DISTILBERT, ROBERTA, tree
from tests.squad_data.checkpoints.support import FAMILIES, STORED, carried, changed_checkpoint, expected, letters, run


def stored(family):
    return read_checkpoint(STORED / "checkpoints" / family, letters())


def train_in_pytorch(folder):
    """Change the files as `save_pretrained` into the same folder does."""
    weights, config = folder / "model.safetensors", folder / "config.json"
    save_file({name: array * 2 for name, array in load_file(weights).items()}, weights)
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"transformers_version": "5.2.0"}))


def test_every_family_has_a_checkpoint():
    assert set(FAMILIES) == set(families.FAMILIES)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", "deberta"),
        ("model_type", "modernbert"),
        ("position_embedding_type", "relative_key"),
        ("hidden_act", "mish"),
        ("is_decoder", True),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(key, value, tmp_path):
    with pytest.raises(
        SettingsError, match=f"has the {key} {value!r}.*train it.* Trainer.* export the model from PyTorch to ONNX"
    ):
        read_checkpoint(changed_checkpoint(tmp_path, **{key: value}))


def test_a_damaged_checkpoint_is_refused(tmp_path):
    weights, wrong_head = tmp_path / "model.safetensors", {"qa_outputs.weight": np.zeros((3, 8), np.float32)}
    for damage, cause in [
        (lambda: changed_checkpoint(tmp_path, num_hidden_layers=3), "no tensor encoder.layer.2"),
        (lambda: changed_checkpoint(tmp_path, tensors=lambda tensors: tensors | wrong_head), "qa_outputs.weight"),
        (lambda: weights.write_bytes(weights.read_bytes()[:-9]), "header.* cut short, or is only a Git LFS pointer"),
        (weights.unlink, "No such file.* if it has a pytorch_model.bin, save it again"),
    ]:
        damage()
        with pytest.raises(DataError, match=f"cannot load the checkpoint {tmp_path}: .*{cause}"):
            read_checkpoint(tmp_path, tokenizer=letters())
    for path in (tmp_path / "config.json", tmp_path / "missing"):
        with pytest.raises(DataError, match="is not a folder"):
            read_checkpoint(path)


def test_the_folders_that_training_in_pytorch_leaves_are_told_what_to_name(tmp_path):
    (tmp_path / "manifest.json").write_text('{"by": "another tool"}')
    for step in (500, 1000):
        changed_checkpoint(tmp_path / f"checkpoint-{step}")
    with pytest.raises(DataError, match=r"one of the models inside it, such as .*checkpoint-1000$"):
        read_checkpoint(tmp_path)
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(DataError, match="is a PEFT adapter, so merge it"):
        read_checkpoint(tmp_path)


def test_a_mistyped_folder_is_not_only_told_to_install_keras(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(MissingExtraError, match="there is no folder my_model; if it is a keras-hub preset"):
        read_checkpoint("my_model")


def test_a_config_without_a_model_type_is_told_so(cli, tmp_path):
    config = json.loads((changed_checkpoint(tmp_path / "old") / "config.json").read_bytes())
    del config["model_type"]
    (tmp_path / "old/config.json").write_text(json.dumps(config))
    message = cli("convert", tmp_path / "old", "--out", tmp_path / "model.onnx", status=1).err
    assert "has no model_type" in message
    assert "preset" not in message


def test_a_config_that_lacks_a_size_names_it(tmp_path):
    with pytest.raises(DataError, match="gives no whole number for num_attention_heads"):
        read_checkpoint(changed_checkpoint(tmp_path, num_attention_heads=None))


def test_distilbert_ignores_a_stray_epsilon(tmp_path):
    folder = changed_checkpoint(tmp_path / "stray", "distilbert", layer_norm_eps=0.5)
    convert(folder, tmp_path / "model.onnx", tokenizer=letters())
    inputs, logits = expected("distilbert")
    np.testing.assert_allclose(run(tmp_path / "model.onnx", inputs), logits, atol=5e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_folder_has_the_tensors_and_the_class_that_transformers_wrote(family, tmp_path):
    source = STORED / "checkpoints" / family
    save_checkpoint(stored(family), tmp_path)
    theirs = {name: array for path in source.glob("*.safetensors") for name, array in load_file(path).items()}
    np.testing.assert_equal(load_file(tmp_path / "model.safetensors"), theirs)
    ours, original = (json.loads((folder / "config.json").read_bytes()) for folder in (tmp_path, source))
    assert ours["architectures"] == original["architectures"]


@pytest.mark.parametrize(("family", "tokenizer"), [("distilbert", DISTILBERT), ("roberta", ROBERTA)])
@pytest.mark.filterwarnings("ignore:.*is it its own")
def test_transformers_reads_back_the_same_tokenizer(family, tokenizer, tmp_path):
    convert(STORED / "checkpoints" / family, tmp_path, format="transformers", tokenizer=tokenizer)
    assert load_tokenizer(tmp_path).fingerprint == load_tokenizer(tokenizer).fingerprint


def test_the_stored_folder_gives_its_logits_settings_and_threshold_to_an_onnx_file(tmp_path):
    convert(STORED / "saved-roberta-v1", tmp_path / "model.onnx")
    inputs, logits = expected("roberta")
    np.testing.assert_allclose(run(tmp_path / "model.onnx", inputs), logits, atol=5e-5)
    found = carried(tmp_path / "model.onnx")
    assert (found.settings.max_length, found.settings.stride, found.settings.order) == (28, 3, "context-first")
    assert found.null_threshold == -1.5


def test_training_elsewhere_outdates_the_saved_threshold(tmp_path):
    save_checkpoint(read_checkpoint(STORED / "saved-roberta-v1"), tmp_path)
    assert read_checkpoint(tmp_path, letters()).preprocessing.null_threshold == -1.5
    train_in_pytorch(tmp_path)
    with pytest.warns(DataWarning, match="have changed since its no-answer threshold of -1.5 was chosen"):
        found = read_checkpoint(tmp_path, letters()).preprocessing
    assert (found.null_threshold, found.settings.stride) == (None, 3)


def test_a_newer_releases_folder_is_refused_by_name(tmp_path):
    with pytest.raises(DataError, match="written by a newer squad-data"):
        read_checkpoint(changed_checkpoint(tmp_path, squad_data={"version": 99}))


def test_a_classifiers_head_is_new_until_its_weights_change(tmp_path):
    def without_head(tensors):
        return {name: array for name, array in tensors.items() if not name.startswith("qa_outputs")}

    source = changed_checkpoint(tmp_path / "classifier", tensors=without_head, id2label=dict(enumerate("abc")))
    with pytest.warns(DataWarning, match="is untrained"):
        convert(source, tmp_path / "saved", format="transformers", tokenizer=letters())
    assert "id2label" not in (tmp_path / "saved/config.json").read_text()
    assert not read_checkpoint(tmp_path / "saved", letters()).head_trained

    # Fine-tuning in PyTorch changes the weights, and keeps our entry in the config.
    train_in_pytorch(tmp_path / "saved")
    assert read_checkpoint(tmp_path / "saved", letters()).head_trained


def test_a_folder_appears_whole_and_replaces_only_our_own(tmp_path, monkeypatch):
    checkpoint, ours = stored("bert"), tmp_path / "ours"
    theirs = shutil.copytree(STORED / "checkpoints/bert", tmp_path / "theirs")
    with pytest.raises(OutputError, match="holds other files"):
        save_checkpoint(checkpoint, theirs, overwrite=True)
    save_checkpoint(checkpoint, ours)
    before = tree(ours)
    with pytest.raises(OutputError, match="overwrite"):
        save_checkpoint(checkpoint, ours)

    files = folders.transformers_files(stored("albert"))
    monkeypatch.setattr(folders, "transformers_files", lambda _: files | {"no such folder/last file": b""})
    with pytest.raises(OutputError):
        save_checkpoint(checkpoint, ours, overwrite=True)
    assert (tree(ours), sorted(os.listdir(tmp_path))) == (before, ["ours", "theirs"])


def test_an_epsilon_that_transformers_would_ignore_is_refused(tmp_path):
    checkpoint = stored("distilbert")
    config = families.ModelConfig({**checkpoint.config.values, "layer_norm_eps": 1e-5})
    with pytest.raises(SettingsError, match="always uses 1e-12"):
        save_checkpoint(replace(checkpoint, config=config), tmp_path)
