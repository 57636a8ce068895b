"""Score a device's results for an export, alone or against a reference run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bridge.exports.comparison import Difference, DifferenceMeter
from bridge.exports.results import ResultFiles

from ..checkpoints.onnx_checks import named_outputs
from ..evaluation import Rules, ScoreOptions
from ..evaluation.answers import Predictions, warn_of_long_answers
from ..evaluation.grading import Grading
from ..evaluation.report import ScoreReport
from .acceptance import Agreement, Limits
from .folder import SquadExport
from .logits import LogitFiles
from .result_checks import checked


@dataclass(frozen=True, eq=False)
class ScoredRun:
    """One run's answers and scores.

    Attributes:
        predictions: The answers, as in `predictions.answers()`.
        grading: The scores of each question, against the export's gold answers.
    """

    predictions: Predictions
    grading: Grading

    @cached_property
    def scores(self) -> dict[str, float]:
        """The official scores, or only `total` if the data has no answers."""
        return self.grading.scores() or {"total": len(self.grading.labelled)}


@dataclass(frozen=True, eq=False)
class ExportScores(ScoredRun):
    """What `score_export` found: a run's `scores` and `predictions`, and how it compares with the reference.

    Attributes:
        reference: The reference's own scores and predictions, if there is one.
        differences: How far the start and the end logits differ from the reference's, over the real tokens.
        limits: The limits that `failures` checks.
        device_seconds: The time that the device computed for, if ais_bench's summary files came along.
        copies: The same for each further device that ran the same batches and got other results.
        model: The name of the model's file, if the export was made for one.
    """

    reference: ScoredRun | None = None
    differences: Sequence[Difference] = ()
    limits: Limits = field(default_factory=Limits)
    device_seconds: float | None = None
    copies: Mapping[str, ExportScores] = field(default_factory=dict)
    model: str | None = None

    @cached_property
    def report(self) -> ScoreReport:
        """A row for each question, and a page of the worst answers and of those that changed."""
        return ScoreReport(self.grading, self.reference.grading if self.reference else None, model=self.model)

    @property
    def retained(self) -> float | None:
        """This run's F1 as a share of the reference's, or None if the reference has no F1 above 0."""
        full = self.reference and self.reference.scores.get("f1")
        return self.scores["f1"] / full if full else None

    @cached_property
    def changed_answers(self) -> list[dict[str, str]]:
        """Each question whose answer is not the reference's, as its `id`, the `reference` answer and the `answer`."""
        if self.reference is None:
            return []
        columns = zip(self.predictions.ids(), self.reference.predictions.texts(), self.predictions.texts(), strict=True)
        return [{"id": key, "reference": before, "answer": after} for key, before, after in columns if before != after]

    @property
    def failures(self) -> list[str]:
        """A sentence for each limit that the run breaks."""
        return self._agreement().failures(self.limits) if self.reference else []

    def _agreement(self) -> Agreement:
        changed, copies = len(self.changed_answers), {device: one._agreement() for device, one in self.copies.items()}
        return Agreement("F1", self.retained, self.differences, changed, len(self.grading.labelled), copies)

    def as_json(self) -> dict[str, Any]:
        """Give the scores, with each source file's under `files` and the comparison under `reference`."""
        own = self.scores | self.report.as_json()
        if seconds := self.device_seconds:
            own["device"] = {"seconds": seconds, "questions_per_second": len(self.grading.labelled) / seconds}
        if self.reference is None:
            return own
        comparison = self.report.comparison | {
            "scores": self.reference.scores,
            "retained": self.retained,
            "outputs": list(map(asdict, self.differences)),
            "changed_answers": self.changed_answers,
        }
        return {**own, "reference": comparison}

    def __repr__(self) -> str:
        retained = "" if self.retained is None else f", retained={self.retained:.4f}"
        return f"ExportScores(scores={self.scores}{retained})"


def score_export(
    export: str | os.PathLike[str],
    results: str | os.PathLike[str],
    *,
    reference: str | os.PathLike[str] | None = None,
    outputs: Sequence[int] | None = None,
    dtype: str | None = None,
    transposed: bool = False,
    max_answer_length: int | None = None,
    n_best: int = 1,
    separate: bool = False,
    null_threshold: float | None = None,
    language: str | None = None,
    rules: Rules = "2.0",
    probabilities: bool = True,
    min_retained: float | None = None,
    min_cosine: float | None = None,
    max_changed: float | None = None,
) -> ExportScores:
    """Turn a runner's result files into answers and scores. Results that look broken get a warning with the cause.

        scored = squad_data.score_export("inputs", "results", reference="reference", min_cosine=0.9999)
        print(scored.scores["f1"], scored.retained, scored.failures)

    Args:
        export: The folder that `export` wrote.
        results: The runner's output folder.
        reference: Another run's results for the same export, such as those of `run_export`.
        outputs: The numbers of the start and the end output, or of the one that holds both.
        dtype: What values of two bytes are: "float16", the default, or "bfloat16".
        transposed: Whether the one output is `(B, 2, L)`.
        max_answer_length: The most tokens in an answer. The default is the model's own, or else 30.
        n_best: How many candidate spans to keep for each question.
        separate: Whether those are separate places in the context, and not also variants of one.
        null_threshold: Odds above this mean no answer. The default is that of the model that the export was made for,
            or else 0. Without either, labelled data with no unanswerable question always gets a span, as in SQuAD 1.1.
        language: A code such as "zh", to normalize answers as MLQA does.
        rules: Which official script's rules to follow.
        probabilities: Whether the answers get probabilities. Scores alone are quicker without them.
        min_retained: The least share of the reference's F1. The result's `failures` names each limit that is broken.
        min_cosine: The least cosine similarity of the start logits, and of the end logits, to the reference's.
        max_changed: The largest share of answers that may differ from the reference's. Without this limit or the one
            before, a run that strays from its reference gets a warning, unless its F1 is clearly better.
    """
    options = ScoreOptions(max_answer_length, null_threshold, language, rules, n_best, separate, probabilities)
    limits = Limits(min_retained, min_cosine, max_changed)
    limits.require(reference)
    opened = SquadExport.open(export)
    options = options.for_model(opened.null_threshold, opened.max_answer_length)
    logits = LogitFiles.of(opened, ResultFiles.find(opened.folder, results), outputs, dtype, transposed)
    scored = ExportScores(
        *_scored(logits, options), limits=limits, device_seconds=logits.files.device_seconds, model=opened.model
    )
    warn_of_long_answers(opened.rows.features, options)
    if reference is None:
        return scored
    files = ResultFiles.find_reference(opened.folder, reference)
    # The options are for the device's files. A reference that `run_export` wrote says for itself what it holds.
    is_alike = files.outputs == logits.files.outputs
    chosen = named_outputs(files.own_record) or (outputs if is_alike else None)
    expected = LogitFiles.of(opened, files, chosen, dtype, transposed and is_alike and not files.own_record)
    before = ScoredRun(*_scored(expected, replace(options, n_best=1)))
    others = {device: replace(logits, files=copy) for device, copy in logits.files.copies.items()}
    copies = {
        device: ExportScores(*_scored(one, options), before, _differences(one, expected), limits)
        for device, one in others.items()
    }
    result = replace(scored, reference=before, differences=_differences(logits, expected), copies=copies)
    # A fault changes answers for the worse, or at random. A run that is better beyond chance is of a better model.
    if not (comparison := result.report.comparison) or comparison["f1_interval"][0] <= 0:
        result._agreement().warn_if_unchecked(limits)
    return result


def _scored(logits: LogitFiles, options: ScoreOptions) -> tuple[Predictions, Grading]:
    predictions = Predictions.of(logits.export.rows, checked(logits), options)
    return predictions, predictions.graded()


def _differences(logits: LogitFiles, expected: LogitFiles) -> list[Difference]:
    """Compare two runs' start logits, and their end logits, over the real tokens."""
    rows = logits.export.rows
    starts, ends = DifferenceMeter("start logits", len(rows)), DifferenceMeter("end logits", len(rows))
    for block, other in zip(logits.blocks("Comparing"), expected.blocks("Reading the reference"), strict=True):
        real = rows.gather(block.rows, ["attention_mask"], block.start.shape[1])["attention_mask"].astype(np.bool_)
        starts.add(block.rows, block.start, other.start, real)
        ends.add(block.rows, block.end, other.end, real)
    return [starts.difference(), ends.difference()]
