"""The frozen settings of each step. Everything here affects the output, and so is part of the cache key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from bridge.errors import SettingsError, suggest

DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"
MAX_LENGTH_LIMIT = 1 << 20

Order = Literal["question-first", "context-first"]
AlignmentMode = Literal["repair", "strict"]
OnError = Literal["raise", "skip"]


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise SettingsError(f"{name} cannot be {value!r}; {suggest(str(value), choices)}")


def check_whole(name: str, value: int, least: int, most: int | None = None) -> None:
    if not isinstance(value, int) or value < least or (most is not None and value > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise SettingsError(f"{name} must be a whole number, {allowed}, not {value!r}")


@dataclass(frozen=True)
class ReadOptions:
    split: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """Our field name to the source's, as in `{"context": "review"}`."""
    on_error: OnError = "raise"

    def __post_init__(self) -> None:
        check_choice("on_error", self.on_error, get_args(OnError))


@dataclass(frozen=True)
class FeatureSettings:
    max_length: int = 384
    stride: int = 128
    """The overlap of neighbouring windows, as in transformers."""
    max_question_length: int = 64
    order: Order = "question-first"
    alignment: AlignmentMode = "repair"

    def __post_init__(self) -> None:
        check_whole("max_length", self.max_length, 1, MAX_LENGTH_LIMIT)
        check_whole("stride", self.stride, 0)
        check_whole("max_question_length", self.max_question_length, 1)
        check_choice("order", self.order, get_args(Order))
        check_choice("alignment", self.alignment, get_args(AlignmentMode))
