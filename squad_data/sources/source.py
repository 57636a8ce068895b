"""A source: named, fingerprinted, and read in shards as often as needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from bridge.checksums import fingerprint_of
from bridge.errors import BridgeError, DataError

from ..examples import Examples
from ..settings import ReadOptions
from . import sharding
from .origins import Origin
from .questions import read_part
from .records import Question

READER_VERSION = 1
"""Raise it whenever the same input would give other examples, so that cached features are not reused."""


class Source:
    def __init__(self, origins: Sequence[Origin], options: ReadOptions) -> None:
        self._origins, self._options = origins, options
        self._shard_digests: list[str] | None = None
        names = [origin.name for origin in origins]
        self.name = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    @cached_property
    def fingerprint(self) -> str:
        """Of the content and the options, not of a path or a time. Files are hashed without being parsed."""
        digests = [origin.digest() for origin in self._origins if origin.digest]
        if len(digests) < len(self._origins):
            digests = self._shard_digests = [_digest(shard) for shard in self.shards()]
        options = self._options
        sizes = sharding.SHARD_CHARACTERS, sharding.SHARD_QUESTIONS
        return fingerprint_of([READER_VERSION, digests, sizes, options.split, dict(options.columns), options.on_error])

    def shards(self) -> Iterator[Examples]:
        """The questions in file order. No shard is given from content that differs from the fingerprint's."""
        self._check(finished=False)
        notes: Counter[str] = Counter()
        expected, count = self._shard_digests, 0
        try:
            for count, (shard, last) in enumerate(sharding.cut_shards(self._questions(notes), notes), 1):
                self._check(finished=last)
                if expected and (last != (count == len(expected)) or _digest(shard) != expected[count - 1]):
                    raise DataError(
                        f"{self.name} gave other questions when read again; "
                        "pass data that is not shuffled, and leave it unchanged while it is in use"
                    )
                yield shard
        except (BridgeError, OSError):
            # A file that is being rewritten looks malformed; the true cause is the more useful one.
            self._check(finished=False)
            raise
        if not count:
            raise DataError(f"{self.name} holds no questions")

    def _questions(self, notes: Counter[str]) -> Iterator[Question]:
        for origin in self._origins:
            for part in origin.parts():
                yield from read_part(part, self._options, notes)

    def _check(self, finished: bool) -> None:
        for origin in self._origins:
            origin.check(finished)


def _digest(shard: Examples) -> str:
    texts = shard.contexts, shard.ids, shard.titles, shard.questions, shard.answer_texts
    numbers = shard.context_index, shard.gold, shard.answer_counts, shard.answer_starts
    return fingerprint_of([texts, [column.tolist() for column in numbers], dict(shard.notes)])
