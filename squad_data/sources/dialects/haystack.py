"""The exports of Haystack's annotation tool, and Haystack's labels."""

from __future__ import annotations

import re
from typing import Any

from bridge.ragged import owners
from bridge.reading.records import WithRepeatedKeys, object_of

from ...examples import Examples
from ..answers import ANSWERS_READ, AnswerReader, GivenAnswer, answer_field
from ..values import flag_of, listed, plain
from .contract import Dialect

_ANSWER_NAMES = {"category": ("answercategory",), "answer_id": ("answerid",), "offsets": ("offsetsindocument",)}
_NAMES = {"category": ("answercategory",), "answer_id": ("answerid",), "is_correct": ("iscorrectanswer",)}
_FEEDBACK_NAMES = {"answer_start": ("offsetstartindoc",)}
_SAVED_LESS_THAN = "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"
# A table has this many characters of the document on each side of the answer.
_MARGIN = 300
# Line ends and outer spaces may have changed since the snippet was cut.
_SLACK = 20


def _translate(found: dict[str, Any], reader: AnswerReader) -> None:
    # A label holds its whole document.
    if isinstance(document := found.get("context"), dict):
        if isinstance(document, WithRepeatedKeys):
            document.refuse(among=["content"])
        found["context"] = document.get("content", document)
    if "question" not in found or not isinstance(context := plain(found.get("context")), str):
        return
    field = answer_field(found)
    objects = _own_objects(found.get(field), reader)
    if not objects and _NAMES.keys().isdisjoint(found):
        return
    is_correct = flag_of(found.get("is_correct"), "is_correct_answer")
    if is_correct is False:
        reader.notes["rejected"] += 1
        found |= {ANSWERS_READ: None, "is_impossible": None}
        return
    if objects:
        found[field] = [answer for answer in objects if not _is_not_given(answer)]
    answers = found[ANSWERS_READ] = reader.find(found, context)
    for answer in answers or ():
        if not objects and "is_correct" not in found and _is_in_snippet(answer, context):
            reader.notes["snippet"] += 1
            answer.start = _MARGIN
        if (text := _with_less_than(answer, context)) != answer.text:
            reader.notes["less_than"] += 1
            answer.text = text
    is_marked = any(answer.text.strip() for answer in answers or ())
    if _is_not_given(found) or (not answers and any(map(_is_not_given, objects))):
        found["is_impossible"] = True
    elif any(str(one.get("category")) in ("YES", "NO") for one in (found, *objects)):
        reader.notes["yes_no_passage" if is_marked else "yes_no_unmarked"] += 1
        found[ANSWERS_READ] = answers if is_marked else None
    elif is_correct and not is_marked:
        # A label says "no answer" with a blank one. With none at all it is only about the document.
        is_blank = plain(found.get(field)) is not None
        found |= {ANSWERS_READ: None, "is_impossible": is_blank or flag_of(found.get("is_impossible"))}


def _own_objects(value: Any, reader: AnswerReader) -> list[dict[str, Any]]:
    """The answers under our field names, if they are Haystack's objects."""
    items = listed(value)
    if not all(isinstance(item, dict) for item in items):
        return []
    if all(_ANSWER_NAMES.keys().isdisjoint(reader.fields.keys(tuple(item), True)) for item in items):
        return []
    objects = [reader.fields.of_answer(item) for item in items]
    for answer in objects:
        if spans := listed(answer.get("offsets")):
            answer["answer_start"] = object_of(spans[0], "an offset").get("start")
    return objects


def _is_in_snippet(answer: GivenAnswer, context: str) -> bool:
    """Whether the context is a snippet around the answer, while the offset counts from the document's start."""

    def stands_at(start: int) -> bool:
        return context.startswith(_with_less_than(GivenAnswer(answer.text, start), context), start)

    if answer.start <= _MARGIN or not answer.text.strip():
        return False
    # A table that was made from the JSON export has whole documents, and its offsets are right.
    if stands_at(answer.start):
        return stands_at(_MARGIN) and len(context) <= 2 * _MARGIN + len(answer.text) + _SLACK
    around = context[_MARGIN - _SLACK : _MARGIN + len(answer.text) + _SLACK]
    return stands_at(_MARGIN) or answer.text.strip() in around


def _with_less_than(answer: GivenAnswer, context: str) -> str:
    """The tool saves an answer's `<` as an angle quote, or once left it out. The context keeps it."""
    text, start = answer.text, answer.start
    if "<" not in context or (start >= 0 and context.startswith(text, start)):
        return text
    if _SAVED_LESS_THAN in text:
        return text if text in context else text.replace(_SAVED_LESS_THAN, "<")
    if start < 0 or not text.strip() or "<" not in context[start : start + len(text)]:
        return text
    there = re.compile("".join(f"<*{re.escape(character)}" for character in text)).match(context, start)
    return there[0] if there else text


def _mend(examples: Examples) -> dict[str, int]:
    texts, count = examples.answer_texts, 0
    if _SAVED_LESS_THAN in "".join(texts):
        for at, context in enumerate(examples.context_index[owners(examples.answer_counts)].tolist()):
            if _SAVED_LESS_THAN in (text := texts[at]):
                texts[at] = _with_less_than(
                    GivenAnswer(text, int(examples.answer_starts[at])), examples.contexts[context]
                )
                count += texts[at] != text
    return {"less_than": count}


def _is_not_given(found: dict[str, Any]) -> bool:
    return str(found.get("category")) == "NOT_GIVEN"


DIALECT = Dialect(
    _NAMES | _FEEDBACK_NAMES,
    _ANSWER_NAMES | _FEEDBACK_NAMES,
    translate=_translate,
    mend=_mend,
    bookkeeping={"answer_id"},
)
