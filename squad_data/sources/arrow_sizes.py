"""What an Arrow file will expand to, from its headers alone.

pyarrow decompresses a whole batch before it shows any size, so the few FlatBuffers fields that give it are read here.
Their numbers are those of the format's Message.fbs and File.fbs.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

_CONTINUATION = -1
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
_TRAILER_BYTES = 10
_DAMAGED = "it is cut or damaged; copy or download it again"


def stream_sizes(file: IO[bytes]) -> Iterator[int]:
    """The expanded size of each compressed buffer in a stream."""
    at, end = 0, file.seek(0, os.SEEK_END)
    while at < end and (found := _message(file, at)):
        message, body = found
        yield from _buffer_sizes(file, message, body)
        at = body + message.number(3, "<Q")
    # pyarrow would ask for the memory of whatever length a header claims.
    if at > end:
        raise ValueError(_DAMAGED)


def feather_sizes(file: IO[bytes]) -> Iterator[int]:
    """The same for a file, whose footer lists its dictionaries and its batches."""
    trailer = file.seek(-_TRAILER_BYTES, os.SEEK_END)
    footer = _Table.pointed_to(file, trailer - _read(file, trailer, "<I"))
    for field in (2, 3):
        for block in footer.structs(field, 24):
            if found := _message(file, _read(file, block, "<q")):
                yield from _buffer_sizes(file, *found)


@dataclass(frozen=True)
class _Table:
    file: IO[bytes]
    at: int

    @classmethod
    def pointed_to(cls, file: IO[bytes], pointer: int) -> _Table:
        return cls(file, pointer + _read(file, pointer, "<I"))

    def place(self, field: int) -> int | None:
        index, entry = self.at - _read(self.file, self.at, "<i"), 4 + 2 * field
        offset = _read(self.file, index + entry, "<H") if entry < _read(self.file, index, "<H") else 0
        return self.at + offset if offset else None

    def number(self, field: int, layout: str) -> int:
        return _read(self.file, place, layout) if (place := self.place(field)) else 0

    def table(self, field: int) -> _Table | None:
        return _Table.pointed_to(self.file, place) if (place := self.place(field)) else None

    def structs(self, field: int, size: int) -> range:
        """Where each element of a vector starts."""
        if (vector := self.table(field)) is None:
            return range(0)
        return range(vector.at + 4, vector.at + 4 + size * _read(self.file, vector.at, "<I"), size)


def _message(file: IO[bytes], at: int) -> tuple[_Table, int] | None:
    """A message's header and where its body starts, or None at the end of a stream."""
    at += 4 * (_read(file, at, "<i") == _CONTINUATION)
    length = _read(file, at, "<I")
    return (_Table.pointed_to(file, at + 4), at + 4 + length) if length else None


def _buffer_sizes(file: IO[bytes], message: _Table, body: int) -> Iterator[int]:
    kind, batch = message.number(1, "<B"), message.table(2)
    if batch and kind == _DICTIONARY_BATCH:
        batch = batch.table(1)
    if batch and kind in (_DICTIONARY_BATCH, _RECORD_BATCH) and batch.table(3):
        for buffer in batch.structs(2, 16):
            # A compressed buffer opens with its expanded size, or with -1 if it was stored as it is.
            if _read(file, buffer + 8, "<q"):
                yield max(_read(file, body + _read(file, buffer, "<q"), "<q"), 0)


def _read(file: IO[bytes], at: int, layout: str) -> int:
    file.seek(at)
    try:
        return int(struct.unpack(layout, file.read(struct.calcsize(layout)))[0])
    except struct.error:
        raise ValueError(_DAMAGED) from None
