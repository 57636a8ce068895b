"""The training and evaluation data sets that Graphcore's script asks for."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from bridge.arguments import check_whole
from bridge.errors import DataError, counted, require
from bridge.models.tokenizer_files import load_tokenizer

from ..settings import DEFAULT_TOKENIZER
from ..sources import Source, open_source
from ..sources.libraries import load_tfds
from ..sources.synthetic import WORDS_PER_FACT, Synthetic
from .rows import columns_of, report_losses
from .standalone import SPLITS, batched

GENERATED_EXAMPLES = 12_000

_GRAPHCORE_TOKENIZER = "bert-base-uncased"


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
        columns = columns_of(raw[split], tokenizer, max_seq_length, validation)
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


def _tokenizer_name() -> str:
    """A machine without a network may hold the tokenizer under Graphcore's name for it."""
    from huggingface_hub import try_to_load_from_cache

    downloaded = isinstance(try_to_load_from_cache(_GRAPHCORE_TOKENIZER, "tokenizer_config.json"), str)
    return _GRAPHCORE_TOKENIZER if downloaded or os.path.isdir(_GRAPHCORE_TOKENIZER) else DEFAULT_TOKENIZER
