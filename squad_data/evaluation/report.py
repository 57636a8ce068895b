"""The score report: a row for each question, as a table, as JSON Lines or as a page."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from bridge.arguments import as_path
from bridge.errors import SettingsError
from bridge.storage.atomic import atomic_file

from .grading import Grading
from .scoring import warn_of_repeated_ids

# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class ScoreReport:
    """Every question with its gold answers, the model's answer and its scores. A notebook shows it as a page.

    Args:
        grading: The answers, held against the gold. `SquadDataModule.report` makes it.
        reference: Another run's answers to the same questions, to show which ones changed.

    Example:
        report = dm.report(*model.predict(dm.predict_dataset()))
        pandas.DataFrame(report.rows).sort_values("f1")
        report.save("errors.html")
    """

    def __init__(self, grading: Grading, reference: Grading | None = None) -> None:
        self._grading, self._reference = grading, reference

    def __repr__(self) -> str:
        scores = f"EM {self.scores['exact']:.2f}, F1 {self.scores['f1']:.2f}" if self.scores else "no labels"
        return f"<ScoreReport of {len(self._grading.key.gold):,} questions: {scores}>"

    def _repr_html_(self) -> str:
        from ..display import framed

        return framed(self._page())

    @cached_property
    def scores(self) -> dict[str, float]:
        """The official figures, as `SquadDataModule.score` gives them. Data with no labels has none."""
        return self._grading.scores() if len(self._grading.labelled) else {}

    @cached_property
    def scores_by_file(self) -> dict[str, dict[str, float]]:
        """The same figures for each source file, if there are several."""
        return self._grading.scores_by_file() if self.scores else {}

    def as_json(self) -> dict[str, Any]:
        """Give the scores, with each source file's under `files` if there are several."""
        return self.scores | ({"files": self.scores_by_file} if self.scores_by_file else {})

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One dict a question, in file order.

        The keys are `id`, `question`, `gold` (a list), `prediction`, `exact` and `f1` (from 0 to 1, or None without
        a label) and `probability`. Several source files add `file`; a reference adds `reference` and `reference_f1`.
        """
        key, given = self._grading.key, self._grading.submission
        columns: dict[str, Any] = {
            "id": key.ids(),
            "question": key.questions(),
            "gold": map(list, key.answers),
            "prediction": given.final_texts,
            **_question_scores(self._grading),
            "probability": given.probabilities or [None] * len(key.gold),
        }
        warn_of_repeated_ids(columns["id"])
        if len(key.files) > 1:
            columns["file"] = [name for name, count in key.files for _ in range(count)]
        if self._reference:
            columns["reference"] = self._reference.submission.final_texts
            columns["reference_f1"] = _question_scores(self._reference)["f1"]
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report, whole or not at all. An earlier file is replaced.

        Args:
            path: Its ending chooses the form: .csv, .jsonl or .html.
        """
        text = _FORMS[check_report_path(path)](self)
        with atomic_file(as_path(path)) as file:
            file.write(text.encode("utf-8", "backslashreplace"))

    def _page(self) -> str:
        from .report_page import page_of

        return page_of(self._grading, self._reference, self.rows)

    def _json_lines(self) -> str:
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in self.rows)

    def _table(self) -> str:
        table = io.StringIO()
        csv.writer(table).writerows([self.rows[0], *(map(_cell, row.values()) for row in self.rows)])
        # Without the byte order mark, Excel reads the file in the system's own encoding.
        return f"\ufeff{table.getvalue()}"


_FORMS: dict[str, Callable[[ScoreReport], str]] = {
    ".csv": ScoreReport._table,
    ".jsonl": ScoreReport._json_lines,
    ".html": ScoreReport._page,
}


def check_report_path(path: str | os.PathLike[str]) -> str:
    if (ending := Path(path).suffix.lower()) not in _FORMS:
        raise SettingsError(f"the report {path} must end in one of {', '.join(_FORMS)}")
    return ending


def _question_scores(grading: Grading) -> dict[str, list[float | None]]:
    columns: dict[str, list[float | None]] = {name: [None] * len(grading.key.gold) for name in ("exact", "f1")}
    for name, scores in grading.marks.at(grading.submission.threshold).items() if len(grading.labelled) else ():
        for question, score in zip(grading.labelled.tolist(), scores.tolist(), strict=True):
            columns[name][question] = score
    return columns


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " | ".join(dict.fromkeys(value))
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
