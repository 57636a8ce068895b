"""The one ragged store: rows of different lengths, as flat values plus offsets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


def offsets_of(lengths: Array) -> Array:
    """Give the place where each row starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """Join `arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    indices: Array = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def positions(lengths: Array) -> Array:
    """Give each value's place within its own row."""
    return ranges(np.zeros(len(lengths), np.int64), lengths)


def owners(lengths: Array) -> Array:
    """Give the row that each value belongs to."""
    return np.repeat(np.arange(len(lengths)), lengths)


def code_points(text: str) -> Array:
    """Give a text as UTF-32, so that places in the array are character offsets."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`; the offsets run from 0 to `len(values)`."""

    values: Array
    offsets: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: Array) -> Ragged:
        return cls(values, offsets_of(lengths))

    @classmethod
    def from_rows(cls, rows: Sequence[Any], dtype: DTypeLike) -> Ragged:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        filled = [np.asarray(row, dtype) for row in rows if len(row)]
        return cls.from_lengths(np.concatenate(filled) if filled else np.empty(0, dtype), lengths)

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Ragged:
        """Store texts as UTF-8 bytes. Lone surrogates, which JSON allows, survive the trip."""
        try:
            encoded = list(map(str.encode, texts))
        except UnicodeEncodeError:
            encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), lengths)

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def text(self, row: int) -> str:
        return str(self.values.data[self.offsets.item(row) : self.offsets.item(row + 1)], "utf-8", "surrogatepass")

    def texts(self) -> list[str]:
        joined = self.values.tobytes().decode("utf-8", "surrogatepass")
        continuations = np.flatnonzero(self.values & 0xC0 == 0x80)
        bounds = (self.offsets - np.searchsorted(continuations, self.offsets)).tolist()
        return [joined[start:stop] for start, stop in pairwise(bounds)]

    def take(self, rows: Array) -> Ragged:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Ragged.from_lengths(self.values.take(ranges(starts, lengths), axis=0), lengths)

    def padded(self, length: int, fill: Any = 0) -> Array:
        """Give a dense `(rows, length, …)` array. No row may be longer than `length`."""
        dense = np.full((len(self), length, *self.values.shape[1:]), fill, self.values.dtype)
        dense[np.arange(length) < self.lengths[:, None]] = self.values
        return dense
