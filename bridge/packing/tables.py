"""Read a Hugging Face data set in small Arrow slices, which can be hashed or sent to workers in flat memory."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DataError, first_line, require
from ..ragged import Array
from ..reading.inputs import InputFile, unchanged

# Pages read through a memory map count as the process's memory until the map is closed.
BYTES_PER_MAP = 128 << 20
MAX_SCATTERED_ROWS = 2048
_COLUMN_SLICE_BYTES = 2 << 20


@dataclass(frozen=True)
class Slice:
    """Some records, in Arrow's stream format: a compact copy that can be hashed, or sent to a worker."""

    first: int
    content: Any

    def table(self) -> Any:
        import pyarrow as pa

        try:
            table = pa.ipc.open_stream(self.content).read_all()
            table.validate(full=True)
        except (ValueError, OSError) as error:
            raise DataError(f"its Arrow files are damaged: {first_line(error)}") from None
        return table


def slices(dataset: Any, size: int) -> Iterator[Slice]:
    """Yield the records in order, about `size` bytes at a time. Fail if the data set's files change meanwhile."""
    with unchanged(files_of(dataset)):
        try:
            for first, table in _tables_of_size(dataset, size):
                yield from _slices_within(first, table, 2 * size)
        except (ValueError, OSError, IndexError) as error:
            raise DataError(f"its Arrow files are damaged: {first_line(error)}") from None


def rows_of(table: Any) -> list[dict[str, Any]]:
    """A table's records as they were before Arrow held them: JSON is parsed, and the keys that Arrow adds are gone."""
    rows: list[dict[str, Any]] = table.to_pylist()
    for field in table.schema:
        if "struct<" in str(field.type) or "arrow.json" in str(field.type):
            for row in rows:
                row[field.name] = _as_written(row[field.name], field.type)
    return rows


def in_stored_order(dataset: Any) -> tuple[Any, Array]:
    """Return the records in the order that is quickest to read, and the place of each in the given order."""
    stored = _stored_rows(dataset)
    places = np.argsort(stored, kind="stable")
    return dataset.select(places, keep_in_memory=True) if (np.diff(stored) < 0).any() else dataset, places


def digest_of(dataset: Any, size: int) -> str:
    """Hash the records themselves, so that the digest also covers whatever handlers did to them."""
    # Nothing else runs during this pass, and SHA-256 would take ten times as long. `datasets` brings xxhash.
    digest = require("xxhash", "hf").xxh3_128()
    for piece in slices(dataset, size):
        digest.update(piece.content)
    return str(digest.hexdigest())


def count_records(dataset: Any, column: str, flag: Callable[[Any], Array]) -> int:
    """Count the records that `flag` marks. It is given the column as Arrow arrays, a part at a time."""
    parts = slices(in_stored_order(dataset.select_columns(column))[0], _COLUMN_SLICE_BYTES)
    return sum(int(np.count_nonzero(flag(part.table().column(0).combine_chunks()))) for part in parts)


def files_of(dataset: Any) -> list[InputFile]:
    """List the data set's files that exist. A handler may have deleted one, which its memory map keeps readable."""
    return [InputFile.of(entry["filename"]) for entry in dataset.cache_files if os.path.exists(entry["filename"])]


def _as_written(value: Any, kind: Any) -> Any:
    if isinstance(value, str) and getattr(kind, "extension_name", None) == "arrow.json":
        return json.loads(value)
    if isinstance(value, dict):
        return {key: _as_written(item, kind[key].type) for key, item in value.items() if item is not None}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_written(item, kind.value_type) for item in value]
    return value


def _tables_of_size(dataset: Any, size: int) -> Iterator[tuple[int, Any]]:
    """Yield tables of about `size` bytes, each with the index of its first record."""
    row_bytes = max(_with_own_maps(dataset.data).table.get_total_buffer_size() // max(len(dataset.data), 1), 1)
    step = max(size // row_bytes, 1)
    stored = _stored_rows(dataset)
    if (np.diff(stored) < 0).any():
        # The system also maps the pages around each scattered record.
        step = min(step, MAX_SCATTERED_ROWS)
        for first in range(0, len(stored), step):
            yield first, _with_own_maps(dataset.data).fast_gather(stored[first : first + step])
        return
    span = step * max(BYTES_PER_MAP // size, 1)
    for start in np.unique(stored // span * span).tolist():
        window = _with_own_maps(dataset.data.slice(start, min(span, len(dataset.data) - start))).table
        for offset in range(0, len(window), step):
            first, end = np.searchsorted(stored, [start + offset, start + offset + step]).tolist()
            table, wanted = window.slice(offset, step), stored[first:end] - start - offset
            if first < end:
                yield first, table if np.array_equal(wanted, np.arange(len(table))) else table.take(wanted)


def _stored_rows(dataset: Any) -> Array:
    """Each record's row in the files, which a shuffle or a filter leaves as they are."""
    indices = dataset._indices
    return np.arange(len(dataset)) if indices is None else np.asarray(indices.column(0).to_numpy(), np.int64)


def _slices_within(first: int, table: Any, limit: int) -> Iterator[Slice]:
    """Halve a table until each slice fits the limit. Long records may stand together, so an average will not do."""
    import pyarrow as pa

    if len(table) > 1 and table.nbytes > limit:
        half = len(table) // 2
        yield from _slices_within(first, table.slice(0, half), limit)
        yield from _slices_within(first + half, table.slice(half), limit)
        return
    # Measured first, since a growing buffer would copy the records several times.
    measured = pa.MockOutputStream()
    _write(table, measured)
    content = pa.allocate_buffer(measured.size())
    _write(table, pa.FixedSizeBufferWriter(content))
    yield Slice(first, content)


def _write(table: Any, sink: Any) -> None:
    import pyarrow as pa

    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def _with_own_maps(table: Any) -> Any:
    """Open the same `datasets` table over memory maps of its own, which close when it is dropped."""
    from datasets.table import ConcatenationTable, MemoryMappedTable

    if isinstance(table, MemoryMappedTable) and os.path.exists(table.path):
        return MemoryMappedTable.from_file(table.path, table.replays)
    if isinstance(table, ConcatenationTable):
        joined = ConcatenationTable.from_blocks([[_with_own_maps(block) for block in row] for row in table.blocks])
        return joined.replace_schema_metadata(table.schema.metadata)
    return table
