"""The account of a run: what became of every question."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ..alignment import Reason
from ..notes import phrased

PHRASES = {
    "unanswerable": "unanswerable questions",
    "unlabelled": "questions without labels",
    "repaired": "answers repaired",
    "unplaced": "answers unplaced",
    "guesses_left_out": "guessed answers left out",
    "unchecked": "spans with no text, not checked",
    "in_no_window": "answers that fit no window",
    "questions_cut": "questions cut to the limit",
}
"""What every report and warning calls an account's counts."""
_ADVICE = {
    "unplaced": " (evaluated, but not trained on)",
    "guesses_left_out": " (evaluated, but not trained on)",
    "in_no_window": " (raise the stride)",
    "questions_cut": " (raise the max question length)",
}


@dataclass(frozen=True)
class Account:
    """What became of every question of a source. Each field is a count, and caches and exports store them.

    Example:
        account = dm.account("train")
        print(account.questions, account.repairs, account.unplaced)
    """

    questions: int = 0
    unanswerable: int = 0
    unlabelled: int = 0
    repairs: dict[str, int] = field(default_factory=dict)
    """Questions whose answer was not exactly at its offset, by reason."""
    unplaced: int = 0
    """Questions with no answer that is in the context and has a token. They are evaluated, but not trained on."""
    in_no_window: int = 0
    """Questions whose answer no single window holds, so that all their rows point at the CLS token."""
    questions_cut: int = 0
    rows: int = 0
    tokens: int = 0
    notes: dict[str, int] = field(default_factory=dict)
    """What reading skipped or made up."""
    guesses_left_out: int = 0
    """Questions whose answer could only be guessed, under `alignment="confident"`. They are not trained on."""
    unchecked: int = 0
    """Questions trained on a span that came with no text, so that nothing shows whether its offsets are right."""

    @classmethod
    def total(cls, parts: Iterable[dict[str, Any]]) -> Account:
        """Add up `parts`, which are accounts as `dataclasses.asdict` gives them."""
        sums: dict[str, Any] = {item.name: getattr(cls(), item.name) for item in fields(cls)}
        for part in parts:
            for name, value in part.items():
                sums[name] = (
                    dict(Counter(sums[name]) + Counter(value)) if isinstance(value, dict) else sums[name] + value
                )
        return cls(**sums)

    @property
    def repaired(self) -> int:
        """The number of questions whose answer was repaired, for any reason."""
        return sum(self.repairs.values())

    def irregularities(self) -> dict[str, int]:
        """Give the count of whatever was repaired, cut, left out or not checked, each under its phrase."""
        names = "repaired", "unplaced", "guesses_left_out", "unchecked", "in_no_window", "questions_cut"
        return worded(self, *names) | self.notes


def stored_account(stored: dict[str, Any]) -> Account:
    """Read a manifest's account. A cache has repairs and notes by code; exports and older caches have their phrases."""
    account, labels = Account(**stored), {reason.name.lower(): reason.label for reason in Reason}
    repairs = {labels.get(key, key): count for key, count in account.repairs.items()}
    return replace(account, repairs=repairs, notes=phrased(account.notes))


def worded(account: Account, *names: str) -> dict[str, int]:
    """Give those of the named counts that are not zero, each under its phrase."""
    return {PHRASES[name] + _ADVICE.get(name, ""): count for name in names if (count := getattr(account, name))}
