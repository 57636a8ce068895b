"""Window arithmetic, in pure numpy: which context tokens each row holds, and which tokens an answer covers.

The windows are those of the tokenizer's own overflow: each starts `stride` tokens before the previous one ends.
They can move on only if a row leaves its context more tokens than the stride. Settings must allow that beside the
longest question that they admit, so that a question's windows never depend on the other questions.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bridge.errors import SettingsError, argument
from bridge.ragged import Array, offsets_of, owners, positions, ranges

from ..settings import FeatureSettings
from ..tokenization import Tokens

NO_TOKEN = -1
# To honour a stride, questions are not cut below this many tokens, since most would lose their sense.
_SHORTEST_QUESTION = 16
# A pair has this many in RoBERTa, and three in BERT. With the larger count, no tokenizer has to be loaded to fit a row.
_SPECIAL_TOKENS = 4


@dataclass(frozen=True, eq=False)
class Windows:
    """Each array has one entry for each window, in question order. Every question has at least one window."""

    question: Array
    start: Array
    """Its first token's place in the context."""
    length: Array


def cut_windows(
    question_lengths: Array, context_lengths: Array, settings: FeatureSettings, special_count: int
) -> Windows:
    """Cut each question's context into windows. Lengths are in tokens, and the questions are already cut."""
    room = settings.max_length - special_count - question_lengths.astype(np.int64)
    overflow = np.maximum(context_lengths - room, 0)
    step = room - settings.stride
    counts = 1 - (-overflow // step)
    question = owners(counts)
    start = positions(counts) * step[question]
    return Windows(question, start, np.minimum(room[question], context_lengths[question] - start))


def covering_tokens(contexts: Tokens, context: Array, starts: Array, ends: Array) -> Array:
    """Give the first and last token that overlap each character span, as `(answers, 2)`, or `NO_TOKEN` if none does.

    Overlap is the one rule that holds where spans include a leading space, coincide, or share a character.
    """
    reach = int(max(contexts.spans.max(initial=0), ends.max(initial=0))) + 1

    def edges(side: int) -> Array:
        """Lay the contexts end to end, so that one sorted search serves them all. In place, to spare memory."""
        places = np.repeat(np.arange(len(contexts.lengths)) * reach, contexts.lengths)
        places += contexts.spans[:, side]
        return np.maximum.accumulate(places, out=places)

    shift = context.astype(np.int64) * reach
    first = np.searchsorted(edges(1), starts + shift, "right")
    last = np.searchsorted(edges(0), ends + shift, "left") - 1
    tokens = np.stack([first, last], axis=1) - offsets_of(contexts.lengths)[context, None]
    return np.where(((starts >= 0) & (first <= last))[:, None], tokens, NO_TOKEN)


def held_answers(windows: Windows, questions: Array, tokens: Array) -> Array:
    """Give `(windows, 2)`: the first of its question's answers that each window holds whole, or `NO_TOKEN`.

    `questions` and `tokens` have each answer's question, and its first and last token.
    """
    counts = np.bincount(windows.question)
    tried, answers = ranges(offsets_of(counts)[questions], counts[questions]), owners(counts[questions])
    start = windows.start[tried]
    holds = (tokens[answers, 0] >= start) & (tokens[answers, 1] < start + windows.length[tried])
    holders, firsts = np.unique(tried[holds], return_index=True)
    held = np.full((len(windows.question), 2), NO_TOKEN, np.int32)
    held[holders] = tokens[answers[holds][firsts]]
    return held


def with_sensible_step(usual: FeatureSettings, stride: int | None, question: int | None) -> FeatureSettings:
    """Keep the stride and the question length that were chosen, and cut the `usual` ones down to suit the row.

    The question gets at most half a row, and the stride at most half of the rest. Beside a chosen stride, the question
    leaves a third of the remaining tokens for a window to move on by.
    """
    length, usable = usual.max_length, usual.max_length - _SPECIAL_TOKENS
    if question is None:
        most = min(length // 2, usable - 1) if stride is None else 2 * (usable - stride) // 3
        if stride is not None and most < min(usual.max_question_length, length // 4, _SHORTEST_QUESTION):
            raise _no_room(replace(usual, stride=stride), "leaves too little for the question and for new text")
        question = max(min(usual.max_question_length, most), 1)
    if stride is None:
        stride = max(min(usual.stride, (usable - question) // 2), 0)
    return replace(usual, stride=stride, max_question_length=question)


def has_room(settings: FeatureSettings, special_count: int = _SPECIAL_TOKENS) -> bool:
    """Whether windows move on beside the longest question."""
    return settings.max_length - special_count - settings.max_question_length > settings.stride


def check_room(settings: FeatureSettings, special_count: int) -> None:
    if not has_room(settings, special_count):
        question = argument("max_question_length", settings.max_question_length)
        raise _no_room(settings, f"leaves no room for new text beside {question}")


def _no_room(settings: FeatureSettings, fault: str) -> SettingsError:
    return SettingsError(
        f"in a row of {settings.max_length} tokens, {argument('stride', settings.stride)} {fault}; raise "
        f"{argument('max_length')}, or leave out {argument('stride')} and {argument('max_question_length')}, "
        "which then shrink to fit"
    )
