"""Input files: which ones, in what order, and whether they stay as they were while they are read."""

from __future__ import annotations

import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ..checksums import fingerprint_of, record_of
from ..errors import DataError, SettingsError, first_line
from ..ordering import natural_key

MAX_FINGERPRINTED_BYTES = 256 << 20
"""Larger inputs get no fingerprint, because hashing them would hold up the start."""

PathName = str | os.PathLike[str]
PathNames = PathName | Iterable[PathName]


@dataclass(frozen=True)
class InputFile:
    """A regular file, as it was when first seen."""

    name: str
    """As the user gave it, for messages."""
    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, name: PathName) -> InputFile:
        try:
            status = os.stat(name)
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {os.fspath(name)}: {getattr(error, 'strerror', error)}") from None
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise DataError(f"{os.fspath(name)} is {kind}; name a regular file")
        return cls(os.fspath(name), Path(name).absolute(), status.st_size, status.st_mtime_ns)

    def require_unchanged(self) -> None:
        now = InputFile.of(self.path)
        if (now.size, now.modified) != (self.size, self.modified):
            raise DataError(f"{self.name} changed while it was being read; run again once it is complete")

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """If the file has changed by the end, that is reported in place of any damage that the change caused."""
        self.require_unchanged()
        try:
            with open(self.path, "rb", buffering=1 << 16) as file:
                yield file
        except OSError as error:
            raise DataError(f"cannot read {self.name}: {error.strerror}") from None
        except DataError:
            self.require_unchanged()
            raise
        self.require_unchanged()

    def text(self, max_bytes: int) -> str:
        if self.size > max_bytes:
            raise DataError(f"{self.name} is larger than the limit of {max_bytes:,} bytes")
        with self.opened() as file:
            try:
                return file.read().decode("utf-8-sig")
            except UnicodeDecodeError as error:
                raise DataError(f"{self.name}, byte {error.start}: not UTF-8 text; save it as UTF-8") from None

    def json(self, max_bytes: int) -> Any:

        text = self.text(max_bytes)
        try:
            return json.loads(text, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{self.name} is not valid JSON: {first_line(error)}") from None


def input_files(names: PathNames) -> list[InputFile]:
    """The files in natural order. A name is never a pattern."""
    listed = [names] if isinstance(names, str | os.PathLike) else list(names)
    if not listed:
        raise SettingsError("no files were given")
    files = [InputFile.of(name) for name in sorted(listed, key=lambda name: natural_key(os.path.abspath(name)))]
    seen: dict[Path, InputFile] = {}
    for file in files:
        if seen.setdefault(file.path.resolve(), file) is not file:
            raise SettingsError(f"{file.name} is given twice, which would repeat its rows")
    return files


def records_in(path: Path) -> list[Path]:
    """A file itself, or those of a folder that have `record` in their name, without MindRecord's indexes."""
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if "record" in file.name and file.suffix != ".db" and file.name[0] != "."]
    if not files:
        raise DataError(f"{path} holds no file with 'record' in its name; name the files themselves")
    return files


def content_fingerprint(files: Sequence[InputFile], settings: Any) -> str | None:
    if sum(file.size for file in files) > MAX_FINGERPRINTED_BYTES:
        return None
    digests = []
    for file in files:
        with file.opened():
            digests.append(record_of(file.path))
    return fingerprint_of([digests, settings])


def described(files: Sequence[InputFile]) -> str:
    return files[0].name if len(files) == 1 else f"{files[0].name} (with {len(files) - 1} more)"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON readers keep only the last of two equal keys, which would lose an utterance or a column."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        repeated = next(key for key, following in itertools.pairwise(keys) if key == following)
        raise ValueError(f"the key {repeated!r} stands twice in one object; rename or remove one")
    return mapping
