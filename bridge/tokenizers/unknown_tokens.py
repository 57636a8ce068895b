"""Notice a tokenizer that cannot read the text, such as an English one on Chinese, by its share of unknown tokens."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..errors import warn
from ..ragged import Array, Ragged
from .definition import TokenizerDefinition

HIGH_SHARE = 0.05
"""Real data sets measure under 2% with a tokenizer made for their script, and over 7% with one that lacks it."""

_TOKENS_PER_BLOCK = 1 << 20


def unknown_id(tokenizer: TokenizerDefinition) -> int | None:
    """Give the id that stands for text outside the vocabulary, if there is one."""
    ids = tokenizer.special_ids
    # GPT-2 and its like can spell any text, and name their end token as the unknown one only to fill the role.
    return None if ids.get("unk_token") == ids.get("eos_token") else ids.get("unk_token")


@dataclass(frozen=True)
class UnknownTokens:
    """How many of some text's tokens are the unknown token."""

    count: int = 0
    total: int = 0

    @classmethod
    def among(cls, tokenizer: TokenizerDefinition, texts: Ragged, used: Array | None = None) -> UnknownTokens:
        """Count in the ids of some texts. `used` lists the texts that count, with repeats; by default, all."""
        times = np.ones(len(texts), np.int64) if used is None else np.bincount(used, minlength=len(texts))
        count, unknown = 0, unknown_id(tokenizer)
        # The ids may be a mapped file that is larger than memory.
        for first in range(0, 0 if unknown is None else len(texts.values), _TOKENS_PER_BLOCK):
            places = first + np.flatnonzero(texts.values[first : first + _TOKENS_PER_BLOCK] == unknown)
            count += int(times[texts.offsets.searchsorted(places, "right") - 1].sum())
        return cls(count, int(times @ texts.lengths))

    def __add__(self, other: UnknownTokens) -> UnknownTokens:
        return UnknownTokens(self.count + other.count, self.total + other.total)

    @property
    def share(self) -> float:
        return self.count / max(self.total, 1)

    @property
    def is_high(self) -> bool:
        return self.share > HIGH_SHARE

    def problem(self, tokenizer_name: str) -> str | None:
        """Say what is wrong, if the share is high."""
        if not self.is_high:
            return None
        return (
            f"{self.share:.0%} of the tokens are unknown to {tokenizer_name}, so a model cannot read them; "
            "use a model and tokenizer made for the text's language, or a multilingual one"
        )

    def warn_if_high(self, source_name: str, tokenizer_name: str) -> None:
        if problem := self.problem(tokenizer_name):
            warn(f"{source_name}: {problem}")
