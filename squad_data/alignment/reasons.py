"""The outcomes of alignment."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Reason(IntEnum):
    """Caches and exports store these values: add new ones at the end, and change none."""

    EXACT = 0
    UNPLACED = 1
    NO_ANSWER = 2
    """Of a question only: it is unanswerable or unlabelled."""
    BLANK = 3
    """Of an answer only. A question whose answers are all blank is `UNPLACED`."""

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
    Reason.GUESSED: "no usable offset, guessed",
}

REPAIRS = frozenset(Reason) - {Reason.EXACT, Reason.UNPLACED, Reason.NO_ANSWER, Reason.BLANK}


class Placement(NamedTuple):
    start: int
    end: int
    reason: Reason


NOWHERE = Placement(-1, -1, Reason.UNPLACED)
