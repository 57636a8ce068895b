"""The score report: a row for each question as a table, or a page of the worst answers in context."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bridge.arguments import as_path
from bridge.errors import SettingsError
from bridge.storage.atomic import atomic_file

from ..display import framed, render
from ..display.tables import TABLE_ENDINGS, write_table
from ..normalization import normalize
from .answers import warn_of_repeated_ids
from .grading import Grading, Passage

_ENDINGS = (*TABLE_ENDINGS, ".html")
_MAX_SHOWN = 100
_MARGIN_CHARACTERS = 160
_CURVE_POINTS = 200
_KEPT_SHARES = (1, 0.9, 0.75, 0.5, 0.25, 0.1)
# The page groups questions by the words in their gold answer. Each group has the most words that it takes.
_LENGTHS = {"no answer": 0, "1 word": 1, "2 words": 2, "3 to 5 words": 5, "6 to 10 words": 10, "longer": np.inf}


class ScoreReport:
    """Every question with its gold answers, the model's answer and its scores. A notebook shows it as a page.

    Args:
        grading: The answers, held against the gold. `SquadDataModule.report` makes it.
        reference: Another run's answers to the same questions, to show which ones changed.
        seed: Decides the draws behind the intervals of `comparison`.
        model: The model's name, for the page.

    Example:
        report = dm.report(*model.predict(dm.predict_dataset()))
        pandas.DataFrame(report.rows).sort_values("f1")
        report.save("errors.html")
    """

    def __init__(
        self, grading: Grading, reference: Grading | None = None, seed: int = 0, model: str | None = None
    ) -> None:
        self._grading, self._reference, self._seed, self._model = grading, reference, seed, model

    def __repr__(self) -> str:
        scores = f"EM {self.scores['exact']:.2f}, F1 {self.scores['f1']:.2f}" if self.scores else "no labels"
        return f"<ScoreReport of {len(self._grading.key.gold):,} questions: {scores}>"

    def _repr_html_(self) -> str:
        return framed(self._page())

    @cached_property
    def scores(self) -> dict[str, float]:
        """The official figures, as `SquadDataModule.score` gives them. Data with no labels has none."""
        return self._grading.scores()

    @cached_property
    def scores_by_file(self) -> dict[str, dict[str, float]]:
        """The same figures for each source file, if there are several."""
        return self._grading.scores_by_file()

    @cached_property
    def comparison(self) -> dict[str, Any]:
        """How the scores differ from the reference's. It is empty without a reference or without labels.

        `scores` are the reference's. `wins`, `losses` and `ties` count questions by their F1. `exact_difference` and
        `f1_difference` are in percent, and `exact_interval` and `f1_interval` are their 95% intervals.
        """
        if not (self._reference and self.scores):
            return {}
        return {"scores": self._reference.scores(), **self._grading.against(self._reference, self._seed)}

    def as_json(self) -> dict[str, Any]:
        """Give the scores, with several source files' under `files` and the `comparison` under `reference`."""
        parts = {"files": self.scores_by_file, "reference": self.comparison}
        return self.scores | {name: part for name, part in parts.items() if part}

    @property
    def doubtful_blanks(self) -> int:
        """The blank answers that count as unanswerable, if they outnumber the others, as in an unfinished sheet."""
        blanks = self._grading.key.blanks
        return blanks if blanks > np.count_nonzero(self._grading.answerable) else 0

    def best_threshold(self, name: str = "f1") -> float | None:
        """Give the no-answer threshold with the fewest decimals that scores the best `f1` or `exact`.

        It is None without questions that are surely unanswerable, since there is then nothing to fit.
        """
        can_fit = f"best_{name}" in self.scores and "NoAns_total" in self.scores and not self.doubtful_blanks
        return self._grading.short_threshold(name) if can_fit else None

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One dict a question, in file order.

        The keys are `id`, `question`, `gold` (a list), `prediction`, `exact` and `f1` (from 0 to 1, or None without
        a label) and `probability`. Several source files add `file`; a reference adds `reference` and `reference_f1`.
        """
        warn_of_repeated_ids([row["id"] for row in self._rows])
        return self._rows

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        """A report that is written keeps every row, so only a caller who may key them by id needs the warning."""
        key, given = self._grading.key, self._grading.submission
        columns: dict[str, Any] = {
            "id": key.ids(),
            "question": key.questions(),
            "gold": map(list, key.answers),
            "prediction": given.final_texts,
            "exact": _column(self._grading, "exact"),
            "f1": _column(self._grading, "f1"),
            "probability": given.probabilities or [None] * len(key.gold),
        }
        if len(key.files) > 1:
            columns["file"] = key.file_names()
        if self._reference:
            columns["reference"] = self._reference.submission.final_texts
            columns["reference_f1"] = _column(self._reference, "f1")
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report, whole or not at all. An earlier file is replaced.

        Args:
            path: Its ending chooses the form: .xlsx, .csv, .jsonl or .html.
        """
        if (ending := check_report_path(path)) == ".html":
            with atomic_file(as_path(path)) as file:
                file.write(self._page().encode())
            return
        rows: Iterable[dict[str, Any]] = self._rows
        if ending != ".jsonl":
            rows = (row | {"gold": " | ".join(dict.fromkeys(row["gold"]))} for row in rows)
        write_table(as_path(path), list(self._rows[0]), (list(row.values()) for row in rows))

    def _page(self) -> str:
        grading, reference, rows = self._grading, self._reference, self._rows
        # Data with no labels shows its first answers. Of equally bad answers, the model's surest say the most.
        worst = [at for at, row in enumerate(rows) if not self.scores or (row["f1"] is not None and row["f1"] < 1)]
        if self.scores:
            worst.sort(key=lambda at: (rows[at]["f1"], -(rows[at]["probability"] or 0)))
        changed = [at for at, row in enumerate(rows) if reference and row["prediction"] != row["reference"]]
        changed.sort(key=lambda at: (rows[at]["f1"] or 0) - (rows[at]["reference_f1"] or 0))
        passages = grading.key.passages([*worst[:_MAX_SHOWN], *changed[:_MAX_SHOWN]])

        def beside(other: Grading | None, at: int) -> dict[str, Any]:
            """Give a row with its answer in context, beside the other run's or else the gold one."""
            theirs = _predicted(other, at, passages[at]) if other else _gold(rows[at]["gold"], passages[at])
            return rows[at] | {"own": _predicted(grading, at, passages[at]), "other": theirs}

        return render(
            Path(__file__).with_name("report.html.jinja"),
            model=self._model,
            questions=len(rows),
            options=grading.options,
            threshold=None if grading.submission.null_odds is None else grading.submission.threshold,
            by_confidence=_scores_by_confidence(grading),
            scores=self.scores,
            comparison=self.comparison,
            best_threshold=self.best_threshold(),
            by_length=_scores_by_length(grading),
            by_file=self.scores_by_file,
            curve=_threshold_plot(grading) if self.best_threshold() is not None else None,
            worst=[beside(None, at) for at in worst[:_MAX_SHOWN]],
            wrong_count=len(worst),
            changed=reference and [beside(reference, at) for at in changed[:_MAX_SHOWN]],
            changed_count=len(changed),
        )


def check_report_path(path: str | os.PathLike[str]) -> str:
    if (ending := Path(path).suffix.lower()) not in _ENDINGS:
        raise SettingsError(f"the report {path} must end in one of {', '.join(_ENDINGS)}")
    return ending


def _column(grading: Grading, name: str) -> list[float | None]:
    """Give each question's score, or None where it has no label."""
    labelled = grading.labelled
    scores = grading.by_question[name].astype(object) if labelled.any() else np.empty(len(labelled), object)
    scores[~labelled] = None
    return list(scores)


class AnswerInContext(NamedTuple):
    """An answer with the text around it. One that is not in its context has nothing around it."""

    before: str
    answer: str
    after: str


def _predicted(run: Grading, at: int, passage: Passage) -> AnswerInContext | None:
    near = passage.gold_start if run.submission.starts is None else int(run.submission.starts[at])
    return _excerpt(passage.context, run.submission.final_texts[at], near)


def _gold(answers: list[str], passage: Passage) -> AnswerInContext | None:
    texts = [text for text in answers if text.strip()]
    text = next((text for text in texts if text in passage.context), texts[0] if texts else "")
    return _excerpt(passage.context, text, passage.gold_start)


def _excerpt(context: str, text: str, near: int) -> AnswerInContext | None:
    """Cut out the copy of the text that is nearest to an offset."""
    if not text:
        return None
    copies = [copy.start() for copy in re.finditer(f"(?={re.escape(text)})", context)]
    if not copies:
        return AnswerInContext("", text, "")
    start = min(copies, key=lambda copy: abs(copy - near))
    first, last = max(start - _MARGIN_CHARACTERS, 0), start + len(text) + _MARGIN_CHARACTERS
    before, after = context[first:start], context[start + len(text) : last]
    return AnswerInContext("…" * (first > 0) + before, text, after + "…" * (last < len(context)))


def _scores_by_length(grading: Grading) -> dict[str, dict[str, float]]:
    """Group the questions by the number of scored words in their first gold answer."""
    firsts = normalize([(answers or [""])[0] for answers in grading.key.answers], grading.options.language)
    words = np.where(grading.answerable, [text.count(" ") + 1 for text in firsts], 0)
    places = np.searchsorted(list(_LENGTHS.values()), words)
    groups = {label: grading.labelled & (places == place) for place, label in enumerate(_LENGTHS)}
    return {label: grading.scores_of(group) for label, group in groups.items() if group.any()}


def _scores_by_confidence(grading: Grading) -> list[dict[str, float]]:
    """Score the answers that are left when those with the lowest span scores go to a person instead."""
    given = grading.submission
    answered = grading.labelled & np.fromiter(map(bool, given.final_texts), bool, len(grading.labelled))
    if given.scores is None or not answered.any():
        return []
    # A cut that is rounded down can be typed into a spreadsheet's filter, and keeps the same answers there.
    cuts = np.unique(np.floor(100 * np.quantile(given.scores[answered], np.subtract(1, _KEPT_SHARES), method="higher")))
    groups = [(cut, grading.scores_of(answered & (given.scores >= cut))) for cut in (cuts / 100).tolist()]
    return [scores | {"cut": cut, "share": scores["total"] / answered.sum()} for cut, scores in groups]


def _threshold_plot(grading: Grading) -> dict[str, Any] | None:
    """Plot F1 against the no-answer threshold, as an SVG polyline in a box of 100 by 100."""
    odds, f1 = grading.threshold_curve("f1", grading.labelled)
    # The outermost odds may be as large as a float can be.
    low, high = np.quantile(odds, [0.01, 0.99], method="nearest")
    if not 0 < high - low < 1e30:
        return None
    scores = f1[np.searchsorted(odds, np.linspace(low, high, _CURVE_POINTS), "right")]
    heights = np.interp(scores, [scores.min(), scores.max()], [96, 4])
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, _CURVE_POINTS), heights, strict=True))
    used_at = np.interp(grading.submission.threshold, [low, high], [0, 100])
    return {"points": points, "thresholds": (low, high), "f1": scores, "used_at": float(used_at)}
