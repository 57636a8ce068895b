"""`preprocess tinybert` beside the MindSpore pipeline, whole process: `python -m benchmarks.tinybert`."""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import SQUAD_DATA, Measurement, measure
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.checksums import file_blocks, record_of, write_file

LENGTH, VOCABULARY = 128, 30_522


def write_records(path: Path, rows: int) -> None:
    """Sentence pairs that fill from a quarter to all of a row, with ids from the whole vocabulary."""
    random = np.random.default_rng(0)
    lengths = random.integers(LENGTH // 4, LENGTH + 1, (rows, 1))
    mask = np.arange(LENGTH) < lengths
    arrays = {
        "input_ids": random.integers(1, VOCABULARY, (rows, LENGTH), np.int32) * mask,
        "input_mask": mask,
        "segment_ids": mask & (np.arange(LENGTH) >= lengths // 2),
        "label_ids": random.integers(0, 2, rows),
    }
    write_file(path, tfrecord_blocks(arrays))


def digests(folder: Path) -> dict[Path, str]:
    files = [*folder.glob("*/*.bin"), folder / "label_ids.npy"]
    return {file.relative_to(folder): record_of(file)["sha256"] for file in files}


def run(command: list[object], out: Path, repeats: int) -> Measurement:
    return measure([*command, out], repeats=repeats, before=lambda: shutil.rmtree(out, ignore_errors=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--scale", type=int, default=10, help="times the rows, for the run that checks memory; 1 skips it"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        records, larger = folder / "eval.tf_record", folder / "larger.tf_record"
        write_records(records, options.rows)
        preprocess = [*SQUAD_DATA, "preprocess", "tinybert", "--eval_data_dir"]
        script = Path(__file__).with_name("tinybert_peer.py")
        peer = run([sys.executable, script, records], folder / "peer", options.repeats)
        ours = run([*preprocess, records, "--result_path"], folder / "ours", options.repeats)
        if digests(folder / "peer") != digests(folder / "ours"):
            sys.exit("the outputs differ")
        print(f"{options.rows:,} rows of {LENGTH}; the outputs are the same bytes")
        print(f"  MindSpore pipeline   {peer}")
        print(f"  preprocess tinybert  {ours}  {peer.seconds / ours.seconds:.1f} times as fast")
        if options.scale > 1:
            write_file(larger, (block for _ in range(options.scale) for block in file_blocks(records)))
            large = run([*preprocess, larger, "--result_path"], folder / "large", 1)
            growth = large.megabytes / ours.megabytes
            print(f"  {options.scale:>2} times the rows    {large}  {growth:.2f} times the memory")


if __name__ == "__main__":
    main()
