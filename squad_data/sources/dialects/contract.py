"""What a dialect is: the names that one tool uses, and the steps that undo its habits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bridge.reading.records import Record

from ...examples import Examples
from ..answers import AnswerReader
from ..fields import Fields, Naming


class Joined(dict[str, Any]):
    """A record that stands for several rows. It keeps them, so that `predict` can write each one back."""

    def __init__(self, record: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(record)
        self.rows = rows


def rows_of(record: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    return record.rows if isinstance(record, Joined) else [record]


@dataclass(frozen=True, kw_only=True)
class Dialect(Naming):
    """One tool's rules. They keep no state, so a file may be read in pieces. Their notes go in `notes.NOTES`."""

    read: Callable[[Mapping[str, Any], dict[str, Any], AnswerReader], None] = lambda _record, _found, _reader: None
    """As `translate`, but it comes first, also gets the record itself, and is called only where `has_keys` holds."""
    translate: Callable[[dict[str, Any], AnswerReader], None] = lambda _found, _reader: None
    """Rewrites a record's fields in place as plain ones, and leaves other tools' records alone. Answers that it reads
    itself go under `ANSWERS_READ`. It is not called for a row of single values that has no dialect's fields."""
    task: Callable[[Mapping[str, Any], Fields], str | None] = lambda _record, _fields: None
    """For a tool that saves a record for each annotator, what the records of one task have in common. Those come to
    the other steps as one `Joined`."""
    regroup: Callable[[Iterator[Record], Fields], Iterator[Record]] = lambda records, _fields: records
    """Rewrites whole records, and leaves out those that are no question."""
    mend: Callable[[Examples], Mapping[str, int]] = lambda _examples: {}
    """Mends a shard in place, for faults that remain after users convert the tool's files to SQuAD. Gives its notes."""
