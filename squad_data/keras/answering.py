"""Questions and contexts to answers, all in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bridge.errors import DataError, counted, warn
from bridge.stream import Arrays

from ..alignment import align
from ..batching.rows import Rows
from ..evaluation import ScoreOptions
from ..evaluation.decoding import LogitBlock
from ..evaluation.model_outputs import usable
from ..evaluation.scoring import Answer, Predictions
from ..features.build import featurize, template_for, tokenize_examples
from ..features.preprocessing import Preprocessing
from ..features.windows import with_room
from ..settings import as_default
from ..sources import open_source

Texts = str | Sequence[str]


class Forward:
    """A model's forward pass, traced once for all shapes. `predict` traces each anew, and an eager call is slow."""

    def __init__(self) -> None:
        self._weights: list[int] = []
        self._traced: Callable[[Arrays], Any]

    def __call__(self, model: Any, inputs: Arrays) -> Any:
        if keras.backend.backend() != "tensorflow":
            return model(inputs)
        # LoRA and quantizing give a model other weights, which an earlier trace would not read.
        if self._weights != (weights := list(map(id, model.weights))):
            specs = dict.fromkeys(inputs, tf.TensorSpec((None, None), tf.int32))
            self._traced = tf.function(lambda rows: model(rows), autograph=False).get_concrete_function(specs)
            self._weights = weights
        return self._traced(tf.nest.map_structure(tf.constant, inputs))


def paired(question: Texts, context: Texts) -> list[tuple[str, str]]:
    """Pair two lists of one length, or one text with each of a list."""
    questions, contexts = _texts("question", question), _texts("context", context)
    if isinstance(question, str):
        questions *= len(contexts)
    elif isinstance(context, str):
        contexts *= len(questions)
    if len(questions) != len(contexts):
        raise DataError(
            f"got {counted(len(questions), 'question')} and {counted(len(contexts), 'context')}; "
            "give lists of one length, or one text for all"
        )
    return list(zip(questions, contexts, strict=True))


def answers_of(
    model: Any,
    forward: Forward,
    preprocessing: Preprocessing,
    pairs: Sequence[tuple[str, str]],
    *,
    batch_size: int,
    max_answer_length: int,
    n_best: int,
    null_threshold: float | None,
) -> list[Answer]:
    """One answer a pair, whose id is its place in the list."""
    tokenizer, settings = preprocessing.tokenizer, preprocessing.settings
    template = template_for(tokenizer, settings)
    # The stride fitted the model's training data, and may have to shrink for longer questions.
    settings = replace(settings, stride=as_default(settings.stride))
    records = [{"id": str(number), "question": pair[0], "context": pair[1]} for number, pair in enumerate(pairs)]
    options = ScoreOptions(max_answer_length, null_threshold, n_best=n_best)
    answers: list[Answer] = []
    cut = 0
    for examples in open_source(records).shards() if records else ():
        tokens = tokenize_examples(examples, tokenizer)
        features = with_room(partial(featurize, examples, align(examples), tokens, template=template), settings)
        cut += features.account.questions_cut
        rows = Rows.of(features, windows_per_row=1 if model.packed else None)
        answers += Predictions.of(rows, _logits(model, forward, rows, batch_size), options).answers()
    if cut:
        warn(f"questions cut to the model's {settings.max_question_length} tokens: {cut:,}")
    return answers


def _texts(name: str, values: Any) -> list[str]:
    texts = list(values) if np.iterable(values) and not isinstance(values, str | bytes | dict) else [values]
    for text in texts:
        if not isinstance(text, str):
            raise DataError(f"a {name} must be text, not {type(text).__name__}")
    return texts


def _logits(model: Any, forward: Forward, rows: Rows, batch_size: int) -> Iterator[LogitBlock]:
    """Rows of like length share a batch, which is padded only to its longest."""
    lengths = rows.placement(np.arange(len(rows))).length
    order = np.argsort(lengths, kind="stable")
    for first in range(0, len(order), batch_size):
        numbers = order[first : first + batch_size]
        outputs = forward(model, rows.gather(numbers, list(model.input), int(lengths[numbers].max())))
        start, end = map(keras.ops.convert_to_numpy, outputs)
        yield numbers, usable(start, "the start logits", first), usable(end, "the end logits", first)
