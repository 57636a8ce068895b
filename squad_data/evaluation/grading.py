"""Score a `Submission` against an `AnswerKey`, giving the official SQuAD figures for all the data or a part of it.

Questions are matched by position, since ids may repeat.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from bridge.errors import DataError, argument, counted, warn
from bridge.ragged import Array

from ..examples import NO_OFFSET, Gold
from ..features.columns import Features
from ..features.windows import NO_TOKEN
from ..normalization import language_hint
from ..notes import NOTES, phrased
from ..sources import Source
from . import Rules, ScoreOptions
from .metrics import question_scores

_RESAMPLES = 10_000


class Passage(NamedTuple):
    context: str
    gold_start: int
    """About where the gold answer stands, or `NO_OFFSET`."""


@dataclass(frozen=True, eq=False)
class AnswerKey:
    """Each question's gold answers. Ids, questions and contexts are fetched on demand, since only reports use them."""

    gold: Array
    """Each question's `Gold` state: answerable, unanswerable or unlabelled."""
    answers: Sequence[Sequence[str]]
    ids: Callable[[], list[str]]
    questions: Callable[[], list[str]]
    passages: Callable[[Sequence[int]], dict[int, Passage]]
    files: Sequence[tuple[str, int]]
    """The name of each source file and its number of questions, in order."""
    blanks: int = 0
    """The questions that count as unanswerable only because their answer is blank."""

    @classmethod
    def of_features(cls, features: Features) -> AnswerKey:
        ids, questions = (features.ragged(name).texts for name in ("id_text", "question_text"))
        passages = partial(_stored_passages, features)
        blanks = features.account.notes.get(NOTES["taken_as_unanswerable"], 0)
        return cls(features.columns["gold"], features.gold_answers(), ids, questions, passages, features.files, blanks)

    @classmethod
    def of_source(cls, source: Source, uses_ids: bool = True) -> AnswerKey:
        """Read the source, and warn of what was skipped or made up. Missing ids matter only if the caller uses ids."""
        ids: list[str] = []
        questions: list[str] = []
        answers: list[list[str]] = []
        gold = []
        for examples in source.shown_shards("Reading"):
            answers += [examples.answer_texts[start:stop] for start, stop in pairwise(examples.answer_offsets.tolist())]
            ids += examples.ids
            questions += examples.questions
            gold.append(examples.gold)
        # A limit or a sample was asked for, and shows in the number of questions that are scored.
        expected = ("up_to_limit", "not_sampled", *(() if uses_ids else ["made_up_ids"]))
        unasked = {code: n for code, n in source.note_counts.items() if code not in expected}
        for phrase, count in sorted(phrased(unasked).items()):
            warn(f"{source.name}: {phrase}: {count:,}")
        files = [(file.name, file.questions) for file in source.file_counts]
        passages, blanks = partial(_reread_passages, source), source.note_counts["taken_as_unanswerable"]
        return cls(np.concatenate(gold), answers, ids.copy, questions.copy, passages, files, blanks)

    def check_rules(self, rules: Rules) -> None:
        if rules == "1.1" and (unanswerable := int(np.count_nonzero(self.gold == Gold.UNANSWERABLE))):
            raise DataError(
                f"the data has {counted(unanswerable, 'unanswerable question')}, which the rules of SQuAD 1.1 "
                f"do not cover; use {argument('rules', '2.0')}"
            )

    def file_names(self) -> list[str]:
        """Give each question's file."""
        return [name for name, count in self.files for _ in range(count)]


def _stored_passages(features: Features, questions: Sequence[int]) -> dict[int, Passage]:
    columns, passages = features.columns, {}
    for question in questions:
        context, token = columns["context"][question], columns["answer_tokens"][question, 0]
        first_token = features.ragged("context_ids").offsets[context]
        start = NO_OFFSET if token == NO_TOKEN else int(columns["context_spans"][first_token + token, 0])
        passages[question] = Passage(features.ragged("context_text").text(context), start)
    return passages


def _reread_passages(source: Source, questions: Sequence[int]) -> dict[int, Passage]:
    """Read the source again for these questions' contexts. Keeping all of them would take most of its size."""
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
    """The answers before the no-answer threshold, which the search for the best threshold needs."""
    null_odds: Array | None = None
    threshold: float = 0.0
    tie_order: Array | None = None
    """Each question's place in the odds file. The official script takes equal odds in that order."""
    missing: Array | None = None
    """Whether each question has no prediction at all."""
    starts: Array | None = None
    probabilities: Sequence[float | None] | None = None
    scores: Array | None = None
    """Each span's start plus end logit."""

    @cached_property
    def declined(self) -> Array:
        """Whether the threshold turns each answer into "no answer"."""
        return np.zeros(len(self.texts), bool) if self.null_odds is None else self.null_odds > self.threshold

    @cached_property
    def final_texts(self) -> list[str]:
        return ["" if declined else text for text, declined in zip(self.texts, self.declined.tolist(), strict=True)]


@dataclass(frozen=True, eq=False)
class Grading:
    """A submission's scores. Every array has one entry a question, and a group of questions is a boolean mask."""

    key: AnswerKey
    submission: Submission
    options: ScoreOptions

    @cached_property
    def labelled(self) -> Array:
        """The questions that have labels. The others are left out of every score."""
        return np.asarray(self.key.gold != Gold.UNLABELLED)

    @cached_property
    def answerable(self) -> Array:
        return np.fromiter(map(bool, self.key.answers), bool, len(self.labelled))

    @cached_property
    def by_question(self) -> dict[str, Array]:
        """Each question's `exact` and `f1`, from 0 to 1."""
        declined = self.submission.declined
        return {name: np.where(declined, ~self.answerable, scores) for name, scores in self._before_threshold.items()}

    def scores(self) -> dict[str, float]:
        """Give the official figures. Data with no labels has none."""
        return self.scores_of(self.labelled) if self.labelled.any() else {}

    def scores_by_file(self) -> dict[str, dict[str, float]]:
        """Give the same figures for each source file that has labels, if there are several files."""
        if len(self.key.files) < 2:
            return {}
        names = np.array(self.key.file_names(), object)
        return {name: self.scores_of(self.labelled & (names == name)) for name in dict.fromkeys(names[self.labelled])}

    def scores_of(self, group: Array) -> dict[str, float]:
        """Give a group's official figures. With odds, the `best_…` keys give the best score over all thresholds."""
        result: dict[str, float] = {}
        parts = {"": group, "HasAns_": group & self.answerable, "NoAns_": group & ~self.answerable}
        for prefix, part in parts.items():
            if total := int(part.sum()):
                for name, scores in self.by_question.items():
                    result[prefix + name] = 100.0 * float(scores[part].sum()) / total
                result[f"{prefix}total"] = total
        for name in self.by_question if self.submission.null_odds is not None else ():
            odds, totals = self.threshold_curve(name, group)
            best = int(totals.argmax())
            result[f"best_{name}"] = float(totals[best])
            result[f"best_{name}_thresh"] = float(odds[best - 1]) if best else 0.0
        if self.submission.missing is not None:
            result["missing"] = int(self.submission.missing[group].sum())
        return result

    def threshold_curve(self, name: str, group: Array) -> tuple[Array, Array]:
        """Give a group's odds in rising order, and its score in percent with none, one, two, … of them answered."""
        odds, ties = self.submission.null_odds, self.submission.tie_order
        assert odds is not None
        order = np.flatnonzero(group)[np.lexsort((odds[group],) if ties is None else (ties[group], odds[group]))]
        answered = np.fromiter(map(bool, self.submission.texts), bool, len(group))
        gains = np.where(self.answerable, self._before_threshold[name], -1.0 * answered)[order]
        totals = np.cumsum(np.concatenate([[np.count_nonzero(group & ~self.answerable)], gains]))
        return odds[order], 100.0 * totals / len(order)

    def short_threshold(self, name: str) -> float:
        """Give the threshold with the fewest decimals that still scores the best `exact` or `f1`."""
        odds, totals = self.threshold_curve(name, self.labelled)
        best = int(totals.argmax())
        # Any value from the last answered question's odds up to the first declined one's gives the same answers.
        low, high = np.r_[-np.inf, odds, np.inf][best : best + 2].tolist()
        middle = min(max(0.0, low), high)
        nearby = (round(middle + step / 10**places, places) for places in range(16) for step in (0, 1, -1))
        return float(next((value + 0.0 for value in nearby if low <= value < high), low))

    def against(self, reference: Grading, seed: int = 0) -> dict[str, Any]:
        """Compare with other answers to the same questions: wins and losses by F1, and the differences in percent.

        Each difference has a 95% interval from a paired bootstrap, which draws the questions again with replacement.
        """
        gains = {name: (ours - reference.by_question[name])[self.labelled] for name, ours in self.by_question.items()}
        wins, losses, total = int((gains["f1"] > 0).sum()), int((gains["f1"] < 0).sum()), len(gains["f1"])
        result: dict[str, Any] = {"wins": wins, "losses": losses, "ties": total - wins - losses}
        for name, gain in gains.items():
            # Drawing how often each distinct gain occurs is the same as drawing the questions, at any size of data.
            values, counts = np.unique(gain, return_counts=True)
            means = np.random.RandomState(np.random.PCG64(seed)).multinomial(total, counts / total, _RESAMPLES) @ values
            result[f"{name}_difference"] = 100 * float(gain.mean())
            result[f"{name}_interval"] = np.quantile(100 * means / total, [0.025, 0.975]).tolist()
        return result

    @cached_property
    def _before_threshold(self) -> dict[str, Array]:
        answers, given, language, rules = self.key.answers, self.submission, self.options.language, self.options.rules
        if left_out := int(np.count_nonzero(~self.labelled)):
            warn(f"the scores leave out {counted(left_out, 'question')} with no labels")
        self.key.check_rules(rules)
        if given.null_odds is not None and (is_nan := np.isnan(given.null_odds) & self.labelled).any():
            raise DataError(f"the no-answer odds of question {is_nan.argmax() + 1:,} are NaN, not a number")
        if language is None:
            self._warn_of_languages()
        exact, f1 = question_scores(answers, given.texts, language, rules)
        if given.missing is not None:
            exact[given.missing] = f1[given.missing] = 0
        return {"exact": exact, "f1": f1}

    def _warn_of_languages(self) -> None:
        """Look at each file alone, or a long English one would hide a Chinese one."""
        files = self.key.files if len(self.key.files) > 1 else [("", len(self.labelled))]
        for (name, count), end in zip(files, accumulate(count for _, count in files), strict=True):
            golds = map(self.key.answers.__getitem__, range(end - count, end))
            if hint := language_hint(gold[0] for gold in golds if gold):
                warn(f"{name}: {hint}" if name else hint)
