"""Read start and end logits from a model's outputs in memory, in any of the forms that frameworks give."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import DataError
from bridge.ragged import Array, offsets_of

from ..batching.epochs import cut_steps
from ..batching.rows import FILLER, LABELS, Rows
from .decoding import LogitBlock

VALUES_PER_BLOCK = 1 << 17
_KEY_PAIRS = (LABELS, ("start_logits", "end_logits"))


def array_blocks(
    rows: Rows, batch_size: int, start: Any, end: Any = None, buckets: Sequence[int] = ()
) -> Iterator[LogitBlock]:
    """Read two `(rows, length)` arrays or, as one argument, a pair, a dict or a `(rows, length, 2)` array.

    A list of batches may stand for any of these. Full-length rows are in file order, and others in bucket order.
    """
    sides = _sides(start) if end is None else (_pieces(start), _pieces(end))
    shapes = [[piece.shape for piece in side] for side in sides]
    if shapes[0] != shapes[1]:
        # One side may come with its filler rows and the other without, or in other batches.
        sides = tuple([_joined(rows, batch_size, side)] for side in sides)  # type: ignore[assignment]
    numbers, first = _row_numbers(rows, batch_size, sides[0], buckets), 0
    for starts, ends in zip(*sides, strict=True):
        real = int(np.count_nonzero(numbers[first : first + len(starts)] != FILLER))
        for at in range(0, real, step := max(VALUES_PER_BLOCK // starts.shape[1], 1)):
            block, row = slice(at, min(at + step, real)), first + at
            logits = usable(starts[block], "the start logits", row), usable(ends[block], "the end logits", row)
            yield numbers[first:][block], *logits
        first += len(starts)


def _row_numbers(rows: Rows, batch_size: int, pieces: list[Array], buckets: Sequence[int]) -> Array:
    """Tell from the outputs' lengths which row each one belongs to."""
    found = np.repeat([piece.shape[1] for piece in pieces], [len(piece) for piece in pieces])
    for tried in ((), buckets):
        steps = cut_steps(rows, np.arange(len(rows)), batch_size, tried)
        lengths = np.repeat(steps.lengths, batch_size)
        if np.array_equal(found, lengths) or np.array_equal(found, lengths[: len(rows)]):
            return steps.rows.ravel()
    shape = (len(found), *np.unique(found).tolist())
    held = f"shape {shape}" if len(shape) == 2 else f"{shape[0]:,} rows of the lengths {list(shape[1:])}"
    raise DataError(
        f"the logits have {held}, and the data has {len(rows):,} rows of {rows.length} "
        f"({steps.rows.size:,} with filler); pass the model's outputs for all of predict_dataset(), in its order"
    )


def _joined(rows: Rows, batch_size: int, pieces: list[Array]) -> Array:
    """Check that the pieces cover every row at full length, and join them without filler."""
    _row_numbers(rows, batch_size, pieces, ())
    return np.concatenate(pieces)[: len(rows)]


def _sides(outputs: Any) -> tuple[list[Array], list[Array]]:
    """Give the start logits and the end logits, each as `(rows, length)` arrays."""
    if isinstance(outputs, Mapping):
        for start, end in _KEY_PAIRS:
            if start in outputs and end in outputs:
                return _pieces(outputs[start]), _pieces(outputs[end])
        raise DataError(f"the outputs have the keys {list(outputs)}; pass the start and the end logits yourself")
    if isinstance(outputs, list | tuple) and _rank(outputs) > 3:
        batches = list(map(_sides, outputs))
        return [piece for starts, _ in batches for piece in starts], [piece for _, ends in batches for piece in ends]
    if isinstance(outputs, list | tuple) and len(outputs) == 2:
        return _pieces(outputs[0]), _pieces(outputs[1])
    both = _arrays(outputs)
    if both[0].ndim != 3 or both[0].shape[2] != 2:
        raise DataError(f"one array of logits must have shape (rows, length, 2), not {both[0].shape}")
    return [piece[..., 0] for piece in both], [piece[..., 1] for piece in both]


def _pieces(logits: Any) -> list[Array]:
    """Give one side's logits as `(rows, length)` arrays."""
    if isinstance(logits, str):
        raise DataError("the model's outputs are a dict; pass it whole, without *")
    is_batches = isinstance(logits, list | tuple) and _rank(logits) == 3
    pieces = [piece for batch in (logits if is_batches else [logits]) for piece in _arrays(batch)]
    for piece in pieces:
        if piece.ndim != 2:
            raise DataError(f"start and end logits must each have shape (rows, length), not {piece.shape}")
    return pieces


def _arrays(logits: Any) -> list[Array]:
    """Convert to numpy. Keras joins batches of several lengths into a ragged tensor, which gives an array a length."""
    if hasattr(logits, "row_lengths"):
        lengths, values = np.asarray(logits.row_lengths()), np.asarray(logits.flat_values)
        offsets, edges = offsets_of(lengths), [0, *np.flatnonzero(np.diff(lengths)) + 1, len(lengths)]
        return [
            values[offsets[first] : offsets[stop]].reshape(stop - first, lengths[first], *logits.shape[2:])
            for first, stop in pairwise(edges)
        ]
    try:
        # MindSpore's tensors convert one value at a time unless they are asked.
        return [np.asarray(logits.asnumpy() if hasattr(logits, "asnumpy") else logits)]
    except ValueError:
        raise DataError("the logits' rows differ in shape; pass one array, or a list of the batches' outputs") from None


def _rank(outputs: Any) -> int:
    """Count the axes along the first element. A dict of start and end has three, as a pair has."""
    if isinstance(outputs, Mapping):
        return 3
    if isinstance(outputs, list | tuple):
        return 1 + (_rank(outputs[0]) if outputs else 0)
    return len(getattr(outputs, "shape", ()))


def usable(logits: Array, place: str | Path, first_row: int = 0, advice: str = "") -> Array:
    """Give the logits as float32. -inf is a fair way to mask a position; NaN and +inf mean that the model failed."""
    logits = logits.astype(np.float32, copy=False)
    if not logits.max() < np.inf:
        row = int(np.argwhere(~(logits < np.inf))[0, 0])
        found = "NaN" if np.isnan(logits[row]).any() else "infinity"
        raise DataError(
            f"{place}: row {first_row + row:,} holds {found}; check the model's precision and input order{advice}"
        )
    return logits


def split_sides(both: Array, transposed: bool) -> Array:
    """Turn the flat rows of an output that holds start and end into a `(2, rows, length)` array."""
    return (
        both.reshape(len(both), 2, -1).swapaxes(0, 1)
        if transposed
        else np.moveaxis(both.reshape(len(both), -1, 2), 2, 0)
    )
