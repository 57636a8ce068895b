"""The user's value, else the model's, else the default: one rule for `export --model` and for `dm.export`."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import bridge
from bridge import DataWarning, SettingsError
from bridge.tokenizers.definition import load_tokenizer
from squad_data import SquadDataModule
from squad_data.features.preprocessing import METADATA_KEY, Choices, Preprocessing
from squad_data.settings import FeatureSettings
from tests.helpers import BERT, DISTILBERT, tree
from tests.onnx_models import NAMES, save_model

SOURCE = "synthetic:count=12"
CARRIED = FeatureSettings(128, 32, 24, "context-first")
PACKED = (*NAMES, "position_ids", "sequence_ids")


@pytest.fixture
def carrying(tmp_path):
    metadata = {METADATA_KEY: Preprocessing(load_tokenizer(DISTILBERT), CARRIED).as_json()}
    return lambda **model: save_model(tmp_path / "model.onnx", rows=28_996, metadata=metadata, **model)


def settings_of(manifest):
    return FeatureSettings(**manifest["details"]["squad"]["settings"])


@pytest.mark.parametrize(
    "chosen", [{}, {"max_length": 256}, {"max_length": 384}, {"stride": 64}, {"max_question_length": 50}]
)
def test_a_models_settings_are_defaults_for_the_command_and_the_module(cli, tmp_path, carrying, chosen):
    model, flags = carrying(positions=384), [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()]
    outcome = cli("export", SOURCE, "--model", model, "--out", tmp_path / "command", *flags, "--json")
    assert (settings_of(outcome.json), outcome.err) == (replace(CARRIED, **chosen), "")
    SquadDataModule(validation=SOURCE, **chosen).export(tmp_path / "module", model=model)
    assert tree(tmp_path / "module") == tree(tmp_path / "command")
    cli("run", tmp_path / "command", "--model", model, "--out", tmp_path / "results")


def test_the_models_stride_shrinks_for_a_short_row_and_the_users_does_not(cli, tmp_path, carrying):
    command = ["export", SOURCE, "--model", carrying(), "--out", tmp_path / "out", "--max-length", 32]
    assert "a row of 32 tokens" in cli(*command, "--stride", 30, status=2).err
    assert settings_of(cli(*command, "--json").json) == replace(
        CARRIED, max_length=32, stride=6, max_question_length=16
    )


def test_a_row_longer_than_the_models_positions_is_refused(cli, tmp_path, carrying):
    model = carrying(positions=200)
    command = ["export", SOURCE, "--model", model, "--out", tmp_path / "out", "--max-length"]
    assert "at most --max-length 200, so it cannot take 201" in cli(*command, 201, status=2).err
    cli(*command, 200)
    with pytest.raises(SettingsError, match="at most `max_length=200`"):
        SquadDataModule(validation=SOURCE, max_length=256).export(tmp_path / "other", model=model)


@pytest.mark.parametrize(
    ("model", "typed"),
    [
        ({"shape": (4, 128)}, {"max_length": 384}),
        ({"positions": 128}, {"max_length": 384}),
        ({}, {"order": "question-first"}),
        ({}, {"tokenizer": BERT}),
    ],
)
def test_a_typed_default_that_the_model_cannot_take_is_refused(tmp_path, carrying, model, typed):
    with pytest.raises(SettingsError, match=f"`{next(iter(typed))}="):
        SquadDataModule(validation=SOURCE, **typed).export(tmp_path / "out", model=carrying(**model))


def test_the_default_length_yields_to_the_limit_of_the_tokenizer():
    tokenizer = replace(load_tokenizer(BERT), model_max_length=128)
    assert SquadDataModule(SOURCE, tokenizer=tokenizer).settings == FeatureSettings(128, 30)
    with pytest.raises(SettingsError, match="at most `max_length=128`"):
        SquadDataModule(SOURCE, tokenizer=tokenizer, max_length=384).account()


def test_a_packed_model_gets_the_modules_windows_per_row(cli, tmp_path, carrying):
    model = carrying(names=PACKED)
    manifest = SquadDataModule(validation=SOURCE, max_windows_per_row=2).export(tmp_path / "module", model=model)
    assert manifest["details"]["squad"]["windows_per_row"] == 2
    cli("export", SOURCE, "--model", model, "--out", tmp_path / "command", "--max-windows-per-row", 2)
    assert tree(tmp_path / "module") == tree(tmp_path / "command")


def test_choices_resolve_without_an_export():
    carried = Preprocessing(load_tokenizer(DISTILBERT), CARRIED, null_threshold=0.5)
    resolved = Choices(stride=8).resolve(carried, positions=100)
    assert resolved == Preprocessing(carried.tokenizer, replace(CARRIED, max_length=100, stride=8), 0.5)


def test_a_bucket_that_can_hold_no_row_gets_a_warning():
    with pytest.warns(DataWarning, match=r"none fits `buckets=\[4\]`.*not a count"):
        SquadDataModule(SOURCE, buckets=4).account()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        SquadDataModule(SOURCE, buckets=256).account()


@pytest.mark.parametrize("alias", ["input_mask", "padding_mask", "attention_masks"])
def test_an_alias_means_the_same_to_a_layout_a_model_and_keras(tmp_path, alias):
    ids = np.arange(8).reshape(2, 4)
    stream = bridge.from_numpy({"input_ids": ids, alias: ids % 2}, batch_size=2)
    for name, options in {"a": {"layout": "squad"}, "b": {"model": save_model(tmp_path / "model.onnx")}}.items():
        assert bridge.export(stream, tmp_path / name, **options)["inputs"][1]["column"] == alias
    dm = SquadDataModule(validation=SOURCE, keys=[alias])
    assert set(np.unique(dm.predict_stream().arrays()[alias])) == {0, 1}
    assert dm.export(tmp_path / "c", inputs=[alias])["inputs"][0]["column"] == "attention_mask"
