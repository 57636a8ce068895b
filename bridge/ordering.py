"""Seeded shuffles and samples that are the same on every machine, and the natural sort order of file names."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from itertools import count, repeat

import numpy as np

from .ragged import Array


def natural_key(name: object) -> tuple[list[str | int], str]:
    """Give a key that sorts `part-2` before `part-10`."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(name)


def shuffled(count: int, seed: int | list[int]) -> Array:
    """Give a permutation. Unlike `Generator`, `RandomState` promises the same one in every numpy release."""
    return np.random.RandomState(np.random.PCG64(seed)).permutation(count)


def draws(share: float | None, seed: int) -> Iterator[bool]:
    """Whether a sample keeps each record in turn. With one seed, a larger share keeps all that a smaller does."""
    if share is None:
        return repeat(True)
    draw = random.Random(seed).random
    return (draw() < share for _ in count())
