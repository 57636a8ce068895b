"""Records from Parquet and Arrow files, a few rows at a time. Columns that are not wanted are not read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from ..errors import DataError, counted, first_line
from .records import RawRecords, Record, Vocabulary
from .streams import Content

# Each row holds its own copy of a text that the file may store once, so batches are bounded by their decoded size.
BATCH_BYTES = 1 << 20
BATCH_ROWS = 256
_PARQUET, _STREAM, _FEATHER = ARROW_MAGIC = b"PAR1", b"\xff\xff\xff\xff", b"ARROW1"

Wanted = Callable[[list[str]], list[str]]


@dataclass(frozen=True)
class ArrowRows(RawRecords):
    """Rows of a batch, of which the first has the number `first` in its file."""

    name: str
    batch: Any
    first: int
    row_bytes: float

    @property
    def size(self) -> int:
        return int(self.row_bytes * len(self.batch)) // self.ROW_REPEATS

    def records(self, place: str, title: str, fields: Vocabulary) -> Iterator[Record]:
        return ((f"row {number}", "", row) for number, row in enumerate(_rows(self.name, self.batch), self.first))

    def __reduce__(self) -> tuple[Any, ...]:
        import pyarrow as pa

        # A slice would take the whole of its batch along.
        return ArrowRows, (self.name, pa.concat_batches([self.batch]), self.first, self.row_bytes)


def arrow_records(content: Content, fields: Vocabulary) -> Iterator[Record]:
    first = 0
    for batch in arrow_batches(content, fields.wanted):
        # A column that is stored as a dictionary takes more room in Python than its size here shows.
        row_bytes = max(batch.nbytes / max(len(batch), 1), len(str(_rows(content.name, batch[:1]))))
        for start in range(0, len(batch), step := rows_within(row_bytes)):
            yield "", "", ArrowRows(content.name, batch.slice(start, step), first + start, row_bytes)
        first += len(batch)


def arrow_batches(content: Content, wanted: Wanted) -> Iterator[Any]:
    import pyarrow as pa

    try:
        with content.binary(seekable=True) as file:
            magic = file.read(len(_FEATHER))
            file.seek(0)
            if magic.startswith(_PARQUET):
                batches = _parquet_batches(content, file, wanted)
            elif magic.startswith(_STREAM):
                batches = pa.ipc.open_stream(file)
            else:
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                batch = batch.select(wanted(batch.schema.names))
                # Arrow trusts a file's offsets, and damaged ones would crash the process.
                batch.validate(full=True)
                content.check_expansion(0 if magic.startswith(_PARQUET) else batch.nbytes)
                yield batch
    except DataError:
        raise
    except (pa.ArrowException, ValueError, KeyError, OverflowError, MemoryError) as error:
        raise DataError(f"{content.name} is cut or damaged ({first_line(error)}); copy or download it again") from None


def _parquet_batches(content: Content, file: IO[bytes], wanted: Wanted) -> Iterator[Any]:
    import pyarrow.parquet as pq

    table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    content.check_expansion(sum(table.metadata.row_group(at).total_byte_size for at in range(table.num_row_groups)))
    rows = 0
    for batch in table.iter_batches(1, columns=wanted(table.schema_arrow.names), use_threads=False):
        rows += len(batch)
        yield batch
        table.reader.set_batch_size(rows_within(batch.nbytes / max(len(batch), 1)))
    if rows != table.metadata.num_rows:
        raise ValueError(f"it has {rows:,} of its {counted(table.metadata.num_rows, 'row')}")


def _rows(name: str, batch: Any) -> list[dict[str, Any]]:
    try:
        return list(batch.to_pylist())
    except (ValueError, OverflowError) as error:
        raise DataError(f"{name} cannot be read: {first_line(error)}") from None


def rows_within(row_bytes: float) -> int:
    """How many rows of this size go into one batch."""
    return min(max(int(BATCH_BYTES / (row_bytes + 1)), 1), BATCH_ROWS)
