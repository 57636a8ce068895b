"""Records from JSON and JSON Lines, one paragraph or row at a time however large the file or its articles."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import msgspec

from ..errors import DataError
from . import json_cursor, limits
from .json_cursor import DECODER, Cursor, Mark, invalid, limit_exceeded
from .records import UNREAD, Malformed, RawRecords, Record, Vocabulary, from_pairs, inside, repeats
from .streams import Content

_JSON_START = re.compile(r"""\s*(?:\{\s*(?:["'}]|$)|\[\s*(?:[\[\]{"]|null|$))""")
_LISTS = ("data", "paragraphs")
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def is_json(head: str) -> bool:
    return _JSON_START.match(head) is not None


def json_records(file: Content, head: str, fields: Vocabulary) -> Iterator[Record]:
    if _is_lines(head):
        yield from _lines(file)
        return
    with ExitStack() as stack:
        yield from _Document(lambda: Cursor(stack.enter_context(file.text()), file.name, Mark()), fields).records()


def _is_lines(head: str) -> bool:
    """Whether one of the first two lines is a whole object, and the first does not open a longer one."""
    lines = [line.strip() for line in head.lstrip().split("\n", 50)[:50] if line.strip()][:2]
    if len(lines) < 2 or lines[0][0] != "{" or lines[0][-1] in "[{:,":
        return False
    for line in lines:
        with suppress(ValueError, RecursionError):
            return isinstance(DECODER.decode(line), dict)
    return False


def _lines(file: Content) -> Iterator[Record]:
    first = 1
    with file.text(newline="\n") as opened:
        while text := opened.read(json_cursor.BLOCK_CHARACTERS // 4):
            text += opened.readline(limits.MAX_RECORD_CHARACTERS + 1)
            yield "", "", _Lines(file.name, text, first)
            first += text.count("\n")


@dataclass(frozen=True)
class _Lines(RawRecords):
    """Whole lines of JSON Lines, of which the first has the number `first`."""

    name: str
    text: str
    first: int

    @property
    def size(self) -> int:
        return len(self.text) // self.ROW_REPEATS

    def json_texts(self) -> list[str]:
        return self.text.strip().split("\n") if len(self.text) <= limits.MAX_RECORD_CHARACTERS else []

    def records(self, place: str, title: str, fields: Vocabulary) -> Iterator[Record]:
        only_ids = True
        record: Any
        for number, line in enumerate(self.text.split("\n"), self.first):
            if len(line) >= limits.MAX_RECORD_CHARACTERS:
                raise DataError(f"{self.name}: line {number}: {limits.too_long()}")
            # Files that were joined end to end have a byte order mark at each joint.
            if text := line.strip().removeprefix("\ufeff"):
                try:
                    record = _token_ids(text) if only_ids else None
                    if record is None:
                        record, only_ids = DECODER.decode(text), False
                except json.JSONDecodeError as error:
                    record = Malformed(invalid(error.msg, text[error.pos : error.pos + 20]), {UNREAD: text})
                except (RecursionError, ValueError) as error:
                    record = Malformed(limit_exceeded(error), {UNREAD: text})
                yield f"line {number}", "", record


@dataclass(frozen=True)
class _Element(RawRecords):
    """One object of a list in a document: an article, a paragraph or a row."""

    name: str
    text: str
    start: Mark
    depth: int

    @property
    def size(self) -> int:
        return len(self.text)

    def json_texts(self) -> list[str]:
        return [self.text]

    def records(self, place: str, title: str, fields: Vocabulary) -> Iterator[Record]:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            if not any(fields.field_of(key) in _LISTS for key in _MEMBERS.decode(self.text)):
                return iter([(place, title, DECODER.decode(self.text))])
        document = _Document(lambda: Cursor(io.StringIO(self.text, ""), self.name, self.start), fields)
        return document.value(place, title, self.depth)


def _token_ids(line: str) -> dict[str, Any] | None:
    """Parse a line that has no text values, three times as fast. Counting quotes rules out a repeated key."""
    with suppress(ValueError, msgspec.DecodeError):
        record = msgspec.json.decode(line)
        if isinstance(record, dict) and line.count('"') == 2 * len(record):
            return record
    return None


class _Document:
    """Walks one JSON text down to its records. `new_cursor` opens the text again, for looking ahead."""

    def __init__(self, new_cursor: Callable[[], Cursor], fields: Vocabulary) -> None:
        self._new_cursor, self.fields = new_cursor, fields
        self.cursor = self._new_cursor()
        self.lookahead: Cursor | None = None

    def records(self) -> Iterator[Record]:
        cursor = self.cursor
        if cursor.peek() == "{":
            yield from self._first_object()
        else:
            yield from self.value("", "", depth=0)
        number = 1
        while opening := cursor.peek():
            if opening not in "[{":
                raise cursor.error("there is other text after the JSON; remove it")
            number += 1
            yield from self.value(f"value {number}", "", depth=0)

    def _first_object(self) -> Iterator[Record]:
        """Besides documents, pandas writes tables as one object: by column, by row label, or with `columns` apart."""
        ahead = self._new_cursor()
        starts: dict[str, tuple[str, int]] = {}
        header = repeated = None
        for key in ahead.members():
            field, opening = self.fields.field_of(key), ahead.peek()
            if field in _LISTS and opening == "[":
                return self._object("", "", depth=0) if header is None else self._by_header(header)
            if field and key in starts:
                repeated = key
            if key == "columns" and opening == "[":
                header = ahead.value()
            elif not starts and opening == "{" and field is None:
                first = ahead.position
                if self._is_record(ahead):
                    return self._by_label()
                starts[key] = opening, first
            else:
                starts[key] = opening, ahead.position
                ahead.skip()
        found = {self.fields.field_of(key) for key in starts}
        texts = {self.fields.field_of(key) for key in starts if starts[key][0] not in "[{"}
        if self.fields.required and set(self.fields.required) <= found - texts and not self._has_object_lists(starts):
            if repeated:
                raise Malformed(repeats(repeated))
            self.cursor.skip_to(ahead.position)
            return self._by_column({key: starts[key] for key in self.fields.wanted(starts) if starts[key][0] in "[{"})
        return self._object("", "", depth=0)

    def _has_object_lists(self, starts: dict[str, tuple[str, int]]) -> bool:
        """Whether the object is one record, such as a conversation with its turns, and not columns of text."""
        lists = (at for key, (opening, at) in starts.items() if opening == "[" and self.fields.field_of(key))
        return self.fields.all_text and any(isinstance(next(self._column(at), (0, ""))[1], dict) for at in lists)

    def _is_record(self, ahead: Cursor) -> bool:
        seen = set()
        for key in ahead.members():
            ahead.value()
            seen.add(self.fields.field_of(key))
        return not seen.isdisjoint(self.fields.leaves[:1])

    def value(self, place: str, title: str, depth: int) -> Iterator[Record]:
        if depth > limits.MAX_NESTING:
            raise self.cursor.error(f"records are nested more than {limits.MAX_NESTING} deep")
        opening = self.cursor.peek()
        if opening == "[":
            return self._list(place, title, depth)
        return self._object(place, title, depth) if opening == "{" else iter([(place, title, self.cursor.value())])

    def _list(self, place: str, title: str, depth: int) -> Iterator[Record]:
        """Pass each object on as an undecoded chunk, if it is short and strict JSON.

        Any other element may be a huge article, so it is read member by member. Once an element has turned out to be
        a paragraph or a row, the rest are decoded whole, which is faster.
        """
        cursor, whole, chunk = self.cursor, not self.fields.nests, None
        for number in cursor.items():
            here = f"{place}[{number}]"
            if self.fields.nests and cursor.peek() == "{" and (passed := cursor.undecoded()):
                yield here, title, (chunk := _Element(cursor.name, *passed, depth + 1))
                continue
            if chunk and not whole:
                whole = any(self._is_leaf(record, place) for record in chunk.records(place, title, self.fields))
            chunk = None
            if whole:
                yield here, title, cursor.value()
                continue
            for record in self.value(here, title, depth + 1):
                whole |= self._is_leaf(record, here)
                yield record

    def _is_leaf(self, record: Record, place: str) -> bool:
        keys = record[2] if record[0] == place and isinstance(record[2], dict) else ()
        return any(self.fields.field_of(key) not in (None, "id", "title", *_LISTS) for key in keys)

    def _object(self, place: str, title: str, depth: int) -> Iterator[Record]:
        """Stream the records in an object's `data` or `paragraphs`. With neither, the object is itself a record."""
        cursor, held = self.cursor, list[tuple[str, Any]]()
        streamed, passed_over = set[str](), set[str]()
        start, own_title, is_leaf = cursor.position, None, False
        for key in cursor.members():
            field = self.fields.field_of(key)
            if field in _LISTS and cursor.peek() == "[" and not is_leaf:
                if own_title is None and field == "paragraphs":
                    own_title = self._later_title()
                yield from self.value(inside(place, key), own_title or title, depth + 1)
                streamed.add(key)
                continue
            if field in _LISTS:
                passed_over.add(key)
            if streamed:
                if field in self.fields.leaves[1:]:
                    yield place, title, Malformed(f"{key!r} follows a list of records; rename one of the two")
                cursor.skip()
            else:
                held.append((key, cursor.value()))
                is_leaf |= field in self.fields.leaves
                if field == "title":
                    own_title = _title(held[-1][1])
                if cursor.position - start > limits.MAX_RECORD_CHARACTERS:
                    raise cursor.error(self.fields.missing("data", dict(held)))
        if not streamed:
            yield place, title, from_pairs(held)
        # Two lists under one key have both been read, but a single record beside a list has not.
        for key in sorted(streamed & passed_over):
            yield place, title, Malformed(repeats(key))

    def _later_title(self) -> str:
        """A title that follows its paragraphs, as when keys are sorted. A second cursor runs ahead to find it."""
        lookahead = self.lookahead = self.lookahead or self._new_cursor()
        if lookahead.position > self.cursor.position:
            return ""
        lookahead.skip_to(self.cursor.position)
        lookahead.skip()
        for key in lookahead.later_members():
            if self.fields.field_of(key) == "title":
                return _title(lookahead.value())
            lookahead.skip()
        return ""

    def _by_label(self) -> Iterator[Record]:
        """pandas' `orient="index"`: an object of rows."""
        for label in self.cursor.members():
            yield f"row {label[:40]!r}", "", self.cursor.value()

    def _by_header(self, header: list[Any]) -> Iterator[Record]:
        """pandas' `orient="split"`: the names under `columns`, and a list of rows under `data`."""
        for key in self.cursor.members():
            if self.fields.field_of(key) not in _LISTS or self.cursor.peek() != "[":
                self.cursor.skip()
                continue
            for number in self.cursor.items():
                row = self.cursor.value()
                if isinstance(row, list) and len(row) == len(header):
                    row = from_pairs(list(zip(map(str, header), row, strict=True)))
                yield f"{key}[{number}]", "", row

    def _by_column(self, starts: dict[str, tuple[str, int]]) -> Iterator[Record]:
        """pandas' `orient="columns"`, or a dict of lists. One cursor for each column keeps memory flat."""
        if len(starts) > limits.MAX_JSON_COLUMNS:
            starts = {key: start for key, start in starts.items() if self.fields.field_of(key)}
        columns = [self._column(position) for _, position in list(starts.values())[: limits.MAX_JSON_COLUMNS]]
        for number, cells in enumerate(zip_longest(*columns)):
            if None in cells or len({label for label, _ in cells}) > 1:
                raise self.cursor.error(f"the columns do not have the same rows, from row {number}; save it again")
            yield f"row {number}", "", {key: value for key, (_, value) in zip(starts, cells, strict=False)}

    def _column(self, position: int) -> Iterator[tuple[object, Any]]:
        cursor = self._new_cursor()
        cursor.skip_to(position)
        for label in cursor.items() if cursor.peek() == "[" else cursor.members():
            yield label, cursor.value()


def _title(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value or isinstance(value, dict | list) else str(value)
