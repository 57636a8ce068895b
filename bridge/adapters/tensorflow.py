"""Streams from, and to, tf.data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, SettingsError, first_line, require
from ..stream import Arrays, BatchStream
from .elements import Shape, batch_chunk, is_batched, named_leaves
from .intake import CHUNK_VALUES, Chunks, Intake, PadTo, PadValue
from .pipelines import RealRows, Steps, kind_of, note_on, refuse_endless
from .values import Values

_MOST_ROWS_A_STEP = 256
_ONE_FOR_ONE = frozenset(["Map", "ParallelMap", "Prefetch", "Cache", "Options", "AssertCardinality", "Restructured"])
_STEPS = Steps(
    inputs=lambda dataset: dataset._inputs(),
    batch_size=lambda dataset: int(dataset._batch_size) if hasattr(dataset, "_batch_size") else None,
    batching=frozenset(["Batch", "ParallelBatch", "PaddedBatch", "DenseToSparseBatch", "MapAndBatch", "Rebatch"]),
    giving_rows=frozenset(["TensorSlice", "SparseTensorSlice", "Unbatch", "TFRecord", "TextLine", "Csv"]),
    keeping_elements=_ONE_FOR_ONE
    | {"Take", "TakeWhile", "Skip", "Shuffle", "Repeat", "Filter", "Shard", "Zip", "Concatenate", "IgnoreErrors"},
    keeping_order=_ONE_FOR_ONE | {"Take", "TakeWhile", "Unbatch", "Batch", "ParallelBatch", "Rebatch"},
)


def from_tf(
    dataset: Any,
    *,
    batch_size: int | None = None,
    batched: bool | None = None,
    columns: Sequence[str] | None = None,
    pad_to: PadTo | None = None,
    pad_value: PadValue = 0,
    limit: int | None = None,
) -> BatchStream:
    """A stream over a `tf.data.Dataset`. By default it keeps the data set's batch size, which is 1 if it has none.

    `batched` says whether an element is a batch or a row, where the pipeline does not show it.
    """
    tf = require("tensorflow", "tf")
    if not isinstance(dataset, tf.data.Dataset):
        raise SettingsError(f"from_tf takes a tf.data.Dataset, not a {type(dataset).__name__}")
    intake = Intake(columns, pad_to, pad_value, limit)
    refuse_endless(_is_endless(tf, dataset), limit)
    specs = named_leaves(dataset.element_spec)
    names = intake.chosen(specs, "the data set")
    elements = dataset.map(tf.autograph.experimental.do_not_convert(_picker(dataset.element_spec, names)))
    shapes = {name: _shape(tf, name, specs[name]) for name in names}
    most_rows = None
    if batched is None:
        built_batched, most_rows = _STEPS.batched(dataset)
        # The columns that are left out can still show that an element is a row.
        others = {name: tuple(spec.shape) for name, spec in specs.items() if _has_rank(spec) and not built_batched}
        batched = is_batched(others | shapes, built_batched, most_rows)
    row_shapes = {name: shape[1:] if batched else shape for name, shape in shapes.items()}
    for name, shape in row_shapes.items():
        if None in shape and not isinstance(specs[name], tf.TensorSpec) and name not in intake.lengths:
            raise DataError(f"column {name!r} is ragged or sparse; pass pad_to={{{name!r}: LENGTH}}, or leave it out")
    if not batched:
        elements = _in_steps(elements, shapes, all(_has_rank(specs[name]) for name in names))
    rows_each = next((shape[0] for shape in shapes.values() if shape and shape[0]), None) if batched else 1
    real = _STEPS.real_rows(dataset)
    count = int(dataset.cardinality())
    rows = count * rows_each if count >= 0 and rows_each else None
    if real.count is not None and (rows is not None or note_on(dataset)):
        rows = real.count if rows is None else min(rows, real.count)
    return intake.stream(
        lambda: real.cut(_chunks(tf, elements, names, intake, most_rows if batched else None)),
        batch_size if batch_size is not None else most_rows or rows_each or len,
        place="the data set",
        rows=rows,
    )


def to_tf(stream: BatchStream) -> Any:
    """A `tf.data.Dataset` of the stream's batches, as dicts, with every shape and count that the stream knows."""
    tf = require("tensorflow", "tf")
    full = _is_full(stream)
    signature = {
        column.name: tf.TensorSpec(
            (stream.batch_size if full else None, *column.shape),
            tf.string if column.dtype.kind == "O" else column.dtype,
        )
        for column in stream.spec
    }
    total = None if stream.count is None else stream.count * stream.batch_size
    real = RealRows(stream.rows, full and (stream.rows is None or stream.rows % stream.batch_size > 0), total)

    def batches() -> Iterator[Arrays]:
        done = 0
        for batch in stream:
            done += batch.rows
            if batch.rows < len(batch.arrays[stream.names[0]]):
                real.count, real.may_have_filler = done, True
                real.total = done - batch.rows + len(batch.arrays[stream.names[0]])
            yield batch.arrays

    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    if stream.count is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(stream.count))
    real.attach(dataset)
    return dataset


def remember_rows(dataset: Any, rows: int) -> Any:
    """Note on a batched data set that only its first `rows` rows are real, so that `from_tf` leaves out the filler."""
    size = next(iter(named_leaves(dataset.element_spec).values())).shape[0]
    batches = int(dataset.cardinality())
    total = batches * size if size is not None and batches >= 0 else None
    RealRows(rows, size is not None and (rows % size > 0 or rows < (total or 0)), total).attach(dataset)
    return dataset


def _is_full(stream: BatchStream) -> bool:
    """Whether every batch has `batch_size` rows, filler included."""
    if stream.full or (stream.count is not None and stream.rows == stream.count * stream.batch_size):
        return True
    if stream.count is None or not stream.random_access:
        return False
    return len(next(stream.read(stream.count - 1)).arrays[stream.names[0]]) == stream.batch_size


def _is_endless(tf: Any, dataset: Any) -> bool:
    """A filter or an unbatch after a repeat hides the endless cardinality, so this looks behind them."""
    count = int(dataset.cardinality())
    if count != tf.data.UNKNOWN_CARDINALITY:
        return bool(count == tf.data.INFINITE_CARDINALITY)
    if kind_of(dataset) in ("Take", "TakeWhile", "DirectedInterleave"):
        return False
    endless = [_is_endless(tf, source) for source in dataset._inputs()]
    return all(endless) if kind_of(dataset) == "Zip" else any(endless)


def _picker(structure: Any, names: Sequence[str]) -> Any:
    def pick(*parts: Any) -> tuple[Any, ...]:
        # tf.data spreads a plain tuple over the arguments.
        leaves = named_leaves(parts if type(structure) is tuple else parts[0])
        return tuple(leaves[name] for name in names)

    return pick


def _has_rank(spec: Any) -> bool:
    return hasattr(spec, "shape") and spec.shape.rank is not None


def _shape(tf: Any, name: str, spec: Any) -> Shape:
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise DataError(f"column {name!r} is a {type(spec).__name__}, not a tensor; leave it out with columns=[…]")
    return tuple(spec.shape) if _has_rank(spec) else (None,)


def _in_steps(rows: Any, shapes: dict[str, Shape], ranks_known: bool) -> Any:
    """Rows grouped inside TensorFlow, where a step costs far less than in Python."""
    if not ranks_known:
        return rows.batch(1)
    values = sum(math.prod(size or 128 for size in shape) for shape in shapes.values())
    step = min(_MOST_ROWS_A_STEP, max(1, CHUNK_VALUES // values))
    return rows.ragged_batch(step) if any(None in shape for shape in shapes.values()) else rows.batch(step)


def _chunks(tf: Any, batches: Any, names: Sequence[str], intake: Intake, most_rows: int | None) -> Chunks:
    done = 0
    try:
        for batch in batches:
            columns = {name: _values(tf, name, tensor, intake) for name, tensor in zip(names, batch, strict=True)}
            chunk = batch_chunk(columns, done, most_rows)
            yield chunk
            done += len(chunk)
    except tf.errors.OpError as error:
        cause = error.message.rpartition("}} ")[2]
        raise DataError(f"the data set failed at or after row {done}: {first_line(Exception(cause))}") from error


def _values(tf: Any, name: str, tensor: Any, intake: Intake) -> Values:
    if isinstance(tensor, tf.RaggedTensor):
        return Values(tensor.flat_values.numpy(), tuple(level.numpy() for level in tensor.nested_row_lengths()))
    if not isinstance(tensor, tf.SparseTensor):
        return Values(np.asarray(tensor.numpy()))
    values = tensor.values.numpy()
    fill = intake.fill(name, values.dtype) or (b"" if values.dtype.kind == "O" else 0)
    dense = np.full(tensor.dense_shape.numpy(), fill, values.dtype)
    dense[tuple(tensor.indices.numpy().T)] = values
    return Values(dense)
