"""tf.data pipelines over `Rows`. numpy gathers several batches a call, and tf.data hands them out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bridge.adapters.tensorflow import remember_rows
from bridge.errors import DataError, SettingsError, require
from bridge.ragged import Array

from .epochs import Epochs
from .features.columns import NO_LABEL
from .model_keys import Key
from .rows import FILLER, LABELS, Rows

_TOKENS_PER_BLOCK = 1 << 18


@dataclass(frozen=True)
class _Steps:
    """A run of steps, each with `inputs` and then `parts - 1` of labels and weights."""

    rows: Rows
    keys: Sequence[Key]
    batch_size: int
    parts: int
    block: Callable[[int, int], list[Array]]
    """The arrays of a range of steps, each as `(steps, batch_size, …)`."""
    static: bool = True

    def dataset(self, first: Any, stop: Any) -> Any:
        tf = require("tensorflow", "tf")
        columns = self.rows.spec(_columns(self.keys, labelled=self.parts > 1))
        shapes = [column.shape if self.static else (None,) * len(column.shape) for column in columns]
        dtypes = [tf.int32] * len(columns)
        if self.parts == 3:
            shapes, dtypes = [*shapes, ()], [*dtypes, tf.float32]
        size = max(_TOKENS_PER_BLOCK // (self.batch_size * self.rows.length), 1) if self.static else 1

        def load(start: Any) -> Any:
            bounds = [start, tf.minimum(start + size, tf.cast(stop, tf.int64))]
            loaded = tf.numpy_function(lambda low, high: self.block(int(low), int(high)), bounds, dtypes)
            arrays = (
                tf.ensure_shape(each, (None, self.batch_size, *shape))
                for each, shape in zip(loaded, shapes, strict=True)
            )
            inputs = {key.name: tf.cast(next(arrays), key.dtype) for key in self.keys}
            return inputs if self.parts == 1 else (inputs, {name: next(arrays) for name in LABELS}, *arrays)

        return tf.data.Dataset.range(first, stop, size).map(_as_is(tf, load)).unbatch().prefetch(2 * size)


def train_dataset(epochs: Epochs, keys: Sequence[Key], count: int | None, start_step: int) -> Any:
    """`(inputs, labels)` from `start_step` on: `count` epochs in one pass, or, without a count, a new one each pass."""
    rows, steps, settings = epochs.rows, epochs.steps, epochs.settings
    if count is None and start_step % steps:
        raise SettingsError(f"step {start_step:,} is inside an epoch of {steps:,} steps; to resume there, pass epochs=")
    if count is not None and start_step >= count * steps:
        raise SettingsError(f"{count} epochs end at step {count * steps:,}, so none is left from step {start_step:,}")
    order = lru_cache(maxsize=2)(epochs.order)

    def block(first: int, stop: int) -> list[Array]:
        places = [(order(step // steps), step % steps) for step in range(first, stop)]
        numbers = np.stack([batches[step] for (batches, _), step in places])
        length = max(int(lengths[step]) for (_, lengths), step in places)
        return _gathered(rows, numbers, _columns(keys, labelled=True), length)

    source = _Steps(rows, keys, settings.batch_size, 2, block, static=not settings.buckets)
    total = steps if count is None else count * steps - start_step
    dataset = _epoch_a_pass(source, start_step, steps) if count is None else source.dataset(start_step, count * steps)
    # The bridge can leave out filler only at the very end; that of earlier epochs keeps its label of -1.
    filler = int(np.count_nonzero(order(start_step // steps)[0] == FILLER))
    return _finished(dataset, total, total * settings.batch_size - filler, already_sharded=settings.num_shards > 1)


def predict_dataset(rows: Rows, keys: Sequence[Key], batch_size: int) -> Any:
    """The inputs of every row, in order."""
    numbers = _in_batches(len(rows), batch_size)

    def block(first: int, stop: int) -> list[Array]:
        return _gathered(rows, numbers[first:stop], _columns(keys, labelled=False))

    return _finished(_Steps(rows, keys, batch_size, 1, block).dataset(0, len(numbers)), len(numbers), len(rows))


def validation_dataset(rows: Rows, keys: Sequence[Key], batch_size: int) -> Any:
    """`(inputs, labels, weights)` for every row, weighted so that Keras reports the mean over labelled windows."""
    numbers = _in_batches(len(rows), batch_size)
    labelled = int(np.count_nonzero(rows.features.has_label(np.arange(len(rows.features)))))
    if not labelled:
        raise DataError("the validation data has no usable answers; use predict_dataset() and answers() for it")

    def block(first: int, stop: int) -> list[Array]:
        *inputs, starts, ends = _gathered(rows, numbers[first:stop], _columns(keys, labelled=True))
        has_label = starts != NO_LABEL
        if rows.slots:
            # The packed loss is a mean over its batch's windows, so a batch weighs as many as it holds.
            weights = np.repeat(has_label.sum(axis=(1, 2))[:, None] * len(numbers) / labelled, batch_size, axis=1)
        else:
            # A label of -1 would crash the stock losses; a weight of 0 makes any valid one harmless.
            weights, starts, ends = has_label * (numbers.size / labelled), starts * has_label, ends * has_label
        return [*inputs, starts, ends, weights.astype(np.float32)]

    return _finished(_Steps(rows, keys, batch_size, 3, block).dataset(0, len(numbers)), len(numbers), len(rows))


def _epoch_a_pass(source: _Steps, start_step: int, steps: int) -> Any:
    """A pass counts once its last batch is handed out, so that a peek at the data does not move the epoch on."""
    tf = require("tensorflow", "tf")
    next_start = np.int64(start_step)

    def finish(stop: np.int64) -> np.int64:
        nonlocal next_start
        next_start = np.int64(stop)
        return next_start

    def one_pass(_: Any) -> Any:
        first = tf.ensure_shape(tf.numpy_function(lambda: next_start, [], tf.int64), ())
        stop = first + steps

        def hand_out_last(*element: Any) -> Any:
            tf.numpy_function(finish, [stop], tf.int64)
            return element

        last = source.dataset(stop - 1, stop).map(_as_is(tf, hand_out_last))
        return source.dataset(first, stop - 1).concatenate(last)

    return tf.data.Dataset.range(1).flat_map(_as_is(tf, one_pass))


def _columns(keys: Sequence[Key], labelled: bool) -> list[str]:
    return [*(key.column for key in keys), *(LABELS if labelled else ())]


def _in_batches(count: int, batch_size: int) -> Array:
    return np.pad(np.arange(count), (0, -count % batch_size), constant_values=FILLER).reshape(-1, batch_size)


def _gathered(rows: Rows, numbers: Array, columns: Sequence[str], length: int | None = None) -> list[Array]:
    arrays = rows.gather(numbers.ravel(), columns, length)
    return [arrays[column].reshape(*numbers.shape, *arrays[column].shape[1:]) for column in columns]


def _as_is(tf: Any, function: Callable[..., Any]) -> Any:
    """Autograph has nothing to convert here, and takes a good part of a second to find that out."""
    return tf.autograph.experimental.do_not_convert(function)


def _finished(dataset: Any, steps: int, real_rows: int, already_sharded: bool = False) -> Any:
    tf = require("tensorflow", "tf")
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if already_sharded else policies.DATA
    # Reading ahead of the last step would count an epoch that nobody has seen.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_warm_start = False
    return remember_rows(dataset.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options), real_rows)
