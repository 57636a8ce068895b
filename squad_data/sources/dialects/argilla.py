"""Read the annotation tool Argilla's exports. Only submitted responses are gold, never drafts or suggestions.

There are three shapes. A flat record has `NAME.responses` and `NAME.responses.status` for each question of the form.
`to_json` nests the record under `fields` and `responses`. Release 1 has a list of responses under `NAME`, beside
`NAME-suggestion`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from bridge.reading.records import object_of

from ..answers import ANSWERS_READ, AnswerReader
from ..fields import Fields
from ..values import listed, opened, parse_cell, plain
from .contract import Dialect
from .marks import Mark, is_chosen, names_answers, read_beside_own

_FLAT, _RELEASE_1 = ".responses", "-suggestion"
# A longer text is a comment, and not one of a form's options.
_LONGEST_CHOICE = 20


def _is_nested(keys: Collection[Any]) -> bool:
    return all(key in keys for key in ("fields", "responses", "suggestions"))


def _has_keys(keys: Collection[Any]) -> bool:
    signs = (f"{_FLAT}.status", f"{_FLAT}.users", f"{_RELEASE_1}-metadata")
    return "_server_id" in keys or _is_nested(keys) or any(str(key).endswith(signs) for key in keys)


def _read(record: Mapping[str, Any], found: dict[str, Any], reader: AnswerReader) -> None:
    if _is_nested(record):
        found |= reader.fields.of(object_of(record["fields"], "fields")) | found
        if _answers_differ(record, reader.fields):
            reader.notes["no_status"] += 1
            found |= {ANSWERS_READ: None, "is_impossible": None}
            read_beside_own(found, [], [], reader)
            return
    annotations: dict[Any, list[Mark]] = {}
    controls, left_out = set(), set()
    for control, responses in _responses(record, reader.fields):
        controls.add(control)
        for number, response in enumerate(responses):
            user = response.get("user_id") or number
            if plain(response.get("status")) not in (None, "submitted"):
                left_out.add(user)
            elif (value := plain(response.get("value"))) is not None:
                annotations.setdefault(user, []).extend(_marks(control, value, reader.fields))
    if left_out:
        reader.notes["turned_down"] += len(left_out)
    if left_out and not annotations:
        found |= {ANSWERS_READ: None, "is_impossible": None}
    read_beside_own(found, list(annotations.values()), controls, reader)


def _answers_differ(record: Mapping[str, Any], fields: Fields) -> bool:
    """Whether users gave different spans or answers, of which one may have been discarded."""
    for control, responses in _responses(record, fields):
        values = [plain(response.get("value")) for response in responses]
        has_spans = any(isinstance(item, Mapping) for value in values for item in listed(value))
        if (has_spans or names_answers(control, fields)) and len(set(map(str, values))) > 1:
            return True
    return False


def _responses(record: Mapping[str, Any], fields: Fields) -> Iterator[tuple[str, list[Mapping[str, Any]]]]:
    """Each question of the form, with a `value`, a `status` and a `user_id` for each response to it."""
    if _is_nested(record):
        # This form saves no response's status, but a record is completed only by submitted ones.
        status = {"status": "draft" if record.get("status") in ("pending", "discarded") else None}
        for name, responses in object_of(record["responses"], "responses").items():
            yield name, [{**status, **object_of(response, "a response")} for response in listed(responses)]
    for key in map(str, record):
        if key.endswith(_FLAT):
            columns = zip_longest(*(_list(record.get(key + part)) for part in ("", ".status", ".users")))
            responses = [{"value": value, "status": status, "user_id": user} for value, status, user in columns]
            # A user who names one of a question's columns, such as its suggestions, does not choose the others.
            name = key.removesuffix(_FLAT)
            yield key if is_chosen(key, fields) or is_chosen(f"{name}.suggestion", fields) else name, responses
        elif key + _RELEASE_1 in record:
            yield key, _objects(opened(record[key]))


def _marks(control: str, value: Any, fields: Fields) -> Iterator[Mark]:
    if isinstance(value, list | Mapping) and not all(isinstance(item, str) for item in listed(value)):
        for span in _objects(value):
            place = {key: span.get(key) for key in ("start", "end", "text")}
            yield Mark("span" if "start" in span else "other", control, place, str(span.get("label") or ""))
        return
    for item in listed(value):
        # Only a rating is saved as a number.
        is_typed = isinstance(item, str) and (names_answers(control, fields) or len(item) > _LONGEST_CHOICE)
        if (text := str(item)).strip():
            yield Mark("typed" if is_typed else "choice", control, {"text": text})


def _list(cell: Any) -> list[Any]:
    """A list, which a table has as text."""
    return listed(parse_cell(cell) if isinstance(cell, str) and cell.startswith("[") else plain(cell) or None)


def _objects(value: Any) -> list[Mapping[str, Any]]:
    """A list of objects, which Hugging Face may store as an object of lists."""
    if isinstance(value, Mapping):
        return [dict(zip(value, row, strict=True)) for row in zip_longest(*map(listed, value.values()))]
    return [object_of(item, "a response") for item in listed(value or None)]


DIALECT = Dialect({}, has_keys=_has_keys, read=_read)
