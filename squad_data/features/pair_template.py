"""How a tokenizer lays out a pair of texts in a row: its special tokens, type ids and padding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bridge.errors import SettingsError, argument, warn
from bridge.tokenizers.definition import TokenizerDefinition
from bridge.tokenizers.offsets import check_offsets

from ..settings import Order

QUESTION, CONTEXT = -1, -2

# Manifests know these fields by other names.
_STORED_NAMES = {"parts": "slots", "null_part": "null_slot"}


def check_order(tokenizer: TokenizerDefinition, order: Order) -> None:
    """Warn of an order that the tokenizer's model was probably not trained with."""
    if tokenizer.padding_side == "left" and order == "question-first":
        warn(
            f"the tokenizer {tokenizer.name} pads on the left, and transformers trains such models with the context "
            f"first; unless yours was trained question first, pass {argument('order', 'context-first')}"
        )


@dataclass(frozen=True)
class PairTemplate:
    """The parts of a row, such as `[CLS] question [SEP] context [SEP]`, and how it is padded."""

    parts: tuple[int, ...]
    """Each part, in row order, is a special token's id, `QUESTION` or `CONTEXT`."""
    type_ids: tuple[int, ...]
    """The token type id of each part."""
    null_part: int
    """Where "no answer" points: the CLS token, else the first special token, else the start of the question."""
    pad_id: int
    pad_type_id: int
    pads_left: bool
    takes_type_ids: bool

    @classmethod
    def of(cls, tokenizer: TokenizerDefinition, order: Order) -> PairTemplate:
        """Read the layout off a sample pair, so that it holds for any post-processor.

        Every use of a tokenizer on questions begins here, so one that cannot serve is refused here.
        """
        check_offsets(tokenizer.backend(), tokenizer.name)
        texts = (QUESTION, CONTEXT) if order == "question-first" else (CONTEXT, QUESTION)
        sample = tokenizer.backend().encode("a", "a")
        parts: list[int] = []
        type_ids: list[int] = []
        for token, sequence, type_id in zip(sample.ids, sample.sequence_ids, sample.type_ids, strict=True):
            if sequence is None or texts[sequence] not in parts:
                parts.append(token if sequence is None else texts[sequence])
                type_ids.append(type_id)
        if QUESTION not in parts or CONTEXT not in parts:
            raise SettingsError(f"the tokenizer {tokenizer.name} cannot encode a pair of texts")
        special = tokenizer.special_ids
        null = next(
            part for part in (special.get("cls_token"), *(s for s in parts if s >= 0), QUESTION) if part in parts
        )
        return cls(
            parts=tuple(parts),
            type_ids=tuple(type_ids),
            null_part=parts.index(null),
            pad_id=next((special[role] for role in ("pad_token", "eos_token", "unk_token") if role in special), 0),
            pad_type_id=tokenizer.pad_type_id,
            pads_left=tokenizer.padding_side == "left",
            takes_type_ids=tokenizer.takes_type_ids,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> PairTemplate:
        fields: dict[str, Any] = {name: stored[_STORED_NAMES.get(name, name)] for name in cls.__dataclass_fields__}
        fields.update(parts=tuple(fields["parts"]), type_ids=tuple(fields["type_ids"]))
        return cls(**fields)

    def as_json(self) -> dict[str, Any]:
        return {_STORED_NAMES.get(name, name): value for name, value in vars(self).items()}

    @property
    def special_count(self) -> int:
        return len(self.parts) - 2
