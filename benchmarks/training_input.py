"""`train_dataset()` beside tf.data over padded tensors held in memory: rows a second, and the wait between steps."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.harness import grown_corpus
from bridge import DataWarning
from squad_data import SquadDataModule
from squad_data.batching.rows import LABELS

BATCH_SIZE = 32
STEP_SECONDS = 0.005
"""A model's step, far shorter than any real one at this batch size."""


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def python_loop(dataset, steps):
    batches = iter(dataset)
    next(batches)
    started = clocks()
    for _ in range(steps):
        next(batches)
    return steps * BATCH_SIZE / (clocks() - started)


@tf.function
def read(batches, count):
    total = 0
    for _ in tf.range(count):
        total += tf.nest.flatten(next(batches))[0][0, 0]
    return total


def compiled_loop(dataset, steps):
    """Keras reads inside a compiled function, so it does not pay for building each batch's dicts in Python."""
    batches = iter(dataset)
    read(batches, tf.constant(1))
    started = clocks()
    read(batches, tf.constant(steps))
    return steps * BATCH_SIZE / (clocks() - started)


def waits(dataset, steps):
    """The milliseconds that each step waits for its batch, while the model leaves the host idle between them."""
    batches, found = iter(dataset), []
    next(batches)
    for _ in range(steps):
        time.sleep(STEP_SECONDS)
        started = time.perf_counter()
        next(batches)
        found.append(1000 * (time.perf_counter() - started))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=87_599)
    parser.add_argument(
        "--rounds", type=int, default=5, help="The data sets take turns, and the median round is given."
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    with tempfile.TemporaryDirectory() as folder:
        data = grown_corpus(Path(folder), arguments.questions)
        arrays = SquadDataModule(data, cache_dir=folder).train_stream().arrays()
        started = time.perf_counter()
        dm = SquadDataModule(data, batch_size=BATCH_SIZE, cache_dir=folder)
        next(iter(dm.train_dataset()))
        print(f"first batch from a warm cache after {time.perf_counter() - started:.2f} s")

        # The peer gives the same (inputs, labels), since a Python loop's time depends on the elements' structure.
        labels = {name: arrays.pop(name) for name in LABELS}
        rows = tf.data.Dataset.from_tensor_slices((arrays, labels))
        # Ours shuffles all the rows. A small buffer mixes them less, but is the peer at its fastest.
        buffers = {"in memory, all shuffled": len(arrays["input_ids"]), "in memory, buffer of 1,000": 1000}
        datasets = {
            name: rows.shuffle(size).batch(BATCH_SIZE, drop_remainder=True).repeat().prefetch(tf.data.AUTOTUNE)
            for name, size in buffers.items()
        }
        datasets["ours"] = dm.train_dataset().repeat()
        # Each measurement crosses into a new epoch.
        steps = dm.steps_per_epoch * 5 // 4
        for loop in (python_loop, compiled_loop):
            rates = [[loop(dataset, steps) for dataset in datasets.values()] for _ in range(arguments.rounds)]
            medians = np.median(rates, axis=0)
            ratios = medians[-1] / medians
            for name, (wall, cpu), (wall_ratio, cpu_ratio) in zip(datasets, medians, ratios, strict=True):
                print(
                    f"{loop.__name__:14} {name:27} {wall:8,.0f} rows/s (ours {wall_ratio:.2f}x), "
                    f"{cpu:8,.0f} rows a CPU second (ours {cpu_ratio:.2f}x)"
                )
        for name, dataset in datasets.items():
            middle, high, longest = np.percentile(waits(dataset, steps), [50, 99, 100])
            print(f"wait, {name:27} median {middle:.2f} ms, 99th percentile {high:.2f} ms, longest {longest:.2f} ms")


if __name__ == "__main__":
    main()
