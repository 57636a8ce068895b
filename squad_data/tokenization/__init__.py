"""Text to token ids and character spans, exactly as the tokenizer itself gives them, without special tokens.

Where it is provably the same and quicker, each distinct word is tokenized once (`words`); otherwise each text is
(`whole`).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from bridge.tokenizers.definition import TokenizerDefinition

from .line_breaks import tokenize_unwrapped
from .whole import Tokens, tokenize_whole
from .words import word_tokenizer

__all__ = ["Tokens", "tokenize"]


def tokenize(tokenizer: TokenizerDefinition, texts: Sequence[str], unwrap: bool = False) -> Tokens:
    """Give the texts' token ids and character spans. It is safe to call from several threads.

    With `unwrap`, the ids are those of the texts with their single line breaks read as spaces.
    """
    if unwrap:
        return tokenize_unwrapped(partial(tokenize, tokenizer), texts)
    by_word = word_tokenizer(tokenizer)
    return by_word.tokenize(texts) if by_word else tokenize_whole(tokenizer.backend(), texts)
