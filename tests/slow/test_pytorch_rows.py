"""`train_rows` and `predict_rows` through the real DataLoader, Trainer and Grain. `make test-pytorch` runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.helpers import BERT

pytestmark = pytest.mark.slow


def found(*arguments):
    if not (python := os.environ.get("TORCH_PYTHON")):
        pytest.skip("TORCH_PYTHON does not name a Python that has PyTorch, Grain and this package")
    command = [python, Path(__file__).with_name("pytorch_rows.py"), *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def test_loaders_give_the_epochs_rows(tmp_path):
    assert found("loaders", BERT, tmp_path) == {"fork": True, "spawn": True, "grain": True, "grain resumes": True}


def test_trainer_teaches_a_tiny_modernbert_and_the_module_scores_it(tmp_path):
    scores = found("training", "answerdotai/ModernBERT-base", tmp_path)
    assert scores["keys"] == ["input_ids", "attention_mask"]
    assert scores["after"] > scores["before"] + 20
    assert scores["by hand"] == pytest.approx(scores["after"])
