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

from bridge.errors import DataError, SettingsError, argument, first_line, warn
from bridge.tokenizers.definition import TokenizerDefinition, load_tokenizer

from ..settings import DEFAULT_SETTINGS, DEFAULT_TOKENIZER, Default, FeatureSettings, as_default
from .windows import shrunk

METADATA_KEY = "squad_data.preprocessing"
"""The entry of an ONNX model's `metadata_props` that holds `Preprocessing.as_json()`."""

_VERSION = 1
# Case, accents, punctuation, digits and Chinese characters are where tokenizers with one vocabulary differ.
_SAMPLE_PAIR = ("Who's in Zürich?", "A naïve CAFÉ  sold 1,024 東京 maps.")


@dataclass(frozen=True)
class Preprocessing:
    """How questions and contexts become a model's rows.

    Attributes:
        tokenizer: The whole tokenizer, so that using it needs no network.
        settings: The window length, the stride, and the order of question and context.
        null_threshold: The no-answer threshold that suited the model best on its validation data, if that is known.

    Example:
        dm = SquadDataModule(validation="dev.json", tokenizer=model.preprocessing.tokenizer)
    """

    tokenizer: TokenizerDefinition
    settings: FeatureSettings
    null_threshold: float | None = None

    def with_length(self, max_length: int) -> Preprocessing:
        """Give the same for rows of another length. The stride and the question shrink only if they no longer fit."""
        settings = replace(self.settings, max_length=max_length)
        if max_length < self.settings.max_length:
            settings = shrunk(settings, self.tokenizer.backend().num_special_tokens_to_add(is_pair=True))
        return replace(self, settings=settings)

    def tokenizes_like(self, other: Preprocessing) -> bool:
        """Whether both give the same ids, as the tokenizers of BERT and of the DistilBERT made from it do."""
        if self.tokenizer.fingerprint == other.tokenizer.fingerprint:
            return True
        ours, theirs = self.tokenizer.backend(), other.tokenizer.backend()
        same_sample = ours.encode(*_SAMPLE_PAIR).ids == theirs.encode(*_SAMPLE_PAIR).ids
        return bool(same_sample and ours.get_vocab() == theirs.get_vocab())

    def as_json(self) -> str:
        """Give the text that `from_json` reads."""
        tokenizer = {field.name: getattr(self.tokenizer, field.name) for field in fields(self.tokenizer)}
        tokenizer["backend_json"] = self.tokenizer.backend_json.decode()
        threshold = {} if self.null_threshold is None else {"null_threshold": float(self.null_threshold)}
        return json.dumps({"version": _VERSION, "settings": asdict(self.settings), **threshold, "tokenizer": tokenizer})

    @classmethod
    def from_json(cls, text: str, place: str = "the model") -> Preprocessing:
        """Read the text of `as_json`. Fields that a later release added are ignored. `place` names the file."""
        try:
            stored = json.loads(text)
            if stored["version"] <= _VERSION:
                tokenizer = stored["tokenizer"] | {"backend_json": stored["tokenizer"]["backend_json"].encode()}
                return cls(
                    from_known_fields(TokenizerDefinition, tokenizer),
                    from_known_fields(FeatureSettings, stored["settings"]),
                    stored.get("null_threshold"),
                )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"the tokenizer and settings in {place} are damaged: {first_line(error)}") from None
        raise DataError(f"{place} was written by a newer squad-data (version {stored['version']}); upgrade to read it")


@dataclass(frozen=True)
class Choices:
    """The tokenizer and window settings as the user gave them. Each value that was left out is marked as a `Default`.

    Example:
        Choices(settings=replace(DEFAULT_SETTINGS, stride=64)).resolve(model.preprocessing, positions=512)
    """

    tokenizer: Any = DEFAULT_TOKENIZER
    settings: FeatureSettings = DEFAULT_SETTINGS
    trust_remote_code: bool = False
    forgive_defaults: bool = False
    """Whether a default that was typed out, and that the model cannot take, gets a warning instead of an error."""

    @cached_property
    def loaded_tokenizer(self) -> TokenizerDefinition:
        return load_tokenizer(self.tokenizer, trust_remote_code=self.trust_remote_code)

    def resolve(
        self,
        carried: Preprocessing | None = None,
        model: str = "the model",
        *,
        fixed_length: int | None = None,
        positions: int | None = None,
    ) -> Preprocessing:
        """Give the preprocessing to use. What the user did not choose stays a `Default`, so that it can still shrink.

        Args:
            carried: The preprocessing that the model was made for, if it is known.
            model: The model's name, for messages.
            fixed_length: The only row length that the model takes.
            positions: The longest row that the model takes.
        """
        settings = self.settings
        if carried:
            own = carried.settings
            for name in ("max_length", "stride", "max_question_length"):
                # The model's values suited its training data. Even typed out, they may shrink for longer questions.
                if isinstance(given := getattr(settings, name), Default) or given == getattr(own, name):
                    settings = replace(settings, **{name: as_default(getattr(own, name))})
            settings = self._bound(settings, "order", own.order, f"{model} was made for")
            # A tokenizer's own limit may be lower than the model's, and `prepare` holds rows to it.
            positions = min(filter(None, (positions, carried.tokenizer.model_max_length)), default=None)
        if fixed_length:
            settings = self._bound(settings, "max_length", fixed_length, f"{model} is fixed at")
        elif positions and settings.max_length > positions:
            settings = self._bound(settings, "max_length", positions, f"{model} has positions for at most")
        if not carried:
            return Preprocessing(self.loaded_tokenizer, settings)
        tokenizer = carried.tokenizer
        is_chosen = not isinstance(self.tokenizer, Default)
        if is_chosen and not carried.tokenizes_like(Preprocessing(self.loaded_tokenizer, settings)):
            self._refuse(
                f"{model} carries its own tokenizer, {tokenizer.name}, and {self.loaded_tokenizer.name} differs from "
                f"it; leave out {argument('tokenizer')}",
                self.tokenizer == DEFAULT_TOKENIZER,
            )
        return replace(carried, settings=settings)

    def _bound(self, settings: FeatureSettings, name: str, value: Any, reason: str) -> FeatureSettings:
        """Set a value that the model dictates, and refuse any other that the user chose."""
        if not isinstance(given := getattr(self.settings, name), Default) and given != value:
            problem = f"{reason} {argument(name, value)}, so it cannot take {given}"
            self._refuse(problem, given == getattr(DEFAULT_SETTINGS, name))
        return replace(settings, **{name: value})

    def _refuse(self, problem: str, equals_default: bool) -> None:
        if not (equals_default and self.forgive_defaults):
            raise SettingsError(problem)
        warn(f"{problem}; the model's own is used")


def from_known_fields(kind: Any, stored: Mapping[str, Any]) -> Any:
    """Make a dataclass from stored values, ignoring any that a later release added."""
    return kind(**{field.name: stored[field.name] for field in fields(kind) if field.name in stored})
