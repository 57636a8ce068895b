"""Where a span of text may begin and end, and the sentence around it.

Tokens cut words and numbers anywhere, and may hold spaces. An answer sheds those spaces, and grows until it cuts no
number, no word in Latin letters and no letter from its accent. Other scripts' words are left alone, since Korean and
Arabic answers rightly end inside them.
"""

from __future__ import annotations

import regex

# A comma before four or more digits parts a list. A narrow space or an apostrophe joins only groups of three.
_SEPARATOR = r"(?:[.\u066b]\d|[,\u066c]\d{1,3}(?!\d)|['\u2019\u00a0\u2009\u202f]\d{3}(?!\d))"
_IN_NUMBER = rf"(?<=\d)(?=\d|{_SEPARATOR})|(?<=\d(?={_SEPARATOR}).)"
_IS_IN_NUMBER = regex.compile(_IN_NUMBER).match
_IS_INSIDE = regex.compile(rf"(?<=[\p{{Latin}}0-9]\p{{M}}*)[\p{{Latin}}0-9]|(?<=\S)\p{{M}}|{_IN_NUMBER}").match

# A full stop ends a sentence before a space and anything but a small letter, unless it follows an initial.
_SENTENCE_BREAK = regex.compile(
    r"(?<=(?<!\b\p{Lu}\p{Ll}?)[.!?\u061f\u0964][\"')\]\u2019\u201d]?)\s+(?![\s\p{Ll}])|(?<=[。！？])|\n\s*\n"
)
_EVIDENCE_MARGIN = 200


def whole_start(text: str, at: int) -> int:
    while text[at : at + 1].isspace():
        at += 1
    while text[at - 1 : at] != " " and _IS_INSIDE(text, at):
        at -= 1
    return at


def whole_end(text: str, at: int) -> int:
    while text[at - 1 : at].isspace():
        at -= 1
    while text[at : at + 1] != " " and _IS_INSIDE(text, at):
        at += 1
    return at


def is_in_number(text: str, at: int) -> bool:
    return _IS_IN_NUMBER(text, at) is not None


def evidence(text: str, start: int, end: int) -> str:
    """Give the sentences that hold a span, on one line. A long one is cut at a word, with an ellipsis."""
    first, last = max(start - _EVIDENCE_MARGIN, 0), min(end + _EVIDENCE_MARGIN, len(text))
    breaks = [found.span() for found in _SENTENCE_BREAK.finditer(text, first, last)]
    opens = [after for _, after in breaks if after <= start] or ([] if first else [0])
    closes = [before for before, _ in breaks if before >= end] or ([] if last < len(text) else [last])
    words = text[opens[-1] if opens else whole_start(text, first) : closes[0] if closes else whole_end(text, last)]
    return ("" if opens else "…") + " ".join(words.split()) + ("" if closes else "…")
