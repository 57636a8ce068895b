"""Inspect the steps of a tf.data or MindSpore pipeline: whether it is batched, whether it ends, and where filler is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SettingsError, require, warn
from .filler import ADVICE, Filler, note_on

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class StepKinds:
    """One framework's steps, by class name. After a step that is not listed, the caller is asked to say."""

    inputs: Callable[[Any], Sequence[Any]]
    batch_size: Callable[[Any], int | None]
    """Gives the size of a batching step, if that is known."""
    batching: set[str]
    giving_rows: set[str]
    keeping_elements: set[str]
    """After these steps a row is still a row, and a batch a batch."""
    keeping_order: set[str]
    """The rows that come out of these steps are the first that went in, in order."""

    def walk(self, dataset: Any) -> Iterator[Any]:
        yield dataset
        for source in self.inputs(dataset):
            yield from self.walk(source)

    def batched(self, dataset: Any) -> tuple[bool | None, int | None]:
        """Whether the elements are batches, and the most rows in one; None for what the steps do not show."""
        if note_on(dataset):
            return True, None
        if kind_of(dataset) in self.batching:
            return True, self.batch_size(dataset)
        if kind_of(dataset) in self.giving_rows:
            return False, None
        if kind_of(dataset) not in self.keeping_elements:
            return None, None
        kinds, sizes = zip(*map(self.batched, self.inputs(dataset)), strict=True)
        return kinds[0] if len(set(kinds)) == 1 else None, sizes[0] if len(set(sizes)) == 1 else None

    def filler(self, dataset: Any) -> Filler | None:
        """Find the filler rows, if they are still at the end. If they are not, warn that they count as real."""
        kinds = set()
        while not note_on(dataset) and kind_of(dataset) in self.keeping_order:
            kinds.add(kind_of(dataset))
            (dataset,) = self.inputs(dataset)
        if (note := note_on(dataset)) and not note.filler_inside:
            element_rows = 1 if kinds & (self.batching | self.giving_rows) else note.batch_size
            taken = kinds & {"Take", "TakeWhile"}
            return Filler(note, bool(kinds & {"Map", "ParallelMap"}), element_rows if taken else None)
        if note:
            warn("this data set has filler rows between real ones, which count as real; read it one epoch at a time")
        elif any(note.may_have_filler for note in map(note_on, self.walk(dataset)) if note):
            warn(f"after its {kind_of(dataset)} step, any filler rows of this data set count as real; {ADVICE}")
        return None


def is_batched(shapes: Mapping[str, Shape], built_batched: bool | None, batch_size: int | None) -> bool:
    """Whether elements of these shapes are batches. `built_batched` is what the pipeline's steps show, if anything."""
    leading = {shape[0] for shape in shapes.values() if shape} - {None}
    could_be_batches = all(shapes.values()) and len(leading) <= 1
    if built_batched is False or (built_batched is None and not could_be_batches):
        return False
    if built_batched and could_be_batches and (batch_size is None or leading <= {batch_size}):
        return True
    described = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
    if built_batched or not leading:
        raise SettingsError(
            f"cannot tell whether the first axis of {described} counts rows; pass batched=True if each element is a "
            "batch, or batched=False (with pad_to, if lengths vary) if it is one row"
        )
    warn(f"took each element of {described} for one row; pass batched=True if it is a batch, or batched=False if not")
    return False


def kind_of(dataset: Any) -> str:
    return type(dataset).__name__.lstrip("_").replace("Dataset", "").removesuffix("V2")


def tf_is_endless(tf: Any, dataset: Any) -> bool:
    """Whether a data set surely never ends. Its cardinality alone is not enough.

    A filter or an unbatch hides a repeat from it, and it calls `choose_from_datasets` endless if any part is.
    """
    kind, count = kind_of(dataset), int(dataset.cardinality())
    if count >= 0 or kind in ("Take", "TakeWhile"):
        return False
    sources = TF_STEPS.inputs(dataset)
    if count == tf.data.INFINITE_CARDINALITY and all(source.cardinality() != count for source in sources):
        return True
    return (all if kind in ("Zip", "DirectedInterleave") else any)(tf_is_endless(tf, source) for source in sources)


def _tf_batch_size(step: Any) -> int | None:
    tf = require("tensorflow", "tf")
    try:
        size = int(tf.raw_ops.ComputeBatchSize(input_dataset=tf.data.experimental.to_variant(step)))
    except tf.errors.OpError:
        return None
    return size if size > 0 else None


_ONE_FOR_ONE = {"Map", "ParallelMap", "Prefetch", "Cache", "Options", "AssertCardinality", "Restructured"}
TF_STEPS = StepKinds(
    # Every data set must implement this abstract method, and nothing public can stand in for it. After a map, rows
    # of shape (5, 4) and full batches of 5 have the same spec, cardinality and elements. The serialized graph tells
    # them apart, but holds two more copies of any data in memory, and a protocol buffer ends at 2 GiB.
    inputs=lambda dataset: dataset._inputs(),
    batch_size=_tf_batch_size,
    batching={"Batch", "ParallelBatch", "PaddedBatch", "DenseToSparseBatch", "MapAndBatch", "Rebatch"},
    giving_rows={"TensorSlice", "SparseTensorSlice", "Unbatch", "TFRecord", "TextLine", "Csv"},
    keeping_elements=_ONE_FOR_ONE
    | {"Take", "TakeWhile", "Skip", "Shuffle", "Repeat", "Filter", "Shard", "Zip", "Concatenate", "IgnoreErrors"},
    keeping_order=_ONE_FOR_ONE | {"Take", "TakeWhile", "Unbatch", "Batch", "ParallelBatch", "Rebatch"},
)
_MINDSPORE_READERS = {"TFRecord", "Mind", "CSV", "TextFile", "ImageFolder", "Mnist", "Cifar10", "Cifar100"}
MINDSPORE_STEPS = StepKinds(
    inputs=lambda dataset: dataset.children,
    batch_size=lambda dataset: size if isinstance(size := getattr(dataset, "batch_size", None), int) else None,
    batching={"Batch", "PaddedBatch", "BucketBatchByLength"},
    giving_rows=_MINDSPORE_READERS | {"NumpySlices", "Random"},
    keeping_elements={"Map", "Rename", "Project", "Take", "Skip", "Shuffle", "Repeat", "Filter", "Zip", "Concat"},
    keeping_order={"Map", "Rename", "Project", "Take"},
)
