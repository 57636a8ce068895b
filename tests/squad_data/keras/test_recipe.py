"""`SpanModel` trains as transformers' model does: with true Adam, and with its config's dropout. Needs keras-hub."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

from squad_data import Answerer, SquadDataModule
from squad_data.keras import SpanModel, fine_tune
from tests.helpers import question
from tests.squad_data.checkpoints.support import changed_checkpoint, expected, letters, packed_together
from tests.squad_data.keras.support import compiled, module, tiny_backbone

ROWS = [question(f"{a} is {b}.", b, "who?", id=a + b) for a in "abc" for b in "def"]
NO_DROPOUT = dict.fromkeys(
    ("hidden_dropout_prob", "attention_probs_dropout_prob", "dropout", "attention_dropout", "qa_dropout"), 0
)


def by_fit(model, inputs, labels):
    model.fit(inputs, labels, verbose=0)


def by_tape(model, inputs, labels):
    with tf.GradientTape() as tape:
        loss = model.compute_loss(inputs, labels, model(inputs, training=True))
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


@pytest.mark.parametrize(("step", "packed"), [(by_fit, False), (by_tape, True)])
def test_adams_first_step_moves_no_weight_further_than_its_rate(step, packed):
    model = compiled(SpanModel(tiny_backbone(), packed=packed), keras.optimizers.Adam(0.01))
    before = [weight.numpy() for weight in model.trainable_weights]
    step(model, *next(module(pack=packed).train_dataset().as_numpy_iterator()))
    moves = [np.abs(weight.numpy() - old).max() for weight, old in zip(model.trainable_weights, before, strict=True)]
    assert max(moves) == pytest.approx(0.01, rel=0.01)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("TORCH_PYTHON"), reason="`make test-pytorch` runs this")
@pytest.mark.parametrize(
    ("family", "packed"), [("bert", False), ("bert", True), ("distilbert", False), ("deberta-v2", True)]
)
def test_a_plain_fit_follows_pytorch_step_by_step(family, packed, tmp_path):
    checkpoint, steps = changed_checkpoint(tmp_path / "checkpoint", family, **NO_DROPOUT), 20
    model = SpanModel.from_checkpoint(checkpoint, tokenizer=letters(), packed=packed)
    settings = {"tokenizer": letters(), "max_length": 32, "stride": 4, "batch_size": 9, "remainder": "pad"}
    data = SquadDataModule(ROWS, pack=packed, keys=model, **settings).train_dataset()
    # Keras adds epsilon before it corrects the moments' bias, and PyTorch after, so it has to be small.
    history = compiled(model, keras.optimizers.Adam(0.01, epsilon=1e-9)).fit(data, epochs=steps, verbose=0).history
    model.save_pretrained(tmp_path / "ours")

    plain = SquadDataModule(ROWS, keys=list(expected(family)[0]), **settings)
    np.savez(tmp_path / "rows.npz", **plain.train_stream().arrays())
    arguments = [checkpoint, tmp_path / "rows.npz", "0.01", str(steps), tmp_path / "theirs"]
    command = [os.environ["TORCH_PYTHON"], Path(__file__).with_name("pytorch_adam.py"), *arguments]
    losses = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert losses[-1] < 0.8 * losses[0]
    assert history["loss"] == pytest.approx(losses, rel=1e-3)
    ours, theirs = (load_file(tmp_path / side / "model.safetensors") for side in ("ours", "theirs"))
    for name in filter(lambda name: name.endswith("_embeddings.weight"), theirs):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-3)


# The rates are in the order in which transformers applies them: after the embeddings, in each block, before the head.
@pytest.mark.parametrize(
    ("family", "config", "rates"),
    [
        ("bert", {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0.3}, [0.3] * 2),
        ("bert", {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0}, [0.2] * 5),
        ("albert", {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.3}, [0.2, *[0.3, 0.2] * 4]),
        (
            "deberta-v2",
            {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.3},
            [0.2, *[0.2, 0.3, 0.2, 0.2] * 2],
        ),
        ("distilbert", {"dropout": 0.2, "attention_dropout": 0.3, "qa_dropout": 0.4}, [0.2, *[0.3, 0.2] * 2, 0.4]),
    ],
)
def test_a_checkpoints_dropouts_act_in_training_and_are_saved(family, config, rates, tmp_path, monkeypatch):
    checkpoint = changed_checkpoint(tmp_path / "checkpoint", family, **config)
    model = SpanModel.from_checkpoint(checkpoint, tokenizer=letters())
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    packed = SpanModel(loaded.backbone, head=loaded.head, packed=True)
    applied, dropout = [], tf.nn.experimental.stateless_dropout

    def recording(values, rate, **arguments):
        applied.append(rate)
        return dropout(values, rate=rate, **arguments)

    monkeypatch.setattr(tf.nn.experimental, "stateless_dropout", recording)
    for each, (inputs, _) in ((model, expected(family)), (packed, packed_together(*expected(family)))):
        applied.clear()
        each(inputs)
        each(inputs, training=True)
        assert applied == rates
    loaded.save_pretrained(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/config.json").read_bytes()).items() >= config.items()


def test_distilberts_own_dropouts_leave_the_variables_that_a_saved_run_has(tmp_path):
    model = SpanModel.from_checkpoint(changed_checkpoint(tmp_path, "distilbert"), tokenizer=letters())
    stock = SpanModel(type(model.backbone).from_config(model.backbone.get_config()))
    assert [each.shape for each in model.variables] == [each.shape for each in stock.variables]
    assert sum(each.name == "seed_generator_state" for each in model.backbone.variables) == 1 + 2 * 3


def test_fit_keeps_the_models_longest_answer():
    dm, model = module(train=8), compiled(SpanModel(tiny_backbone()), run_eagerly=True)
    model.preprocessing = replace(dm.preprocessing, max_answer_length=77)
    model.fit(dm.train_dataset(), verbose=0)
    assert model.preprocessing.max_answer_length == 77


@pytest.mark.filterwarnings("ignore::bridge.DataWarning")
def test_train_teaches_a_deberta_and_its_folder_answers(tmp_path):
    checkpoint = changed_checkpoint(tmp_path / "checkpoint", "deberta-v2", **NO_DROPOUT)
    run = fine_tune(
        ROWS, ROWS, model=checkpoint, tokenizer=letters(), out=tmp_path / "out", epochs=9, learning_rate=0.05
    )
    assert run.before.f1 < run.best.f1 == 100
    assert Answerer(run.folder).answer("who?", "b is e.").text == "e"
