"""`SpanModel` on tiny backbones. Needs keras-hub."""

import warnings

import keras
import keras_hub
import numpy as np
import pytest

from bridge import SettingsError
from squad_data.keras import SpanModel, SquadScores
from tests.helpers import BERT
from tests.squad_data.keras.support import (
    LENGTH,
    compiled,
    largest_difference,
    module,
    scrambled,
    stacked,
    tiny_backbone,
)


def first_batch(model):
    return next(module(pack=model.packed).predict_dataset(keys=model).as_numpy_iterator())


def test_fit_learns_to_answer():
    """test_fine_tune.py does the same with packed rows."""
    dm, model = module(train=400, batch_size=16), compiled(SpanModel(tiny_backbone()))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Gradients do not exist")
        history = model.fit(dm.train_dataset(), epochs=3, callbacks=[SquadScores(dm)], verbose=0).history
    scores = dm.score(*model.predict(dm.predict_dataset(), verbose=0))
    assert history["loss"][-1] < 0.75 * history["loss"][0]
    assert scores["exact"] == history["val_exact"][-1] > 20
    assert model.preprocessing == dm.preprocessing


def test_packed_windows_have_their_unpacked_logits_and_loss():
    plain = compiled(scrambled(SpanModel(tiny_backbone())))
    packed = compiled(SpanModel(plain.backbone, head=plain.head, packed=True))
    runs = [(module(pack=model.packed, keys=model), model) for model in (plain, packed)]
    logits = [model(stacked(dm.predict_dataset())) for dm, model in runs]
    assert largest_difference(runs[0][0], logits[0], runs[1][0], logits[1]) < 1e-4
    losses = [model.evaluate(dm.validation_dataset(), verbose=0) for dm, model in runs]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


@pytest.mark.parametrize("pack", [False, True])
def test_dropout_acts_only_in_training(pack):
    model = SpanModel(tiny_backbone(dropout=0.5), packed=pack)
    batch = first_batch(model)
    assert np.array_equal(model(batch), model(batch))
    assert not np.array_equal(model(batch, training=True), model(batch))


def test_length_buckets_change_the_shapes_and_not_the_loss():
    whole, bucketed = module(), module(buckets=(32, 48, 64))
    assert len({inputs["input_ids"].shape[1] for inputs, _ in bucketed.train_dataset(epochs=1)}) > 1
    model = compiled(scrambled(SpanModel(tiny_backbone())), keras.optimizers.SGD(0.0))
    losses = [model.fit(dm.train_dataset(), verbose=0).history["loss"] for dm in (bucketed, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_a_run_resumed_inside_an_epoch_ends_as_an_unbroken_one(tmp_path):
    dm, unbroken = module(pack=True, batch_size=4), compiled(SpanModel(tiny_backbone(), packed=True))
    stop = dm.steps_per_epoch + 2

    class Saver(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if int(self.model.optimizer.iterations) == stop:
                self.model.save(tmp_path / "model.keras")

    unbroken.fit(dm.train_dataset(), epochs=3, callbacks=[Saver()], verbose=0)
    resumed = keras.saving.load_model(tmp_path / "model.keras")
    assert int(resumed.optimizer.iterations) == stop
    resumed.fit(module(pack=True, batch_size=4).train_dataset(epochs=3, start_step=stop), verbose=0)
    assert int(resumed.optimizer.iterations) == 3 * dm.steps_per_epoch
    batch = first_batch(resumed)
    np.testing.assert_allclose(resumed(batch), unbroken(batch), atol=1e-4)


def test_a_plain_model_reads_the_weight_file_of_a_packed_one(tmp_path):
    packed, plain = scrambled(SpanModel(tiny_backbone(), packed=True)), SpanModel(tiny_backbone())
    packed.save_weights(tmp_path / "packed.weights.h5")
    plain.load_weights(tmp_path / "packed.weights.h5")
    batch = first_batch(plain)
    np.testing.assert_array_equal(plain(batch), SpanModel(packed.backbone, head=packed.head)(batch))


def test_a_packed_model_exports_for_converters(tmp_path):
    import tensorflow as tf

    model = scrambled(SpanModel(tiny_backbone(), packed=True))
    batch = first_batch(model)
    expected = model(batch)
    model.export(str(tmp_path / "saved"), verbose=False)
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    np.testing.assert_allclose(saved.serve(batch), expected, atol=1e-4)


def test_a_frozen_backbone_stays_frozen(tmp_path):
    model = SpanModel(tiny_backbone(), packed=True)
    model.backbone.trainable = False
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert [tuple(weight.shape) for weight in each.trainable_weights] == [(16, 2), (2,)]


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_keeps_float32_logits_and_a_finite_loss_and_converts(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    try:
        model = compiled(SpanModel(tiny_backbone(), packed=True))
    finally:
        keras.config.set_dtype_policy("float32")
    assert model(first_batch(model))[0].dtype == "float32"
    assert 0 < model.evaluate(module(pack=True).validation_dataset(), verbose=0)[0] < 10
    model.set_tokenizer(BERT)
    assert 0 < model.to_onnx(tmp_path / "model.onnx") < 0.05


@pytest.mark.filterwarnings("error:Gradients do not exist")
def test_a_packed_step_compiles_with_xla():
    dm, model = module(pack=True), compiled(SpanModel(tiny_backbone(), packed=True), jit_compile=True)
    losses = model.fit(dm.train_dataset(), epochs=2, verbose=0).history["loss"]
    assert model.jit_compile
    assert losses[1] < losses[0]


@pytest.mark.parametrize(
    ("family", "packed", "settings", "message"),
    [
        ("Bert", False, {"pack": True}, "the rows are packed, and the model is not"),
        ("Bert", True, {}, "the rows are not packed, and the model is"),
        ("Bert", False, {"keys": "keras-hub"}, "pass keys=model"),
        ("DistilBert", False, {}, "check that the tokenizer is the model's own"),
        ("Bert", True, {"pack": True, "max_length": LENGTH + 1}, f"max_length={LENGTH}"),
    ],
)
def test_rows_that_do_not_suit_the_model_are_refused(family, packed, settings, message):
    dm, model = module(**settings), compiled(SpanModel(tiny_backbone(family), packed=packed))
    with pytest.raises(SettingsError, match=message):
        model.predict(dm.predict_dataset(), verbose=0)
    with pytest.raises(SettingsError, match=message):
        model.fit(dm.train_dataset(), verbose=0)
    assert model.preprocessing is None


def test_other_backbones_are_refused():
    with pytest.raises(SettingsError, match="not FNetBackbone"):
        SpanModel(keras_hub.models.FNetBackbone(10, 1, 4, 4))
