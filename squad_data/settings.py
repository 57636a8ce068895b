"""The frozen settings of each step, with their defaults. Nothing heavy is imported."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import ClassVar, Literal, get_args

from bridge.arguments import check_choice, check_whole, settle_whole
from bridge.errors import SettingsError, argument

DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"
DEFAULT_MAX_ANSWER_LENGTH = 30
DEFAULT_MAX_WINDOWS_PER_ROW = 6
MAX_LENGTH_LIMIT = 1 << 20
MAX_WINDOWS_PER_ROW_LIMIT = 4096

Order = Literal["question-first", "context-first"]
AlignmentMode = Literal["repair", "confident", "strict"]
BlankAnswer = Literal["unanswerable", "unlabelled"]
LineBreaks = Literal["keep", "space"]
OnError = Literal["raise", "skip"]
Precision = Literal["auto", "bfloat16", "float16"]
Remainder = Literal["drop", "pad"]
SplitBy = Literal["context", "title"]


def stored_threshold(threshold: float) -> float | str:
    """Give a no-answer threshold as JSON can hold it. A model that always answers has "inf", which `float` reads."""
    return float(threshold) if math.isfinite(threshold) else str(threshold)


def check_share(name: str, value: float) -> float:
    """Give the value as a Python float. A count or a percentage in its place is the usual mistake."""
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < value <= 1:
        raise SettingsError(f"{name} must be a share above 0 and at most 1, such as 0.1, not {value!r}")
    return float(value)


@dataclass(frozen=True)
class ReadOptions:
    """Which questions to read from a source, and how to understand its records."""

    split: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """Maps our field names to the source's, as in `{"context": "review"}`."""
    on_error: OnError = "raise"
    sheet: str | None = None
    encoding: str | None = None
    no_answer_text: str | None = None
    """An answer with this text means that the question has none."""
    blank_answer: BlankAnswer | None = None
    """What an empty answer cell means."""
    limit: int | None = None
    """Reading stops after this many questions, counted after sampling."""
    sample: float | None = None
    """The share of the questions to keep."""
    seed: int = 0
    """Decides which questions are drawn."""

    def __post_init__(self) -> None:
        check_choice("on_error", self.on_error, get_args(OnError))
        for name in ("sheet", "encoding", "no_answer_text"):
            if not isinstance(value := getattr(self, name), str | None):
                raise SettingsError(f"{argument(name)} takes one name or text, not {value!r}")
        if self.blank_answer is not None:
            check_choice("blank_answer", self.blank_answer, get_args(BlankAnswer))
        settle_whole(self, "limit", 1)
        if self.sample is not None:
            object.__setattr__(self, "sample", check_share(argument("sample"), self.sample))
        settle_whole(self, "seed", 0)


@dataclass(frozen=True)
class SplitSettings:
    """The shares of a source's questions that are held out from training."""

    validation: float
    test: float | None = None
    by: SplitBy = "context"
    """What the questions that stay together have in common. A context is never parted."""
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "validation", check_share("the validation share", self.validation))
        if self.test is not None:
            object.__setattr__(self, "test", check_share("the test share", self.test))
        if (held_out := self.validation + (self.test or 0)) >= 1:
            raise SettingsError(f"holding out {held_out:.0%} of the questions leaves none to train on")
        check_choice("split_by", self.by, get_args(SplitBy))
        settle_whole(self, "seed", 0)


@dataclass(frozen=True)
class FeatureSettings:
    """How questions and contexts are cut into windows, as `Choices.resolve` settles it. It is part of the cache key."""

    max_length: int = 384
    stride: int = 128
    """The overlap of neighbouring windows, as in transformers."""
    max_question_length: int = 64
    order: Order = "question-first"
    alignment: AlignmentMode = "repair"
    line_breaks: LineBreaks = "keep"
    """With "space", the tokenizer gets a single line break as a space. That is the default where there is a model."""

    def __post_init__(self) -> None:
        settle_whole(self, "max_length", 1, MAX_LENGTH_LIMIT)
        settle_whole(self, "stride", 0)
        settle_whole(self, "max_question_length", 1)
        check_choice("order", self.order, get_args(Order))
        check_choice("alignment", self.alignment, get_args(AlignmentMode))
        check_choice("line_breaks", self.line_breaks, get_args(LineBreaks))


@dataclass(frozen=True)
class BatchSettings:
    """How features become batches. These are not part of the cache key."""

    batch_size: int = 32
    seed: int = 0
    remainder: Remainder = "drop"
    negative_rate: float = 1.0
    buckets: tuple[int, ...] = ()
    windows_per_row: int | None = None
    """The most windows in a packed row; None where rows are not packed."""
    num_shards: int = 1
    shard_id: int = 0

    def __post_init__(self) -> None:
        settle_whole(self, "batch_size", 1)
        settle_whole(self, "seed", 0)
        check_choice("remainder", self.remainder, get_args(Remainder))
        settle_whole(self, "num_shards", 1)
        settle_whole(self, "shard_id", 0, self.num_shards - 1)
        if not isinstance(self.negative_rate, Real) or not 0 <= self.negative_rate <= 1:
            raise SettingsError(f"negative_rate must be a share from 0 to 1, not {self.negative_rate!r}")
        if self.windows_per_row is not None:
            windows_per_row = check_whole("max_windows_per_row", self.windows_per_row, 1, MAX_WINDOWS_PER_ROW_LIMIT)
            object.__setattr__(self, "windows_per_row", windows_per_row)
        if self.windows_per_row and self.buckets:
            raise SettingsError("packed rows are all full length, so pack and buckets do not go together")


@dataclass(frozen=True)
class TrainingSettings:
    """How a model is fine-tuned. `fine_tune` documents each field."""

    VALIDATION_SHARE: ClassVar[float] = 0.1

    epochs: int = 2
    batch_size: int = 8
    learning_rate: float = 3e-5
    negative_rate: float = BatchSettings.negative_rate
    mixed_precision: Precision | None = None
    seed: int = BatchSettings.seed
    save_seconds: float = 300.0

    def __post_init__(self) -> None:
        settle_whole(self, "epochs", 1)
        settle_whole(self, "batch_size", 1)
        settle_whole(self, "seed", 0)
        for name in ("learning_rate", "negative_rate", "save_seconds"):
            if not isinstance(value := getattr(self, name), Real) or not 0 <= float(value) < math.inf:
                raise SettingsError(f"{argument(name)} must be a number that is not negative, not {value!r}")
            object.__setattr__(self, name, float(value))
        if not self.learning_rate:
            raise SettingsError(f"nothing is learnt with {argument('learning_rate', 0)}; the usual is 3e-5")
        if self.mixed_precision is not None:
            check_choice("mixed_precision", self.mixed_precision, get_args(Precision))
