"""Prints how far two replicas end from one. A program, since devices are fixed when TensorFlow starts."""

import json

import keras
import numpy as np
import tensorflow as tf

from bridge import MissingExtraError
from squad_data.keras import SpanModel, SquadScores
from squad_data.keras.backbones import keras_hub
from tests.squad_data.keras.support import compiled, module, own_model, own_packed_model, tiny_backbone


def packed_model():
    """A tiny backbone, on a Keras that keras-hub supports."""
    try:
        keras_hub()
    except MissingExtraError:
        return own_packed_model()
    return SpanModel(tiny_backbone(), packed=True)


def train(strategy, pack):
    # Unpacked, the last step leaves the second replica with nothing but filler.
    dm = module(train=30 if pack else 59, pack=pack, remainder="pad", buckets=() if pack else (48,))
    with strategy.scope():
        model = compiled(packed_model() if pack else own_model(), keras.optimizers.SGD(0.5))
    before = model.get_weights()
    # Packed, an epoch is so short that the strategy reads all of it when Keras looks at the first batch.
    assert dm.steps_per_epoch == (2 if pack else 8)
    data = {"x": dm.train_dataset(epochs=2), "steps_per_epoch": 2} if pack else {"x": dm.train_dataset()}
    data["validation_data"] = dm.validation_dataset()
    history = model.fit(**data, epochs=2, callbacks=[SquadScores(dm)], verbose=0).history
    return history, np.concatenate([(new - old).ravel() for new, old in zip(model.get_weights(), before, strict=True)])


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategies = tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    report = []
    for pack in (False, True):
        (one, moved), (two, moved_on_two) = (train(strategy, pack) for strategy in strategies)
        difference = float(np.abs(moved - moved_on_two).max() / np.abs(moved).max())
        report.append({"replicas": strategies[1].num_replicas_in_sync, "one": one, "two": two, "apart": difference})
    print(json.dumps(report))
