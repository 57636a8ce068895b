"""Place every answer of a shard in its context: check all the offsets in one quick pass, then repair the wrong ones."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bridge.errors import DataError, argument
from bridge.ragged import Array, owners

from ..examples import GUESSED_SPELLING, Examples, Gold
from .candidates import best_copies, find_candidates, place_by_text
from .evidence import placements, weigh
from .matching import Context
from .reasons import REPAIRS, Placement, Reason

# An offset this many times the context's length is a placeholder in any unit.
_WIDEST_CHARACTER = 4
_SHIFT_ALLOWANCE = 1000


@dataclass(frozen=True, eq=False)
class Alignment:
    """Where a shard's answers stand, and which of them each question is trained on."""

    # One entry an answer
    starts: Array
    ends: Array
    """Spans are in characters with the end exclusive, or -1 if not placed. None has outer whitespace."""
    reasons: Array
    """Each is a `Reason`, as int8."""
    usable: Array
    """Whether it is placed and may be trained on."""

    # One entry a question
    chosen: Array
    """Its first placed answer that may be trained on, as an index into the arrays above, or -1."""
    outcomes: Array
    """Each is the chosen answer's `Reason`, else `GUESSED` where only guesses were left out, else `UNPLACED` for an
    answerable question, else `NO_ANSWER`."""

    @classmethod
    def of(
        cls, starts: Array, ends: Array, reasons: Array, questions: Array, gold: Array, confident: bool
    ) -> Alignment:
        """Choose each question's answer. `questions` has each answer's question, and `gold` each question's `Gold`."""
        passed_over = (reasons == Reason.GUESSED) & confident
        usable = (starts >= 0) & ~passed_over
        placed = np.flatnonzero(usable)
        firsts = placed[np.diff(questions[placed], prepend=-1) > 0]
        chosen = np.full(len(gold), -1, np.int64)
        chosen[questions[firsts]] = firsts
        outcomes = np.where(gold == Gold.ANSWERABLE, Reason.UNPLACED, Reason.NO_ANSWER).astype(np.int8)
        outcomes[questions[passed_over]] = Reason.GUESSED
        outcomes[questions[firsts]] = reasons[firsts]
        return cls(starts, ends, reasons, usable, chosen, outcomes)

    @property
    def left_out(self) -> Array:
        """Whether each question goes without an answer because it has only guesses."""
        left_out: Array = (self.outcomes == Reason.GUESSED) & (self.chosen < 0)
        return left_out


def align(examples: Examples, strict: bool = False, confident: bool = False) -> Alignment:
    """Place every answer.

    With `strict`, an answer that is not exactly at its offset is an error. With `confident`, no guess is chosen.
    """
    questions = owners(examples.answer_counts)
    context_of = examples.context_index[questions]
    starts, ends, reasons = _place_exact(examples, context_of)
    textless = np.asarray(examples.textless, np.int64)
    reasons[textless[reasons[textless] == Reason.EXACT]] = Reason.UNCHECKED
    if (reasons == Reason.UNPLACED).any():
        _repair(examples, questions, context_of, (starts, ends, reasons))
        reasons[(examples.answer_starts == GUESSED_SPELLING) & (starts >= 0)] = Reason.GUESSED

    alignment = Alignment.of(starts, ends, reasons, questions, examples.gold, confident)
    if strict:
        _raise_unless_exact(examples, alignment, questions)
    return alignment


def _place_exact(examples: Examples, context_of: Array) -> tuple[Array, Array, Array]:
    """Give starts, ends and reasons, with `UNPLACED` for each answer that needs a closer look."""
    texts, offsets = examples.answer_texts, examples.answer_starts
    contexts = map(examples.contexts.__getitem__, context_of.tolist())
    right = np.fromiter(map(str.startswith, contexts, texts, offsets.tolist()), bool, len(texts)) & (offsets >= 0)
    lengths = np.fromiter(map(len, map(str.strip, texts)), np.int64, len(texts))
    right &= lengths > 0
    starts = np.where(right, offsets, -1).astype(np.int64)
    for answer in np.flatnonzero(right & (lengths < np.fromiter(map(len, texts), np.int64, len(texts)))):
        starts[answer] += len(texts[answer]) - len(texts[answer].lstrip())
    reasons = np.select([right, lengths == 0], [Reason.EXACT, Reason.BLANK], Reason.UNPLACED).astype(np.int8)
    return starts, np.where(right, starts + lengths, -1), reasons


def _repair(examples: Examples, questions: Array, context_of: Array, columns: tuple[Array, Array, Array]) -> None:
    starts, ends, reasons = columns
    has_right_answer = np.zeros(len(examples.contexts), bool)
    has_right_answer[context_of[reasons == Reason.EXACT]] = True
    wrong = np.flatnonzero(reasons == Reason.UNPLACED)
    # Answers with one text and offset are placed once, and are one piece of evidence.
    by_context: dict[int, dict[tuple[str, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, context_index, offset in np.column_stack(
        [wrong, context_of[wrong], examples.answer_starts[wrong]]
    ).tolist():
        by_context[context_index][examples.answer_texts[index], offset].append(index)
    # Where a question's other answers stand is the best clue to one that has no offset.
    clues = np.zeros(len(examples), np.int64)
    np.maximum.at(clues, questions, starts)

    def place(indices: list[int], placement: Placement) -> None:
        for index in indices:
            starts[index], ends[index], reasons[index] = placement

    paragraphs = {}
    waiting: dict[int, dict[tuple[str, int], list[int]]] = defaultdict(dict)
    for context_index, answers in by_context.items():
        context = Context(examples.contexts[context_index])
        limit = _WIDEST_CHARACTER * len(context.text) + _SHIFT_ALLOWANCE
        for (text, offset), indices in answers.items():
            if not 0 <= offset <= limit:
                copies = best_copies(context, text.strip())
                for index in indices:
                    place([index], place_by_text(copies, int(clues[questions[index]])))
            elif match := context.match_at(text, offset):
                place(indices, match)
                has_right_answer[context_index] = True
            else:
                waiting[context_index][text, offset] = indices
        if context_index in waiting:
            paragraphs[context_index] = find_candidates(context, list(waiting[context_index]))

    counts = weigh(list(paragraphs.values()))
    for context_index, misplaced in paragraphs.items():
        placed = placements(misplaced, counts, none_right=not has_right_answer[context_index])
        for indices, placement in zip(waiting[context_index].values(), placed, strict=True):
            place(indices, placement)


def _raise_unless_exact(examples: Examples, alignment: Alignment, questions: Array) -> None:
    wrong = np.isin(alignment.reasons, [*REPAIRS, Reason.UNPLACED])
    faulty = alignment.outcomes == Reason.UNPLACED
    faulty[questions[wrong]] = True
    if not faulty.any():
        return
    question = int(faulty.argmax())
    problem = "it is answerable, but has no answer that is not blank"
    for answer in np.flatnonzero(wrong & (questions == question))[:1]:
        offset = examples.answer_starts[answer]
        place = f"is not at offset {offset}" if offset >= 0 else "has no offset"
        problem = (
            f"the answer {examples.answer_texts[answer][:80]!r} {place} ({Reason(alignment.reasons[answer]).label})"
        )
    # A worker does not know the position that a question without an id is named by.
    name = examples.ids[question] or examples.questions[question]
    raise DataError(
        f"question {name[:80]!r}: {problem}; use {argument('alignment', 'repair')}, "
        "or have an audit write a repaired copy"
    )
