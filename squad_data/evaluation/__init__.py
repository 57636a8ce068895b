"""A model's logits to answers, and answers to scores.

`model_outputs` reads the logits that a framework gives, `decoding` finds the best spans, `answers` turns them into
answers, `grading` scores those, and `report` shows them question by question.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

from bridge.arguments import check_choice, check_whole
from bridge.errors import SettingsError

from ..normalization import check_language
from ..settings import DEFAULT_MAX_ANSWER_LENGTH

Rules = Literal["2.0", "1.1"]
"""The SQuAD script to follow. MLQA and MRQA score as 1.1 does."""


@dataclass(frozen=True)
class ScoreOptions:
    """How answers are chosen and scored. `score_export` documents each field."""

    max_answer_length: int = DEFAULT_MAX_ANSWER_LENGTH
    null_threshold: float | None = None
    language: str | None = None
    rules: Rules = "2.0"
    n_best: int = 1
    probabilities: bool = True

    def __post_init__(self) -> None:
        check_whole("max_answer_length", self.max_answer_length)
        check_language(self.language)
        check_choice("rules", self.rules, get_args(Rules))
        if self.null_threshold is not None and math.isnan(self.null_threshold):
            raise SettingsError("the no-answer threshold must be a number")

    def with_default_threshold(self, default: float | None) -> ScoreOptions:
        """Take this no-answer threshold, such as a model's own, unless the user chose one."""
        return replace(self, null_threshold=default) if self.null_threshold is None else self
