"""A question's answers and its `Gold`, read from any of their shapes: a text, lists, objects or a bare span."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bridge.errors import counted
from bridge.reading.cells import CellError, Shown
from bridge.reading.records import Malformed, shown

from ..examples import GUESSED_SPELLING, NO_OFFSET, Gold
from ..settings import BlankAnswer
from .fields import Fields
from .values import flag_of, is_as_shown, listed, offset_of, offsets_in, opened, plain, spelling_of, stored, text_of

ANSWERS_READ = "answers_read"
"""The field in which a dialect leaves a list of `GivenAnswer`, or None for a question with no label."""

# An empty answer with no flag means "unanswerable" in a file with labels, and "unlabelled" in a test file. These two
# stand in for `Gold` until that is known. The second is Hugging Face's usual way to say so, and needs no note.
EMPTY, EMPTY_BY_CONVENTION = -1, -2

_LOCATION = re.compile(
    r"""(?:/data/(?:upload|local-files)|upload/\d+)/.*  # Label Studio's own storage, where a name may have spaces
      | (?:/data/|[a-z][a-z0-9-]*://)[!-~]+
      | \S{0,300}[/\\]\S{1,300}\.(?:txt|html?|pdf|json)""",
    re.VERBOSE,
)


class GivenAnswer(msgspec.Struct, gc=False):
    """An answer as the source gives it, before any repair."""

    text: str
    start: int
    textless: bool = False


def answer_field(question: Mapping[str, Any]) -> str:
    """The field that holds the question's answers, if any does."""
    if question.get("answers") is not None:
        return "answers"
    return "text" if "answer_text" not in question and "answer_start" in question else "answer_text"


@dataclass(frozen=True)
class AnswerReader:
    """Reads the answers of questions that have our field names, and counts in `notes` what it makes of them."""

    fields: Fields
    notes: Counter[str]
    blank_answer: BlankAnswer | None = None
    no_answer_text: str | None = None
    spans_in_file: Callable[[], set[tuple[str, str]]] = set
    """Gives the control and label of every span that was marked in an annotation tool, by reading the whole file."""
    spans_seen: set[tuple[str, str]] = field(default_factory=set)
    """Those of the records so far."""

    def read(self, question: Mapping[str, Any], context: str) -> tuple[int, list[GivenAnswer]]:
        """The question's `Gold` and its answers."""
        impossible = flag_of(question.get("is_impossible"))
        if not impossible and type(question.get(answer_field(question))) is CellError:
            self.notes["error_cell"] += 1
            return Gold.UNLABELLED, []
        answers = self.find(question, context)
        if impossible:
            if any(answer.text.strip() for answer in answers or ()):
                self.notes["contradicted"] += 1
            return Gold.UNANSWERABLE, []
        if self.blank_answer and self._is_blank(question, answers, context):
            if self.blank_answer == "unlabelled":
                self.notes["blank_unlabelled"] += 1
                return Gold.UNLABELLED, []
            if impossible is None:
                self.notes["blank_unanswerable"] += 1
                return Gold.UNANSWERABLE, []
        if answers is None:
            return Gold.UNLABELLED, []
        if answers:
            return Gold.ANSWERABLE, answers
        if impossible is False:
            self.notes["unanswered"] += 1
            return Gold.ANSWERABLE, [GivenAnswer("", NO_OFFSET)]
        return EMPTY_BY_CONVENTION if self._has_parallel_lists(question, context) else EMPTY, []

    def _is_blank(self, question: Mapping[str, Any], answers: list[GivenAnswer] | None, context: str) -> bool:
        """Whether the question has a place for an answer, and nothing in it. A sheet may fill the offset with 0."""
        if answers is None:
            return "answers" in question and ANSWERS_READ not in question
        is_blank = all(not answer.text.strip() and answer.start <= 0 for answer in answers)
        return is_blank and (bool(answers) or not self._has_parallel_lists(question, context))

    def _has_parallel_lists(self, question: Mapping[str, Any], context: str) -> bool:
        answers = opened(question.get("answers"), context)
        return isinstance(answers, Mapping) and {"answer_text", "answer_start"} <= self.fields.of_answer(answers).keys()

    def find(self, question: Mapping[str, Any], context: str) -> list[GivenAnswer] | None:
        """The answers, or None where the record says nothing about them."""
        if ANSWERS_READ in question:
            read: list[GivenAnswer] | None = question[ANSWERS_READ]
            return read
        start = question.get("answer_start")
        if (answers := opened(question.get("answers"), context)) is not None:
            is_beside = plain(question.get("answer_text")) not in (None, "")
            found = [] if is_beside and not listed(answers) else self.any_shape(answers, start, context)
            return self._beside_empty_list(question, context) if is_beside and not found else found
        if "answer_text" in question or ("text" in question and "answer_start" in question):
            text = opened(question.get("answer_text", question.get("text")), context)
            if text is None or text == "":
                # With an offset there was an answer, as when pandas has read the answer "None" as missing.
                with suppress(Malformed):
                    return [GivenAnswer("", offset) for offset in offsets_in(start) if offset >= 0]
                return []
            return self.any_shape(text, start, context)
        return None

    def _beside_empty_list(self, question: Mapping[str, Any], context: str) -> list[GivenAnswer]:
        """Read `answer_text` where `answers` is empty. A text that the context lacks may be a word for "none"."""
        own = self.any_shape(opened(question["answer_text"], context), question.get("answer_start"), context)
        found = [answer for answer in own if answer.text in context]
        if own:
            self.notes["beside_empty" if found else "beside_empty_ignored"] += 1
        return found

    def any_shape(self, value: Any, starts: Any, context: str) -> list[GivenAnswer]:
        """Read one answer or several, be they texts or objects. `starts` serves those that have none of their own."""
        items = listed(value)
        if not any(isinstance(item, Mapping) for item in items):
            return self._paired(items, starts, context)
        answers = [answer for item in items for answer in self._object(item, context)]
        if starts is not None and all(answer.start in (NO_OFFSET, GUESSED_SPELLING) for answer in answers):
            # Beside objects, a start that is no number or does not pair up is about something else.
            with suppress(Malformed):
                return self._paired([answer.text for answer in answers], starts, context)
        return answers

    def _object(self, item: Any, context: str) -> list[GivenAnswer]:
        """Read one answer, or several as parallel lists."""
        if not isinstance(item, Mapping):
            return self._paired([item], None, context)
        answer = self.fields.of_answer(item)
        if "answer_text" not in answer and {"answer_start", "end"} <= answer.keys():
            start, end = character_span(context, offset_of(answer["answer_start"]), offset_of(answer["end"]))
            return [GivenAnswer(context[start:end], start, textless=True)]
        if "answer_text" not in answer:
            if not item:
                return []
            raise Malformed(f"in an answer, {self.fields.missing('answer_text', item)}")
        starts = answer.get("answer_start")
        texts = plain(answer["answer_text"])
        if texts is None and not any(offset >= 0 for offset in offsets_in(starts)):
            return []
        return self._paired(texts if isinstance(texts, list) else [texts], starts, context)

    def _paired(self, texts: list[Any], starts: Any, context: str) -> list[GivenAnswer]:
        offsets = offsets_in(starts)
        if all(offset == NO_OFFSET for offset in offsets):
            offsets = [NO_OFFSET] * len(texts)
        if len(offsets) != len(texts):
            counts = f"{counted(len(texts), 'text')} but {counted(len(offsets), 'start')}"
            raise Malformed(f"the answers have {counts}; they must pair up")
        return [self._answer(text, context, start) for text, start in zip(texts, offsets, strict=True)]

    def _answer(self, value: Any, context: str, start: int) -> GivenAnswer:
        if type(value) is Shown and is_as_shown(value, context, start):
            return GivenAnswer(str(value), start)
        value = stored(value)
        if type(value) in (int, float):
            self.notes["numeric"] += 1
            text, is_guess = spelling_of(value, context, start)
            return GivenAnswer(text, GUESSED_SPELLING if is_guess else start)
        return GivenAnswer("" if value is None else text_of(value, "answer"), start)


def refuse_location(context: str) -> None:
    """Refuse a path or URL that stands in place of the text that was annotated."""
    if _LOCATION.fullmatch(context.strip()):
        raise Malformed(f"the document is not in the export, only its address {shown(context)}; put its text there")


def character_span(context: str, start: int, end: int, *, likely_utf16: bool = False) -> tuple[int, int]:
    """Convert a span to characters.

    Tools that run in a browser may count UTF-16 units, which differ from characters after an emoji. With no text to
    check against, the reading that cuts fewer words wins, and the likely one in a tie.
    """
    refuse_location(context)
    readings = [(start, end)] if 0 <= start <= end <= len(context) else []
    units = context.encode("utf-16-le", "surrogatepass")
    if 0 <= start <= end <= len(units) // 2 != len(context):
        # An offset in the middle of a character was not counted in these units.
        with suppress(UnicodeDecodeError):
            first, last = (len(units[: 2 * offset].decode("utf-16-le")) for offset in (start, end))
            readings.insert(0 if likely_utf16 else 1, (first, last))
    if not readings:
        raise Malformed(f"an answer has no text, and its span from {start} to {end} is not in the context")
    return min(readings, key=lambda span: _bad_edges(context, *span))


def _bad_edges(context: str, start: int, end: int) -> int:
    text = context[start:end]
    inside_words = sum(0 < at < len(context) and context[at - 1 : at + 1].isalnum() for at in (start, end))
    return inside_words + text[:1].isspace() + text[-1:].isspace()
