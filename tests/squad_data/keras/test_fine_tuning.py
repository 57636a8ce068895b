"""`train` and `fine_tune`, on tiny models. tests/faults kills the real command at each kind of write."""

import json
import math
import os
import shutil
import subprocess
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import bridge
from squad_data import SquadDataModule
from squad_data.batching.rows import INPUTS
from squad_data.checkpoints.folders import read_checkpoint
from squad_data.keras import SpanModel, fine_tune, fine_tuning
from squad_data.keras.weights import arrays_of, config_of
from squad_data.settings import TrainingSettings
from tests.helpers import CHECKOUT, question, squad_file, tree
from tests.squad_data.checkpoints.support import FAMILIES, STORED, changed_checkpoint, letters
from tests.squad_data.keras.support import STORED_RUN, save_checkpoint, stored_model
from tests.test_docs import runnable_blocks

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning", "ignore:__array__ implementation")

# A BERT with dropout and a trained head, whose rows have at most 32 tokens.
CHECKPOINT = STORED / "checkpoints/bert"
ROWS = [question(f"{a} is {b}.", None if a == b else b, "who?", id=a + b) for a in "abcd" for b in "abcd"]


def train(out, rows=ROWS[:11], validation=ROWS[11:], **options):
    """Three epochs of two steps, the second of which has filler."""
    defaults = {"model": CHECKPOINT, "tokenizer": letters(), "epochs": 3, "batch_size": 4, "learning_rate": 0.01}
    return fine_tune(rows, validation, out=out, **defaults | {"stride": 4} | options)


def train_and_copy(folder, **options):
    """Keep a copy of the folder after every step, which is what a kill at that moment would leave."""

    def copy(run):
        if run.step:
            shutil.copytree(folder / "out", folder / f"step-{run.step}")

    return train(folder / "out", save_seconds=0, on_progress=copy, **options)


@pytest.fixture(scope="module", autouse=True)
def thresholds_fitted_to_tiny_data():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fine_tuning, "_ENOUGH_OF_A_KIND", 1)
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bridge.DataWarning)
        return train_and_copy(tmp_path_factory.mktemp("unbroken"))


def saved_at(run, step, folder):
    return shutil.copytree(run.folder.with_name(f"step-{step}"), folder / "out")


def test_the_command_trains_a_model_that_the_other_commands_take(tmp_path, cli):
    checkpoint, out, dev = tmp_path / "checkpoint", tmp_path / "out", tmp_path / "dev.json"
    save_checkpoint(checkpoint)
    cli("synth", "--out", dev, "--count", 60, "--seed", 1, "--max-words", 90, "--unanswerable", 0.2)
    data = "synthetic:count=400,min_words=10,max_words=40,unanswerable=0.2"
    command = ["train", data, dev, "--model", checkpoint, "--out", out, "--learning-rate", 0.03, "--epochs", 3]
    printed = cli(*command).out
    assert "3 epochs of" in printed and "Epoch 3" in printed and "Before training" not in printed
    assert "finished already" in cli(*command).out
    best = cli(*command, "--json").json["best"]
    assert best["f1"] > 25 and f"with F1 {best['f1']:.2f}" in printed
    assert f"no-answer threshold {best['null_threshold']}\n" in printed

    # From here on, the tokenizer and the threshold can only come from the trained model's folder.
    checkpoint.rename(tmp_path / "gone")
    assert read_checkpoint(out).preprocessing.null_threshold == best["null_threshold"] != 0
    cli("convert", out, "--out", tmp_path / "model.onnx")
    for model in (out, tmp_path / "model.onnx"):
        scores = cli("predict", dev, "--model", model, "--json").json
        assert scores["f1"] == pytest.approx(best["f1"]) == scores["best_f1"]
    cli("export", dev, "--model", tmp_path / "model.onnx", "--out", tmp_path / "inputs")
    cli("run", tmp_path / "inputs", "--model", tmp_path / "model.onnx", "--out", tmp_path / "results")
    score = ["score", tmp_path / "inputs", tmp_path / "results"]
    assert cli(*score, "--json").json["f1"] == pytest.approx(best["f1"])
    assert f"own --null-threshold={best['null_threshold']}" in cli(*score).out
    assert "model's own" not in cli(*score, "--null-threshold=0").out


def test_a_model_that_does_best_by_answering_nothing_gets_a_threshold_that_says_so(tmp_path):
    unanswerable = [row for row in ROWS if row["id"][0] == row["id"][1]]
    hopeless = question("a is b.", "z", start=0)
    run = train(tmp_path / "out", [row for row in ROWS if row not in unanswerable], [*unanswerable, hopeless], epochs=1)
    assert (run.best.f1, run.best.null_threshold < 0) == (80, True)


def test_a_finished_folder_has_the_model_and_its_reports_and_no_optimizer(unbroken):
    model = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert tree(unbroken.folder).keys() == model | {"scores.json", "settings.json", "errors.html", "manifest.json"}
    assert json.loads((unbroken.folder / "scores.json").read_text()) == unbroken.as_json()
    assert bridge.verify(unbroken.folder) == []
    assert (unbroken.step, unbroken.counts["trained_windows"], unbroken.counts["windows"]) == (6, 11, 11)
    assert not list(unbroken.folder.parent.glob(".*"))


@pytest.mark.parametrize("step", [pytest.param(1, marks=pytest.mark.slow), 4, 5])
def test_a_resumed_run_ends_with_the_bytes_of_an_unbroken_one(unbroken, tmp_path, step):
    steps = []
    run = train(saved_at(unbroken, step, tmp_path), on_progress=lambda run: steps.append(run.step))
    assert steps[0] == step
    assert run.epochs == unbroken.epochs
    assert tree(run.folder) == tree(unbroken.folder)


@pytest.mark.slow
def test_so_does_a_run_that_is_long_enough_to_be_compiled(tmp_path):
    run = train_and_copy(tmp_path, batch_size=1)
    assert run.total_steps >= fine_tuning._STEPS_THAT_REPAY_COMPILING
    assert tree(train(tmp_path / "step-8", batch_size=1).folder) == tree(run.folder)


def test_a_run_that_this_format_stored_resumes(tmp_path):
    out = shutil.copytree(STORED_RUN, tmp_path / "out")
    stored = json.loads((out / "scores.json").read_text())
    run = train(out)
    assert (stored["step"], run.step, run.as_json()["epochs"][0]) == (3, 6, stored["epochs"][0])
    assert run.epochs[-1].loss == pytest.approx(2.3756, abs=1e-3)


def test_a_stored_run_that_was_overwriting_another_resumes(tmp_path):
    out, steps = shutil.copytree(STORED_RUN.with_name("training-v1-overwriting"), tmp_path / "out"), []
    run = train(out, epochs=2, on_progress=lambda run: steps.append(run.step))
    assert (steps[0], run.step) == (1, 4)
    assert run.epochs[-1].loss == pytest.approx(2.5888, abs=1e-3)
    assert not list(out.glob("new-*"))


def test_a_worse_epoch_never_replaces_a_better_one(unbroken):
    """The resumed runs above have the same bytes, so they too remember the best score."""
    first, *later = unbroken.epochs
    assert unbroken.best == first and all(scores.f1 < first.f1 for scores in later)
    then, now = tree(unbroken.folder.with_name("step-2")), tree(unbroken.folder)
    assert all(now[name] == then[name] for name in ("model.safetensors", "config.json", "errors.html"))


def test_it_says_when_training_made_the_model_worse(tmp_path):
    # The checkpoint's own answers are the gold, and training teaches it to give none.
    contexts = [row["context"] for row in ROWS]
    answers = stored_model("bert").answer("who?", contexts)
    gold = [question(text, own.text, "who?", text, own.start) for text, own in zip(contexts, answers, strict=True)]
    with pytest.warns(bridge.DataWarning, match=r"made the model worse: .* had F1 100\.00"):
        run = train(tmp_path / "out", [question("a b.", None, "who?")], gold, epochs=1, learning_rate=0.5)
    assert run.made_worse


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"epochs": 4, "stride": 2}, "`epochs=3`, `stride=4`, and this one has `epochs=4`, `stride=2`"),
        ({"mixed_precision": "auto"}, "no `mixed_precision=`, and this one has"),
        ({"rows": ROWS[1:11]}, "a different set of training questions"),
        ({"validation": ROWS[12:]}, "a different set of validation questions"),
        ({"model": STORED / "checkpoints/electra"}, "a different checkpoint"),
        ({"tokenizer": letters(lowercase=False)}, "a different tokenizer"),
    ],
)
@pytest.mark.parametrize("step", [3, 6])
def test_other_settings_or_data_are_refused_by_name(unbroken, tmp_path, change, named, step):
    out = saved_at(unbroken, step, tmp_path)
    before = tree(out)
    with pytest.raises(bridge.OutputError, match=named):
        train(out, **change)
    assert tree(out) == before


def test_overwrite_replaces_only_another_run_and_a_checkpoint_may_move(unbroken, tmp_path):
    out, steps = saved_at(unbroken, 6, tmp_path), []
    moved = shutil.copytree(CHECKPOINT, tmp_path / "moved")
    train(out, model=moved, overwrite=True, on_progress=lambda run: steps.append(run.step))
    assert steps == [6]
    assert train(out, epochs=1, overwrite=True).step == 2
    assert bridge.verify(out) == []


def test_a_folder_that_is_damaged_or_holds_something_else_is_left_alone(unbroken, tmp_path):
    out = saved_at(unbroken, 3, tmp_path)
    (out / "resume.bin").write_bytes(b"cut")
    with pytest.raises(bridge.OutputError, match=r"resume\.bin is cut"):
        train(out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(bridge.OutputError, match=r"also holds notes\.txt"):
        train(out, overwrite=True)
    with pytest.raises(bridge.OutputError, match="holds other files"):
        train(tmp_path, overwrite=True)
    with pytest.raises(bridge.SettingsError, match="also the checkpoint"):
        train(unbroken.folder, model=unbroken.folder, overwrite=True)


@pytest.mark.parametrize(("batch_size", "finding"), [(1, "the loss is nan"), (8, "logits are not all numbers")])
def test_a_run_that_diverges_stops_and_saves_no_model(tmp_path, batch_size, finding):
    with pytest.raises(bridge.DataError, match=f"stopped at step .*{finding}; try a lower `learning_rate=`"):
        train(tmp_path / "out", epochs=1, batch_size=batch_size, learning_rate=1e30)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
def test_mixed_precision_trains_as_float32_does_and_resumes(unbroken, tmp_path, precision, monkeypatch):
    models, fit = [], SpanModel.fit
    monkeypatch.setattr(SpanModel, "fit", lambda model, *a, **k: models.append(model) or fit(model, *a, **k))
    run = train_and_copy(tmp_path, mixed_precision=precision, epochs=1)
    assert (models[0].backbone.compute_dtype, keras.config.dtype_policy().name) == (precision, "float32")
    assert isinstance(models[0].optimizer, keras.optimizers.LossScaleOptimizer) == (precision == "float16")
    assert run.epochs[0].loss == pytest.approx(unbroken.epochs[0].loss, rel=0.2)
    assert {array.dtype for array in load_file(run.folder / "model.safetensors").values()} == {np.dtype("float32")}
    assert tree(train(tmp_path / "step-1", mixed_precision=precision, epochs=1).folder) == tree(run.folder)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in ("camembert", "xlm-roberta")])
def test_every_weight_decays_but_biases_and_norms(family):
    model = fine_tuning._compiled_model(STORED / "checkpoints" / family, letters(), TrainingSettings(), 1)
    config = config_of(model.backbone, family)
    model.optimizer.weight_decay = 1000.0
    before = arrays_of(model.backbone, model.head, config)
    model.optimizer.apply([np.zeros(each.shape, np.float32) for each in model.trainable_variables])
    after = arrays_of(model.backbone, model.head, config)
    used = {name for name in before if before[name].any()}
    decayed = {name for name in used if (after[name] != before[name]).any()}
    # In transformers' layout, a bias or a norm's scale is exactly a tensor of one axis.
    assert decayed == {name for name in used if before[name].ndim == 2} != used


@pytest.mark.parametrize("steps", [1, 2, 25])
def test_the_rate_peaks_after_a_tenth_and_no_step_is_wasted(steps):
    rates = np.array(fine_tuning._WarmUpAndDecay(2.0, steps)(np.arange(steps + 1)))
    assert (rates.argmax() + 1, rates.max(), rates[-1]) == (math.ceil(steps / 10), 2.0, 0.0)
    assert rates[:-1].min() > 0


def test_the_example_spreadsheet_is_less_than_a_batch_and_trains(tmp_path, cli):
    save_checkpoint(tmp_path / "checkpoint")
    data = [CHECKOUT / "examples/help_desk.csv", "--column", "context=Article", "--batch-size", 16]
    done = cli("train", *data, "--model", tmp_path / "checkpoint", "--out", tmp_path / "out")
    assert "26 of the 27 windows of 27 questions" in done.out and "2 epochs of 1 step on cpu:0;" in done.out
    assert "only 3 questions" in done.err and "leaves out" not in done.err


def test_a_device_that_runs_out_of_memory_raises_what_the_command_explains(tmp_path, monkeypatch):
    def exhaust(*_arguments):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(SpanModel, "predict_on_batch", exhaust)
    with pytest.raises(MemoryError, match="a step of 4 rows"):
        train(tmp_path / "out")


def test_mistakes_are_found_before_training(tmp_path, cli):
    out, data = ["--out", tmp_path / "out"], squad_file(tmp_path / "data.json", ROWS)
    model = ["--model", changed_checkpoint(tmp_path / "no-tokenizer")]
    assert "name it with --tokenizer" in cli("train", data, *model, *out, status=2).err
    assert "leave out VALIDATION" in cli("train", data, data, *model, *out, "--validation-share", 0.2, status=2).err
    assert "--learning-rate must be" in cli("train", data, *model, *out, "--learning-rate", "nan", status=2).err
    with pytest.raises(bridge.SettingsError, match="takes at most `max_length=32`"):
        train(tmp_path / "out", max_length=64)
    with pytest.raises(bridge.DataError, match="validation data has no answers"):
        train(tmp_path / "out", validation=[{"context": "a", "question": "who?"}])
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_manuals_way_to_resume_a_fit_gives_an_unbroken_runs_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = [code for _, code in runnable_blocks(CHECKOUT / "docs/keras.md") if "compiled_model()" in code]
    first, resumed = (code.replace("intermediate_dim=32", "intermediate_dim=32, dropout=0") for code in blocks)
    names = {}
    keras.utils.set_random_seed(0)
    exec(first + resumed, names)
    keras.utils.set_random_seed(0)
    unbroken = names["compiled_model"]()
    unbroken.fit(names["dm"].train_dataset(), epochs=3, shuffle=False)
    np.testing.assert_equal(names["model"].get_weights(), unbroken.get_weights())


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("TORCH_PYTHON"), reason="`make test-pytorch` runs this")
def test_packed_training_follows_pytorch_on_plain_rows_step_by_step(tmp_path):
    checkpoint, steps = (
        changed_checkpoint(tmp_path / "checkpoint", hidden_dropout_prob=0, attention_probs_dropout_prob=0),
        20,
    )
    run = train(tmp_path / "out", model=checkpoint, batch_size=8, epochs=steps)
    rows = SquadDataModule(ROWS[:11], tokenizer=letters(), max_length=32, stride=4, batch_size=11, keys=INPUTS)
    np.savez(tmp_path / "rows.npz", **rows.train_stream().arrays())
    script = Path(__file__).with_name("pytorch_training.py")
    command = [os.environ["TORCH_PYTHON"], script, checkpoint, tmp_path / "rows.npz", "0.01", str(steps)]
    expected = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert expected[-1] < 0.8 * expected[0]
    assert [scores.loss for scores in run.epochs] == pytest.approx(expected, rel=5e-3)


def test_the_step_is_traced_once(tmp_path, monkeypatch):
    traces, step = [], SpanModel.train_step
    monkeypatch.setattr(fine_tuning, "_STEPS_THAT_REPAY_COMPILING", 0)
    monkeypatch.setattr(SpanModel, "train_step", lambda model, data: traces.append(1) or step(model, data))
    assert train(tmp_path / "out", epochs=2).step == 4
    assert len(traces) == 1


def test_a_run_with_no_finished_epoch_is_called_that_and_not_a_bad_name(unbroken, tmp_path):
    with pytest.raises(bridge.DataError, match="has not finished an epoch"):
        read_checkpoint(saved_at(unbroken, 1, tmp_path))
