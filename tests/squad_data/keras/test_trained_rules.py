"""A trained model keeps the span limit and the no-answer rule that it was scored by, and `train` names its device."""

import json
import math
import os

import keras
import pytest

from squad_data import Answerer, SquadDataModule, convert
from squad_data.keras import SpanLoss, SpanModel, SquadScores
from tests.helpers import question, squad_file
from tests.squad_data.keras.support import save_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")

STEPS = "first " + "turn it and " * 12 + "done"
LONG = [question(f"{'so ' * number}{STEPS} now", STEPS, id=str(number)) for number in range(8)]
FLAGS = ["--epochs", 4, "--batch-size", 2, "--learning-rate", 0.05, "--max-length", 64, "--max-question-length", 4]


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_checkpoint(tmp_path / "checkpoint")
    return tmp_path / "checkpoint"


def test_every_route_gives_the_f1_that_train_prints(cli, tmp_path, checkpoint):
    data = squad_file(tmp_path / "data.json", LONG)
    run = cli("train", data, data, "--model", checkpoint, "--out", "model", *FLAGS, "--json").json
    assert (run["best"]["f1"], run["settings"]["max_answer_length"]) == (100, 38)
    assert json.loads((tmp_path / "model/config.json").read_text())["squad_data"]["null_threshold"] == "inf"
    assert cli("predict", data, "--model", "model", "--json").json["f1"] == 100
    cli("convert", "model", "--out", "model.onnx")
    cli("export", data, "--model", "model.onnx", "--out", "inputs")
    cli("run", "inputs", "--model", "model.onnx", "--out", "results")
    assert cli("score", "inputs", "results", "--json").json["f1"] == 100
    SpanModel.from_checkpoint("model").save("model.keras")
    own = Answerer(convert("model.keras", "again.onnx").path).preprocessing
    assert (own.null_threshold, own.max_answer_length, own.settings.line_breaks) == (math.inf, 38, "space")


def test_a_plain_fit_takes_the_span_limit_from_its_data_too(checkpoint):
    dm = SquadDataModule(LONG, LONG, tokenizer=checkpoint, max_length=64, max_question_length=4, batch_size=2)
    model = SpanModel.from_checkpoint(checkpoint)
    model.compile(keras.optimizers.Adam(0.05), loss=SpanLoss())
    history = model.fit(dm.train_dataset(), epochs=4, verbose=0, callbacks=[SquadScores(dm)]).history
    assert (history["val_f1"][-1], model.answer("What?", LONG[3]["context"]).text) == (100, STEPS)


@pytest.mark.parametrize("hidden", [None, ""])
def test_few_questions_fit_no_threshold_and_an_unused_gpu_is_named(cli, tmp_path, checkpoint, monkeypatch, hidden):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A card'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if hidden is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    data = squad_file(tmp_path / "data.json", [question("a b", "b"), question("c d"), question("e f")])
    outcome = cli("train", data, data, "--model", checkpoint, "--out", "model", "--epochs", 1)
    assert "1 step on cpu:0" in outcome.out
    assert ("tensorflow[and-cuda]" in outcome.err) == (hidden is None)
    assert Answerer("model").preprocessing.null_threshold == 0
