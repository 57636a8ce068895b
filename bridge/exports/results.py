"""Read a run's result files in the right dtype and shape. `result_folders` finds them."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arguments import as_path
from ..casting import NUMERIC_KINDS, parse_dtype
from ..errors import DataError, SettingsError, argument, counted, first_line, warn
from ..ragged import Array
from ..storage.manifest import MANIFEST, Manifest, NewerFormatError, read_manifest, trusting_manifest
from ..storage.npy import open_npy
from .reader import Entry, Export, ExportFolder
from .result_folders import ResultPaths, check_complete, device_seconds, find_run

BFLOAT16 = "bfloat16"
# No trained model's output comes near this, and one in nine float16 values of random bits is above it.
_IMPLAUSIBLE = 1000
# To tell float32 from float16, the first size is too little, and the second is plenty.
_TOO_FEW_BYTES, _ENOUGH_BYTES = 512, 1 << 18


@dataclass(frozen=True)
class Output:
    """The files of one of a model's outputs, one for each batch of a bucket, and what they hold."""

    bucket: ExportFolder
    paths: Sequence[Path]
    dtype: DTypeLike
    shape: tuple[int, ...]
    """The shape of one batch. It is flat if nothing states it."""
    is_certain: bool
    """Whether a .npy file or `run_export` itself states the shape."""

    def rows(self, batch: int) -> Array:
        """Read one batch, without its filler rows."""
        path, size = self.paths[batch], self.bucket.batch_size
        values = read_values(path, self.dtype)
        if not values.size or values.size % size:
            raise DataError(f"{path} has {values.size:,} values, which do not divide into {size} rows")
        if values.size != math.prod(self.shape) or (values.ndim > 1 and values.shape != self.shape):
            raise DataError(f"{path} has shape {values.shape}, and {self.paths[0].name} has {self.shape}")
        return values.reshape(self.shape if self.shape[:1] == (size,) else (size, -1))[: self.bucket.real_rows(batch)]

    def warn_if_narrower(self) -> None:
        """Where nothing states the shape, float16 files pass for float32 with half as many values."""
        if self.dtype == "float32" and self.paths[0].suffix == ".bin" and len(self.shape) == 1 and not self.is_certain:
            halves = _first_halves(self.paths)
            if halves.nbytes >= _TOO_FEW_BYTES and not _is_float32(halves):
                advice = f"name its type with {argument('dtype')}"
                warn(f"{self.paths[0]} is read as float32 but does not look like it; {advice}")


@dataclass(frozen=True)
class ResultFiles:
    """Every output of every batch of one run: `paths[bucket][batch, output]`."""

    export: Export
    folder: Path
    paths: dict[ExportFolder, ResultPaths]
    outputs: int
    own_record: list[Entry]
    """The outputs' names, dtypes and shapes, if `run_export` wrote these results."""
    is_foreign: bool = False
    """Whether `run_export` is known to have made them from another export."""
    copies: dict[str, ResultFiles] = field(default_factory=dict)
    """The run as each further device has it, where that device ran the same batches and got other results."""

    @classmethod
    def find(cls, export: Export, results: str | os.PathLike[str]) -> ResultFiles:
        folder = as_path(results)
        runs = {bucket: find_run(bucket, folder) for bucket in export.buckets}
        paths = {bucket: found for bucket, (found, _) in runs.items()}
        outputs = 1 + max(output for found in paths.values() for _, output in found)
        for bucket, found in paths.items():
            check_complete(bucket, found, outputs)
        record, is_foreign = [], False
        if manifest := _own_manifest(folder):
            with trusting_manifest(folder):
                record = [
                    {key: entry[key] for key in ("name", "dtype", "shape")} for entry in manifest["model"]["outputs"]
                ]
                made_from = {manifest["inputs_fingerprint"], *manifest.get("export_fingerprints", ())}
                if is_foreign := made_from.isdisjoint(export.fingerprints()):
                    warn(f"{folder} was made from other input files than {export.path} holds; is it of another export?")
        else:
            exported = (export.path / MANIFEST).stat().st_mtime
            times = [path.stat().st_mtime for found in paths.values() for path in found.values()]
            if older := sum(time < exported for time in times):
                warn(
                    f"{older:,} of {len(times):,} result files are older than {export.path}; "
                    "are they from an earlier one?"
                )
        files = cls(export, folder, paths, outputs, record if len(record) == outputs else [], is_foreign)
        copies = {
            device: replace(files, paths={bucket: found | own.get(device, {}) for bucket, (found, own) in runs.items()})
            for _, devices in runs.values()
            for device in devices
        }
        return replace(files, copies=copies)

    @classmethod
    def find_reference(cls, export: Export, results: str | os.PathLike[str]) -> ResultFiles:
        """Refuse a run of another export, whose low score would let any run retain enough of it."""
        if (files := cls.find(export, results)).is_foreign:
            raise DataError(
                f"{results} is not a run of {export.path}, so it cannot be the reference; run the model again"
            )
        return files

    @property
    def device_seconds(self) -> float | None:
        """The time that the device computed for, if ais_bench's summary files came along."""
        return device_seconds(self.paths.values())

    def record(self, bucket: ExportFolder) -> list[Entry]:
        """The outputs as the run recorded them, else as the export's model declared them, else nothing."""
        return self.own_record or (bucket.outputs if len(bucket.outputs) == self.outputs else [])

    def output(
        self, bucket: ExportFolder, number: int, dtype: DTypeLike | None = None, needed: Sequence[int] | None = None
    ) -> Output:
        """Work out the dtype and the shape of one output's files.

        What a .npy file states, or `run_export` recorded, always holds. Otherwise the dtype is the first of these that
        fits the files' size: the caller's, the model's, float32 and float16. A converter may narrow or widen outputs.

        Args:
            needed: A shape whose number of values the files must have.
        """
        paths = [self.paths[bucket][batch, number] for batch in range(bucket.batches)]
        entry = record[number] if (record := self.record(bucket)) else {}
        recorded: list[Any] = list(entry.get("shape") or [None])
        if len(recorded) > 1:
            recorded[0] = recorded[0] or bucket.batch_size
        named = (
            [entry["dtype"]] if self.own_record else [each for each in (dtype, entry.get("dtype")) if each is not None]
        )
        dtype = named[0] if named else "float32"

        if paths[0].suffix != ".bin":
            shape = read_values(paths[0], dtype).shape
        else:
            size, expected = _common_size(paths), needed or recorded
            if not self.own_record and None not in expected:
                dtype = _fitting_dtype([*named, "float32", "float16"], size, expected)
                # Half of a batch in float32 has the size of a whole one in float16.
                if (
                    _stored(dtype).itemsize == 2
                    and (needed or dtype not in named)
                    and _is_float32(_first_halves(paths))
                ):
                    lone = "it is one output and its pair is missing, or else " if self.outputs == 1 else ""
                    raise DataError(f"{paths[0]} holds float32, half of a batch's values; {lone}{_halved(bucket)}")
            shape = (size // _stored(dtype).itemsize,)

        if needed and math.prod(shape) != math.prod(needed):
            raise _wrong_size(bucket, paths[0], shape, needed)
        if len(shape) > 1:
            return Output(bucket, paths, dtype, shape, is_certain=True)
        shape = _filled(recorded if entry.get("shape") else needed or recorded, math.prod(shape))
        return Output(bucket, paths, dtype, shape, is_certain=bool(self.own_record))


def read_results(
    export: str | os.PathLike[str],
    results: str | os.PathLike[str],
    *,
    dtype: DTypeLike | Sequence[DTypeLike] | None = None,
) -> list[Array]:
    """Give one array for each of the model's outputs, in the export's row order and without filler rows.

        (logits,) = bridge.read_results("inputs", "results")

    Args:
        export: The export that was run, or one bucket of it.
        results: The runner's output folder. The rows of .bin and .txt files come back flat.
        dtype: The dtype of .bin and .txt files, for all outputs or as a list; "bfloat16" is allowed. It is not needed
            for results that `run_export` wrote, or for an export that was made with the model.
    """
    whole = Export.open(export)
    bucket, files = whole.only_bucket(), ResultFiles.find(whole, results)
    dtypes: list[Any] = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * files.outputs
    if len(dtypes) != files.outputs:
        raise SettingsError(f"{results} holds {counted(files.outputs, 'output')}, and dtype lists {len(dtypes)}")
    arrays = []
    for output in (files.output(bucket, number, each) for number, each in enumerate(dtypes)):
        rows = np.concatenate([output.rows(batch) for batch in range(bucket.batches)])
        arrays.append(rows if output.paths[0].suffix == ".npy" else rows.reshape(len(rows), -1))
    return arrays


def read_values(path: Path, dtype: DTypeLike) -> Array:
    """Give a result file's values. `dtype` is for .bin and .txt; a .npy file states its own.

    numpy has no bfloat16, so those values come as float32, and a .npy file holds them as any two-byte type.
    """
    widen = isinstance(dtype, str) and dtype == BFLOAT16
    stored = _stored("float32" if widen and path.suffix == ".txt" else dtype)
    if path.suffix == ".npy":
        values = np.array(open_npy(path))
        if values.dtype.kind not in NUMERIC_KINDS:
            raise DataError(f"{path} holds {values.dtype}, not numbers")
    elif path.suffix == ".txt":
        try:
            with np.errstate(over="ignore"):
                values = np.array(path.read_text("utf-8-sig").split(), stored)
        except (ValueError, OverflowError) as error:
            raise DataError(f"{path} should hold {stored} numbers between spaces: {first_line(error)}") from None
    else:
        content = path.read_bytes()
        if len(content) % stored.itemsize:
            raise DataError(f"{path} has {len(content):,} bytes, which is not a whole number of {dtype} values")
        values = np.frombuffer(content, stored.newbyteorder("<"))
    if widen and values.itemsize == 2:
        return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values


def _is_float32(halves: Array) -> bool:
    """Whether values that were read as float16 are really half as many float32 values.

    The low half of a float32 is random bits, which give wild values as float16. If the float32 was widened from a
    narrower type, those bits are nearly all zero instead.
    """
    halves = halves.ravel()[: halves.size // 2 * 2]
    low, high = halves[::2], halves[1::2]
    with np.errstate(invalid="ignore"):
        wild = ((low > _IMPLAUSIBLE) & (low < np.inf)).any() and ((halves.view("<f4") < _IMPLAUSIBLE).all())
    widened = not (low.view(np.uint16) & 0x1FFF).any() and len(np.unique(high.view(np.uint16))) > 8
    return bool(wild or widened)


def _stored(dtype: DTypeLike) -> np.dtype[Any]:
    return parse_dtype("uint16" if isinstance(dtype, str) and dtype == BFLOAT16 else dtype)


def _common_size(paths: Sequence[Path]) -> int:
    """Give the size of the .bin files. They must all have it, since a float32 file cut in half passes for float16."""
    sizes = {path: path.stat().st_size for path in paths if path.suffix == ".bin"}
    cut, whole = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
    if sizes[cut] != sizes[whole]:
        raise DataError(f"{cut} has {sizes[cut]:,} bytes, and {whole} has {sizes[whole]:,}; one was cut")
    return sizes[whole]


def _fitting_dtype(dtypes: Sequence[DTypeLike], size: int, shape: Sequence[int]) -> DTypeLike:
    """Give the first dtype in which the shape takes `size` bytes, or else the first of all."""
    return next((dtype for dtype in dtypes if _stored(dtype).itemsize * math.prod(shape) == size), dtypes[0])


def _wrong_size(bucket: ExportFolder, path: Path, found: tuple[int, ...], needed: Sequence[int]) -> DataError:
    size, count = path.stat().st_size, math.prod(needed)
    # Half of a batch in float16 has one byte for each value that is needed.
    is_half = size == count if path.suffix == ".bin" else 2 * math.prod(found) == count
    held = f"has {size:,} bytes" if path.suffix == ".bin" else f"holds values of shape {found}"
    advice = "check the model's batch size, length and dtype, and that the file was copied whole"
    advice = f"that is half, and {_halved(bucket)}" if is_half else advice
    return DataError(f"{path} {held}, and a batch has the shape {tuple(needed)}; {advice}")


def _first_halves(paths: Sequence[Path]) -> Array:
    count = max(_ENOUGH_BYTES // max(paths[0].stat().st_size, 1), 1)
    return np.concatenate([read_values(path, "float16") for path in paths[:count]])


def _filled(shape: Sequence[int | None], count: int) -> tuple[int, ...]:
    """Fill in a shape's one open axis so that it holds `count` values. A shape that cannot hold them becomes flat."""
    filled = tuple(axis or count // math.prod(filter(None, shape)) for axis in shape)
    return filled if math.prod(filled) == count else (count,)


def _halved(bucket: ExportFolder) -> str:
    """Name the likely cause of files that hold half of a batch."""
    if not any(entry["dtype"] == "int32" for entry in bucket.model_inputs):
        return "check the batch size and length that the model was converted for"
    return (
        "a runner does that when the model takes int64 and the inputs are int32, as it joins two files into one batch; "
    ) + export_advice(bucket, f"{argument('model', 'MODEL.onnx')} or {argument('dtype', 'int64')}")


def export_advice(bucket: ExportFolder, options: str) -> str:
    """Advise exporting again with these options, unless `preprocess` wrote the folder, since it has none of them."""
    layout = bucket.manifest.get("layout")
    if layout not in ("tinybert", "mass", "speech") or "model" in bucket.manifest:
        return f"export again with {options}"
    other_way = "" if layout == "speech" else f", and for another, `squad-data export-records` takes {options}"
    return f"the {layout} layout is for the model zoo's own model{other_way}"


def _own_manifest(folder: Path) -> Manifest | None:
    """A runner's folder has no manifest, or some other program's."""
    try:
        return read_manifest(folder, "results")
    except NewerFormatError:
        raise
    except DataError:
        return None
