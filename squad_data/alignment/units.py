"""Offsets that were counted in something other than the context's own characters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from bridge.ragged import Array, offsets_of

from .matching import Context
from .reasons import Placement, Reason
from .search import code_points

Answer = tuple[str, int]
"""A text and its offset, as the source gave them."""


def place_by_unit(context: Context, answers: Sequence[Answer]) -> dict[Answer, Placement]:
    """The answers that stand at their offset once it is converted. The unit that explains the most comes first."""
    if not answers:
        return {}
    offsets = np.array([offset for _, offset in answers])
    explanations = []
    for reason, counted in _counts(context.text):
        # Of several characters with one count, the last is the first that was itself counted.
        converted = counted.searchsorted(offsets, "right") - 1
        usable = np.flatnonzero((counted[converted] == offsets) & (converted != offsets)).tolist()
        matches = {answers[index]: context.match_at(answers[index][0], int(converted[index])) for index in usable}
        explanations.append({answer: match._replace(reason=reason) for answer, match in matches.items() if match})
    placed: dict[Answer, Placement] = {}
    for explained in sorted(explanations, key=len, reverse=True):
        placed = explained | placed
    return placed


def _counts(text: str) -> Iterator[tuple[Reason, Array]]:
    """Each way of counting that makes a difference to this text, with the offset that it gives each character."""
    if text[:1].isspace() or text.startswith("\ufeff"):
        margin = len(text) - len(text.removeprefix("\ufeff").lstrip())
        yield Reason.STRIPPED, offsets_of(np.arange(len(text)) >= margin)
    if text.isascii() and "\n" not in text:
        return
    codes = code_points(text)
    wide = codes > 0xFFFF
    encodings = {Reason.LINE_ENDS: np.ones(len(text), np.int8)}
    if wide.any():
        encodings[Reason.UTF16] = wide.astype(np.int8) + 1
    if not text.isascii():
        encodings[Reason.UTF8] = wide.astype(np.int8) + (codes > 0x7FF) + (codes > 0x7F) + 1
    yield from ((reason, offsets_of(widths)) for reason, widths in list(encodings.items())[1:])
    for reason, widths in encodings.items():
        yield from ((reason, offsets_of(widths + change)) for change in _line_end_changes(codes) if change.any())


def _line_end_changes(codes: Array) -> list[Array]:
    """What each character gains if CRLF counts as one, if LF counts as two, and if line ends don't count."""
    feeds = (codes == ord("\n")).astype(np.int8)
    returns = (codes == ord("\r")).astype(np.int8)
    paired_feeds = feeds * np.concatenate([[0], returns[:-1]]).astype(np.int8)
    return [-paired_feeds, feeds - paired_feeds, -feeds - returns]
