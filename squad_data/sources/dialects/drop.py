"""The DROP data set, whose answer is a list of spans, a number or a date.

Its numbers and dates are mostly computed and not quoted, so a question with no span is read as unlabelled.
"""

from __future__ import annotations

from typing import Any

from ..answers import ANSWERS_READ, AnswerReader, answer_field
from ..values import listed, plain
from .contract import Dialect


def _translate(found: dict[str, Any], reader: AnswerReader) -> None:
    answer = found.get(answer_field(found))
    if not isinstance(answer, dict) or not {"spans", "number"} <= answer.keys():
        return
    if listed(answer["spans"]):
        found[ANSWERS_READ] = reader.any_shape(answer["spans"], None, "")
        return
    # DROP has no unanswerable questions, so an answer with nothing in it is no label either.
    date = answer.get("date")
    if any(
        plain(part) not in (None, "") for part in [answer["number"], *(date.values() if isinstance(date, dict) else ())]
    ):
        reader.notes["not_a_span"] += 1
    found[ANSWERS_READ] = None


DIALECT = Dialect({}, translate=_translate)
