"""An epoch of `train` beside transformers' Trainer, and `train_dataset` beside tensors that are held in memory."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.corpus import SQUAD, paragraphs_of, save, spread, squad_sized
from benchmarks.harness import Bench, Row, measure, peer_python, require, timed

CHECKPOINT, LEARNING_RATE = "cross-encoder/ms-marco-MiniLM-L6-v2", 1e-4
PEERS = {"padded": "Trainer, padded to 384", "by-batch": "Trainer, padded by batch"}
BATCH_SIZE = 32


def fine_tuning(bench: Bench) -> Iterator[Row]:
    """The clock runs from the start of training to the end of the last step, so ours includes compiling the model."""
    title, paragraphs = paragraphs_of(bench, SQUAD)
    chosen = spread(paragraphs, bench.scaled(400))
    data, one = save(bench.folder / "train.json", chosen), save(bench.folder / "one.json", chosen[:1])
    measure([sys.executable, "-c", f"import squad_data; squad_data.Answerer({CHECKPOINT!r})"])
    yield Row(f"An epoch of MiniLM-L6, {len(chosen)} questions of {title}")
    started = time.time()
    ours = _last_json(bench.cold([sys.executable, "-m", __name__, data, one, bench.scratch / "model"]).output)
    steps = np.diff(ours["times"])
    yield Row("`train`, from its start to the end of its first step", ours["times"][1] - started)
    if not (python := peer_python("torch")):
        yield Row("`train`", steps.sum())
        return
    # Equal steps make the two recipes the same but for the rows' layout.
    batch_size = -(-ours["windows"] // len(steps))
    for padding, name in PEERS.items():
        settings = [data, CHECKPOINT, bench.scratch, batch_size, LEARNING_RATE, padding]
        peer = _last_json(bench.cold([python, "-m", "benchmarks.peers.trainer", *settings]).output)
        require(peer["windows"] == ours["windows"], "the two sides trained on different windows")
        yield Row("`train`", steps.sum(), name, peer["times"][-1] - peer["times"][0])


def input_pipeline(bench: Bench) -> Iterator[Row]:
    import tensorflow as tf

    from squad_data import SquadDataModule
    from squad_data.batching.rows import LABELS

    description, data = squad_sized(bench)
    yield Row(f"An epoch and a quarter in batches of {BATCH_SIZE}, {description}")
    dm = SquadDataModule(data, batch_size=BATCH_SIZE)
    arrays, steps = dm.train_stream().arrays(), dm.steps_per_epoch * 5 // 4
    labels = {name: arrays.pop(name) for name in LABELS}
    rows = tf.data.Dataset.from_tensor_slices((arrays, labels)).shuffle(len(arrays["input_ids"]))
    datasets = dm.train_dataset().repeat(), rows.batch(BATCH_SIZE, True).repeat().prefetch(tf.data.AUTOTUNE)

    def python_loop(batches: Any, count: Any) -> None:
        for _ in range(int(count)):
            next(batches)

    @tf.function
    def compiled_loop(batches: Any, count: Any) -> Any:
        """Keras reads inside a compiled function, so it does not pay for building each batch's dicts in Python."""
        total = 0
        for _ in tf.range(count):
            total += tf.nest.flatten(next(batches))[0][0, 0]
        return total

    def seconds(loop: Any, dataset: Any) -> float:
        loop(batches := iter(dataset), tf.constant(1))
        return timed(loop, batches, tf.constant(steps))[1]

    for name, loop in {"a compiled loop": compiled_loop, "a Python loop": python_loop}.items():
        ours, peer = np.median([[seconds(loop, dataset) for dataset in datasets] for _ in range(5)], axis=0)
        yield Row(f"`train_dataset` in {name}", ours, "Shuffled tensors in memory", peer)


def _last_json(output: str) -> Any:
    return json.loads(output.splitlines()[-1])


def _train_with_a_clock(data: str, validation: str, out: str) -> None:
    """Run `fine_tune`, and print what the peer prints."""
    import keras

    from squad_data.keras import SpanModel, fine_tune

    times, fit = [], SpanModel.fit

    def timed_fit(model: Any, batches: Any, callbacks: Any, **options: Any) -> Any:
        times.append(time.time())
        clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: times.append(time.time()))
        return fit(model, batches, callbacks=[*callbacks, clock], **options)

    SpanModel.fit = timed_fit
    run = fine_tune(data, validation, model=CHECKPOINT, out=out, epochs=1, learning_rate=LEARNING_RATE)
    print(json.dumps({"times": times, "windows": run.counts["trained_windows"]}))


if __name__ == "__main__":
    _train_with_a_clock(*sys.argv[1:])
