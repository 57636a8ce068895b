"""Rank spans as the question-answering pipeline of transformers 5.2 did, so that programs keep their thresholds.

It differs from `Answer` in three ways. Spans of different windows are compared by probability, not by logits. A span
grows to whole words. Spans with the same text, in any letter case, become one result with the sum of their scores.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from bridge.ragged import Array, offsets_of

from ..evaluation.decoding import WindowSpans
from ..examples import Examples

Result = dict[str, Any]


def spans_per_window(top_k: int, align_to_words: bool) -> int:
    """The pipeline took spare spans, since several may grow into the same words. They count towards the score."""
    return 2 * top_k + 10 if align_to_words else top_k


def ranked_results(
    examples: Examples, spans: WindowSpans, backend: Any | None, may_decline: bool
) -> Iterator[list[Result]]:
    """Give each question's results, the best first. With a tokenizer's `backend`, spans grow to its words."""
    assert spans.log_totals is not None
    window_questions = spans.features.columns["window_question"]
    no_answer = np.ones(len(examples))
    np.minimum.at(no_answer, window_questions, np.exp(spans.null_scores - spans.log_totals))
    order = np.lexsort((-spans.scores, spans.windows))
    scores = np.exp(spans.scores - spans.log_totals[spans.windows])[order]
    bounds = offsets_of(np.bincount(window_questions[spans.windows], minlength=len(examples)))

    @lru_cache(1)
    def encoded(context: str) -> Any:
        # The tokenizer cannot take half of a surrogate pair. Its replacement keeps every offset.
        return backend and backend.encode(context.encode(errors="replace").decode(), add_special_tokens=False)

    for question, index in enumerate(examples.context_index.tolist()):
        own, context = slice(*bounds[question : question + 2]), examples.contexts[index]
        results = _merged(context, spans.characters[order[own]], scores[own], encoded(context))
        if may_decline or not results:
            results.append({"score": float(no_answer[question]), "start": 0, "end": 0, "answer": ""})
        yield sorted(results, key=lambda result: -result["score"])


def _merged(context: str, spans: Array, scores: Array, encoding: Any) -> list[Result]:
    by_text: dict[str, Result] = {}
    for span, score in zip(spans.tolist(), scores.tolist(), strict=True):
        start, end = _whole_words(encoding, *span) if encoding else span
        text = context[start:end]
        by_text.setdefault(text.lower(), {"score": 0.0, "start": start, "end": end, "answer": text})["score"] += score
    return list(by_text.values())


def _whole_words(encoding: Any, start: int, end: int) -> tuple[int, int]:
    first, last = encoding.char_to_word(start), encoding.char_to_word(max(end - 1, start))
    if first is None or last is None:
        return start, end
    return encoding.word_to_chars(first)[0], encoding.word_to_chars(last)[1]
