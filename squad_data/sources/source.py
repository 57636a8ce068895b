"""`Source`: questions with a name and a fingerprint, which are read in shards as often as needed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

from bridge import progress
from bridge.errors import DataError, argument, name_list
from bridge.reading.inputs import unchanged
from bridge.storage.checksums import fingerprint_of

from ..examples import Examples, Gold
from ..notes import COLUMN_NOTES, phrased
from ..settings import ReadOptions
from . import sharding
from .dialects import fields_for
from .origins import Origin, Part, joined_exports

READER_VERSION = 8
"""Raise it whenever the same input would give other examples, so that cached features are not reused."""

_KILOBYTE = 1000


class FileCount(NamedTuple):
    """How many questions a file gave. An archive's member, a saved data set or data in Python counts as a file."""

    name: str
    questions: int


class Source:
    """Questions that can be read any number of times, and are the same each time. `open_source` makes one."""

    file_counts: Sequence[FileCount] = ()
    """The files in order, up to the last that gave a question. They are known once a reading has ended."""
    note_counts: Counter[str]
    """What the last reading skipped or made up, by its code in `notes.NOTES`."""

    def __init__(self, origins: Sequence[Origin], options: ReadOptions) -> None:
        self._origins, self._options = origins, options
        self.is_sampled = bool(options.sample)
        self._shard_digests: list[str] | None = None
        self._kept_shards: list[Examples] = []
        self._parts = [part for origin in origins for part in origin.parts]
        self.file_names = [part.name for part in self._parts]
        self.name = name_list([origin.name for origin in origins])

    @cached_property
    def _numbered_parts(self) -> list[tuple[int, Part]]:
        """The parts as they are read, each with its place in `file_names`."""
        return joined_exports(self._parts, fields_for(self._options.columns))

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    @property
    def notes(self) -> dict[str, int]:
        """`note_counts` under the phrases that users see."""
        return phrased(self.note_counts)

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
            shards: Iterable[Examples] = self._read()
            if all(origin.is_held for origin in self._origins):
                # Reading is the slow step, so it is not repeated. The questions then stay as they were hashed.
                shards = self._kept_shards = list(shards)
            self._shard_digests = list(map(_digest, shards))
            digests = [self._shard_digests, [(at, count) for at, (_, count) in enumerate(self.file_counts) if count]]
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

    def shards(self, advance: progress.Advance = lambda _amount: None) -> Iterator[Examples]:
        """The questions in file order. A reading fails if their content differs from the fingerprint's."""
        return _with_ids(self._read(advance))

    def shards_with_rows(self) -> Iterator[Examples]:
        """The same questions, each with the source's own rows, for a caller that writes those back."""
        with unchanged((file for origin in self._origins for file in origin.files), finished=True):
            parts = self._numbered_parts
            shards = sharding.read_shards(parts, self._options, sharding.SHARD_CHARACTERS, keep_rows=True)
            yield from _with_ids(filter(len, shards))

    def shown_shards(self, label: str) -> Iterator[Examples]:
        """Give `shards` under a progress bar."""
        with progress.task(label, *self.extent) as advance:
            yield from self.shards(advance)

    def _read(self, advance: progress.Advance = lambda _amount: None) -> Iterator[Examples]:
        """Run the jobs in this process."""
        notes, files, unlabelled = Counter[str](), Counter[int](), 0
        for job, amount in self.jobs():
            for shard in sharding.shards_in(job):
                notes.update(shard.notes)
                files.update(shard.parts.tolist())
                unlabelled += int((shard.gold == Gold.UNLABELLED).sum())
                if len(shard):
                    yield shard
            advance(amount)
        self.conclude(notes, files, unlabelled)

    def conclude(self, notes: Counter[str], files: Counter[int], unlabelled: int) -> None:
        """End a reading, given its shards' notes and their questions by part: set `note_counts` and `file_counts`."""
        if not files and notes["not_sampled"]:
            sample = argument("sample", self._options.sample)
            raise DataError(f"{sample} draws no question from {self.name}; take a larger share")
        if not files:
            raise DataError(f"{self.name} holds no questions")
        # Files that were joined are counted under the first, whose name must then say so.
        names = dict(enumerate(self.file_names)) | {at: part.name for at, part in self._numbered_parts}
        self.file_counts = [FileCount(names[at], files[at]) for at in range(max(files) + 1)]
        has_labels = unlabelled < files.total()
        self.note_counts = Counter(left_unlabelled=unlabelled) if has_labels and unlabelled else Counter()
        for key, count in (+notes).items():
            code, _, column = key.partition(":")
            key = f"unused_no_labels:{column}" if code == "unused" and not has_labels else key
            # Every piece of a file notes its columns.
            self.note_counts[key] = 1 if code in COLUMN_NOTES else count

    def jobs(self) -> Iterator[tuple[sharding.Job, int]]:
        """The source as jobs for workers, each with its amount of the `extent`."""
        (total, unit), done, bytes_before = self.extent, 0, 0
        current: Part

        def parts() -> Iterator[tuple[int, Part]]:
            nonlocal bytes_before, current
            for number, current in self._numbered_parts:
                yield number, current
                bytes_before += current.size

        with unchanged((file for origin in self._origins for file in origin.files), finished=True) as check:
            for job in self._cut(parts()):
                check()
                if unit == "kB":
                    reached = math.ceil((bytes_before + current.bytes_done()) / _KILOBYTE)
                else:
                    reached = done + (len(job) if isinstance(job, Examples) else 0)
                reached = min(max(reached, done), total or reached)
                yield job, reached - done
                done = reached

    def _cut(self, parts: Iterable[tuple[int, Part]]) -> Iterator[sharding.Job]:
        if self._kept_shards:
            return iter(self._kept_shards)
        options = self._options
        # A limit and a sample go by a question's position in the whole source, which only one reader can know.
        can_share = not (options.limit or options.sample) and all(part.files for part in self._parts)
        if can_share and sum(part.size for part in self._parts) > sharding.SHARD_CHARACTERS:
            return sharding.cut_jobs(parts, options)
        shards = sharding.read_shards(parts, options, sharding.SHARD_CHARACTERS)
        return self._as_fingerprinted(shards, self._shard_digests) if self._shard_digests else shards

    def _as_fingerprinted(self, shards: Iterable[Examples], digests: list[str]) -> Iterator[Examples]:
        for shard, digest in zip_longest(shards, digests):
            if shard is None or _digest(shard) != digest:
                raise DataError(
                    f"{self.name} gave other questions when read again; "
                    "pass data that is not shuffled, and leave it unchanged while it is in use"
                )
            yield shard


def _with_ids(shards: Iterable[Examples]) -> Iterator[Examples]:
    first = 0
    for shard in shards:
        yield replace(shard, ids=sharding.named(shard.ids, first))
        first += len(shard)


def _digest(shard: Examples) -> str:
    texts = shard.contexts, shard.ids, shard.titles, shard.questions, shard.answer_texts
    numbers = shard.context_index, shard.gold, shard.answer_counts, shard.answer_starts
    return fingerprint_of([texts, [column.tolist() for column in numbers], dict(shard.notes), list(shard.textless)])
