"""Start and end logits in blocks, from a device's result files, checked as they are read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bridge import progress
from bridge.arguments import check_choice
from bridge.errors import DataError, SettingsError, argument
from bridge.exports.reader import ExportFolder
from bridge.exports.results import BFLOAT16, HALF_SIZE_CAUSE, ResultFiles, is_float32_in_disguise, read_values
from bridge.ragged import Array

from ..device.folder import SquadExport, holds_logits, named_outputs
from .decoding import LogitBlock
from .model_outputs import VALUES_PER_BLOCK, usable


@dataclass(frozen=True)
class ResultBlock:
    """The logits of some of one bucket's batches, without filler rows."""

    bucket: ExportFolder
    batches: range
    rows: Array
    start: Array
    end: Array
    dtype: str
    """What the files were read as."""

    @property
    def logits(self) -> LogitBlock:
        return self.rows, self.start, self.end


@dataclass(frozen=True)
class LogitFiles:
    """One run's result files, and how to read start and end logits from them."""

    export: SquadExport
    files: ResultFiles
    outputs: tuple[int, ...]
    """The start and the end output, or the one that holds both."""
    end_first: bool
    """Whether the one output has the end logits before the start logits."""
    transposed: bool
    """Whether the one output is `(B, 2, L)`, not `(B, L, 2)`."""
    half_dtype: str
    """What values of two bytes are."""

    @classmethod
    def of(
        cls,
        export: SquadExport,
        files: ResultFiles,
        outputs: Sequence[int] | None = None,
        dtype: str | None = None,
        transposed: bool = False,
    ) -> LogitFiles:
        """What the arguments leave open comes from the record of the model's outputs, if there is one."""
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
        entry = files.record[chosen[0]] if files.record else {}
        shape = entry.get("shape") or []
        transposed = transposed or (len(shape) == 3 and shape[1] == 2 != shape[2])
        half_dtype = dtype or (BFLOAT16 if entry.get("dtype") == BFLOAT16 else "float16")
        return cls(export, files, chosen, end_first, transposed, half_dtype)

    def blocks(self, label: str) -> Iterator[ResultBlock]:
        """Read every batch once, showing progress under `label`."""
        with progress.task(label, self.export.folder.batches, "batches") as advance:
            for bucket, numbers in self.export.folder.row_numbers.items():
                size, dtype = bucket.batch_size, self._dtype(bucket)
                step = max(VALUES_PER_BLOCK // (size * self.export.length(bucket)), 1)
                for first in range(0, bucket.batches, step):
                    batches = range(first, min(first + step, bucket.batches))
                    rows = numbers[first * size : batches.stop * size]
                    read = [self._read(bucket, batches, output, dtype) for output in self.outputs]
                    start, end = read if len(read) == 2 else np.moveaxis(read[0], -1, 0)[:: -1 if self.end_first else 1]
                    yield ResultBlock(bucket, batches, rows, start, end, dtype)
                    advance(len(batches))

    def _shape(self, bucket: ExportFolder) -> tuple[int, ...]:
        return (bucket.batch_size, self.export.length(bucket), *([2] if len(self.outputs) == 1 else []))

    def _dtype(self, bucket: ExportFolder) -> str:
        """Tell the dtype of .bin files from their size, since a converter may narrow what the model declares."""
        paths = [self.files.paths[bucket][batch, output] for output in self.outputs for batch in range(bucket.batches)]
        sizes = {path: path.stat().st_size for path in paths if path.suffix == ".bin"}
        if not sizes:
            return BFLOAT16 if self.half_dtype == BFLOAT16 else "float32"
        shape = self._shape(bucket)
        count, largest = math.prod(shape), max(sizes, key=sizes.__getitem__)
        for path, size in sizes.items():
            if size == sizes[largest] == count:
                raise DataError(f"{path} has half the size of float16 logits of shape {shape}; {self._halved(bucket)}")
            if size not in (2 * count, 4 * count):
                raise DataError(
                    f"{path} has {size:,} bytes, and logits of shape {shape} take {4 * count:,} as float32 or "
                    f"{2 * count:,} as float16; check the model's batch size and length, and that it was copied whole"
                )
            # A float32 file cut in half would pass for float16.
            if size != sizes[largest]:
                raise DataError(f"{path} has {size:,} bytes, and {largest} has {sizes[largest]:,}; one was cut")
        return "float32" if sizes[largest] == 4 * count else self.half_dtype

    def _read(self, bucket: ExportFolder, batches: range, output: int, dtype: str) -> Array:
        paths = [self.files.paths[bucket][batch, output] for batch in batches]
        arrays = [read_values(path, dtype) for path in paths]
        if dtype != "float32" and paths[0].suffix == ".bin" and not batches.start:
            self._check_halves(bucket, paths)
        advice = f", or pass {argument('dtype', BFLOAT16)} if it gives that" if dtype == "float16" else ""
        return np.concatenate(
            [
                usable(self._shaped(bucket, path, array)[: bucket.real_rows(batch)], path, advice=advice)
                for batch, path, array in zip(batches, paths, arrays, strict=True)
            ]
        )

    def _check_halves(self, bucket: ExportFolder, paths: Sequence[Path]) -> None:
        if is_float32_in_disguise(np.concatenate([read_values(path, "float16") for path in paths])):
            lone = "it is one output and its pair is missing, or else " if len(self.outputs) == 1 else ""
            raise DataError(
                f"{paths[0]} holds float32, half as many values as logits of shape {self._shape(bucket)}; "
                f"{lone}{self._halved(bucket)}"
            )

    def _shaped(self, bucket: ExportFolder, path: Path, values: Array) -> Array:
        """Only a .npy file states a shape. It may have axes of size 1 that ours lacks."""
        shape = self._shape(bucket)
        flipped = (shape[0], *shape[:0:-1])
        stated, usual, transposed = ([n for n in sides if n != 1] for sides in (values.shape, shape, flipped))
        if values.size != math.prod(shape) or (len(stated) > 1 and stated not in (usual, transposed)):
            cause = f"; that is half, and {self._halved(bucket)}" if 2 * values.size == math.prod(shape) else ""
            raise DataError(f"{path} holds logits of shape {values.shape}, and this export needs {shape}{cause}")
        if len(shape) == 3 and (stated != usual if len(stated) > 1 else self.transposed):
            return values.reshape(flipped).swapaxes(1, 2)
        return values.reshape(shape)

    def _halved(self, bucket: ExportFolder) -> str:
        if any(entry["dtype"] == "int32" for entry in bucket.model_inputs):
            return HALF_SIZE_CAUSE
        return "check the batch size and length that the model was converted for"


def _recorded_outputs(files: ResultFiles) -> tuple[int, ...]:
    fitting = tuple(at for at, entry in enumerate(files.record) if holds_logits(entry))
    chosen = named_outputs(files.record) or fitting or tuple(range(files.outputs))
    if len(chosen) > 2:
        raise SettingsError(
            f"the model has {files.outputs} outputs; say which are start and end, as in {argument('outputs', [0, 1])}"
        )
    return chosen
