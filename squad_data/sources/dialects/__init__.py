"""The habits of annotation tools and data set families, one file for each. `contract.Dialect` says what one is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from bridge.reading.records import Malformed, Record

from ..answers import ANSWERS_READ, AnswerReader, answer_field
from ..fields import Fields
from ..values import opened, plain
from . import argilla, doccano, drop, haystack, label_studio, mrqa, natural_questions, prodigy, span_pairs
from .contract import Dialect, Joined

DIALECTS = tuple(
    module.DIALECT
    for module in (prodigy, doccano, argilla, natural_questions, span_pairs, label_studio, mrqa, drop, haystack)
)
"""In the order in which they see a record."""

_OWN_FIELDS = {field for dialect in DIALECTS for field in dialect.names} - {"text", "answer_start"}


def fields_for(columns: Mapping[str, str]) -> Fields:
    """The names that a reader knows: the usual ones, every dialect's, and the user's `columns`."""
    return Fields(columns, DIALECTS)


def task_of(record: Any, fields: Fields) -> str | None:
    """Tell which task a record belongs to, if it is from a tool that may save several records for one."""
    if isinstance(record, Mapping):
        with suppress(Malformed):
            return next(filter(None, (dialect.task(record, fields) for dialect in DIALECTS)), None)
    return None


def by_task(records: Iterator[Record], fields: Fields) -> Iterator[Record]:
    """Join the records of each task, if the first record is a task's. They may lie far apart, so all are held."""
    if (first := next(records, None)) is None:
        return
    records = chain([first], records)
    if not task_of(first[2], fields):
        yield from records
        return
    tasks: dict[object, list[Record]] = {}
    for place, title, row in records:
        # Prodigy's tokens take many times the memory of the rest.
        if type(row) is dict and "tokens" in row and not fields.keeps_rows:
            row = row | {"tokens": None}
        tasks.setdefault(task_of(row, fields) or len(tasks), []).append((place, title, row))
    for (place, title, row), *others in tasks.values():
        yield place, title, Joined(row, [row, *(other for _, _, other in others)]) if others else row


@lru_cache(1024)
def _with_keys(keys: tuple[Any, ...]) -> list[Dialect]:
    return [dialect for dialect in DIALECTS if dialect.has_keys(keys)]


def translate(record: Mapping[str, Any], found: dict[str, Any], reader: AnswerReader) -> None:
    """Rewrite a record's fields in place, from whichever dialect they are in."""
    for dialect in _with_keys(tuple(record)):
        dialect.read(record, found, reader)
    if ANSWERS_READ in found:
        return
    field, context, start = answer_field(found), plain(found.get("context")), found.get("answer_start")
    if field in found and isinstance(context, str):
        found[field] = opened(found[field], context)
    is_flat = type(context) is str and not isinstance(found.get(field), (dict, list))
    if is_flat and (start is None or str(start).isdecimal()) and _OWN_FIELDS.isdisjoint(found):
        return
    for dialect in DIALECTS:
        dialect.translate(found, reader)
