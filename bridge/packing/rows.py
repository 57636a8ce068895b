"""Build the packed rows: `arrange` decides which pieces of samples go into each, and `assemble` fetches their tokens.

A piece is a whole sample or a part of one. It is three numbers, so no token moves until the rows are written.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..ragged import Array, Ragged, offsets_of
from .plan import Plan, plan_rows
from .settings import PackSettings

TOKENS_PER_TABLE = 1 << 20
_PAIR = np.dtype("<i8")
"""A token and its label, moved as one value."""
# The columns of a table of pieces: the sample's index, the start in its shard's token file, and the length.
SAMPLE, START, LENGTH = range(3)


def arrange(pieces: Array, places: Array, settings: PackSettings) -> tuple[Array, Plan]:
    """Return the pieces, cut further where the mode asks for it, and their plan. `places` orders the samples."""
    if settings.shuffle:
        places = np.argsort(np.random.default_rng(settings.seed).permutation(len(places)))[places]
    pieces = pieces[np.argsort(places[pieces[:, SAMPLE]], kind="stable")]
    if settings.mode == "truncate":
        return _truncated(pieces, settings.seq_length, settings.max_per_row)
    planner, cap = ("in-order", 1) if settings.mode == "single" else (settings.planner, settings.max_per_row)
    return pieces, plan_rows(
        pieces[:, LENGTH], settings.seq_length, planner=planner, max_per_row=cap, seed=settings.seed
    )


def _truncated(pieces: Array, capacity: int, cap: int | None) -> tuple[Array, Plan]:
    """Join all samples end to end, and cut them wherever a row ends."""
    offsets = offsets_of(pieces[:, LENGTH])
    tokens = int(offsets[-1])
    rows = np.append(np.arange(0, tokens, capacity), tokens) if cap is None else _capped_rows(offsets, capacity, cap)
    bounds = np.union1d(offsets, rows)
    source = np.searchsorted(offsets, bounds[:-1], side="right") - 1
    parts = pieces[source]
    parts[:, START] += bounds[:-1] - offsets[source]
    parts[:, LENGTH] = np.diff(bounds)
    fewest = max(-(-tokens // capacity), -(-len(pieces) // cap) if cap else 0)
    return parts, Plan(Ragged(np.arange(len(parts)), np.searchsorted(bounds, rows)), capacity, tokens, fewest)


def _capped_rows(offsets: Array, capacity: int, cap: int) -> Array:
    """Find where rows start in the joined samples, when a row also ends after `cap` samples."""
    rows, last = [0], len(offsets) - 1
    while rows[-1] < offsets[last]:
        current = int(offsets.searchsorted(rows[-1], side="right")) - 1
        rows.append(min(rows[-1] + capacity, offsets.item(min(current + cap, last))))
    return np.array(rows)


def token_file(folder: Path, shard: int) -> Path:
    """The file in which a shard's tokens and labels wait between the two passes."""
    return folder / f"{shard}.pairs"


def assemble(rows: Ragged, firsts: Array, folder: Path, settings: PackSettings) -> Iterator[Any]:
    """Give rows of pieces as Arrow tables. The token file of shard `i` starts with sample `firsts[i]`."""
    step = max(TOKENS_PER_TABLE // settings.seq_length, 1)
    for start in range(0, len(rows), step):
        some = rows.take(np.arange(start, min(start + step, len(rows))))
        yield _padded_table(some, _read_tokens(some.values, firsts, folder), settings)


def _read_tokens(pieces: Array, firsts: Array, folder: Path) -> Array:
    """Read the pieces' tokens and labels. They lie scattered, so a memory map would hold the pages around each."""
    shards = np.searchsorted(firsts, pieces[:, SAMPLE], side="right") - 1
    order = np.argsort(shards, kind="stable")
    sizes, starts = ((pieces[order, column] * _PAIR.itemsize).tolist() for column in (LENGTH, START))
    used, counts = np.unique(shards, return_counts=True)
    bounds, blocks = offsets_of(counts).tolist(), list[bytes]()
    # Windows has no `pread`. Elsewhere it halves the system calls, at each of which a thread gives up the GIL.
    read_at = getattr(os, "pread", _seek_and_read)
    for shard, low, high in zip(used.tolist(), bounds, bounds[1:], strict=False):
        with open(token_file(folder, shard), "rb", buffering=0) as file:
            blocks += map(read_at, repeat(file.fileno()), sizes[low:high], starts[low:high])
    content = b"".join(map(blocks.__getitem__, np.argsort(order).tolist()))
    if len(content) != sum(sizes):
        raise DataError(f"a file in {folder} was cut while it was in use; run again")
    return np.frombuffer(content, _PAIR)


def _seek_and_read(descriptor: int, size: int, start: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, size)


def _padded_table(rows: Ragged, pairs: Array, settings: PackSettings) -> Any:
    import pyarrow as pa

    ends = offsets_of(rows.values[:, LENGTH])
    row_starts = ends[rows.offsets]
    offsets = row_starts
    if settings.padded:
        filler = np.array([settings.pad_token, settings.ignore_token], "<i4").view(_PAIR)[0]
        pairs = Ragged(pairs, row_starts).padded(settings.seq_length, filler).reshape(-1)
        offsets = np.arange(len(rows) + 1) * settings.seq_length
    ids, labels = pairs.view("<i4").reshape(-1, 2).T
    if not settings.shifted:
        labels = np.roll(labels, 1)
        labels[offsets[:-1]] = settings.ignore_token
    columns = {"input_ids": (offsets, ids), "labels": (offsets, labels)}
    if settings.mode != "single":
        columns["actual_seq_len"] = (rows.offsets, ends[1:] - np.repeat(row_starts[:-1], rows.lengths))
    lists = {name: [np.ascontiguousarray(part, np.int32) for part in parts] for name, parts in columns.items()}
    return pa.table({name: pa.ListArray.from_arrays(*parts) for name, parts in lists.items()})
