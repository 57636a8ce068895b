"""Turn many questions at once into the rows that Graphcore's loader makes one by one.

A question gets one row: context first, cut longest first, and padded. If its answer is cut off it gets none, and is
counted.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.arguments import check_whole
from bridge.errors import DataError, SettingsError, argument, counted, warn
from bridge.ragged import Array, Ragged, offsets_of, ranges
from bridge.stream import Arrays
from bridge.tokenizers.definition import TokenizerDefinition
from bridge.tokenizers.unknown_tokens import UnknownTokens

from ..batching.rows import LABELS
from ..features.pair_template import CONTEXT, QUESTION, PairTemplate
from ..settings import MAX_LENGTH_LIMIT
from ..tokenization import Tokens, tokenize

_OFFSET_SHIFTS = (0, -1, -2)
_EXAMPLES_PER_BLOCK = 4096
_NOWHERE = -1


@dataclass(frozen=True)
class Questions:
    """A block of questions, with each distinct context once."""

    keys: Array
    """Whatever the caller knows each question by."""
    contexts: list[str]
    context_of: Array
    texts: list[str]
    spans: list[tuple[int, int] | None]
    """Each answer's characters; None for an unanswerable question."""


@dataclass(frozen=True)
class ConvertedRows:
    """The rows of the questions whose answer fits, as arrays by name."""

    inputs: Arrays
    labels: Arrays
    keys: Array
    """The key of each row's question."""
    questions: int
    """How many questions there were, including those that got no row."""
    unknown: UnknownTokens

    def __len__(self) -> int:
        return len(self.keys)


def get_correct_alignement(context: str, answer: str, start_idx: int) -> tuple[int, int]:
    """Give the answer's start and exclusive end, or raise a `ValueError`.

        get_correct_alignement("an oak tree", "oak", 4)  # (3, 6)

    Args:
        context: The text that holds the answer.
        answer: The answer's text.
        start_idx: Where the answer starts, or up to two characters later.
    """
    for shift in _OFFSET_SHIFTS:
        start = int(start_idx) + shift
        if start >= 0 and context.startswith(answer, start):
            return start, start + len(answer)
    fault = "has no offset" if start_idx < 0 else f"is not at character {start_idx}, nor one or two before"
    raise DataError(f"the answer {answer[:80]!r} {fault}")


def answer_span(id: str, context: str, texts: Iterable[str], starts: Iterable[int]) -> tuple[int, int] | None:
    """Give the span of the first answer that has a text, or None if no answer has."""
    try:
        spans = (get_correct_alignement(context, t, at) for t, at in zip(texts, starts, strict=True) if t)
        return next(spans, None)
    except DataError as error:
        advice = f"`squad-data audit` writes a repaired copy, if you give it {argument('fix')}"
        raise DataError(f"question {id!r}: {error}; {advice}") from None


def row_length(given: int | None, longest: int | None, special_count: int, name: str = "max_seq_length") -> int:
    length = longest if given is None else given
    if length is None or (given is None and length > MAX_LENGTH_LIMIT):
        raise SettingsError(f"this tokenizer states no maximum length; pass {name}")
    return check_whole(name, length, special_count + 2, MAX_LENGTH_LIMIT)


def dataset_rows(
    dataset: Any, tokenizer: TokenizerDefinition, max_seq_length: int | None, validation: bool
) -> ConvertedRows:
    """Convert a tf.data set of tfds-shaped examples. Validation rows also have `offset_mapping` and `id`."""
    template = PairTemplate.of(tokenizer, "context-first")
    length = row_length(max_seq_length, tokenizer.model_max_length, template.special_count)
    fields = dataset.map(lambda row: (row["id"], row["context"], row["question"], row["answers"]))
    # Padding adds answers without a text, which count for nothing.
    blocks = fields.padded_batch(_EXAMPLES_PER_BLOCK).prefetch(1).as_numpy_iterator()
    parts = [rows_of(_questions(*block), tokenizer, template, length, validation) for block in blocks]
    inputs, labels = _joined([part.inputs for part in parts]), _joined([part.labels for part in parts])
    ids = np.concatenate([np.empty(0, object), *(part.keys for part in parts)])
    questions, unknown = sum(part.questions for part in parts), sum((part.unknown for part in parts), UnknownTokens())
    unknown.warn_if_high("the data set", tokenizer.name)
    return ConvertedRows(inputs, labels | ({"id": ids} if validation else {}), ids, questions, unknown)


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0] if parts else ())}


def _questions(ids: Array, raw_contexts: Array, raw_questions: Array, answers: Arrays) -> Questions:
    numbers: dict[bytes, int] = {}
    context_of = np.array([numbers.setdefault(text, len(numbers)) for text in raw_contexts])
    contexts = list(map(bytes.decode, numbers))
    fields = zip(ids, context_of, answers["text"].tolist(), answers["answer_start"].tolist(), strict=True)
    spans = [
        answer_span(id.decode(), contexts[number], map(bytes.decode, texts), starts)
        for id, number, texts, starts in fields
    ]
    return Questions(ids, contexts, context_of, list(map(bytes.decode, raw_questions)), spans)


def rows_of(
    block: Questions, tokenizer: TokenizerDefinition, template: PairTemplate, length: int, validation: bool
) -> ConvertedRows:
    """Make a row for each question whose answer fits. Validation rows also have `offset_mapping`."""
    texts, context_of, spans = block.contexts, block.context_of, block.spans
    answered = np.array([span is not None for span in spans])
    first_and_last = np.array([span or (0, 1) for span in spans]) - (0, 1)

    contexts, questions = tokenize(tokenizer, texts), tokenize(tokenizer, block.texts)
    context_lengths, question_lengths = _cut_longest_first(
        contexts.lengths[context_of], questions.lengths, length - template.special_count
    )
    inside = _tokens_at(contexts, max(map(len, texts)), context_of, first_and_last)
    kept = np.flatnonzero(~answered | ((inside != _NOWHERE) & (inside < context_lengths[:, None])).all(axis=1))

    # A row is a run of equal values for each part of the template, and one of padding.
    runs = np.ones((len(kept), len(template.parts) + 1), np.int64)
    runs[:, template.parts.index(CONTEXT)] = context_lengths[kept]
    runs[:, template.parts.index(QUESTION)] = question_lengths[kept]
    runs[:, -1] = length - runs[:, :-1].sum(axis=1)

    def spread(*values: int) -> Array:
        return np.repeat(np.tile(np.array(values, np.int32), len(kept)), runs.ravel()).reshape(len(kept), length)

    inputs = {
        "input_ids": spread(*template.parts, template.pad_id),
        "token_type_ids": spread(*template.type_ids, template.pad_type_id),
        "attention_mask": spread(*[1] * len(template.parts), 0),
    }
    if validation:
        inputs["offset_mapping"] = np.zeros((len(kept), length, 2), np.int32)
    for part, tokens, which in ((CONTEXT, contexts, context_of[kept]), (QUESTION, questions, kept)):
        places = inputs["input_ids"] == part
        taken = ranges(tokens.offsets[which], runs[:, template.parts.index(part)])
        inputs["input_ids"][places] = tokens.ids.take(taken)
        if validation:
            inputs["offset_mapping"][places] = tokens.spans.take(taken, axis=0)

    positions = np.where(answered[:, None], inside + template.parts.index(CONTEXT), 0)[kept].astype(np.int32)
    labels = dict(zip(LABELS, np.hsplit(positions, 2), strict=True))
    unknown = UnknownTokens.among(tokenizer, Ragged(contexts.ids, contexts.offsets), context_of)
    unknown += UnknownTokens.among(tokenizer, Ragged(questions.ids, questions.offsets))
    return ConvertedRows(inputs, labels, block.keys[kept], len(spans), unknown)


def _cut_longest_first(first: Array, second: Array, room: int) -> tuple[Array, Array]:
    """The shorter text keeps up to half of the room, and the longer one the rest. In a tie, the second is longer."""
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)


def _tokens_at(tokens: Tokens, longest_text: int, text_of: Array, characters: Array) -> Array:
    """For each character, the first token of its text that covers it, or `_NOWHERE`."""
    bases = offsets_of(np.full(len(tokens.lengths), longest_text + 1))
    starts, ends = (tokens.spans + np.repeat(bases[:-1], tokens.lengths)[:, None]).T
    wanted = characters + bases[text_of, None]
    found = np.searchsorted(np.maximum.accumulate(ends), wanted, "right")
    return np.where(np.append(starts, bases[-1])[found] <= wanted, found - tokens.offsets[text_of, None], _NOWHERE)


def report_losses(name: str, questions: int, rows: int, batch_size: int = 1, *, unlabelled: int = 0) -> None:
    causes = {
        "whose answer is cut off or has a space at one end": questions - rows - unlabelled,
        "with no label": unlabelled,
        "left over after the last full batch": rows % batch_size,
    }
    if lost := sum(causes.values()):
        counts = ", and ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
        others = "`squad-data export` and SquadDataModule give every question a row for prediction"
        warn(f"{name}: left out {lost:,} of {counted(questions, 'question')}: {counts}; {others}")
