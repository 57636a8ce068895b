"""Convert offsets that a tool counted in another unit: UTF-16, bytes, words, other line ends or escaped HTML."""

from __future__ import annotations

from collections.abc import Iterator
from html.entities import codepoint2name
from itertools import product
from typing import NamedTuple

import numpy as np

from bridge.ragged import Array, code_points, offsets_of

from .matching import MARKUP, Context, has_markup, shown
from .reasons import Reason

_ALWAYS_ESCAPED = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_QUOTE_ESCAPES: tuple[dict[str, str], ...] = (
    {},
    {'"': "&quot;"},
    {'"': "&quot;", "'": "&#39;"},
    {'"': "&quot;", "'": "&#x27;"},
)


class Unit(NamedTuple):
    """A way of counting. One reason may cover several, such as words from 0 and words from 1."""

    reason: Reason
    variant: str = ""


def character_starts(context: Context, offsets: Array) -> Iterator[tuple[Unit, Array]]:
    """Yield each way of counting characters, with the start that each offset then means, or -1 if it means no other."""
    for unit, widths in _widths(context):
        counted = offsets_of(widths)
        # Characters of width 0 share their offset with the next one, which is the one that is meant.
        starts = counted.searchsorted(offsets, "right") - 1
        yield unit, np.where((counted[starts] == offsets) & (starts != offsets), starts, -1)


def word_spans(context: Context) -> Iterator[tuple[Unit, Array]]:
    """Yield each way of counting words, with the start and end of the word that each offset then means."""
    is_visible = ~context.spread(map(str.isspace, context.alphabet), bool)
    is_alphanumeric = context.spread(map(str.isalnum, context.alphabet.replace("_", "a")), bool)
    # Where marks count as words, only letters and digits join their neighbours.
    for name, joins in ("words", is_visible), ("words and marks", is_alphanumeric):
        is_edge = np.r_[True, ~(joins[:-1] & joins[1:]), True]
        words = np.c_[np.flatnonzero(is_visible & is_edge[:-1]), np.flatnonzero(is_visible & is_edge[1:]) + 1]
        yield Unit(Reason.WORDS, name), words
        yield Unit(Reason.WORDS, f"{name}, from 1"), np.r_[[[0, 0]], words]


def _widths(context: Context) -> Iterator[tuple[Unit, Array]]:
    """Yield each way of counting that makes a difference to this text, with what each character counts for."""
    text, codes = context.text, code_points(context.text)
    if text[:1].isspace() or text.startswith("\ufeff"):
        margin = len(text) - len(text.removeprefix("\ufeff").lstrip())
        yield Unit(Reason.STRIPPED), np.arange(len(text)) >= margin
    encodings = {Reason.LINE_ENDS: np.ones(len(text), np.int8)}
    if not text.isascii():
        wide = (codes > 0xFFFF).astype(np.int8)
        if wide.any():
            encodings[Reason.UTF16] = wide + 1
        encodings[Reason.UTF8] = wide + (codes > 0x7FF) + (codes > 0x7F) + 1
    yield from ((Unit(reason), widths) for reason, widths in list(encodings.items())[1:])
    if "\n" in text or "\r" in text:
        for (reason, widths), (name, change) in product(encodings.items(), _line_end_changes(codes).items()):
            if change.any():
                yield Unit(reason, name), widths + change
    yield from _escaped_widths(context)
    if has_markup(text):
        yield from _shown_widths(text)


def _line_end_changes(codes: Array) -> dict[str, Array]:
    """Give what each character gains under each way of counting line ends."""
    feeds = (codes == ord("\n")).astype(np.int8)
    returns = (codes == ord("\r")).astype(np.int8)
    paired_feeds = feeds * np.concatenate([[0], returns[:-1]]).astype(np.int8)
    return {"CRLF as one": -paired_feeds, "LF as two": feeds - paired_feeds, "no line ends": -feeds - returns}


def _escaped_widths(context: Context) -> Iterator[tuple[Unit, Array]]:
    """Count the text as it was before its entities were decoded. Escapers differ over quotes and outside ASCII."""
    beyond = [ord(character) for character in context.alphabet if not character.isascii()]
    named = {chr(code): f"&{codepoint2name[code]};" for code in beyond if code in codepoint2name}
    numbered = {chr(code): f"&#{code};" for code in beyond}
    seen: list[dict[str, str]] = [{}]
    for (quoting, quotes), (spelling, others) in product(enumerate(_QUOTE_ESCAPES), enumerate([{}, named, numbered])):
        escapes = {plain: entity for plain, entity in (_ALWAYS_ESCAPED | quotes).items() if plain in context.alphabet}
        escapes |= others
        if escapes not in seen:
            seen.append(escapes)
            unit = Unit(Reason.MARKUP_OFFSET, f"escaped {quoting}, {spelling}")
            yield unit, context.spread(map(len, map(escapes.get, context.alphabet, context.alphabet)))


def _shown_widths(text: str) -> Iterator[tuple[Unit, Array]]:
    """Count a text that has markup as a reader sees it."""
    without_tags, as_shown = np.ones((2, len(text)), np.int8)
    for markup in MARKUP.finditer(text):
        as_shown[markup.start() + len(shown(markup)) : markup.end()] = 0
        if markup["tag"]:
            without_tags[markup.start() : markup.end()] = 0
    yield Unit(Reason.MARKUP_OFFSET, "as shown"), as_shown
    if (without_tags != as_shown).any():
        yield Unit(Reason.MARKUP_OFFSET, "without tags"), without_tags
