"""Training, validation and test data from one source, with no context on two sides."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from bridge.errors import DataError, counted
from bridge.ragged import Array
from bridge.storage.atomic import atomic_files
from bridge.storage.checksums import fingerprint_of

from ..examples import Examples
from ..settings import SplitSettings
from . import Source
from .origins import Part
from .sharding import Job
from .squad_writer import write_squad

NAMES = ("train", "validation", "test")

# Raise it whenever the same source and settings would be split otherwise, so that cached features are not reused.
_RULE_VERSION = 1


def context_key(context: str) -> bytes:
    """Give a key that is the same for contexts that differ only in case or spacing."""
    words = " ".join(context.casefold().split())
    return hashlib.blake2b(words.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def count_shared(contexts: Iterable[str], others: Iterable[str]) -> tuple[int, int]:
    """Count the distinct contexts that are among the others too, and all distinct contexts."""
    keys = set(map(context_key, contexts))
    return len(keys.intersection(map(context_key, others))), len(keys)


@dataclass(frozen=True, eq=False)
class Assignment:
    sides: Array
    """Each question's side, as an index into `NAMES`."""
    contexts: dict[str, int]
    """The number of distinct contexts on each side."""

    def questions(self, name: str) -> int:
        return int(np.count_nonzero(self.sides == NAMES.index(name)))


@dataclass(frozen=True, eq=False)
class Split:
    """A source's questions, divided into two or three sides. Nothing is read until a side is.

    Questions that must stay together form a group. The groups are put in a seeded order, and validation and then test
    each take those that bring them nearer to their share. So a test share does not change the validation data.
    """

    source: Source
    settings: SplitSettings

    @property
    def names(self) -> tuple[str, ...]:
        return NAMES if self.settings.test else NAMES[:2]

    def side(self, name: str) -> Source:
        return _Side(self, name)

    def write(self, folder: Path) -> None:
        """Write each side as NAME.json. All are finished first, since old and new files side by side would leak."""
        self.assignment  # noqa: B018  (data that cannot be split must leave no folder behind)
        paths = {name: folder / f"{name}.json" for name in self.names}
        with atomic_files(paths.values()):
            for name, path in paths.items():
                write_squad(self.side(name).shown_shards(f"Writing {path.name}"), path)

    @cached_property
    def assignment(self) -> Assignment:
        numbers: dict[bytes, int] = {}
        titled: set[tuple[str, int]] = set()
        parts = []
        for shard in self.source.shown_shards("Splitting"):
            own = np.array([numbers.setdefault(context_key(text), len(numbers)) for text in shard.contexts])
            parts.append(own[shard.context_index])
            if self.settings.by == "title":
                titled.update(compress(zip(shard.titles, parts[-1].tolist(), strict=True), shard.titles))
        if self.settings.by == "title" and not titled:
            raise DataError(f"{self.source.name} has no titles to split by; split it by context")
        contexts, groups = np.concatenate(parts), _groups(list(numbers), titled, self.settings.seed)
        sides = self._assign(np.bincount(groups[contexts]))[groups]
        counts = np.bincount(sides, minlength=len(NAMES)).tolist()
        return Assignment(sides[contexts], dict(zip(NAMES, counts, strict=True)))

    def _assign(self, sizes: Array) -> Array:
        """Give each group's side, from the number of questions in each."""
        if len(sizes) < len(self.names):
            raise DataError(
                f"{self.source.name} has {counted(len(sizes), self.settings.by)} to deal out, too few for "
                f"{len(self.names)} sets that share none"
            )
        sides = np.zeros(len(sizes), np.int8)
        for side, name in enumerate(self.names[1:], 1):
            free = np.flatnonzero(sides == 0)
            taken: list[int] = []
            wanted, most = getattr(self.settings, name) * int(sizes.sum()), len(free) - (len(self.names) - side)
            for group, size in zip(free.tolist(), sizes[free].tolist(), strict=True):
                if size < 2 * wanted and len(taken) < most:
                    taken.append(group)
                    wanted -= size
            sides[taken or free[sizes[free].argmin()]] = side
        return sides


def _groups(keys: list[bytes], titled: Iterable[tuple[str, int]], seed: int) -> Array:
    """Number each context's group, in a seeded order. A title joins its contexts, and so does a context its titles.

    The order depends on the texts and not on their places, so a file in another order is split the same way.
    """
    leaders = list(range(len(keys)))

    def leader(context: int) -> int:
        while leaders[context] != context:
            leaders[context] = leaders[leaders[context]]
            context = leaders[context]
        return context

    first_of: dict[str, int] = {}
    for title, context in titled:
        low, high = sorted((leader(context), leader(first_of.setdefault(title, context))), key=keys.__getitem__)
        leaders[high] = low
    draws = [hashlib.sha256(b"%d %s" % (seed, keys[leader(context)])).digest() for context in range(len(keys))]
    return np.unique(draws, return_inverse=True)[1]


class _Side(Source):
    """One side of a split, read through the whole source."""

    def __init__(self, split: Split, name: str) -> None:
        self._split, self._side = split, NAMES.index(name)
        self.name = f"{split.source.name} ({name})"
        self.file_names, self.is_sampled = split.source.file_names, split.source.is_sampled

    @cached_property
    def _numbered_parts(self) -> list[tuple[int, Part]]:
        return self._split.source._numbered_parts

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of([_RULE_VERSION, self._split.source.fingerprint, asdict(self._split.settings), self._side])

    @cached_property
    def extent(self) -> tuple[int | None, str]:
        return self._split.assignment.questions(NAMES[self._side]), "questions"

    def jobs(self) -> Iterator[tuple[Job, int]]:
        source, sides, first = self._split.source, self._split.assignment.sides, 0
        # A skipped record belongs to no side, so it is counted once, with the training data.
        notes = {} if self._side else {code: n for code, n in source.note_counts.items() if code != "left_unlabelled"}
        for shard in source.shards():
            kept = sides[first : first + len(shard)] == self._side
            if kept.any():
                yield subset(shard, kept, notes), int(kept.sum())
                notes = {}
            first += len(shard)


def subset(shard: Examples, kept: Array, notes: Mapping[str, int]) -> Examples:
    """Give the questions that `kept` flags, with their own contexts and answers."""
    contexts, context_index = np.unique(shard.context_index[kept], return_inverse=True)
    answers = np.repeat(kept, shard.answer_counts)
    return replace(
        shard,
        contexts=[shard.contexts[context] for context in contexts.tolist()],
        ids=list(compress(shard.ids, kept)),
        titles=list(compress(shard.titles, kept)),
        questions=list(compress(shard.questions, kept)),
        context_index=context_index,
        gold=shard.gold[kept],
        answer_counts=shard.answer_counts[kept],
        parts=shard.parts[kept],
        answer_texts=list(compress(shard.answer_texts, answers)),
        answer_starts=shard.answer_starts[answers],
        notes=notes,
        textless=np.flatnonzero(np.isin(np.flatnonzero(answers), shard.textless)).tolist(),
    )
