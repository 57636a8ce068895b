"""Needs no keras-hub, so that it runs on every supported Keras."""

import keras
import numpy as np
import pytest

from bridge import SettingsError
from squad_data.keras import SpanLoss, window_logits
from tests.squad_data.keras.support import LABELS, compiled, cross_entropy, module, own_model, own_packed_model, stacked

LOGITS = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def expected():
    """The mean start and end loss of `own_model` over the validation windows."""
    dm = module()
    inputs, labels, weights = stacked(dm.validation_dataset())
    assert (weights == 0).any()
    logits = dict(zip(LABELS, own_model()(inputs), strict=True))
    return {name: cross_entropy(logits[name], labels[name])[weights > 0].mean() for name in LABELS}


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_filler_neither_crashes_nor_dilutes(shape):
    loss = SpanLoss()(np.reshape([1, 5, -1, -1], shape), LOGITS)
    assert float(loss) == pytest.approx(cross_entropy(LOGITS[:2], [1, 5]).mean())


def test_a_batch_of_filler_has_no_loss_and_no_gradient():
    import tensorflow as tf

    logits = tf.Variable(LOGITS)
    with tf.GradientTape() as tape:
        loss = SpanLoss()(np.full(4, -1), logits)
    assert float(loss) == 0
    assert not tape.gradient(loss, logits).numpy().any()


@pytest.mark.parametrize("shape", [(4,), (4, 1), ()])
def test_sample_weights_scale_their_rows(shape):
    weights = np.reshape([2.0, 0.0, 1.0, 5.0], shape) if shape else 3.0
    expected = (cross_entropy(LOGITS, [1, 5, 0, 0]) * np.ravel(weights))[:3].mean()
    assert float(SpanLoss()(np.array([1, 5, 0, -1]), LOGITS, weights)) == pytest.approx(expected)


def test_half_precision_logits_give_a_full_precision_loss():
    halves = LOGITS.astype(np.float16)
    assert float(SpanLoss()(np.arange(4), halves)) == pytest.approx(cross_entropy(halves, np.arange(4)).mean())


def test_each_packed_window_has_its_own_softmax():
    windows = np.array([[1, 1, 2, 2, 2, 0], [1, 1, 1, 1, 0, 0]], np.int32)
    loss = SpanLoss()(np.array([[1, 4, -1], [2, -1, -1]]), window_logits(LOGITS[:2], windows, 3))
    parts = [(LOGITS[:1, :2], 1), (LOGITS[:1, 2:5], 2), (LOGITS[1:2, :4], 2)]
    assert float(loss) == pytest.approx(np.mean([cross_entropy(*part) for part in parts]))


@pytest.mark.parametrize("outputs", [LABELS, LABELS[::-1], dict.fromkeys(LABELS)], ids=["list", "reversed", "dict"])
def test_labels_reach_the_outputs_of_their_names(outputs, expected):
    found = compiled(own_model(outputs=outputs)).evaluate(module().validation_dataset(), verbose=0, return_dict=True)
    assert abs(expected["start_positions"] - expected["end_positions"]) > 0.01
    assert found == pytest.approx(
        {f"{name}_loss": expected[name] for name in LABELS} | {"loss": sum(expected.values())}
    )


def test_the_stock_loss_reports_the_same_validation_mean(expected):
    model = own_model()
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert model.evaluate(module().validation_dataset(), verbose=0)[0] == pytest.approx(sum(expected.values()))


@pytest.mark.parametrize("windows_per_row", [1, 6])
def test_packed_rows_report_the_same_validation_mean(expected, windows_per_row):
    data = module(pack=True, batch_size=4, max_windows_per_row=windows_per_row).validation_dataset()
    assert compiled(own_packed_model()).evaluate(data, verbose=0)[0] == pytest.approx(sum(expected.values()))


def test_an_epoch_with_filler_reports_the_loss_of_its_real_rows():
    losses = [
        compiled(own_model(), keras.optimizers.SGD(0.0)).fit(dm.train_dataset(), verbose=0).history["loss"][0]
        for dm in (module(train=5, batch_size=5), module(train=5, remainder="pad"))
    ]
    assert losses[0] == pytest.approx(losses[1])


def test_outputs_of_other_names_are_refused():
    model = compiled(own_model(outputs=("start_logits", "end_logits")))
    with pytest.raises(TypeError, match="named start_positions and end_positions"):
        model.fit(module().train_dataset(), verbose=0)


def test_packed_labels_on_whole_rows_are_refused():
    with pytest.raises(ValueError, match="one softmax a window"):
        compiled(own_packed_model(keras.Model)).fit(module(pack=True).train_dataset(), verbose=0)


def test_logits_with_a_last_axis_of_one_are_refused():
    for labels in (np.zeros(4), np.zeros((4, 1))):
        with pytest.raises(SettingsError, match=r"shape \(batch, length\)"):
            SpanLoss()(labels, LOGITS[..., None])


def test_the_loss_is_saved_with_a_model(tmp_path, expected):
    compiled(own_model(), keras.optimizers.SGD()).save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    assert loaded.evaluate(module().validation_dataset(), verbose=0)[0] == pytest.approx(sum(expected.values()))
