"""The two levels inside a source: `Origin` and `Part`.

An origin is one thing that the user named, such as a folder or a DataFrame. A part is records of it that are read
together, usually one file's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from bridge.errors import DataError
from bridge.reading.inputs import InputFile
from bridge.reading.parts import FilePart
from bridge.reading.records import Record, decoded

from .dialects import task_of
from .fields import Fields

Records = Callable[[Fields], Iterator[Record]]
"""Gives records, from the beginning at each call. Those of a file may be `RawRecords`, still to be decoded."""


@dataclass(frozen=True)
class Part:
    """Records that are judged together, as to whether they have labels and which tool wrote them. Mostly one file."""

    name: str
    records: Records
    files: Sequence[FilePart] = ()
    """Data that this process holds or makes has none."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def bytes_done(self) -> int:
        """How far a reading has come. Only the file that is open knows, and those before it are done."""
        at = max((at for at, file in enumerate(self.files) if file.bytes_done()), default=0)
        return sum(file.size for file in self.files[:at]) + sum(file.bytes_done() for file in self.files[at : at + 1])


@dataclass(frozen=True)
class Origin:
    name: str
    parts: Sequence[Part]
    files: Sequence[InputFile] = ()
    digest: str | None = None
    """Identifies generated content. With neither this nor files, the content is known only by reading it."""
    rows: int | None = None
    """The number of rows, where it is known before they are read."""

    @classmethod
    def in_memory(cls, name: str, records: Records, *, digest: str | None = None, rows: int | None = None) -> Origin:
        return cls(name, [Part(name, records)], digest=digest, rows=rows)


def joined_exports(parts: Sequence[Part], fields: Fields) -> list[tuple[int, Part]]:
    """Number the parts. Files that begin with the same task, as doccano saves one for each annotator, become one."""

    def first_task(number: int) -> object:
        if len(parts) > 1 and ".jsonl" in parts[number].name:
            with suppress(DataError):
                for _, _, record in decoded(parts[number].records(fields), fields):
                    return task_of(record, fields) or number
        return number

    numbered = []
    for _, numbers in groupby(range(len(parts)), first_task):
        first, *others = numbers
        own = parts[first : first + 1 + len(others)]
        name, files = f"{own[0].name} and {len(others)} more", [file for part in own for file in part.files]
        numbered.append((first, Part(name, partial(_records_of, own), files) if others else own[0]))
    return numbered


def _records_of(parts: Sequence[Part], fields: Fields) -> Iterator[Record]:
    for part in parts:
        for place, title, record in decoded(part.records(fields), fields):
            yield f"{place} of {part.name}", title, record
