"""Streams from, and to, MindSpore data sets."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arguments import check_whole
from ..errors import DataError, SettingsError, counted, require, warn
from ..ragged import Array
from ..stream import Arrays, Batch, BatchStream, require_stream
from .filler import RealRows, is_full, note_on, size_of
from .intake import CHUNK_VALUES, Chunk, Chunks, Intake, PadTo, PadValue, batch_chunk, named_leaves
from .pipelines import MINDSPORE_STEPS, is_batched, kind_of
from .values import Values, values_of

_MOST_ROWS_A_CHUNK = 256


def from_mindspore(
    dataset: Any,
    *,
    batch_size: int | None = None,
    batched: bool | None = None,
    columns: Sequence[str] | None = None,
    pad_to: PadTo | None = None,
    pad_value: PadValue = 0,
    limit: int | None = None,
) -> BatchStream:
    """Read a MindSpore data set as a stream of numpy batches.

    Args:
        dataset: Any `mindspore.dataset` pipeline.
        batch_size: The rows in a batch. The default is the data set's own, or 1 if it is not batched.
        batched: Whether an element is a batch or a row. It is needed only where the steps do not show that.
        columns: The names of the columns to read, in order. The default is all of them.
        pad_to: The length to pad each uneven column to, such as `{"ids": 128}`. A longer row is an error.
        pad_value: What to pad with: one number, or a dict with one for each column.
        limit: The most rows to read. A data set that repeats for ever needs it.

    Example:
        >>> stream = bridge.from_mindspore(NumpySlicesDataset({"ids": ids}, shuffle=False).batch(8))
        >>> bridge.export(stream, "inputs")
    """
    if not isinstance(dataset, require("mindspore.dataset", "mindspore").Dataset):
        raise SettingsError(f"from_mindspore takes a MindSpore data set, not a {type(dataset).__name__}")
    intake = Intake(columns, pad_to, pad_value, limit)
    steps = list(MINDSPORE_STEPS.walk(dataset))
    # A take does not end a repeat: MindSpore goes on draining the rows that it leaves.
    intake.refuse_endless(any(kind_of(step) == "Repeat" and step.count == -1 for step in steps))
    pipeline = _unfused(dataset)
    opened = [elements_of(pipeline, "the data set")]
    first = next(opened[0], None)
    try:
        if first is None:
            raise DataError("the data set has no rows")
        names = intake.chosen(first, "the data set")
        most_rows = None
        if batched is None:
            built_batched, most_rows = MINDSPORE_STEPS.batched(dataset)
            # The first batch of a small data set is short, so its length proves nothing.
            shapes = {name: np.shape(first[name]) for name in (names if built_batched else first)}
            batched = is_batched(shapes, built_batched, None)
        filler = MINDSPORE_STEPS.filler(dataset)
    except BaseException:
        opened[0].close()
        raise

    def read() -> Chunks:
        ahead, rest = ([first], opened.pop()) if opened else ([], elements_of(pipeline, "the data set"))
        with closing(rest):
            elements = itertools.chain(ahead, rest)
            chunks = _batch_chunks(elements, names, most_rows) if batched else row_chunks(elements, names)
            yield from filler.cut(chunks) if filler else chunks

    own_size = most_rows or (len(np.atleast_1d(first[names[0]])) if batched else 1)
    rows = filler.note.count if filler and note_on(dataset) else None
    size = own_size if batch_size is None else batch_size
    has_no_length = any(getattr(step, "source_len", 0) < 0 for step in steps)
    return intake.stream(read, size, place="the data set", rows=rows, may_be_endless=has_no_length)


def to_mindspore(stream: BatchStream | Callable[[int], BatchStream], *, num_shards: int = 1, shard_id: int = 0) -> Any:
    """Make a MindSpore data set of a stream's batches.

    Args:
        stream: A stream, or a function from the epoch's number to a stream. Each whole pass moves the epoch on.
            MindSpore reads about 17 batches ahead, so a look at the first batch can use up an epoch that short.
        num_shards: The number of devices, which take the batches in turn. One that would be a step short repeats an
            early batch, with a warning.
        shard_id: This device's number, from 0.

    Example:
        >>> model.train(3, bridge.to_mindspore(dm.train_stream))
    """
    datasets = require("mindspore.dataset", "mindspore")
    num_shards = check_whole("num_shards", num_shards)
    shard_id = check_whole("shard_id", shard_id, 0, num_shards - 1)
    of_epoch = stream if callable(stream) else lambda _epoch: stream
    first = of_epoch(0)
    require_stream(first, "to_mindspore")
    if first.count is None or first.rows is None:
        sizes = [(batch.rows, size_of(batch)) for batch in first]
        count, rows, total = len(sizes), sum(real for real, _ in sizes), sum(size for _, size in sizes)
    else:
        count, rows = first.count, first.rows
        total = count * first.batch_size if is_full(first) else rows
    if not count:
        raise DataError("the stream has no batches, and a MindSpore data set cannot be empty")
    if repeated := -count % num_shards:
        warn(
            f"{num_shards} shards cannot share {counted(count, 'batch')} evenly, "
            f"so each epoch repeats {counted(repeated, 'batch')}"
        )
    own, steps, size = range(shard_id, count, num_shards), -(-count // num_shards), first.batch_size
    real = len(own) * size - (count * size - rows if count - 1 in own else 0)
    held = steps * size - (count * size - total if count - 1 in own else 0)
    source = _DeviceBatches(of_epoch, count, num_shards, shard_id, RealRows(size, real, held, real < held))
    # A forked worker hangs if the stream runs a TensorFlow op.
    dataset = datasets.GeneratorDataset(source, list(first.names), shuffle=False, python_multiprocessing=False)
    source.note.attach(dataset)
    return dataset


def elements_of(dataset: Any, place: str) -> Generator[Arrays, None, None]:
    """Read one pass. The iterator is stopped however the pass ends, because an open one holds up the process's exit."""
    iterator = None
    try:
        names = dataset.get_col_names()
        iterator = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
        for element in iterator:
            yield named_leaves(dict(zip(names, element, strict=True)))
    except RuntimeError as error:
        advice = "; leave out the batch step and pass pad_to" if "different shapes" in str(error) else ""
        raise DataError(f"MindSpore cannot read {place}: {_cause(error)}{advice}") from error
    finally:
        if iterator is not None:
            iterator.stop()


def row_chunks(rows: Iterator[Arrays], names: Sequence[str], unit: str = "row") -> Chunks:
    done = 0
    for first in rows:
        size = min(_MOST_ROWS_A_CHUNK, CHUNK_VALUES // max(1, sum(np.size(first[name]) for name in names)))
        group = [first, *itertools.islice(rows, max(0, size - 1))]
        yield Chunk({name: values_of([np.asarray(row[name])[()] for row in group], name) for name in names}, done, unit)
        done += len(group)


def _batch_chunks(batches: Iterator[Arrays], names: Sequence[str], most_rows: int | None) -> Chunks:
    done = 0
    for batch in batches:
        chunk = batch_chunk({name: Values(np.asarray(batch[name])) for name in names}, done, most_rows)
        yield chunk
        done += len(chunk)


def _cause(error: RuntimeError) -> str:
    """MindSpore puts the cause among rules, headings and stack traces."""
    stack, _, message = str(error).partition("- C++ Call Stack")[0].rpartition("Dataset Pipeline Error Message:")
    raised = re.findall(r"^\w+(?:Error|Exception): .*", stack, re.MULTILINE)[-1:]
    return " ".join(line.strip() for line in raised or message.splitlines() if line.strip(" -"))[:300]


def _unfused(dataset: Any) -> Any:
    """Give the same pipeline with a step that changes nothing after each TFRecord reader.

    MindSpore fuses that reader with a batch step, which then fills uneven rows with garbage instead of failing.
    """
    if not {"TFRecord", "Batch"} <= set(map(kind_of, MINDSPORE_STEPS.walk(dataset))):
        return dataset
    dataset = copy.deepcopy(dataset)
    for step in list(MINDSPORE_STEPS.walk(dataset)):
        for place, source in enumerate(step.children):
            if kind_of(source) == "TFRecord":
                source.parent = []
                step.children[place] = source.project(source.get_col_names())
    return dataset


@dataclass
class _DeviceBatches:
    """The source of a `GeneratorDataset`: one device's share of each epoch's batches."""

    of_epoch: Callable[[int], BatchStream]
    count: int
    num_shards: int
    shard_id: int
    note: RealRows
    epoch: int = 0

    def __len__(self) -> int:
        return -(-self.count // self.num_shards)

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        stream = self.of_epoch(self.epoch)
        own = len(range(self.shard_id, self.count, self.num_shards))
        for batch in self.note.following(self._batches(stream), own):
            yield tuple(_for_mindspore(name, batch.arrays[name]) for name in stream.names)
        # Only a whole pass counts: MindSpore also starts passes to look at shapes and types.
        self.epoch += 1

    def _batches(self, stream: BatchStream) -> Iterator[Batch]:
        own = range(self.shard_id, self.count, self.num_shards)
        found = stream.count
        if stream.random_access and found == self.count and self.num_shards > 1:
            yield from (next(stream.read(index)) for index in own)
        elif found in (None, self.count):
            found = 0
            for found, batch in enumerate(stream, 1):
                if found - 1 in own:
                    yield batch
        if found != self.count:
            raise DataError(
                f"epoch {self.epoch} has {counted(found or 0, 'batch')}, and MindSpore needs the first's {self.count:,}"
            )
        if len(own) < len(self):
            yield next(stream.read((self.shard_id + len(own) * self.num_shards) % self.count))


def _for_mindspore(name: str, array: Array) -> Array:
    if array.dtype.kind != "O":
        return np.ascontiguousarray(array)
    if any(value.endswith(b"\0") for value in array.flat):
        raise DataError(f"column {name!r} has a value that ends in a zero byte, which MindSpore would cut off")
    return array.astype(np.bytes_)
