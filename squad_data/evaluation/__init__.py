"""A model's logits to answers, and answers to scores.

`model_outputs` reads the logits that a framework gives, `decoding` finds the best spans, `answers` turns them into
answers, `grading` scores those, and `report` shows them question by question.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

from bridge.arguments import check_choice, settle_whole
from bridge.errors import SettingsError

from ..normalization import check_language
from ..settings import DEFAULT_MAX_ANSWER_LENGTH

Rules = Literal["2.0", "1.1"]
"""The SQuAD script to follow. MLQA and MRQA score as 1.1 does."""


@dataclass(frozen=True)
class ScoreOptions:
    """How answers are chosen and scored. `score_export` documents each field."""

    max_answer_length: int | None = None
    null_threshold: float | None = None
    language: str | None = None
    rules: Rules = "2.0"
    n_best: int = 1
    separate: bool = False
    probabilities: bool = True

    def __post_init__(self) -> None:
        settle_whole(self, "max_answer_length")
        settle_whole(self, "n_best")
        check_language(self.language)
        check_choice("rules", self.rules, get_args(Rules))
        if self.null_threshold is not None and math.isnan(self.null_threshold):
            raise SettingsError("the no-answer threshold must be a number")

    @property
    def span_limit(self) -> int:
        """The most tokens in an answer."""
        return self.max_answer_length or DEFAULT_MAX_ANSWER_LENGTH

    def for_model(self, null_threshold: float | None, max_answer_length: int | None) -> ScoreOptions:
        """Take a model's own threshold and span limit where the user chose none. The rules of 1.1 always answer."""
        if self.null_threshold is not None or self.rules == "1.1":
            null_threshold = self.null_threshold
        return replace(
            self, null_threshold=null_threshold, max_answer_length=self.max_answer_length or max_answer_length
        )
