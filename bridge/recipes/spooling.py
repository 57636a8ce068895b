"""Turn records into a `datasets.Dataset` in a temporary file, with no value changed on the way.

A column that Arrow's types cannot hold as it was written, such as text beside numbers, is stored as JSON.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from ..errors import DataError, counted, require, warn
from ..packing.tables import rows_of
from ..reading import limits
from ..reading.arrow_files import rows_within
from ..reading.parts import FilePart
from ..reading.records import Malformed, Vocabulary, WithRepeatedKeys, shown

Rows = Callable[[], Iterable[dict[str, Any]]]
"""A function that gives the records, from the first one at each call."""

LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def dataset_of_parts(parts: Sequence[FilePart], fields: Vocabulary, *, for_template: bool, most: int | None) -> Any:
    """Parquet and Arrow files that agree on their columns are copied without becoming Python values.

    Reading stops after `most` records.
    """
    batches = (batch for part in parts for batch in part.batches())
    if most is None and all(part.is_arrow() for part in parts) and (dataset := _write_dataset(batches)) is not None:
        return dataset
    return dataset_of(
        lambda: islice((row for part in parts for row in _rows(part, fields)), most), for_template=for_template
    )


def dataset_of(rows: Rows, *, for_template: bool) -> Any:
    """A template gets every object as JSON, which keeps even the order of its keys. Handlers expect Arrow's types."""
    types: dict[str, Any] = {}
    dataset = None
    # Where a later record changes a column's type, the first reading only learns the types.
    while dataset is None:
        repaired: Counter[str] = Counter()
        dataset = _write_dataset(_batches(iter(rows()), types, for_template, repaired))
    for name, count in repaired.items():
        warn(f"{name!r} holds half of a surrogate pair in {counted(count, 'record')}, which is read as U+FFFD")
    return dataset


def _rows(part: FilePart, fields: Vocabulary) -> Iterator[dict[str, Any]]:
    if part.is_arrow():
        yield from chain.from_iterable(map(rows_of, part.batches()))
        return
    for place, _, record in part.records(fields):
        try:
            if isinstance(record, WithRepeatedKeys):
                record.refuse(among=filter(fields.field_of, record))
            if isinstance(record, Malformed):
                raise record
            if not isinstance(record, dict | str):
                raise Malformed(f"found {shown(record)} where a record with named fields should be")
        except Malformed as fault:
            raise DataError(": ".join(filter(None, [part.name, place, str(fault)]))) from None
        yield {"text": record} if isinstance(record, str) else record


def _write_dataset(batches: Iterator[Any]) -> Any:
    """Write the batches to a file and open it as a data set. Give None if they differ in their columns."""
    import pyarrow as pa

    datasets = require("datasets", "hf")
    if (first := next(batches, None)) is None:
        return datasets.Dataset.from_dict({})
    # `datasets` deletes this folder when the process ends.
    folder = Path(datasets.fingerprint.get_temporary_cache_files_directory())
    path, is_uniform = folder / f"{datasets.fingerprint.generate_random_fingerprint()}.arrow", True
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        for batch in chain([first], batches):
            if is_uniform := is_uniform and batch.schema == first.schema:
                writer.write_batch(batch)
    return datasets.Dataset.from_file(str(path)) if is_uniform else path.unlink()


def _batches(
    rows: Iterator[dict[str, Any]], types: dict[str, Any], for_template: bool, repaired: Counter[str]
) -> Iterator[Any]:
    import pyarrow as pa

    size = 64
    while some := list(islice(rows, size)):
        arrays = {}
        for name in dict.fromkeys(chain(types, *some)):
            values, known = [row.get(name) for row in some], types.get(name, pa.null())
            try:
                arrays[name] = _array(values, known, for_template)
            except UnicodeError:
                texts = [LONE_SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False)) for value in values]
                repaired[name] += sum(count > 0 for _, count in texts)
                arrays[name] = _array([json.loads(text) for text, _ in texts], known, for_template)
            types[name] = arrays[name].type
        yield (batch := pa.record_batch(arrays or {"text": pa.nulls(len(some))}))
        size = rows_within(batch.nbytes / len(some))


def _array(values: list[Any], known: Any, for_template: bool) -> Any:
    """Store the values in a type that also holds those of the earlier records, whose type is `known`."""
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError, TypeError):
        if known != pa.json_() and _is_shallow((array := pa.array(values)).type, limits.MAX_NESTING):
            schemas = [pa.schema({"": kind}) for kind in (known, array.type)]
            kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            array = array if kind == array.type else pa.array(values, kind)
            if "struct<" not in str(kind):
                is_intact = not (for_template and "double" in str(kind))
            else:
                is_settled = known in (kind, pa.null(), pa.list_(pa.null()))
                is_intact = not for_template and is_settled and array.to_pylist() == values
            if is_intact:
                return array
    texts = [None if value is None else msgspec.json.encode(value) for value in values]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def _is_shallow(kind: Any, levels: int) -> bool:
    """Arrow builds a type of any depth, and fails only when it comes to write a deep one."""
    return levels > 0 and all(_is_shallow(kind.field(at).type, levels - 1) for at in range(kind.num_fields))
