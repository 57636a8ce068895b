"""Streams over arrays in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..errors import DataError
from ..stream import Arrays, Batch, BatchStream
from .intake import Chunk, Chunks, Intake, PadTo, PadValue, named_leaves
from .values import values_of


def from_numpy(
    arrays: Any,
    *,
    batch_size: int = 1,
    columns: Sequence[str] | None = None,
    pad_to: PadTo | None = None,
    pad_value: PadValue = 0,
    limit: int | None = None,
) -> BatchStream:
    """Read arrays in memory as a stream of batches.

    Args:
        arrays: An array, or dicts and tuples of them. The first axis counts rows. A list of rows may be uneven.
        batch_size: The rows in a batch.
        columns: The names of the columns to read, in order. The default is all of them.
        pad_to: The length to pad each uneven column to, such as `{"ids": 128}`. A longer row is an error.
        pad_value: What to pad with: one number, or a dict with one for each column.
        limit: The most rows to read.

    Example:
        >>> bridge.from_numpy({"ids": [[7], [8, 9]]}, pad_to={"ids": 2}).arrays()["ids"].tolist()
        [[7, 0], [8, 9]]
    """
    intake = Intake(columns, pad_to, pad_value, limit)
    leaves = named_leaves(arrays)
    names = intake.chosen(leaves, "the data")
    for name in names:
        if not isinstance(leaves[name], list | range) and not getattr(leaves[name], "ndim", 0):
            raise DataError(f"column {name!r} is of type {type(leaves[name]).__name__}; give an array or list of rows")
    chunk = Chunk({name: values_of(leaves[name], name) for name in names})
    sizes = {name: len(values) for name, values in chunk.columns.items()}
    if len(set(sizes.values())) > 1:
        raise DataError(f"the columns differ in their number of rows: {sizes}")

    def read() -> Chunks:
        yield chunk

    stream = intake.stream(read, batch_size, place="the data", rows=len(chunk))
    # Dense numbers come back as they lie, so a memory-mapped array is never loaded whole.
    dense = intake.dense(chunk.rows(0, stream.rows or 0), stream.spec)
    return replace(stream, read=partial(_read_slices, dense, stream.batch_size), random_access=True)


def _read_slices(arrays: Arrays, size: int, start: int) -> Iterator[Batch]:
    rows = len(next(iter(arrays.values())))
    for first in range(start * size, rows, size):
        batch = {name: array[first : first + size] for name, array in arrays.items()}
        yield Batch(first // size, batch, min(size, rows - first))
