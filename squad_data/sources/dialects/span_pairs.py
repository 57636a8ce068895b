"""Offsets given as `(start, end)`, as SubjQA and many spreadsheets have them, and answers as `(start, text)`."""

from __future__ import annotations

from typing import Any

from ..answers import AnswerReader, answer_field
from ..values import listed, offset_of, parse_cell
from .contract import Dialect


def _translate(found: dict[str, Any], reader: AnswerReader) -> None:
    field = answer_field(found)
    value = found.get(field)
    items = [] if isinstance(value, str) and not value else listed(value)
    if items and None not in (pairs := [_pair(item) for item in items]):
        found[field] = pairs
        return
    # A lone pair could also be two answers, one of them a number.
    if (pair := _pair(items)) and str(found.get("context")).startswith(pair["text"], pair["answer_start"]):
        found[field] = [pair]
        return
    if "answer_start" in found and field in found:
        found["answer_start"] = _starts(found["answer_start"], len(items))
    if isinstance(value, dict):
        found[field] = _object(value, reader)
    elif items and isinstance(items[0], dict):
        found[field] = [_object(item, reader) if isinstance(item, dict) else item for item in items]


def _pair(item: Any) -> dict[str, Any] | None:
    match listed(item):
        case [int(start), str(text)] | [str(text), int(start)]:
            return {"text": text, "answer_start": start}
    return None


def _object(item: dict[str, Any], reader: AnswerReader) -> dict[str, Any]:
    answer = reader.fields.of_answer(item)
    given = answer.get("answer_start")
    starts = _starts(given, len(listed(answer.get("answer_text"))))
    return item if starts is given else answer | {"answer_start": starts}


def _starts(given: Any, texts: int) -> Any:
    """Keep the first of each pair. Two numbers beside two texts are two starts, and not a pair."""
    if type(given) is int:
        return given
    is_cell = isinstance(given, str) and given.lstrip().startswith(("(", "[", "array("))
    values = listed(parse_cell(given) if is_cell else given)
    if values and all(len(listed(value)) == 2 for value in values):
        return [listed(value)[0] for value in values]
    if len(values) == 2 and texts < 2:
        start, end = map(offset_of, values)
        # An empty range marks nothing.
        return given if end < start else start if end > start or texts else None
    return values if is_cell else given


DIALECT = Dialect({}, translate=_translate)
