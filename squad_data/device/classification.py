"""Score a classifier's results, such as TinyBERT's, against the label column of its export."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bridge.errors import DataError, SettingsError, argument, counted
from bridge.exports.comparison import Difference, DifferenceMeter
from bridge.exports.reader import Export
from bridge.exports.results import ResultFiles
from bridge.ragged import Array

from ..evaluation.model_outputs import usable
from .acceptance import Agreement, Limits

_LABEL_COLUMNS = ("label_ids", "labels", "label", "label_id")
_OTHER_WAY = "`bridge.read_results` gives the outputs as arrays, to score yourself"


@dataclass(frozen=True, eq=False)
class ClassScores:
    """What `score_classes` found.

    Attributes:
        labels: Each row's class, without filler rows.
        logits: The model's `(rows, classes)` output.
        reference: The same for the reference run, if there is one.
        differences: How far the logits differ from the reference's.
        limits: The limits that `failures` checks.
        device_seconds: The time that the device computed for, if ais_bench's summary files came along.
        copies: The same for each further device that ran the same batches and got other results.
    """

    labels: Array = field(repr=False)
    logits: Array = field(repr=False)
    reference: ClassScores | None = None
    differences: Sequence[Difference] = ()
    limits: Limits = field(default_factory=Limits)
    device_seconds: float | None = None
    copies: Mapping[str, ClassScores] = field(default_factory=dict)

    @cached_property
    def predictions(self) -> Array:
        """Each row's likeliest class."""
        return np.asarray(self.logits.argmax(axis=1))

    @cached_property
    def scores(self) -> dict[str, float]:
        """`accuracy`, `f1` and `mcc` (the Matthews correlation), each 1 at best, and the `total` of rows.

        With two classes, F1 is that of class 1. With more, it is the mean over the classes that occur.
        """
        total, classes = self.logits.shape
        right, true, predicted = (
            np.bincount(rows, minlength=classes).astype(np.float64)
            for rows in (self.labels[self.labels == self.predictions], self.labels, self.predictions)
        )
        f1 = 2 * right / np.maximum(true + predicted, 1)
        spread = math.sqrt((total**2 - true @ true) * (total**2 - predicted @ predicted))
        return {
            "accuracy": float(right.sum() / total),
            "f1": float(f1[1] if classes == 2 else f1[true + predicted > 0].mean()),
            "mcc": float((right.sum() * total - true @ predicted) / spread) if spread else 0.0,
            "total": total,
        }

    @property
    def retained(self) -> float | None:
        """This run's accuracy as a share of the reference's, or None if that has none above 0."""
        full = self.reference and self.reference.scores["accuracy"]
        return self.scores["accuracy"] / full if full else None

    @property
    def changed_rows(self) -> list[int]:
        """The rows whose class is not the reference's."""
        return np.flatnonzero(self.predictions != self.reference.predictions).tolist() if self.reference else []

    @property
    def failures(self) -> list[str]:
        """A sentence for each limit that the run breaks."""
        return self._agreement().failures(self.limits) if self.reference else []

    def as_json(self) -> dict[str, Any]:
        """Give the scores, with the device's speed under `device` and the comparison under `reference`."""
        result: dict[str, Any] = dict(self.scores)
        if seconds := self.device_seconds:
            result["device"] = {"seconds": seconds, "rows_per_second": len(self.labels) / seconds}
        if self.reference:
            result["reference"] = {
                "scores": self.reference.scores,
                "retained": self.retained,
                "outputs": list(map(asdict, self.differences)),
                "changed_rows": self.changed_rows,
            }
        return result

    def _agreement(self) -> Agreement:
        copies = {device: one._agreement() for device, one in self.copies.items()}
        return Agreement("accuracy", self.retained, self.differences, len(self.changed_rows), len(self.labels), copies)


def score_classes(
    export: str | os.PathLike[str],
    results: str | os.PathLike[str],
    *,
    reference: str | os.PathLike[str] | None = None,
    outputs: Sequence[int] | None = None,
    dtype: str | None = None,
    min_retained: float | None = None,
    min_cosine: float | None = None,
    max_changed: float | None = None,
) -> ClassScores:
    """Give a classifier's accuracy, F1 and Matthews correlation, from a runner's result files.

        print(squad_data.score_classes("preprocess_Result", "result_Files").scores["accuracy"])

    Args:
        export: An export with a column `label_ids`, `labels`, `label` or `label_id`, of one class number a row.
        results: The runner's output folder.
        reference: Another run's results for the same export.
        outputs: A list of one number, which says which output is the logits if the model has several.
        dtype: "float16" or "bfloat16", for results in two bytes whose shape nothing records.
        min_retained: The least share of the reference's accuracy. The other limits are those of `score_export`.
    """
    limits = Limits(min_retained, min_cosine, max_changed)
    limits.require(reference)
    opened = Export.open(export)
    labels, files = _labels(opened), ResultFiles.find(opened, results)
    if reference is None:
        return ClassScores(labels, _logits(files, labels, outputs, dtype), device_seconds=files.device_seconds)
    expected_files = ResultFiles.find_reference(opened, reference)
    # A dtype is the device's. It gives the number of classes, and that tells a float32 reference by its size.
    classes = _logits(files, labels, outputs, dtype).shape[1] if dtype and not expected_files.own_record else None
    expected = _logits(expected_files, labels, outputs if expected_files.outputs > 1 else None, dtype, classes)

    def compared(run: ResultFiles) -> ClassScores:
        logits = _logits(run, labels, outputs, dtype, classes=expected.shape[1])
        meter = DifferenceMeter("logits", len(labels))
        meter.add(np.arange(len(labels)), logits, expected, None)
        copies = {device: compared(copy) for device, copy in run.copies.items()}
        before = ClassScores(labels, expected)
        return ClassScores(labels, logits, before, [meter.difference()], limits, run.device_seconds, copies)

    scored = compared(files)
    scored._agreement().warn_if_unchecked(limits)
    return scored


def _labels(export: Export) -> Array:
    """Read the label column, in the export's row order."""
    parts = []
    for bucket in export.buckets:
        folders, gathered = {entry["column"]: entry for entry in bucket.manifest["inputs"]}, bucket.gathered()
        name = next((name for name in _LABEL_COLUMNS if name in gathered or name in folders), None)
        if name is None:
            raise DataError(f"{export.path} holds no questions, and no column of labels; {_OTHER_WAY}")
        if name not in gathered:
            gathered[name] = np.concatenate([bucket.input(folders[name], batch) for batch in range(bucket.batches)])
        parts.append(labels := gathered[name][: bucket.rows])
        if labels.dtype.kind not in "iub" or labels.size != bucket.rows or labels.min() < 0:
            raise DataError(f"{name} in {export.path} is not one class a row, numbered from 0; {_OTHER_WAY}")
    return _in_row_order(export, parts).ravel().astype(np.int64)


def _logits(
    files: ResultFiles, labels: Array, outputs: Sequence[int] | None, dtype: str | None, classes: int | None = None
) -> Array:
    """Read the `(rows, classes)` output, in the export's row order."""
    chosen = range(files.outputs) if outputs is None else outputs
    if len(chosen) != 1 or not 0 <= chosen[0] < files.outputs:
        raise SettingsError(
            f"{files.folder} holds {counted(files.outputs, 'output')}; "
            f"say which one is the logits, as in {argument('outputs', [0])}"
        )
    parts = []
    for bucket in files.export.buckets:
        output = files.output(bucket, chosen[0], dtype, (bucket.batch_size, classes) if classes else None)
        output.warn_if_narrower()
        parts += [usable(output.rows(batch), path) for batch, path in enumerate(output.paths)]
    logits = _in_row_order(files.export, [part.reshape(len(part), -1) for part in parts])
    if logits.shape[1] <= max(labels.max(), 1):
        raise DataError(
            f"{files.folder} has {counted(logits.shape[1], 'value')} a row, not a logit for each of the classes 0 to "
            f"{max(labels.max(), 1):,}; pass {argument('dtype', 'float16')} if it holds that, or else {_OTHER_WAY}"
        )
    return logits


def _in_row_order(export: Export, parts: Sequence[Array]) -> Array:
    """Join rows that are stored bucket after bucket."""
    return np.concatenate(parts)[np.argsort(np.concatenate(list(export.row_numbers.values())))]
