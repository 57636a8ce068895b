"""Label Studio's exports. Only what was annotated is gold, never what was imported or predicted.

JSON has a task for each question. JSON-MIN and CSV have a row for each annotation, with a column for each control.
Those rows are turned back into tasks, so that all three give the same questions.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, groupby
from typing import Any

from .cells import is_structured, parse_cell
from .fields import Fields
from .records import Malformed, Record, object_of
from .values import listed, plain

SHORT_FORM_FIELDS = {"annotation_id", "annotator", "lead_time"}
REMARKS = "typed remarks and other marks, not read as answers"

_ANSWER_FIELDS = ("answer_text", "answers")
_TASK_FIELDS = ("id", "question", "context", "text")
_ESCAPED_LINE_ENDS = str.maketrans(dict.fromkeys("\r\n", "\\n"))


def as_tasks(records: Iterator[Record], fields: Fields) -> Iterator[Record]:
    """The records as they are, unless they are the rows of a short form."""
    first = next(records, None)
    if first is None:
        return records
    records = chain([first], records)
    return _tasks(records, fields) if _is_short_form(first[2], fields) else records


def marked_answers(annotations: Any, fields: Fields, notes: Counter[str]) -> list[Mapping[str, Any]] | None:
    """The values that are answers, spans first, since the first is trained on. None if the task is unlabelled."""
    made = [object_of(annotation, "an annotation") for annotation in listed(annotations)]
    kept = [one for one in made if not (plain(one.get("was_cancelled")) or plain(one.get("skipped")))]
    if not all("result" in annotation for annotation in kept):
        raise Malformed("an annotation has no result; name the answers' field with --column answers=NAME")
    results = [object_of(result, "a result") for annotation in kept for result in listed(annotation["result"])]
    values = [
        (_holds_answers(str(result.get("from_name", "answer")), fields), object_of(result.get("value", {}), "a value"))
        for result in results
    ]
    spans = [(named, value) for named, value in values if "start" in value]
    typed = [(named, value) for named, value in values if "start" not in value and "text" in value]
    answers = [value for named, value in spans if named]
    if not answers and not _is_chosen(fields):
        answers = [value for _, value in spans]
    answers += [value for named, value in typed if named]
    remarks = len(spans) + len(typed) - len(answers)
    notes.update([REMARKS] * remarks)
    # A remark alone may be the answer in the wrong box, so it does not show that there is none.
    return answers if kept and (answers or not remarks) else None


def with_line_ends(text: str, start: int, end: int, context: str) -> str:
    """The editor saves each CR or LF inside a span as a backslash and an n."""
    if "\\n" not in text:
        return text
    if context[start:end].translate(_ESCAPED_LINE_ENDS) == text:
        return context[start:end]
    return text if text in context else text.replace("\\n", "\n")


def _is_short_form(record: Any, fields: Fields) -> bool:
    return isinstance(record, Mapping) and set(map(fields.field_of, record)) >= SHORT_FORM_FIELDS


def _is_chosen(fields: Fields) -> bool:
    return any(field in fields.columns for field in _ANSWER_FIELDS)


def _holds_answers(control: str, fields: Fields) -> bool:
    if _is_chosen(fields):
        return any(fields.field_of(control) == field for field in _ANSWER_FIELDS if field in fields.columns)
    return "answer" in control.lower()


def _tasks(records: Iterator[Record], fields: Fields) -> Iterator[Record]:
    def task_of(record: Record) -> object:
        row = record[2]
        if not _is_short_form(row, fields):
            return object()
        return [str(value) for key, value in row.items() if fields.field_of(key) in _TASK_FIELDS]

    for _, group in groupby(records, task_of):
        (place, title, record), *others = group
        if _is_short_form(record, fields):
            try:
                record = _task([record, *(other[2] for other in others)], fields)
            except Malformed as fault:
                record = fault
        yield place, title, record


def _task(rows: list[Mapping[str, Any]], fields: Fields) -> dict[str, Any]:
    # A task that nobody has annotated has a row too, with no annotation's id.
    annotated = [row for row in rows if plain(fields.of(row)["annotation_id"]) is not None]
    return {"data": rows[0], "annotations": [{"result": list(_results(row, fields))} for row in annotated]}


def _results(row: Mapping[str, Any], fields: Fields) -> Iterator[dict[str, Any]]:
    """A row does not say which columns are controls: they are those with labelled spans, and the answer's own."""
    for key, cell in row.items():
        field = fields.field_of(key)
        is_answer = field in _ANSWER_FIELDS
        if isinstance(cell, str) and field not in _TASK_FIELDS and is_structured(cell):
            cell = parse_cell(cell) if is_answer or '"labels"' in cell else None
        for value in listed(cell):
            if isinstance(value, Mapping):
                is_imported = "answer_start" in value and not _is_chosen(fields)
                if {"start", "labels"} <= value.keys() or (is_answer and not is_imported):
                    yield {"from_name": key, "value": value}
            elif is_answer and value != "":
                yield {"from_name": key, "value": {"text": value}}
