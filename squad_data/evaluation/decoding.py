"""Logits to answers: the best span over all of a question's windows, within the context.

The search is exact, not over the top twenty starts and ends, and takes the logits a block at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bridge.arguments import check_whole
from bridge.errors import warn
from bridge.ragged import Array, offsets_of, positions

from ..batching.rows import Rows
from ..features.columns import Features
from ..settings import DEFAULT_MAX_ANSWER_LENGTH

LogitBlock = tuple[Array, Array, Array]
"""Row numbers, and their start and end logits as `(rows, length)`. Rows in a length bucket are shorter than others."""


@dataclass(frozen=True)
class Span:
    """A passage of the context that could be the answer.

    Attributes:
        text: The passage, which is `context[start:end]`.
        start: The offset of its first character.
        end: The offset just after its last character.
        score: The start logit plus the end logit.
    """

    text: str
    start: int
    end: int
    score: float


@dataclass(frozen=True, eq=False)
class Decoded:
    """Each question's candidates, the best first, as columns. A question whose context has no token has none."""

    features: Features
    offsets: Array
    """Question `q` has the candidates from `offsets[q]` up to `offsets[q + 1]`."""
    spans: Array
    scores: Array
    null_odds: Array
    """Each question's lowest no-answer score over its windows, less its best span's score."""
    probabilities: Array | None
    """`(questions, 2)`: the probability of the best span, and that of "no answer"."""

    def best(self) -> tuple[list[str], Array]:
        """Give each question's best text and its start in the context. Without a candidate they are "" and -1."""
        has_any = np.diff(self.offsets) > 0
        texts, starts = np.full(len(has_any), "", object), np.full(len(has_any), -1)
        texts[has_any], starts[has_any] = self._passages(self.offsets[:-1][has_any])
        return texts.tolist(), starts

    def candidates(self, first: int, stop: int) -> list[list[tuple[str, int, int, float]]]:
        """Give the fields of each `Span` of these questions. They are made on demand, since there may be millions."""
        bounds = self.offsets[first : stop + 1]
        texts, starts = self._passages(np.arange(bounds[0], bounds[-1]))
        ends = starts + np.fromiter(map(len, texts), np.int64, len(texts))
        spans = list(
            zip(texts, starts.tolist(), ends.tolist(), self.scores[bounds[0] : bounds[-1]].tolist(), strict=True)
        )
        return [spans[start:end] for start, end in pairwise((bounds - bounds[0]).tolist())]

    def _passages(self, candidates: Array) -> tuple[list[str], Array]:
        context_text = lru_cache(maxsize=1024)(self.features.ragged("context_text").text)
        contexts = self.features.columns["context"][np.searchsorted(self.offsets, candidates, "right") - 1]
        spans = self.spans[candidates]
        places = zip(contexts.tolist(), *spans.T.tolist(), strict=True)
        # Some tokenizers count the space before a word as part of it.
        texts = [context_text(context)[start:end].lstrip() for context, start, end in places]
        return list(map(str.rstrip, texts)), spans[:, 1] - np.fromiter(map(len, texts), np.int64, len(texts))


@dataclass(frozen=True, eq=False)
class WindowSpans:
    """Each window's best spans, before the windows of a question are compared."""

    features: Features

    # One entry a span, in no order
    windows: Array
    characters: Array
    scores: Array

    # One entry a window
    null_scores: Array
    log_totals: Array | None
    """Taking this from a score gives the logarithm of its probability."""


def decode(
    rows: Rows,
    blocks: Iterable[LogitBlock],
    max_answer_length: int = DEFAULT_MAX_ANSWER_LENGTH,
    n_best: int = 1,
    *,
    probabilities: bool = True,
) -> Decoded:
    """Find each question's best spans."""
    return ranked(window_spans(rows, blocks, max_answer_length, n_best, probabilities), n_best)


def window_spans(
    rows: Rows, blocks: Iterable[LogitBlock], max_answer_length: int, n_best: int, probabilities: bool = True
) -> WindowSpans:
    """Find each window's best spans. `blocks` must cover every row once, in any order, and hold no NaN.

    A probability is that of the start times that of the end, each a softmax over one window's context and its
    no-answer position. Scores alone do not need them.
    """
    max_answer_length, n_best = check_whole("max_answer_length", max_answer_length), check_whole("n_best", n_best)
    features = rows.features
    null_scores, log_totals = np.zeros((2, len(features)), np.float32)
    found, flat_rows = [], 0
    for numbers, *logits in blocks:
        length = logits[0].shape[1]
        flat_rows += int(np.count_nonzero(logits[0].max(axis=1) == logits[0].min(axis=1)))
        place = rows.placement(numbers, length)
        context_at, null_at = (place.row * length + place.column + at for at in features.landmarks(place.windows))
        null_start, null_end = (side.ravel()[null_at] for side in logits)
        null_scores[place.windows] = null_start + null_end
        starts, ends = _context_logits(logits, context_at, features.columns["window_length"][place.windows])
        if probabilities:
            log_totals[place.windows] = _log_total(starts, null_start) + _log_total(ends, null_end)
        first, last, scores = _best_spans(starts, ends, min(max_answer_length, starts.shape[1]), n_best)
        window, rank = np.nonzero(scores > -np.inf)
        base = features.first_tokens(place.windows)[window]
        spans = features.columns["context_spans"]
        characters = np.stack([spans[base + first[window, rank], 0], spans[base + last[window, rank], 1]], axis=1)
        found.append((place.windows[window].astype(np.int32), characters, scores[window, rank]))
    if flat_rows:
        warn(f"{flat_rows:,} of {len(rows):,} rows have the same start logit everywhere; check that the model ran")
    windows, characters, scores = map(np.concatenate, zip(*found, strict=True))
    return WindowSpans(features, windows, characters, scores, null_scores, log_totals if probabilities else None)


def _context_logits(sides: Iterable[Array], starts: Array, lengths: Array) -> Iterator[Array]:
    """Yield each window's context logits from column 0 on, with -inf after them."""
    width = max(int(lengths.max()), 1)
    ceiling = sliding_window_view(np.repeat(np.array([np.inf, -np.inf], np.float32), width), width)[width - lengths]
    for logits in sides:
        flat = logits.ravel()
        if starts.max() + width > len(flat):
            flat = np.concatenate([flat, np.zeros(width, np.float32)])
        context = sliding_window_view(flat, width)[starts]
        yield np.minimum(context, ceiling, out=context)


def _best_spans(starts: Array, ends: Array, longest: int, count: int) -> tuple[Array, Array, Array]:
    """Find the first token, last token and score of each window's `count` best spans, in no order."""
    ends = np.concatenate([ends, np.full((len(ends), longest - 1), -np.inf, np.float32)], axis=1)
    # The best end within reach of each start, by doubling the reach.
    best_end, reach = ends, 1
    while reach < longest:
        step = min(reach, longest - reach)
        best_end, reach = np.maximum(best_end[:, :-step], best_end[:, step:]), reach + step
    # The best spans can only begin at the starts whose own best spans are best.
    firsts = _top(starts + best_end, count)
    window = np.arange(len(starts))[:, None]
    scores = starts[window, firsts, None] + sliding_window_view(ends, longest, axis=1)[window, firsts]
    scores = scores.reshape(len(starts), -1)
    picks = _top(scores, count)
    first = firsts[window, picks // longest]
    return first, first + picks % longest, scores[window, picks]


def _top(values: Array, count: int) -> Array:
    """Find the places of each row's `count` highest values. Of equal values, the earlier ones are taken."""
    if count == 1:
        return np.asarray(values.argmax(axis=1))[:, None]
    count = min(count, values.shape[1])
    lowest = np.partition(values, -count, axis=1)[:, -count, None]
    above, tied = values > lowest, values == lowest
    room = count - np.count_nonzero(above, axis=1, keepdims=True)
    taken = above | (tied & (np.cumsum(tied, axis=1, dtype=np.int32) <= room))
    places: Array = np.flatnonzero(taken).reshape(-1, count) % values.shape[1]
    return places


def _log_total(context: Array, null: Array) -> Array:
    """The logarithm of each window's softmax denominator."""
    highest = np.nan_to_num(np.maximum(context.max(axis=1), null))
    total = np.exp(context - highest[:, None]).sum(axis=1) + np.exp(null - highest)
    log_total: Array = highest + np.log(np.maximum(total, 1))
    return log_total


def ranked(found: WindowSpans, n_best: int) -> Decoded:
    """Keep each question's `n_best` best candidates."""
    features, windows, spans, scores = found.features, found.windows, found.characters, found.scores
    null, log_totals = found.null_scores, found.log_totals
    window_questions, count = features.columns["window_question"], features.account.questions
    questions = window_questions[windows]
    order = np.lexsort((-scores, spans[:, 1], spans[:, 0], questions))
    # Overlapping windows find the same span; its best score stands.
    repeated = np.zeros(len(order), bool)
    repeated[1:] = (np.diff(questions[order]) == 0) & ~np.diff(spans[order], axis=0).any(axis=1)
    order = order[~repeated]
    # Ties go to the earlier span, so that packing, which reorders windows, changes no answer.
    order = order[np.lexsort((-scores[order], questions[order]))]
    counts = np.bincount(questions[order], minlength=count)
    order = order[positions(counts) < n_best]
    offsets = offsets_of(np.minimum(counts, n_best))

    best, best_scores = order[offsets[:-1][counts > 0]], np.full(count, -np.inf)
    best_scores[counts > 0] = scores[best]
    null_windows = np.lexsort((null, window_questions))[np.searchsorted(window_questions, np.arange(count))]
    with np.errstate(invalid="ignore", over="ignore"):
        limit = float(np.finfo(np.float32).max)
        odds = np.nan_to_num(null[null_windows] - best_scores, nan=limit, posinf=limit, neginf=-limit)
        probabilities = None
        if log_totals is not None:
            best_scores[counts > 0] -= log_totals[windows[best]]
            logs = np.stack([best_scores, (null - log_totals)[null_windows]], axis=1)
            probabilities = np.exp(np.fmin(logs, 0))
    return Decoded(features, offsets, spans[order], scores[order], odds, probabilities)
