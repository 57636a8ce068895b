"""The same window flags give the same windows on every route."""

import json
from pathlib import Path

import pytest

from squad_data import Answerer, SquadDataModule
from squad_data.inference import prediction
from squad_data.settings import FeatureSettings
from tests.helpers import question, squad_file
from tests.squad_data.keras.support import save_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"max_length": 64, "order": "context-first"}, (64, 14, 32, "context-first")),
        ({"max_length": 64, "stride": 25}, (64, 25, 23, "question-first")),
        ({"max_length": 64, "stride": 50}, None),
    ],
)
def test_flags_are_kept_fitted_or_refused_alike(cli, tmp_path, monkeypatch, chosen, expected):
    save_checkpoint(model := tmp_path / "checkpoint")
    data = squad_file(tmp_path / "data.json", [question("It is here. " * 30, "here", "Where?")])
    flags, used = [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()], []
    prepare = prediction.prepare
    monkeypatch.setattr(prediction, "prepare", lambda *given: used.append(given[2]) or prepare(*given))
    commands = [
        ["prepare", data, "--tokenizer", model],
        ["convert", model, "--out", tmp_path / "model.onnx"],
        ["export", data, "--tokenizer", model, "--out", tmp_path / "inputs"],
        ["predict", data, "--model", model],
        ["train", data, data, "--model", model, "--out", tmp_path / "trained", "--epochs", 1],
    ]
    outcomes = [cli(*command, *flags, "--json", status=0 if expected else 2) for command in commands]
    if not expected:
        assert len({outcome.err.splitlines()[-1] for outcome in outcomes}) == 1
        return
    prepared, converted, exported, _, trained = (outcome.json for outcome in outcomes)
    found = [
        json.loads(Path(prepared["cache"], "manifest.json").read_text())["settings"],
        converted["settings"],
        exported["details"]["squad"]["settings"],
        vars(used[0]),
        trained["settings"],
        vars(SquadDataModule(data, tokenizer=model, **chosen).settings),
        vars(Answerer(model, **chosen).preprocessing.settings),
        vars(Answerer(tmp_path / "trained").preprocessing.settings),
    ]
    assert {tuple(settings[name] for name in list(vars(FeatureSettings()))[:4]) for settings in found} == {expected}
