"""Streams over MindRecord files, which MindSpore reads."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from ..adapters.intake import Chunks, Intake, PadTo, PadValue
from ..adapters.mindspore import elements_of, row_chunks
from ..adapters.values import objects
from ..errors import DataError, counted, require, warn
from ..reading.inputs import InputFile
from ..stream import Arrays, BatchStream
from .files import PathNames, content_fingerprint, described, input_files

MAX_HEADER_BYTES = 128 << 20


@dataclass(frozen=True)
class Header:
    columns: dict[str, object]
    shards: list[str]
    """The names of all the files of its set."""
    own_name: str
    rows: int
    size: int
    """The least that the file can have, in bytes."""


def from_mindrecord(
    files: PathNames,
    *,
    batch_size: int = 1,
    columns: Sequence[str] | None = None,
    pad_to: PadTo | None = None,
    pad_value: PadValue = 0,
    limit: int | None = None,
) -> BatchStream:
    """Read MindRecord files as a stream of numpy batches. This needs MindSpore.

    Args:
        files: A file, a folder, a glob pattern or a list of them. Files are read one by one, in natural order, and
            shards of the set that are left out get a warning.
        batch_size: The rows in a batch.
        columns: The names of the columns to read, in order. The default is all of them.
        pad_to: The length to pad each uneven column to, such as `{"ids": 128}`. A longer row is an error.
        pad_value: What to pad with: one number, or a dict with one for each column.
        limit: The most rows to read.

    Example:
        >>> bridge.export(bridge.from_mindrecord("eval.mindrecord*", batch_size=32), "inputs")
    """
    return mindrecord_stream(files, Intake(columns, pad_to, pad_value, limit), batch_size)


def mindrecord_stream(files: PathNames, intake: Intake, batch_size: int) -> BatchStream:
    given = input_files(files)
    # A pattern such as `train.mindrecord*` also matches the indexes.
    sources = [source for source in given if source.path.suffix != ".db"] or given
    headers = {source: _checked_header(source) for source in sources}
    names = intake.chosen(headers[sources[0]].columns, sources[0].name)
    for source, header in headers.items():
        for name in header.columns.keys() | names if intake.columns is None else names:
            if header.columns.get(name) != headers[sources[0]].columns.get(name):
                raise DataError(f"{source.name} and {sources[0].name} differ in column {name!r}; name those they share")
    shards = {source.path.with_name(name) for source, header in headers.items() for name in header.shards}
    if absent := sorted(shards - {source.path for source in sources}):
        warn(f"left out {counted(len(absent), 'unnamed shard')} of the set's {len(shards):,}, such as {absent[0].name}")
    datasets = require("mindspore.dataset", "mindspore")

    def read() -> Chunks:
        for source in sources:
            dataset = datasets.MindDataset([str(source.path)], names, num_parallel_workers=1, shuffle=False)
            done = 0
            with source.opened(), closing(elements_of(dataset, source.name)) as rows:
                for chunk in row_chunks(map(_with_whole_bytes, rows), names, f"{source.name}, record"):
                    source.require_unchanged()
                    yield chunk
                    done += len(chunk)
            if done != headers[source].rows:
                stated = counted(headers[source].rows, "record")
                raise DataError(f"{source.name} gave {done:,} of its {stated}; copy it again")

    rows = sum(header.rows for header in headers.values())
    fingerprint = content_fingerprint(sources, "mindrecord")
    return intake.stream(read, batch_size, place=described(sources), rows=rows, fingerprint=fingerprint)


def read_header(source: InputFile) -> Header | None:
    """Read the JSON header that a MindRecord file starts with, or give None if the file has none."""
    with source.opened() as file:
        length = int.from_bytes(file.read(8), "little")
        if length > MAX_HEADER_BYTES or file.read(1) != b"{":
            return None
        content = b"{" + file.read(max(length - 1, 0))
    try:
        header = json.loads(content)
        pages = header["page"] or []
        ends = [header["header_size"] + page["page_id"] * header["page_size"] + page["page_size"] for page in pages]
        shards = [str(name).rpartition("/")[2] or "?" for name in header["shard_addresses"]]
        return Header(
            columns=dict(header["schema"][0]["schema"]),
            shards=shards,
            own_name=shards[header["shard_id"]],
            rows=max((int(page["end_row_id"]) for page in pages), default=0),
            size=int(max(ends, default=0)),
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def _checked_header(source: InputFile) -> Header:
    header = read_header(source)
    if header is None:
        raise DataError(f"{source.name} is not a MindRecord file, or its header is damaged")
    if source.size < header.size:
        raise DataError(f"{source.name} is cut: it has {source.size:,} of {header.size:,} bytes; copy it again")
    if header.own_name != source.path.name:
        raise DataError(f"{source.name} was written as {header.own_name}, and MindSpore reads it only by that name")
    if not source.path.with_name(f"{source.path.name}.db").is_file():
        raise DataError(f"{source.name} needs its index, {source.path.name}.db, beside it")
    return header


def _with_whole_bytes(row: Arrays) -> Arrays:
    """A bytes field comes as one fixed-width string, whose trailing zeros numpy would strip."""
    return {
        name: objects([value.tobytes()]).reshape(value.shape) if value.dtype.kind == "S" and value.nbytes > 1 else value
        for name, value in row.items()
    }
