"""Answers that have to be searched for: near a drifted offset, or with no usable offset at all.

Each occurrence has a cost, which is how unlikely it is: its distance from the offset, times a penalty for cutting a
word and another for not being the exact text. A shift that other answers show counts as no distance.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from .matching import Context, Span
from .reasons import NOWHERE, Placement, Reason
from .units import Answer

_INSIDE_WORD_PENALTY, _INEXACT_PENALTY = 50, 8
# A loose match inside a word is chance ("no" in "in order") unless it is this long.
_TELLING_LENGTH = 12
# Further than this from its offset, the nearest of several occurrences is only a guess.
_REACH = 200
# An offset of 0 is a common placeholder, so it vouches for less.
_REACH_FROM_ZERO = 16
_NEAR_OFFSET, _FROM_START = 16, 1000

Options = dict[int, tuple[Span, int]]
"""An answer's occurrences, by shift from its offset: the span and its penalty."""


def place_by_drift(context: Context, answers: Sequence[Answer], *, whole_paragraph: bool) -> dict[Answer, Placement]:
    """Place answers that have an offset. `whole_paragraph` says that none of the context's other answers was right."""
    options = {answer: found for answer in answers if (found := _options(context, *answer))}
    shift = _common_shift(list(options.values()))
    if shift is not None:
        # Stripping a context's start leaves every offset too large, by the same amount.
        reason = Reason.STRIPPED if whole_paragraph and shift < 0 else Reason.DRIFTED
        return {answer: Placement(*found[shift][0], reason) for answer, found in options.items()}

    anchors = sorted((answer[1], shift) for answer, found in options.items() if (shift := _sure_shift(found)))
    placed = {}
    for answer, found in options.items():
        index = bisect_left(anchors, (answer[1],))
        own = index < len(anchors) and anchors[index] == (answer[1], _sure_shift(found))
        neighbours = anchors[max(index - 1, 0) : index] + anchors[index + own : index + own + 1]
        placed[answer] = _likeliest(context, answer[1], found, [shift for _, shift in neighbours])
    return placed


def occurrences(context: Context, text: str) -> list[tuple[Span, bool]]:
    """The best kind of occurrence that a text has, in order, each with whether it is a whole word."""
    found = _penalties(context, text, 0, _FROM_START)
    least = min(found.values(), default=0)
    return sorted((span, least < _INSIDE_WORD_PENALTY) for span, penalty in found.items() if penalty == least)


def place_by_text(found: Sequence[tuple[Span, bool]], near: int) -> Placement:
    """Choose among the `occurrences` of an answer with no offset: the nearest to `near`."""
    if not found:
        return NOWHERE
    index = bisect_left(found, near, key=lambda item: item[0][0])
    span, whole = min(found[max(index - 1, 0) : index + 1], key=lambda item: abs(item[0][0] - near))
    return Placement(*span, Reason.FOUND if whole and len(found) == 1 else Reason.GUESSED)


def _options(context: Context, answer: str, offset: int) -> Options:
    text = answer.strip()
    expected = offset + answer.index(text)
    found = _penalties(context, text, min(expected, len(context.text)), _NEAR_OFFSET)
    return {span[0] - expected: (span, penalty) for span, penalty in reversed(found.items())}


def _penalties(context: Context, text: str, around: int, each_way: int) -> dict[Span, int]:
    found = {
        span: 1 if context.is_whole_word(span) else _INSIDE_WORD_PENALTY
        for span in context.exact_spans(text, around, each_way)
    }
    for span in context.loose_spans(text, around, each_way):
        if context.is_whole_word(span):
            found.setdefault(span, _INEXACT_PENALTY)
        elif len(text) >= _TELLING_LENGTH:
            found.setdefault(span, _INEXACT_PENALTY * _INSIDE_WORD_PENALTY)
    return found


def _common_shift(options: Sequence[Options]) -> int | None:
    """The one shift that places every answer, if that is likelier than each having drifted its own way."""
    if len(options) < 2:
        return None
    costs = {
        shift: math.log1p(abs(shift)) + sum(math.log(found[shift][1]) for found in options)
        for shift in set(options[0]).intersection(*options[1:])
        # Answers that start at one place agree by necessity.
        if len({found[shift][0][0] for found in options}) > 1
    }
    if not costs:
        return None
    apart = sum(math.log(min(_costs(found).values())) for found in options)
    best = min(costs, key=lambda shift: (costs[shift], shift))
    return best if costs[best] <= apart + 1e-9 else None


def _sure_shift(found: Options) -> int | None:
    near = [shift for shift in found if abs(shift) <= _REACH]
    return near[0] if len(near) == 1 else None


def _costs(found: Options) -> Mapping[int, int]:
    return {shift: (1 + abs(shift)) * penalty for shift, (_, penalty) in found.items()}


def _likeliest(context: Context, offset: int, found: Options, shown: Sequence[int]) -> Placement:
    # Drift that builds up along a context lies between that of the answers on either side.
    growing = len(shown) == 2 and shown[0] * shown[1] > 0
    agreeing = {shift for shift in found if shift in shown or (growing and min(shown) < shift < max(shown))}
    costs = {**_costs(found), **{shift: found[shift][1] for shift in agreeing}}
    shift = min(costs, key=lambda shift: (costs[shift], abs(shift), shift))
    span, penalty = found[shift]
    if shift in agreeing or abs(shift) <= (_REACH if offset else _REACH_FROM_ZERO):
        return Placement(*span, Reason.DRIFTED)
    rivals = sum(other <= penalty for _, other in found.values()) > 1
    return Placement(*span, Reason.GUESSED if rivals or penalty >= _INSIDE_WORD_PENALTY else Reason.FOUND)
