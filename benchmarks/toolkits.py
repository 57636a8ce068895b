"""`pack` beside MindFormers' packing script, and `preprocess tinybert` beside the model zoo's MindSpore pipeline."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa

from benchmarks.corpus import squad_sized
from benchmarks.harness import SQUAD_DATA, Bench, Row, measure, peer_python, require
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.checksums import record_of, write_file
from squad_data import SquadDataModule

LENGTH, PAIR_LENGTH, VOCABULARY = 384, 128, 30_522
PEERS = Path(__file__).with_name("peers")


def save_samples(folder: Path, lengths: np.ndarray) -> None:
    """Random tokens, of which each sample's second half counts in the loss, in the dtypes that `map` gives them."""
    generator = np.random.default_rng(0)
    schema = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int64())})
    stream = folder.with_suffix(".arrow")
    with pa.ipc.new_stream(str(stream), schema) as writer:
        for start in range(0, len(lengths), 1000):
            some = lengths[start : start + 1000]
            offsets = np.append(0, np.cumsum(some)).astype(np.int32)
            ids = generator.integers(1, 30_000, offsets[-1], np.int32)
            labels = np.where(np.arange(offsets[-1]) < np.repeat(offsets[:-1] + some // 2, some), -100, ids)
            columns = [pa.ListArray.from_arrays(offsets, values) for values in (ids, labels.astype(np.int64))]
            writer.write_batch(pa.record_batch(columns, schema=schema))
    datasets.Dataset.from_file(str(stream)).save_to_disk(folder)
    stream.unlink()
    # MindFormers 1.6's `datasets` cannot read the name `List`. It stands in the Arrow metadata too, here left out.
    info = folder / "dataset_info.json"
    info.write_text(info.read_text().replace('"List"', '"Sequence"'))
    for path in folder.glob("*.arrow"):
        with pa.memory_map(str(path)) as source, pa.ipc.new_stream(str(stream), schema) as writer:
            writer.write_table(pa.ipc.open_stream(source).read_all().replace_schema_metadata())
        stream.replace(path)


def samples_in(folder: Path) -> tuple[int, list[bytes]]:
    """The number of rows, and each sample's ids in the order that they are stored."""
    table = datasets.load_from_disk(folder).data.table
    ids = table["input_ids"].combine_chunks()
    values, starts = ids.values.to_numpy().astype(np.int32), ids.offsets.to_pylist()
    ends = table["actual_seq_len"].to_pylist()
    rows = zip(starts, ends, strict=False)
    return len(table), [values[at + a : at + b].tobytes() for at, row in rows for a, b in pairwise([0, *row])]


def packing(bench: Bench) -> Iterator[Row]:
    datasets.disable_progress_bars()
    description, data = squad_sized(bench)
    features = SquadDataModule(data)._features("train")
    lengths = features.lengths(np.arange(len(features)))
    source, out = bench.folder / "source", bench.scratch / "out"
    save_samples(source, lengths)
    yield Row(f"Into rows of {LENGTH}, samples as long as the rows of {description}")
    ids = datasets.load_from_disk(source).data.table["input_ids"]
    peer, peer_seconds, expected = "", None, sorted(one.values.to_numpy().tobytes() for one in ids)
    if python := peer_python("mindformers"):
        bench.empty_scratch()
        run = measure([python, PEERS / "packing.py", source, out, LENGTH], cwd=bench.scratch)
        rows, samples = samples_in(out)
        require(sorted(samples) == expected, "MindFormers' samples differ from the source's")
        peer, peer_seconds = f"MindFormers 1.6, {rows:,} rows, {run.memory}", run.seconds
    for options in ("", " --planner optimal"):
        run = bench.cold([*SQUAD_DATA, "pack", source, "--seq-length", LENGTH, "--out", out, *options.split()], 3)
        rows, samples = samples_in(out)
        require(sorted(samples) == expected, "the samples differ from the source's")
        yield Row(f"`pack{options}`", run.seconds, peer, peer_seconds, f"{rows:,} rows, {run.memory}")


def tinybert(bench: Bench) -> Iterator[Row]:
    rows, random = max(bench.scaled(200_000), 32), np.random.default_rng(0)
    lengths, places = random.integers(PAIR_LENGTH // 4, PAIR_LENGTH + 1, (rows, 1)), np.arange(PAIR_LENGTH)
    mask = places < lengths
    arrays = {"input_ids": random.integers(1, VOCABULARY, mask.shape, np.int32) * mask, "input_mask": mask}
    arrays |= {"segment_ids": mask & (places >= lengths // 2), "label_ids": random.integers(0, 2, rows)}
    write_file(records := bench.folder / "eval.tf_record", tfrecord_blocks(arrays))
    yield Row(f"{rows:,} synthetic TFRecord rows of {PAIR_LENGTH}")
    out, runs, digests = bench.scratch / "out", [], []
    ours = [*SQUAD_DATA, "preprocess", "tinybert", "--eval_data_dir", records, "--result_path", out]
    for command in (ours, [sys.executable, PEERS / "tinybert.py", records, out]):
        runs.append(bench.cold(command, repeats=3))
        digests.append({file: record_of(file) for file in [*out.glob("*/*.bin"), out / "label_ids.npy"]})
    require(digests[0] == digests[1], "the outputs differ")
    yield Row("`preprocess tinybert`", runs[0].seconds, f"MindSpore, {runs[1].memory}", runs[1].seconds, runs[0].memory)
