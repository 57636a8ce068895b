"""`fit` over the module's data sets. Needs no keras-hub, so that it runs on every supported Keras."""

import json

import keras
import numpy as np
import pytest

from tests.squad_data.keras.support import compiled, module, own_model, run_python


def test_each_epoch_of_fit_is_the_next_epoch_of_the_data():
    dm, by_fit, by_hand = module(), compiled(own_model()), compiled(own_model())
    by_fit.fit(dm.train_dataset(), epochs=3, verbose=0)
    for inputs, labels in dm.train_dataset(epochs=3):
        by_hand.train_on_batch(inputs, labels)
    np.testing.assert_allclose(by_fit.get_weights()[0], by_hand.get_weights()[0], atol=1e-6)


def test_a_run_resumed_at_an_epoch_ends_as_an_unbroken_one(tmp_path):
    # Two steps a call do not divide the epoch's five.
    unbroken, broken = compiled(own_model()), compiled(own_model(), steps_per_execution=2)
    unbroken.fit(module().train_dataset(), epochs=3, verbose=0)
    broken.fit(module().train_dataset(), verbose=0)
    broken.save(tmp_path / "model.keras")
    dm, resumed = module(), keras.saving.load_model(tmp_path / "model.keras")
    resumed.fit(dm.train_dataset(start_step=int(resumed.optimizer.iterations)), initial_epoch=1, epochs=3, verbose=0)
    np.testing.assert_allclose(resumed.get_weights()[0], unbroken.get_weights()[0], atol=1e-6)


def test_two_replicas_train_as_one_does():
    runs = json.loads(run_python("-m", "tests.squad_data.keras.two_replicas").splitlines()[-1])
    assert len(runs) == 2
    for run in runs:
        assert run["replicas"] == 2
        assert run["apart"] < 1e-3, run
        for name in ("loss", "val_loss", "val_f1"):
            assert run["two"][name] == pytest.approx(run["one"][name], rel=1e-4), run
