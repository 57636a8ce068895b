"""Choose the windows of a long context that best match its question, by BM25 over the token ids."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from bridge.ragged import Array

from .columns import Features

# These are BM25's usual constants: how soon a repeated token stops counting, and how much a window's length matters.
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75


def best_windows(features: Features, questions: range, most: int | None) -> Array:
    """Give up to `most` windows of each question, in order. A token's rarity is taken from that question's context."""
    chosen = []
    for question, (first, stop) in zip(questions, pairwise(features.window_offsets(questions)), strict=True):
        windows = np.arange(first, stop)
        if most and len(windows) > most:
            windows = np.sort(windows[np.argsort(-_bm25(features, question, windows), kind="stable")[:most]])
        chosen.append(windows)
    return np.concatenate(chosen)


def _bm25(features: Features, question: int, windows: Array) -> Array:
    terms = np.unique(features.ragged("question_ids")[question])
    context = features.ragged("context_ids")[features.columns["context"][question]]
    starts, lengths = features.columns["window_start"][windows], features.columns["window_length"][windows]
    # With the matches sorted by term and then by place, two searches count each term in each window.
    places = np.flatnonzero(np.isin(context, terms))
    matches = np.sort(np.searchsorted(terms, context[places]) * len(context) + places)
    firsts = np.arange(len(terms))[:, None] * len(context) + starts
    counts = np.searchsorted(matches, firsts + lengths) - np.searchsorted(matches, firsts)
    holders = np.count_nonzero(counts, axis=1)[:, None]
    rarity = np.log1p((len(windows) - holders + 0.5) / (holders + 0.5))
    damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * lengths / lengths.mean())
    return np.asarray((rarity * counts / (counts + damping)).sum(axis=0))
