"""The `squad` template of `pack`, which teaches a language model to answer a question from its context."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from bridge.errors import warn
from bridge.recipes.rendering import Record, Rendered, Template, prompt_and_response, text_of

from ..examples import Gold
from ..normalization import NO_ANSWER_WORD
from ..settings import ReadOptions
from . import has_splits, open_source

_TASK = f'Answer the question with a passage from the context, or with "{NO_ANSWER_WORD}" if it holds no answer.'


def squad_template(**options: Any) -> Template:
    """Make the template. `options` are those of `ReadOptions` that `pack` does not pass itself."""
    reader = partial(_question_records, **options)
    return Template("squad", "SquadInstructDataHandler", _render, ("context", "question", "answer"), reader=reader)


def _render(record: Record, _tokenizer: object) -> Rendered:
    prompt = f"{_TASK}\n\nContext: {text_of(record, 'context')}\n\nQuestion: {text_of(record, 'question')}"
    return prompt_and_response(f"{prompt}\n\nAnswer: ", text_of(record, "answer"))


def _question_records(sources: list[Any], split: str | None, **options: Any) -> Iterator[dict[str, Any]]:
    """Give each question with its first answer that is not blank.

    A question without a label gets a blank answer, so that it is dropped and counted, not taught as unanswerable.
    """
    split = split or ("train" if all(map(has_splits, sources)) else None)
    source = open_source(sources, ReadOptions(split, **options))
    for shard in source.shards():
        bounds = shard.answer_offsets.tolist()
        for at, (context, gold) in enumerate(zip(shard.context_index.tolist(), shard.gold.tolist(), strict=True)):
            answer = next(filter(None, map(str.strip, shard.answer_texts[bounds[at] : bounds[at + 1]])), "")
            answer = NO_ANSWER_WORD if gold == Gold.UNANSWERABLE else answer
            yield {"context": shard.contexts[context], "question": shard.questions[at], "answer": answer}
    del source.note_counts["up_to_limit"], source.note_counts["made_up_ids"]  # `pack` has its own limit, and no ids.
    for note, count in source.notes.items():
        warn(f"{source.name}: {note}: {count:,}")
