"""Examples to features with the caller's own transformers tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bridge.errors import require
from bridge.models.tokenizer_files import load_tokenizer

from ..batching.rows import LABELS
from .rows import answer_span, columns_of, report_losses, row_length

Example = Mapping[str, Any]
TensorLists = dict[str, list[Any]]
Convert = Callable[[Example, Any, "int | None"], tuple[Any, Any]]


def get_encodings_and_start_end_positions_from_example(
    example: Example, tokenizer: Any, max_seq_length: int | None, return_offsets_mapping: bool = False
) -> tuple[Any, list[int], list[int]] | tuple[None, None, None]:
    """Give `(encodings, [start], [end])` for one row, context first, or three Nones where the answer is cut off.

        encodings, start, end = get_encodings_and_start_end_positions_from_example(example, tokenizer, 384)

    Args:
        example: One example in the shape that tfds gives. An unanswerable one gets position 0.
        tokenizer: A fast transformers tokenizer.
        max_seq_length: Tokens in the row; None is the tokenizer's maximum.
        return_offsets_mapping: Whether the encodings include each token's characters.
    """
    context, question = (example[name].numpy().decode() for name in ("context", "question"))
    length = row_length(max_seq_length, tokenizer.model_max_length, tokenizer.num_special_tokens_to_add(pair=True))
    # As a batch of one, since transformers takes an empty question for no question otherwise.
    settings = {"truncation": "longest_first", "padding": "max_length", "max_length": length}
    batch = tokenizer([context], [question], return_offsets_mapping=return_offsets_mapping, **settings)
    encodings = type(batch)({name: rows[0] for name, rows in batch.items()}, batch.encodings, n_sequences=2)
    texts, starts = (example["answers"][name].numpy() for name in ("text", "answer_start"))
    id = example["id"].numpy().decode() if "id" in example else question
    span = answer_span(id, context, map(bytes.decode, texts), starts)
    start, end = (0, 0) if span is None else (encodings.char_to_token(0, at) for at in (span[0], span[1] - 1))
    return (None, None, None) if start is None or end is None else (encodings, [start], [end])


def convert_train_example_to_tf_features(
    example: Example, tokenizer: Any, max_seq_length: int | None
) -> tuple[Any, dict[str, Any]]:
    """Give one row's encodings, and its labels `start_positions` and `end_positions`.

        inputs, labels = convert_train_example_to_tf_features(example, tokenizer, 384)

    The arguments are those of `get_encodings_and_start_end_positions_from_example`.
    """
    encodings, *positions = get_encodings_and_start_end_positions_from_example(example, tokenizer, max_seq_length)
    return encodings, dict(zip(LABELS, positions, strict=True))


def convert_validation_example_to_tf_features(
    example: Example, tokenizer: Any, max_seq_length: int | None
) -> tuple[Any, dict[str, Any]]:
    """Give one row's encodings with `offset_mapping`, and its labels with `id`.

        inputs, labels = convert_validation_example_to_tf_features(example, tokenizer, 384)

    The arguments are those of `get_encodings_and_start_end_positions_from_example`.
    """
    encodings, *positions = get_encodings_and_start_end_positions_from_example(example, tokenizer, max_seq_length, True)
    return encodings, {**dict(zip(LABELS, positions, strict=True)), "id": example["id"].numpy().decode()}


def convert_to_features(
    dataset: Iterable[Example], tokenizer: Any, max_seq_length: int | None, convert_example_func: Convert
) -> tuple[TensorLists, TensorLists]:
    """Give inputs and labels, each a dict of lists with a tensor an example. Cut-off examples are skipped and counted.

        inputs, labels = convert_to_features(raw["train"], tokenizer, 384, convert_train_example_to_tf_features)

    Args:
        dataset: Examples in the shape that tfds gives.
        tokenizer: A fast transformers tokenizer.
        max_seq_length: Tokens in a row; None is the tokenizer's maximum.
        convert_example_func: With one of this module's two, a tf.data set is converted all at once. A function of your
            own is called on each example.
    """
    tf = require("tensorflow", "tf")
    validation = convert_example_func is convert_validation_example_to_tf_features
    is_ours = validation or convert_example_func is convert_train_example_to_tf_features
    usual_sides = is_ours and tokenizer.padding_side == tokenizer.truncation_side == "right"
    if usual_sides and isinstance(dataset, tf.data.Dataset) and "id" in dataset.element_spec:
        columns = columns_of(dataset, load_tokenizer(tokenizer), max_seq_length, validation)
        wanted = {"input_ids", "offset_mapping", *tokenizer.model_input_names}
        inputs: dict[str, Any] = {name: rows for name, rows in columns.inputs.items() if name in wanted}
        labels: dict[str, Any] = columns.labels
        questions, rows = columns.questions, len(columns)
    else:
        converted = [convert_example_func(example, tokenizer, max_seq_length) for example in dataset]
        kept = [pair for pair in converted if pair[0] is not None and pair[1] is not None]
        inputs, labels = (_by_name(pair[side] for pair in kept) for side in (0, 1))
        questions, rows = len(converted), len(kept)
    report_losses("the data set", questions, rows)

    def tensors(lists: Mapping[str, Any]) -> TensorLists:
        return {name: list(map(tf.constant, values)) for name, values in lists.items() if len(values)}

    return tensors(inputs), tensors(labels)


def _by_name(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    lists: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items():
            lists.setdefault(name, []).append(value)
    return lists
