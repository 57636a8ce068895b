"""A framework sees filler rows as rows. A note on the data set lets the bridge leave them out again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DataError, counted
from ..ragged import Array
from ..stream import Batch, BatchStream
from .intake import Chunk, Chunks

_NOTE = "_squad_data_real_rows"
ADVICE = "give the bridge the data set before that step, or build it with a short last batch (remainder 'keep')"


@dataclass
class RealRows:
    """A note on a batched data set: its first `count` rows are real, and any others are filler."""

    batch_size: int
    count: int | None
    """None until the filler is reached, for a stream of unknown length."""
    total: int | None
    """Rows with the filler, if known."""
    may_have_filler: bool
    filler_inside: bool = False
    """Real rows follow filler, so a count cannot tell them apart."""
    marks: tuple[int, ...] = (-1,)
    """A filler row repeats the last real row, except that a column of labels or weights may hold these."""

    def attach(self, dataset: Any) -> None:
        setattr(dataset, _NOTE, self)

    def following(self, batches: Iterable[Batch], most_real: int | None = None) -> Iterator[Batch]:
        """One pass's batches, with the note kept true of them. Those after the first `most_real` are all filler."""
        count = total = 0
        for number, batch in enumerate(batches):
            real = batch.rows if most_real is None or number < most_real else 0
            self.filler_inside |= real > 0 and count < total
            count, total = count + real, total + size_of(batch)
            if count < total or (self.count is not None and count > self.count):
                self.count, self.total, self.may_have_filler = count, total, count < total
            yield batch


def note_on(dataset: Any) -> RealRows | None:
    return getattr(dataset, _NOTE, None)


def is_full(stream: BatchStream) -> bool:
    """Whether every batch is known to have `batch_size` rows, filler included."""
    if stream.full or (stream.count is not None and stream.rows == stream.count * stream.batch_size):
        return True
    if stream.count is None or not stream.random_access:
        return False
    return size_of(next(stream.read(stream.count - 1))) == stream.batch_size


def size_of(batch: Batch) -> int:
    """Its rows, filler included."""
    return len(next(iter(batch.arrays.values())))


@dataclass(frozen=True)
class Filler:
    """A note, and what the later steps may have done to the rows that it describes."""

    note: RealRows
    mapped: bool = False
    """A function has had whole batches, and may have dropped, added or moved rows."""
    taken: bool = False
    """The rows may end early."""
    regrouped: bool = False

    def cut(self, chunks: Chunks) -> Chunks:
        """The chunks without their filler, or an error where that is no longer at its place."""
        note, seen, last = self.note, 0, None
        with closing(chunks):
            for chunk in chunks:
                seen += len(chunk)
                if note.filler_inside:
                    raise DataError("the data set has filler rows between real ones; read it one epoch at a time")
                if note.count is None or not note.may_have_filler:
                    real = len(chunk)
                else:
                    real = min(max(note.count - chunk.first_row, 0), len(chunk))
                last = chunk.rows(real - 1, real) if real else last
                # Without filler, a step is free to change the number of rows.
                if note.may_have_filler and note.total is not None and seen > note.total:
                    raise _lost(f"made more than the {counted(note.total, 'row')} that this data set began with")
                if note.may_have_filler and self.mapped:
                    self._check_mapped(chunk, real, last)
                yield chunk.rows(0, real)
        if note.may_have_filler and note.total is not None and seen < note.total and not self.taken:
            raise _lost(f"left {seen:,} of this data set's {counted(note.total, 'row')}")

    def _check_mapped(self, chunk: Chunk, real: int, last: Chunk | None) -> None:
        size, count = self.note.batch_size, self.note.count or 0
        if not self.regrouped and len(chunk) != size and chunk.first_row + len(chunk) != self.note.total:
            raise _lost(f"made {counted(len(chunk), 'row')} of a batch of {size:,}")
        # No function can move a row to another batch, so only the batch that holds both kinds needs a look.
        for row in range(real, min(len(chunk), count + -count % size - chunk.first_row)):
            if last is None or not self._repeats(chunk.rows(row, row + 1), last):
                raise _lost("moved the rows of the last batch, or changed equal rows in different ways")

    def _repeats(self, row: Chunk, last: Chunk) -> bool:
        columns = ((values.flat, last.columns[name].flat) for name, values in row.columns.items())
        return all(_same(found, wanted) or _only(found, self.note.marks) for found, wanted in columns)


def _same(found: Array, wanted: Array) -> bool:
    if found.dtype.kind == "f" and found.shape == wanted.shape:
        # Vector instructions can round one row of a batch otherwise than the next.
        largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        return np.allclose(found, wanted, rtol=0, atol=largest * np.finfo(found.dtype).eps ** 0.5, equal_nan=True)
    return np.array_equal(found, wanted)


def _only(found: Array, marks: tuple[int, ...]) -> bool:
    return found.dtype.kind in "biuf" and found.size > 0 and bool(np.isin(found, marks).all())


def _lost(deed: str) -> DataError:
    return DataError(f"a step {deed}, so the filler rows cannot be told from the real ones; {ADVICE}")
