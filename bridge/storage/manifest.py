"""`manifest.json`, which describes every folder that we write, and `verify`, which holds a folder to it."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, TypedDict

import msgspec

from .. import progress
from ..arguments import as_path
from ..errors import BridgeError, DataError, first_line
from .checksums import FileRecord, fingerprint_of, record_of, write_file

MANIFEST = "manifest.json"
FORMAT = "squad-data"
FORMAT_VERSIONS = {
    "buckets": 1,
    "export": 3,
    "features": 1,
    "graphcore": 1,
    "model": 1,
    "onnx": 1,
    "pack": 1,
    "results": 1,
    "tfrecord": 1,
    "tokenizer": 1,
    "training": 1,
}
MAX_MANIFEST_BYTES = 1 << 30
_LINES_A_BLOCK = 1000
_OUTSIDE_HEAD = {"files", "manifest_sha256"}

Manifest = dict[str, Any]
FileEntries = Iterable[tuple[str, FileRecord]]


class NewerFormatError(DataError):
    """A later release wrote this folder. It is not damaged, so it must not be rebuilt."""


class _Head(TypedDict):
    kind: str
    format_version: int


@dataclass(frozen=True)
class Problem:
    """A file that is not as the manifest says. It prints as `cut: 00_input_ids/3.bin`."""

    kind: Literal["missing", "extra", "cut", "changed"]
    path: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.path}"


def is_inside(name: str) -> bool:
    """Whether a relative name stays within its folder, on any system."""
    plain_parts = all(part not in ("", ".", "..") for part in name.split("/"))
    return plain_parts and name.isprintable() and "\\" not in name and not PureWindowsPath(name).drive


def write_manifest(folder: Path, kind: str, details: Mapping[str, Any], files: FileEntries) -> Manifest:
    """Write a folder's manifest, and give it without its list of files. That list can hold millions, so it is streamed.

    A manifest holds no time and no path, so that the same input gives the same bytes.
    """
    head = {"format": FORMAT, "kind": kind, "format_version": FORMAT_VERSIONS[kind], **json.loads(json.dumps(details))}
    digest = _digest_of(head)

    def blocks() -> Iterator[bytes]:
        yield (json.dumps(head, indent=1).removesuffix("\n}") + ',\n "files": {').encode()
        lines = _file_lines(files)
        while block := b"".join(itertools.islice(lines, _LINES_A_BLOCK)):
            digest.update(block)
            yield block
        yield f'\n }},\n "manifest_sha256": "{digest.hexdigest()}"\n}}\n'.encode()

    write_file(folder / MANIFEST, blocks())
    return head


def read_manifest(folder: str | os.PathLike[str], kind: str | None = None) -> Manifest:
    """Read a folder's manifest, and check its own checksum and, if one is given, its kind."""
    path = as_path(folder) / MANIFEST
    manifest = _parsed(path)
    head = validated(path, manifest, _Head)
    found, version = head["kind"], head["format_version"]
    if version > FORMAT_VERSIONS.get(found, 0):
        raise NewerFormatError(
            f"{path} has {found} format version {version}, and this release reads up to "
            f"{FORMAT_VERSIONS.get(found, 0)}; upgrade squad-data"
        )
    for name in validated(path, manifest.get("files"), dict[str, FileRecord]):
        if not is_inside(name):
            raise DataError(f"{path} names {name!r}, which is outside its folder")
    if manifest.get("manifest_sha256") != _checksum(manifest):
        raise DataError(f"{path} has changed since it was written (its checksum differs); write the folder again")
    if kind is not None and found != kind:
        raise wrong_kind(folder, found, kind)
    return manifest


def wrong_kind(folder: str | os.PathLike[str], found: str, needed: str) -> DataError:
    # An export and its results stand side by side on a command line, so they are easily swapped.
    advice = "; give the export that the results were made from" if (found, needed) == ("results", "export") else ""
    return DataError(f"{folder} is of kind {found!r}, and this needs a folder of kind {needed!r}{advice}")


@contextmanager
def trusting_manifest(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Guard code that relies on a manifest's fields: another program may have written one with a valid checksum."""
    try:
        yield
    except BridgeError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise DataError(f"{Path(folder) / MANIFEST} does not describe its folder: {first_line(error)}") from error


def verify(folder: str | os.PathLike[str]) -> list[Problem]:
    """List every missing, extra, cut or changed file. An empty list means that the folder is whole.

    Args:
        folder: Any folder that squad-data wrote.

    Example:
        >>> assert bridge.verify("inputs") == []
    """
    return differences(as_path(folder), read_manifest(folder)["files"])


def differences(folder: Path, files: Mapping[str, FileRecord]) -> list[Problem]:
    problems = []
    with progress.task("Verifying", len(files), "files") as advance:
        for name, record in files.items():
            problems += check_files(folder, {name: record})
            advance(1)
    return problems + [Problem("extra", name) for name in extra_files(folder, files)]


def check_files(folder: Path, files: Mapping[str, FileRecord]) -> list[Problem]:
    problems = []
    for name, record in files.items():
        try:
            status = os.lstat(folder / name)
        except (FileNotFoundError, NotADirectoryError):
            problems.append(Problem("missing", name))
            continue
        if not stat.S_ISREG(status.st_mode) or status.st_size > record["bytes"]:
            problems.append(Problem("changed", name))
        elif status.st_size < record["bytes"]:
            problems.append(Problem("cut", name))
        elif record_of(folder / name) != record:
            problems.append(Problem("changed", name))
    return problems


def require_intact(folder: Path, manifest: Manifest, names: Iterable[str]) -> None:
    """Fail unless the manifest lists these files and they are as it says."""
    for name in names:
        if name not in manifest["files"]:
            raise DataError(f"{folder / MANIFEST} does not list {name}; write the folder again")
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise DataError(f"{folder / name} is a link to a place outside {folder}; copy the real file")
        for problem in check_files(folder, {name: manifest["files"][name]}):
            raise DataError(f"{folder / name} is {problem.kind}; copy or write the folder again")


def extra_files(folder: Path, listed: Iterable[str]) -> list[str]:
    """List what the folder holds beyond the manifest and the listed files. Links and empty folders count too."""
    known = {MANIFEST, *listed}
    known_folders = {name.rpartition("/")[0] for name in known}
    extras = []
    for root, folders, names in os.walk(folder):
        here = Path(root).relative_to(folder).as_posix()
        links = [name for name in folders if os.path.islink(os.path.join(root, name))]
        paths = [name if here == "." else f"{here}/{name}" for name in names + links]
        extras += [path for path in paths if path not in known]
        if not folders and not names and here != "." and here not in known_folders:
            extras.append(f"{here}/")
    return sorted(extras)


def _parsed(path: Path) -> Manifest:
    if not path.parent.is_dir():
        raise DataError(f"{path.parent} is not a folder" if path.parent.exists() else f"{path.parent} does not exist")
    if not path.is_file():
        raise DataError(f"{path.parent} has no {MANIFEST}, so squad-data did not write it, or it was copied in part")
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_MANIFEST_BYTES:,} bytes")
    try:
        # msgspec's parser refuses the lone surrogates that stand for the odd bytes of a file name.
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {first_line(error)}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise DataError(f"{path} is not a squad-data manifest")
    return manifest


def validated(path: Path, value: Any, form: Any) -> Any:
    """Convert a part of the manifest at `path` to the type `form`."""
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError as error:
        raise DataError(f"{path} is damaged: {error}") from None


def _file_lines(files: FileEntries) -> Iterator[bytes]:
    for place, (name, record) in enumerate(files):
        fields = f'{{"bytes": {record["bytes"]}, "sha256": {json.dumps(record["sha256"])}}}'
        yield f"{',' if place else ''}\n  {json.dumps(name)}: {fields}".encode()


def _digest_of(head: Mapping[str, Any]) -> hashlib._Hash:
    return hashlib.sha256(fingerprint_of({key: head[key] for key in head.keys() - _OUTSIDE_HEAD}).encode())


def _checksum(manifest: Manifest) -> str:
    """Hash the content, not the text, so that other line ends or indentation do no harm."""
    digest = _digest_of(manifest)
    for line in _file_lines(manifest["files"].items()):
        digest.update(line)
    return digest.hexdigest()
