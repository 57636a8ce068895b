"""Rows a second from `train_dataset()`, beside tf.data over padded tensors held in memory."""

import argparse
import tempfile
import time
from pathlib import Path

import tensorflow as tf

from benchmarks.harness import grown_corpus
from squad_data import SquadDataModule


def rate(make_dataset):
    started = time.perf_counter()
    batches = iter(make_dataset())
    next(batches)
    first = time.perf_counter()
    return first - started, 32 * sum(1 for _ in batches) / (time.perf_counter() - first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=87_599)
    with tempfile.TemporaryDirectory() as folder:
        data = grown_corpus(Path(folder), parser.parse_args().questions)
        arrays = SquadDataModule(data, cache_dir=folder).train_stream().arrays()
        wait, ours = rate(lambda: SquadDataModule(data, cache_dir=folder).train_dataset().repeat(3))
        in_memory = tf.data.Dataset.from_tensor_slices(arrays).shuffle(len(arrays["input_ids"]))
        _, peer = rate(lambda: in_memory.batch(32, drop_remainder=True).repeat(3).prefetch(2))
    print(f"tensors in memory {peer:9,.0f} rows/s")
    print(f"ours              {ours:9,.0f} rows/s: {ours / peer:.2f}x; first batch after {wait:.2f} s")


if __name__ == "__main__":
    main()
