"""How a tokenizer lays out a pair of texts in a row: its special tokens, type ids and padding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from bridge.errors import SettingsError
from bridge.tokenizer_files import TokenizerDefinition

from .settings import Order

QUESTION, CONTEXT = -1, -2


@dataclass(frozen=True)
class Template:
    slots: tuple[int, ...]
    """In row order: a special token's id, `QUESTION` or `CONTEXT`."""
    type_ids: tuple[int, ...]
    """Of each slot."""
    null_slot: int
    """Where "no answer" points: the CLS token, else the first special token, else the start of the question."""
    pad_id: int
    pad_type_id: int
    pads_left: bool
    takes_type_ids: bool

    @classmethod
    def of(cls, tokenizer: TokenizerDefinition, order: Order) -> Template:
        """Read off a sample pair, so that it holds for any post-processor."""
        texts = (QUESTION, CONTEXT) if order == "question-first" else (CONTEXT, QUESTION)
        sample = tokenizer.backend().encode("a", "a")
        slots: list[int] = []
        type_ids: list[int] = []
        for token, sequence, type_id in zip(sample.ids, sample.sequence_ids, sample.type_ids, strict=True):
            if sequence is None or texts[sequence] not in slots:
                slots.append(token if sequence is None else texts[sequence])
                type_ids.append(type_id)
        if QUESTION not in slots or CONTEXT not in slots:
            raise SettingsError(f"the tokenizer {tokenizer.name} cannot encode a pair of texts")
        special = tokenizer.special_ids
        null = next(
            slot for slot in (special.get("cls_token"), *(s for s in slots if s >= 0), QUESTION) if slot in slots
        )
        return cls(
            slots=tuple(slots),
            type_ids=tuple(type_ids),
            null_slot=slots.index(null),
            pad_id=next((special[role] for role in ("pad_token", "eos_token", "unk_token") if role in special), 0),
            pad_type_id=tokenizer.pad_type_id,
            pads_left=tokenizer.padding_side == "left",
            takes_type_ids=tokenizer.takes_type_ids,
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Template:
        return replace(cls(**fields), slots=tuple(fields["slots"]), type_ids=tuple(fields["type_ids"]))

    @property
    def special_count(self) -> int:
        return len(self.slots) - 2
