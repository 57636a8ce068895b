"""Against the real MindFormers 1.6, which runs in the interpreter that $MINDFORMERS_PYTHON names."""

import json
import os
import subprocess
from pathlib import Path

import datasets
import numpy as np
import pytest

import bridge
from squad_data.commands import run
from tests.packing_support import ALPACA, save_tokenizer, texts, tokenized, write_config

pytestmark = pytest.mark.slow

LENGTH = 48
SAMPLES = tokenized(np.random.default_rng(0).integers(2, 56, 400))
RECORDS = [{"turns": [{"from": "human", "ids": [1, 2]}], "tags": ["a"]}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mindformers")


@pytest.fixture(scope="module")
def theirs(folder):
    python = os.environ.get("MINDFORMERS_PYTHON") or pytest.skip("MINDFORMERS_PYTHON is not set")

    def pack(out, *arguments):
        assert run(["pack", "--out", str(folder / out), *map(str, arguments)]) == 0

    def config(source, *handlers):
        loader = {"load_func": "load_from_disk", "path": str(folder / source), "handler": list(handlers)}
        return "--config", write_config(loader, folder / "config.yaml")

    SAMPLES.save_to_disk(folder / "samples")
    datasets.Dataset.from_list(ALPACA).save_to_disk(folder / "instructions")
    datasets.Dataset.from_list(RECORDS).save_to_disk(folder / "records")
    packing = {"type": "PackingHandler", "seq_length": LENGTH}
    pack("packed", *config("samples", packing))
    pack("truncated", *config("samples", packing), "--mode", "truncate")
    pack("in-order", *config("samples", packing), "--planner", "in-order")
    pack("shuffled", *config("samples", {**packing, "dataset_shuffle": True, "seed": 7}), "--planner", "in-order")
    pack("saved", *config("records"))
    options = ["--tokenizer", save_tokenizer(folder / "tokenizer"), "--seq-length", 2048, "--planner", "in-order"]
    for template in ("alpaca", "deepseek-coder"):
        pack(template, folder / "instructions", "--template", template, *options)

    job = {name: str(folder / name) for name in ("packed", "truncated", "saved")}
    (folder / "job.json").write_text(json.dumps({**job, "samples": SAMPLES[:], "length": LENGTH, "records": ALPACA}))
    command = [os.path.abspath(python), Path(__file__).with_name("mindformers_oracle.py"), "job.json", "result.json"]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    finished = subprocess.run(command, cwd=folder, env=offline, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return json.loads((folder / "result.json").read_text())


@pytest.mark.parametrize(("result", "ours"), [("compressed", "packed"), ("truncated", "truncated")])
def test_its_loader_yields_what_our_stream_does(theirs, folder, result, ours):
    stream = bridge.from_packed(folder / ours).rename({"actual_seq_len": "attention_mask"})
    assert theirs[result] == {name: array.tolist() for name, array in stream.arrays().items()}


def test_its_loader_yields_each_label_once_and_no_attention_across_samples(theirs):
    ids, labels, mask, positions, hidden = map(np.array, theirs["dense"].values())
    wanted = [label for row in SAMPLES[:]["labels"] if len(row) <= LENGTH for label in row if label >= 0]
    assert sorted(labels[mask == 1]) == sorted(wanted)
    assert (labels == np.roll(ids, -1, axis=1))[mask == 1].all()
    assert (np.roll(positions, -1, axis=1)[mask == 1] > 0).all()
    assert ((hidden[:, 0] == 0).sum(axis=2) == positions + 1).all()


@pytest.mark.parametrize("name", ["in-order", "shuffled"])
def test_in_order_gives_its_rows_but_for_the_pad_id_that_it_makes_a_label(theirs, folder, name):
    ours = datasets.load_from_disk(folder / name)[:]
    assert (ours["input_ids"], ours["actual_seq_len"]) == (theirs[name]["input_ids"], theirs[name]["actual_seq_len"])
    labels = np.array(theirs[name]["labels"])
    assert np.count_nonzero(labels == 0) == sum(map(len, ours["actual_seq_len"]))
    assert ours["labels"] == np.where(labels == 0, -100, labels).tolist()


def test_the_rendered_text_is_the_same(theirs, folder):
    assert [text for text, _ in texts(folder / "alpaca")] == [f"<s>{text}" for text in theirs["rendered"]["alpaca"]]
    code = [f"<s>{prompt}{response}\n</s>" for prompt, response in theirs["rendered"]["deepseek-coder"]]
    assert [text for text, _ in texts(folder / "deepseek-coder")] == code


def test_its_release_of_datasets_opens_nested_records(theirs):
    assert theirs["datasets"].startswith("2.18.")
    assert theirs["records"] == RECORDS
