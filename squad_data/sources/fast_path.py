"""The fast path, for records spelled exactly as SQuAD and Hugging Face spell them. msgspec checks them as it decodes.

It gives the same questions as the general reader in `questions.py`, and leaves anything unusual to that reader.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from bridge.reading.records import RawRecords

from ..examples import Gold, Question
from .answers import EMPTY_BY_CONVENTION
from .values import LIST_OPENINGS, MAX_OFFSET

_ANSWERABLE, _UNANSWERABLE = int(Gold.ANSWERABLE), int(Gold.UNANSWERABLE)
_ESCAPED_QUOTE = re.compile(rb"\\u0022")
_Start = Annotated[int, msgspec.Meta(ge=-1, lt=MAX_OFFSET)]


class PlainQuestions(list[Question]):
    """Finished questions. They take the place of their record, so that the general reader passes them on in order."""


class _Exact(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    pass


class _Answer(_Exact):
    text: str
    answer_start: _Start


class _Entry(_Exact):
    id: str | int
    question: str
    answers: list[_Answer]
    is_impossible: bool | UnsetType = UNSET
    plausible_answers: list[_Answer] | UnsetType = UNSET


class _Paragraph(_Exact):
    context: str
    qas: list[_Entry]
    id: str | int | UnsetType = UNSET
    document_id: str | int | UnsetType = UNSET

    def questions(self, title: str) -> Iterator[Question]:
        for entry in self.qas:
            answers, impossible = entry.answers, entry.is_impossible is True
            if impossible is bool(answers):
                raise ValueError("is_impossible disagrees with the answers")
            # Tuples of texts and numbers, unlike lists, soon drop out of the garbage collector's rounds.
            if len(answers) == 1:
                texts: tuple[str, ...] = (answers[0].text,)
                starts: tuple[int, ...] = (answers[0].answer_start,)
            else:
                texts, starts = tuple([one.text for one in answers]), tuple([one.answer_start for one in answers])
            gold = _UNANSWERABLE if impossible else _ANSWERABLE
            yield Question(str(entry.id), title, self.context, entry.question, gold, texts, starts)


class _Article(_Exact):
    paragraphs: list[_Paragraph]
    title: str | UnsetType = UNSET
    id: str | int | UnsetType = UNSET

    def questions(self, title: str) -> Iterator[Question]:
        for paragraph in self.paragraphs:
            yield from paragraph.questions(self.title or title)


class _Answers(_Exact):
    text: tuple[str, ...]
    answer_start: tuple[_Start, ...]


class _Row(_Exact):
    id: str | int
    context: str
    question: str
    answers: _Answers
    title: str | UnsetType = UNSET

    def questions(self, title: str) -> Iterator[Question]:
        texts, starts = self.answers.text, self.answers.answer_start
        if len(texts) != len(starts):
            raise ValueError("its answers do not pair up")
        gold = _ANSWERABLE if texts else EMPTY_BY_CONVENTION
        yield Question(str(self.id), self.title or title, self.context, self.question, gold, texts, starts)


_DECODERS = [msgspec.json.Decoder(kind) for kind in (_Row, _Paragraph, _Article)]


def plain_questions(record: Any, title: str) -> PlainQuestions | None:
    """Return None unless the record, a chunk of JSON or a flat row, is plain SQuAD."""
    try:
        if isinstance(record, RawRecords):
            typed = _decoded(record.json_texts())
        # A subclass of dict may stand for an object that repeats a key.
        elif type(record) is dict and type(record.get("answers")) is dict:
            typed = [msgspec.convert(record, _Row)]
        else:
            return None
        questions = PlainQuestions([question for one in typed for question in one.questions(title)])
    except (ValueError, msgspec.DecodeError):
        return None
    texts = [question.text for question in questions] + [question.context for question in questions]
    return None if not texts or any(text.startswith(LIST_OPENINGS) for text in texts if text[:1] == "[") else questions


def _decoded(texts: list[str]) -> list[Any]:
    for decoder in _DECODERS:
        try:
            typed = list(map(decoder.decode, texts))
        except msgspec.ValidationError:
            continue
        # msgspec keeps only the last of two equal keys. Encoding the result again then gives fewer quotes than the
        # input has, unless the input hides quotes as escapes.
        joined = "".join(texts).encode()
        if _quotes(msgspec.json.encode(typed)) == _quotes(joined) and not _ESCAPED_QUOTE.search(joined):
            return typed
    return []


def _quotes(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord('"')))
