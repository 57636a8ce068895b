"""MindSpore's schema file, which gives the columns of a TFRecord file their dtypes and shapes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..adapters.intake import MAX_PADDED_VALUES
from ..adapters.values import Locate, Values, cast
from ..arguments import as_path
from ..errors import DataError, counted, suggest
from ..ragged import Ragged, offsets_of
from ..reading.inputs import InputFile, PathName
from .files import read_json

MAX_SCHEMA_BYTES = 1 << 20
MAX_RANK = 8

_NUMBERS = ("bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_TYPES = (*_NUMBERS, "string", "bytes")


@dataclass(frozen=True)
class Declared:
    """A column as the schema declares it. A length of -1 is whatever the record's values leave."""

    name: str
    type: str
    shape: tuple[int, ...]

    def values(self, rows: Ragged, locate: Locate) -> Values:
        if rows.values.dtype.kind == "O" and self.type in ("uint8", "int8"):
            ends = offsets_of(np.fromiter(map(len, rows.values), np.int64, len(rows.values)))
            rows = Ragged(np.frombuffer(b"".join(rows.values), self.type), ends[rows.offsets])
        return cast(
            self._shaped(rows, locate), self.name, np.dtype(self.type if self.type in _NUMBERS else "O"), locate
        )

    def _shaped(self, rows: Ragged, locate: Locate) -> Values:
        counts, fixed = rows.lengths, abs(math.prod(self.shape))
        wrong = counts % fixed != 0 if -1 in self.shape else counts != fixed
        wrong |= (counts == 0) & (self.shape[:1] != (-1,))
        if wrong.any():
            row = int(wrong.argmax())
            raise DataError(
                f"{locate(row)}: column {self.name!r} has {counted(counts[row], 'value')}, "
                f"which cannot make the schema's shape {list(self.shape)}; correct the schema"
            )
        lengths, items = [], np.ones(len(rows), np.int64)
        for size in self.shape:
            sizes = counts // fixed if size == -1 else np.full(len(rows), size)
            lengths.append(np.repeat(sizes, items))
            items = items * sizes
        return Values(rows.values, tuple(lengths))


@dataclass(frozen=True)
class Schema:
    name: str
    columns: dict[str, Declared]
    rows: int | None


def read_schema(name: PathName) -> Schema:
    file = InputFile.of(as_path(name))
    document = read_json(file, MAX_SCHEMA_BYTES)
    columns = document.get("columns") if isinstance(document, dict) else None
    if isinstance(columns, list) and all(isinstance(entry, dict) and "name" in entry for entry in columns):
        columns = {str(entry["name"]): entry for entry in columns}
    if not isinstance(columns, dict) or not columns:
        raise DataError(f'{file.name} is not a MindSpore schema, which has "columns": {{NAME: {{"type": …}}}}')
    declared = {
        column: _declared(column, entry, f"{file.name}, column {column!r}") for column, entry in columns.items()
    }
    rows = document.get("numRows")
    return Schema(file.name, declared, rows if isinstance(rows, int) and rows > 0 else None)


def _declared(name: str, entry: Any, place: str) -> Declared:
    found = entry.get("type") if isinstance(entry, dict) else None
    if found not in _TYPES:
        raise DataError(f"{place}: unknown type {found!r}; {suggest(str(found), _TYPES)}")
    rank = entry.get("rank", 1)
    if type(rank) is not int or not 0 <= rank <= MAX_RANK:
        raise DataError(f"{place}: the rank must be a whole number from 0 to {MAX_RANK}, not {rank!r}")
    shape = entry.get("shape", [-1] * rank)
    sound = isinstance(shape, list) and all(type(size) is int and (size > 0 or size == -1) for size in shape)
    if not sound or shape.count(-1) > 1 or len(shape) > MAX_RANK or abs(math.prod(shape)) > MAX_PADDED_VALUES:
        raise DataError(
            f"{place}: the shape must list up to {MAX_RANK} lengths, of which one may be -1, "
            f"for at most {MAX_PADDED_VALUES:,} values; it is {shape!r}"
        )
    return Declared(name, found, tuple(shape))
