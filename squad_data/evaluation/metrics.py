"""One question's exact match and F1, with the arithmetic of the official SQuAD scripts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from bridge.ragged import Array

from ..normalization import check_language, normalize
from . import Rules


def question_scores(
    gold: Sequence[Sequence[str]], predictions: Sequence[str], language: str | None = None, rules: Rules = "2.0"
) -> tuple[Array, Array]:
    """Give each question's exact match and F1, from 0 to 1, against the gold answer that suits it best."""
    exact, f1 = [1.0] * len(gold), [1.0] * len(gold)
    # Most answers of a good model are the gold text itself, and need no normalizing.
    differing = [
        (question, answers, text)
        for question, (answers, text) in enumerate(zip(gold, predictions, strict=True))
        if rules == "1.1" or not answers or answers.count(text) < len(answers)
    ]
    texts = list({*(text for *_, text in differing), *chain.from_iterable(answers for _, answers, _ in differing)})
    normal = dict(zip(texts, normalize(texts, language), strict=True)).__getitem__
    units = _characters if check_language(language) == "ko" else str.split
    for question, answers, text in differing:
        predicted = normal(text)
        if not predicted and rules == "1.1":
            # A gold answer that normalizes to nothing still matches, but shares no word.
            exact[question], f1[question] = float("" in map(normal, answers)), 0.0
        elif not predicted:
            # Gold answers that normalize to nothing count only where there are no others.
            exact[question] = f1[question] = float(not any(map(normal, answers)))
        elif predicted not in map(normal, answers):
            words = units(predicted)
            exact[question] = 0.0
            f1[question] = max([_f1(words, units(normal(answer))) for answer in answers], default=0.0)
    return np.array(exact), np.array(f1)


def _characters(text: str) -> list[str]:
    """KorQuAD's F1 counts characters, since Korean joins particles to the words that answers name."""
    return list(text.replace(" ", ""))


def _f1(predicted: list[str], gold: list[str]) -> float:
    distinct = set(gold)
    shared = len(distinct.intersection(predicted))
    if not shared:
        return 0.0
    if len(distinct) < len(gold):
        shared = (Counter(predicted) & Counter(gold)).total()
    precision, recall = shared / len(predicted), shared / len(gold)
    return 2 * precision * recall / (precision + recall)
