"""Label Studio's exports. Only what was annotated is gold, never what was imported or predicted.

JSON has a task for each question. JSON-MIN and CSV have a row for each annotation, with a column for each control.
Those rows are turned back into tasks, so that all three give the same questions.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from bridge.errors import argument
from bridge.reading.records import Malformed, Record, object_of

from ...examples import NO_OFFSET
from ..answers import ANSWERS_READ, AnswerReader, GivenAnswer, character_span, refuse_location
from ..fields import Fields
from ..values import is_structured, listed, offset_of, opened, parse_cell, plain, plain_key, text_of
from .contract import Dialect, Joined, rows_of
from .marks import ANSWER_FIELDS, Mark, has_no_answer, is_chosen, names_answers, read_marks, user_named_answers

_SHORT_FORM_FIELDS = {"annotation_id", "annotator"}

_NAMES = {
    "annotations": ("annotations", "completions"),
    "annotation_id": ("annotationid",),
    "annotator": ("annotator",),
    "lead_time": ("leadtime",),
    "text": ("html",),
}
_NUMBERED = re.compile(r"question\d+")
# The type that we give to a short form's cell if it may as well have been imported as annotated.
_IMPORTED = "imported"
_OWN_LABEL_FIELDS = {"answer_start", "is_impossible"}
_TASK_FIELDS = ("id", "question", "context", "text")
_ESCAPED_LINE_ENDS = str.maketrans(dict.fromkeys("\r\n", "\\n"))
_TAG = re.compile(r"<[a-zA-Z/!][^>]*>")
_TAG_OR_CHARACTER = re.compile(rf"{_TAG.pattern}|(&#?\w+;|\r\n|.)", re.DOTALL)


def _translate(found: dict[str, Any], reader: AnswerReader) -> None:
    if "annotations" not in found:
        return
    if isinstance(data := found.get("data"), Mapping):
        _unwrap(found, reader.fields)
    context = plain(found.get("context"))
    if "question" not in found or not isinstance(context, str):
        return
    # Other tables have a column of this name too, beside their own answers.
    if (own := reader.find(found, context)) is not None:
        found[ANSWERS_READ] = own
        return
    refuse_location(context)
    task = _Task(data if isinstance(data, Mapping) else {}, found["question"], context, reader.fields)
    standing = _standing(opened(found["annotations"]), reader)
    annotations = [
        [mark for result in listed(annotation["result"]) for mark in task.marks(object_of(result, "a result"))]
        for annotation in standing
    ]
    truth = annotations[: sum(bool(plain(annotation.get("ground_truth"))) for annotation in standing)]
    if truth and all(has_no_answer(marks, reader) for marks in truth):
        reader.notes["overruled"] += sum(not has_no_answer(marks, reader) for marks in annotations)
        annotations = truth
    reader.notes.update(f"other_question:{task.names[key]}" for key in sorted(task.unread))
    read_marks(found, annotations, reader, _answers)


def _answers(value: Mapping[str, Any], context: str, reader: AnswerReader) -> list[GivenAnswer]:
    if "startOffset" in value or str(value.get("start")).startswith("/"):
        answers = [_hypertext_answer(value, context)]
        reader.notes["in_html"] += 1
    elif plain(value.get("text")) is None and "start" in value:
        # Some releases count UTF-16 units, and others count characters.
        start, end = character_span(context, offset_of(value["start"]), offset_of(value.get("end")), likely_utf16=True)
        return [GivenAnswer(context[start:end], start, textless=True)]
    else:
        answers = reader.any_shape(value, None, context)
    for answer in answers:
        if "\\n" in answer.text and (text := _with_line_ends(answer, value, context)) != answer.text:
            reader.notes["line_ends"] += 1
            answer.text = text
    return answers


def _hypertext_answer(value: Mapping[str, Any], page: str) -> GivenAnswer:
    """Place a span whose offsets count the characters that a browser shows, and not those of the HTML.

    Give the HTML at its `globalOffsets` if that shows the span's text, and otherwise the text with no offset.
    """
    if value.get("text") is None:
        raise Malformed('a HyperText span has no text; export it with saveTextResult="yes" on the HyperText tag')
    text, offsets = text_of(value["text"], "answer"), value.get("globalOffsets")
    if isinstance(offsets, Mapping) and (first := offset_of(offsets.get("start"))) >= 0:
        visible = [match.span() for match in _TAG_OR_CHARACTER.finditer(page) if match[1]]
        if marked := visible[first : offset_of(offsets.get("end"))]:
            (start, _), (_, end) = marked[0], marked[-1]
            if html.unescape(_TAG.sub("", page[start:end])).split() == text.replace("\\n", " ").split():
                return GivenAnswer(page[start:end], start)
    return GivenAnswer(text, NO_OFFSET)


def _unwrap(task: dict[str, Any], fields: Fields) -> None:
    """Lift the question and context out of `data`. Answers there were imported, not annotated, so they are left."""
    chosen = {field: task[field] for field in ("context", "question") if field in task and field in fields.columns}
    data = chosen | fields.of(task["data"])
    if "context" not in data and "text" in data and "context" not in fields.columns:
        data["context"] = data["text"]
    for field in ("context", "question"):
        if field not in data:
            raise Malformed(fields.missing(field, task["data"]))
    kept = {field: task[field] for field in ("id", "title", "annotations") if field in task}
    task.clear()
    task |= kept | {field: data[field] for field in ("id", "title", "context", "question") if field in data}


def _standing(annotations: Any, reader: AnswerReader) -> list[Mapping[str, Any]]:
    """The annotations that were neither skipped nor rejected, with the ground truth first."""
    made = [object_of(annotation, "an annotation") for annotation in listed(annotations)]
    kept = [
        one for one in made if not (plain(one.get("was_cancelled")) or plain(one.get("skipped")) or _is_rejected(one))
    ]
    if not all("result" in annotation for annotation in kept):
        choice = argument("columns", {"answers": "NAME"})
        raise Malformed(f"an annotation has no result; name the answers' field with {choice}")
    reader.notes["turned_down"] += len(made) - len(kept)
    return sorted(kept, key=lambda annotation: not plain(annotation.get("ground_truth")))


def _is_rejected(annotation: Mapping[str, Any]) -> bool:
    """The last word counts, since a rejected annotation may be corrected and then accepted."""
    if (action := plain(annotation.get("last_action"))) in ("rejected", "accepted", "fixed_and_accepted", "updated"):
        return bool(action == "rejected")
    reviews = [object_of(review, "a review") for review in listed(annotation.get("reviews"))]
    reviews.sort(key=lambda review: (str(review.get("created_at")), str(review.get("id")).zfill(20)))
    return bool(reviews) and plain(reviews[-1].get("accepted")) is False


class _Task:
    """Tells the marks that are about the question and its context from those about the task's other fields."""

    def __init__(self, data: Mapping[str, Any], question: Any, context: str, fields: Fields) -> None:
        self.names = {plain_key(name): name for name, text in data.items() if isinstance(text, str) and text.strip()}
        self.texts = {key: data[name] for key, name in self.names.items()}
        self.question, self.context, self.fields = question, context, fields
        self.other_questions = {key for key, text in self.texts.items() if "question" in key and text != question}
        # A translation or a rewording shares the answers of `question`, unlike the second of several questions.
        if not any(text == question and _NUMBERED.fullmatch(key) for key, text in self.texts.items()):
            self.other_questions.discard("question")
        self.unread = {key for key in self.other_questions if _NUMBERED.fullmatch(key) or key == "question"}

    def marks(self, result: Mapping[str, Any]) -> Iterator[Mark]:
        control, value = str(result.get("from_name", "answer")), object_of(result.get("value", {}), "a value")
        labels = [str(label) for key in value if str(key).endswith("labels") for label in listed(value[key])]
        label = next((label for label in labels if names_answers(label, self.fields)), labels[0] if labels else "")
        if result.get("type") == _IMPORTED:
            yield Mark("other", control, value)
        elif plain(value.get("choices")) is not None:
            yield from (Mark("choice", control, {"text": str(choice)}) for choice in listed(value["choices"]))
        elif "start" not in value and "text" not in value:
            # A taxonomy gives the path to each choice.
            chosen = (listed(one) for key in ("rating", "number", "taxonomy") for one in listed(value.get(key)))
            yield from (Mark("choice", control, {"text": str(path[-1])}) for path in chosen if path)
        elif self._answers_another(control, label) or self._marks_another(str(result.get("to_name")), value):
            yield Mark("other", "", value)
        else:
            # A comment or a rating on one span repeats that span's offsets.
            is_span = "start" in value and result.get("type") not in ("textarea", "rating", "number", "taxonomy")
            yield Mark("span" if is_span else "typed", control, value, label)

    def _answers_another(self, *names: str) -> bool:
        """Whether the control or the label goes with another question, as `answer2` does with `question2`."""
        asked = [plain_key(name).replace("answer", "question") for name in names if "answer" in name.casefold()]
        key = max((key for key in asked if key in self.texts), key=len, default="")
        if key not in self.other_questions or any(is_chosen(name, self.fields) for name in names):
            return False
        self.unread.add(key)
        return True

    def _marks_another(self, target: str, value: Mapping[str, Any]) -> bool:
        """Whether a span is in another field. The target is mostly named after its field, and short forms lack it."""

        def stands_in(text: Any) -> bool:
            start, marked = value.get("start"), value.get("text")
            return type(start) is int and isinstance(marked, str) and str(text).startswith(marked, start)

        if "start" not in value or (named := self.texts.get(plain_key(target))) == self.context:
            return False
        if stands_in(self.context):
            return named is not None and stands_in(named)
        return named is not None or stands_in(self.question)


def _with_line_ends(answer: GivenAnswer, value: Mapping[str, Any], context: str) -> str:
    """The editor saves each CR or LF inside a span as a backslash and an n."""
    text = answer.text
    marked = context[answer.start : value["end"]] if type(value.get("end")) is int else ""
    if marked.translate(_ESCAPED_LINE_ENDS) == text:
        return marked
    return text if text in context else text.replace("\\n", "\n")


def _is_short_form(record: Any, fields: Fields) -> bool:
    """Whether it is a row of a JSON-MIN or CSV export."""
    found = set(map(fields.field_of, record)) if isinstance(record, Mapping) else set()
    # Other tables name their annotators too. Early releases of Label Studio have no `lead_time`.
    return found >= _SHORT_FORM_FIELDS and ("lead_time" in found or "context" not in found)


def _as_tasks(records: Iterator[Record], fields: Fields) -> Iterator[Record]:
    """The records as they are, unless they are the rows of a short form."""
    for first in records:
        _, _, row = first
        records = chain([first], records)
        return _tasks(records, fields) if _is_short_form(row, fields) else records
    return records


def _task_of(row: Mapping[str, Any], fields: Fields) -> str | None:
    if not _is_short_form(row, fields) or _has_own_labels(row, fields):
        return None
    return str([str(value) for key, value in row.items() if fields.field_of(key) in _TASK_FIELDS])


def _tasks(records: Iterator[Record], fields: Fields) -> Iterator[Record]:
    for place, title, record in records:
        if _is_short_form(record, fields):
            try:
                record = _flat(record, fields) if _has_own_labels(record, fields) else _task(rows_of(record), fields)
            except Malformed as fault:
                record = Malformed(str(fault), *rows_of(record))
        yield place, title, record


def _has_own_labels(row: Mapping[str, Any], fields: Fields) -> bool:
    """Whether the row has an offset or a flag in a column, as a table that someone made from an export does."""
    return not _OWN_LABEL_FIELDS.isdisjoint(map(fields.field_of, row))


def _flat(row: Mapping[str, Any], fields: Fields) -> Mapping[str, Any]:
    """Give a row that has labels of its own as it is, unless it also has marked spans that could be meant."""
    for key, value in _values(row, fields):
        if _is_mark(value) and fields.field_of(key) not in ANSWER_FIELDS and not user_named_answers(fields):
            choice = argument("columns", {"answer_text": "NAME"})
            raise Malformed(f"it has spans in {key!r} and labels of its own; choose with {choice}")
    return row


def _task(rows: Sequence[Mapping[str, Any]], fields: Fields) -> dict[str, Any]:
    # A task that nobody has annotated has a row too, with no annotation's id.
    annotated = [row for row in rows if plain(fields.of(row)["annotation_id"]) is not None]
    return Joined({"data": rows[0], "annotations": [{"result": [*_results(row, fields)]} for row in annotated]}, rows)


def _results(row: Mapping[str, Any], fields: Fields) -> Iterator[dict[str, Any]]:
    """A row does not say which columns are controls: they are those with labelled spans, and the answer's own.

    What may be an answer, but may as well have been imported, becomes a remark, so that it is counted.
    """
    values = list(_values(row, fields))
    is_marked = any(_is_mark(value) for _, value in values)
    for key, value in values:
        is_imported = "answer_start" in value if isinstance(value, Mapping) else is_marked
        is_answer = fields.field_of(key) in ANSWER_FIELDS and (user_named_answers(fields) or not is_imported)
        if _is_mark(value) or is_answer:
            yield {"from_name": key, "value": value if isinstance(value, Mapping) else {"text": value}}
        elif names_answers(key, fields):
            yield {"from_name": key, "type": _IMPORTED}
        elif isinstance(value, str) and value.casefold() in ("yes", "no"):
            yield {"from_name": key, "value": {"choices": [value]}}


def _values(row: Mapping[str, Any], fields: Fields) -> Iterator[tuple[str, Any]]:
    for key, cell in row.items():
        field = fields.field_of(key)
        if isinstance(cell, str) and field not in _TASK_FIELDS and is_structured(cell):
            cell = parse_cell(cell) if field in ANSWER_FIELDS or 'labels"' in cell else cell
        yield from ((key, value) for value in listed(cell) if value != "")


def _is_mark(value: Any) -> bool:
    return isinstance(value, Mapping) and "start" in value and any(str(key).endswith("labels") for key in value)


DIALECT = Dialect(
    _NAMES,
    translate=_translate,
    task=_task_of,
    regroup=_as_tasks,
    header=frozenset({"question", "text", *_SHORT_FORM_FIELDS}),
    bookkeeping={"lead_time", *_SHORT_FORM_FIELDS},
)
