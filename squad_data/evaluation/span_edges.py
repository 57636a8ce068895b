"""Where a span of text may begin and end, and the sentence around it.

Tokens cut words and numbers anywhere, and may hold spaces. An answer sheds those spaces, and grows until it cuts no
number, no word in Latin letters and no letter from its accent. Other scripts' words are left alone, since Korean and
Arabic answers rightly end inside them.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import regex

from bridge.ragged import Array, code_points, offsets_of

_LATIN = r"[\p{Latin}0-9]"
# A number straight after a small letter is a footnote's mark, and no part of the word.
_IS_IN_WORD = regex.compile(rf"(?<={_LATIN}\p{{M}}*)(?<!\p{{Ll}}(?=\d)){_LATIN}|(?<=\S)\p{{M}}").match
_MARK = r"[.,'\u2019\u00a0\u2009\u202f\u066b\u066c]"
_DIGITS_AROUND = regex.compile(rf"(?<=(\d+(?:{_MARK}\d+){{0,9}}{_MARK}?))(?=({_MARK}?\d+(?:{_MARK}\d+){{0,9}}))").match
# These are a decimal, a section such as 3.2.1, and thousands with Indian groups allowed. Any other run is a list.
_IS_NUMBER = regex.compile(
    rf"\d+(?:[,\u066b]\d{{1,3}}|(?:\.\d+)*)|\d{{1,3}}(?:,\d\d)*(?:{_MARK}\d{{3}})+(?:[.,\u066b]\d+)?"
).fullmatch

# A full stop ends a sentence before a space and anything but a small letter, unless it follows an initial.
_SENTENCE_BREAK = regex.compile(
    r"(?<=(?<!\b\p{Lu}\p{Ll}?)[.!?\u061f\u0964][\"')\]\u2019\u201d]?)\s+(?![\s\p{Ll}])|(?<=[。！？])|\n\s*\n"
)
_EVIDENCE_MARGIN = 200


def _is_among(characters: str) -> Callable[[Array], Array]:
    """Make a test of code points."""
    table = np.zeros(ord(max(characters)) + 2, bool)
    table[code_points(characters)] = True
    return partial(table.take, mode="clip")


_is_letter, _opens, _closes, _closes_before_space = map(_is_among, (string.ascii_letters, " (", " ;:)", ",."))
_is_space = _is_among("".join(filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1)))))


def whole_spans(texts: Sequence[str], owners: Array, spans: Array) -> Array:
    """Make each of `(spans, 2)` whole within `texts[owner]`. One of only whitespace then ends before it starts.

    Most edges lie at a space or a comma, or among plain letters. numpy settles those, and the full rules the others.
    """
    characters = code_points(f" {' '.join(texts)}  ")
    origins = offsets_of(np.array([len(text) + 1 for text in texts], np.int64))[owners, None] + 1
    starts, ends = (spans + origins).T
    for edges, step in ((starts, -1), (ends, 1)):
        going = np.arange(len(edges))
        while len(going := going[_is_letter(characters[edges[going] - 1]) & _is_letter(characters[edges[going]])]):
            edges[going] += step

    plain_starts = _opens(characters[starts - 1]) & ~_is_space(characters[starts])
    closes = _closes(characters[ends]) | (_closes_before_space(characters[ends]) & (characters[ends + 1] == ord(" ")))
    plain_ends = closes & ~_is_space(characters[ends - 1])
    moved: Array = (np.column_stack([starts, ends]) - origins).astype(spans.dtype)
    for edges, is_plain, whole in zip(moved.T, (plain_starts, plain_ends), (whole_start, whole_end), strict=True):
        # Many of a window's best spans share an edge.
        owned = map(texts.__getitem__, owners[~is_plain].tolist())
        edges[~is_plain] = list(map(cache(whole), owned, edges[~is_plain].tolist()))
    return moved


def whole_start(text: str, at: int) -> int:
    while text[at : at + 1].isspace():
        at += 1
    while _IS_IN_WORD(text, at) or is_in_number(text, at):
        at -= 1
    return at


def whole_end(text: str, at: int) -> int:
    while text[at - 1 : at].isspace():
        at -= 1
    while _IS_IN_WORD(text, at) or is_in_number(text, at):
        at += 1
    return at


def is_in_number(text: str, at: int) -> bool:
    if not (around := _DIGITS_AROUND(text, at)):
        return False
    return (around[1][-1] + around[2][0]).isdigit() or _IS_NUMBER(around[1] + around[2]) is not None


def evidence(text: str, start: int, end: int) -> tuple[str, int]:
    """Give the sentences that hold a span, on one line, and where the span starts in them. Long ones are cut."""
    first, last = max(start - _EVIDENCE_MARGIN, 0), min(end + _EVIDENCE_MARGIN, len(text))
    breaks = [found.span() for found in _SENTENCE_BREAK.finditer(text, first, last)]
    opens = [after for _, after in breaks if after <= start] or ([] if first else [0])
    closes = [before for before, _ in breaks if before >= end] or ([] if last < len(text) else [last])
    before = text[opens[-1] : start] if opens else f"…{text[whole_start(text, first) : start]}"
    rest = text[start : closes[0]] if closes else f"{text[start : whole_end(text, last)]}…"
    before = regex.sub(r"\s+", " ", before).lstrip()
    return before + " ".join(rest.split()), len(before)
