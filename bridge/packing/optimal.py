"""The fewest rows, by Gilmore and Gomory's column generation on the length histogram.

A linear program chooses how often to use each pattern (the lengths that share a row), and its prices show which
patterns to add. Work is bounded by counts, never by the clock, so that the plan does not depend on the machine's load.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ragged import Array, offsets_of, owners
from .greedy import best_fit

MAX_ROUNDS = 100
MAX_PIVOTS = 60_000
# Longer rows are planned in coarser units, with lengths rounded up.
MAX_UNITS = 1024
# Under a cap, the search for patterns takes one pass a sample. Past this many, it would take too long.
MAX_PASSES = 128
_TOLERANCE = 1e-7
_KEPT_PER_SIZE = 2

Pattern = tuple[int, ...]
"""Indices into the distinct sizes, one a sample, sorted."""


def optimal(sizes: Array, counts: Array, capacity: int, max_per_row: int, start: Array) -> tuple[Array, int]:
    """Improve on the plan `start`, and also return a lower bound on the rows. Plans are as in `greedy.py`."""
    unit = -(-capacity // MAX_UNITS)
    room = capacity // unit
    lengths = np.repeat(sizes, counts)
    negated, kinds, demand = np.unique(-np.minimum(-(-lengths // unit), room), return_inverse=True, return_counts=True)
    units = -negated
    deepest = room // int(units[-1])
    depth = None if max_per_row >= deepest else min(max_per_row, MAX_PASSES)
    patterns, uses, bound = _solve_relaxation(units, demand, room, depth, _patterns_of(start, kinds, units, room))

    rows = _rows_from_rounded_uses(patterns, uses, demand)
    rest = np.flatnonzero(rows < 0)
    rest_negated, rest_counts = np.unique(-lengths[rest], return_counts=True)
    rows[rest] = best_fit(-rest_negated, rest_counts, capacity, max_per_row) + rows.max() + 1
    rows = np.unique(rows, return_inverse=True)[1]
    is_exact = unit == 1 and depth in (None, max_per_row)
    return rows if rows.max() < start.max() else start, bound if is_exact else 0


def _patterns_of(rows: Array, kinds: Array, units: Array, room: int) -> set[Pattern]:
    """List a plan's patterns to start from. Each size also stands alone, so that a solution always exists."""
    order, offsets = np.argsort(rows, kind="stable"), offsets_of(np.bincount(rows))
    members = kinds[order]
    # Neighbouring rows are mostly alike, and a pattern missed here costs only time.
    signature = np.add.reduceat(members * members + 1, offsets[:-1])
    fits = np.add.reduceat(units[members], offsets[:-1]) <= room
    distinct = np.flatnonzero((np.diff(signature, prepend=-1) != 0) & fits)[: 4 * MAX_UNITS]
    found = {tuple(members[offsets[row] : offsets[row + 1]].tolist()) for row in distinct}
    return found | {(kind,) for kind in range(len(units))}


def _solve_relaxation(
    units: Array, demand: Array, room: int, depth: int | None, known: set[Pattern]
) -> tuple[list[Pattern], Array, int]:
    """Return patterns, how often to use each (in fractions), and the bound that the prices prove."""
    from scipy.optimize import linprog

    solved: tuple[list[Pattern], Array] = [], np.empty(0)
    bound, pivots = 0, 0
    for _ in range(MAX_ROUNDS):
        patterns = sorted(known)
        matrix = _matrix(patterns, len(units))
        costs = (np.arange(matrix.shape[1]) < len(patterns)).astype(float)
        options = {"maxiter": MAX_PIVOTS - pivots, "presolve": False}
        result = linprog(costs, A_ub=-matrix, b_ub=-demand, method="highs-ds", options=options)
        if not result.success:
            break
        solved, pivots = (patterns, result.x[: len(patterns)]), pivots + result.nit
        prices = np.maximum(-result.ineqlin.marginals, 0)
        highest, better = _best_patterns(units, prices, room, depth)
        # Farley's bound: scaled so that no pattern is worth more than a row, the prices are a dual solution.
        bound = max(bound, math.ceil(float(prices @ demand) / max(highest, 1) * (1 - 1e-9)))
        if result.fun <= bound + _TOLERANCE or better <= known or pivots >= MAX_PIVOTS:
            break
        # Each round solves from scratch, so patterns that are far from paying are let go.
        worth = matrix[:, : len(patterns)].T @ prices + (solved[1] > 0)
        known = better | {patterns[index] for index in np.argsort(-worth, kind="stable")[: _KEPT_PER_SIZE * len(units)]}
    return *solved, bound


def _matrix(patterns: list[Pattern], kinds: int) -> Any:
    """Build a column for each pattern. Free columns hand a place down to the next size, which steadies the prices."""
    from scipy import sparse

    members = np.concatenate(patterns)
    columns = owners(np.array([len(pattern) for pattern in patterns]))
    places = sparse.csc_matrix((np.ones(len(members)), (members, columns)), shape=(kinds, len(patterns)))
    return sparse.hstack([places, (sparse.eye(kinds, k=-1) - sparse.eye(kinds)).tocsc()[:, :-1]], format="csc")


def _best_patterns(units: Array, prices: Array, room: int, depth: int | None) -> tuple[float, set[Pattern]]:
    """Return the most that a row can be worth, and each size's best pattern if that is worth more than a row."""
    spaces = np.arange(room + 1)
    left = spaces[:, None] - units
    gain = np.where(left >= 0, prices, -np.inf)
    left = np.maximum(left, 0)
    # worth[space] is the most that fits there; choices[n][space] is the first pick with n + 1 samples to go.
    worth, choices = np.zeros(room + 1), list[Array]()
    while depth is None or len(choices) < depth - 1:
        offers = worth[left] + gain
        best = np.maximum(offers.max(axis=1), 0)
        if (best <= worth + 1e-13).all():
            break
        choices.append(np.where(best > 0, offers.argmax(axis=1), -1))
        worth = best
    totals = prices + worth[room - units]
    better = set()
    for kind in np.flatnonzero(totals > 1 + _TOLERANCE).tolist():
        pattern, space = [kind], room - units[kind]
        for choice in reversed(choices):
            if choice[space] < 0:
                break
            pattern.append(int(choice[space]))
            space -= units[pattern[-1]]
        better.add(tuple(sorted(pattern)))
    return float(totals.max()), better


def _rows_from_rounded_uses(patterns: list[Pattern], uses: Array, demand: Array) -> Array:
    """Return each sample's row under the uses rounded down, or -1. A sample may take the place of a longer one."""
    copies = np.floor(uses + _TOLERANCE).astype(np.int64)
    firsts = offsets_of(copies)
    places: list[list[Array]] = [[] for _ in demand]
    for index in np.flatnonzero(copies):
        for kind in patterns[index]:
            places[kind].append(np.arange(firsts[index], firsts[index + 1]))
    rows, spare = [], np.empty(0, np.int64)
    for wanted, own in zip(demand.tolist(), places, strict=True):
        spare = np.concatenate([*own, spare])
        rows += [spare[:wanted], np.full(max(wanted - len(spare), 0), -1)]
        spare = spare[wanted:]
    return np.concatenate(rows)
