"""Tokenize texts as if their lines had never been wrapped, with spans that still point into the texts as they are.

Models are trained on paragraphs of one line. A byte-level tokenizer gives a line break tokens of its own, and spells
the next word as it would the middle of one, which costs RoBERTa 6 F1 on wrapped text.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from bridge.ragged import Array

from .whole import Tokens

_BREAK = re.compile("[\n\r\v\f\x85\u2028\u2029]")
# The first part lets only a run's first space begin a match, so that a long run with no break is read once.
_GAP = re.compile(rf"(?<![ \t])[ \t]*{_BREAK.pattern}\s*")


def tokenize_unwrapped(tokenize: Callable[[Sequence[str]], Tokens], texts: Sequence[str]) -> Tokens:
    """Read a single line break, with the spaces around it, as one space, and any run of blank lines as one."""
    unwrapped = {at: _unwrapped(text) for at, text in enumerate(texts) if _BREAK.search(text)}
    tokens = tokenize([unwrapped[at][0] if at in unwrapped else text for at, text in enumerate(texts)])
    offsets = tokens.offsets
    for at, (_, places, shifts) in unwrapped.items():
        spans = tokens.spans[offsets[at] : offsets[at + 1]]
        spans += shifts[np.searchsorted(places, spans, "right")]
    return tokens


def _unwrapped(text: str) -> tuple[str, Array, Array]:
    """Give the new text, the places in it where a gap ends, and how much further on the old text is after each."""
    places, shifts = [], [0]

    def replacement(gap: re.Match[str]) -> str:
        is_blank_line = len(f"{gap[0]}.".splitlines()) > 2
        new = "" if gap.start() == 0 else "\n\n" if is_blank_line else " "
        shifts.append(shifts[-1] + len(gap[0]) - len(new))
        places.append(gap.end() - shifts[-1])
        return new

    return _GAP.sub(replacement, text.rstrip()), np.array(places), np.array(shifts, np.int32)
