"""tf.data pipelines over `Rows`. numpy gathers a block of several batches a call, and tf.data hands them out.

A thread gathers the next block while the model works on this one. tf.data's own prefetch cannot do that job: it logs a
warning for each batch that waits long, and by reading an epoch's last step early it would count that epoch as done.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from bridge.adapters.tensorflow import remember_rows
from bridge.errors import DataError, SettingsError, counted, require, warn
from bridge.ragged import Array
from bridge.stream import Arrays

from ..features.columns import NO_LABEL
from .epochs import Epochs, cut_steps
from .model_keys import Key
from .rows import FILLER, LABELS, Rows

_TOKENS_PER_BLOCK = 1 << 20
_PAUSE_SECONDS_PER_STEP, _LONGEST_PAUSE_SECONDS = 0.00005, 0.002
_MAX_PEEKED_STEPS = 6
"""How far Keras may read ahead when it peeks at the first batch. Under `tf.distribute` it was seen to read four."""

Block = Callable[[int, int], Any]
"""The elements of a range of steps, as one element whose arrays are `(steps, batch_size, …)`."""


class _ReadAhead:
    """Gives blocks, and starts on the one that should follow. Blocks are pure, so a wrong guess costs only time."""

    def __init__(self, block: Block, stop_of: Callable[[int], int | None]) -> None:
        """`stop_of` gives the end of the block that begins at a step, or None if there is no such block."""
        self._block, self._stop_of = block, stop_of
        self._thread = ThreadPoolExecutor(1, "squad-data-batches")
        self._ahead: dict[tuple[int, int], Future[Any]] = {}

    def __call__(self, first: int, stop: int) -> Any:
        ahead = self._ahead.pop((first, stop), None)
        arrays = ahead.result() if ahead else self._block(first, stop)
        if next_stop := self._stop_of(stop):
            self._ahead = {(stop, next_stop): self._thread.submit(self._after_a_pause, stop, next_stop, stop - first)}
        return arrays

    def _after_a_pause(self, first: int, stop: int, steps_in_hand: int) -> Any:
        # TensorFlow needs the interpreter lock to take over the block in hand, and would wait behind this work.
        time.sleep(min(steps_in_hand * _PAUSE_SECONDS_PER_STEP, _LONGEST_PAUSE_SECONDS))
        return self._block(first, stop)


def train_dataset(epochs: Epochs, keys: Sequence[Key], count: int | None, start_step: int) -> Any:
    """Give `(inputs, labels)` from `start_step` on: `count` epochs in one pass, or else a new epoch each pass."""
    rows, steps, settings = epochs.rows, epochs.steps, epochs.settings
    _check_start(steps, count, start_step)
    order = lru_cache(maxsize=2)(epochs.order)
    size = 1 if settings.buckets else _steps_per_block(rows, settings.batch_size)
    next_pass = start_step

    def block(first: int, stop: int) -> Any:
        (numbers, lengths), step = order(first // steps), first % steps
        return _gathered(rows, numbers[step : step + stop - first], keys, LABELS, int(lengths[step]))

    def stop_of(first: int) -> int:
        last = (first // steps + 1) * steps - 1
        # The last step is a block of its own, so that an epoch counts as done only when that step is asked for.
        return min(first + size, last) if first < last else last + 1

    def plan(run: int) -> list[int]:
        edges = [next_pass if count is None else max(start_step, (start_step // steps + run) * steps)]
        while len(edges) == 1 or edges[-1] % steps:
            edges.append(stop_of(edges[-1]))
        return edges

    read_ahead = _ReadAhead(block, stop_of)

    def counting_block(first: int, stop: int) -> Any:
        nonlocal next_pass
        if stop % steps == 0:
            next_pass = stop
        return read_ahead(first, stop)

    runs = 1 if count is None else count - start_step // steps
    dataset = _dataset_of_blocks(
        counting_block, block(start_step, start_step + 1), plan, runs, static=not settings.buckets
    )
    total = steps if count is None else count * steps - start_step
    filler = int(np.count_nonzero(order(start_step // steps)[0] == FILLER))
    dataset = _with_options(dataset, total, already_sharded=settings.num_shards > 1)
    return remember_rows(dataset, total * settings.batch_size - filler, filler_inside=filler > 0 and runs > 1)


def predict_dataset(rows: Rows, keys: Sequence[Key], batch_size: int, buckets: Sequence[int] = ()) -> Any:
    """Give the inputs of every row, in file order or else in that of the buckets."""
    return _unshuffled_dataset(
        rows, batch_size, lambda numbers, length: _gathered(rows, numbers, keys, (), length)[0], buckets
    )


def validation_dataset(rows: Rows, keys: Sequence[Key], batch_size: int) -> Any:
    """Give every row's `(inputs, labels, weights)`, weighted so that Keras reports the mean over labelled windows."""
    labelled = int(np.count_nonzero(rows.features.has_label(np.arange(len(rows.features)))))
    if not labelled:
        raise DataError("the validation data has no usable answers; use predict_dataset() and answers() for it")
    steps = -(-len(rows) // batch_size)

    def weighted(numbers: Array, length: int) -> Any:
        inputs, labels = _gathered(rows, numbers, keys, LABELS, length)
        has_label = labels[LABELS[0]] != NO_LABEL
        if rows.windows_per_row:
            # The packed loss is a mean over its batch's windows, so a batch weighs as many as it holds.
            weights = np.repeat(has_label.sum(axis=(1, 2))[:, None] * steps / labelled, batch_size, axis=1)
        else:
            # A label of -1 would crash the stock losses; a weight of 0 makes any valid one harmless.
            weights = has_label * (steps * batch_size / labelled)
            labels = {name: positions * has_label for name, positions in labels.items()}
        return inputs, labels, weights.astype(np.float32)

    return _unshuffled_dataset(rows, batch_size, weighted)


def _check_start(steps: int, count: int | None, start_step: int) -> None:
    epoch = f"an epoch of {counted(steps, 'step')}"
    if count is not None:
        if start_step >= count * steps:
            raise SettingsError(
                f"training for {counted(count, 'epoch')} ends at step {count * steps:,}, "
                f"so nothing is left from step {start_step:,}"
            )
    elif start_step % steps:
        raise SettingsError(f"step {start_step:,} is inside {epoch}; to resume there, pass epochs=")
    elif steps <= _MAX_PEEKED_STEPS:
        warn(
            f"with {epoch}, a look at the first batch, which Keras takes under tf.distribute, can count as an epoch "
            "and shift the order; for an exact one, pass epochs= here and steps_per_epoch= to fit"
        )


def _unshuffled_dataset(
    rows: Rows, batch_size: int, elements: Callable[[Array, int], Any], buckets: Sequence[int] = ()
) -> Any:
    numbers, lengths = cut_steps(rows, np.arange(len(rows)), batch_size, buckets)
    if buckets and lengths.min() == rows.length:
        # Scoring tells the order by the outputs' lengths, so batches that are all full length keep the file's.
        return _unshuffled_dataset(rows, batch_size, elements)
    new_lengths = np.flatnonzero(np.diff(lengths)) + 1
    edges = sorted({*range(0, len(numbers), _steps_per_block(rows, batch_size)), *new_lengths.tolist(), len(numbers)})

    def block(first: int, stop: int) -> Any:
        return elements(numbers[first:stop], int(lengths[first]))

    dataset = _dataset_of_blocks(
        _ReadAhead(block, dict(pairwise(edges)).get), block(0, 1), lambda _: edges, static=not buckets
    )
    return remember_rows(_with_options(dataset, len(numbers)), len(rows))


def _steps_per_block(rows: Rows, batch_size: int) -> int:
    return max(_TOKENS_PER_BLOCK // (batch_size * rows.length), 1)


def _gathered(
    rows: Rows, numbers: Array, keys: Sequence[Key], labels: Sequence[str], length: int
) -> tuple[Arrays, Arrays]:
    """Give the inputs and labels of `(steps, batch_size)` row numbers."""
    flat = rows.gather(numbers.ravel(), [*(key.column for key in keys), *labels], length)
    arrays = {name: array.reshape(*numbers.shape, *array.shape[1:]) for name, array in flat.items()}
    inputs = {key.name: arrays[key.column].astype(key.dtype, copy=False) for key in keys}
    return inputs, {name: arrays[name] for name in labels}


def _dataset_of_blocks(
    block: Block, sample: Any, plan: Callable[[int], list[int]], runs: int = 1, static: bool = True
) -> Any:
    """Make a data set that loads blocks of steps with numpy, and hands out one step at a time.

    A pass has `runs` epochs. As each begins, `plan(run)` gives the steps at which its blocks begin and end. `sample`
    is one block, to show the structure, and `static` says that all steps have one length.
    """
    tf = require("tensorflow", "tf")
    # Autograph has nothing to convert here, and takes a good part of a second to find that out.
    as_is = tf.autograph.experimental.do_not_convert
    arrays = tf.nest.flatten(sample)
    shapes = [(None, *array.shape[1:2], *(size if static else None for size in array.shape[2:])) for array in arrays]

    def blocks_of(run: Any) -> Any:
        bounds = tf.numpy_function(lambda run: np.array([*pairwise(plan(int(run)))], np.int64), [run], tf.int64)
        return tf.data.Dataset.from_tensor_slices(tf.ensure_shape(bounds, (None, 2)))

    def load(bounds: Any) -> Any:
        dtypes = [tf.as_dtype(array.dtype) for array in arrays]
        loaded = tf.numpy_function(lambda bounds: tf.nest.flatten(block(*bounds.tolist())), [bounds], dtypes)
        return tf.nest.pack_sequence_as(sample, list(map(tf.ensure_shape, loaded, shapes)))

    return tf.data.Dataset.range(runs).flat_map(as_is(blocks_of)).map(as_is(load)).unbatch()


def _with_options(dataset: Any, steps: int, already_sharded: bool = False) -> Any:
    tf = require("tensorflow", "tf")
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if already_sharded else policies.DATA
    # Reading ahead of the last step would count an epoch that nobody has seen.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_warm_start = False
    # There is nothing to tune, and the end of a pass would wait for the tuner's next round, up to a minute away.
    options.autotune.enabled = False
    return dataset.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)
