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

from bridge.errors import DataError, argument, counted, warn
from bridge.ragged import Array

from ..batching.rows import Rows
from ..features.columns import Features
from . import ScoreOptions
from .decoding import Decoded, LogitBlock, Span, ranked, window_spans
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
        probability: The model's probability of this answer, from 0 to 1, within the window of the best span.
        skipped_windows: The windows of the context that `max_windows` left unread.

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
    skipped_windows: int = 0


@dataclass(frozen=True, eq=False)
class Predictions:
    """The answers to a run of questions, in file order."""

    decoded: Decoded
    options: ScoreOptions

    @classmethod
    def of(cls, rows: Rows, blocks: Iterable[LogitBlock], options: ScoreOptions) -> Predictions:
        """Decode the logits of every row."""
        return cls(ranked(window_spans(rows, blocks, options), options), options)

    def ids(self) -> list[str]:
        return self.decoded.features.ragged("id_text").take(np.asarray(self.decoded.questions)).texts()

    def texts(self) -> list[str]:
        return self.submission.final_texts

    def probabilities(self) -> list[float | None]:
        if (both := self.decoded.probabilities) is None:
            return [None] * len(self.declined)
        return list(np.where(self.declined, both[:, 1], both[:, 0]).tolist())

    def answers(self) -> list[Answer]:
        ids, answers = self.ids(), []
        numbers = (column.tolist() for column in (self.declined, self.decoded.null_odds, self.decoded.skipped_windows))
        columns = ids, self.probabilities(), self.decoded.candidates(0, len(ids)), *numbers
        for key, probability, spans, declined, odds, skipped in zip(*columns, strict=True):
            text, start, end = ("", None, None) if declined else spans[0][:3]
            answers.append(Answer(key, text, odds, tuple(starmap(Span, spans)), start, end, probability, skipped))
        return answers

    def graded(self) -> Grading:
        """Hold the answers against the gold ones."""
        return Grading(AnswerKey.of_features(self.decoded.features), self.submission, self.options)

    def scores(self) -> dict[str, float]:
        if not (scores := self.graded().scores()):
            raise DataError("the data has no answers, so there is nothing to score against")
        return scores

    @property
    def assumes_answers(self) -> bool:
        """Whether SQuAD 1.1's convention applies: with labels that all have an answer, every question gets a span."""
        account = self.decoded.features.account
        is_undecided = self.options.null_threshold is None and self.options.rules == "2.0"
        return is_undecided and account.unlabelled < account.questions and not account.unanswerable

    def convention(self) -> str | None:
        """Say that the convention applies, and what it changes."""
        if not self.assumes_answers:
            return None
        declined = counted(int(np.count_nonzero(self.decoded.null_odds > 0)), "question")
        return (
            "every question gets a span, as in SQuAD 1.1, since no label says unanswerable; "
            f"{argument('null_threshold', 0)}, as in predict, would give no answer to {declined}"
        )

    @property
    def threshold(self) -> float | None:
        """Odds above it mean "no answer". With None, the best span is always the answer."""
        if (chosen := self.options.null_threshold) is not None:
            return chosen
        return None if self.options.rules == "1.1" or self.assumes_answers else 0.0

    @cached_property
    def declined(self) -> Array:
        """Whether each answer is "no answer", by the threshold or for want of any span."""
        above = self.decoded.null_odds > (np.inf if self.threshold is None else self.threshold)
        return np.asarray(above | (np.diff(self.decoded.offsets) == 0))

    @cached_property
    def submission(self) -> Submission:
        odds = None if self.threshold is None else self.decoded.null_odds
        texts, starts, scores = self.decoded.best()
        return Submission(texts, odds, self.threshold or 0.0, None, None, starts, self.probabilities(), scores)


def warn_of_long_answers(features: Features, options: ScoreOptions) -> None:
    """Count the gold answers that no span can match."""
    lengths = features.answer_lengths()
    if count := int(np.count_nonzero(lengths > options.span_limit)):
        warn(
            f"gold answers that are longer than the limit of {options.span_limit} tokens: {count:,} of "
            f"{len(lengths):,}; {argument('max_answer_length', int(lengths.max()))} allows them all"
        )


def warn_of_repeated_ids(ids: Sequence[str]) -> None:
    if repeated := len(ids) - len(set(ids)):
        example = Counter(ids).most_common(1)[0][0]
        warn(f"questions that repeat an id, such as {example!r}: {repeated:,}; a dict keyed by id would lose them")
