"""Answer every question of a source, and write the answers.

The source's `AnswerKey` is read first, which finds any fault before the model has spent time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge import progress
from bridge.errors import SettingsError

from ..display.tables import TABLE_ENDINGS
from ..evaluation import ScoreOptions
from ..evaluation.answer_files import write_by_id
from ..evaluation.answers import Predictions
from ..evaluation.decoding import ranked
from ..evaluation.grading import AnswerKey, Grading, Submission
from ..evaluation.report import ScoreReport
from ..examples import Gold
from ..loaded_model import LoadedModel
from ..sources import Source
from .answer_table import write_answer_table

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
    with progress.task("Answering", len(key.gold), "questions") as advance:
        found = model.spans(source.shards(), source.name, options, batch_size, advance)
        parts = [Predictions(ranked(spans, 1), options).submission for _, spans in found]
    grading = Grading(key, _joined(parts), options)
    texts, report = grading.submission.final_texts, ScoreReport(grading)
    if out and out.suffix.lower() in TABLE_ENDINGS:
        write_answer_table(out, source, _NEW_COLUMNS, _new_cells(grading.submission))
    elif out:
        write_by_id(out, key.ids(), texts)
    threshold = None if options.null_threshold == np.inf else options.null_threshold
    return Predicted(report, len(texts), texts.count(""), threshold)


def _new_cells(given: Submission) -> Iterator[tuple[Any, ...]]:
    assert given.starts is not None
    assert given.probabilities is not None
    for text, start, probability in zip(given.final_texts, given.starts.tolist(), given.probabilities, strict=True):
        yield (text, start, start + len(text), probability) if text else ("", None, None, probability)


def _joined(parts: Sequence[Submission]) -> Submission:
    def column(name: str) -> Any:
        return None if getattr(parts[0], name) is None else np.concatenate([getattr(part, name) for part in parts])

    texts, probabilities = [text for part in parts for text in part.texts], column("probabilities").tolist()
    return Submission(texts, column("null_odds"), parts[0].threshold, None, None, column("starts"), probabilities)
