"""The two levels inside a source: `Origin` and `Part`.

An origin is one thing that the user named, such as a folder or a DataFrame. A part is records of it that are read
together, usually one file's.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain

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
    is_held: bool = False
    """Whether the caller holds all its text in memory, so that keeping its questions costs little more."""

    @classmethod
    def in_memory(cls, name: str, records: Records, *, digest: str | None = None, rows: int | None = None) -> Origin:
        return cls(name, [Part(name, records)], digest=digest, rows=rows)

    @classmethod
    def held(cls, name: str, records: Records) -> Origin:
        return cls(name, [Part(name, records)], is_held=True)


def joined_exports(parts: Sequence[Part], fields: Fields) -> list[tuple[int, Part]]:
    """Number the parts. Files of mostly the same tasks, as when each annotator has their own, become one.

    A few shared tasks are not enough: joined to a marked file, an unmarked test file would be read as unanswerable.
    """
    leaders, first_with, sizes = list(range(len(parts))), dict[int, int](), dict[int, int]()
    for number, part in enumerate(parts):
        if len(parts) > 1 and ".jsonl" in part.name:
            sizes[number] = len(tasks := set(_tasks_in(part, fields)))
            shared = Counter(first_with.setdefault(task, number) for task in tasks)
            alike = (other for other, count in shared.items() if 2 * count >= min(len(tasks), sizes[other]))
            met = {number, *(leaders[other] for other in alike)}
            if len(met) > 1:
                leaders = [min(met) if leader in met else leader for leader in leaders]
    groups: dict[int, list[Part]] = {}
    for leader, part in zip(leaders, parts, strict=True):
        groups.setdefault(leader, []).append(part)
    return [(number, _joined(own) if own[1:] else own[0]) for number, own in groups.items()]


def _tasks_in(part: Part, fields: Fields) -> Iterator[int]:
    """Hash each task. Other data is read no further than its first record, and faults are left for the main reading."""
    with suppress(DataError):
        tasks = (task_of(record, fields) for _, _, record in decoded(part.records(fields), fields))
        if first := next(tasks, None):
            yield from map(hash, filter(None, chain([first], tasks)))


def _joined(parts: Sequence[Part]) -> Part:
    files = [file for part in parts for file in part.files]
    return Part(f"{parts[0].name} and {len(parts) - 1} more", partial(_records_of, parts), files)


def _records_of(parts: Sequence[Part], fields: Fields) -> Iterator[Record]:
    for part in parts:
        for place, title, record in decoded(part.records(fields), fields):
            yield f"{place} of {part.name}", title, record
