"""Answer every question of a source, and write the answers beside the source's own rows.

The source is read twice. Reading its `AnswerKey` finds any fault before the model has spent time. In the second
reading, each question carries the rows that it was read from, so its answer cannot land in another's row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from bridge import progress
from bridge.errors import SettingsError, warn

from ..answering import LoadedModel
from ..display.tables import TABLE_ENDINGS, SpooledRows, write_table
from ..evaluation import ScoreOptions
from ..evaluation.answer_files import write_by_id
from ..evaluation.decoding import ranked
from ..evaluation.grading import AnswerKey, Grading, Submission
from ..evaluation.report import ScoreReport
from ..evaluation.scoring import Predictions
from ..examples import Gold
from ..sources import Source

_ENDINGS = (*TABLE_ENDINGS, ".json")
_NEW_COLUMNS = ("prediction", "prediction_start", "prediction_end", "probability")


@dataclass(frozen=True)
class Predicted:
    """What `predict` found."""

    report: ScoreReport
    questions: int
    declined: int
    """The questions whose answer is "no answer"."""
    null_threshold: float | None
    """The threshold that was used. With None, the best span was always the answer."""


def check_answers_path(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise SettingsError(f"the answers file {path} must end in one of {', '.join(_ENDINGS)}")


def predict(
    source: Source, key: AnswerKey, model: LoadedModel, out: Path | None, options: ScoreOptions, batch_size: int | None
) -> Predicted:
    """Write `out`, whole or not at all: a table of the source's rows with their answers, or the official .json file."""
    # A model with no threshold of its own gets the one that `score` takes.
    usual = 0.0 if (key.gold == Gold.UNANSWERABLE).any() else None
    options = options.with_default_threshold(model.preprocessing.null_threshold).with_default_threshold(usual)
    is_table = out is not None and out.suffix.lower() in TABLE_ENDINGS
    parts: list[Submission] = []
    with SpooledRows() if is_table else nullcontext() as table:
        with progress.task("Answering", len(key.gold), "questions") as advance:
            shards = source.shards_with_rows() if table else source.shards()
            for examples, spans in model.spans(shards, source.name, options, batch_size, advance):
                parts.append(Predictions(ranked(spans, 1), options).submission)
                if table:
                    for rows, cells in zip(examples.rows, _new_cells(parts[-1]), strict=True):
                        for row in rows:
                            table.add(row, cells)
        grading = Grading(key, _joined(parts), options)
        texts, report = grading.submission.final_texts, ScoreReport(grading)
        if out and table:
            write_table(out, [*table.columns, *_free_names(table.columns, source.name)], table.rows())
        elif out:
            write_by_id(out, key.ids(), texts)
    threshold = None if options.null_threshold == np.inf else options.null_threshold
    return Predicted(report, len(texts), texts.count(""), threshold)


def _new_cells(given: Submission) -> Iterator[tuple[Any, ...]]:
    assert given.starts is not None
    assert given.probabilities is not None
    for text, start, probability in zip(given.final_texts, given.starts.tolist(), given.probabilities, strict=True):
        yield (text, start, start + len(text), probability) if text else ("", None, None, probability)


def _free_names(own: Sequence[str], source: str) -> list[str]:
    """Name the new columns so that none of the user's is overwritten, as when an earlier output is answered again."""
    taken = {name.casefold() for name in own}
    suffix = next(
        suffix
        for suffix in (f"_{number}" if number > 1 else "" for number in count(1))
        if taken.isdisjoint(name + suffix for name in _NEW_COLUMNS)
    )
    names = [name + suffix for name in _NEW_COLUMNS]
    if suffix:
        clash = next(name for name in own if name.casefold() in _NEW_COLUMNS)
        warn(f"{source} has its own column {clash!r}, so the new ones are {', '.join(names)}")
    return names


def _joined(parts: Sequence[Submission]) -> Submission:
    def column(name: str) -> Any:
        return None if getattr(parts[0], name) is None else np.concatenate([getattr(part, name) for part in parts])

    texts, probabilities = [text for part in parts for text in part.texts], column("probabilities").tolist()
    return Submission(texts, column("null_odds"), parts[0].threshold, None, None, column("starts"), probabilities)
