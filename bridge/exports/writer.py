"""Write any batch stream as an export folder: one file a batch in each input folder, and a manifest."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..casting import cast_exactly
from ..errors import DataError, SettingsError, argument, counted, warn
from ..models.input_names import Inputs
from ..models.signature import Signature
from ..ragged import Array
from ..storage.atomic import Stage, staged
from ..storage.checksums import FileRecord, file_blocks, fingerprint_of, write_file
from ..storage.manifest import MANIFEST, Manifest, is_inside
from ..storage.npy import join_parts, raw_bytes, write_npy, write_parts
from ..stream import Batch, BatchStream, filled, require_stream
from ..workers.shards import Compute, ShardResult, run_shards
from .layouts import Destination, Layout, stem_of
from .plan import ExportOptions, ExportPlan, misfit, plan_export

SHARD_BYTES = 16 << 20
MAX_SHARD_BATCHES = 512


@dataclass(frozen=True)
class _BatchRange:
    """A shard of a random-access stream. Its worker reads the batches, so they need not be sent to it."""

    stream: BatchStream
    start: int
    stop: int

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.stream.batches(self.start, self.stop):
            # An export records only its number of rows, so filler before the end would be read back as real rows.
            if batch.rows < self.stream.batch_size and batch.index + 1 != self.stream.count:
                raise DataError(f"batch {batch.index} is short, and only the last may be; rebatch the stream first")
            yield batch


def export(
    stream: BatchStream,
    out: str | os.PathLike[str],
    *,
    layout: Layout | str | os.PathLike[str] | None = None,
    format: Literal["bin", "npy"] = "bin",
    batch_size: int | None = None,
    remainder: Literal["pad", "drop"] = "pad",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    details: Mapping[str, Any] | None = None,
    attachments: Mapping[str, bytes | Path] | None = None,
    model: Signature | str | os.PathLike[str] | None = None,
    inputs: Inputs | None = None,
) -> Manifest:
    """Write `stream` to the folder `out`, whole or not at all, and return its manifest, less the list of files.

        bridge.export(bridge.from_tfrecord("eval.tfrecord"), "inputs", model="model.onnx")

    Args:
        stream: The batches.
        out: A new or empty folder.
        layout: A layout's name, a YAML file or a `Layout`. The default is a numbered folder for each column.
        format: The format of the input files.
        batch_size: Rows in a file. The default is the model's, else the layout's, else the stream's.
        remainder: Whether a short last batch repeats its last row, or is dropped and counted.
        overwrite: Whether to replace an earlier export.
        workers: The threads to use.
        scheduler: The address of a Dask cluster to run on.
        details: JSON that goes into the manifest.
        attachments: Further files by name, as content or as a path to copy.
        model: An ONNX file. The folders follow its inputs' order and dtypes, and the manifest records its outputs.
        inputs: For inputs with unusual names, the column of each in order, or a dict from name to column.
    """
    require_stream(stream, "export")
    options = ExportOptions(layout, model, inputs, batch_size, format, remainder, overwrite)
    plan = plan_export(stream.spec, options, options.batch_size_or(stream.batch_size))
    return write_export(stream, out, plan, Compute(workers, scheduler), details, attachments)


def write_export(
    stream: BatchStream,
    out: str | os.PathLike[str],
    plan: ExportPlan,
    compute: Compute,
    details: Mapping[str, Any] | None = None,
    attachments: Mapping[str, bytes | Path] | None = None,
    processes: int = 0,
) -> Manifest:
    """Carry out a plan, as `export` does. `processes` is that of `run_shards`, for a stream that is cheap to pickle."""
    layout, size = plan.layout, plan.batch_size
    if not stream.random_access or stream.count is None or size != stream.batch_size:
        stream = stream.rebatch(size, "keep")
    of_model = _model_description(plan, stream, plan.model) if plan.model else {}
    attachments = dict(attachments or {})
    _check_attachments(attachments, layout)
    files = {"layout": asdict(layout), "batch_size": size, "format": plan.format, "remainder": plan.remainder}
    fingerprint = stream.fingerprint and fingerprint_of([stream.fingerprint, files, sorted(attachments)])

    with staged(out, "export", overwrite=plan.overwrite, fingerprint=fingerprint) as stage:
        for destination in layout.inputs:
            stage.folder(destination.path)
        work = partial(_write_shard, replace(plan, model=None))  # A signature may hold a whole tokenizer.
        jobs = _shards(stream)
        shards = run_shards(
            work, jobs, stage, compute, label="Exporting", unit="batches", total=stream.count, processes=processes
        )
        rows, dropped = (sum(shard.info[key] for shard in shards) for key in ("rows", "dropped"))
        left_over = f"{counted(dropped, 'row')}, too few for a batch of {size}"
        if not rows:
            found = f"{left_over}; pad the remainder" if dropped else "no rows"
            raise DataError(f"there is nothing to export: the data has {found}")
        filled_shards = sum(bool(shard.info["rows"]) for shard in shards)
        join_parts(stage, [destination.path for destination in layout.gather], filled_shards)
        attach(stage, attachments)
        manifest = stage.publish(_description(plan, stream, rows, dropped, of_model) | {"details": details or {}})
    if dropped:
        warn(f"dropped the last {left_over}; {argument('remainder', 'pad')} keeps every row")
    return manifest


def attach(stage: Stage, attachments: Mapping[str, bytes | Path]) -> None:
    """Add further files to an export, each given as its content or as a path to copy."""
    for name, content in attachments.items():
        stage.folder(name.rpartition("/")[0])
        stage.write(name, [content] if isinstance(content, bytes) else file_blocks(content))


def _shards(stream: BatchStream) -> Iterator[Iterable[Batch]]:
    row_bytes = sum(column.dtype.itemsize * math.prod(column.shape) for column in stream.spec)
    step = min(max(SHARD_BYTES // max(row_bytes * stream.batch_size, 1), 1), MAX_SHARD_BATCHES)
    if stream.random_access and stream.count is not None:
        yield from (_BatchRange(stream, start, start + step) for start in range(0, stream.count, step))
        return
    batches = iter(stream)
    while group := list(itertools.islice(batches, step)):
        yield group


def _write_shard(plan: ExportPlan, stage: Stage, index: int, batches: Iterable[Batch]) -> ShardResult:
    files: dict[str, FileRecord] = {}
    gathered: dict[Destination, list[Array]] = {destination: [] for destination in plan.layout.gather}
    rows = dropped = done = 0
    for batch in batches:
        done += 1
        if not batch.rows or (batch.rows < plan.batch_size and plan.remainder == "drop"):
            dropped += batch.rows
            continue
        rows += batch.rows
        arrays = filled(batch.real(), plan.batch_size)
        name = f"{stem_of(plan.layout.file_name, plan.batch_size, batch.index)}.{plan.format}"
        for destination in plan.layout.inputs:
            array, path = _cast_column(arrays, destination, batch.index), f"out/{destination.path}/{name}"
            target = f"{stage.root}/{path}"
            files[path] = write_npy(target, array) if plan.format == "npy" else write_file(target, [raw_bytes(array)])
        for destination, parts in gathered.items():
            text = arrays[destination.column][: batch.rows]
            parts.append(
                _json_lines(text) if destination.is_text else _cast_column(arrays, destination, batch.index)[None]
            )
    if rows:
        files |= write_parts(
            stage, index, {destination.path: np.concatenate(parts) for destination, parts in gathered.items()}
        )
    return ShardResult(files, done, {"rows": rows, "dropped": dropped})


def _cast_column(arrays: Mapping[str, Array], destination: Destination, batch: int) -> Array:
    name = destination.column
    return cast_exactly(arrays[name], np.dtype(destination.dtype), f"column {name!r}, batch {batch}")


def _json_lines(texts: Array) -> Array:
    def decoded(value: bytes) -> str:
        return value.decode("utf-8", "surrogateescape")

    lines = "".join(json.dumps(row, default=decoded) + "\n" for row in texts.tolist())
    return np.frombuffer(lines.encode(), np.uint8)


def _check_attachments(names: Iterable[str], layout: Layout) -> None:
    taken = {MANIFEST, *(destination.path.lower() for destination in layout.destinations)}
    for name in names:
        if not is_inside(name) or name.count("/") > 1 or name.partition("/")[0].lower() in taken:
            raise SettingsError(f"{name!r} is outside the export, or an export in layout {layout.name} has that name")


def _manifest_entry(stream: BatchStream, destination: Destination, *leading: int) -> dict[str, Any]:
    column = stream.column(destination.column)
    shape = [*leading, *column.shape]
    return {"path": destination.path, "column": column.name, "dtype": destination.dtype or "text", "shape": shape}


def _model_description(plan: ExportPlan, stream: BatchStream, model: Signature) -> dict[str, Any]:
    """Check the folders against the model, and describe it for the manifest."""
    folders = [_manifest_entry(stream, destination, plan.batch_size) for destination in plan.layout.model_inputs]
    if fault := misfit(model, folders, plan.model_columns):
        raise SettingsError(f"{fault}; leave out what contradicts the model, such as a layout or a dtype")
    outputs = model.outputs_for(tuple(folder["shape"]) for folder in folders)
    return {"file": model.path.name, "inputs": [tensor.name for tensor in model.inputs], "outputs": outputs}


def _description(
    plan: ExportPlan, stream: BatchStream, rows: int, dropped: int, model: dict[str, Any]
) -> dict[str, Any]:
    batches = -(-rows // plan.batch_size)
    return {
        **({"model": model} if model else {}),
        "rows": rows,
        "dropped_rows": dropped,
        "batches": batches,
        "batch_size": plan.batch_size,
        "layout": plan.layout.name,
        "file_name": plan.layout.file_name,
        "file_format": plan.format,
        "inputs": [_manifest_entry(stream, destination, plan.batch_size) for destination in plan.layout.inputs],
        "model_inputs": [destination.path for destination in plan.layout.model_inputs],
        "gathered": [
            _manifest_entry(stream, destination, *([rows] if destination.is_text else [batches, plan.batch_size]))
            for destination in plan.layout.gather
        ],
    }
