"""Training rows as sharded TFRecord files, for TPU and IPU jobs, which read files and cannot call numpy."""

from __future__ import annotations

import os
from functools import partial

import numpy as np

from bridge.errors import DataError
from bridge.ordering import shuffled
from bridge.ragged import Array
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.atomic import Stage, staged
from bridge.storage.checksums import fingerprint_of, write_file
from bridge.storage.manifest import Manifest
from bridge.workers.shards import Compute, ShardResult, run_shards

from ..batching.rows import LABELS, Rows
from ..features.columns import Features

TOKENS_PER_FILE = 1 << 22
_TOKENS_PER_BLOCK = 1 << 18


def write_tfrecords(
    features: Features, out: str | os.PathLike[str], *, overwrite: bool = False, compute: Compute | None = None
) -> Manifest:
    """Write every row that has a label. They are shuffled once, so that a small shuffle buffer mixes them well."""
    rows = Rows(features)
    numbers = np.flatnonzero(features.has_label(np.arange(len(features))))
    if not len(numbers):
        raise DataError("the data has no question with a usable answer, so there are no training rows to write")
    parts = np.array_split(numbers[shuffled(len(numbers), 0)], -(-len(numbers) * rows.length // TOKENS_PER_FILE))
    names = (*rows.model_inputs, *LABELS)
    with staged(out, "tfrecord", overwrite=overwrite, fingerprint=fingerprint_of([features.key, len(parts)])) as stage:
        work = partial(_write_file, rows, names, len(parts))
        compute = compute or Compute()
        # protobuf holds the interpreter lock, so threads would share one core.
        run_shards(work, parts, stage, compute, label="Writing", unit="rows", total=len(numbers), processes=len(parts))
        details = {
            "rows": len(numbers),
            "record_files": len(parts),
            "unlabelled_rows": len(features) - len(numbers),
            "columns": {column.name: list(column.shape) for column in rows.spec(names)},
            **features.description(),
        }
        return stage.publish(details)


def _write_file(
    rows: Rows, names: tuple[str, ...], count: int, stage: Stage, index: int, numbers: Array
) -> ShardResult:
    name = f"out/train-{index:05d}-of-{count:05d}.tfrecord"
    groups = np.array_split(numbers, min(-(-len(numbers) * rows.length // _TOKENS_PER_BLOCK), len(numbers)))
    blocks = (block for group in groups for block in tfrecord_blocks(rows.gather(group, names)))
    return ShardResult({name: write_file(stage.root / name, blocks)}, len(numbers))
