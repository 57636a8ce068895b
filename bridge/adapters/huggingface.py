"""Streams over Hugging Face data sets, read as Arrow columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, SettingsError, require
from ..ragged import Array
from ..stream import BatchStream
from .intake import Chunks, Intake, PadTo, PadValue, batch_chunk, named_leaves
from .values import Values, row_of, values_of

_ROWS_A_CHUNK = 1000


def from_huggingface(
    dataset: Any,
    *,
    batch_size: int = 1,
    columns: Sequence[str] | None = None,
    pad_to: PadTo | None = None,
    pad_value: PadValue = 0,
    limit: int | None = None,
) -> BatchStream:
    """Read a Hugging Face data set as a stream of numpy batches.

    Args:
        dataset: A `datasets.Dataset` or `IterableDataset`. A struct's fields are columns, as in `answers_text`.
        batch_size: The rows in a batch.
        columns: The names of the columns to read, in order. The default is all of them.
        pad_to: The length to pad each uneven column to, such as `{"ids": 128}`. A longer row is an error.
        pad_value: What to pad with: one number, or a dict with one for each column.
        limit: The most rows to read.

    Example:
        >>> bridge.from_huggingface(tokenized, columns=["input_ids"], pad_to={"input_ids": 128}, batch_size=32)
    """
    datasets = require("datasets", "hf")
    if isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise SettingsError(f"this data set has splits; pass one of them: {', '.join(map(str, dataset))}")
    if not isinstance(dataset, datasets.Dataset | datasets.IterableDataset):
        raise SettingsError(f"from_huggingface takes a Hugging Face data set, not a {type(dataset).__name__}")
    return huggingface_stream(dataset, Intake(columns, pad_to, pad_value, limit), batch_size, "the data set")


def huggingface_stream(dataset: Any, intake: Intake, batch_size: int, place: str) -> BatchStream:
    def read() -> Chunks:
        done, earlier = 0, None
        for batch in _batches(dataset, min(_ROWS_A_CHUNK, intake.limit or _ROWS_A_CHUNK)):
            leaves = named_leaves({name: _fields(column) for name, column in batch.items()})
            names = intake.chosen(leaves, place)
            if odd := set(names) ^ (earlier := earlier or set(names)):
                raise DataError(
                    f"{place}: column {min(odd)!r} comes or goes at about row {done:,}; name the columns to read"
                )
            chunk = batch_chunk({name: _values(leaves[name], name, done) for name in names}, done, None)
            yield chunk
            done += len(chunk)

    rows = getattr(dataset, "num_rows", None)
    return intake.stream(read, batch_size, place=place, rows=rows, may_be_endless=rows is None)


def _batches(dataset: Any, size: int) -> Iterator[Mapping[str, Any]]:
    """Yield Arrow columns where the types are known. A transform's output, and untyped rows, come as Python values."""
    import pyarrow as pa

    if not hasattr(dataset, "format"):
        schema = dataset.features and dataset.features.arrow_schema
        for batch in dataset.with_format(None).iter(size):
            yield {name: _typed(pa, rows, schema, name) for name, rows in batch.items()}
    elif dataset.format["type"] == "custom":
        yield from dataset.iter(size)
    else:
        shown = None if dataset.format["output_all_columns"] else dataset.format["columns"]
        for table in dataset.with_format("arrow").iter(size):
            yield {name: table[name].combine_chunks() for name in shown or table.column_names}


def _typed(pa: Any, rows: Any, schema: Any, name: str) -> Any:
    try:
        return pa.array(rows, schema.field(name).type if schema and name in schema.names else None)
    except (pa.ArrowException, OverflowError):
        return list(rows)


def _fields(column: Any) -> Any:
    """Split a struct column into a dict of its fields."""
    import pyarrow as pa

    if not isinstance(column, pa.StructArray):
        return list(column) if isinstance(column, tuple) else column
    return {field.name: _fields(part) for field, part in zip(column.type, column.flatten(), strict=True)}


def _values(column: Any, name: str, first_row: int) -> Values:
    import pyarrow as pa

    if not isinstance(column, pa.Array):
        return values_of(column, name)
    lengths: list[Array] = []
    while True:
        if column.null_count:
            row = row_of(int(np.argmax(column.is_null().to_numpy(zero_copy_only=False))), lengths)
            raise DataError(f"row {first_row + row}: column {name!r} has a missing value; fill it in, or filter it out")
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        elif isinstance(column, pa.DictionaryArray):
            column = column.dictionary_decode()
        elif isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths.append(column.value_lengths().to_numpy().astype(np.int64))
            column = column.flatten()
        else:
            return Values(column.to_numpy(zero_copy_only=False), tuple(lengths))
