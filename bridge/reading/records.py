"""The contract of every file reader: it is given the caller's `Vocabulary`, and yields `Record`s."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

Record: TypeAlias = tuple[str, str, Any]
"""Its place in the part, the title of its article, and its value: a mapping, or the `Malformed` that stands for one."""
UNREAD = "unread"
"""The column in which a record that has no fields is written back."""


class Vocabulary(Protocol):
    """The fields that a caller looks for. They show a reader where a header stands and where a record begins."""

    required: tuple[str, ...]
    """The fields that every record has."""
    leaves: tuple[str, ...]
    """The fields that mark an object as a record. Any but the first is an error after a list of records."""
    nests: bool
    """Whether a list under `data` may hold further lists of records, under `data` or `paragraphs`."""
    all_text: bool
    """Whether every cell of a table is text. Otherwise an empty cell is None, and a workbook's numbers are numbers."""
    keeps_rows: bool
    """Whether the caller will write the rows back, and so needs a table's records to be `TableRow`s."""

    @property
    def keys(self) -> Callable[[tuple[Any, ...]], object]:
        """A function that raises `Malformed` if two of a header's names could be the same field."""

    def field_of(self, key: str) -> str | None:
        """The field that a key or a column holds, if any."""

    def is_header(self, keys: Iterable[str]) -> bool:
        """Whether these names are enough to make a record."""

    def wanted(self, keys: Iterable[str]) -> list[str]:
        """The columns that are worth reading."""

    def missing(self, field: str, keys: Iterable[object]) -> str:
        """The message for a field that none of these keys holds."""


class RawRecords(ABC):
    """A chunk of records, cut from a file but not yet decoded. It takes the place of a record's value, and pickles."""

    ROW_REPEATS = 4
    """About how often flat rows repeat a text."""

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many characters of distinct text it holds."""

    @abstractmethod
    def records(self, place: str, title: str, fields: Vocabulary) -> Iterator[Record]:
        """Decode the chunk that came with this place and title. Its records may hold smaller chunks."""

    def json_texts(self) -> list[str]:
        """Give the text of each JSON value, if it holds such, for a caller that can decode them more quickly."""
        return []


def decoded(records: Iterable[Record], fields: Vocabulary) -> Iterator[Record]:
    """Give the records with every chunk decoded."""
    for place, title, value in records:
        if isinstance(value, RawRecords):
            yield from decoded(value.records(place, title, fields), fields)
        else:
            yield place, title, value


class Malformed(Exception):
    """One record cannot be read, though the next may be. The message has the cause; the catcher adds the place."""

    def __init__(self, cause: str, *rows: Mapping[str, Any]) -> None:
        super().__init__(cause)
        self.rows = rows
        """What the file held there, for a caller that writes the rows back."""


class WithRepeatedKeys(dict[Any, Any]):
    """A JSON object in which some keys had several values. It holds the last of each; using one is an error."""

    repeated: list[Any]

    def refuse(self, among: Iterable[Any]) -> None:
        for key in among:
            if key in self.repeated:
                raise Malformed(repeats(key))


class OwnRow(dict[str, Any]):
    """All that a row held, for writing it back: a workbook's cells as they are shown, and columns that have no name."""

    separator = ","
    is_skipped = False


class TableRow(dict[str, Any]):
    """A table's record, which also knows its whole row."""

    stored: OwnRow


def own_columns(record: Mapping[Any, Any]) -> OwnRow:
    if isinstance(record, TableRow | OwnRow):
        return record.stored if isinstance(record, TableRow) else record
    return OwnRow({str(key): value for key, value in record.items()})


def repeats(key: object) -> str:
    return f"one object has the key {shown(key)} twice; join the two or remove one"


def from_pairs(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """`dict(pairs)`, but a `WithRepeatedKeys` if a key repeats."""
    found = dict(pairs)
    if len(found) == len(pairs):
        return found
    marked = WithRepeatedKeys(found)
    marked.repeated = list(dict.fromkeys(key for key, value in pairs if value != found[key]))
    return marked


def object_of(value: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Malformed(f"{what} is {shown(value)}, not an object")
    if isinstance(value, WithRepeatedKeys):
        value.refuse(among=value.repeated)
    return value


def lookup(record: Any, name: str, default: Any = None) -> Any:
    """The value under a name, which may be a dotted path such as `meta.question`. A key that has a dot in it wins."""
    if not isinstance(record, Mapping):
        return default
    steps = name.split(".")
    for count in range(len(steps), 0, -1):
        if (key := ".".join(steps[:count])) in record:
            if isinstance(record, WithRepeatedKeys):
                record.refuse(among=[key])
            return record[key] if key == name else lookup(record[key], ".".join(steps[count:]), default)
    return default


def numbered(rows: Iterable[Any]) -> Iterator[Record]:
    return ((f"row {number}", "", row) for number, row in enumerate(rows))


def inside(place: str, key: str) -> str:
    """The place of a record's member, as in `data[3].paragraphs` or `line 7, qas`."""
    return f"{place}{'.' if place.endswith(']') else ', '}{key}" if place else key


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    if isinstance(value, dict | list | tuple):
        return "an object" if isinstance(value, dict) else "a list"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
