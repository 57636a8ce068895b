"""Streams from, and to, tf.data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, SettingsError, first_line, require
from ..stream import Arrays, BatchStream, require_stream
from .filler import RealRows, is_full, note_on
from .intake import CHUNK_VALUES, Chunks, Intake, PadTo, PadValue, batch_chunk, named_leaves
from .pipelines import TF_STEPS, Shape, is_batched, tf_is_endless
from .values import Values

_MOST_ROWS_A_STEP = 256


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
    """Read a `tf.data.Dataset` as a stream of numpy batches.

    Args:
        dataset: Its elements are tensors, or dicts and tuples of them. Ragged and sparse ones need `pad_to`.
        batch_size: The rows in a batch. The default is the data set's own, or 1 if it is not batched.
        batched: Whether an element is a batch or a row. It is needed only where the steps do not show that.
        columns: The names of the columns to read, in order. The default is all of them.
        pad_to: The length to pad each uneven column to, such as `{"ids": 128}`. A longer row is an error.
        pad_value: What to pad with: one number, or a dict with one for each column.
        limit: The most rows to read. A data set that repeats for ever needs it.

    Example:
        >>> stream = bridge.from_tf(tf.data.Dataset.from_tensor_slices({"ids": ids}).batch(8))
        >>> bridge.export(stream, "inputs")
    """
    tf = require("tensorflow", "tf")
    if not isinstance(dataset, tf.data.Dataset):
        raise SettingsError(f"from_tf takes a tf.data.Dataset, not a {type(dataset).__name__}")
    intake = Intake(columns, pad_to, pad_value, limit)
    intake.refuse_endless(tf_is_endless(tf, dataset))
    specs = named_leaves(dataset.element_spec)
    names = intake.chosen(specs, "the data set")
    elements = dataset.map(tf.autograph.experimental.do_not_convert(_picker(dataset.element_spec, names)))
    shapes = {name: _shape(tf, name, specs[name]) for name in names}
    most_rows = None
    if batched is None:
        built_batched, most_rows = TF_STEPS.batched(dataset)
        # The columns that are left out can still show that an element is a row.
        others = {name: tuple(spec.shape) for name, spec in specs.items() if _has_rank(spec) and not built_batched}
        batched = is_batched(others | shapes, built_batched, most_rows)
    row_shapes = {name: shape[1:] if batched else shape for name, shape in shapes.items()}
    for name, shape in row_shapes.items():
        if None in shape and not isinstance(specs[name], tf.TensorSpec) and name not in intake.lengths:
            raise DataError(f"column {name!r} is ragged or sparse; pass pad_to={{{name!r}: LENGTH}}, or leave it out")
    if not batched:
        elements = _grouped(elements, shapes, all(_has_rank(specs[name]) for name in names))
    rows_each = next((shape[0] for shape in shapes.values() if shape and shape[0]), None) if batched else 1
    filler = TF_STEPS.filler(dataset)
    count = int(dataset.cardinality())
    rows = count * rows_each if count >= 0 and rows_each else None
    if filler and note_on(dataset):
        rows = filler.note.count
    elif filler and filler.note.may_have_filler and rows is not None:
        rows = None if filler.note.count is None else min(rows, filler.note.count)

    def read() -> Chunks:
        chunks = _chunks(tf, elements, names, intake, most_rows if batched else None)
        return filler.cut(chunks) if filler else chunks

    size = batch_size if batch_size is not None else most_rows or rows_each or len
    return intake.stream(read, size, place="the data set", rows=rows, may_be_endless=count < 0)


def to_tf(stream: BatchStream) -> Any:
    """Make a `tf.data.Dataset` of a stream's batches, as dicts, with the shapes and the length that the stream knows.

    Args:
        stream: The batches. For a fixed batch axis, pass `stream.rebatch(size)`.

    Example:
        >>> model.predict(bridge.to_tf(bridge.from_tfrecord("eval.tf_record", batch_size=32)))
    """
    require_stream(stream, "to_tf")
    tf = require("tensorflow", "tf")
    full = is_full(stream)
    signature = {
        column.name: tf.TensorSpec(
            (stream.batch_size if full else None, *column.shape),
            tf.string if column.dtype.kind == "O" else column.dtype,
        )
        for column in stream.spec
    }
    total = stream.count * stream.batch_size if full and stream.count is not None else stream.rows
    real = RealRows(stream.batch_size, stream.rows, total, full and (total is None or stream.rows != total))

    def batches() -> Iterator[Arrays]:
        return (batch.arrays for batch in real.following(stream))

    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    if stream.count is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(stream.count))
    real.attach(dataset)
    return dataset


def remember_rows(dataset: Any, rows: int, filler_inside: bool = False) -> Any:
    """Note on a known number of full batches that only their first `rows` rows are real, for `from_tf`."""
    size = next(iter(named_leaves(dataset.element_spec).values())).shape[0]
    total = int(dataset.cardinality()) * size
    RealRows(size, rows, total, rows < total, filler_inside).attach(dataset)
    return dataset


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


def _grouped(rows: Any, shapes: dict[str, Shape], ranks_known: bool) -> Any:
    """Group the rows inside TensorFlow, where a step costs far less than in Python."""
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
        raise DataError(f"the data set failed at or after row {done:,}: {first_line(Exception(cause))}") from error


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
