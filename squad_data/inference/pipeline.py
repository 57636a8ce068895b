"""Rank spans as the question-answering pipeline of transformers 5.2 did, so that programs keep their thresholds.

It differs from `Answer` in three ways. Spans of different windows are compared by probability, not by logits. A span
grows to whole words. Spans with the same text, in any letter case, become one result with the sum of their scores.

Two of its faults are not copied: a window's edge cuts no number, and text with no spaces is not taken for one word.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from bridge.ragged import Array, offsets_of

from ..evaluation.decoding import WindowSpans
from ..evaluation.span_edges import is_in_number, whole_end, whole_start
from ..examples import Examples
from ..normalization import UNSPACED_CHARACTERS

Result = dict[str, Any]

# Tibetan marks its syllables, so it is scored as it is, but a tokenizer may take a whole phrase for a word.
_UNSPACED = re.compile(f"[{UNSPACED_CHARACTERS}\u0f00-\u0fff]")


def spans_per_window(top_k: int, align_to_words: bool) -> int:
    """The pipeline took spare spans, since several may grow into the same words. They count towards the score."""
    return 2 * top_k + 10 if align_to_words else top_k


def ranked_results(
    examples: Examples, spans: WindowSpans, backend: Any | None, may_decline: bool
) -> Iterator[list[Result]]:
    """Give each question's results, the best first. With a tokenizer's `backend`, spans grow to its words."""
    assert spans.log_totals is not None
    no_answer = np.minimum.reduceat(np.exp(spans.null_scores - spans.log_totals), spans.read_offsets[:-1])
    order = np.lexsort((-spans.scores, spans.windows))
    scores = np.exp(spans.scores - spans.log_totals[spans.read.searchsorted(spans.windows)])[order]
    bounds = offsets_of(np.bincount(spans.span_questions, minlength=len(spans.questions)))
    places = np.column_stack([spans.characters, _touches_edges(spans)])[order]

    @lru_cache(1)
    def encoded(context: str) -> Any:
        # The tokenizer cannot take half of a surrogate pair. Its replacement keeps every offset.
        return backend and backend.encode(context.encode(errors="replace").decode(), add_special_tokens=False)

    for question, index in enumerate(examples.context_index[spans.questions].tolist()):
        own, context = slice(*bounds[question : question + 2]), examples.contexts[index]
        results = _merged(context, places[own], scores[own], encoded(context))
        if may_decline or not results:
            results.append({"score": float(no_answer[question]), "start": 0, "end": 0, "answer": ""})
        yield sorted(results, key=lambda result: -result["score"])


def _touches_edges(spans: WindowSpans) -> Array:
    """Give `(spans, 2)`: whether each begins with its window's first token, and whether it ends with the last."""
    columns, first = spans.features.columns, spans.features.first_tokens(spans.windows)
    last = first + columns["window_length"][spans.windows] - 1
    return np.asarray(spans.characters == columns["context_spans"][np.column_stack([first, last]), [0, 1]])


def _merged(context: str, places: Array, scores: Array, encoding: Any) -> list[Result]:
    by_text: dict[str, Result] = {}
    for (start, end, opens_window, closes_window), score in zip(places.tolist(), scores.tolist(), strict=True):
        if opens_window and is_in_number(context, start):
            start = whole_start(context, start)
        if closes_window and is_in_number(context, end):
            end = whole_end(context, end)
        if encoding:
            start, end = _whole_words(context, encoding, start, end)
        text = context[start:end]
        by_text.setdefault(text.lower(), {"score": 0.0, "start": start, "end": end, "answer": text})["score"] += score
    return list(by_text.values())


def _whole_words(context: str, encoding: Any, start: int, end: int) -> tuple[int, int]:
    first, last = encoding.char_to_word(start), encoding.char_to_word(max(end - 1, start))
    if first is None or last is None:
        return start, end
    opening, closing = encoding.word_to_chars(first), encoding.word_to_chars(last)
    return (
        whole_start(context, start) if _UNSPACED.search(context, *opening) else opening[0],
        whole_end(context, end) if _UNSPACED.search(context, *closing) else closing[1],
    )
