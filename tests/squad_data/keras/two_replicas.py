"""Prints how far two replicas end from one. A program, since devices are fixed when TensorFlow starts."""

import json
import sys

import keras
import numpy as np
import tensorflow as tf

from squad_data.keras import SpanModel, SquadScores
from tests.squad_data.keras.support import compiled, module, own_model, own_packed_model, tiny_backbone

MODELS = {
    "own": own_model,
    "own packed": own_packed_model,
    "packed backbone": lambda: SpanModel(tiny_backbone(), packed=True),
}


def train(strategy, name):
    # Unpacked, the last step leaves the second replica with nothing but filler.
    dm = module(train=131, pack="packed" in name, remainder="pad")
    with strategy.scope():
        model = compiled(MODELS[name](), keras.optimizers.SGD(0.5))
    before = model.get_weights()
    data = {"x": dm.train_dataset(), "validation_data": dm.validation_dataset()}
    history = model.fit(**data, epochs=2, callbacks=[SquadScores(dm)], verbose=0).history
    return history, np.concatenate([(new - old).ravel() for new, old in zip(model.get_weights(), before, strict=True)])


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategies = tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    report = []
    for name in sys.argv[1:]:
        (one, moved), (two, moved_on_two) = (train(strategy, name) for strategy in strategies)
        difference = float(np.abs(moved - moved_on_two).max() / np.abs(moved).max())
        report.append({"replicas": strategies[1].num_replicas_in_sync, "one": one, "two": two, "apart": difference})
    print(json.dumps(report))
