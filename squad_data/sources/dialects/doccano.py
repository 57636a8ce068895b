"""Read the JSON Lines that the annotation tool doccano exports.

Its spans are `[start, end, label]`, or objects in a project that has relations.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ..answers import AnswerReader
from ..values import listed, plain
from .contract import Dialect
from .marks import Mark, names_answers, read_beside_own

_CONTROLS = ("label", "entities", "labels")
_OWN_KEYS = {"Comments", "relations", "cats"}


def _has_keys(keys: Collection[Any]) -> bool:
    return "id" in keys and "text" in keys and any(control in keys for control in _CONTROLS)


def _read(record: Mapping[str, Any], found: dict[str, Any], reader: AnswerReader) -> None:
    control = next(control for control in _CONTROLS if control in record)
    if not isinstance(spans := plain(record[control]), list):
        return
    marks = [mark for span in spans if (mark := _mark(control, span))]
    # The offsets count in `text`, so they say nothing about another context.
    if len(marks) < len(spans) or plain(found.get("context", record["text"])) != plain(record["text"]):
        return
    # Other data has named entities in this shape too, and early releases of doccano add no key of their own.
    is_named = any(names_answers(name, reader.fields) for name in (control, *(mark.label for mark in marks)))
    is_bare = {"context", "answers", "answer_text"}.isdisjoint(found)
    if is_named or is_bare or not _OWN_KEYS.isdisjoint(record):
        marks += [Mark("choice", "cats", {"text": str(category)}) for category in listed(record.get("cats"))]
        read_beside_own(found, [marks], [control], reader)


def _mark(control: str, span: Any) -> Mark | None:
    if isinstance(span, Mapping):
        span = [span.get(key) for key in ("start_offset", "end_offset", "label")]
    match listed(span):
        case [int(start), int(end), str(label)]:
            return Mark("span", control, {"start": start, "end": end}, label)
    return None


DIALECT = Dialect({}, has_keys=_has_keys, read=_read)
