"""A part's content as bytes or as text, decompressed, and opened as often as a reader needs to look ahead."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from ..errors import DataError, warn
from . import limits
from .inputs import Stamp


def _zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


_CODECS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": _zstd,
}


@dataclass(frozen=True)
class Content:
    """A file, or one member of a zip archive. `file_size` is the size of the whole file on disk."""

    name: str
    path: Path
    file_size: int
    member: zipfile.ZipInfo | None = None
    encoding: str | None = None
    sheet: str | None = None
    _open: list[IO[bytes]] = field(default_factory=list, compare=False, repr=False, init=False)
    _warned: set[str] = field(default_factory=set, compare=False, repr=False, init=False)

    def warn(self, message: str) -> None:
        """Warn once, however often the content is read."""
        if message not in self._warned:
            self._warned.add(message)
            warn(f"{self.name}: {message}")

    def bytes_done(self) -> int:
        """How far the reading has come on disk, for a progress bar."""
        done = max((file.tell() for file in self._open if not file.closed), default=0)
        return done * self.member.compress_size // max(self.member.file_size, 1) if self.member else done

    @contextmanager
    def binary(self, seekable: bool = False) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            file: Any
            if self.member:
                file = stack.enter_context(
                    _archive(self.path, Stamp.of(self.path.stat()), os.getpid()).open(self.member)
                )
            else:
                file = stack.enter_context(open(self.path, "rb"))
            self._open.append(file)
            stack.callback(self._open.remove, file)
            if codec := next((codec for magic, codec in _CODECS.items() if re.match(magic, file.peek(10))), None):
                file = io.BufferedReader(_Bounded(self, stack.enter_context(codec(file))), 1 << 16)
            if seekable and (codec or self.member):
                packed, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(packed, file)
                file.seek(0)
            yield file

    def head(self) -> bytes:
        with self.binary() as file:
            return file.read(512)

    @contextmanager
    def text(self, newline: str | None = "") -> Iterator[IO[str]]:
        """By default, line ends are left as they are."""
        encoding = self.encoding or json.detect_encoding(self.head())
        with self.binary() as file, io.TextIOWrapper(file, encoding, "surrogatepass", newline) as text:
            yield text

    def lines(self, newline: str | None = "") -> Iterator[str]:
        with self.text(newline) as file:
            for number, line in enumerate(iter(lambda: file.readline(limits.MAX_RECORD_CHARACTERS + 1), ""), 1):
                if len(line) > limits.MAX_RECORD_CHARACTERS:
                    raise DataError(f"{self.name}: line {number}: {limits.too_long()}")
                yield line

    def check_expansion(self, size: int) -> None:
        if size > max(limits.EXPANSION_ALLOWANCE_BYTES, limits.MAX_EXPANSION * self.file_size):
            raise DataError(
                f"{self.name}: it expands to over {limits.MAX_EXPANSION} times its size; "
                "if that is right, pass it uncompressed"
            )


@lru_cache(maxsize=1)
def _archive(path: Path, _stamp: Stamp, _process: int) -> zipfile.ZipFile:
    """Opening an archive reads its whole index, so its members share one opening in each process."""
    return zipfile.ZipFile(path)


class _Bounded(io.RawIOBase):
    """A decompressing stream that fails once it has given more than the file may expand to."""

    def __init__(self, content: Content, file: Any) -> None:
        self._content, self._file, self._size = content, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._file.readinto(buffer)
        self._size += count
        self._content.check_expansion(self._size)
        return count
