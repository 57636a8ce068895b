"""Window arithmetic, in pure numpy: which context tokens each row holds, and which tokens an answer covers.

The windows are those of the tokenizer's own overflow: each starts `stride` tokens before the previous one ends.
They can move on only if a row leaves its context more tokens than the stride. Where it does not, default settings
shrink until it does, and settings that the user chose are refused.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bridge.errors import SettingsError, argument, warn
from bridge.ragged import Array, offsets_of, owners, positions

from ..settings import Default, FeatureSettings
from ..tokenization import Tokens

NO_TOKEN = -1
# To honour a stride, questions are not cut below this many tokens, since most would lose their sense.
_SHORTEST_QUESTION = 16

Result = TypeVar("Result")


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
    check_room(settings, special_count, int(question_lengths[overflow > 0].max(initial=1)))
    step = np.maximum(room - settings.stride, 1)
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


def holds_answer(start: Array, length: Array, answer_tokens: Array) -> Array:
    """Whether each window holds the whole of its answer."""
    holds: Array = (answer_tokens[:, 0] >= start) & (answer_tokens[:, 1] < start + length)
    return holds


class NoRoomError(SettingsError):
    """Windows could not move on through a context."""

    special_count = 0


def check_room(settings: FeatureSettings, special_count: int, question_length: int = 1) -> None:
    """Refuse settings under which windows cannot move on, for a question of this many tokens."""
    length, stride = settings.max_length, settings.stride
    room = length - special_count - question_length
    if room > stride:
        return
    fixes = [argument("max_length", stride + settings.max_question_length + special_count + 32)]
    if changes := _smaller_settings(settings, special_count, free_stride=True, free_question=True):
        fixes.insert(0, _spelled(changes))
    error = NoRoomError(
        f"a row of {length} tokens, less {special_count} special and {question_length} for the question, leaves "
        f"{max(room, 0)} for the context, which must be more than the stride of {stride}; use {' or '.join(fixes)}"
    )
    error.special_count = special_count
    raise error


def with_room(work: Callable[[FeatureSettings], Result], settings: FeatureSettings) -> Result:
    """Give `work(settings)`. If that finds no room, shrink the settings that the user left alone, say so, and redo it.

    Whether the defaults fit can depend on the data's longest question. Trying them first costs nothing where they do,
    and keeps those results the same as if the user had spelled them out.
    """
    stride, question = settings.stride, settings.max_question_length
    settings = settings.unmarked()
    try:
        return work(settings)
    except NoRoomError as error:
        changes = _smaller_settings(
            settings, error.special_count, isinstance(stride, Default), isinstance(question, Default)
        )
        if not changes:
            raise
    warn(f"the defaults leave the context too little of a row of {settings.max_length}, so using {_spelled(changes)}")
    return work(replace(settings, **changes))


def shrunk(settings: FeatureSettings, special_count: int) -> FeatureSettings:
    """Give settings that leave room beside any question. Those that already do are unchanged."""
    if settings.max_length - special_count - settings.max_question_length > settings.stride:
        return settings
    return replace(settings, **_smaller_settings(settings, special_count, free_stride=True, free_question=True))


def _smaller_settings(
    settings: FeatureSettings, special_count: int, free_stride: bool, free_question: bool
) -> dict[str, Any]:
    """Give new values for the settings that are free to change, so that any data fits, or nothing if none would do.

    The question gets at most half a row, and the stride at most half of the rest.
    """
    usable = settings.max_length - special_count
    stride, question = settings.stride, settings.max_question_length
    if free_question and free_stride:
        question = min(question, settings.max_length // 2, usable - 1)
    elif free_question:
        question = min(question, max(2 * (usable - stride) // 3, _SHORTEST_QUESTION))
    if free_stride:
        stride = min(stride, (usable - question) // 2)
    if question < 1 or not 0 <= stride < usable - question:
        return {}
    fitted = {"stride": stride, "max_question_length": question}
    return {name: value for name, value in fitted.items() if value != getattr(settings, name)}


def _spelled(changes: dict[str, int]) -> str:
    """Write new values as the arguments or flags that would set them."""
    return " with ".join(argument(name, value) for name, value in changes.items())
