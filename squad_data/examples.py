"""Questions as columns, with each distinct context stored once.

Rows are keyed by position: ids may repeat. Texts are exactly as the source had them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from bridge.ragged import Array, offsets_of

NO_OFFSET = -1
GUESSED_SPELLING = -9999
"""The offset of an answer that was stored as a number, and whose text is one of several that its context has for it."""


class Gold(IntEnum):
    """What the source says about a question's answer."""

    UNLABELLED = 0
    ANSWERABLE = 1
    UNANSWERABLE = 2


class Question(msgspec.Struct, gc=False):
    """One question on its way from a record to a shard. Millions are made, so the garbage collector leaves them out."""

    id: str
    """Empty where the source has none."""
    title: str
    context: str
    text: str
    gold: int
    answer_texts: Sequence[str] = ()
    answer_starts: Sequence[int] = ()
    textless: Sequence[int] = ()
    """Which of its answers came as a span with no text."""
    part: int = 0
    rows: Sequence[Mapping[str, Any]] = ()
    """The source's own rows that it was read from, where the reader was asked to keep them."""


@dataclass(frozen=True, eq=False)
class Examples:
    """One shard of a source: a run of questions in file order. Every context has at least one question."""

    # One entry a distinct context, in order of first use
    contexts: list[str]

    # One entry a question
    ids: list[str]
    titles: list[str]
    questions: list[str]
    context_index: Array
    gold: Array
    """int8 `Gold` values. Only answerable questions have answers, and theirs may all be blank."""
    answer_counts: Array
    parts: Array
    """The number of the source's file that each came from."""

    # One entry an answer, in question order
    answer_texts: list[str]
    answer_starts: Array
    """int64, as the source gave them; `NO_OFFSET` where it gave none, or else `GUESSED_SPELLING`."""

    notes: Mapping[str, int] = field(default_factory=dict)
    """What reading skipped or made up here, by its code in `notes.NOTES`. The source has the totals."""
    textless: Sequence[int] = ()
    """The indices of the answers that came as a span with no text. Reading has converted their offsets to characters
    and cut their texts from the context, so that a text standing at its offset proves nothing."""
    rows: Sequence[Sequence[Mapping[str, Any]]] = ()
    """Each question's own rows, in a shard from `Source.shards_with_rows`. An annotation tool may give it several."""

    @classmethod
    def of(cls, rows: Sequence[Question], contexts: list[str], context_index: Sequence[int]) -> Examples:
        texts = [row.answer_texts for row in rows]
        counts = np.fromiter(map(len, texts), np.int64, len(rows))
        firsts = offsets_of(counts).tolist()
        return cls(
            contexts=contexts,
            ids=[row.id for row in rows],
            titles=[row.title for row in rows],
            questions=[row.text for row in rows],
            context_index=np.array(context_index, np.int64),
            gold=np.array([row.gold for row in rows], np.int8),
            answer_counts=counts,
            parts=np.array([row.part for row in rows], np.int64),
            answer_texts=list(chain.from_iterable(texts)),
            answer_starts=np.fromiter(chain.from_iterable([row.answer_starts for row in rows]), np.int64),
            textless=[first + own for row, first in zip(rows, firsts, strict=False) for own in row.textless],
            rows=[row.rows for row in rows] if rows and rows[0].rows else (),
        )

    def __len__(self) -> int:
        return len(self.questions)

    @cached_property
    def answer_offsets(self) -> Array:
        """Question `q` has the answers from `answer_offsets[q]` up to `answer_offsets[q + 1]`."""
        return offsets_of(self.answer_counts)


def unique_ids(ids: Sequence[str]) -> list[str]:
    """For files keyed by id: a repeated id gets `#2`, `#3`, … and every other stays as it is."""
    taken, uses, unique = set(ids), dict.fromkeys(ids, 0), []
    for original in ids:
        uses[original] += 1
        key = original
        while uses[original] > 1 and (key := f"{original}#{uses[original]}") in taken:
            uses[original] += 1
        taken.add(key)
        unique.append(key)
    return unique
