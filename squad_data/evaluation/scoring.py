"""Turn decoded spans into final answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np

from bridge.errors import warn
from bridge.ragged import Array

from ..features.columns import Features
from .decoding import Decoded, Span
from .grading import AnswerKey, Grading, Submission
from .metrics import Rules


@dataclass(frozen=True)
class Answer:
    """A model's answer to one question.

    Attributes:
        id: The question's id.
        text: The answer, which is `context[start:end]`, or "" for "no answer".
        null_odds: The no-answer score less the best span's. Above the threshold, the answer is "no answer".
        candidates: The best spans, the best first, whether or not the answer is "no answer".
        start: The offset of the answer's first character, or None for "no answer".
        end: The offset just after its last character, or None.
        probability: The model's probability of this answer, from 0 to 1, within the window that gave it.

    Example:
        sure = [answer for answer in dm.answers(*logits) if answer.probability > 0.9]
    """

    id: str
    text: str
    null_odds: float
    candidates: tuple[Span, ...]
    start: int | None = None
    end: int | None = None
    probability: float | None = None


@dataclass(frozen=True, eq=False)
class Predictions:
    features: Features
    decoded: Decoded
    null_threshold: float | None = None
    """Odds above it mean "no answer". Default: 0 for data with unanswerable questions, else never."""

    @property
    def threshold(self) -> float | None:
        if self.null_threshold is None and self.features.account.unanswerable:
            return 0.0
        return self.null_threshold

    @cached_property
    def best(self) -> tuple[list[str], Array]:
        return self.decoded.best()

    @cached_property
    def declined(self) -> Array:
        """Whether each question's answer is "no answer"."""
        above = self.decoded.null_odds > (np.inf if self.threshold is None else self.threshold)
        declined: Array = above | (self.best[1] < 0)
        return declined

    def ids(self) -> list[str]:
        return self.features.ragged("id_text").texts()

    def texts(self) -> list[str]:
        return self.submission.final_texts

    def probabilities(self) -> list[float | None]:
        if (both := self.decoded.probabilities) is None:
            return [None] * len(self.declined)
        return list(np.where(self.declined, both[:, 1], both[:, 0]).tolist())

    def answers(self) -> list[Answer]:
        ids, answers = self.ids(), []
        warn_of_repeated_ids(ids)
        columns = self.declined.tolist(), self.decoded.null_odds.tolist(), self.decoded.candidates(0, len(ids))
        for key, probability, declined, odds, found in zip(ids, self.probabilities(), *columns, strict=True):
            text, start, end = ("", None, None) if declined else found[0][:3]
            answers.append(Answer(key, text, odds, tuple(starmap(Span, found)), start, end, probability))
        return answers

    @cached_property
    def submission(self) -> Submission:
        odds = None if self.threshold is None else self.decoded.null_odds
        texts, starts = self.best
        return Submission(texts, odds, self.threshold or 0.0, starts=starts, probabilities=self.probabilities())

    def graded(self, language: str | None = None, rules: Rules = "2.0") -> Grading:
        return Grading(AnswerKey.of_features(self.features), self.submission, language, rules)

    def scores(self, language: str | None = None, rules: Rules = "2.0") -> dict[str, float]:
        return self.graded(language, rules).scores()


def warn_of_repeated_ids(ids: Sequence[str]) -> None:
    if repeated := len(ids) - len(set(ids)):
        example = Counter(ids).most_common(1)[0][0]
        warn(f"questions that repeat an id, such as {example!r}: {repeated:,}; a dict keyed by id would lose them")
