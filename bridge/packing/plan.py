"""Which samples share a row. Lengths in, indices out; the plan covers the whole data set at once.

The same lengths, settings and seed always give the same plan.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import check_choice, check_whole
from ..errors import DataError
from ..ordering import shuffled
from ..ragged import Array, Ragged, offsets_of
from .greedy import best_fit, both_ends, fewest_rows
from .optimal import optimal

PLANNERS = ("best-fit", "optimal", "in-order")
MAX_CAPACITY = 1 << 24


@dataclass(frozen=True, eq=False)
class Plan:
    """Which samples share each row, as `plan_rows` returns it. `plan.rows[0]` holds the first row's samples."""

    rows: Ragged
    """The indices of each row's samples. Every sample is in exactly one row."""
    capacity: int
    tokens: int
    lower_bound: int
    """No plan has fewer rows."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def fill(self) -> float:
        """The share of places that hold a token, from 0 to 1."""
        return self.tokens / (len(self) * self.capacity) if len(self) else 0.0


def plan_rows(
    lengths: ArrayLike, capacity: int, *, planner: str = "best-fit", max_per_row: int | None = None, seed: int = 0
) -> Plan:
    """Group samples into rows of at most `capacity` tokens and `max_per_row` samples.

    "best-fit" and "optimal" give the rows in an order drawn from `seed`. "in-order" keeps the samples' order, and
    starts a new row whenever the next sample does not fit.

        plan = plan_rows([300, 90, 200, 84, 94], 384)
        print(len(plan), plan.fill)

    Args:
        lengths: Each sample's number of tokens.
        capacity: The number of tokens in a row.
        planner: "best-fit", "optimal" or "in-order".
        max_per_row: The most samples in a row, or None for no cap.
        seed: Decides the order of the rows.
    """
    check_choice("planner", planner, PLANNERS)
    capacity, seed = check_whole("capacity", capacity, 1, MAX_CAPACITY), check_whole("seed", seed, 0)
    lengths = _checked(np.asarray(lengths), capacity)
    cap = capacity if max_per_row is None else min(check_whole("max_per_row", max_per_row), capacity)
    negated, counts = np.unique(-lengths, return_counts=True)
    histogram = (-negated, counts, capacity, cap)
    bound = fewest_rows(*histogram)
    if planner == "in-order":
        return Plan(_in_order(lengths, capacity, cap), capacity, int(lengths.sum()), bound)
    rows = best_fit(*histogram)
    if max_per_row and rows.max(initial=-1) + 1 > bound and np.bincount(rows).max() == cap:
        rows = min(rows, both_ends(*histogram), key=np.max)
    if planner == "optimal" and rows.max(initial=-1) + 1 > bound:
        rows, proven = optimal(*histogram, start=rows)
        bound = max(bound, proven)
    return Plan(_assign_samples(lengths, rows, seed), capacity, int(lengths.sum()), bound)


def _checked(lengths: Array, capacity: int) -> Array:
    if lengths.ndim != 1 or (lengths.size and lengths.dtype.kind not in "iu"):
        raise DataError(f"lengths must be a flat array of integers, not {lengths.dtype} of shape {lengths.shape}")
    for sample in np.flatnonzero((lengths < 1) | (lengths > capacity))[:1]:
        raise DataError(f"sample {sample} has the length {lengths[sample]}, and a row takes from 1 to {capacity}")
    return lengths.astype(np.int64, copy=False)


def _in_order(lengths: Array, capacity: int, cap: int) -> Ragged:
    samples, offsets = np.arange(len(lengths)), offsets_of(lengths)
    next_row = np.minimum(np.searchsorted(offsets, offsets[:-1] + capacity, side="right") - 1, samples + cap)
    starts = [0]
    while starts[-1] < len(lengths):
        starts.append(next_row.item(starts[-1]))
    return Ragged(samples, np.array(starts))


def _assign_samples(lengths: Array, rows: Array, seed: int) -> Ragged:
    """Turn a plan of lengths into rows of samples. Samples of equal length, and the rows, come in a seeded order."""
    count, row_count = len(lengths), int(rows.max(initial=-1)) + 1
    mixed = shuffled(count, [seed, 0])
    # numpy sorts 16-bit keys by radix, several times faster.
    shortfall = lengths.max(initial=0) - lengths[mixed]
    longest_first = mixed[np.argsort(shortfall.astype(np.min_scalar_type(shortfall.max(initial=0))), kind="stable")]
    rows = shuffled(row_count, [seed, 1])[rows]
    return Ragged.from_lengths(np.sort(rows * count + longest_first) % max(count, 1), np.bincount(rows))
