"""Decide which of the marks that people made in an annotation tool are answers.

A mark is a highlighted span, a typed text or a choice. Its control is the part of the tool's form that made it, and a
span also has a label. The dialects of Label Studio, Prodigy, doccano and Argilla each turn their records into `Mark`s.

Only names tell an answer from evidence: first the control's, and then the label. A file's answers are its best-named
spans, so a task that has only a "Person" is unlabelled when other tasks have spans called "Answer".
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from ..answers import ANSWERS_READ, AnswerReader, GivenAnswer
from ..fields import Fields
from ..values import plain, plain_key

ANSWER_FIELDS = ("answer_text", "answers")

_ANSWER_NAME = re.compile(r"answers?(?:text|spans?|labels?)?\d*$")
_OTHER_NAME = re.compile(
    r"(?:no|non|notan|notthe|not|wrong|incorrect|false|bad|plausible)answers?\d*$"
    r"|(?:evidence|rationale|distractor)s?\d*$|support|unanswerable"
    r"|(?:is|has|rate)(?:the|this|an?)?(?:correct|right|good|valid)?answer$"
)
_QUESTION_NAME = re.compile(r"questions?\d*$")
_NO_ANSWER = re.compile(r"noanswer|answernotfound|cannot(?:be)?answer|(?:un|not)answerable|(?:is)?impossible")
_HAS_ANSWER = re.compile(r"(?:is)?answerable|hasanswer")
_IS_WRONG = re.compile(r"(?:incorrect|wrong|invalid|bad|reject(?:ed)?)(?:answer)?")
_IS_RIGHT = re.compile(r"(?:is)?(?:the)?(?:answer)?(?:is)?(?:correct|right|valid)(?:answer)?")
_OTHER, _QUESTION, _UNKNOWN, _ANSWER, _CHOSEN = range(5)


class Mark(NamedTuple):
    kind: Literal["span", "typed", "choice", "other"]
    control: str
    """The tool's name for the box or the pen, by which users can choose it. Empty if it can never be the answer."""
    value: Mapping[str, Any]
    """A span's `start` and `end`, and the `text` that was marked, typed or chosen."""
    label: str = ""


def user_named_answers(fields: Fields) -> bool:
    return any(field in fields.columns for field in ANSWER_FIELDS)


def is_chosen(name: str, fields: Fields) -> bool:
    """Whether the user gave this name for the answers."""
    return (field := fields.field_of(name)) in ANSWER_FIELDS and field in fields.columns


def names_answers(name: str, fields: Fields) -> bool:
    return _score(name, fields) >= (_CHOSEN if user_named_answers(fields) else _ANSWER)


def _plain_answers(value: Mapping[str, Any], context: str, reader: AnswerReader) -> list[GivenAnswer]:
    return reader.any_shape({key: value[key] for key in value if value[key] is not None}, None, context)


def read_marks(
    found: dict[str, Any],
    annotations: Sequence[Sequence[Mark]],
    reader: AnswerReader,
    place: Callable[[Mapping[str, Any], str, AnswerReader], list[GivenAnswer]] = _plain_answers,
) -> None:
    """Put a question's answers in `found`, given the marks of each annotation that stands."""
    kept: list[Mark] = []
    for annotation in annotations:
        if not any(_says_no_answer(mark, reader) for mark in annotation):
            kept += annotation
            continue
        found["is_impossible"] = True
        if any(mark.kind == "span" for mark in annotation):
            reader.notes["contradicted"] += 1
    # Spans come first, since the first answer is trained on.
    answers = _answer_spans([mark for mark in kept if mark.kind == "span"], reader)
    answers += [mark for mark in kept if mark.kind == "typed" and names_answers(mark.control, reader.fields)]
    reader.notes["remarks"] += _count_without_choices(kept) - len(answers)
    if answers:
        found.pop("is_impossible", None)
        found[ANSWERS_READ] = [one for mark in answers for one in place(mark.value, plain(found["context"]), reader)]
        return
    # Any other mark may be the answer in the wrong box, so it does not show that there is none.
    found[ANSWERS_READ] = [] if annotations and not kept else None
    if not found.get("is_impossible") and (mark := next((mark for mark in kept if mark.control), None)):
        # Of its two names, the one that kept it out tells the user more.
        name = min(mark.label or mark.control, mark.control, key=lambda name: _score(name, reader.fields))
        code = f"only_choice:{mark.value['text']}" if mark.kind == "choice" else f"only_other:{name}"
        reader.notes[code] += 1


def read_beside_own(
    found: dict[str, Any], annotations: Sequence[Sequence[Mark]], controls: Iterable[str], reader: AnswerReader
) -> None:
    """Read the marks of a flat record, whose other fields are whatever was imported into the tool.

    An answer among those fields stands, unless someone called it wrong, or a control or a label is named as the answer.
    """
    if "context" not in found and "text" in found and "context" not in reader.fields.columns:
        found["context"] = found["text"]
    if not isinstance(context := plain(found.get("context")), str):
        return
    marks = [mark for annotation in annotations for mark in annotation]
    is_named = any(names_answers(name, reader.fields) for name in (*controls, *(mark.label for mark in marks)))
    if not is_named and not any(_says_no_answer(mark, reader) for mark in marks):
        own = reader.find(found, context)
        if own or (own is not None and not marks) or found.get("is_impossible"):
            reader.notes["remarks"] += _count_without_choices(marks)
            found[ANSWERS_READ] = own
            if any(map(_says_wrong, marks)):
                reader.notes["rejected"] += 1
                found |= {ANSWERS_READ: None, "is_impossible": None}
            return
        if own is not None:
            # The record has a place for its answer, so spans by other names may be mere named entities.
            annotations = [[mark._replace(kind="other") if mark.kind == "span" else mark for mark in marks]]
    found.pop("is_impossible", None)
    read_marks(found, annotations, reader)


def has_no_answer(annotation: Sequence[Mark], reader: AnswerReader) -> bool:
    """Whether an annotator marked nothing, or chose "no answer"."""
    return not annotation or any(_says_no_answer(mark, reader) for mark in annotation)


def _count_without_choices(marks: Iterable[Mark]) -> int:
    return sum(mark.kind != "choice" for mark in marks)


def _answer_spans(spans: list[Mark], reader: AnswerReader) -> list[Mark]:
    """The spans whose names are as good as any in the file."""
    fields = reader.fields
    reader.spans_seen.update((span.control, span.label) for span in spans)
    if not (ranked := [(span, rank) for span in spans if (rank := _rank(span.control, span.label, fields))]):
        return []
    # Nothing beats these, so the rest of the file need not be read for them.
    top = (_CHOSEN if user_named_answers(fields) else _ANSWER, _ANSWER)
    names = reader.spans_seen if any(rank >= top for _, rank in ranked) else reader.spans_in_file() | reader.spans_seen
    ranks = {pair: _rank(*pair, fields) for pair in names}
    best = max(ranks.values())
    answers = [span for span, rank in ranked if rank >= min(best, top)]
    if max(best) < _ANSWER and sum(rank == best for rank in ranks.values()) > 1:
        reader.notes.update(f"unsettled:{span.label or span.control}" for span in answers)
    return answers


def _rank(control: str, label: str, fields: Fields) -> tuple[int, ...]:
    """How surely a span with these names is an answer. It is empty for one that is none."""
    rank = _score(control, fields), _score(label, fields)
    if user_named_answers(fields):
        return rank if _CHOSEN in rank else ()
    # "Question 2" may say which question an answer belongs to, but evidence is no answer under any control.
    return () if _OTHER in rank or (_QUESTION in rank and _ANSWER not in rank) else rank


def _score(name: str, fields: Fields) -> int:
    return _CHOSEN if is_chosen(name, fields) else _score_of_name(name)


@lru_cache(1024)
def _score_of_name(name: str) -> int:
    key = plain_key(name)
    if _OTHER_NAME.match(key):
        return _OTHER
    return _QUESTION if _QUESTION_NAME.match(key) else _ANSWER if _ANSWER_NAME.search(key) else _UNKNOWN


def _says_wrong(mark: Mark) -> bool:
    if mark.kind != "choice":
        return False
    control, choice = plain_key(mark.control), plain_key(mark.value["text"])
    return bool(_IS_RIGHT.fullmatch(control) if choice in ("no", "false") else _IS_WRONG.fullmatch(choice))


def _says_no_answer(mark: Mark, reader: AnswerReader) -> bool:
    if mark.kind != "choice":
        return False
    control, choice = plain_key(mark.control), plain_key(mark.value["text"])
    if (choice in ("yes", "true") and _NO_ANSWER.fullmatch(control)) or (
        choice in ("no", "false") and _HAS_ANSWER.fullmatch(control)
    ):
        return True
    marker = reader.no_answer_text
    is_marker = marker is not None and marker.strip().casefold() == mark.value["text"].strip().casefold()
    return is_marker or _NO_ANSWER.match(choice) is not None
