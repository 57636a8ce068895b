"""A repaired copy: standard SQuAD JSON in which every answer's text is the context's slice at its offset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from bridge.errors import DataError
from bridge.ragged import owners

from ..alignment import Reason, align
from ..examples import Examples, unique_ids
from ..sources import Source
from ..sources.squad_writer import write_squad


@dataclass(frozen=True)
class Fixed:
    questions: int
    renamed_ids: int
    answers_dropped: int
    """Blank or unplaced."""
    left_out: list[str]
    """The id of every question with no placeable answer."""


def write_fixed(source: Source, path: Path) -> Fixed:
    # A new id must differ from all later ones, so the ids are gathered first.
    ids: list[str] = []
    left_out: list[str] = []
    dropped = 0
    for examples in source.shown_shards("Repairing"):
        alignment = align(examples)
        dropped += int(np.count_nonzero(alignment.starts < 0))
        for key, outcome in zip(examples.ids, alignment.outcomes.tolist(), strict=True):
            (left_out if outcome == Reason.UNPLACED else ids).append(key)
    if not ids:
        raise DataError(f"no answer in {source.name} is in its context, so {path} is not written; check the columns")
    unique = unique_ids(ids)
    remaining = iter(unique)
    write_squad((_repaired(examples, remaining) for examples in source.shown_shards("Writing")), path)
    return Fixed(len(ids), sum(old != new for old, new in zip(ids, unique, strict=True)), dropped, left_out)


def _repaired(examples: Examples, ids: Iterator[str]) -> Examples:
    alignment = align(examples)
    kept, placed = np.flatnonzero(alignment.outcomes != Reason.UNPLACED), alignment.starts >= 0
    questions = owners(examples.answer_counts)[placed]
    spans = np.column_stack([examples.context_index[questions], alignment.starts[placed], alignment.ends[placed]])
    used, context_index = np.unique(examples.context_index[kept], return_inverse=True)
    return replace(
        examples,
        contexts=[examples.contexts[home] for home in used],
        ids=list(islice(ids, len(kept))),
        titles=[examples.titles[question] for question in kept],
        questions=[examples.questions[question] for question in kept],
        context_index=context_index,
        gold=examples.gold[kept],
        answer_counts=np.bincount(questions, minlength=len(examples))[kept],
        answer_texts=[examples.contexts[home][start:end] for home, start, end in spans.tolist()],
        answer_starts=alignment.starts[placed],
    )
