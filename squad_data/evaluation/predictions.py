"""A model's final answers: each question's best span, or "no answer" where the odds pass the threshold.

`Predictions` holds them for a whole data set, and hands them to `grading`, which computes EM and F1.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap

import numpy as np

from bridge.errors import warn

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

    def answers(self) -> list[Answer]:
        ids, given, answers = self.ids(), self.submission, []
        warn_of_repeated_ids(ids)
        probabilities = given.probabilities or [None] * len(ids)
        columns = given.declined.tolist(), self.decoded.null_odds.tolist(), self.decoded.candidates(0, len(ids))
        for key, probability, declined, odds, spans in zip(ids, probabilities, *columns, strict=True):
            text, start, end = spans[0][:3] if spans and not declined else ("", None, None)
            answers.append(Answer(key, text, odds, tuple(starmap(Span, spans)), start, end, probability))
        return answers

    def graded(self) -> Grading:
        return Grading(AnswerKey.of_features(self.decoded.features), self.submission, self.options)

    @cached_property
    def submission(self) -> Submission:
        """Without a threshold, a model may decline only where the data has unanswerable questions."""
        decoded, threshold = self.decoded, self.options.null_threshold
        may_decline = threshold is not None or decoded.features.account.unanswerable
        texts, starts = decoded.best()
        given = Submission(texts, decoded.null_odds if may_decline else None, threshold or 0.0, starts=starts)
        if decoded.probabilities is None:
            return given
        of_span, of_no_answer = decoded.probabilities.T
        return replace(given, probabilities=np.where(given.declined | (starts < 0), of_no_answer, of_span).tolist())


def warn_of_repeated_ids(ids: Sequence[str]) -> None:
    if repeated := len(ids) - len(set(ids)):
        example = Counter(ids).most_common(1)[0][0]
        warn(f"questions that repeat an id, such as {example!r}: {repeated:,}; a dict keyed by id would lose them")
