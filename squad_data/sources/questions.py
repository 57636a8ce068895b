"""Records to questions: articles, paragraphs and flat rows, whichever file format they came from.

Plain SQuAD takes `fast_path`. Any other record has its keys renamed by `Fields`, a tool's habits undone by the
dialects, and its answers read by `AnswerReader`.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any

from bridge.errors import DataError, argument, warn
from bridge.reading import limits
from bridge.reading.records import UNREAD, Malformed, OwnRow, RawRecords, Record, decoded, inside, own_columns, shown

from ..examples import Gold, Question
from ..settings import ReadOptions
from .answers import ANSWERS_READ, EMPTY, AnswerReader
from .dialects import DIALECTS, by_task, fields_for, task_of, translate
from .dialects.contract import Joined
from .fast_path import PlainQuestions, plain_questions
from .meaning import apply_marker
from .origins import Part
from .values import LIST_OPENINGS, label_of, listed, opened, plain, printed_texts, text_of


@dataclass(frozen=True)
class Piece:
    """All or some of a part's records, cut from its file so that a worker can decode them."""

    name: str
    records: Sequence[Record]
    size: int
    is_whole: bool
    unseen: frozenset[str]
    """The user's columns that were not met while cutting, which alone sees the keys around the records."""
    unread: Sequence[str] = ()
    """The columns that were left out while cutting."""


def read_questions(
    part: Part | Piece, number: int, options: ReadOptions, notes: Counter[str], keep_rows: bool = False
) -> Iterator[Question]:
    """The questions of a source's part `number`. An empty answer is "unanswerable" only if the part has labels."""
    reader = _Reader(part, options, notes)
    reader.fields.keeps_rows = keep_rows
    labelled = True if options.blank_answer == "unanswerable" or reader.is_cut else None
    for question in reader.questions():
        question.part = number
        if question.gold > 0:
            labelled = True
            if options.no_answer_text is not None:
                apply_marker(question, options.no_answer_text, notes)
        elif question.gold < 0:
            if labelled is None:
                # A second reading, up to the first label, keeps memory flat where holding questions back would not.
                ahead = _Reader(part, replace(options, on_error="skip"), Counter()).questions()
                labelled = any(other.gold > 0 for other in ahead)
            if labelled and question.gold == EMPTY:
                notes["taken_as_unanswerable"] += 1
            question.gold = Gold.UNANSWERABLE if labelled else Gold.UNLABELLED
        try:
            yield question
        except GeneratorExit:
            # The column may be misspelled, or may only begin past the limit.
            for field in sorted(reader.fields.unseen) if options.limit else ():
                warn(f"{part.name}: no record up to the limit has {options.columns[field]!r}")
            raise


def can_be_cut(first: Piece, options: ReadOptions) -> bool:
    """Whether a part's pieces can each be read alone, going by the first.

    It must have a label and every column that the user named, or else the rest of the part would decide what its
    records mean. It must not be an annotation tool's export, in which neighbouring rows may be one question, and
    the labels of the whole file show which spans are answers.
    """
    reader = _Reader(first, replace(options, on_error="skip"), Counter())
    with suppress(DataError):
        _, _, row = next(decoded(first.records, reader.fields), ("", "", None))
        found = set(map(reader.fields.field_of, row)) if isinstance(row, Mapping) else set()
        if all(found.isdisjoint(dialect.bookkeeping) for dialect in DIALECTS) and not task_of(row, reader.fields):
            labelled = False
            for question in reader.questions():
                if (labelled := labelled or question.gold > 0) and not reader.fields.unseen:
                    return not reader.answers.spans_seen
    return False


def _spans_in(part: Part | Piece, options: ReadOptions) -> set[tuple[str, str]]:
    """Read a part for the names of its marked spans. Its faults are left for the main reading to report."""
    reader = _Reader(part, replace(options, on_error="skip"), Counter(), looks_ahead=False)
    with suppress(DataError):
        deque(reader.questions(), maxlen=0)
    return reader.answers.spans_seen


class _Reader:
    """Reads one part. A question with an empty answer has a negative `gold`, which `read_questions` settles."""

    def __init__(self, part: Part | Piece, options: ReadOptions, notes: Counter[str], looks_ahead: bool = True) -> None:
        self.part, self.options, self.notes = part, options, notes
        self.fields = fields_for(options.columns)
        if isinstance(part, Piece):
            self.fields.unseen &= part.unseen
            self.fields.unread = list(part.unread)
        spans = cache(lambda: _spans_in(part, options) if looks_ahead else set[tuple[str, str]]())
        self.answers = AnswerReader(self.fields, notes, options.blank_answer, options.no_answer_text, spans)
        self.first_fault: str | None = None
        self.described: set[tuple[Any, ...]] = set()
        self.skipped_rows: list[OwnRow] = []
        self.last_rows: list[Mapping[str, Any]] = []
        self.is_cut = isinstance(part, Piece) and not part.is_whole

    def questions(self) -> Iterator[Question]:
        part, any_read = self.part, False
        try:
            records = self._decoded(part.records if isinstance(part, Piece) else part.records(self.fields))
            if self.is_cut:
                # Dialects decide by the first record whether to join rows, and `can_be_cut` found that they do not.
                records = chain([("", "", PlainQuestions())], records)
            records = by_task(records, self.fields)
            for dialect in DIALECTS:
                records = dialect.regroup(records, self.fields)
            for place, title, record in records:
                for question in (
                    record if type(record) is PlainQuestions else self._record(place, title, record, depth=0)
                ):
                    if not any_read:
                        self.notes.update(f"unused:{name}" for name in self.fields.unread)
                    any_read = True
                    yield question
        except Malformed as fault:
            # From the reader itself: the names of a table's columns are at fault, not one record.
            raise DataError(f"{self.part.name}: {fault}") from None
        # A shard is closed only when a further question comes, so its last one can still take these.
        self.last_rows += self.skipped_rows
        if self.is_cut:
            return
        if not any_read and self.first_fault:
            raise DataError(f"{self.first_fault} (no record could be read)")
        if not any_read:
            self.notes["empty_files"] += 1
        elif unseen := sorted(self.fields.unseen):
            name = self.options.columns[unseen[0]]
            raise DataError(
                f"{self.part.name}: no record has {name!r}; correct {argument('columns', {unseen[0]: name})}"
            )

    def _decoded(self, records: Iterable[Record]) -> Iterator[Record]:
        # The fast path knows only the usual names and the usual meaning of a blank answer, and it keeps no rows.
        is_usual = not (self.options.columns or self.options.blank_answer or self.fields.keeps_rows)
        for place, title, value in records:
            if is_usual and (questions := plain_questions(value, title)):
                yield place, title, questions
            elif isinstance(value, RawRecords):
                yield from self._decoded(value.records(place, title, self.fields))
            else:
                yield place, title, value

    def _record(self, place: str, title: str, record: Any, depth: int) -> Iterator[Question]:
        try:
            if depth > limits.MAX_NESTING:
                raise Malformed(f"records are nested more than {limits.MAX_NESTING} deep")
            found = self._fields(record)
            title = label_of(found.get("title"), "title") or title
            inner = [field for field in ("paragraphs", "data") if field in found]
            if "qas" in found and ("question" not in found or plain(found["qas"]) is not None):
                yield from self._paragraph(place, title, record, found)
            elif inner and "question" not in found:
                # Beside paragraphs, `data` holds records only if it is a list.
                for field in [inner[0], *(field for field in inner[1:] if isinstance(found[field], list))]:
                    for number, child in enumerate(_children(found[field], field)):
                        yield from self._record(inside(place, f"{field}[{number}]"), title, child, depth + 1)
            else:
                question = self._question(title, self._text("context", found, record), record, found)
                self._describe(record, found)
                yield self._with_rows(question, _rows_of(record)) if self.fields.keeps_rows else question
        except Malformed as fault:
            self._refuse(place, fault, _rows_of(record))

    def _paragraph(self, place: str, title: str, record: Any, found: dict[str, Any]) -> Iterator[Question]:
        entries = _children(found["qas"], "qas")

        def rows(entries: list[Any]) -> Iterator[OwnRow]:
            own_title = "" if "title" in found else title
            return (self._nested_row(own_title, record, row) for entry in entries for row in _rows_of(entry))

        try:
            context = self._text("context", found, record) if entries else ""
        except Malformed as fault:
            self._refuse(place, fault, rows(entries), count=len(entries))
            return
        for number, entry in enumerate(entries):
            try:
                question = self._question(title, context, entry, own := self._fields(entry, context=context))
                if question.gold == Gold.UNLABELLED:
                    self._describe(entry, own)
                yield self._with_rows(question, rows([entry])) if self.fields.keeps_rows else question
            except Malformed as fault:
                self._refuse(inside(place, f"qas[{number}]"), fault, rows([entry]))

    def _describe(self, record: Mapping[Any, Any], found: Mapping[str, Any]) -> None:
        """Note how the columns are read, unless a dialect read them: it counts what it leaves out in its own terms."""
        if ANSWERS_READ not in found and (keys := tuple(record)) not in self.described:
            self.described.add(keys)
            self.notes.update(self.fields.column_notes(keys))

    def _with_rows(self, question: Question, rows: Iterable[OwnRow]) -> Question:
        """Give a question its own rows, after those that were skipped since the last one."""
        question.rows = self.last_rows = [*self.skipped_rows, *rows]
        self.skipped_rows = []
        return question

    def _nested_row(self, title: str, paragraph: Mapping[str, Any], entry: Mapping[str, Any]) -> OwnRow:
        """Give a question of a paragraph as one flat row, after its article's title and the paragraph's own fields."""
        outer = ({"title": title} if title else {}) | own_columns(paragraph)
        kept = (name for name in outer if self.fields.field_of(name) != "qas")
        return OwnRow({f"paragraph_{name}" if name in entry else name: outer[name] for name in kept}, **entry)

    def _question(self, title: str, context: str, record: Any, found: dict[str, Any]) -> Question:
        text = self._text("question", found, record)
        identifier = label_of(found.get("id"), "id")
        gold, answers = self.answers.read(found, context)
        texts, starts = tuple([answer.text for answer in answers]), tuple([answer.start for answer in answers])
        textless = tuple([at for at, answer in enumerate(answers) if answer.textless])
        return Question(identifier, title, context, text, gold, texts, starts, textless)

    def _fields(self, record: Any, **inherited: str) -> dict[str, Any]:
        """The record under our field names, with every dialect undone."""
        if isinstance(record, Malformed):
            raise record
        if not isinstance(record, Mapping):
            raise Malformed(f"found {shown(record)} where a record with named fields should be")
        found = self.fields.of(record) | inherited
        translate(record, found, self.answers)
        return found

    def _text(self, field: str, found: Mapping[str, Any], record: Iterable[object]) -> str:
        if field not in found:
            raise Malformed(self.fields.missing(field, record))
        value = plain(found[field])
        if type(value) is str and not value.startswith(LIST_OPENINGS):
            return value
        items = printed_texts(value) if isinstance(value, str) else listed(value)
        if len(items) > 1 and all(isinstance(item, str | bytes) and len(item.split()) < 2 for item in items):
            raise Malformed(f"the {field} is a list of tokens, not text; join them, and give each answer as text")
        text = text_of(value, field)
        if items and field == "context":
            self.notes["printed_list"] += 1
        return text

    def _refuse(self, place: str, fault: Malformed, rows: Iterable[OwnRow], count: int = 1) -> None:
        message = f"{self.part.name}: {place}: {fault}" if place else f"{self.part.name}: {fault}"
        if self.options.on_error == "raise":
            raise DataError(f"{message} ({argument('on_error', 'skip')} leaves such records out)") from None
        self.first_fault = self.first_fault or message
        self.notes["skipped"] += count
        # A sample draws questions, and these rows are none.
        for row in rows if self.fields.keeps_rows and not self.options.sample else ():
            row.is_skipped = True
            self.skipped_rows.append(row)


def _rows_of(record: Any) -> Iterator[OwnRow]:
    for row in record.rows if isinstance(record, Joined | Malformed) else [record]:
        yield own_columns(row if isinstance(row, Mapping) else {UNREAD: row})


def _children(value: Any, field: str) -> list[Any]:
    value = opened(value)
    if not isinstance(value, list | Mapping):
        raise Malformed(f"{field} is {shown(value)}, not a list")
    return listed(value)
