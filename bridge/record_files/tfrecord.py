"""Read and write TFRecord files of `tf.train.Example` records, with neither TensorFlow nor MindSpore.

In a file, each record is its length, that length's checksum, its bytes, and their checksum.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from google_crc32c import value as crc32c

from ..adapters.intake import Chunk, Chunks, Intake, PadTo, PadValue
from ..adapters.values import Values
from ..casting import cast_exactly
from ..errors import DataError, counted, warn
from ..ordering import natural_key
from ..ragged import Array
from ..reading.inputs import InputFile, PathName
from ..stream import BatchStream
from .files import PathNames, content_fingerprint, described, input_files
from .schema import Declared, Schema, read_schema
from .tf_example import INT64, ParsedExamples, example_class, parse_examples

MAX_RECORD_BYTES = 64 << 20
"""This holds after decompression. A compressed file is inflated a block at a time, so its whole size needs no limit."""
GROUP_BYTES = 2 << 20

_HEADER_BYTES = 12
_CHECKSUM_BYTES = 4
_BLOCK_BYTES = 1 << 16
_ROWS_A_BLOCK = 256
_ADVICE = "copy or write the file again"


def from_tfrecord(
    files: PathNames,
    *,
    schema: PathName | None = None,
    batch_size: int = 1,
    columns: Sequence[str] | None = None,
    pad_to: PadTo | None = None,
    pad_value: PadValue = 0,
    limit: int | None = None,
) -> BatchStream:
    """Read TFRecord files (plain, gzip or zlib) as a stream of numpy batches. Every checksum is checked.

    Args:
        files: A file, a folder, a glob pattern or a list of them. Files are read one by one, in natural order.
        schema: A MindSpore schema file. Without one, each column is a list of int64, float32 or bytes, and the
            columns are in the order of their names.
        batch_size: The rows in a batch.
        columns: The names of the columns to read, in order. The default is all of them.
        pad_to: The length to pad each uneven column to, such as `{"ids": 128}`. A longer row is an error.
        pad_value: What to pad with: one number, or a dict with one for each column.
        limit: The most rows to read.

    Example:
        >>> bridge.export(bridge.from_tfrecord("eval-*.tf_record", batch_size=32), "inputs")
    """
    return tfrecord_stream(files, schema, Intake(columns, pad_to, pad_value, limit), batch_size)


def tfrecord_stream(files: PathNames, schema: PathName | None, intake: Intake, batch_size: int) -> BatchStream:
    sources = input_files(files)
    declared = None if schema is None else read_schema(schema)
    fingerprint = content_fingerprint(sources, ["tfrecord", declared and repr(declared.columns)])
    return intake.stream(
        lambda: _chunks(sources, declared, intake), batch_size, place=described(sources), fingerprint=fingerprint
    )


def _parsed_groups(sources: Sequence[InputFile]) -> Iterator[tuple[Chunk, ParsedExamples]]:
    """Give the features of each group of records, with an empty chunk that knows their place."""
    for source in sources:
        done = 0
        for records in record_groups(source):
            place = Chunk({}, done, f"{source.name}, record")
            yield place, parse_examples(records, place.locate)
            done += len(records)


def _chunks(sources: Sequence[InputFile], schema: Schema | None, intake: Intake) -> Chunks:
    kinds: dict[str, int] = {}
    declared: dict[str, Declared] = {}
    rows = 0
    for place, features in _parsed_groups(sources):
        if not kinds:
            available = schema.columns if schema else sorted(features.names, key=natural_key)
            names = intake.chosen(available, schema.name if schema else place.locate(0))
            found = features.kinds()
            kinds = {name: found.get(name) or INT64 for name in names}
            if schema:
                declared = {name: _with_rank_resolved(schema.columns[name], features, kinds[name]) for name in names}
        if intake.columns is None and not schema:
            _refuse_new_columns(features, kinds)
        columns = {}
        for name, kind in kinds.items():
            lists = features.column(name, kind)
            if schema:
                columns[name] = declared[name].values(lists, place.locate)
            else:
                widened = kind == INT64 and intake.dtype is None
                columns[name] = Values(lists.values.astype("int64") if widened else lists.values, (lists.lengths,))
        yield replace(place, columns=columns)
        rows += features.count
    if schema and schema.rows not in (None, rows):
        warn(f"{schema.name} has numRows {schema.rows:,}, but the files hold {counted(rows, 'record')}; all were read")


def _with_rank_resolved(declared: Declared, features: ParsedExamples, kind: int) -> Declared:
    """As in MindSpore, a column of rank 0 is a scalar only where its records hold one value."""
    as_list = replace(declared, shape=(-1,))
    if declared.shape or as_list.values(features.column(declared.name, kind), features.locate).row_shape == (1,):
        return declared
    return as_list


def _refuse_new_columns(features: ParsedExamples, known: dict[str, int]) -> None:
    for name in features.names:
        if name not in known:
            raise DataError(
                f"{features.locate(features.first_record_with(name))}: it has a column {name!r}, which earlier "
                "records lack; name the columns to read"
            )


def record_groups(source: InputFile) -> Iterator[list[bytes]]:
    """Yield a file's records, with their checksums checked, in groups of about `GROUP_BYTES`."""
    with source.opened() as file:
        read, done = _decompressed(file, source.name).read, 0
        while True:
            records: list[bytes] = []
            try:
                checksums = _read_group(read, records)
            except DataError as error:
                raise DataError(f"{source.name}, record {done + len(records)}: {error}") from None
            except OSError as error:
                raise DataError(
                    f"{source.name}, record {done + len(records)}: the file is cut or damaged at or after this record "
                    f"({error}); {_ADVICE}"
                ) from None
            if not records:
                return
            found = _masked(np.fromiter(map(crc32c, records), np.int64, len(records)))
            for wrong in np.flatnonzero(found != np.frombuffer(checksums, "<u4"))[:1]:
                raise DataError(
                    f"{source.name}, record {done + wrong}: it is damaged (the checksum differs); {_ADVICE}"
                )
            source.require_unchanged()
            yield records
            done += len(records)


def _read_group(read: Callable[[int], bytes], records: list[bytes]) -> bytes:
    """Fill `records`, and give the checksums that stand after them."""
    checksums, size = [], 0
    while size < GROUP_BYTES and (header := read(_HEADER_BYTES)):
        length = _length_in(header)
        record, checksum = read(length), read(_CHECKSUM_BYTES)
        if len(checksum) < _CHECKSUM_BYTES:
            raise DataError(f"the file is cut inside this record; {_ADVICE}")
        records.append(record)
        checksums.append(checksum)
        size += length + _HEADER_BYTES
    return b"".join(checksums)


@functools.lru_cache(maxsize=1 << 12)
def _length_in(header: bytes) -> int:
    if len(header) < _HEADER_BYTES:
        raise DataError(f"the file is cut inside this record's header; {_ADVICE}")
    if _checksum(header[:8]) != header[8:]:
        raise DataError(f"its length is damaged (the checksum differs); {_ADVICE}")
    length = int.from_bytes(header[:8], "little")
    if length > MAX_RECORD_BYTES:
        raise DataError(f"it has {length:,} bytes, and the limit is {MAX_RECORD_BYTES:,}")
    return length


def _decompressed(file: BinaryIO, name: str) -> BinaryIO:
    """A sound header is tried first, because a plain file's first length can look like gzip's or zlib's mark."""
    head = file.read(_HEADER_BYTES)
    file.seek(0)
    if len(head) == _HEADER_BYTES and _checksum(head[:8]) == head[8:]:
        return file
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    if is_zlib or head.startswith(b"\x1f\x8b"):
        import pyarrow

        # This one reader takes both gzip and zlib, and several streams end to end.
        return io.BufferedReader(pyarrow.CompressedInputStream(file, "gzip"), _BLOCK_BYTES)
    if len(head) == _HEADER_BYTES:
        raise DataError(f"{name}, record 0: this is not a TFRecord file (plain, gzip or zlib), or its start is damaged")
    return file


def tfrecord_blocks(arrays: Mapping[str, Array]) -> Iterator[bytes]:
    """The bytes of a plain file with one `tf.train.Example` a row; the same arrays always give the same bytes.

    Each row is flattened. Integers and booleans are stored as int64, floats as float32, and text as UTF-8.
    """
    sizes = {name: len(array) for name, array in arrays.items()}
    if len(set(sizes.values())) > 1:
        raise DataError(f"the columns differ in their number of rows: {sizes}")
    new_example = example_class()
    for start in range(0, max(sizes.values(), default=0), _ROWS_A_BLOCK):
        lists = {name: _lists(name, array[start : start + _ROWS_A_BLOCK]) for name, array in arrays.items()}
        records = []
        for row in range(min(_ROWS_A_BLOCK, max(sizes.values()) - start)):
            example = new_example()
            features = example.features.feature
            for name, (field, rows) in lists.items():
                getattr(features[name], field).value.extend(rows[row])
            records.append(framed(example.SerializeToString(deterministic=True)))
        yield b"".join(records)


def _lists(name: str, array: Array) -> tuple[str, list[list[Any]]]:
    rows = array.reshape(len(array), array.size // len(array))
    if rows.dtype.kind in "OSU":
        return "bytes_list", [
            [text.encode() if isinstance(text, str) else text for text in row] for row in rows.tolist()
        ]
    field, dtype = ("float_list", "float32") if rows.dtype.kind == "f" else ("int64_list", "int64")
    return field, cast_exactly(rows, np.dtype(dtype), f"column {name!r}").tolist()


def framed(record: bytes) -> bytes:
    length = len(record).to_bytes(8, "little")
    return b"".join([length, _checksum(length), record, _checksum(record)])


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _checksum(data: bytes) -> bytes:
    return int.to_bytes(_masked(crc32c(data)), _CHECKSUM_BYTES, "little")
