"""Length buckets: choose a few row lengths that waste the least padding, and write an ordinary export for each.

Rows are sorted by length and cut into batches from the longest down. Only the shortest batch then has filler rows,
and no other grouping needs shorter batches. A bucket is a run of these batches, and dynamic programming finds the
cuts that give the fewest tokens.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..ragged import Array
from ..storage.atomic import staged
from ..storage.checksums import fingerprint_of, record_of
from ..storage.manifest import MANIFEST, Manifest, read_manifest
from ..storage.npy import npy_blocks
from ..stream import BatchStream
from ..workers.shards import Compute
from .plan import ExportPlan
from .reader import ROW_NUMBERS
from .writer import attach, write_export


def plan_buckets(lengths: Array, batch_size: int, buckets: int | Sequence[int]) -> dict[int, Array]:
    """Give the row numbers of each bucket by its length, the shortest first. Every bucket has rows.

    Args:
        lengths: The real tokens in each row.
        batch_size: Rows in a batch.
        buckets: The most lengths to choose, or the lengths themselves, of which one must hold the longest row.
    """
    order = np.argsort(-lengths, kind="stable")
    batch_lengths = lengths[order[::batch_size]]
    chosen = np.unique(_best_lengths(batch_lengths, buckets) if isinstance(buckets, int) else buckets)
    given = np.empty(len(lengths), np.int64)
    given[order] = np.repeat(chosen[np.searchsorted(chosen, batch_lengths)], batch_size)[: len(lengths)]
    return {int(length): np.flatnonzero(given == length) for length in np.unique(given)}


def _best_lengths(batch_lengths: Array, count: int) -> list[int]:
    """Choose up to `count` lengths, so that padding each batch up to the next of them gives the fewest tokens."""
    lengths, batches = np.unique(batch_lengths, return_counts=True)
    held = np.append(0, np.cumsum(batches))
    # tokens[n, k] is the least that n buckets need for the batches of the k shortest lengths.
    tokens = np.full((min(count, len(lengths)) + 1, len(held)), np.inf)
    tokens[:, 0] = 0
    cuts = np.zeros(tokens.shape, np.int64)
    for stop, length in enumerate(lengths, 1):
        choices = tokens[:-1, :stop] + (held[stop] - held[:stop]) * length
        tokens[1:, stop], cuts[1:, stop] = choices.min(axis=1), choices.argmin(axis=1)
    chosen, stop = [], len(lengths)
    while stop:
        chosen.append(int(lengths[stop - 1]))
        stop = cuts[-len(chosen), stop]
    return chosen


def export_buckets(
    buckets: Mapping[int, tuple[BatchStream, Array]],
    out: str | os.PathLike[str],
    plan: ExportPlan,
    compute: Compute,
    details: Mapping[str, Any],
    attachments: Mapping[str, bytes | Path],
) -> Manifest:
    """Write an export for each length. `buckets` gives its stream, and the numbers that its rows have in the whole."""
    layout, fingerprints = plan.layout, [stream.fingerprint for stream, _ in buckets.values()]
    fingerprint = fingerprint_of([fingerprints, asdict(layout), plan.format]) if all(fingerprints) else None
    with staged(out, "buckets", overwrite=plan.overwrite, fingerprint=fingerprint) as stage:
        heads = []
        for length, (stream, _) in buckets.items():
            folder = f"length_{length}"
            # The length is in the file names too, so that all the runs' results can share a folder.
            named = replace(layout, file_name=f"len{length}_{layout.file_name}")
            head = write_export(stream, stage.out / folder, replace(plan, layout=named, overwrite=True), compute)
            files = read_manifest(stage.out / folder)["files"] | {MANIFEST: record_of(stage.out / folder / MANIFEST)}
            stage.note({f"{folder}/{name}": record for name, record in files.items()})
            heads.append({"folder": folder, "length": length, **head})
        stage.write(ROW_NUMBERS, npy_blocks(np.concatenate([rows for _, rows in buckets.values()]).astype(np.int64)))
        attach(stage, attachments)
        totals = {key: sum(head[key] for head in heads) for key in ("rows", "dropped_rows", "batches")}
        shared = {key: heads[0][key] for key in ("batch_size", "layout", "file_format")}
        return stage.publish(totals | shared | {"buckets": heads, "details": details})
