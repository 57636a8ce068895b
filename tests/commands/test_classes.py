"""`score` on a classifier's results, against scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import bridge
import squad_data
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.checksums import write_file
from tests.onnx_models import save_model
from tests.runners import run_device

ROWS = 301
IDS = np.arange(ROWS)[:, None].repeat(4, 1)


pytestmark = pytest.mark.usefixtures("in_new_folder")


def tinybert(cli, classes):
    """Export with filler rows, and give the labels and a fair model's logits."""
    random = np.random.default_rng(classes)
    labels = random.integers(classes, size=ROWS) * (random.random(ROWS) < 0.8)
    columns = {"input_ids": IDS, "input_mask": IDS * 0 + 1, "segment_ids": IDS * 0, "label_ids": labels}
    write_file("eval.tf_record", tfrecord_blocks(columns))
    cli("preprocess", "tinybert", "--eval_data_dir=eval.tf_record", "--result_path=in", "--remainder=pad")
    return labels, (random.normal(size=(ROWS, classes)) + np.eye(classes)[labels]).astype("f4")


def device(name, *outputs, **how):
    return run_device(Path("in"), Path(name), lambda ids, *_: [output[ids[:, 0]] for output in outputs], **how)


@pytest.mark.parametrize("classes", [2, 3, 15])
@pytest.mark.parametrize("model", ["fair", "one answer", "a class that never occurs"])
def test_the_scores_are_scikit_learns(cli, classes, model):
    labels, logits = tinybert(cli, classes)
    if model == "one answer":
        logits[:, 0] = 99
    if model == "a class that never occurs":
        logits = np.pad(logits, [(0, 0), (0, 1)], constant_values=-99.1)
    predicted, average = logits.argmax(1), "binary" if logits.shape[1] == 2 else "macro"
    assert cli("score", "in", device("results", logits), "--json").json == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "f1": metrics.f1_score(labels, predicted, average=average),
            "mcc": metrics.matthews_corrcoef(labels, predicted),
            "total": ROWS,
        },
        abs=1e-12,
    )


def test_a_second_devices_copy_must_meet_the_limits_too(cli):
    _, logits = tinybert(cli, 2)
    for name, output in ("device0", logits), ("device1", -logits):
        device("results", output, runner="ais_bench", devices=[name])
    gate = ["--reference", device("reference", logits), "--max-changed=0.02"]
    assert "error: on device1, 301 of 301 answers" in cli("score", "in", "results", *gate, status=1).err


def test_a_reference_and_its_limits(cli):
    labels, logits = tinybert(cli, 2)
    gate = [
        "--reference",
        device("reference", logits),
        "--min-retained=0.99",
        "--min-cosine=0.9999",
        "--max-changed=0.02",
    ]
    right = cli("score", "in", device("half", logits.astype("f2"), runner="ais_bench"), *gate)
    assert (right.err, "3,010.0 rows a second" in right.out) == ("", True)
    wrong = np.where(np.arange(ROWS)[:, None] < 60, np.eye(2, dtype="f4")[1 - labels] * 1.7, logits)
    errors = cli("score", "in", device("wrong", wrong), *gate, status=1).err
    assert all(
        flag in errors for flag in ("accuracy, under --min-retained", "--min-cosine 0.9999", "--max-changed 0.02")
    )
    with pytest.warns(bridge.DataWarning) as warnings:
        scored = squad_data.score_classes("in", "wrong", reference="reference")
    assert "likely cause is precision" in str(warnings[-1].message)
    assert (scored.changed_rows, scored.failures) == (np.flatnonzero(wrong.argmax(1) != logits.argmax(1)).tolist(), [])


@pytest.mark.parametrize("classes", [2, 4])
def test_float16_of_an_unknown_shape_and_several_outputs_need_their_options(cli, classes):
    labels, logits = tinybert(cli, classes)
    results = device("results", logits[:, :1], logits.astype("f2"))
    assert "--outputs 0" in cli("score", "in", results, status=2).err
    assert "--dtype float16" in cli("score", "in", results, "--outputs", 1, status=1).err
    scores = cli("score", "in", results, "--outputs", 1, "--dtype", "float16", "--json").json
    assert scores["accuracy"] == metrics.accuracy_score(labels, logits.astype("f2").argmax(1))
    for reference in (device("wide", logits), results):
        cli("score", "in", results, "--outputs=1", "--dtype=float16", "--reference", reference, "--min-cosine=0.9999")
    assert "does nothing without questions" in cli("score", "in", results, "--report", "a.csv", status=2).err


@pytest.mark.parametrize("columns", [{"label": IDS[:, 0] / 7}, {"labels": IDS}, {"label": IDS[:, 0] - 1}, {}])
def test_labels_that_are_not_classes_point_at_read_results(cli, columns):
    bridge.export(bridge.from_numpy({"input_ids": IDS, **columns}, batch_size=32), "in")
    error = cli("score", "in", device("results", np.ones((ROWS, 2), "f4")), status=1).err
    assert ("bridge.read_results" in error, error.count("\n")) == (True, 1)


def test_run_does_not_advise_an_option_that_preprocess_lacks(cli):
    tinybert(cli, 2)
    error = cli("run", "in", "--model", save_model("model.onnx"), "--out", "results", status=1).err
    assert "`squad-data export-records` takes --model model.onnx" in error
