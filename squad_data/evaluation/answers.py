"""A model's final answers: each question's best span, or "no answer" where the odds pass the threshold.

`Predictions` holds them for a whole data set, and hands them to `grading`, which computes EM and F1.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np

from bridge.errors import DataError, warn
from bridge.ragged import Array

from ..batching.rows import Rows
from . import ScoreOptions
from .decoding import Decoded, LogitBlock, Span, decode
from .grading import AnswerKey, Grading, Submission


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
    """The answers to all the questions of some data, in file order."""

    decoded: Decoded
    options: ScoreOptions

    @classmethod
    def of(cls, rows: Rows, blocks: Iterable[LogitBlock], options: ScoreOptions) -> Predictions:
        """Decode the logits of every row."""
        decoded = decode(rows, blocks, options.max_answer_length, options.n_best, probabilities=options.probabilities)
        return cls(decoded, options)

    def ids(self) -> list[str]:
        return self.decoded.features.ragged("id_text").texts()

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
        for key, probability, declined, odds, spans in zip(ids, self.probabilities(), *columns, strict=True):
            text, start, end = ("", None, None) if declined else spans[0][:3]
            answers.append(Answer(key, text, odds, tuple(starmap(Span, spans)), start, end, probability))
        return answers

    def graded(self) -> Grading:
        """Hold the answers against the gold ones."""
        return Grading(AnswerKey.of_features(self.decoded.features), self.submission, self.options)

    def scores(self) -> dict[str, float]:
        if not (scores := self.graded().scores()):
            raise DataError("the data has no answers, so there is nothing to score against")
        return scores

    @property
    def threshold(self) -> float | None:
        """Odds above it mean "no answer". Unless one is given, only data with unanswerable questions has one."""
        if self.options.null_threshold is None and self.decoded.features.account.unanswerable:
            return 0.0
        return self.options.null_threshold

    @cached_property
    def declined(self) -> Array:
        """Whether each answer is "no answer", by the threshold or for want of any span."""
        above = self.decoded.null_odds > (np.inf if self.threshold is None else self.threshold)
        return np.asarray(above | (np.diff(self.decoded.offsets) == 0))

    @cached_property
    def submission(self) -> Submission:
        odds = None if self.threshold is None else self.decoded.null_odds
        texts, starts = self.decoded.best()
        return Submission(texts, odds, self.threshold or 0.0, starts=starts, probabilities=self.probabilities())


def warn_of_repeated_ids(ids: Sequence[str]) -> None:
    if repeated := len(ids) - len(set(ids)):
        example = Counter(ids).most_common(1)[0][0]
        warn(f"questions that repeat an id, such as {example!r}: {repeated:,}; a dict keyed by id would lose them")
