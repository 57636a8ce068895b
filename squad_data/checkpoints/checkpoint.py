"""`Checkpoint`: all that makes a span model, as plain data. Folders, Keras and ONNX are each converted through it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bridge.errors import SettingsError, argument, warn
from bridge.ragged import Array
from bridge.tokenizers.definition import load_tokenizer

from ..features.build import template_for
from ..features.preprocessing import Choices, Preprocessing
from .families import DISTANCES, POSITIONS, TOKEN_TYPES, ModelConfig, other_routes

MASKED_LOGIT = -1e4
"""The logit of padding. It counts for nothing in a softmax, and still fits float16."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """An encoder with a span head.

    Attributes:
        config: Its family and sizes.
        arrays: The float32 weights that `config.shapes()` lists, named as in transformers but without the family's
            prefix. A pooler, which only a Keras backbone keeps, is under `pooler`.
        preprocessing: Its tokenizer and window settings, or None if the tokenizer is unknown.
        head_trained: False if the span head still has random weights.
    """

    config: ModelConfig
    arrays: Mapping[str, Array] = field(repr=False)
    preprocessing: Preprocessing | None
    head_trained: bool

    @property
    def position_embeddings(self) -> Array:
        """The table whose row 0 is for a window's first token. RoBERTa's first token type is added into it.

        With relative attention, the table is of distances.
        """
        if self.config.family.relative_attention:
            return self.arrays[f"{DISTANCES}.weight"]
        table = self.arrays[f"{POSITIONS}.weight"][self.config.first_position :]
        is_roberta = self.config.family.positions_follow_padding
        return table + self.arrays[f"{TOKEN_TYPES}.weight"][0] if is_roberta else table

    def preprocessing_with(self, choices: Choices, name: str = "the model") -> Preprocessing:
        """Settle the preprocessing for a model that is being made from this one, by converting or by training.

        That model may be given another order. Bad settings are refused here, before a file carries them.
        """
        own = known(self.preprocessing)
        own = replace(own, knows_order=own.knows_order and choices.order is None)
        preprocessing = choices.resolve(own, name, positions=self.config.max_length)
        template_for(preprocessing.tokenizer, preprocessing.settings)
        return preprocessing


def preprocessing_for(
    config: ModelConfig, tokenizer: Any, stated: Mapping[str, Any], null_threshold: float | None = None
) -> Preprocessing:
    """Load a tokenizer, check it against the model, and shorten the windows to what both can take."""
    definition = load_tokenizer(tokenizer)
    backend = definition.backend()
    if config.family.positions_follow_padding and definition.takes_type_ids and any(backend.encode("a", "a").type_ids):
        refusal = f"the tokenizer {definition.name} gives two token types"
        if config.shapes()[f"{TOKEN_TYPES}.weight"][0] == 1:
            raise SettingsError(f"{refusal}, and this RoBERTa has one")
        raise SettingsError(f"{refusal}, and squad-data builds a RoBERTa with only its first; {other_routes()}")
    tokens, rows = backend.get_vocab_size(with_added_tokens=False), config.values["vocab_size"]
    if tokens > rows:
        warn(f"the tokenizer {definition.name} has {tokens:,} tokens, and the model has {rows:,}; is it its own?")
    return Choices().resolve(Preprocessing.of_model(definition, stated, null_threshold), positions=config.max_length)


def known(preprocessing: Preprocessing | None) -> Preprocessing:
    """Give a model's preprocessing, or say how to supply it."""
    if preprocessing is None:
        raise SettingsError(
            "the model does not know its tokenizer; set model.preprocessing = dm.preprocessing, "
            "or call model.set_tokenizer(name)"
        )
    return preprocessing


def check_length(length: int, positions: int) -> None:
    if length > positions:
        raise SettingsError(
            f"the rows are {length:,} long, and the model has {positions:,} positions; "
            f"use {argument('max_length', positions)}"
        )


def head_digest(weight: Array) -> str:
    """A new head's digest is kept with the model. Training of any kind changes it, with no flag to be cleared."""
    return hashlib.sha256(np.asarray(weight, "<f4").tobytes()).hexdigest()


def warn_untrained(model: object) -> None:
    warn(f"the span head of {model} is untrained, so its answers are random; fine-tune it, or use a trained model")
