"""Print an `Account`: the table of questions read, repaired and unplaced that `prepare`, `export` and `audit` show.

It also gives the same counts for `--json`, and the advice that follows from them for training.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from bridge.errors import counted

from .console import say, say_table

if TYPE_CHECKING:
    from ..batching.rows import Rows
    from ..features.account import Account

_Lines = Iterable[tuple[str, object]]


def account_summary(rows: Rows) -> dict[str, Any]:
    account = rows.features.account
    counts = {"repaired": account.repaired, "windows": account.rows, "rows": len(rows)}
    return {**asdict(account), **counts, "padding_share": 1 - account.tokens / (len(rows) * rows.length)}


def report_account(source_name: str, rows: Rows, more: _Lines = (), role: str | None = None) -> None:
    account = rows.features.account
    shape = [
        *([("windows", account.rows)] if rows.windows_per_row else []),
        ("rows", f"{len(rows):,} of {counted(rows.length, 'token')}"),
        ("stride", rows.features.settings.stride),
        ("padding", f"{account_summary(rows)['padding_share']:.1%}"),
    ]
    say_account(source_name, account, [*more, *shape], role)


def say_account(source_name: str, account: Account, more: _Lines = (), role: str | None = None) -> None:
    """Repaired and unplaced answers are shown even when there are none; other counts only if there are some."""
    from ..features.account import PHRASES, shown_irregularities, sure_repairs, unknown_tokens, worded

    repairs, unknown = sure_repairs(account), unknown_tokens(account)
    counts: dict[str, object] = {
        **worded(account, "unanswerable", "unlabelled", "found_by_text"),
        PHRASES["repaired"]: sum(repairs.values()),
        **{f"  {reason}": count for reason, count in repairs.items()},
        **worded(account, "guessed", role=role),
        **(worded(account, "unplaced", role=role) or {PHRASES["unplaced"]: 0}),
        **shown_irregularities(account, role),
    }
    if unknown.count:
        counts["unknown tokens"] = f"{unknown.count:,} ({unknown.share:.2%})"
    say(f"Read {counted(account.questions, 'question')} from {source_name}")
    say_table([*counts.items(), *more])


def training_lines(account: Account) -> list[tuple[str, object]]:
    """Give the table's lines that matter for training, and not for an export."""
    from ..features.account import share_without_answer

    count = account.windows_without_answer
    return [("windows with no answer", f"{count:,} ({share_without_answer(account):.1%})")] if count else []


def say_training_advice(account: Account) -> None:
    from ..features.account import negative_rate_advice

    if advice := negative_rate_advice(account, "`train --negative-rate 0.2` (negative_rate in Python)"):
        say(advice)
