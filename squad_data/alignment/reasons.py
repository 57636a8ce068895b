"""Why an answer was placed where it was, or not placed, with the phrase that users see for each reason."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Reason(IntEnum):
    """What became of an answer. Caches and exports store these values: add new ones at the end, and change none."""

    EXACT = 0
    UNPLACED = 1
    NO_ANSWER = 2
    """The question is unanswerable or unlabelled. No answer has this reason."""
    BLANK = 3
    """The answer has no text. A question whose answers are all blank is `UNPLACED`."""

    # Right where it stands
    OUTER_WHITESPACE = 4
    CASE = 5
    SPACING = 6
    UNICODE_FORM = 7
    PUNCTUATION = 8

    # Counted in another unit
    UTF16 = 9
    UTF8 = 10
    LINE_ENDS = 11
    STRIPPED = 12

    # Searched for
    DRIFTED = 13
    FOUND = 14
    GUESSED = 15

    # Nearly right where it stands
    MARKUP = 16
    APPROXIMATE = 17

    # Counted in yet another unit
    MARKUP_OFFSET = 18
    WORDS = 19
    END = 20

    UNCHECKED = 21
    """The answer came as a span with no text, so nothing shows whether its offsets are right."""

    @property
    def label(self) -> str:
        """A short phrase for users."""
        return _LABELS[self]


_LABELS = {
    Reason.EXACT: "right as it is",
    Reason.UNPLACED: "not in the context",
    Reason.NO_ANSWER: "no answer to place",
    Reason.BLANK: "blank, so skipped",
    Reason.OUTER_WHITESPACE: "right but for outer whitespace",
    Reason.CASE: "right but for letter case",
    Reason.SPACING: "right but for spacing",
    Reason.UNICODE_FORM: "right but for Unicode form",
    Reason.PUNCTUATION: "right but for outer punctuation",
    Reason.UTF16: "counted in UTF-16 code units",
    Reason.UTF8: "counted in UTF-8 bytes",
    Reason.LINE_ENDS: "line ends counted differently",
    Reason.STRIPPED: "counted from another start",
    Reason.DRIFTED: "drifted from its offset",
    Reason.FOUND: "no usable offset, found once",
    Reason.GUESSED: "place guessed",
    Reason.MARKUP: "right but for HTML entities or tags",
    Reason.APPROXIMATE: "nearly the text at its offset",
    Reason.MARKUP_OFFSET: "HTML entities or tags counted differently",
    Reason.WORDS: "counted in words",
    Reason.END: "offset marks the end",
    Reason.UNCHECKED: "a span with no text, not checked",
}

REPAIRS = frozenset(Reason) - {Reason.EXACT, Reason.UNPLACED, Reason.NO_ANSWER, Reason.BLANK, Reason.UNCHECKED}


class Placement(NamedTuple):
    start: int
    end: int
    reason: Reason


NOWHERE = Placement(-1, -1, Reason.UNPLACED)
