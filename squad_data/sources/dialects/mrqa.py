"""The MRQA shared task's files, and the copies of them that Hugging Face and tfds have."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from bridge.reading.records import Malformed, Record, object_of

from ...examples import NO_OFFSET
from ...normalization import normalize
from ..answers import ANSWERS_READ, AnswerReader, GivenAnswer
from ..fields import Fields
from ..values import listed, offsets_in, opened, plain, text_of
from .contract import Dialect


def _without_headers(records: Iterator[Record], _fields: Fields) -> Iterator[Record]:
    for place, title, value in records:
        if not (isinstance(value, dict) and len(value) == 1 and "header" in value):
            yield place, title, value


def _translate(found: dict[str, Any], reader: AnswerReader) -> None:
    """Read each detected answer at its first span, then the other accepted answers, which scoring needs."""
    if "detected_answers" not in found:
        return
    # The official scorer goes by `qid`, though some files have an `id` too.
    if "qid" in found and "id" not in reader.fields.columns:
        found["id"] = found["qid"]
    context, entries = plain(found.get("context")), opened(found["detected_answers"])
    if entries is None or not isinstance(context, str):
        return
    answers = [answer for entry in listed(entries) for answer in _detected(entry, context)]
    detected = {answer.text for answer in answers}
    accepted = reader.any_shape(opened(found.get("answers"), context), None, context)
    if accepted and (others := detected.difference(answer.text for answer in accepted)):
        known = set(normalize([answer.text for answer in accepted]))
        reader.notes.update("unaccepted" for text in normalize(list(others)) if text not in known)
    found[ANSWERS_READ] = answers + [answer for answer in accepted if answer.text not in detected]


def _detected(entry: Any, context: str) -> Iterator[GivenAnswer]:
    entry = object_of(entry, "a detected answer")
    texts, spans = plain(entry.get("text")), plain(entry.get("char_spans"))
    # Both copies turn lists of objects into objects of lists. In tfds, one object holds the spans of all the texts.
    if isinstance(texts, list) and isinstance(spans, dict):
        spans = [{"start": starts, "end": ends} for starts, ends in _pairs(spans)]
    if isinstance(texts, list) and len(texts) != len(listed(spans)):
        raise Malformed("the detected answers' texts and char_spans do not pair up")
    for text, own in zip(texts, listed(spans), strict=True) if isinstance(texts, list) else [(texts, spans)]:
        pairs = _pairs(own)
        first = offsets_in(pairs[0]) if pairs else [NO_OFFSET, NO_OFFSET]
        if len(first) != 2:
            raise Malformed("a char_span is not a pair of first and last character")
        start, last = first
        textless = text is None and start >= 0
        yield GivenAnswer(context[start : last + 1] if textless else text_of(text, "answer"), start, textless)


def _pairs(spans: Any) -> list[Any]:
    if isinstance(spans, dict):
        # `tfds.as_numpy` leaves ragged tensors as they are.
        sides: list[Any] = [spans.get("start"), spans.get("end")]
        sides = [side.to_list() if hasattr(side, "to_list") else listed(side) for side in sides]
        return list(zip(*sides, strict=False))
    return listed(spans)


DIALECT = Dialect(
    {"qid": ("qid",), "detected_answers": ("detectedanswers",)}, translate=_translate, regroup=_without_headers
)
