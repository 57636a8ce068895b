"""tf.data pipelines over `Rows`. numpy gathers several batches a call, and tf.data hands them out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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

Block = Callable[[int, int], list[Array]]
"""The arrays of a range of steps, each as `(steps, batch_size, …)`."""


def train_dataset(epochs: Epochs, keys: Sequence[Key], count: int | None, start_step: int) -> Any:
    """`(inputs, labels)` from `start_step` on: `count` epochs in one pass, or, without a count, a new one each pass."""
    tf = require("tensorflow", "tf")
    rows, steps, settings = epochs.rows, epochs.steps, epochs.settings
    if count is None and start_step % steps:
        raise SettingsError(f"step {start_step:,} is inside an epoch of {steps:,} steps; to resume there, pass epochs=")
    if count is not None and start_step >= count * steps:
        raise SettingsError(f"{count} epochs end at step {count * steps:,}, so none is left from step {start_step:,}")
    order = lru_cache(maxsize=2)(epochs.order)
    columns = [*(key.column for key in keys), *LABELS]

    def block(first: int, stop: int) -> list[Array]:
        places = [(order(step // steps), step % steps) for step in range(first, stop)]
        numbers = np.stack([batches[step] for (batches, _), step in places])
        length = max(int(lengths[step]) for (_, lengths), step in places)
        return [*_gathered(rows, numbers, columns, length), np.arange(first, stop, dtype=np.int32)]

    shapes = [*_shapes(rows, columns, settings.batch_size, static=not settings.buckets), ()]
    per_block = 1 if settings.buckets else _steps_per_block(rows, settings.batch_size)
    next_start = [start_step]

    def finish_epoch(step: Array) -> Array:
        next_start[0] = int(step) + 1
        return step

    def one_pass(_: Any) -> Any:
        first = tf.ensure_shape(tf.numpy_function(lambda: np.int64(next_start[0]), [], tf.int64), ())
        return _steps(tf, block, shapes, first, first + steps, per_block)

    def element(*arrays: Any) -> Any:
        # A pass counts once its last batch is handed out, so that a peek at the data does not move the epoch on.
        if count is None:
            step = arrays[-1]
            tf.cond(step % steps == steps - 1, lambda: tf.numpy_function(finish_epoch, [step], tf.int32), lambda: step)
        return _structured(tf, keys, arrays[:-1])

    if count is None:
        dataset, total = tf.data.Dataset.range(1).flat_map(_as_is(tf, one_pass)), steps
    else:
        dataset, total = _steps(tf, block, shapes, start_step, count * steps, per_block), count * steps - start_step
    dataset = _finished(tf, dataset, element, total, already_sharded=settings.num_shards > 1)
    # The bridge can leave out filler only at the very end; that of earlier epochs keeps its label of -1.
    filler = int(np.count_nonzero(order(start_step // steps)[0] == FILLER))
    return remember_rows(dataset, total * settings.batch_size - filler)


def predict_dataset(rows: Rows, keys: Sequence[Key], batch_size: int) -> Any:
    """The inputs of every row, in order."""
    tf = require("tensorflow", "tf")
    numbers, columns = _in_batches(len(rows), batch_size), [key.column for key in keys]

    def block(first: int, stop: int) -> list[Array]:
        return _gathered(rows, numbers[first:stop], columns)

    dataset = _steps(tf, block, _shapes(rows, columns, batch_size), 0, len(numbers), _steps_per_block(rows, batch_size))
    dataset = _finished(tf, dataset, lambda *arrays: _structured(tf, keys, arrays)[0], len(numbers))
    return remember_rows(dataset, len(rows))


def validation_dataset(rows: Rows, keys: Sequence[Key], batch_size: int) -> Any:
    """`(inputs, labels, weights)` for every row, weighted so that Keras reports the mean over labelled windows."""
    tf = require("tensorflow", "tf")
    numbers, columns = _in_batches(len(rows), batch_size), [*(key.column for key in keys), *LABELS]
    labelled = int(np.count_nonzero(rows.features.has_label(np.arange(len(rows.features)))))
    if not labelled:
        raise DataError("the validation data has no usable answers; use predict_dataset() and answers() for it")

    def block(first: int, stop: int) -> list[Array]:
        *inputs, starts, ends = _gathered(rows, numbers[first:stop], columns)
        has_label = starts != NO_LABEL
        if rows.slots:
            # The packed loss is a mean over its batch's windows, so a batch weighs as many as it holds.
            weights = np.repeat(has_label.sum(axis=(1, 2))[:, None] * len(numbers) / labelled, batch_size, axis=1)
        else:
            # A label of -1 would crash the stock losses; a weight of 0 makes any valid one harmless.
            weights, starts, ends = has_label * (numbers.size / labelled), starts * has_label, ends * has_label
        return [*inputs, starts, ends, weights.astype(np.float32).view(np.int32)]

    def element(*arrays: Any) -> Any:
        return *_structured(tf, keys, arrays[:-1]), tf.bitcast(arrays[-1], tf.float32)

    shapes = [*_shapes(rows, columns, batch_size), (batch_size,)]
    dataset = _steps(tf, block, shapes, 0, len(numbers), _steps_per_block(rows, batch_size))
    return remember_rows(_finished(tf, dataset, element, len(numbers)), len(rows))


def _in_batches(count: int, batch_size: int) -> Array:
    return np.pad(np.arange(count), (0, -count % batch_size), constant_values=FILLER).reshape(-1, batch_size)


def _steps_per_block(rows: Rows, batch_size: int) -> int:
    return max(_TOKENS_PER_BLOCK // (batch_size * rows.length), 1)


def _gathered(rows: Rows, numbers: Array, columns: Sequence[str], length: int | None = None) -> list[Array]:
    arrays = rows.gather(numbers.ravel(), columns, length)
    return [arrays[column].reshape(*numbers.shape, *arrays[column].shape[1:]) for column in columns]


def _shapes(rows: Rows, columns: Sequence[str], batch_size: int, static: bool = True) -> list[tuple[int | None, ...]]:
    return [(batch_size, *(side if static else None for side in column.shape)) for column in rows.spec(columns)]


def _as_is(tf: Any, function: Callable[..., Any]) -> Any:
    """Autograph has nothing to convert here, and takes a good part of a second to find that out."""
    return tf.autograph.experimental.do_not_convert(function)


def _steps(tf: Any, block: Block, shapes: Sequence[tuple[int | None, ...]], first: Any, stop: Any, size: int) -> Any:
    """One element a step: a tuple of int32 tensors of these shapes."""

    def load(start: Any) -> Any:
        bounds = [start, tf.minimum(start + size, tf.cast(stop, tf.int64))]
        arrays = tf.numpy_function(lambda low, high: block(int(low), int(high)), bounds, [tf.int32] * len(shapes))
        return tuple(tf.ensure_shape(array, (None, *shape)) for array, shape in zip(arrays, shapes, strict=True))

    return tf.data.Dataset.range(first, stop, size).map(_as_is(tf, load)).prefetch(2).unbatch()


def _structured(tf: Any, keys: Sequence[Key], arrays: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    inputs = {key.name: tf.cast(array, key.dtype) for key, array in zip(keys, arrays, strict=False)}
    return inputs, dict(zip(LABELS, arrays[len(keys) :], strict=False))


def _finished(tf: Any, dataset: Any, element: Callable[..., Any], count: int, already_sharded: bool = False) -> Any:
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if already_sharded else policies.DATA
    # Reading ahead of the last step would count an epoch that nobody has seen.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_warm_start = False
    counted = dataset.apply(tf.data.experimental.assert_cardinality(count))
    return counted.map(_as_is(tf, element)).with_options(options)
