"""Logits to answers: the best span over all of a question's windows, within the context.

The search is exact, not over the top twenty starts and ends, and takes the logits a block at a time. Spans are
ranked by their start plus end logit, which unlike a window's probabilities can be compared between windows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from operator import getitem

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bridge.errors import warn
from bridge.ragged import Array, offsets_of, positions

from ..batching.rows import Rows
from ..features.columns import Features
from . import ScoreOptions
from .span_edges import whole_spans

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
    questions: range
    """Those of the features' questions that were decoded."""
    offsets: Array
    """The `q`th of them has the candidates from `offsets[q]` up to `offsets[q + 1]`."""
    spans: Array
    scores: Array
    null_odds: Array
    """Each question's lowest no-answer score over its windows, less its best span's score."""
    probabilities: Array | None
    """`(questions, 2)`: the probability of the best span, and that of "no answer" in the same window."""
    skipped_windows: Array

    def best(self) -> tuple[list[str], Array, Array]:
        """Give each question's best text, its start in the context and its score, or else "", -1 and -inf."""
        has_any = np.diff(self.offsets) > 0
        firsts = self.offsets[:-1][has_any]
        texts, starts, scores = (np.full(len(has_any), blank) for blank in (np.array("", object), -1, -np.inf))
        texts[has_any] = self._texts(firsts)
        starts[has_any], scores[has_any] = self.spans[firsts, 0], self.scores[firsts]
        return texts.tolist(), starts, scores

    def candidates(self, first: int, stop: int) -> list[list[tuple[str, int, int, float]]]:
        """Give the fields of each `Span` of these questions. They are made on demand, since there may be millions."""
        bounds = self.offsets[first : stop + 1]
        own = np.arange(bounds[0], bounds[-1])
        spans = list(zip(self._texts(own), *self.spans[own].T.tolist(), self.scores[own].tolist(), strict=True))
        return [spans[start:end] for start, end in pairwise((bounds - bounds[0]).tolist())]

    def _texts(self, candidates: Array) -> list[str]:
        questions = self.questions.start + np.searchsorted(self.offsets, candidates, "right") - 1
        texts = map(_context_texts(self.features), self.features.columns["context"][questions].tolist())
        return list(map(getitem, texts, map(slice, *self.spans[candidates].T.tolist())))


@dataclass(frozen=True, eq=False)
class WindowSpans:
    """Each window's best spans, before the windows of a question are compared."""

    features: Features
    questions: range

    # One entry a span, in no order
    windows: Array
    characters: Array
    scores: Array

    # One entry a window that the model read, in order
    read: Array
    null_scores: Array
    log_totals: Array | None
    """Taking this from a score gives the logarithm of its probability."""

    @property
    def span_questions(self) -> Array:
        """Each span's question, counted from the first of `questions`."""
        return np.asarray(self.features.columns["window_question"][self.windows] - self.questions.start)

    @property
    def read_offsets(self) -> Array:
        """Where each question's windows begin in `read`, and where the last one's end."""
        return self.read.searchsorted(self.features.window_offsets(self.questions))


def window_spans(rows: Rows, blocks: Iterable[LogitBlock], options: ScoreOptions, whole: bool = True) -> WindowSpans:
    """Find each window's best spans. `blocks` must cover every row once, in any order, and hold no NaN.

    The rows must hold some windows of each of a run of questions.

    A probability is that of the start times that of the end, each a softmax over one window's context and its
    no-answer position. Without `whole`, spans are the tokens' own, which may cut a word or be only spaces.
    """
    features, longest = rows.features, options.span_limit
    read = np.arange(len(features)) if rows.windows is None else np.sort(rows.windows.values)
    null_scores, log_totals = np.zeros((2, len(read)), np.float32)
    context_text, flat_rows = _context_texts(features) if whole else None, 0
    found: list[tuple[Array, Array, Array]] = []
    for numbers, *logits in blocks:
        length = logits[0].shape[1]
        flat_rows += int(np.count_nonzero(logits[0].max(axis=1) == logits[0].min(axis=1)))
        place = rows.placement(numbers, length)
        context_at, null_at = (place.row * length + place.column + at for at in features.landmarks(place.windows))
        null_start, null_end = (side.ravel()[null_at] for side in logits)
        among_read = np.searchsorted(read, place.windows)
        null_scores[among_read] = null_start + null_end
        starts, ends = _context_logits(logits, context_at, features.columns["window_length"][place.windows])
        if options.probabilities:
            log_totals[among_read] = _log_total(starts, null_start) + _log_total(ends, null_end)
        if whole and features.settings.stride >= longest:
            _leave_cut_edges(features, place.windows, starts, ends)
        found += _distinct_spans(place.windows, starts, ends, options, partial(_characters, features, context_text))
    if flat_rows:
        warn(f"{flat_rows:,} of {len(rows):,} rows have the same start logit everywhere; check that the model ran")
    windows, characters, scores = map(np.concatenate, zip(*found, strict=True))
    totals = log_totals if options.probabilities else None
    first, last = features.columns["window_question"][read[[0, -1]]].tolist()
    return WindowSpans(features, range(first, last + 1), windows, characters, scores, read, null_scores, totals)


def _context_texts(features: Features) -> Callable[[int], str]:
    return lru_cache(maxsize=1024)(features.ragged("context_text").text)


def _leave_cut_edges(features: Features, windows: Array, starts: Array, ends: Array) -> None:
    """Rule out spans that touch an edge where the window cuts its context. The neighbouring window sees past it."""
    cut_before, cut_after = features.cut_edges(windows)
    starts[cut_before, 0] = -np.inf
    ends[cut_after, features.columns["window_length"][windows[cut_after]] - 1] = -np.inf


def _distinct_spans(
    windows: Array, starts: Array, ends: Array, options: ScoreOptions, characters: Callable[..., Array]
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the window, characters and score of each window's best spans.

    Several spans of tokens may be one span of text, or none, so a window with too few is searched again for more.
    """
    longest, tried = min(options.span_limit, starts.shape[1]), 2 * options.n_best - 1
    while len(windows):
        first, last, scores = _best_spans(starts, ends, longest, tried)
        at, rank = np.nonzero(scores > -np.inf)
        spans, scores = characters(windows[at], first[at, rank], last[at, rank]), scores[at, rank]
        kept = _best_of_each(at, spans, scores, options)
        has_enough = np.bincount(at[kept], minlength=len(windows)) == options.n_best
        again = ~has_enough & (np.bincount(at, minlength=len(windows)) == tried)
        kept = kept[~again[at[kept]]]
        yield windows[at[kept]].astype(np.int32), spans[kept], scores[kept]
        windows, starts, ends, tried = windows[again], starts[again], ends[again], 4 * tried


def _characters(
    features: Features, context_text: Callable[[int], str] | None, windows: Array, first: Array, last: Array
) -> Array:
    """Turn spans of tokens into `(spans, 2)` characters. Given the contexts' texts, they are made whole."""
    base, token_spans = features.first_tokens(windows), features.columns["context_spans"]
    spans = np.stack([token_spans[base + first, 0], token_spans[base + last, 1]], axis=1)
    if context_text is None:
        return spans
    contexts = features.columns["context"][features.columns["window_question"][windows]]
    distinct, owners = np.unique(contexts, return_inverse=True)
    return whole_spans(list(map(context_text, distinct.tolist())), owners, spans)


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


def _best_of_each(groups: Array, spans: Array, scores: Array, options: ScoreOptions) -> Array:
    """Give the places of each group's `n_best` best spans, by group and the best first. None is empty or repeated."""
    order = np.flatnonzero(spans[:, 0] < spans[:, 1])
    if (groups[1:] > groups[:-1]).all():
        return order
    # Ties go to the earlier span, so that packing, which reorders windows, changes no answer.
    places = spans[:, 0].astype(np.int64) << 32 | spans[:, 1]
    order = order[np.lexsort((places[order], -scores[order], groups[order]))]
    if options.n_best > 1:
        # Of the copies of a span, the first in this order has the best score.
        alike = np.lexsort((places[order], groups[order]))
        is_new = (np.diff(groups[order[alike]], prepend=-1) != 0) | (np.diff(places[order[alike]], prepend=-1) != 0)
        order = order[np.sort(alike[is_new])]
    if not options.separate:
        return np.asarray(order[positions(np.bincount(groups[order])) < options.n_best])
    # Each round takes every group's best span, and drops those that overlap it.
    rounds = [order[:0]]
    while len(order) and len(rounds) <= options.n_best:
        is_best = np.diff(groups[order], prepend=-1) != 0
        rounds.append(order[is_best])
        best = spans[rounds[-1]][np.cumsum(is_best) - 1]
        order = order[(spans[order, 0] >= best[:, 1]) | (spans[order, 1] <= best[:, 0])]
    order = np.concatenate(rounds)
    return np.asarray(order[np.argsort(groups[order], kind="stable")])


def ranked(found: WindowSpans, options: ScoreOptions) -> Decoded:
    """Keep each question's `n_best` best candidates."""
    features, null, log_totals = found.features, found.null_scores, found.log_totals
    questions, count = found.span_questions, len(found.questions)
    order = _best_of_each(questions, found.characters, found.scores, options)
    counts = np.bincount(questions[order], minlength=count)
    offsets, read_offsets = offsets_of(counts), found.read_offsets
    first_windows, skipped = read_offsets[:-1], np.diff(features.window_offsets(found.questions) - read_offsets)

    best, best_scores, best_windows = order[offsets[:-1][counts > 0]], np.full(count, -np.inf), first_windows.copy()
    best_scores[counts > 0], best_windows[counts > 0] = found.scores[best], found.read.searchsorted(found.windows[best])
    with np.errstate(invalid="ignore", over="ignore"):
        limit = float(np.finfo(np.float32).max)
        odds = np.minimum.reduceat(null, first_windows) - best_scores
        odds = np.nan_to_num(odds, nan=limit, posinf=limit, neginf=-limit)
        probabilities = None
        if log_totals is not None:
            # Any window that is about something else is sure that it has no answer, which says nothing of the text.
            logs = np.stack([best_scores, null[best_windows]], axis=1) - log_totals[best_windows, None]
            probabilities = np.exp(np.fmin(logs, 0))
    spans, scores = found.characters[order], found.scores[order]
    return Decoded(features, found.questions, offsets, spans, scores, odds, probabilities, skipped)
