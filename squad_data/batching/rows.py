"""`Rows`: features as a model takes them, padded to a fixed length, with one window a row or several packed together.

Gathering is a pure function of the row numbers, so any order, shard or restart gives the same arrays.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bridge.errors import SettingsError, suggest
from bridge.ragged import Array, Ragged, offsets_of, owners, positions, ranges
from bridge.storage.checksums import fingerprint_of
from bridge.storage.npy import raw_bytes
from bridge.stream import Arrays, Batch, BatchStream, Column

from ..features.columns import NO_LABEL, Features

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
PACKED_INPUTS = ("position_ids", "sequence_ids")
LABELS = ("start_positions", "end_positions")
FILLER = -1
"""This row number stands for the last real row's inputs again, without labels."""

# The numbering of BERT's own SQuAD scripts.
_FIRST_UNIQUE_ID = 1_000_000_000
_TOKENS_PER_BLOCK = 1 << 18


@dataclass(frozen=True, eq=False)
class WindowPlaces:
    """Where the windows of some rows stand. Each array has one entry for each window."""

    windows: Array
    row: Array
    """The index of its row among the rows that were asked for."""
    rank: Array
    """Its index among the windows of its row."""
    column: Array
    """The position of its first token in the row."""
    length: Array


@dataclass(frozen=True, eq=False)
class Rows:
    features: Features
    windows: Ragged | None = None
    """Each row's windows; by default row `i` is window `i`."""
    windows_per_row: int | None = None
    """The most windows in a packed row; None where rows are not packed."""

    @classmethod
    def of(
        cls, features: Features, windows: Array | None = None, windows_per_row: int | None = None, seed: int = 0
    ) -> Rows:
        """Make rows of these windows (default: all). With `windows_per_row`, up to that many are packed into each."""
        if windows_per_row is None:
            return cls(features, None if windows is None else Ragged(windows, np.arange(len(windows) + 1)))
        from bridge.packing.plan import plan_rows

        windows = np.arange(len(features)) if windows is None else windows
        plan = plan_rows(
            features.lengths(windows), features.settings.max_length, max_per_row=windows_per_row, seed=seed
        ).rows
        return cls(features, Ragged(windows[plan.values], plan.offsets), windows_per_row)

    def __len__(self) -> int:
        return len(self.features if self.windows is None else self.windows)

    @property
    def length(self) -> int:
        return self.features.settings.max_length

    @property
    def model_inputs(self) -> tuple[str, ...]:
        """The columns that the tokenizer's model family takes."""
        return INPUTS[: 3 if self.features.template.takes_type_ids else 2] + (
            PACKED_INPUTS if self.windows_per_row else ()
        )

    def spec(self, names: Sequence[str], length: int | None = None) -> tuple[Column, ...]:
        """Describe these columns, and refuse any that these rows do not have."""
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(
            INPUTS + (PACKED_INPUTS if self.windows_per_row else ()), (length or self.length,)
        )
        shapes |= dict.fromkeys(LABELS, (self.windows_per_row,) if self.windows_per_row else ()) | {"unique_ids": ()}
        for name in names:
            if name not in shapes:
                advice = "it needs packed rows" if name in PACKED_INPUTS else suggest(name, shapes)
                raise SettingsError(f"there is no column {name!r}; {advice}")
        return tuple(Column(name, np.dtype(np.int32), shapes[name]) for name in names)

    def placement(self, rows: Array, length: int | None = None) -> WindowPlaces:
        """Find the windows of these rows, and where each begins in its row."""
        held = Ragged(rows, np.arange(len(rows) + 1)) if self.windows is None else self.windows.take(rows)
        lengths, row = self.features.lengths(held.values), owners(held.lengths)
        starts = offsets_of(lengths)
        column = starts[:-1] - starts[held.offsets[row]]
        if self.features.template.pads_left and not self.windows_per_row:
            column = (length or self.length) - lengths
        return WindowPlaces(held.values, row, positions(held.lengths), column, lengths)

    def gather(self, rows: Array, names: Sequence[str], length: int | None = None) -> Arrays:
        """Give these columns of these rows, as int32. `length` may be less than the full one if every row fits it."""
        length, is_filler = length or self.length, rows == FILLER
        if is_filler.any():
            rows = np.where(is_filler, self._shortest_row if is_filler.all() else rows[~is_filler][-1], rows)
        place = self.placement(rows, length)
        arrays = self._token_columns(place, len(rows), length, names)
        if "unique_ids" in names:
            arrays["unique_ids"] = (rows + _FIRST_UNIQUE_ID).astype(np.int32)
        if not set(LABELS).isdisjoint(names):
            labels = np.full((2, len(rows), self.windows_per_row or 1), NO_LABEL, np.int32)
            inside = self.features.labels(place.windows).T
            labels[:, place.row, place.rank] = np.where(inside == NO_LABEL, NO_LABEL, inside + place.column)
            labels[:, is_filler] = NO_LABEL
            arrays |= dict(zip(LABELS, labels if self.windows_per_row else labels[..., 0], strict=True))
        return {name: arrays[name] for name in names}

    def stream(
        self, names: Sequence[str], batch_size: int, order: Array | None = None, length: int | None = None
    ) -> BatchStream:
        """Stream the rows in `order` (default: all, as they come), at a `length` that they all fit (default: full).

        A short last batch repeats its last row.
        """
        rows = len(self) if order is None else int(np.count_nonzero(order != FILLER))
        count = -(-(len(self) if order is None else len(order)) // batch_size)
        choices = [order, *(() if self.windows is None else (self.windows.values, self.windows.offsets))]
        digests = [hashlib.sha256(raw_bytes(array)).hexdigest() for array in choices if array is not None]
        fingerprint = fingerprint_of([self.features.key, digests, self.windows_per_row, names, batch_size, length])
        read = partial(self._batches, tuple(names), batch_size, order, length or self.length)
        return BatchStream(
            self.spec(names, length), batch_size, read, count, rows, fingerprint, random_access=True, full=True
        )

    @cached_property
    def _shortest_row(self) -> int:
        """The shortest row fits any bucket, so it fills a batch that has no real row."""
        return int(self.features.lengths(np.arange(len(self))).argmin()) if self.windows is None else 0

    def _batches(
        self, names: Sequence[str], size: int, order: Array | None, length: int, start: int
    ) -> Iterator[Batch]:
        """Gather several batches at once, since one is too little work for a numpy call."""
        total = len(self) if order is None else len(order)
        first, block, most = start * size, size, size * max(_TOKENS_PER_BLOCK // (size * length), 1)
        while first < total:
            places = np.arange(first, min(first + block, -(-total // size) * size))
            rows = np.minimum(places, total - 1) if order is None else order[np.minimum(places, total - 1)]
            arrays, real = self.gather(rows, names, length), (places < total) & (rows != FILLER)
            for at in range(0, len(rows), size):
                batch = {name: array[at : at + size] for name, array in arrays.items()}
                yield Batch((first + at) // size, batch, int(real[at : at + size].sum()))
            # The block grows, so that a reader who wants one batch pays for one.
            first, block = first + block, min(4 * block, most)

    def _token_columns(self, place: WindowPlaces, rows: int, length: int, names: Sequence[str]) -> Arrays:
        """Build the columns that have a value for each token, with one `np.repeat` for each.

        Laid end to end, the rows are runs of equal values: for each window the padding before it and then the parts
        of the pair template, and at the very end the last row's padding. The texts' ids are then written over theirs.
        """
        template, starts = self.features.template, place.row * length + place.column
        runs = np.zeros((len(starts), len(template.parts) + 2), np.int64)
        runs[:, 1:-1] = self.features.part_lengths(place.windows)
        ends = starts + place.length
        runs[:, 0] = starts - np.append(0, ends[:-1])
        runs[-1, -1] = rows * length - ends[-1]

        def repeat_over_runs(parts: Array | Sequence[int] | int, padding: int) -> Array:
            values = np.full(runs.shape, padding, np.int32)
            values[:, 1:-1] = parts
            return np.repeat(values.ravel(), runs.ravel())

        flat: Arrays = {}
        if "input_ids" in names:
            flat["input_ids"] = repeat_over_runs(template.parts, template.pad_id)
            self.features.place_texts(place.windows, starts, flat["input_ids"])
        if "attention_mask" in names:
            flat["attention_mask"] = repeat_over_runs(1, 0)
        if "token_type_ids" in names:
            flat["token_type_ids"] = repeat_over_runs(template.type_ids, template.pad_type_id)
        if "sequence_ids" in names:
            flat["sequence_ids"] = repeat_over_runs(place.rank[:, None] + 1, 0)
        if "position_ids" in names:
            flat["position_ids"] = np.zeros(rows * length, np.int32)
            flat["position_ids"][ranges(starts, place.length)] = positions(place.length)
        return {name: values.reshape(rows, length) for name, values in flat.items()}
