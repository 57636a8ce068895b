"""Find the record files that names, folders and patterns stand for, and read the small text files beside them."""

from __future__ import annotations

import glob
import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..arguments import as_path
from ..errors import DataError, SettingsError, first_line
from ..ordering import natural_key
from ..reading.inputs import InputFile, PathName
from ..reading.paths import Visits, expand
from ..storage.checksums import fingerprint_of
from ..storage.manifest import MANIFEST, read_manifest, require_intact

MAX_FINGERPRINTED_BYTES = 256 << 20
"""Larger inputs get no fingerprint, because hashing them would hold up the start."""

PathNames = PathName | Iterable[PathName]


def read_text(source: InputFile, max_bytes: int) -> str:
    if source.size > max_bytes:
        raise DataError(f"{source.name} is larger than the limit of {max_bytes:,} bytes")
    with source.opened() as file:
        try:
            return file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise DataError(f"{source.name}, byte {error.start}: not UTF-8 text; save it as UTF-8") from None


def read_json(source: InputFile, max_bytes: int) -> Any:
    text = read_text(source, max_bytes)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{source.name} is not valid JSON: {first_line(error)}") from None


def expanded(names: PathNames) -> list[Path]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not listed:
        raise SettingsError("no files were given")
    paths = map(as_path, listed)
    return [match for path in paths for match in (expand(path) if glob.has_magic(str(path)) else [path])]


def input_files(names: PathNames) -> list[InputFile]:
    """Give the record files that these files, folders and patterns stand for, in natural order."""
    paths = Visits().first(file for path in expanded(names) for file in _whole_records_in(path))
    files = [InputFile.of(path) for path in sorted(paths, key=lambda path: natural_key(os.path.abspath(path)))]
    seen: dict[Path, InputFile] = {}
    for file in files:
        if seen.setdefault(file.path.resolve(), file) is not file:
            raise SettingsError(f"{file.name} is given twice, which would repeat its rows")
    return files


def records_in(path: Path) -> list[Path]:
    """Give a file itself, or a folder's files that have `record` in their name, less MindRecord's indexes."""
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if "record" in file.name and file.suffix != ".db" and file.name[0] != "."]
    if not files:
        raise DataError(f"{path} holds no file with 'record' in its name; name the files themselves")
    return Visits().first(files)


def _whole_records_in(path: Path) -> list[Path]:
    """A folder of records that we wrote must be whole, or a missing shard would go unnoticed."""
    if not (path / MANIFEST).is_file():
        return records_in(path)
    manifest = read_manifest(path, "tfrecord")
    require_intact(path, manifest, manifest["files"])
    return [path / name for name in manifest["files"] if "record" in name]


def content_fingerprint(files: Sequence[InputFile], settings: Any) -> str | None:
    if sum(file.size for file in files) > MAX_FINGERPRINTED_BYTES:
        return None
    return fingerprint_of([[file.digest() for file in files], settings])


def described(files: Sequence[InputFile]) -> str:
    return files[0].name if len(files) == 1 else f"{files[0].name} (with {len(files) - 1} more)"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON readers keep only the last of two equal keys, which would lose an utterance or a column."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((repeated, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated!r} stands twice in one object; rename or remove one")
    return mapping
