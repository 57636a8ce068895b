"""Give the user's own rows back as a table, with each question's answer in new columns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from bridge.errors import warn
from bridge.reading.records import own_columns

from ..display.tables import SpooledRows, write_table
from ..sources import Source


class AnswerCells(NamedTuple):
    """The columns that a table gains. The last four describe the best span, even where the model declined."""

    prediction: str
    prediction_start: int | None
    prediction_end: int | None
    probability: float | None
    prediction_evidence: str
    prediction_score: float | None
    null_odds: float | None
    best_span: str


class ShardAnswer(NamedTuple):
    """What `predict` keeps of a question: its cells, and where its best span starts in the context and the evidence."""

    cells: AnswerCells
    in_context: int
    in_evidence: int


def write_answer_table(out: Path, source: Source, names: Sequence[str], cells: Iterable[Sequence[Any]]) -> None:
    """Read the source again for its rows. `cells` has a value under each of the `names` for each question, in order."""
    questions = (rows for examples in source.shards_with_rows() for rows in examples.rows)
    separator = None
    with SpooledRows() as table:
        for rows, answer in zip(questions, cells, strict=True):
            for row in map(own_columns, rows):
                table.add(row, [None] * len(names) if row.is_skipped else answer)
                separator = separator or row.separator
        columns = [*table.columns, *_free_names(names, table.columns, source.name)]
        write_table(out, columns, table.rows(), separator or ",")


def _free_names(wanted: Sequence[str], own: Sequence[str], source: str) -> list[str]:
    """Name the new columns so that none of the user's is overwritten, as when an earlier output is answered again."""
    taken = {name.casefold() for name in own}
    suffix = next(
        suffix
        for suffix in (f"_{number}" if number > 1 else "" for number in count(1))
        if taken.isdisjoint(name + suffix for name in wanted)
    )
    names = [name + suffix for name in wanted]
    if suffix:
        clash = next(name for name in own if name.casefold() in wanted)
        warn(f"{source} has its own column {clash!r}, so the new ones are {', '.join(names)}")
    return names
