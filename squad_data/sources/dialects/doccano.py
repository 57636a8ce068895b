"""Read the JSON Lines that the annotation tool doccano exports.

Its spans are `[start, end, label]`, or objects in a project that has relations. Releases 1.3 to 1.6 have the text in
`data`. Each member of a project gets a file with every document in it, marked or not.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ..answers import AnswerReader
from ..fields import Fields
from ..values import listed, plain
from .contract import Dialect, rows_of
from .marks import Mark, names_answers, read_beside_own

_CONTROLS = ("label", "entities", "labels")
_OWN_KEYS = {"Comments", "relations", "cats"}


def _has_keys(keys: Collection[Any]) -> bool:
    return "id" in keys and ("text" in keys or "data" in keys) and any(control in keys for control in _CONTROLS)


def _task_of(record: Mapping[str, Any], fields: Fields) -> str | None:
    return str(fields.of(record)) if _has_keys(record) and _marks(record) is not None else None


def _read(record: Mapping[str, Any], found: dict[str, Any], reader: AnswerReader) -> None:
    rows, text = rows_of(record), plain(record.get("text", record.get("data")))
    reader.notes["same_task"] += len(rows) - 1
    # The offsets count in `text`, so they say nothing about another context.
    if _marks(record) is None or not isinstance(text, str) or plain(found.get("context", text)) != text:
        return
    annotations, control = [_marks(row) or [] for row in rows], _control(record)
    # Other data has named entities in this shape too, and early releases of doccano add no key of their own.
    labels = (mark.label for marks in annotations for mark in marks)
    is_named = any(names_answers(name, reader.fields) for name in (control, *labels))
    is_bare = {"context", "answers", "answer_text"}.isdisjoint(found)
    if is_named or is_bare or not _OWN_KEYS.isdisjoint(record):
        for row, marks in zip(rows, annotations, strict=True):
            marks += [Mark("choice", "cats", {"text": str(category)}) for category in listed(row.get("cats"))]
        found.setdefault("text", text)
        read_beside_own(found, annotations, [control], reader)


def _control(record: Mapping[str, Any]) -> str:
    return next(control for control in _CONTROLS if control in record)


def _marks(record: Mapping[str, Any]) -> list[Mark] | None:
    """Give None unless the labels are a list of spans."""
    if not isinstance(spans := plain(record[control := _control(record)]), list):
        return None
    marks = [mark for span in spans if (mark := _mark(control, span))]
    return marks if len(marks) == len(spans) else None


def _mark(control: str, span: Any) -> Mark | None:
    if isinstance(span, Mapping):
        span = [span.get(key) for key in ("start_offset", "end_offset", "label")]
    match listed(span):
        case [int(start), int(end), str(label)]:
            return Mark("span", control, {"start": start, "end": end}, label)
    return None


DIALECT = Dialect({}, has_keys=_has_keys, read=_read, task=_task_of)
