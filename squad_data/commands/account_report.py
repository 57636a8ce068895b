"""The short account that ends `prepare` and `export`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from .console import say, say_table

if TYPE_CHECKING:
    from ..rows import Rows


def account_summary(rows: Rows) -> dict[str, Any]:
    account = rows.features.account
    counts = {"repaired": account.repaired, "windows": account.rows, "rows": len(rows)}
    return {**asdict(account), **counts, "padding_share": 1 - account.tokens / (len(rows) * rows.length)}


def report_account(source_name: str, rows: Rows) -> None:
    account = rows.features.account
    rare = {
        "unanswerable": account.unanswerable,
        "without labels": account.unlabelled,
        "answers in no window": account.in_no_window and f"{account.in_no_window:,} (raise --stride)",
        "questions cut": account.questions_cut and f"{account.questions_cut:,} (raise --max-question-length)",
        **account.notes,
        "windows": account.rows if rows.slots else 0,
    }
    say(f"Read {account.questions:,} questions from {source_name}")
    say_table(
        [
            ("repaired", account.repaired),
            *((f"  {reason}", count) for reason, count in account.repairs.items()),
            ("unplaced", account.unplaced and f"{account.unplaced:,} (evaluated, but not trained on)"),
            *((label, value) for label, value in rare.items() if value),
            ("rows", f"{len(rows):,} of {rows.length:,} tokens"),
            ("padding", f"{account_summary(rows)['padding_share']:.1%}"),
        ]
    )
