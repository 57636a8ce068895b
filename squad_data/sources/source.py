"""A source: named, fingerprinted, and read in shards as often as needed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from bridge import progress
from bridge.errors import BridgeError, DataError, argument
from bridge.ordering import draws
from bridge.storage.checksums import fingerprint_of

from ..examples import Examples, Gold
from ..settings import ReadOptions
from . import sharding
from .jobs import Job, Tally, dealt_jobs, ready_jobs
from .origins import MemoryPart, Origin, Part
from .question import Question
from .questions import read_part

READER_VERSION = 5
"""Raise it whenever the same input would give other examples, so that cached features are not reused."""

NOT_SAMPLED = "questions left out of the sample"
UP_TO_LIMIT = "questions kept before the limit stopped the reading"

_KILOBYTE = 1000


@dataclass
class FileCount:
    """How many questions a file gave. An archive's member, a saved data set or data in Python counts as a file."""

    name: str
    questions: int = 0


class Source:
    """Questions that can be read any number of times, and are the same each time. `open_source` makes one."""

    def __init__(self, origins: Sequence[Origin], options: ReadOptions) -> None:
        self._origins, self._options = origins, options
        self.is_sampled = bool(options.sample)
        self._shard_digests: list[str] | None = None
        self._parts = [part for origin in origins for part in origin.parts]
        self.file_names = [part.name for part in self._parts]
        self.file_counts: list[FileCount] = []
        """The files in order, up to the last that gave a question. They are known once a reading has ended."""
        self.notes: dict[str, int] = {}
        """What was skipped or made up, under the phrases that users see. It too is known once a reading has ended."""
        names = [origin.name for origin in origins]
        self.name = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content and the options, not of a path or a time. Files are hashed without being parsed.

        Under a limit, the questions are hashed instead, so that the rest of a large file is never read.
        """
        options = {field.name: getattr(self._options, field.name) for field in fields(self._options)}
        # The seed is also the training seed, which must not move the cache's keys unless it draws a sample.
        options |= {"columns": dict(options["columns"]), "seed": options["sample"] and options["seed"]}
        digests: list[Any]
        if not self._options.limit and all(origin.files or origin.digest for origin in self._origins):
            digests = [origin.digest or [file.digest() for file in origin.files] for origin in self._origins]
            digests.append(len(self._parts))
        else:
            tally = Tally()
            self._shard_digests = [_digest(shard) for job, _ in self.jobs() for shard in job.shards(tally)]
            digests = [self._shard_digests, sorted(tally.files.items())]
        return fingerprint_of([READER_VERSION, digests, sharding.SHARD_CHARACTERS, sharding.SHARD_QUESTIONS, options])

    @cached_property
    def extent(self) -> tuple[int | None, str]:
        """The total and the unit of a progress bar."""
        if self._options.limit:
            return self._options.limit, "questions"
        if all(origin.files for origin in self._origins):
            return math.ceil(sum(part.size for part in self._parts) / _KILOBYTE), "kB"
        known = not self._options.sample and all(origin.rows is not None for origin in self._origins)
        return sum(origin.rows or 0 for origin in self._origins) if known else None, "questions"

    def shards(self) -> Iterator[Examples]:
        """The questions in file order. No shard is given from content that differs from the fingerprint's."""
        return (shard for shard, _ in self.measured_shards())

    def shown_shards(self, label: str) -> Iterator[Examples]:
        """The same, under a progress bar."""
        with progress.task(label, *self.extent) as advance:
            for shard, amount in self.measured_shards():
                yield shard
                advance(amount)

    def measured_shards(self) -> Iterator[tuple[Examples, int]]:
        """Each shard with its amount of the `extent`. The amounts add up to the total, if there is one."""
        tally, held, amount, questions, unlabelled = Tally(), None, 0, 0, 0
        notes: Counter[str] = Counter()
        for job, more in self.jobs():
            for shard in job.shards(tally):
                # One shard is held back, since the last one carries the notes that concern the whole source.
                if held:
                    yield held, amount
                    amount = 0
                notes.update(shard.notes)
                held = replace(shard, ids=sharding.named(shard.ids, questions))
                questions, unlabelled = questions + len(shard), unlabelled + int((shard.gold == Gold.UNLABELLED).sum())
            amount += more
        self.conclude(tally, unlabelled)
        self.notes = dict(notes + tally.notes)
        assert held
        yield replace(held, notes=dict(Counter(held.notes) + tally.notes)), amount

    def conclude(self, tally: Tally, unlabelled: int) -> None:
        """End a reading, given the tally of all its jobs: set `file_counts`, and add the last notes to the tally."""
        if not (questions := sum(tally.files.values())):
            raise DataError(f"{self.name} holds no questions")
        reached = self.file_names[: max(tally.files) + 1]
        self.file_counts = [FileCount(name, tally.files[number]) for number, name in enumerate(reached)]
        if 0 < unlabelled < questions:
            tally.notes[sharding.LEFT_UNLABELLED] = unlabelled

    def jobs(self) -> Iterator[tuple[Job, int]]:
        """The source as jobs for workers, each with its amount of the `extent`."""
        (total, unit), done = self.extent, 0
        bytes_before = 0
        current: Part

        def parts() -> Iterator[Part]:
            nonlocal bytes_before, current
            for current in self._parts:
                yield current
                bytes_before += current.size

        for job, last in self._checked_jobs(parts()):
            bytes_done = bytes_before + current.bytes_done()
            reached = bytes_done // _KILOBYTE if unit == "kB" else done + sum(map(len, job.ready))
            if total is not None:
                reached = total if last else min(max(reached, done), total)
            yield job, reached - done
            done = reached

    def _questions(self, parts: Iterable[Part], tally: Tally) -> Iterator[Question]:
        limit, sample, notes = self._options.limit, self._options.sample, tally.notes
        is_drawn, kept, position = draws(sample, self._options.seed), 0, -1
        for number, part in enumerate(parts):
            for question in read_part(part, self._options, notes):
                if sample:
                    position += 1
                    if not next(is_drawn):
                        notes[NOT_SAMPLED] += 1
                        continue
                    # A made-up id is the one that the question has in the whole source.
                    if question.id is None:
                        question.id = f"row-{position}"
                        notes[sharding.MADE_UP_IDS] += 1
                tally.files[number] += 1
                yield question
                if (kept := kept + 1) == limit:
                    notes[UP_TO_LIMIT] = kept
                    return
        if not kept and position >= 0:
            raise DataError(f"{argument('sample', sample)} draws no question from {self.name}; take a larger share")

    def _checked_jobs(self, parts: Iterable[Part]) -> Iterator[tuple[Job, bool]]:
        self._check(finished=False)
        tally, expected, count = Tally(), self._shard_digests, 0
        # A limit and a sample go by a question's position in the whole source, which only one reader can know.
        is_serial = self._options.limit or self._options.sample or MemoryPart in map(type, self._parts)
        if is_serial or sum(part.size for part in self._parts) <= sharding.SHARD_CHARACTERS:
            jobs = ready_jobs(self._questions(parts, tally), tally)
        else:
            jobs = dealt_jobs(parts, self._options)
        try:
            for count, (job, last) in enumerate(jobs, 1):
                self._check(finished=last)
                if expected and (last != (count == len(expected)) or _digest(job.ready[0]) != expected[count - 1]):
                    raise DataError(
                        f"{self.name} gave other questions when read again; "
                        "pass data that is not shuffled, and leave it unchanged while it is in use"
                    )
                yield job, last
        except (BridgeError, OSError):
            # A file that is being rewritten looks malformed; the true cause is the more useful one.
            self._check(finished=False)
            raise
        if not count:
            raise DataError(f"{self.name} holds no questions")

    def _check(self, finished: bool) -> None:
        for origin in self._origins:
            for file in origin.files:
                file.require_unchanged(finished)


def _digest(shard: Examples) -> str:
    texts = shard.contexts, shard.ids, shard.titles, shard.questions, shard.answer_texts
    numbers = shard.context_index, shard.gold, shard.answer_counts, shard.answer_starts
    return fingerprint_of([texts, [column.tolist() for column in numbers], dict(shard.notes), list(shard.textless)])
