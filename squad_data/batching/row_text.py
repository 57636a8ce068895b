"""A row as text, with its label marked. It comes from the features alone, so no tokenizer is needed."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..alignment import Reason
from ..display import plain
from ..examples import Gold
from ..features.columns import NO_LABEL, Features
from .rows import Rows


@dataclass(frozen=True)
class WindowText:
    """One window of a row. A packed row has several."""

    id: str
    question: str
    window: int
    windows: int
    """Its number among its question's windows, from 1, and how many there are."""
    tokens: int
    context: str
    """The part that this window holds."""
    answer: tuple[int, int] | None
    """The labelled tokens' characters in `context`."""
    positions: tuple[int, int] | None
    """The labels, as places in the row."""
    gold: list[str]
    note: str

    def fields(self, escape: Callable[[str], str] = str, mark: str = "[[{}]]") -> list[tuple[str, str]]:
        """Give the lines to show, each with its name. Texts go through `escape`, and `mark` sets off the answer."""
        start, end = self.answer or (0, 0)
        answer = mark.format(escape(self.context[start:end])) if self.answer else ""
        place = "positions {} to {}; ".format(*self.positions) if self.positions else ""
        return [
            ("id", escape(self.id)),
            ("question", escape(self.question)),
            ("window", f"{self.window} of {self.windows}, {self.tokens} tokens"),
            ("context", escape(self.context[:start]) + answer + escape(self.context[end:])),
            ("gold", escape(" | ".join(self.gold)) or "(none)"),
            ("label", escape(place + self.note)),
        ]


@dataclass(frozen=True)
class RowText:
    """A row as `SquadDataModule.inspect` gives it. It prints as text, and a notebook shows it as a table."""

    row: int
    rows: int
    windows: list[WindowText]

    def __repr__(self) -> str:
        windows = ("\n".join(f"  {name:<8}  {text}" for name, text in one.fields(plain)) for one in self.windows)
        return f"Row {self.row:,} of {self.rows:,}\n" + "\n\n".join(windows)

    def _repr_html_(self) -> str:
        fields = (one.fields(lambda text: html.escape(plain(text)), "<mark>{}</mark>") for one in self.windows)
        line = '<tr><th>{}</th><td dir="auto" style="text-align: start">{}</td></tr>'
        tables = "".join(f"<table>{''.join(line.format(*field) for field in lines)}</table>" for lines in fields)
        # Without these classes, a notebook would typeset the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">Row {self.row:,} of {self.rows:,}{tables}</div>'


def row_text(rows: Rows, row: int, length: int | None = None) -> list[WindowText]:
    """Describe a row's windows. In a length bucket, `length` is the bucket's."""
    place = rows.placement(np.array([row]), length)
    windows = zip(place.windows.tolist(), place.column.tolist(), strict=True)
    return [_window_text(rows.features, window, column) for window, column in windows]


def _window_text(features: Features, window: int, column: int) -> WindowText:
    """Describe a window that begins at position `column` of its row."""
    columns, one = features.columns, np.array([window])
    question, start, length = (int(columns[f"window_{name}"][window]) for name in ("question", "start", "length"))
    first_token = int(features.first_tokens(one)[0])
    spans = columns["context_spans"][first_token : first_token + length]
    begin, end = (int(spans[0, 0]), int(spans[-1, 1])) if length else (0, 0)
    first_window, stop_window = np.searchsorted(columns["window_question"], [question, question + 1]).tolist()
    first_answer = int(columns["answer_counts"][:question].sum())
    label_start, label_end = features.labels(one)[0].tolist()

    answer = None
    if features.holds_answer(one)[0]:
        first, last = columns["window_answer"][window] - start
        answer = int(spans[first, 0]) - begin, int(spans[last, 1]) - begin
        is_first = np.array_equal(columns["window_answer"][window], columns["answer_tokens"][question])
        note = Reason(columns["outcome"][question]).label if is_first else "a later gold answer"
    elif columns["gold"][question] != Gold.ANSWERABLE:
        note = Gold(columns["gold"][question]).name.lower()
    elif label_start != NO_LABEL:
        note = "not whole in this window"
    else:
        note = "a guess, left out of training" if columns["outcome"][question] == Reason.GUESSED else "unplaced"
    return WindowText(
        id=features.ragged("id_text").text(question),
        question=features.ragged("question_text").text(question),
        window=window - first_window + 1,
        windows=stop_window - first_window,
        tokens=int(features.lengths(one)[0]),
        context=features.ragged("context_text").text(columns["context"][question])[begin:end],
        answer=answer,
        positions=None if label_start == NO_LABEL else (label_start + column, label_end + column),
        gold=[
            features.ragged("answer_text").text(first_answer + at) for at in range(columns["answer_counts"][question])
        ],
        note=note,
    )
