"""Read start and end logits from a runner's result files, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bridge import progress
from bridge.arguments import check_choice
from bridge.errors import DataError, SettingsError, argument
from bridge.exports.results import BFLOAT16, Output, ResultFiles
from bridge.ragged import Array

from ..checkpoints.onnx_checks import holds_logits, named_outputs
from ..evaluation.model_outputs import VALUES_PER_BLOCK, split_sides, usable
from .folder import SquadExport


@dataclass(frozen=True)
class ResultBlock:
    """The logits of some of one bucket's batches, without filler rows."""

    source: Output
    """The files that hold the start logits."""
    transposed: bool
    batches: range
    rows: Array
    start: Array
    end: Array


@dataclass(frozen=True)
class LogitFiles:
    """One run's result files, and how to read start and end logits from them."""

    export: SquadExport
    files: ResultFiles
    outputs: tuple[int, ...]
    """The start and the end output, or the one that holds both."""
    end_first: bool
    """Whether the one output has the end logits before the start logits."""
    dtype: str | None
    transposed: bool
    """Whether the user says that the one output is `(B, 2, L)`, not `(B, L, 2)`."""

    @classmethod
    def of(
        cls,
        export: SquadExport,
        files: ResultFiles,
        outputs: Sequence[int] | None = None,
        dtype: str | None = None,
        transposed: bool = False,
    ) -> LogitFiles:
        """Check the user's choices. Without `outputs`, the record of the model's outputs says which to read."""
        chosen = _recorded_outputs(files) if outputs is None else tuple(outputs)
        if len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen):
            raise SettingsError(
                f"{argument('outputs')} takes two different numbers, start then end, or the one (B, L, 2) output"
            )
        end_first = files.outputs == 1 and chosen == (1, 0)
        if files.outputs == 1 and set(chosen) == {0, 1}:
            chosen = (0,)
        if not 0 <= min(chosen) <= max(chosen) < files.outputs:
            raise SettingsError(
                f"{argument('outputs')} names {list(chosen)}, and the results have outputs 0 to {files.outputs - 1}"
            )
        if transposed and len(chosen) == 2:
            raise SettingsError(f"{argument('transposed', True)} is for one output that holds start and end, not two")
        if dtype is not None:
            check_choice(argument("dtype"), dtype, ("float16", BFLOAT16))
        return cls(export, files, chosen, end_first, dtype, transposed)

    def blocks(self, label: str) -> Iterator[ResultBlock]:
        """Read every batch once, showing progress under `label`."""
        with progress.task(label, self.export.folder.batches, "batches") as advance:
            for bucket, numbers in self.export.folder.row_numbers.items():
                size, length = bucket.batch_size, self.export.length(bucket)
                shape = (size, length) if len(self.outputs) == 2 else (size, length, 2)
                outputs = [self.files.output(bucket, number, self.dtype, shape) for number in self.outputs]
                transposed = any(self._is_transposed(output, shape) for output in outputs)
                step = max(VALUES_PER_BLOCK // (size * length), 1)
                for first in range(0, bucket.batches, step):
                    batches = range(first, min(first + step, bucket.batches))
                    rows = numbers[first * size : batches.stop * size]
                    sides = [_logits(output, batches) for output in outputs]
                    if len(sides) == 1:
                        sides = list(split_sides(sides[0], transposed))[:: -1 if self.end_first else 1]
                    yield ResultBlock(outputs[0], transposed, batches, rows, sides[0], sides[1])
                    advance(len(batches))

    def _is_transposed(self, output: Output, shape: tuple[int, ...]) -> bool:
        """Tell `(B, 2, L)` from `(B, L, 2)`, and refuse a stated shape that is neither. Axes of size 1 do not count."""
        flipped = (shape[0], *shape[:0:-1])
        found, usual, transposed = ([n for n in sides if n != 1] for sides in (output.shape, shape, flipped))
        if not output.is_certain or len(found) < len(usual):
            return self.transposed or found == transposed != usual
        if found not in (usual, transposed):
            raise DataError(f"{output.paths[0]} holds logits of shape {output.shape}, and this export needs {shape}")
        return found != usual


def _logits(output: Output, batches: range) -> Array:
    advice = f", or pass {argument('dtype', BFLOAT16)} if it gives that" if output.dtype == "float16" else ""
    rows = np.concatenate([usable(output.rows(batch), output.paths[batch], advice=advice) for batch in batches])
    return rows.reshape(len(rows), -1)


def _recorded_outputs(files: ResultFiles) -> tuple[int, ...]:
    """Choose the outputs that are named start and end, else those with the shape of logits, else all."""
    record = files.record(files.export.buckets[0])
    fitting = tuple(at for at, entry in enumerate(record) if holds_logits(entry))
    chosen = named_outputs(record) or fitting or tuple(range(files.outputs))
    if len(chosen) > 2:
        raise SettingsError(
            f"the model has {files.outputs} outputs; say which are start and end, as in {argument('outputs', [0, 1])}"
        )
    return chosen
