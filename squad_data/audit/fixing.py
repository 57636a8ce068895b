"""A repaired copy: standard SQuAD JSON in which every answer's text is the context's slice at its offset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path

import numpy as np

from bridge.errors import DataError
from bridge.ragged import Array, owners

from ..alignment import Alignment, Reason, align
from ..examples import Examples, unique_ids
from ..settings import AlignmentMode
from ..sources import Source
from ..sources.splitting import subset
from ..sources.squad_writer import write_squad


@dataclass(frozen=True)
class Fixed:
    """What went into a repaired copy, and what did not."""

    questions: int
    renamed_ids: int
    answers_dropped: int
    """How many answers were blank, unplaced, or guesses that were not wanted."""
    left_out: list[str]
    """The id of every question with no placeable answer."""


def write_fixed(source: Source, path: Path, mode: AlignmentMode = "repair") -> Fixed:
    """Write the repaired copy. In the mode "confident" it has no guess, which would look like a right answer there."""
    # A new id must differ from all later ones, so the ids are gathered first.
    ids: list[str] = []
    left_out: list[str] = []
    dropped = 0
    for examples in source.shown_shards("Repairing"):
        alignment, kept = _kept(examples, mode)
        dropped += int(np.count_nonzero(~alignment.usable))
        ids += compress(examples.ids, kept)
        left_out += compress(examples.ids, ~kept)
    if not ids:
        raise DataError(f"no answer in {source.name} is in its context, so {path} is not written; check the columns")
    unique = unique_ids(ids)
    remaining = iter(unique)
    write_squad(
        (_repaired(examples, mode, remaining) for examples in source.shown_shards("Writing")), path, gather=True
    )
    return Fixed(len(ids), sum(old != new for old, new in zip(ids, unique, strict=True)), dropped, left_out)


def _kept(examples: Examples, mode: AlignmentMode) -> tuple[Alignment, Array]:
    """Give the alignment, and whether each question goes into the copy."""
    alignment = align(examples, confident=mode == "confident")
    return alignment, (alignment.chosen >= 0) | (alignment.outcomes == Reason.NO_ANSWER)


def _repaired(examples: Examples, mode: AlignmentMode, ids: Iterator[str]) -> Examples:
    alignment, kept = _kept(examples, mode)
    placed = alignment.usable
    questions = owners(examples.answer_counts)[placed]
    spans = np.column_stack([examples.context_index[questions], alignment.starts[placed], alignment.ends[placed]])
    repaired = replace(
        examples,
        answer_counts=np.bincount(questions, minlength=len(examples)),
        answer_texts=[examples.contexts[context][start:end] for context, start, end in spans.tolist()],
        answer_starts=alignment.starts[placed],
        textless=(),
    )
    return replace(subset(repaired, kept, {}), ids=list(islice(ids, int(kept.sum()))))
