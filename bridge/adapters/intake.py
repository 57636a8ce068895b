"""What all the `from_…` functions share: they read chunks of rows, and `Intake` makes a `BatchStream` of them.

On the way it names and chooses the columns, pads them to fixed shapes, casts them, and applies the limit on rows.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arguments import check_whole, settle_whole
from ..casting import cast_exactly
from ..errors import DataError, SettingsError, argument, counted, suggest, warn
from ..storage.checksums import fingerprint_of
from ..stream import Arrays, BatchStream, Column
from .values import Values, cast, densified, normalized

MAX_PADDED_VALUES = 1 << 26
"""The most values that one row of one column may be padded to."""
CHUNK_VALUES = 1 << 21
"""About how many values are made dense at a time."""
SUSPECT_ROWS, SUSPECT_BYTES = 10_000_000, 1 << 32
"""A source that states no end gets a warning when it passes either of these."""

PadTo = Mapping[str, int | Sequence[int]]
PadValue = float | Mapping[str, float]
_Path = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some rows of a source, before they are padded or cast."""

    columns: dict[str, Values]
    first_row: int = 0
    """The number of its first row in the source."""
    unit: str = "row"
    """This stands before a row's number in a message, as in `train.tfrecord, record`."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def rows(self, start: int, stop: int) -> Chunk:
        columns = {name: values.rows(start, stop) for name, values in self.columns.items()}
        return Chunk(columns, self.first_row + start, self.unit)

    def locate(self, row: int) -> str:
        return f"{self.unit} {self.first_row + row}"


Chunks = Generator[Chunk, None, None]


class WherePresent(tuple[str, ...]):
    """Names of columns to read. One that the source lacks is no error."""


@dataclass(frozen=True)
class Intake:
    """The options that every `from_…` function takes."""

    columns: Sequence[str] | None = None
    pad_to: PadTo | None = None
    pad_value: PadValue = 0
    limit: int | None = None
    dtype: str | None = None
    """The dtype of every column. A cast here is quicker than one a batch, and its error names the record."""

    def __post_init__(self) -> None:
        settle_whole(self, "limit")
        names = self.columns is None or (isinstance(self.columns, Iterable) and not isinstance(self.columns, str))
        if not names or not isinstance(self.pad_to, Mapping | None):
            raise SettingsError("columns is a list of names, and pad_to a dict such as {'input_ids': 128}")
        for name, sizes in self.lengths.items():
            if not sizes or math.prod(sizes) > MAX_PADDED_VALUES:
                raise SettingsError(f"column {name!r} must be padded to between 1 and {MAX_PADDED_VALUES:,} values")
        for name in self.pad_value if isinstance(self.pad_value, Mapping) else ():
            if name not in self.lengths:
                raise SettingsError(f"column {name!r} has a pad value but no length to be padded to")

    @property
    def lengths(self) -> dict[str, tuple[int, ...]]:
        return {
            name: tuple(check_whole(f"the padded length of {name!r}", size) for size in np.array(sizes, object).flat)
            for name, sizes in (self.pad_to or {}).items()
        }

    def chosen(self, available: Iterable[str], place: str) -> list[str]:
        """Choose the columns to read, in order."""
        names = list(available)
        wanted = names if self.columns is None else self.columns
        if isinstance(wanted, WherePresent):
            # With none of them, all are read, so that the layout's message can list what there is.
            wanted = [name for name in names if name in wanted] or names
        for name in [*wanted, *self.lengths]:
            if name not in names:
                raise DataError(f"{place} has no column {name!r}; {suggest(str(name), names)}")
        chosen = list(dict.fromkeys(wanted))
        if not chosen:
            raise DataError(f"{place} has no columns to read")
        return chosen

    def refuse_endless(self, is_endless: bool) -> None:
        if is_endless and self.limit is None:
            advice = f"pass {argument('limit')}, or leave out its repeat step"
            raise SettingsError(f"the data set repeats for ever; {advice}")

    def column(self, name: str, first: Values) -> Column:
        """The first rows decide the dtype, and each length that is not stated."""
        stated, found = self.lengths.get(name, ()), first.row_shape
        if len(stated) > len(found):
            raise SettingsError(f"a row of column {name!r} has shape {found}, so it cannot be padded to {stated}")
        return Column(name, np.dtype(self.dtype or first.flat.dtype), (*stated, *found[len(stated) :]))

    def fill(self, name: str, dtype: np.dtype[Any]) -> Any:
        """Give the value that pads a column, or None if it is not padded."""
        if name not in self.lengths:
            return None
        value = self.pad_value.get(name, 0) if isinstance(self.pad_value, Mapping) else self.pad_value
        try:
            return b"" if dtype.kind == "O" else cast_exactly(np.array([value]).reshape(1), dtype, name)[0]
        except ValueError:
            raise SettingsError(f"the pad value {value!r} does not fit column {name!r}, which is {dtype}") from None

    def dense(self, chunk: Chunk, spec: Sequence[Column]) -> Arrays:
        arrays = {}
        for column in spec:
            name, dtype = column.name, column.dtype
            values = cast(normalized(chunk.columns[name], name, chunk.locate), name, dtype, chunk.locate)
            arrays[name] = densified(values, name, column.shape, self.fill(name, dtype), chunk.locate)
        return arrays

    def stream(
        self,
        read: Callable[[], Chunks],
        batch_size: int | Callable[[Chunk], int],
        *,
        place: str,
        rows: int | None = None,
        fingerprint: str | None = None,
        may_be_endless: bool = False,
    ) -> BatchStream:
        """`read` starts a pass over the source. The first chunk is read now, to learn the columns."""
        opened = read()
        first = next(filter(len, opened), None)
        if first is None:
            raise DataError(f"{place} has no rows")
        try:
            spec = [self.column(name, normalized(values, name, first.locate)) for name, values in first.columns.items()]
            fills = {column.name: self.fill(column.name, column.dtype) for column in spec}
        except BaseException:
            opened.close()
            raise
        if rows is not None and self.limit is not None:
            rows = min(rows, self.limit)
        if fingerprint is not None:
            shapes = [[column.name, column.dtype.name, column.shape, str(fills[column.name])] for column in spec]
            fingerprint = fingerprint_of([fingerprint, shapes, self.limit])
        # The first pass carries on from the look at the first chunk, so a source that cannot rewind loses nothing.
        begun = [([first], opened)]

        def one_pass() -> Iterator[Arrays]:
            ahead, rest = begun.pop() if begun else ([], read())
            with closing(rest):
                yield from self._dense_pass(itertools.chain(ahead, rest), spec, rows, place, may_be_endless)

        # MindSpore holds up the exit of a process that leaves an iterator open.
        weakref.finalize(one_pass, opened.close)
        size = batch_size(first) if callable(batch_size) else batch_size
        return BatchStream.from_chunks(spec, one_pass, size, rows=rows, fingerprint=fingerprint)

    def _dense_pass(
        self, chunks: Iterable[Chunk], spec: Sequence[Column], rows: int | None, place: str, may_be_endless: bool
    ) -> Iterator[Arrays]:
        step = max(1, CHUNK_VALUES // max(1, sum(math.prod(column.shape) for column in spec)))
        done = size = 0
        for chunk in chunks:
            count = len(chunk) if self.limit is None else min(len(chunk), self.limit - done)
            for start in range(0, count, step):
                yield self.dense(chunk.rows(start, min(start + step, count)), spec)
            done += count
            if done == self.limit:
                break
            # No step of a pipeline shows a loop inside a generator, which an export would read until the disk is full.
            if may_be_endless and self.limit is None:
                size += sum(values.flat.nbytes for values in chunk.columns.values())
                if done >= SUSPECT_ROWS or size >= SUSPECT_BYTES:
                    may_be_endless = False
                    warn(
                        f"the data set has given {counted(done, 'row')} and does not say where it ends; "
                        f"if it repeats for ever, stop this run and pass {argument('limit')}"
                    )
        if done == 0 or rows not in (None, done):
            expected = "some" if rows is None else f"{rows:,}"
            raise DataError(
                f"{place} gave {counted(done, 'row')}, not {expected}; it changed, or can be read only once"
            )


def named_leaves(element: Any) -> dict[str, Any]:
    """Name the parts of nested dicts and tuples, in their own order.

    A part is named by the keys that lead to it, as in `answers_start`. One without a key is `column_0`, `column_1`…
    """
    leaves = dict(_leaves(element, ()))
    short = {path: _name(_from_first_key(path)) for path in leaves}
    uses = Counter(short.values())
    named = {short[path] if uses[short[path]] == 1 else _name(path): leaf for path, leaf in leaves.items()}
    if len(named) < len(leaves):
        raise DataError(f"two columns would be named {uses.most_common(1)[0][0]!r}; rename one of them")
    return named


def batch_chunk(columns: dict[str, Values], first_row: int, most_rows: int | None) -> Chunk:
    """Make a chunk of an element that is taken for a batch, and fail if it cannot be one."""
    sizes = {name: len(values) if values.flat.ndim else None for name, values in columns.items()}
    size = next(iter(sizes.values()))
    if size is None or len(set(sizes.values())) > 1 or (most_rows is not None and size > most_rows):
        expected = "" if most_rows is None else f" of at most {most_rows}"
        raise DataError(
            f"the columns do not share a first axis{expected} that counts rows: {sizes}; "
            "pass batched=False if each element is one row"
        )
    return Chunk(columns, first_row)


def _leaves(element: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if isinstance(element, tuple) and hasattr(element, "_asdict"):
        element = element._asdict()
    if isinstance(element, Mapping):
        for key, part in element.items():
            yield from _leaves(part, (*path, str(key)))
    elif isinstance(element, tuple):
        for position, part in enumerate(element):
            yield from _leaves(part, (*path, position))
    else:
        yield path or (0,), element


def _from_first_key(path: _Path) -> _Path:
    return path[next((place for place, step in enumerate(path) if isinstance(step, str)), 0) :]


def _name(path: _Path) -> str:
    return "_".join(map(str, path if isinstance(path[0], str) else ("column", *path)))
