"""Hash users' input files, and fail if one changes while it is read, so that no output mixes two versions of it."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..errors import BridgeError, DataError
from ..storage.checksums import record_of

# A file system's clock may tick this slowly, and a second write within one tick leaves the file's times as they were.
_COARSEST_TICK_SECONDS = 2

PathName = str | os.PathLike[str]


class Stamp(NamedTuple):
    """What the file system says of a file. `changed_ns` also moves with its permissions and links."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(eq=False)
class InputFile:
    """A regular file, as it was when first seen. Its name is the one that the user gave."""

    name: str
    path: Path
    stamp: Stamp
    _digest: str | None = None
    _just_written: bool = False

    @classmethod
    def of(cls, name: PathName) -> InputFile:
        try:
            status = os.stat(name)
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {os.fspath(name)}: {getattr(error, 'strerror', error)}") from None
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise DataError(f"{os.fspath(name)} is {kind}; name a regular file")
        return cls(os.fspath(name), Path(name).absolute(), Stamp.of(status))

    @property
    def size(self) -> int:
        return self.stamp.size

    def digest(self) -> str:
        """The SHA-256 of the file as it is at the first call. Any other content counts as a change from then on."""
        if self._digest is None:
            self.stamp = self._now()
            self._just_written = time.time() - self.stamp.changed_ns / 1e9 < _COARSEST_TICK_SECONDS
            with self.opened():
                digest = record_of(self.path)["sha256"]
            self._digest = digest
        return self._digest

    def require_unchanged(self, finished: bool = False) -> None:
        """Fail if the file's hash has changed or, where it was never hashed, if it was written to or replaced.

        With `finished`, a file that was hashed just after it was written is hashed again: its times prove nothing.
        """
        now = self._now()
        if now == self.stamp and not (finished and self._just_written):
            return
        if self._digest is None:
            is_same = now._replace(changed_ns=self.stamp.changed_ns) == self.stamp
        else:
            is_same = now.size == self.size and record_of(self.path)["sha256"] == self._digest
        if not is_same:
            raise DataError(f"{self.name} changed while in use; run again once it is complete")
        self.stamp = now

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        with unchanged([self]):
            try:
                with open(self.path, "rb", buffering=1 << 16) as file:
                    yield file
            except OSError as error:
                raise DataError(f"cannot read {self.name}: {error.strerror}") from None

    def _now(self) -> Stamp:
        try:
            return Stamp.of(self.path.stat())
        except OSError:
            raise DataError(f"{self.name} was moved or deleted while in use; put it back and run again") from None


@contextmanager
def unchanged(files: Iterable[InputFile], finished: bool = False) -> Iterator[Callable[[], None]]:
    """Fail if a file has changed by the end, and give a function that checks sooner.

    A file that is being rewritten looks damaged, so the change is reported in place of any error that it caused.
    """
    watched = list(files)

    def check(finished: bool = False) -> None:
        for file in watched:
            file.require_unchanged(finished)

    check()
    try:
        yield check
    except (BridgeError, OSError):
        check()
        raise
    check(finished)
