"""Which of a record's keys hold our fields. Letter case, spaces and punctuation in a key do not count."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bridge.arguments import check_fields
from bridge.errors import argument
from bridge.reading.records import Malformed, WithRepeatedKeys, lookup

from .values import opened, plain_key

Names = Mapping[str, tuple[str, ...]]
"""Each field with its spellings, as `plain_key` gives them. The first wins where a record has several."""

_RECORD_NAMES: Names = {
    "context": ("context", "passage", "paragraph", "contexttext", "document"),
    "question": ("question", "questiontext", "query", "querytext"),
    "id": ("id", "questionid", "qid", "qasid", "qaid", "uid", "queryid"),
    "title": ("title",),
    "answers": ("answers",),
    "answer_text": ("answertext", "answerstext", "answertexts", "answer"),
    "answer_start": ("answerstart", "answersanswerstart", "answerstarts", "answersstart", "startposition", "start"),
    "is_impossible": ("isimpossible", "impossible", "unanswerable", "noanswer"),
    "qas": ("qas", "questions"),
    "paragraphs": ("paragraphs",),
    "data": ("data",),
    "text": ("text",),
}
_ANSWER_NAMES: Names = {
    "answer_text": ("text", "answertext", "answer", "texts"),
    "answer_start": ("answerstart", "start", "answerstarts", "startposition", "offset"),
    "end": ("end", "answerend"),
}
USER_FIELDS = tuple(field for field in _RECORD_NAMES if field != "text")
_QUESTION_FIELDS = {*USER_FIELDS} - {"qas", "paragraphs", "data"}
_ABSENT = object()


@dataclass(frozen=True)
class Naming:
    """What one tool calls things."""

    names: Names
    """The tool's own fields in a record, and its spellings of ours."""
    answer_names: Names | None = None
    """The same, inside an answer."""
    header: frozenset[str] = frozenset({"context", "question"})
    """The fields that show a line to be the header of the tool's tables."""
    bookkeeping: Collection[str] = ()
    """The fields that only show which tool wrote a table, so that two columns for one of them are no error."""
    has_keys: Callable[[Collection[Any]], bool] = lambda _keys: False
    """Whether a record with these keys may be the tool's, for a tool whose keys are too common or varied to name."""


class _Dotted(str):
    """A chosen name such as `meta.question`, which reads a field inside another."""


class Fields:
    """Renames records' keys to our fields, with the user's chosen columns in place of the usual names."""

    # These make it a `Vocabulary` for bridge's file readers.
    required: tuple[str, ...] = ("context", "question")
    leaves: tuple[str, ...] = ("context", "question", "qas")
    nests = True
    all_text = False
    keeps_rows = False

    def __init__(self, columns: Mapping[str, str], tools: Sequence[Naming]) -> None:
        check_fields(columns, USER_FIELDS)
        self.columns = dict(columns)
        self.unseen = {field for field, name in columns.items() if name}
        """The chosen columns that no record has had so far. An empty name switches a field off."""
        self.unread: list[str] = []
        """The columns that `wanted` left out."""
        self._names = _joined(_RECORD_NAMES, *(tool.names for tool in tools))
        self._answer_names = _joined(_ANSWER_NAMES, *(tool.answer_names or {} for tool in tools))
        self._headers = {frozenset({"context", "qas"}), *(tool.header for tool in tools)}
        self._bookkeeping = {field for tool in tools for field in tool.bookkeeping}
        self._tools = tools
        # Records of one file have few distinct sets of keys.
        self.keys = lru_cache(1024)(self._match)

    def of(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        return self._renamed(record, self.keys(tuple(record)))

    def of_answer(self, answer: Mapping[Any, Any]) -> dict[str, Any]:
        return self._renamed(answer, self.keys(tuple(answer), True))

    def field_of(self, key: str) -> str | None:
        return next(iter(self.keys((key,))), None)

    def wanted(self, keys: Iterable[str]) -> list[str]:
        """The columns of a table that are worth reading; all of them if a message will have to list them."""
        every = list(keys)
        if any(tool.has_keys(every) for tool in self._tools):
            return every
        known = [key for key in every if self.field_of(key)]
        if self.keeps_rows or not self.is_header(known):
            return every
        self.unread += [key for key in every if key not in known]
        return known

    def column_notes(self, keys: tuple[Any, ...]) -> list[str]:
        """Give the notes that say which of a question's keys are read under another name, and which are not used."""
        found = self.keys(keys)
        read = {key: field for field, key in found.items() if field in _QUESTION_FIELDS}
        if _text_is_answer(found):
            read[found["text"]] = "answer_text"
        elif {"answers", "answer_text"}.isdisjoint(found):
            read.pop(found.get("answer_start"), None)
        used = {*read, *(key.partition(".")[0] for key in read if type(key) is _Dotted)}
        return [f"unused:{key}" for key in keys if key not in used] + [
            f"read_as:{key} as {field}"
            for key, field in read.items()
            if field not in self.columns and plain_key(key) not in (plain_key(field), "answer")
        ]

    def is_header(self, keys: Iterable[str]) -> bool:
        found = {field for key in keys for field in self.keys((key,))}
        return any(header <= found for header in self._headers)

    def missing(self, field: str, keys: Iterable[object]) -> str:
        names = ", ".join(str(key)[:40] for key in list(keys)[:20]) or "no fields"
        if field in self.columns:
            return f"{argument('columns', {field: self.columns[field]})} matches nothing among: {names}"
        return f"no {field} among: {names}; if it has another name, pass {argument('columns', {field: 'NAME'})}"

    def _match(self, keys: tuple[Any, ...], in_answer: bool = False) -> dict[str, Any]:
        """Give the key that holds each field. A column that the user named for one field is used for no other."""
        spellings: dict[str, list[Any]] = {}
        for key in keys:
            spellings.setdefault(plain_key(key), []).append(key)
        table = self._answer_names if in_answer else self._names
        taken = {plain_key(name) for field, name in self.columns.items() if field in table}
        found = {}
        for field, usual in table.items():
            chosen = self.columns.get(field)
            names = [name for name in usual if name not in taken]
            if chosen is not None:
                names = [plain_key(chosen), *(names if in_answer else ())]
            if name := next((name for name in names if name in spellings), None):
                if name != usual[0] and chosen is None and not in_answer and field in USER_FIELDS:
                    _only([spellings[other][0] for other in names if other in spellings], field, field)
                keys_found = spellings[name][:1] if field in self._bookkeeping else spellings[name]
                found[field] = _only(keys_found, chosen or field, field)
                if name in taken:
                    self.unseen.discard(field)
            if chosen and plain_key(chosen) not in spellings and any(chosen.startswith(f"{key}.") for key in keys):
                found[field] = _Dotted(chosen)
        # A column called `document` or `paragraph` often holds a name or a number, with the context in `text`.
        is_in_doubt = "context" not in self.columns and plain_key(found.get("context", "context")) != "context"
        is_answer = _text_is_answer(found) and plain_key(found["answer_start"]) != "start"
        if is_in_doubt and "text" in found and not is_answer:
            _only([found["context"], found["text"]], "context", "context")
        # The column that the user points at is the answer, whatever else is called one.
        if "answer_text" in self.columns and "answers" not in self.columns and "answer_text" in found:
            found.pop("answers", None)
        return found

    def _renamed(self, record: Mapping[Any, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(record, WithRepeatedKeys):
            record.refuse(among=keys.values())
        found = {}
        for field, key in keys.items():
            if type(key) is not _Dotted:
                found[field] = record[key]
            elif (value := _nested(record, key)) is not _ABSENT:
                found[field] = value
                # An empty list does not show that the inner name is spelled right.
                if not isinstance(value, list) or value:
                    self.unseen.discard(field)
        return found


def _text_is_answer(found: Collection[str]) -> bool:
    return "text" in found and "answer_start" in found and "answer_text" not in found and "answers" not in found


def _joined(*tables: Names) -> Names:
    joined: dict[str, tuple[str, ...]] = {}
    for table in tables:
        joined |= {field: joined.get(field, ()) + names for field, names in table.items()}
    return joined


def _nested(record: Mapping[Any, Any], name: str) -> Any:
    """The value under a dotted name. The outer field may be a table's cell, and a list gives each item's value."""
    if (value := lookup(record, name, _ABSENT)) is not _ABSENT:
        return value
    outer, _, inner = name.partition(".")
    held = opened(record.get(outer)) if inner else None
    if isinstance(held, Mapping):
        return _nested(held, inner)
    if not isinstance(held, list):
        return _ABSENT
    values = [_nested(item, inner) if isinstance(item, Mapping) else _ABSENT for item in held]
    is_absent = bool(values) and all(value is _ABSENT for value in values)
    return _ABSENT if is_absent else [None if value is _ABSENT else value for value in values]


def _only(keys: list[Any], exact: str, field: str) -> Any:
    """Of several keys that are spelled alike, give the one that is spelled exactly."""
    if len(keys) == 1:
        return keys[0]
    if keys.count(exact) == 1:
        return exact
    can_choose = field in USER_FIELDS and keys[0] != keys[1]
    advice = f"choose with {argument('columns', {field: 'NAME'})}" if can_choose else "rename or remove one"
    raise Malformed(f"both {keys[0]!r} and {keys[1]!r} could be the {field}; {advice}")
