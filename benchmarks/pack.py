"""`pack` against TRL and MindFormers, from a saved data set to a saved data set, on SQuAD 1.1's token lengths.

python -m benchmarks.pack --trl-python PYTHON --mindformers-python PYTHON
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa

from benchmarks.harness import SQUAD_DATA, measure, shared_folder

LENGTH = 384
PEERS = Path(__file__).with_name("pack_peers.py")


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
    if "actual_seq_len" in table.column_names:
        ends = table["actual_seq_len"].to_pylist()
    elif "seq_lengths" in table.column_names:
        ends = [np.cumsum(lengths) for lengths in table["seq_lengths"].to_pylist()]
    else:
        ends = [[end - start] for start, end in pairwise(starts)]
    rows = zip(starts, ends, strict=False)
    return len(table), [values[at + a : at + b].tobytes() for at, row in rows for a, b in pairwise([0, *row])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trl-python", help="an interpreter with trl")
    parser.add_argument("--mindformers-python", help="an interpreter with mindformers 1.6")
    parser.add_argument("--samples", type=int, help="use only this many, for a quick try")
    parser.add_argument("--scale", type=int, default=10, help="also run ours on this many times the data; 1 skips it")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
    datasets.disable_progress_bars()
    histogram = np.loadtxt(shared_folder() / "data/squad11_train_lengths.csv", int, delimiter=",", skiprows=1)
    lengths = np.random.default_rng(0).permutation(np.repeat(*histogram.T))[: options.samples]

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        source, out = scratch / "source", scratch / "out"

        def clean() -> None:
            shutil.rmtree(out, ignore_errors=True)
            for cached in source.glob("cache-*"):
                cached.unlink()

        ours = [*SQUAD_DATA, "pack", source, "--seq-length", LENGTH, "--out", out]
        commands = {f"ours, {name}": [*ours, "--planner", name] for name in ("best-fit", "optimal", "in-order")}
        for peer, python in (("trl", options.trl_python), ("mindformers", options.mindformers_python)):
            if python:
                commands[peer] = [os.path.abspath(python), PEERS, peer, source, out, LENGTH]
        # Compiling their imports would be most of the time, so each first runs untimed, and keeps its bytecode.
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
        save_samples(source, lengths[:200])
        for command in commands.values():
            measure(command, before=clean, cwd=scratch)
        shutil.rmtree(source)
        save_samples(source, lengths)
        expected = sorted(samples_in(source)[1])

        print(f"{len(lengths):,} samples, {lengths.sum():,} tokens, rows of {LENGTH}")
        results, stored = {}, {}
        for name, command in commands.items():
            repeats = 1 if name == "mindformers" else options.repeats
            results[name] = measure(command, repeats=repeats, before=clean, cwd=scratch)
            stored[name] = rows, samples = samples_in(out)
            if sorted(samples) != expected:
                sys.exit(f"{name} did not keep the samples")
            ratio = results[name].seconds / results["ours, best-fit"].seconds
            print(f"{name:16} {results[name]} {rows:9,} rows {ratio:6.1f} times the time of best-fit", flush=True)
        if stored.get("mindformers", stored["ours, in-order"]) != stored["ours, in-order"]:
            sys.exit("in-order differs from MindFormers")

        if options.scale > 1:
            shutil.rmtree(source)
            save_samples(source, np.tile(lengths, options.scale))
            large = measure(ours, before=clean, cwd=scratch)
            ratio = large.seconds / results["ours, best-fit"].seconds
            print(f"{f'ours, {options.scale} times':16} {large} {'':14} {ratio:6.1f} times the time of best-fit")


if __name__ == "__main__":
    main()
