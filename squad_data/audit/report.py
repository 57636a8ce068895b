"""`Report`: what an audit found, as JSON or as an HTML page. Counts are complete, and lists of examples are capped."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bridge.arguments import as_path
from bridge.errors import counted
from bridge.storage.atomic import atomic_file

from ..alignment import Reason
from ..display import framed, render
from ..features.account import (
    PHRASES,
    Account,
    negative_rate_advice,
    share_without_answer,
    sure_repairs,
    unknown_tokens,
)
from ..settings import FeatureSettings

MAX_FINDINGS = 2000
"""A report keeps this many answers for each reason."""
MAX_EXAMPLES = 20
_MARGIN, _LONGEST = 50, 300
_BARS = 36


@dataclass(frozen=True)
class Excerpt:
    before: str
    marked: str
    after: str

    @classmethod
    def of(cls, context: str, start: int, end: int) -> Excerpt:
        before = ("…" if start > _MARGIN else "") + context[max(start - _MARGIN, 0) : start]
        after = context[end : end + _MARGIN] + ("…" if end + _MARGIN < len(context) else "")
        return cls(before, shortened(context[start:end]), after)


@dataclass(frozen=True)
class Finding:
    """An answer that was not exactly at its offset."""

    id: str
    question: str
    answer: str
    given_start: int
    start: int
    given: Excerpt | None
    """What its offset pointed at, if that is inside the context."""
    placed: Excerpt | None


@dataclass(frozen=True)
class ShownAnswers:
    """The answers that have one reason, with those that are worth a look."""

    code: str
    label: str
    count: int
    findings: list[Finding]


@dataclass(frozen=True)
class CheckResult:
    """How many questions fail a check, and the ids of the first few."""

    count: int
    examples: list[str]

    @classmethod
    def of(cls, ids: list[str]) -> CheckResult:
        return cls(len(ids), list(map(shortened, ids[:MAX_EXAMPLES])))


CHECKS = {
    "unplaced": PHRASES["unplaced"],
    "repeated_ids": "questions that repeat an id",
    "questions_cut": PHRASES["questions_cut"],
    "in_no_window": PHRASES["in_no_window"],
    "too_long": "answers over the longest span",
    "off_token_boundaries": "answers off token boundaries",
    "shared_contexts": "contexts shared with the other split",
}


@dataclass(frozen=True)
class Length:
    """What the data would come to at one row length."""

    max_length: int
    stride: int
    rows: int
    padding_share: float
    in_no_window: int


@dataclass(frozen=True)
class _Plot:
    """A histogram of lengths in tokens."""

    title: str
    median: int
    longest: int
    bar_width: int
    bars: list[int]
    """The last bar also holds the longest one percent, which would flatten the rest."""

    @classmethod
    def of(cls, title: str, counts: Counter[int]) -> _Plot:
        lengths, weights = np.array(sorted(counts.items())).T
        median, most = lengths[np.cumsum(weights).searchsorted(np.array([0.5, 0.99]) * weights.sum())].tolist()
        width = most // _BARS + 1
        bars = np.bincount(np.minimum(lengths, most) // width, weights)
        return cls(title, median, int(lengths[-1]), width, bars.astype(int).tolist())


@dataclass(frozen=True, repr=False)
class Report:
    """What an audit found. A notebook shows it as a page.

    Example:
        report = dm.audit()
        print(report.account.unplaced, report.faulty_share)
        report.write_html("audit.html")
    """

    CHECK_LABELS: ClassVar = CHECKS

    source: str
    tokenizer: str
    settings: FeatureSettings
    account: Account
    answers: Counter[Reason]
    findings: dict[Reason, list[Finding]]
    checks: dict[str, CheckResult]
    """The result of each check, under its key in `CHECKS`."""
    reachable: dict[str, float] | None
    """The `exact` and `f1` scores of a perfect model, over the labelled questions."""
    lengths: list[Length]
    token_counts: dict[str, Counter[int]]
    """How many contexts, questions and answers have each length in tokens."""
    hint: str | None
    has_offsets: bool
    """Whether the source gives an offset for any answer."""

    @property
    def faulty_share(self) -> float:
        """The share of the questions whose answer was repaired, left out as a guess, or is unplaced.

        In a source with no offsets at all, such as a spreadsheet, an answer that was found once is no fault.
        """
        account = self.account
        faults = account.repaired - account.found_by_text + account.guesses_left_out + account.unplaced
        return faults / account.questions

    def __repr__(self) -> str:
        account = self.account
        parts = [counted(account.questions, "question"), f"{sum(sure_repairs(account).values()):,} repaired"]
        if account.guessed:
            parts.append(f"{account.guessed:,} guessed")
        parts.append(f"{account.unplaced:,} unplaced")
        if account.guesses_left_out:
            parts.append(f"{account.guesses_left_out:,} left out as guesses")
        if (unknown := unknown_tokens(account)).is_high:
            parts.append(f"{unknown.share:.0%} unknown tokens")
        elif self.reachable:
            parts.append(f"best possible F1 {self.reachable['f1']:.2f}")
        return f"<Audit of {self.source!r}: {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        return framed(self._page(linked=False))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report to `path`, as one page that runs no script and loads nothing."""
        with atomic_file(as_path(path)) as file:
            file.write(self._page(linked=True).encode())

    def _page(self, *, linked: bool) -> str:
        """In a notebook's frame the page is not `linked`, since a link within it would load the notebook's address."""
        plots = [_Plot.of(title, counts) for title, counts in self.token_counts.items() if counts]
        return render(
            Path(__file__).with_name("audit.html.jinja"),
            report=self,
            plots=plots,
            linked=linked,
            repaired=sum(sure_repairs(self.account).values()),
            unknown=unknown_tokens(self.account),
            share_without_answer=share_without_answer(self.account),
            advice=negative_rate_advice(self.account, "negative_rate=0.2"),
            answers=shown_answers(self),
        )

    def as_json(self) -> dict[str, Any]:
        """Give every count, with up to 20 examples each, as plain values."""
        return {
            "source": self.source,
            "tokenizer": self.tokenizer,
            "settings": asdict(self.settings),
            **asdict(self.account),
            "repaired": self.account.repaired,
            "faulty_share": self.faulty_share,
            "answers": {
                reason.name.lower(): {
                    "count": count,
                    "label": reason.label,
                    "examples": [asdict(finding) for finding in self.findings.get(reason, [])[:MAX_EXAMPLES]],
                }
                for reason, count in sorted(self.answers.items())
            },
            "checks": {name: asdict(result) for name, result in self.checks.items()},
            "reachable": self.reachable,
            "lengths": [asdict(length) for length in self.lengths],
        }


def shown_answers(report: Report) -> list[ShownAnswers]:
    """Give the answers by reason as people are shown them. Guesses come first, since only a person can check them."""
    shown = []
    for reason in sorted(report.answers, key=lambda reason: (reason != Reason.GUESSED, reason)):
        is_expected = reason == Reason.FOUND and not report.has_offsets
        label = "found once by its text" if is_expected else reason.label
        findings = [] if is_expected else report.findings.get(reason, [])
        shown.append(ShownAnswers(reason.name.lower(), label, report.answers[reason], findings))
    return shown


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} … {text[-_LONGEST // 2 :]}"
