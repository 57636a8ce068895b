"""Cut a source into shards of questions, and into jobs for workers. The cuts never depend on the number of workers.

`read_shards` is the one way from records to shards, and a job is of one of two kinds:

- `Pieces`, which are undecoded records. Decoding is the slow step, so the main process only finds where records end,
  and a worker calls `read_shards`.
- A finished shard. Where a question cannot be read without those before it, the main process calls `read_shards`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from bridge.errors import BridgeError, DataError
from bridge.ordering import draws
from bridge.reading.records import RawRecords, Record

from ..examples import Examples, Question
from ..settings import ReadOptions
from .dialects import DIALECTS, fields_for
from .meaning import count_file_names, doubtful_answers
from .origins import Part
from .questions import Piece, can_be_cut, read_questions

SHARD_CHARACTERS = 2_000_000
"""Of distinct contexts plus questions."""
SHARD_QUESTIONS = 16_384
# A job's shards may be this much larger, so that its last is no sliver: repair learns from the answers of one shard.
_SHARD_SLACK = 1.5


@dataclass(frozen=True)
class Pieces:
    """About one shard's worth of undecoded records, each piece with the number of its part. It pickles."""

    pieces: Sequence[tuple[int, Piece]]
    options: ReadOptions
    shard_characters: int


Job: TypeAlias = Examples | Pieces


def shards_in(job: Job) -> Iterable[Examples]:
    """A job does not know how many questions come before it, so its missing ids are empty, for `named` to fill."""
    return [job] if isinstance(job, Examples) else read_shards(job.pieces, job.options, job.shard_characters)


def named(ids: Sequence[str], first: int) -> list[str]:
    """Fill in the missing ids of the questions from position `first` on."""
    return [own or f"row-{position}" for position, own in enumerate(ids, first)]


def read_shards(
    parts: Iterable[tuple[int, Part | Piece]], options: ReadOptions, most: int, keep_rows: bool = False
) -> Iterator[Examples]:
    """Read numbered parts into shards of about `most` characters. With no question, one empty shard has the notes."""
    notes: Counter[str] = Counter()
    names: dict[int, str] = {}

    def every_question() -> Iterator[Question]:
        for number, part in parts:
            names[number] = part.name
            yield from read_questions(part, number, options, notes, keep_rows)

    questions = every_question()
    if options.sample or options.limit:
        questions = _selected(questions, options, notes)
    rows: list[Question] = []
    contexts: dict[str, int] = {}
    context_index: list[int] = []
    characters = index = 0
    context = None

    def close() -> Examples:
        shard = Examples.of(rows, list(contexts), context_index)
        notes.update(made_up_ids=shard.ids.count(""))
        notes["file_names"] += count_file_names(shard, names)
        for dialect in DIALECTS:
            notes.update(dialect.mend(shard))
        shard = replace(shard, notes=dict(notes + doubtful_answers(shard)))
        notes.clear()
        return shard

    for row in questions:
        is_other = row.context != context
        is_new = is_other and row.context not in contexts
        # A full shard still takes the questions of a context that it has, which saves tokenizing that again.
        if len(rows) >= SHARD_QUESTIONS or (
            characters >= most and (is_new or characters >= 2 * most + len(row.context))
        ):
            yield close()
            rows, contexts, context_index, characters, is_other, is_new = [], {}, [], 0, True, True
        if is_other:
            context = row.context
            index = contexts.setdefault(context, len(contexts))
            characters += len(context) * is_new
        row.context = ""  # Each flat row comes with a copy of its own, which would fill the memory.
        rows.append(row)
        context_index.append(index)
        characters += len(row.text)
        if keep_rows:
            characters += sum(len(cell) for own in row.rows for cell in own.values() if isinstance(cell, str | bytes))
    if rows or notes:
        yield close()


def _selected(questions: Iterable[Question], options: ReadOptions, notes: Counter[str]) -> Iterator[Question]:
    """Keep the questions that the sample draws, up to the limit."""
    kept = 0
    for position, (question, is_drawn) in enumerate(zip(questions, draws(options.sample, options.seed), strict=False)):
        if not is_drawn:
            notes["not_sampled"] += 1
            continue
        # A made-up id is the one that the question has in the whole source.
        if options.sample and not question.id:
            question.id = f"row-{position}"
            notes["made_up_ids"] += 1
        yield question
        if (kept := kept + 1) == options.limit:
            notes["up_to_limit"] = kept
            return


def cut_jobs(parts: Iterable[tuple[int, Part]], options: ReadOptions) -> Iterator[Job]:
    """Give jobs that hold small parts together, and large ones in pieces."""
    held: list[tuple[int, Piece]] = []

    def job() -> Pieces:
        pieces, held[:] = held[:], []
        return Pieces(pieces, options, int(_SHARD_SLACK * SHARD_CHARACTERS))

    try:
        for number, part in parts:
            for at, piece in enumerate(_pieces(part, options)):
                needs_one_reader = at == 0 and not piece.is_whole and not can_be_cut(piece, options)
                if held and (needs_one_reader or sum(one.size for _, one in held) >= SHARD_CHARACTERS):
                    yield job()
                if needs_one_reader:
                    yield from read_shards([(number, part)], options, SHARD_CHARACTERS)
                    break
                held.append((number, piece))
    except BridgeError:
        # The records before the damage may have a fault of their own, which must be reported first.
        yield job()
        raise
    yield job()


def _pieces(part: Part, options: ReadOptions) -> Iterator[Piece]:
    fields, records = fields_for(options.columns), list[Record]()
    size, is_whole = 0, True

    def piece(is_whole: bool) -> Piece:
        return Piece(part.name, records, size, is_whole, frozenset(fields.unseen), fields.unread)

    try:
        for record in part.records(fields):
            if size >= SHARD_CHARACTERS:
                yield piece(is_whole=False)
                records, size, is_whole = [], 0, False
            records.append(record)
            size += _size(record[2])
    except DataError:
        yield piece(is_whole=False)
        raise
    yield piece(is_whole)


def _size(value: object) -> int:
    """Guess how many characters of a shard a record's value will fill."""
    if isinstance(value, RawRecords):
        return value.size
    return 100 + sum(len(cell) for cell in value.values() if type(cell) is str) // 2 if isinstance(value, dict) else 100
