"""How far into a file the reading has come, for a progress bar."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from .text_files import Opener


class Meter:
    """Readers open a file several times to look ahead, so this follows whichever opening was read last."""

    def __init__(self, opener: Opener, size: int, stands_for: range) -> None:
        """`opener` gives `size` bytes, which stand for a stretch of the file on disk, as a zip's member does."""
        self._opener, self._size, self._stretch = opener, size, stands_for
        self.count = 0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._opener() as file:
            yield io.BufferedReader(_Counted(file, self))

    def bytes_done(self) -> int:
        return self._stretch.start + len(self._stretch) * min(self.count, self._size) // max(self._size, 1)


class _Counted(io.RawIOBase):
    def __init__(self, file: Any, meter: Meter) -> None:
        self._file, self._meter, self._count = file, meter, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        # A zip's member can seek too, but only by decompressing again from its start.
        return isinstance(self._file, io.FileIO)

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        count: int = self._file.readinto(buffer)
        self._meter.count = self._count = self._count + count
        return count
