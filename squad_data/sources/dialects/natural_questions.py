"""Refuse Natural Questions and TyDi QA's primary task, with a message that names a copy that we can read.

Their records have `annotations`, and would otherwise be mistaken for Label Studio's.
"""

from __future__ import annotations

from typing import Any

from bridge.reading.records import Malformed

from ..answers import AnswerReader
from ..values import listed, plain
from .contract import Dialect

_ANNOTATION_KEYS = {"long_answer", "short_answers", "minimal_answer", "yes_no_answer"}


def _translate(found: dict[str, Any], _reader: AnswerReader) -> None:
    # A converted copy has answers of its own, and may have kept the annotations beside them.
    if "annotations" not in found or any(plain(found.get(field)) is not None for field in ("answers", "answer_text")):
        return
    if any(isinstance(one, dict) and _ANNOTATION_KEYS & one.keys() for one in listed(found["annotations"])):
        raise Malformed(
            "this is the format of Natural Questions and TyDi QA, whose answers are ranges of tokens or bytes in a "
            "whole page; use MRQA's copy of Natural Questions, or TyDi QA's gold passages"
        )


DIALECT = Dialect({}, translate=_translate)
