"""`Account`: the counts that say what became of a source's questions, such as how many were repaired or unplaced.

The cache and exports store it and commands print it, so that no question is changed or lost without a word. This file
also has the phrase for each count, and the conversion to and from a manifest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from bridge.tokenizers.unknown_tokens import UnknownTokens

from ..alignment import Reason
from ..notes import phrased

PHRASES = {
    "unanswerable": "unanswerable questions",
    "unlabelled": "questions without labels",
    "found_by_text": "answers found once by their text",
    "repaired": "answers repaired",
    "guessed": "answers whose place is a guess",
    "unplaced": "answers unplaced",
    "guesses_left_out": "guessed answers left out",
    "unchecked": "spans with no text, not checked",
    "in_no_window": "answers that fit no window",
    "questions_cut": "questions cut to the limit",
}
"""What every report and warning calls an account's counts."""
_ADVICE = {
    "guessed": " (trained on; an audit shows them)",
    "unplaced": " (evaluated, but not trained on)",
    "guesses_left_out": " (evaluated, but not trained on)",
    "in_no_window": " (raise the stride)",
    "questions_cut": " (raise the max question length)",
}
_ADVICE_BY_ROLE: dict[str | None, dict[str, str]] = {
    None: _ADVICE,
    "train": _ADVICE | dict.fromkeys(("unplaced", "guesses_left_out"), " (not trained on)"),
    "validation": _ADVICE | dict.fromkeys(("guessed", "unplaced", "guesses_left_out"), " (scored by their text)"),
}
"""With no role, the data may yet be used for either."""
_IRREGULAR = "unplaced", "guesses_left_out", "unchecked", "in_no_window", "questions_cut"
_MOSTLY_WITHOUT_ANSWER = 0.75
"""SQuAD 2.0, whose models train on every window, has about half. A larger share comes from long contexts."""


@dataclass(frozen=True)
class Account:
    """What became of every question of a source. Each field is a count.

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
    found_by_text: int = 0
    """Those of the `repairs` that are no fault: the source has no offsets at all, and the answer occurs once."""
    text_tokens: int = 0
    """The tokens of each question and its context, before windows repeat any."""
    unknown_tokens: int = 0
    """Those of the `text_tokens` that stand for text which the tokenizer's vocabulary lacks."""
    labelled_windows: int = 0
    """The windows that can be trained on."""
    windows_without_answer: int = 0
    """Those of the `labelled_windows` whose label is "no answer". `negative_rate` keeps a share of them."""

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

    @property
    def guessed(self) -> int:
        """The number of questions that are trained on a guess at their answer's place. They count as `repaired`."""
        return self.repairs.get(Reason.GUESSED.label, 0)

    def irregularities(self) -> dict[str, int]:
        """Give the count of whatever was repaired, cut, left out or not checked, each under its phrase."""
        return worded(self, "repaired", *_IRREGULAR) | self.notes


def stored_account(stored: dict[str, Any]) -> Account:
    """Read a manifest's account. A cache has repairs and notes by code; exports have their phrases."""
    account, labels = Account(**stored), {reason.name.lower(): reason.label for reason in Reason}
    repairs = {labels.get(key, key): count for key, count in account.repairs.items()}
    return replace(account, repairs=repairs, notes=phrased(account.notes))


def worded(account: Account, *names: str, role: str | None = None) -> dict[str, int]:
    """Give those of the named counts that are not zero, each under its phrase."""
    advice = _ADVICE_BY_ROLE[role]
    return {PHRASES[name] + advice.get(name, ""): count for name in names if (count := getattr(account, name))}


def sure_repairs(account: Account) -> dict[str, int]:
    """Give what people are shown as repairs, by reason. Guesses and answers found by their text are shown apart."""
    apart = Counter({Reason.GUESSED.label: account.guessed, Reason.FOUND.label: account.found_by_text})
    return dict(Counter(account.repairs) - apart)


def shown_irregularities(account: Account, role: str | None) -> dict[str, int]:
    """Give the `irregularities` as people are shown them, with only the `sure_repairs` counted as repaired."""
    repaired = {PHRASES["repaired"]: sum(sure_repairs(account).values())}
    counts = repaired | worded(account, "guessed", *_IRREGULAR, role=role) | account.notes
    return {phrase: count for phrase, count in counts.items() if count}


def unknown_tokens(account: Account) -> UnknownTokens:
    return UnknownTokens(account.unknown_tokens, account.text_tokens)


def share_without_answer(account: Account) -> float:
    return account.windows_without_answer / max(account.labelled_windows, 1)


def negative_rate_advice(account: Account, setting: str) -> str | None:
    """Advise training on fewer windows, if most hold no answer. `setting` is how the reader would ask for a fifth."""
    if (share := share_without_answer(account)) <= _MOSTLY_WITHOUT_ANSWER:
        return None
    return (
        f"{share:.0%} of the windows hold no answer; with {setting}, an epoch takes a fifth of those, "
        f"and is {1 / (1 - 0.8 * share):.1f} times shorter"
    )
