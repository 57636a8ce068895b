"""A question's answers, in any of their shapes, and what they say about its `Gold`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..examples import NO_OFFSET, Gold
from .cells import is_structured, parse_cell
from .fields import Fields
from .records import Malformed, shown
from .values import flag_of, listed, offset_of, plain, spelling_of, text_of

Answer = tuple[str, int]

# An empty answer with no flag means "unanswerable" among labelled questions, and nothing in a test file. These two
# stand in for `Gold` until that is known. Only Hugging Face's empty parallel lists say it by convention.
EMPTY, EMPTY_BY_CONVENTION = -1, -2

NUMERIC = "answers stored as numbers, read as text"
CONTRADICTED = "questions marked is_impossible whose answers were ignored"
REJECTED = "labels marked as a wrong answer, read as unlabelled"
REMARKS = "typed remarks beside a marked answer, not read as answers"
UNANSWERED = "questions marked answerable that have no answer"


@dataclass(frozen=True)
class AnswerReader:
    fields: Fields
    notes: Counter[str]

    def read(self, question: Mapping[str, Any], context: str) -> tuple[int, list[Answer]]:
        """`question` has our field names."""
        if flag_of(question.get("is_correct"), "is_correct_answer") is False:
            self.notes[REJECTED] += 1
            return Gold.UNLABELLED, []
        answers = self._find(question, context)
        impossible = flag_of(question.get("is_impossible"))
        if impossible:
            if any(text.strip() for text, _ in answers or ()):
                self.notes[CONTRADICTED] += 1
            return Gold.UNANSWERABLE, []
        if answers is None:
            return Gold.UNLABELLED, []
        if answers:
            return Gold.ANSWERABLE, answers
        if impossible is False:
            self.notes[UNANSWERED] += 1
            return Gold.ANSWERABLE, [("", NO_OFFSET)]
        in_lists = isinstance(_opened(question.get("answers"), context), Mapping)
        return EMPTY_BY_CONVENTION if in_lists else EMPTY, []

    def _find(self, question: Mapping[str, Any], context: str) -> list[Answer] | None:
        """None where the record says nothing about answers."""
        if plain(question.get("detected_answers")) is not None:
            return self._mrqa(question, context)
        start = question.get("answer_start")
        if (answers := _opened(question.get("answers"), context)) is not None:
            return self._any_shape(answers, start, context)
        if "answer_text" in question or ("text" in question and "answer_start" in question):
            text = _opened(question.get("answer_text", question.get("text")), context)
            if text is None or text == "":
                # With an offset there was an answer, as when pandas has read the answer "None" as missing.
                return [("", offset) for offset in _offsets(start) if offset >= 0]
            return self._any_shape(text, start, context)
        if "annotations" in question:
            return self._label_studio(question["annotations"], context)
        if any(offset >= 0 for offset in _offsets(start)):
            raise Malformed("there is an answer's start but no answer; name its field with --column answer_text=NAME")
        return None

    def _any_shape(self, value: Any, starts: Any, context: str) -> list[Answer]:
        items = listed(value)
        if not any(isinstance(item, Mapping) for item in items):
            return self._paired(items, starts, context)
        return [answer for item in items for answer in self._object(item, context)]

    def _object(self, item: Any, context: str) -> list[Answer]:
        """One answer, or several as parallel lists."""
        if not isinstance(item, Mapping):
            return self._paired([item], None, context)
        answer = self.fields.of_answer(item)
        if "answer_text" not in answer and {"answer_start", "end"} <= answer.keys():
            # Label Studio can be set to leave the text out.
            start, end = offset_of(answer["answer_start"]), offset_of(answer["end"])
            if not 0 <= start <= end <= len(context):
                raise Malformed(f"an answer has no text, and its span from {start} to {end} is not in the context")
            return [(context[start:end], start)]
        if "answer_text" not in answer:
            if not item:
                return []
            raise Malformed(f"in an answer, {self.fields.missing('answer_text', item)}")
        starts = answer.get("answer_start")
        if spans := listed(answer.get("offsets")):
            starts = _object_of(spans[0], "an offset").get("start")
        texts = plain(answer["answer_text"])
        if texts is None and not any(offset >= 0 for offset in _offsets(starts)):
            return []
        return self._paired(texts if isinstance(texts, list) else [texts], starts, context)

    def _paired(self, texts: list[Any], starts: Any, context: str) -> list[Answer]:
        offsets = _offsets(starts)
        if all(offset == NO_OFFSET for offset in offsets):
            offsets = [NO_OFFSET] * len(texts)
        if len(offsets) != len(texts):
            raise Malformed(f"the answers have {len(texts)} texts but {len(offsets)} starts; they must pair up")
        return [(self._text(text, context, start), start) for text, start in zip(texts, offsets, strict=True)]

    def _text(self, value: Any, context: str, start: int) -> str:
        value = plain(value)
        if type(value) in (int, float):
            self.notes[NUMERIC] += 1
            return spelling_of(value, context, start)
        return "" if value is None else text_of(value, "answer")

    def _mrqa(self, question: Mapping[str, Any], context: str) -> list[Answer]:
        """Each detected answer at its first span, then the other accepted answers, which scoring needs."""
        answers = [
            answer
            for found in listed(_opened(question["detected_answers"], ""))
            for answer in _detected(found, context)
        ]
        detected = {text for text, _ in answers}
        accepted = self._any_shape(_opened(question.get("answers"), context), None, context)
        return answers + [answer for answer in accepted if answer[0] not in detected]

    def _label_studio(self, annotations: Any, context: str) -> list[Answer] | None:
        made = [_object_of(annotation, "an annotation") for annotation in listed(_opened(annotations, ""))]
        kept = [annotation for annotation in made if not plain(annotation.get("was_cancelled"))]
        if not all("result" in annotation for annotation in kept):
            raise Malformed("an annotation has no result; name the answers' field with --column answers=NAME")
        results = [_object_of(result, "a result") for annotation in kept for result in listed(annotation["result"])]
        values = [_object_of(result.get("value", {}), "a result's value") for result in results]
        if any("start" in value for value in values):
            remarks = [_is_remark(result, value) for result, value in zip(results, values, strict=True)]
            self.notes.update([REMARKS] * sum(remarks))
            values = [value for value, remark in zip(values, remarks, strict=True) if not remark]
        # Marked spans come before typed answers, since the first usable answer is the one that is trained on.
        texts = sorted(
            (value for value in values if "text" in value or "start" in value), key=lambda value: "start" not in value
        )
        return [answer for value in texts for answer in self._object(value, context)] if kept else None


def _is_remark(result: Mapping[str, Any], value: Mapping[str, Any]) -> bool:
    """Text typed into a box that is not named as an answer."""
    return "text" in value and "start" not in value and "answer" not in str(result.get("from_name", "answer")).lower()


def _detected(found: Any, context: str) -> Iterator[Answer]:
    found = _object_of(found, "a detected answer")
    texts, spans = plain(found.get("text")), plain(found.get("char_spans"))
    # Hugging Face's copy of MRQA turns the list of objects into an object of lists, at both levels.
    if isinstance(texts, list) and len(texts) != len(listed(spans)):
        raise Malformed("the detected answers' texts and char_spans do not pair up")
    for text, own in zip(texts, listed(spans), strict=True) if isinstance(texts, list) else [(texts, spans)]:
        if isinstance(own, Mapping):
            own = list(zip(listed(own.get("start")), listed(own.get("end")), strict=False))
        first = _offsets(listed(own)[0]) if listed(own) else [NO_OFFSET, NO_OFFSET]
        if len(first) != 2:
            raise Malformed("a char_span is not a pair of first and last character")
        start, last = first
        yield context[start : last + 1] if text is None and start >= 0 else text_of(text, "answer"), start


def _opened(value: Any, context: str) -> Any:
    """A text cell that holds a list or an object, parsed. Text that stands in the context is itself the answer."""
    value = plain(value)
    if isinstance(value, str) and is_structured(value) and (value == "[]" or value not in context):
        return parse_cell(value)
    return value


def _offsets(value: Any) -> list[int]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "array(")):
        value = parse_cell(value)
    return [offset_of(start) for start in listed(value)]


def _object_of(value: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Malformed(f"{what} is {shown(value)}, not an object")
    return value
