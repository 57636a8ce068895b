"""Keep track of the filler rows that complete a last batch, while a data set is in a framework's hands.

A framework cannot tell filler from real rows. So `to_tf` and `to_mindspore` attach a note of the real rows' number to
the data set, and `from_tf` and `from_mindspore` use it to leave the filler out again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DataError, counted, warn
from ..ragged import Array
from ..stream import Batch, BatchStream
from .intake import Chunk, Chunks

_NOTE = "_bridge_real_rows"
ADVICE = "give the bridge the data set before that step, or build it with a short last batch (remainder 'keep')"


@dataclass
class RealRows:
    """A note on a batched data set: its first `count` rows are real, and any others are filler."""

    batch_size: int
    count: int | None
    """It is None until the filler is reached, for a stream of unknown length."""
    total: int | None
    """The rows with the filler, if known."""
    may_have_filler: bool
    filler_inside: bool = False
    """Real rows follow filler, so a count cannot tell them apart."""

    def attach(self, dataset: Any) -> None:
        setattr(dataset, _NOTE, self)

    def following(self, batches: Iterable[Batch], most_real: int | None = None) -> Iterator[Batch]:
        """Pass on one epoch's batches, and update the counts. Batches after the first `most_real` are all filler."""
        count = total = 0
        for number, batch in enumerate(batches):
            real = batch.rows if most_real is None or number < most_real else 0
            self.filler_inside |= real > 0 and count < total
            count, total = count + real, total + size_of(batch)
            if count < total or (self.count is not None and count > self.count):
                self.count, self.total, self.may_have_filler = count, total, count < total
            yield batch


@dataclass(frozen=True)
class Filler:
    """A note, and what the later steps may have done to the rows that it describes."""

    note: RealRows
    mapped: bool
    """A function has had the rows, and may have dropped, added or moved some."""
    may_end_every: int | None
    """After a take, the rows may end early at any multiple of this."""

    def cut(self, chunks: Chunks) -> Chunks:
        """Give the chunks without the rows that stand in the filler's place."""
        note, size, seen = self.note, self.note.batch_size, 0
        mixed_batch: list[Chunk] = []
        confirmed = True
        with closing(chunks):
            for chunk in chunks:
                first, seen = seen, seen + len(chunk)
                if note.filler_inside:
                    raise DataError("the data set has filler rows between real ones; read it one epoch at a time")
                if note.count is None or not note.may_have_filler:
                    yield chunk
                    continue
                # No function can move a row to another batch, so only the batch with both kinds needs a look.
                real = note.count % size
                shared = range(max(note.count - real, first), min(note.count - real + size, seen))
                if self.mapped and real and shared:
                    mixed_batch += [chunk.rows(row - first, row - first + 1) for row in shared]
                    if len(mixed_batch) == size:
                        confirmed = _confirm_filler(mixed_batch, real)
                yield chunk.rows(0, max(note.count - first, 0))
        if not note.may_have_filler or note.count is None or note.total is None:
            return
        ended_early = seen < note.total and self.may_end_every and seen % self.may_end_every == 0
        if seen != note.total and not ended_early:
            raise _filler_lost(f"made {counted(seen, 'row')} of this data set's {note.total:,}")
        if note.count % size < len(mixed_batch) < size:
            confirmed = _confirm_filler(mixed_batch, note.count % size)
        if not confirmed:
            warn(
                f"left out {counted(seen - note.count, 'filler row')} by their place at the end. A map changed them, "
                f"so that cannot be checked; if it also reorders the rows of a batch, real rows are lost: {ADVICE}"
            )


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
    """Count a batch's rows, filler included."""
    return len(next(iter(batch.arrays.values())))


def _confirm_filler(rows: Sequence[Chunk], real: int) -> bool:
    """Whether the rows after the first `real` are surely the filler. It is an error if the filler is seen elsewhere.

    Filler repeats the last real row, except that a label or a weight may be blank. It is surely in place if it repeats
    that row in every column, or in one that tells all the real rows apart. A map that changes rows at random, as
    masking does, leaves no equal rows anywhere, and so proves nothing either way.
    """
    columns = {name: [repr(row.columns[name].flat.tolist()) for row in rows] for name in rows[0].columns}
    repeating = [name for name, values in columns.items() if len(set(values[real - 1 :])) == 1]
    blankness = {name: [_blankness(row.columns[name].flat) for row in rows[real - 1 :]] for name in columns}
    labels_moved = any(last_real > min(filler) for last_real, *filler in blankness.values())
    # Narrow columns, such as labels, have equal values by chance.
    widest = max(columns, key=lambda name: rows[0].columns[name].flat.size)
    repeats_elsewhere = max(Counter(columns[widest]).values()) > len(rows) - real and not all(blankness[widest][1:])
    if labels_moved if widest in repeating else repeats_elsewhere:
        raise _filler_lost("moved the rows of the last batch")
    tells_rows_apart = any(len(set(columns[name])) == real for name in repeating)
    return len(repeating) == len(columns) or (tells_rows_apart and not labels_moved)


def _blankness(values: Array) -> int:
    """Give 2 for values of -1, which is never a label, 1 for 0, which may be one, and 0 for anything else."""
    if values.dtype.kind not in "if" or not values.size:
        return 0
    return int((values == -1).all()) + int(np.isin(values, (0, -1)).all())


def _filler_lost(change: str) -> DataError:
    return DataError(f"a step {change}, so the filler rows cannot be told from the real ones; {ADVICE}")
