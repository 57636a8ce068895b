"""Local data files: which loader of `datasets` reads them, and the options under which it alters no text."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..errors import DataError, first_line, require, suggest, warn
from ..ordering import natural_key

_FORMATS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".txt": "text",
    ".parquet": "parquet",
    ".arrow": "arrow",
}
_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_METADATA = {"dataset_info.json", "dataset_infos.json"}
_HEADER_CHARACTERS = 1 << 16
_CELL_CHARACTERS = 1 << 30


def loader_for(path: Path) -> str:
    if (suffix := _suffix(path)) not in _FORMATS:
        raise DataError(f"cannot tell the format of {path} from its name; {suggest(suffix, _FORMATS)}")
    return _FORMATS[suffix]


def file_options(files: list[Path]) -> dict[str, Any]:
    """For files of one format. Every cell of a table is read as text, and a byte order mark is not."""
    loader = _FORMATS.get(_suffix(files[0]))
    if loader != "csv":
        return {"encoding": "utf-8-sig"} if loader == "text" else {}
    with _opened(files[0]) as file:
        header = file.read(_HEADER_CHARACTERS).lstrip().partition("\n")[0]
    separator = max(",;\t", key=header.count)
    spaced = f"{separator} " in header
    for path in files:
        _check_quotes(path, separator, spaced)
    converters = dict.fromkeys(range(header.count(separator) + 1), str)
    return {"sep": separator, "skipinitialspace": spaced, "converters": converters, "keep_default_na": False}


def folder_options(folder: Path) -> dict[str, Any]:
    """`datasets` picks a folder's files by their names and formats; those that it leaves out are counted."""
    builder = require("datasets", "hf").load_dataset_builder(str(folder))
    used = [Path(file) for split in (builder.config.data_files or {}).values() for file in split]
    known = {path.resolve() for path in used}
    visible = (path for path in folder.rglob("*") if f"{os.sep}." not in f"{os.sep}{path.relative_to(folder)}")
    data = [path for path in visible if _suffix(path) in _FORMATS and path.name not in _METADATA]
    if unread := sorted((path for path in data if path.resolve() not in known), key=natural_key):
        warn(f"{len(unread):,} of {len(data):,} data files in {folder} are not read, such as {unread[0].name}")
    return file_options(used) if used and all(path.is_file() for path in used) else {}


def _suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


@contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    codec = require("fsspec.compression", "hf").compr[_COMPRESSED.get(path.suffix.lower())]
    try:
        with open(path, "rb") as raw, codec(raw, mode="rb") as file:
            yield io.TextIOWrapper(file, "utf-8-sig", "replace", newline="")
    except Exception as error:  # each decompressor raises its own
        raise DataError(f"cannot load {path}: {first_line(error)}") from None


def _check_quotes(path: Path, separator: str, spaced: bool) -> None:
    """The reader behind `datasets` drops a stray quote, or runs on from it through the next rows, and says nothing."""
    csv.field_size_limit(max(csv.field_size_limit(), _CELL_CHARACTERS))
    with _opened(path) as file:
        rows, line = csv.reader(file, delimiter=separator, skipinitialspace=spaced, strict=True), 0
        try:
            for _ in rows:
                line = rows.line_num
        except csv.Error:
            raise DataError(
                f"line {line + 1} has a cell that begins with a quote but is not quoted; save it as JSON Lines, "
                "or with such cells quoted"
            ) from None
