"""`SpanModel` on tiny backbones. Needs keras-hub."""

import warnings

import keras
import keras_hub
import numpy as np
import pytest

from bridge import DataError, DataWarning, SettingsError
from squad_data.keras import SpanModel, SquadScores
from tests.squad_data.keras.support import (
    LENGTH,
    compiled,
    largest_difference,
    module,
    run_python,
    save_checkpoint,
    stacked,
    tiny_backbone,
)


def first_batch(model):
    return next(module(pack=model.packed).predict_dataset(keys=model).as_numpy_iterator())


def scrambled(model):
    """With weights large enough for positions and attention to show in the logits."""
    chance = np.random.default_rng(0)
    model.set_weights([chance.normal(0, 0.5, weight.shape) for weight in model.weights])
    return model


def test_fit_learns_to_answer():
    """tests/test_examples.py does the same with packed rows."""
    dm, model = module(train=400, batch_size=16), compiled(SpanModel(tiny_backbone()))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Gradients do not exist")
        history = model.fit(dm.train_dataset(), epochs=3, callbacks=[SquadScores(dm)], verbose=0).history
    scores = dm.score(*model.predict(dm.predict_dataset(), verbose=0))
    assert history["loss"][-1] < 0.75 * history["loss"][0]
    assert scores["exact"] == history["val_exact"][-1] > 20


@pytest.mark.parametrize("family", ["Bert", "DistilBert"])
def test_packed_windows_have_their_unpacked_logits_and_loss(family):
    plain = compiled(scrambled(SpanModel(tiny_backbone(family, num_layers=2))))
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


def test_saved_models_load_in_a_new_process(tmp_path):
    expected = []
    for number, (family, pack) in enumerate([("Bert", False), ("DistilBert", True)]):
        model = compiled(scrambled(SpanModel(tiny_backbone(family), packed=pack)))
        model.save(tmp_path / f"{number}.keras")
        np.savez(tmp_path / f"{number}.npz", **first_batch(model))
        expected.append(model(first_batch(model)))
    program = """
import sys, keras, numpy as np, squad_data.keras
for stem in sys.argv[1:]:
    np.save(stem + ".npy", keras.saving.load_model(stem + ".keras")(dict(np.load(stem + ".npz"))))
"""
    run_python("-c", program, tmp_path / "0", tmp_path / "1")
    for number, logits in enumerate(expected):
        np.testing.assert_allclose(np.load(tmp_path / f"{number}.npy"), logits, atol=1e-5)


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
def test_mixed_precision_keeps_float32_logits_and_a_finite_loss(policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = compiled(SpanModel(tiny_backbone(), packed=True))
    finally:
        keras.config.set_dtype_policy("float32")
    assert model(first_batch(model))[0].dtype == "float32"
    assert 0 < model.evaluate(module(pack=True).validation_dataset(), verbose=0)[0] < 10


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
        ("Bert", True, {"pack": True, "max_length": LENGTH + 1}, "lower max_length"),
    ],
)
def test_rows_that_do_not_suit_the_model_are_refused(family, packed, settings, message):
    dm, model = module(**settings), compiled(SpanModel(tiny_backbone(family), packed=packed))
    with pytest.raises(SettingsError, match=message):
        model.predict(dm.predict_dataset(), verbose=0)
    with pytest.raises(SettingsError, match=message):
        model.fit(dm.train_dataset(), verbose=0)


def test_other_backbones_are_refused():
    with pytest.raises(SettingsError, match="not a RobertaBackbone"):
        SpanModel(keras_hub.models.RobertaBackbone(10, 1, 1, 4, 4))


def test_a_checkpoint_without_a_pooler_loads_with_its_head(tmp_path):
    tensors = save_checkpoint(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        model = SpanModel.from_checkpoint(tmp_path)
    np.testing.assert_array_equal(model.head.kernel, tensors["qa_outputs.weight"].T)
    np.testing.assert_array_equal(model.head.bias, tensors["qa_outputs.bias"])
    words = tensors["bert.embeddings.word_embeddings.weight"]
    np.testing.assert_array_equal(model.backbone.token_embedding.embeddings, words)


def test_a_new_head_is_announced(tmp_path):
    save_checkpoint(tmp_path / "transformers", head=False)
    backbone = tiny_backbone("DistilBert")
    backbone.save_to_preset(str(tmp_path / "preset"))
    for name in ("transformers", "preset"):
        with pytest.warns(DataWarning, match="the span head is new"):
            model = SpanModel.from_checkpoint(tmp_path / name)
    np.testing.assert_array_equal(model.backbone.token_embedding.embeddings, backbone.token_embedding.embeddings)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    from safetensors.numpy import save_file

    tensors, weights = save_checkpoint(tmp_path), tmp_path / "model.safetensors"
    whole = weights.read_bytes()
    for damage in (
        lambda: weights.write_bytes(whole[:-9]),
        lambda: save_file({name: tensors[name] for name in tensors if "query" not in name}, weights),
        lambda: save_file(tensors | {"qa_outputs.weight": np.zeros((3, 16), np.float32)}, weights),
        weights.unlink,
    ):
        damage()
        with pytest.raises(DataError, match=f"cannot load the checkpoint {tmp_path}"):
            SpanModel.from_checkpoint(tmp_path)
    for path in (tmp_path / "config.json", tmp_path / "missing"):
        with pytest.raises(DataError, match="is not a folder"):
            SpanModel.from_checkpoint(path)
