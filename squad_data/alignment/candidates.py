"""Find where a misplaced answer may really stand.

Each copy of its text in the context is a candidate, listed with the causes that would explain the wrong offset.
`evidence` then weighs them. An answer that has no offset at all is placed here, by its text alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .approximate import may_be_another_fact, nearly_at
from .matching import Context, Span, without_emphasis
from .reasons import NOWHERE, Placement, Reason
from .units import Unit, character_starts, word_spans

# How well a copy fits, as a likelihood beside that of the exact text in whole words.
_LOOSE_FIT, _PARTIAL_WORD_FIT = 0.02, 0.01
# A selection of several words may begin or end a letter short. Anything shorter that cuts a word is there by chance.
_SHORTEST_PARTIAL_WORD = 12
_MOST_COPIES = 1000


def copies_of(context: Context, text: str, around: int, each_way: int) -> dict[Span, float]:
    """Give the copies nearest to `around`, each with how well it fits. None lies inside a word."""
    is_phrase = len(text) >= _SHORTEST_PARTIAL_WORD and len(text.split()) > 1
    copies: dict[Span, float] = {}
    for find, fit in (context.exact_spans, 1.0), (context.loose_spans, _LOOSE_FIT):
        for span in find(text, min(around, len(context.text)), each_way):
            if context.is_whole_word(span):
                copies.setdefault(span, fit)
            elif is_phrase:
                copies.setdefault(span, fit * _PARTIAL_WORD_FIT)
    if not copies and (bare := without_emphasis(text)) != text:
        return copies_of(context, bare, around, each_way)
    return copies


def best_copies(context: Context, text: str) -> list[tuple[Span, bool]]:
    """Give the copies that fit best, in order, each with whether it is made of whole words."""
    # Nothing fits better than the exact text in whole words, which spares most contexts the loose search.
    if exact := sorted(filter(context.is_whole_word, set(context.exact_spans(text, 0, _MOST_COPIES)))):
        return [(span, True) for span in exact]
    copies = copies_of(context, text, 0, _MOST_COPIES)
    best = max(copies.values(), default=0)
    return sorted((span, best > _PARTIAL_WORD_FIT) for span, fit in copies.items() if fit == best)


def place_by_text(copies: Sequence[tuple[Span, bool]], near: int) -> Placement:
    """Choose among the `best_copies` of an answer that has no offset: the nearest to `near`."""
    if not copies:
        return NOWHERE
    index = bisect_left(copies, near, key=lambda item: item[0][0])
    span, whole = min(copies[max(index - 1, 0) : index + 1], key=lambda item: abs(item[0][0] - near))
    return Placement(*span, Reason.FOUND if whole and len(copies) == 1 else Reason.GUESSED)


_COPIES_EACH_WAY = 16
# In a short context an offset that means nothing is near every copy, which should not count against real drift.
_SHORTEST_CONTEXT = 500
# Nearly the answer is weaker evidence than a copy, unless it stands at the offset itself.
_NEAR_FIT = 0.05


class Drift(NamedTuple):
    """A shift with no known cause. Shifts of one sign and about one size count as the same fault."""

    forward: bool
    least: int
    """The shift's size is at least this power of two, and less than twice as much."""


Cause = Unit | Drift | str
NEARLY_THERE = "the offset is right and the text is not"
MEANINGLESS = "the offset means nothing"
PLACEHOLDER = "the offset is a placeholder of 0"


@dataclass(eq=False, slots=True)
class Candidate:
    span: Span
    shift: int
    """How far its start is from where the offset points."""
    fit: float
    """How well its text fits the answer, where 1 is exactly."""
    causes: dict[Cause, float]
    """For each cause, the chance that it would give the answer's offset if this were the right place."""
    is_near: bool = False
    """Its text is only nearly the answer."""
    is_doubtful: bool = False
    """Its text may state another fact than the answer, so it is a guess wherever it stands."""
    shares: dict[Cause, float] = field(default_factory=dict)
    """After weighing, the probability that this is the place and that is the cause."""

    @property
    def probability(self) -> float:
        return sum(self.shares.values())

    def overlaps(self, span: Span) -> bool:
        return self.span[0] < span[1] and span[0] < self.span[1]


@dataclass(eq=False, slots=True)
class Misplaced:
    """An answer whose text is not at its offset."""

    context: Context
    text: str
    """The answer without its outer whitespace."""
    offset: int
    expected: int
    """Where the offset says that `text` starts."""
    candidates: dict[Span, Candidate] = field(default_factory=dict)
    converted: dict[Unit, int] = field(default_factory=dict)
    """The start that the offset means in each unit."""
    neighbours: Sequence[Misplaced] = ()
    """The context's other misplaced answers with the nearest offsets."""

    def add(self, span: Span, fit: float) -> Candidate:
        if span not in self.candidates:
            shift = span[0] - self.expected
            causes: dict[Cause, float] = {MEANINGLESS: 1 / max(len(self.context.text), _SHORTEST_CONTEXT)}
            if shift:
                least = 1 << abs(shift).bit_length() - 1
                causes[Drift(shift > 0, least)] = 1 / least
            if not self.offset:
                causes[PLACEHOLDER] = 1
            self.candidates[span] = Candidate(span, shift, fit, causes)
        return self.candidates[span]

    def add_near(self, starts: Iterable[int], cause: Cause | None = None) -> None:
        """Add what is nearly the answer at one of `starts`, unless it is only a worse reading of a copy."""
        span = nearly_at(self.context, self.text, starts)
        if not span:
            return
        # A copy that cuts a word yields only to whole words that begin at the very offset.
        for other in self.candidates.values():
            cuts_word = not self.context.is_whole_word(other.span)
            if other.overlaps(span) and not (cuts_word and span[0] == self.expected):
                return
        has_copy = any(not one.is_near and self.context.is_whole_word(one.span) for one in self.candidates.values())
        near = self.add(span, _NEAR_FIT)
        near.is_near = True
        near.is_doubtful = may_be_another_fact(self.text, self.context.text[slice(*span)], has_copy=has_copy)
        if cause == NEARLY_THERE and not near.is_doubtful:
            near.fit = 1
        if cause:
            near.causes[cause] = 1

    def best(self) -> Candidate | None:
        return max(self.candidates.values(), key=lambda one: (one.probability, -abs(one.shift)), default=None)


def find_candidates(context: Context, answers: Sequence[tuple[str, int]]) -> list[Misplaced]:
    """Find the candidates of one context's answers, each given as its text and offset."""
    misplaced = [
        Misplaced(context, text.strip(), offset, offset + text.index(text.strip())) for text, offset in answers
    ]
    words = list(word_spans(context))
    for answer, (text, offset) in zip(misplaced, answers, strict=True):
        copies = copies_of(context, answer.text, answer.expected, _COPIES_EACH_WAY)
        meant = {unit: spans[offset].tolist() for unit, spans in words if offset < len(spans)}
        for name, start in ("after", offset - len(text.rstrip())), ("last", offset + 1 - len(text.rstrip())):
            start += answer.expected - offset
            meant[Unit(Reason.END, name)] = [start, start + 1]
        for unit, (start, _) in meant.items():
            answer.converted[unit] = start
            # A frequent text has more copies than those nearest to the offset.
            if len(copies) >= _COPIES_EACH_WAY and start >= 0:
                copies |= copies_of(context, answer.text, start, 1)
        for span, fit in copies.items():
            answer.add(span, fit).causes |= {unit: 1 for unit, (start, end) in meant.items() if start <= span[0] < end}
        answer.add_near(dict.fromkeys([answer.expected, offset]), NEARLY_THERE)

    for unit, starts in character_starts(context, np.array([offset for _, offset in answers])):
        for answer, (text, _), start in zip(misplaced, answers, starts.tolist(), strict=True):
            if start >= 0:
                answer.converted[unit] = start
                if match := context.match_at(text, start):
                    # The offset is right in this unit, so the text may differ as it may at a plain offset.
                    candidate = answer.add(match[:2], 1)
                    candidate.fit, candidate.causes[unit] = 1, 1
    return misplaced
