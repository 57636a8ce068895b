"""The tokenizer and window settings: those that a model carries, those that the user chose, and which of them win.

The rule is the user's value, else the model's, else the default. A choice is refused only if the model cannot work
with it: another tokenizer or order, or a length that its input shape or its position table does not allow.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

from bridge.errors import DataError, SettingsError, argument, first_line
from bridge.tokenizers.definition import TokenizerDefinition, load_tokenizer

from ..settings import DEFAULT_TOKENIZER, AlignmentMode, FeatureSettings, LineBreaks, Order, stored_threshold
from .windows import has_room, with_sensible_step

METADATA_KEY = "squad_data.preprocessing"
"""The entry of an ONNX model's `metadata_props` that holds `Preprocessing.as_json()`."""

_VERSION = 2
# Case, accents, punctuation, digits and Chinese characters are where tokenizers with one vocabulary differ.
_SAMPLE_PAIR = ("Who's in Zürich?", "A naïve CAFÉ  sold 1,024 東京 maps.")


@dataclass(frozen=True)
class Preprocessing:
    """How questions and contexts become a model's rows.

    Attributes:
        tokenizer: The whole tokenizer, so that using it needs no network.
        settings: The window length, the stride, and the order of question and context.
        null_threshold: The no-answer threshold that suited the model best on its validation data, if that is known.
        max_answer_length: The most tokens in an answer, if training has set that.
        knows_order: False for a checkpoint that never said which order it was trained with. It takes either.

    Example:
        dm = SquadDataModule(validation="dev.json", tokenizer=model.preprocessing.tokenizer)
    """

    tokenizer: TokenizerDefinition
    settings: FeatureSettings
    null_threshold: float | None = None
    max_answer_length: int | None = None
    knows_order: bool = True

    @classmethod
    def of_model(
        cls, tokenizer: TokenizerDefinition, stated: Mapping[str, Any], null_threshold: float | str | None = None
    ) -> Preprocessing:
        """Take the settings that a model states, as `stated_settings` gave them, and the defaults for the rest."""
        settings = {"line_breaks": "space", **stated}
        longest = settings.pop("max_answer_length", None)
        threshold = None if null_threshold is None else float(null_threshold)
        return cls(tokenizer, FeatureSettings(**settings), threshold, longest, "order" in stated)

    def stated_settings(self) -> dict[str, Any]:
        """Give the settings for a model's file to carry."""
        order = self.settings.order if self.knows_order else None
        return _chosen(asdict(self.settings) | {"order": order, "max_answer_length": self.max_answer_length})

    def tokenizes_like(self, other: TokenizerDefinition) -> bool:
        """Whether both give the same ids, as the tokenizers of BERT and of the DistilBERT made from it do."""
        if self.tokenizer.fingerprint == other.fingerprint:
            return True
        ours, theirs = self.tokenizer.backend(), other.backend()
        same_sample = ours.encode(*_SAMPLE_PAIR).ids == theirs.encode(*_SAMPLE_PAIR).ids
        return bool(same_sample and ours.get_vocab() == theirs.get_vocab())

    def as_json(self) -> str:
        """Give the text that `from_json` reads."""
        tokenizer = {field.name: getattr(self.tokenizer, field.name) for field in fields(self.tokenizer)}
        tokenizer["backend_json"] = self.tokenizer.backend_json.decode()
        threshold = {} if self.null_threshold is None else {"null_threshold": stored_threshold(self.null_threshold)}
        stored = {"version": _VERSION, "settings": self.stated_settings(), **threshold, "tokenizer": tokenizer}
        return json.dumps(stored)

    @classmethod
    def from_json(cls, text: str, place: str = "the model") -> Preprocessing:
        """Read the text of `as_json`. `place` names the file."""
        try:
            stored = json.loads(text)
            if stored["version"] <= _VERSION:
                tokenizer = stored["tokenizer"] | {"backend_json": stored["tokenizer"]["backend_json"].encode()}
                return cls.of_model(TokenizerDefinition(**tokenizer), stored["settings"], stored.get("null_threshold"))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"the tokenizer and settings in {place} are damaged: {first_line(error)}") from None
        raise DataError(f"{place} was written by a newer squad-data (version {stored['version']}); upgrade to read it")


@dataclass(frozen=True)
class Choices:
    """The tokenizer and window settings as the user gave them, with None for each that was not chosen.

    Example:
        Choices(stride=64).resolve(model.preprocessing, positions=512)
    """

    tokenizer: Any = None
    max_length: int | None = None
    stride: int | None = None
    max_question_length: int | None = None
    order: Order | None = None
    line_breaks: LineBreaks | None = None
    alignment: AlignmentMode = FeatureSettings.alignment
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        # A wrong value is refused now, before a model or the data is loaded.
        checked = FeatureSettings(**self._settings)
        for name in self._settings:
            object.__setattr__(self, name, getattr(checked, name))

    @cached_property
    def loaded_tokenizer(self) -> TokenizerDefinition:
        tokenizer = DEFAULT_TOKENIZER if self.tokenizer is None else self.tokenizer
        return load_tokenizer(tokenizer, trust_remote_code=self.trust_remote_code)

    def resolve(
        self,
        carried: Preprocessing | None = None,
        model: str = "the model",
        *,
        fixed_length: int | None = None,
        positions: int | None = None,
    ) -> Preprocessing:
        """Give the preprocessing to use. It never depends on the data.

        Args:
            carried: The preprocessing that the model was made for, if it is known.
            model: The model's name, for messages.
            fixed_length: The only row length that the model takes.
            positions: The longest row that the model takes.
        """
        own = carried or Preprocessing(self.loaded_tokenizer, FeatureSettings(), knows_order=False)
        if carried and self.tokenizer is not None and not own.tokenizes_like(self.loaded_tokenizer):
            raise SettingsError(
                f"{model} carries its own tokenizer, {own.tokenizer.name}, and {self.loaded_tokenizer.name} differs "
                f"from it; leave out {argument('tokenizer')}"
            )
        settings = replace(own.settings, **self._settings)
        if own.knows_order:
            settings = self._bound(settings, "order", own.settings.order, f"{model} was made for")
        # A tokenizer's own limit may be lower than the model's.
        longest = min(filter(None, (positions, own.tokenizer.model_max_length)), default=settings.max_length)
        if fixed_length:
            settings = self._bound(settings, "max_length", fixed_length, f"{model} is fixed at")
        elif settings.max_length > longest:
            owner = model if longest == positions else f"the tokenizer {own.tokenizer.name}"
            settings = self._bound(settings, "max_length", longest, f"{owner} takes at most")
        # A model's own stride and question length belong together with its length, and stand as long as that does.
        if _shape(settings) != _shape(own.settings) or not has_room(settings):
            settings = with_sensible_step(settings, self.stride, self.max_question_length)
        return replace(own, settings=settings, knows_order=own.knows_order or self.order is not None)

    @property
    def _settings(self) -> dict[str, Any]:
        return _chosen({field.name: getattr(self, field.name) for field in fields(FeatureSettings)})

    def _bound(self, settings: FeatureSettings, name: str, value: Any, reason: str) -> FeatureSettings:
        """Set a value that the model dictates, and refuse any other that the user chose."""
        if (given := getattr(self, name)) not in (None, value):
            raise SettingsError(f"{reason} {argument(name, value)}, so it cannot take {given}")
        return replace(settings, **{name: value})


def _chosen(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _shape(settings: FeatureSettings) -> tuple[int, int, int]:
    return settings.max_length, settings.stride, settings.max_question_length
