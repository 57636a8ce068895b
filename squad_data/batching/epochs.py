"""Which rows each training step gets: a pure function of the seed, the epoch and the step.

With length buckets, rows of like length share a batch, which is only as long as the bucket that they fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bridge.errors import DataError, SettingsError, counted
from bridge.ordering import shuffled
from bridge.ragged import Array

from ..features.columns import Features
from ..settings import BatchSettings
from .rows import FILLER, Rows

# Keep the random streams of one seed and epoch apart.
_NEGATIVES, _ROWS, _BATCHES = range(3)

PAD_ADVICE = (
    'remainder="pad" fills the last batch with rows labelled -1, but only for a loss that ignores them, as SpanLoss '
    "does and transformers' own does not"
)


class Schedule(NamedTuple):
    """The batches of one pass over some rows."""

    rows: Array
    """The row numbers as `(steps, batch_size)`, with `FILLER` where the rows run out."""
    lengths: Array
    """The length of each step's rows."""


def cut_steps(rows: Rows, numbers: Array, batch_size: int, buckets: Sequence[int] = ()) -> Schedule:
    """Cut these rows into batches. With buckets, the shortest bucket comes first, and each keeps its rows' order."""
    lengths = np.full(len(numbers), rows.length)
    if buckets:
        bounds = np.array(sorted({*buckets, rows.length}))
        lengths = bounds[np.searchsorted(bounds, rows.features.lengths(numbers))]
        by_length = np.argsort(lengths, kind="stable")
        numbers, lengths = numbers[by_length], lengths[by_length]
    numbers = np.pad(numbers, (0, -len(numbers) % batch_size), constant_values=FILLER)
    return Schedule(
        numbers.reshape(-1, batch_size), np.maximum.reduceat(lengths, np.arange(0, len(lengths), batch_size))
    )


@dataclass(frozen=True, eq=False)
class Epochs:
    """One host's share of the training rows, in each epoch's order."""

    features: Features
    settings: BatchSettings

    def __post_init__(self) -> None:
        if not self.row_count:
            raise DataError("the training data has no question with a usable answer, and none marked unanswerable")
        if not self.steps:
            raise SettingsError(
                f"the training data has {counted(self.row_count, 'row')}, fewer than one step's {self._step_rows:,}; "
                f"lower batch_size, or else {PAD_ADVICE}"
            )

    @cached_property
    def rows(self) -> Rows:
        if not self.settings.windows_per_row:
            return Rows(self.features)
        # Packed once: a new plan each epoch would change the number of steps.
        return Rows.of(self.features, self._windows(0), self.settings.windows_per_row, self.settings.seed)

    @cached_property
    def row_count(self) -> int:
        """The number of rows in one epoch, over all shards."""
        return len(self.rows) if self.settings.windows_per_row else len(self._windows(0))

    @property
    def steps(self) -> int:
        whole, rest = divmod(self.row_count, self._step_rows)
        return whole + (rest > 0 and self.settings.remainder == "pad")

    @property
    def left_over(self) -> int:
        """The number of rows that fill no step, and so sit each epoch out."""
        return max(self.row_count - self.steps * self._step_rows, 0)

    def order(self, epoch: int) -> Schedule:
        """Give this shard's steps. All shards have rows of the same length at a step."""
        settings = self.settings
        rows = np.arange(len(self.rows)) if settings.windows_per_row else self._windows(epoch)
        rows = rows[shuffled(len(rows), [settings.seed, epoch, _ROWS])][: self.steps * self._step_rows]
        cut, steps = cut_steps(self.rows, rows, self._step_rows, settings.buckets), np.arange(self.steps)
        if settings.buckets:
            # A step with filler stays last.
            full_steps = len(rows) // self._step_rows
            steps[:full_steps] = shuffled(full_steps, [settings.seed, epoch, _BATCHES])
        return Schedule(cut.rows[steps, settings.shard_id :: settings.num_shards], cut.lengths[steps])

    @property
    def _step_rows(self) -> int:
        return self.settings.batch_size * self.settings.num_shards

    @cached_property
    def _candidates(self) -> tuple[Array, Array]:
        """The labelled windows, parted into those that hold their answer and those that do not."""
        windows = np.flatnonzero(self.features.has_label(np.arange(len(self.features))))
        holds = self.features.holds_answer(windows)
        return windows[holds], windows[~holds]

    def _windows(self, epoch: int) -> Array:
        """Give an epoch's windows: all that hold their answer, and a fresh draw of the others."""
        positives, negatives = self._candidates
        kept = round(self.settings.negative_rate * len(negatives))
        drawn = negatives[shuffled(len(negatives), [self.settings.seed, epoch, _NEGATIVES])[:kept]]
        return np.sort(np.concatenate([positives, drawn]))
