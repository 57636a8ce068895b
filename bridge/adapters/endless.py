"""Data sets that never end, which an export would read until the disk is full."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from ..errors import SettingsError, counted, warn
from .intake import Chunks
from .pipelines import kind_of

SUSPECT_ROWS = 10_000_000
SUSPECT_BYTES = 1 << 32

_FLATTENING = ("FlatMap", "Interleave", "ParallelInterleave", "LegacyParallelInterleave")


def refuse_endless(endless: bool, limit: int | None) -> None:
    if endless and limit is None:
        raise SettingsError("the data set repeats for ever; pass limit=ROWS, or leave out its repeat step")


def watched(chunks: Chunks, has_end: bool) -> Chunks:
    """No step shows a loop inside a generator, so a source without a known end gets one warning as it grows large."""
    rows = size = 0
    with closing(chunks):
        for chunk in chunks:
            rows, size = rows + len(chunk), size + sum(values.flat.nbytes for values in chunk.columns.values())
            if not has_end and (rows >= SUSPECT_ROWS or size >= SUSPECT_BYTES):
                has_end = True
                warn(
                    f"the data set has given {counted(rows, 'row')} and does not say where it ends; "
                    "if it repeats for ever, stop this run and pass limit=ROWS"
                )
            yield chunk


def tf_is_endless(tf: Any, dataset: Any) -> bool:
    """A filter, an unbatch or an interleave hides an endless cardinality, so this looks behind and inside them."""
    count, kind = int(dataset.cardinality()), kind_of(dataset)
    if count != tf.data.UNKNOWN_CARDINALITY:
        return bool(count == tf.data.INFINITE_CARDINALITY)
    if kind == "TakeWhile" or (kind == "Take" and int(dataset._count) >= 0):
        return False
    if kind in _FLATTENING and _returns_endless(tf, dataset._map_func.function.graph):
        return True
    sources = [tf_is_endless(tf, source) for source in dataset._inputs()]
    if kind == "DirectedInterleave":
        selector, *parts = sources
        return selector and (all if dataset._stop_on_empty_dataset else any)(parts)
    return all(sources) if kind == "Zip" else any(sources)


def _returns_endless(tf: Any, graph: Any) -> bool:
    """The same question of the data set that a traced function returns, of which only the operations are left."""
    captured = {inside.ref(): outside for outside, inside in graph.captures}

    def endless(handle: Any) -> bool:
        if (outside := captured.get(handle.ref())) is not None:
            return hasattr(outside, "numpy") and bool(
                tf.raw_ops.DatasetCardinality(input_dataset=outside) == tf.data.INFINITE_CARDINALITY
            )
        step = handle.op
        kind = step.type.partition("Dataset")[0]
        if kind != "Identity" and "Dataset" not in step.type:
            return False
        if kind == "Random" or (kind == "Repeat" and tf.get_static_value(step.inputs[1]) == -1):
            return True
        if kind == "TakeWhile" or (kind == "Take" and tf.get_static_value(step.inputs[1]) != -1):
            return False
        if kind in _FLATTENING and _returns_endless(tf, graph._functions[step.get_attr("f").name].graph):
            return True
        # A step's other variants, such as those that its function captures, follow its sources.
        sources = step.inputs if kind in ("Zip", "Concatenate", "DirectedInterleave") else step.inputs[:1]
        found = [endless(source) for source in sources if source.dtype == tf.variant]
        return all(found) if kind in ("Zip", "DirectedInterleave") else any(found)

    return endless(graph.outputs[0])
