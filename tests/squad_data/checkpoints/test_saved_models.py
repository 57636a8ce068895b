"""A saved model is held to its manifest, and no output replaces one of its files."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

from bridge import DataError, SettingsError
from squad_data import Answerer, convert
from squad_data.checkpoints.folders import read_checkpoint
from tests.helpers import CHECKOUT, tree
from tests.squad_data.inference.support import tiny_folder


@pytest.fixture(params=["saved", "trained"])
def folder(request, tmp_path):
    if request.param == "saved":
        return tiny_folder(tmp_path / "model")
    return shutil.copytree(CHECKOUT / "tests/stored/training-v1", tmp_path / "model")


def edit_config(folder, **entries):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_bytes()) | entries))


def test_damaged_weights_are_refused_also_beside_an_edited_config(folder, tmp_path):
    Answerer(folder)
    edit_config(folder, note="mine")
    Answerer(folder)
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-900] + bytes(900))
    for use in (Answerer, read_checkpoint, lambda model: convert(model, tmp_path / "model.onnx")):
        with pytest.raises(DataError, match=r"model\.safetensors is damaged.* delete the manifest\.json"):
            use(folder)
    (folder / "manifest.json").unlink()
    Answerer(folder)


def test_a_damaged_vocabulary_is_refused(folder):
    (folder / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes().replace(b'"##q"', b'"##Q"'))
    with pytest.raises(DataError, match=r"tokenizer\.json is damaged"):
        read_checkpoint(folder)


@pytest.mark.filterwarnings("ignore:the weights of .* have changed")
def test_links_and_a_model_that_transformers_saved_over_ours_are_no_damage(folder, tmp_path):
    weights = folder / "model.safetensors"
    weights.symlink_to(weights.rename(tmp_path / "blob"))
    before = read_checkpoint(folder).arrays["qa_outputs.weight"]
    save_file({name: array * 2 for name, array in load_file(weights).items()}, weights)
    edit_config(folder, transformers_version="5.2.0")
    assert (read_checkpoint(folder).arrays["qa_outputs.weight"] == before * 2).all()


def test_no_output_replaces_a_file_of_the_model(folder, tmp_path):
    before, other = tree(folder), tiny_folder(tmp_path / "other")
    for name in before:
        with pytest.raises(SettingsError, match="is also an input"):
            convert(folder, folder / name, overwrite=True)
    with pytest.raises(SettingsError, match="is also an input"):
        convert(other, folder / "tokenizer.json", tokenizer=folder, overwrite=True)
    with pytest.raises(SettingsError, match="is also the model"):
        convert(folder, folder, format="transformers", overwrite=True)
    assert tree(folder) == before
    for _ in range(2):
        convert(folder, folder / "model.onnx", overwrite=True)


def test_a_cut_manifest_does_not_switch_the_check_off(folder):
    (folder / "manifest.json").write_bytes((folder / "manifest.json").read_bytes()[:100])
    with pytest.raises(DataError, match=r"manifest\.json"):
        read_checkpoint(folder)


def test_a_saved_folder_is_checked_on_the_hub_too(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    weights = tiny_folder(tmp_path / "models--team--model/snapshots" / ("a" * 40)) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-900] + bytes(900))
    with pytest.raises(DataError, match=r"model\.safetensors is damaged"):
        read_checkpoint(f"team/model@{'a' * 40}")
