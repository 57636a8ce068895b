"""The score report as a page: where the model does badly, and its worst answers in their contexts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..display import render
from ..normalization import normalize
from .grading import Grading, Passage

MAX_SHOWN = 100
_MARGIN_CHARACTERS = 160
_CURVE_POINTS = 200
_LENGTHS = {"no answer": 0, "1 word": 1, "2 words": 2, "3 to 5 words": 5, "6 to 10 words": 10, "longer": np.inf}


class Marked(NamedTuple):
    """An answer with the text around it. One that is not in its context has nothing around it."""

    before: str
    answer: str
    after: str


@dataclass(frozen=True)
class Curve:
    points: str
    """For an SVG polyline, in a box of 100 by 100."""
    lowest_threshold: float
    highest_threshold: float
    lowest_f1: float
    highest_f1: float
    used_at: float


def page_of(grading: Grading, reference: Grading | None, rows: Sequence[dict[str, Any]]) -> str:
    # Of equally bad answers, those that the model was surest of say the most about it, or about the labels.
    wrong = [at for at in grading.labelled.tolist() if rows[at]["f1"] < 1]
    wrong.sort(key=lambda at: (rows[at]["f1"], -(rows[at]["probability"] or 0)))
    changed = [at for at, row in enumerate(rows) if reference and row["prediction"] != row["reference"]]
    changed.sort(key=lambda at: (rows[at]["f1"] or 0) - (rows[at]["reference_f1"] or 0))
    unlabelled = [] if len(grading.labelled) else list(range(len(rows)))
    passages = grading.key.passages([*wrong[:MAX_SHOWN], *changed[:MAX_SHOWN], *unlabelled[:MAX_SHOWN]])

    def answered(run: Grading, at: int) -> Marked | None:
        context, gold_start = passages[at]
        near = gold_start if run.submission.starts is None else int(run.submission.starts[at])
        return _marked(context, run.submission.final_texts[at], near)

    def shown(questions: list[int], other: Grading | None) -> list[dict[str, Any]]:
        return [
            rows[at]
            | {"own": answered(grading, at), "other": answered(other, at) if other else _gold(rows[at], passages[at])}
            for at in questions[:MAX_SHOWN]
        ]

    scored = bool(len(grading.labelled))
    return render(
        Path(__file__).with_name("report.html.jinja"),
        questions=len(rows),
        rules=grading.rules,
        language=grading.language,
        threshold=grading.submission.threshold,
        scores=grading.scores() if scored else None,
        reference_scores=reference.scores() if reference and scored else None,
        by_length=_by_length(grading) if scored else {},
        by_file=grading.scores_by_file() if scored else {},
        curve=_curve(grading) if scored and grading.submission.null_odds is not None else None,
        worst=shown(wrong or unlabelled, None),
        wrong_count=len(wrong or unlabelled),
        changed=shown(changed, reference) if reference else None,
        changed_count=len(changed),
    )


def _gold(row: dict[str, Any], passage: Passage) -> Marked | None:
    texts = [text for text in row["gold"] if text.strip()]
    text = next((text for text in texts if text in passage.context), texts[0] if texts else "")
    return _marked(passage.context, text, passage.gold_start)


def _marked(context: str, text: str, near: int) -> Marked | None:
    if not text:
        return None
    copies = [copy.start() for copy in re.finditer(f"(?={re.escape(text)})", context)]
    if not copies:
        return Marked("", text, "")
    start = min(copies, key=lambda copy: abs(copy - near))
    first, last = max(start - _MARGIN_CHARACTERS, 0), start + len(text) + _MARGIN_CHARACTERS
    before, after = context[first:start], context[start + len(text) : last]
    return Marked("…" * (first > 0) + before, text, after + "…" * (last < len(context)))


def _by_length(grading: Grading) -> dict[str, dict[str, float]]:
    """The length is that of the first gold answer, in the words that are scored."""
    firsts = [(grading.key.answers[at] or [""])[0] for at in grading.labelled.tolist()]
    words = np.array([text.count(" ") + 1 for text in normalize(firsts, grading.language)]) * grading.marks.answerable
    groups, scores = np.searchsorted(list(_LENGTHS.values()), words), grading.marks.at(grading.submission.threshold)
    return {
        label: {"total": int(members.sum()), **{name: 100 * float(scores[name][members].mean()) for name in scores}}
        for group, label in enumerate(_LENGTHS)
        if (members := groups == group).any()
    }


def _curve(grading: Grading) -> Curve | None:
    odds, f1 = grading.marks.curve("f1")
    # The outermost odds may be as large as a float can be.
    low, high = np.quantile(odds, [0.01, 0.99], method="nearest")
    if not 0 < high - low < 1e30:
        return None
    used = grading.submission.threshold
    scores = f1[np.searchsorted(odds, np.linspace(low, high, _CURVE_POINTS), "right")]
    heights = np.interp(scores, [scores.min(), scores.max()], [96, 4])
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, _CURVE_POINTS), heights, strict=True))
    return Curve(points, low, high, scores.min(), scores.max(), float(np.interp(used, [low, high], [0, 100])))
