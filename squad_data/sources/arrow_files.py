"""Records from Parquet and Arrow files, a few rows at a time. Columns that hold none of our fields are not read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import IO, Any

from bridge.errors import DataError, first_line

from . import limits
from .fields import Fields
from .records import Record, numbered

# Contexts can be long, and each row holds its own copy.
BATCH_ROWS = 128

Batches = Callable[[IO[bytes], Fields], Iterator[Any]]


def arrow_records(name: str, file: IO[bytes], batches: Batches, fields: Fields) -> Iterator[Record]:
    import pyarrow as pa

    try:
        yield from numbered(row for batch in batches(file, fields) for row in _rows(batch, fields))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{name} cannot be read: {first_line(error)}") from None


def parquet_batches(file: IO[bytes], fields: Fields) -> Iterator[Any]:
    import pyarrow.parquet as pq

    table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    expanded = sum(table.metadata.row_group(group).total_byte_size for group in range(table.num_row_groups))
    if expanded > limits.most_expanded(os.fstat(file.fileno()).st_size):
        raise ValueError(limits.too_expanded())
    columns, rows = fields.wanted(table.schema_arrow.names), 0
    for batch in table.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
        rows += len(batch)
        yield batch
    if rows != table.metadata.num_rows:
        raise ValueError(f"it has {rows:,} of its {table.metadata.num_rows:,} rows")


def stream_batches(file: IO[bytes], _fields: Fields) -> Iterator[Any]:
    import pyarrow as pa

    yield from pa.ipc.open_stream(file)


def feather_batches(file: IO[bytes], _fields: Fields) -> Iterator[Any]:
    import pyarrow as pa

    reader = pa.ipc.open_file(file)
    yield from map(reader.get_batch, range(reader.num_record_batches))


def _rows(batch: Any, fields: Fields) -> Iterator[dict[str, Any]]:
    batch = batch.select(fields.wanted(batch.schema.names))
    # Arrow trusts a file's offsets, and damaged ones would crash the process.
    batch.validate(full=True)
    for start in range(0, len(batch), BATCH_ROWS):
        yield from batch.slice(start, BATCH_ROWS).to_pylist()
