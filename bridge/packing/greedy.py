"""The two quick planners, and a lower bound that shows how good a plan is.

All work on the histogram of lengths: `sizes` are the distinct lengths in falling order, and `counts` says how many
samples have each. A plan is an array with the row of each sample, longest sample first.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort

import numpy as np

from ..ragged import Array, offsets_of, owners, ranges


def best_fit(sizes: Array, counts: Array, capacity: int, max_per_row: int) -> Array:
    """Plan by best-fit decreasing. Rows that are alike so far are filled together, in one step."""
    # Open rows as runs of (first row, rows, samples in each), by the space that they have left.
    runs: dict[int, list[tuple[int, int, int]]] = {}
    spaces: list[int] = []
    placed: list[tuple[int, int, int]] = []
    shortest = int(sizes[-1]) if len(sizes) else 0

    def keep_open(space: int, first: int, rows: int, held: int) -> None:
        if rows and space >= shortest and held < max_per_row:
            if space not in runs:
                runs[space] = []
                insort(spaces, space)
            runs[space].append((first, rows, held))

    opened = 0
    for size, left in zip(sizes.tolist(), counts.tolist(), strict=True):
        while left:
            tightest = bisect_left(spaces, size)
            is_new = tightest == len(spaces)
            if is_new:
                space, first, available, held = capacity, opened, left, 0
            else:
                space = spaces[tightest]
                first, available, held = runs[space].pop()
                if not runs[space]:
                    del runs[space], spaces[tightest]
            # A row that takes a sample is then tighter still, so it takes as many as fit.
            each = min(space // size, max_per_row - held, left)
            rows = min(available, left // each)
            placed.append((first, rows, each))
            left -= rows * each
            if is_new:
                opened += rows
            else:
                keep_open(space, first + rows, available - rows, held)
            keep_open(space - each * size, first, rows, held + each)
    firsts, widths, copies = np.array(placed, np.int64).reshape(-1, 3).T
    return np.repeat(ranges(firsts, widths), np.repeat(copies, widths))


def both_ends(sizes: Array, counts: Array, capacity: int, max_per_row: int) -> Array:
    """Plan so that each row takes as many samples as it can: the longest that are left, topped up with the shortest.

    This suits a low `max_per_row`, under which best-fit leaves the shortest samples for last, in nearly empty rows.
    """
    lengths = np.repeat(sizes, counts)
    # Tokens in the n longest samples, and in the n shortest.
    longest, shortest = offsets_of(lengths).data, offsets_of(lengths[::-1]).data
    # For each sample, where the run of its length ends, counted from that end.
    long_ends, short_ends = (np.repeat(np.cumsum(some), some).data for some in (counts, counts[::-1]))
    long = short = 0
    runs = []
    while left := len(lengths) - long - short:
        room = capacity + longest[long] + shortest[short]
        held = min(bisect_right(shortest, room - longest[long + 1]) - short, max_per_row, left)
        low, high = 1, held
        while low < high:
            middle = (low + high + 1) // 2
            fits = longest[long + middle] + shortest[short + held - middle] <= room
            low, high = (middle, high) if fits else (low, middle - 1)
        alike = min((long_ends[long] - long) // low, left // held)
        if held > low:
            alike = min(alike, (short_ends[short] - short) // (held - low))
        rows = max(alike, 1)
        runs.append((rows, low, held - low))
        long, short = long + rows * low, short + rows * (held - low)
    repeats, longs, shorts = np.array(runs).T
    return np.concatenate([owners(np.repeat(longs, repeats)), owners(np.repeat(shorts, repeats))[::-1]])


def fewest_rows(sizes: Array, counts: Array, capacity: int, max_per_row: int) -> int:
    """Give a number of rows that no plan can beat: Martello and Toth's bound L2, or the one that the cap sets."""
    samples, tokens = offsets_of(counts), offsets_of(sizes * counts)
    over_half = int(samples[np.count_nonzero(2 * sizes > capacity)])
    # Ignore samples shorter than some size. Those too long to share a row with that size then count as whole rows.
    small = np.flatnonzero(2 * sizes <= capacity)
    alone = np.searchsorted(-sizes, sizes[small] - capacity)
    by_tokens = samples[alone] - (tokens[alone] - tokens[small + 1]) // capacity
    return max(over_half, int(by_tokens.max(initial=0)), -(-int(samples[-1]) // max_per_row))
