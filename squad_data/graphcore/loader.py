"""The functions of Graphcore's SQuAD loader: whole data sets for its script, and conversions of single examples.

Whole data sets are converted at once by `rows.py`. Single examples go through the caller's transformers tokenizer.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from bridge.arguments import check_whole
from bridge.errors import DataError, counted, require
from bridge.tokenizers.definition import load_tokenizer

from ..batching.rows import LABELS
from ..settings import DEFAULT_TOKENIZER
from ..sources import Source, open_source
from ..sources.libraries import load_tfds
from ..sources.synthetic import WORDS_PER_FACT, Synthetic
from .rows import answer_span, dataset_rows, report_losses, row_length
from .standalone import SPLITS, batched

GENERATED_EXAMPLES = 12_000

_GRAPHCORE_TOKENIZER = "bert-base-uncased"

Example = Mapping[str, Any]
TensorLists = dict[str, list[Any]]
Convert = Callable[[Example, Any, "int | None"], tuple[Any, Any]]


def get_squad_data(
    micro_batch_size: int,
    cache_dir: str | os.PathLike[str] | None,
    generated_dataset: bool = False,
    max_seq_length: int | None = None,
) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    """Give `(train, eval, num_train_samples, num_eval_samples, raw_datasets)`, with counts of raw examples as tensors.

        train, evaluation, train_count, eval_count, raw = get_squad_data(8, "tfds", max_seq_length=384)

    Args:
        micro_batch_size: Rows in a batch. `train` is shuffled and repeats for ever; `eval` drops its remainder.
        cache_dir: A tfds data folder. If it lacks SQuAD, tfds downloads it.
        generated_dataset: Whether to use synthetic examples in place of SQuAD.
        max_seq_length: Tokens in a row; None is the 512 of the tokenizer, bert-base-uncased.
    """
    micro_batch_size = check_whole("micro_batch_size", micro_batch_size)
    require("tensorflow", "tf")
    tokenizer = load_tokenizer(_tokenizer_name())
    raw = generated_squad_dataset() if generated_dataset else load_tfds("squad", cache_dir)
    datasets = []
    for split in SPLITS:
        validation = split == "validation"
        columns = dataset_rows(raw[split], tokenizer, max_seq_length, validation)
        if not len(columns):
            questions = counted(columns.questions, "question")
            raise DataError(f"{split}: no answer fits in its row, out of {questions}; raise max_seq_length")
        # Training repeats before it batches, so it leaves no remainder.
        report_losses(split, columns.questions, len(columns), micro_batch_size if validation else 1)
        datasets.append(batched(columns.inputs, columns.labels, micro_batch_size, training=not validation))
    return datasets[0], datasets[1], raw["train"].cardinality(), raw["validation"].cardinality(), raw


def generated_squad_dataset() -> dict[str, Any]:
    """Give `train` and `validation`, each a tf.data set of 12,000 synthetic examples in the shape that tfds gives.

    example = next(iter(generated_squad_dataset()["train"]))
    """
    tf = require("tensorflow", "tf")
    datasets = {}
    for split in SPLITS:
        shards = list(generated_source(split).shards())
        columns = {
            "id": list(map(str, range(GENERATED_EXAMPLES))),
            "title": [title for shard in shards for title in shard.titles],
            "context": [shard.contexts[index] for shard in shards for index in shard.context_index],
            "question": [question for shard in shards for question in shard.questions],
            "answers": {
                "text": [[text] for shard in shards for text in shard.answer_texts],
                "answer_start": np.concatenate([shard.answer_starts for shard in shards]).astype(np.int32)[:, None],
            },
        }
        datasets[split] = tf.data.Dataset.from_tensor_slices(columns)
    return datasets


def generated_source(split: str) -> Source:
    """Open synthetic examples so short that a row of 32 tokens holds every answer."""
    return open_source(Synthetic(GENERATED_EXAMPLES, SPLITS.index(split), WORDS_PER_FACT, WORDS_PER_FACT))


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
        columns = dataset_rows(dataset, load_tokenizer(tokenizer), max_seq_length, validation)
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


def _tokenizer_name() -> str:
    """A machine without a network may hold the tokenizer under Graphcore's name for it."""
    from huggingface_hub import try_to_load_from_cache

    downloaded = isinstance(try_to_load_from_cache(_GRAPHCORE_TOKENIZER, "tokenizer_config.json"), str)
    return _GRAPHCORE_TOKENIZER if downloaded or os.path.isdir(_GRAPHCORE_TOKENIZER) else DEFAULT_TOKENIZER


def _by_name(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    lists: dict[str, list[Any]] = {}
    for row in rows:
        for name, value in row.items():
            lists.setdefault(name, []).append(value)
    return lists
