"""Questions as records for the `squad` template of `pack`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from bridge.errors import warn
from bridge.recipes.rendering import NO_ANSWER

from ..examples import Gold
from ..settings import ReadOptions
from . import has_splits, open_source


def question_records(sources: list[Any], split: str | None, **options: Any) -> Iterator[dict[str, Any]]:
    """Each question with its first answer that is not blank. `options` are those of `ReadOptions`.

    A question without a label gets a blank answer, so that it is dropped and counted, not taught as unanswerable.
    """
    split = split or ("train" if all(map(has_splits, sources)) else None)
    source = open_source(sources, ReadOptions(split, **options))
    for shard in source.shards():
        bounds = shard.answer_offsets.tolist()
        for at, (context, gold) in enumerate(zip(shard.context_index.tolist(), shard.gold.tolist(), strict=True)):
            answer = next(filter(None, map(str.strip, shard.answer_texts[bounds[at] : bounds[at + 1]])), "")
            answer = NO_ANSWER if gold == Gold.UNANSWERABLE else answer
            yield {"context": shard.contexts[context], "question": shard.questions[at], "answer": answer}
    del source.note_counts["up_to_limit"]  # `pack` reports its own limit.
    for note, count in source.notes.items():
        warn(f"{source.name}: {note}: {count:,}")
