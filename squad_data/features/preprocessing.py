"""`Preprocessing`: the tokenizer and window settings that a model was made for, in a form that its file can carry."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from bridge.errors import DataError, first_line
from bridge.models.tokenizer_files import TokenizerDefinition

from ..settings import FeatureSettings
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

    Example:
        dm = SquadDataModule(validation="dev.json", tokenizer=model.preprocessing.tokenizer)
    """

    tokenizer: TokenizerDefinition
    settings: FeatureSettings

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
        return json.dumps({"version": _VERSION, "settings": asdict(self.settings), "tokenizer": tokenizer})

    @classmethod
    def from_json(cls, text: str, place: str = "the model") -> Preprocessing:
        """Read the text of `as_json`. Fields that a later release added are ignored. `place` names the file."""
        try:
            stored = json.loads(text)
            if stored["version"] <= _VERSION:
                tokenizer = stored["tokenizer"] | {"backend_json": stored["tokenizer"]["backend_json"].encode()}
                return cls(_made_of(TokenizerDefinition, tokenizer), _made_of(FeatureSettings, stored["settings"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"the tokenizer and settings in {place} are damaged: {first_line(error)}") from None
        raise DataError(f"{place} was written by a newer squad-data (version {stored['version']}); upgrade to read it")


def _made_of(kind: Any, stored: Mapping[str, Any]) -> Any:
    return kind(**{field.name: stored[field.name] for field in fields(kind) if field.name in stored})
