"""Compare two runs over one export, by cosine similarity and largest error, as Ascend's own tools do."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from .. import progress
from ..errors import DataError, SettingsError, argument, counted, warn
from ..models.input_names import meaning
from ..ragged import Array
from .reader import Export, ExportFolder
from .results import Output, ResultFiles

SUSPECT_COSINE = 0.99
"""Ascend's tools take a lower similarity as a sign of a fault."""
_WORST_ROWS = 5


@dataclass(frozen=True)
class RowDifference:
    """How far one row differs. `row` is its number in the export, as `inspect` takes it."""

    row: int
    cosine: float
    largest_error: float


@dataclass(frozen=True)
class Difference:
    """How far one output differs between two runs.

    Attributes:
        name: The output's name, or "output 0" if nothing records it.
        cosine: The cosine similarity of all the compared values.
        largest_error: The largest absolute difference.
        values: How many values were compared.
        real_tokens_only: Whether padding was left out. Filler rows always are.
        worst_rows: Up to five rows that differ, the least similar first.
    """

    name: str
    cosine: float
    largest_error: float
    values: int
    real_tokens_only: bool
    worst_rows: list[RowDifference]


class DifferenceMeter:
    """Adds up one output's differences, a block of rows at a time."""

    def __init__(self, name: str, rows: int) -> None:
        self._name, self._values, self._masked = name, 0, False
        self._products = np.zeros((3, rows))
        self._errors = np.zeros(rows)

    def add(self, rows: Array, first: Array, second: Array, real: Array | None) -> None:
        """Take both runs' values for these rows. `real` marks the values that count, and broadcasts to them."""
        counts = np.broadcast_to(True if real is None else real, first.shape)
        # Both runs may mask a position with -inf.
        counts = counts & ~(np.isinf(first) & (first == second))
        a, b = (np.where(counts, run, 0).reshape(len(rows), -1).astype(np.float64) for run in (first, second))
        self._products[:, rows] = [np.einsum("ij,ij->i", x, y) for x, y in ((a, b), (a, a), (b, b))]
        for which, squares in zip(("first", "second"), self._products[1:, rows], strict=True):
            for row in rows[~np.isfinite(squares)]:
                raise DataError(f"{self._name}, row {row:,}: the {which} run holds NaN or infinity")
        self._errors[rows] = np.abs(a - b).max(axis=1)
        self._values, self._masked = self._values + int(counts.sum()), real is not None

    def difference(self) -> Difference:
        cosine, cosines = float(_cosine(*self._products.sum(axis=1))), _cosine(*self._products)
        differing = np.flatnonzero(self._errors)
        worst = differing[np.lexsort((-self._errors[differing], cosines[differing]))[:_WORST_ROWS]]
        rows = [RowDifference(int(row), float(cosines[row]), float(self._errors[row])) for row in worst]
        return Difference(self._name, cosine, float(self._errors.max()), self._values, self._masked, rows)


def compare_results(
    export: str | os.PathLike[str],
    first: str | os.PathLike[str],
    second: str | os.PathLike[str],
    *,
    dtype: str | Sequence[str] | None = None,
) -> list[Difference]:
    """Compare two runs' results, output by output.

        for output in bridge.compare_results("inputs", "reference", "results"):
            print(output.name, output.cosine, output.largest_error)

    Padding is left out of any output that has an axis as long as the export's attention mask. Where several
    devices ran the same batches, each output's figures are those of the least similar copy.

    Args:
        export: The export that both runs were fed.
        first: One run's results.
        second: The other's.
        dtype: The dtype of results that `run_export` did not write, or one for each run; "bfloat16" is allowed. The
            default is the model's, else float32, and float16 for files of half the size.
    """
    whole = Export.open(export)
    dtypes = [dtype] * 2 if dtype is None or isinstance(dtype, str) else list(dtype)
    if len(dtypes) != 2:
        raise SettingsError(f"{argument('dtype')} takes one dtype, or one for each of the two runs")
    runs = [ResultFiles.find(whole, folder) for folder in (first, second)]
    if runs[0].outputs != runs[1].outputs:
        raise DataError(f"{first} holds {counted(runs[0].outputs, 'output')}, and {second} holds {runs[1].outputs}")
    pairs = product(*([run, *run.copies.values()] for run in runs))
    by_output = zip(*(_differences(whole, pair, dtypes) for pair in pairs), strict=True)
    differences = [min(copies, key=lambda difference: difference.cosine) for copies in by_output]
    for name, cosine in ((each.name, each.cosine) for each in differences if each.cosine < SUSPECT_COSINE):
        warn(f"{name}: the runs have a cosine similarity of {cosine:.4f}; under {SUSPECT_COSINE} is suspect")
    return differences


def _differences(whole: Export, runs: Sequence[ResultFiles], dtypes: Sequence[str | None]) -> list[Difference]:
    own_record = runs[0].own_record or runs[1].own_record
    record = own_record or runs[0].record(whole.buckets[0]) or [{}] * runs[0].outputs
    meters = [DifferenceMeter(entry.get("name", f"output {at}"), whole.rows) for at, entry in enumerate(record)]
    pairs = {bucket: [_pair(runs, dtypes, bucket, at) for at in range(len(record))] for bucket in whole.buckets}
    if not any(dtypes) and not own_record:
        for output, _ in pairs[whole.buckets[0]]:
            output.warn_if_narrower()
    with progress.task("Comparing", whole.batches, "batches") as advance:
        for bucket, batch, rows in whole.each_batch():
            mask = _attention_mask(bucket, batch)
            for meter, pair in zip(meters, pairs[bucket], strict=True):
                a, b = (output.rows(batch) for output in pair)
                meter.add(
                    rows, a, b.reshape(a.shape), None if mask is None else _along_tokens(mask[: len(rows)], a.shape)
                )
            advance(1)
    return [meter.difference() for meter in meters]


def _pair(runs: Sequence[ResultFiles], dtypes: Sequence[str | None], bucket: ExportFolder, number: int) -> list[Output]:
    """Open one output of both runs in one shape: the one that is stated, else that of the run with more values."""
    alone = [run.output(bucket, number, dtype) for run, dtype in zip(runs, dtypes, strict=True)]
    guide = max(alone, key=lambda output: (output.is_certain, math.prod(output.shape)))
    recorded = next((run.own_record[number]["dtype"] for run in runs if run.own_record), None)
    return [run.output(bucket, number, dtype or recorded, guide.shape) for run, dtype in zip(runs, dtypes, strict=True)]


def _cosine(product: Array, first: Array, second: Array) -> Array:
    """Give the cosine from a dot product and two squared lengths. Two rows of zeros count as alike."""
    with np.errstate(invalid="ignore", divide="ignore"):
        # With one root, equal runs give exactly 1.
        cosine = product / np.sqrt(first * second)
    return np.asarray(np.where((first == 0) | (second == 0), first == second, cosine.clip(-1, 1)))


def _attention_mask(bucket: ExportFolder, batch: int) -> Array | None:
    for entry in bucket.manifest["inputs"]:
        if meaning(entry["column"]) == "attention_mask" and len(entry["shape"]) == 2:
            return np.asarray(bucket.input(entry, batch) != 0)
    return None


def _along_tokens(mask: Array, shape: tuple[int, ...]) -> Array | None:
    """Lay the mask along the output's first axis of its length, if it has one."""
    if mask.shape[1] not in shape[1:]:
        return None
    axis = shape.index(mask.shape[1], 1)
    return np.expand_dims(mask, [other for other in range(1, len(shape)) if other != axis])
