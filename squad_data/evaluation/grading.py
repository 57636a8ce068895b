"""Answers held against the answer key: each question's scores, and their sums over all the data or one file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

import numpy as np

from bridge.errors import DataError, SettingsError, argument, counted, warn
from bridge.ragged import Array

from ..examples import NO_OFFSET, Gold
from ..features.columns import Features
from ..features.windows import NO_TOKEN
from ..normalization import language_hint
from ..sources import Source
from .metrics import Marks, Rules, marks_of, summary

# What answers are scored against, whether it comes from prepared features or straight from a source.


class Passage(NamedTuple):
    context: str
    gold_start: int
    """About where the gold answer stands, or `NO_OFFSET`."""


@dataclass(frozen=True, eq=False)
class AnswerKey:
    """Each column has one entry a question. The functions fetch what the scores alone do not need."""

    gold: Array
    answers: Sequence[Sequence[str]]
    ids: Callable[[], list[str]]
    questions: Callable[[], list[str]]
    passages: Callable[[Sequence[int]], dict[int, Passage]]
    files: Sequence[tuple[str, int]]
    """The name of each source file and its number of questions, in order."""

    @classmethod
    def of_features(cls, features: Features) -> AnswerKey:
        ids, questions = (features.ragged(name).texts for name in ("id_text", "question_text"))
        passages = partial(_stored_passages, features)
        return cls(features.columns["gold"], features.gold_answers(), ids, questions, passages, features.files)

    @classmethod
    def of_source(cls, source: Source) -> AnswerKey:
        ids: list[str] = []
        questions: list[str] = []
        answers: list[list[str]] = []
        gold = []
        for examples in source.shown_shards("Reading"):
            answers += [examples.answer_texts[start:stop] for start, stop in pairwise(examples.answer_offsets.tolist())]
            ids += examples.ids
            questions += examples.questions
            gold.append(examples.gold)
        for phrase, count in sorted(source.notes.items()):
            warn(f"{source.name}: {phrase}: {count:,}")
        files = [(file.name, file.questions) for file in source.file_counts]
        passages = partial(_reread_passages, source)
        return cls(np.concatenate(gold), answers, ids.copy, questions.copy, passages, files)


def _stored_passages(features: Features, questions: Sequence[int]) -> dict[int, Passage]:
    columns, passages = features.columns, {}
    for question in questions:
        context, token = columns["context"][question], columns["answer_tokens"][question, 0]
        first_token = features.ragged("context_ids").offsets[context]
        start = NO_OFFSET if token == NO_TOKEN else int(columns["context_spans"][first_token + token, 0])
        passages[question] = Passage(features.ragged("context_text").text(context), start)
    return passages


def _reread_passages(source: Source, questions: Sequence[int]) -> dict[int, Passage]:
    """Contexts are most of a source and a report shows few, so they are not kept from the first reading."""
    first, passages = 0, {}
    for examples in source.shards():
        for question in questions:
            if 0 <= (at := question - first) < len(examples):
                starts = examples.answer_starts[examples.answer_offsets[at] : examples.answer_offsets[at + 1]]
                context = examples.contexts[examples.context_index[at]]
                passages[question] = Passage(context, int(starts[0]) if len(starts) else NO_OFFSET)
        first += len(examples)
    return passages


@dataclass(frozen=True, eq=False)
class Submission:
    """One answer a question, from a model's logits or from an answers file."""

    texts: Sequence[str]
    """No threshold has been applied to them, so that the search for the best one can answer any question."""
    null_odds: Array | None = None
    threshold: float = 0.0
    tie_order: Array | None = None
    """Each question's place in the odds file. The official script takes equal odds in that order."""
    missing: Array | None = None
    """Whether each question has no prediction at all."""
    starts: Array | None = None
    probabilities: Sequence[float | None] | None = None

    def __post_init__(self) -> None:
        if np.isnan(self.threshold):
            raise SettingsError("the no-answer threshold must be a number")

    @cached_property
    def final_texts(self) -> list[str]:
        if self.null_odds is None:
            return list(self.texts)
        declined = (self.null_odds > self.threshold).tolist()
        return ["" if decline else text for text, decline in zip(self.texts, declined, strict=True)]


@dataclass(frozen=True, eq=False)
class Grading:
    key: AnswerKey
    submission: Submission
    language: str | None = None
    rules: Rules = "2.0"

    @cached_property
    def labelled(self) -> Array:
        """The numbers of the questions that have labels. The others are left out of every score."""
        return np.flatnonzero(self.key.gold != Gold.UNLABELLED)

    @cached_property
    def marks(self) -> Marks:
        """The marks of the labelled questions."""
        answers, given, labelled = self.key.answers, self.submission, self.labelled
        if not len(labelled):
            raise DataError("the data has no answers, so there is nothing to score against")
        texts = given.texts
        if left_out := len(answers) - len(labelled):
            warn(f"the scores leave out {counted(left_out, 'question')} with no labels")
            answers, texts = (list(compress(column, self.key.gold != Gold.UNLABELLED)) for column in (answers, texts))  # type: ignore[assignment]
        if self.rules == "1.1" and (unanswerable := int(np.count_nonzero(self.key.gold == Gold.UNANSWERABLE))):
            raise DataError(
                f"the data has {counted(unanswerable, 'unanswerable question')}, which the rules of SQuAD 1.1 "
                f"do not cover; use {argument('rules', '2.0')}"
            )
        if self.language is None and (hint := language_hint(gold[0] for gold in answers[:2000] if gold)):
            warn(hint)
        odds, tie_order, missing = (
            None if column is None else column[labelled] for column in (given.null_odds, given.tie_order, given.missing)
        )
        return marks_of(answers, texts, self.language, self.rules, odds, tie_order, missing)

    def scores(self) -> dict[str, float]:
        return summary(self.marks, self.submission.threshold)

    def scores_by_file(self) -> dict[str, dict[str, float]]:
        """Give the scores of each file that has labels. Data from a single file gives none."""
        if len(self.key.files) < 2:
            return {}
        names, counts = zip(*self.key.files, strict=True)
        file_of = np.array(names, object)[np.searchsorted(list(accumulate(counts)), self.labelled, "right")]
        return {
            name: summary(self.marks.among(file_of == name), self.submission.threshold)
            for name in dict.fromkeys(file_of.tolist())
        }
