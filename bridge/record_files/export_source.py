"""Export record files, a saved Hugging Face data set or a packed folder: open, rename, pad, sample and write."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..adapters.huggingface import huggingface_stream
from ..adapters.intake import Chunk, Chunks, Intake, WherePresent
from ..adapters.values import Values
from ..casting import parse_dtype
from ..errors import SettingsError, argument, counted, warn
from ..exports.layouts import DEFAULT_LAYOUT, layout_for, numbered_destinations
from ..exports.plan import ExportOptions, ExportPlan, plan_export
from ..exports.writer import write_export
from ..ordering import draws
from ..packing.reader import from_packed
from ..reading.inputs import InputFile, unchanged
from ..reading.splits import has_saved_splits, is_saved, open_saved, saved_files
from ..storage.atomic import check_target
from ..storage.manifest import MANIFEST, Manifest, read_manifest, require_intact
from ..stream import Arrays, Batch, BatchStream
from ..workers.shards import Compute
from .files import expanded, input_files
from .mindrecord import mindrecord_stream, read_header
from .tfrecord import tfrecord_stream


@dataclass(frozen=True)
class RecordExportOptions(ExportOptions):
    """The options of `squad-data export-records`. They name columns as the source does."""

    columns: Sequence[str] | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    dtypes: Sequence[str] = ()
    """Each is `COLUMN=DTYPE`, or a dtype alone for every integer or every float column."""
    pad_to: Mapping[str, list[int]] = field(default_factory=dict)
    pad_value: Mapping[str, float] = field(default_factory=dict)
    limit: int | None = None
    sample: float | None = None
    seed: int = 0
    schema: Path | None = None
    split: str | None = None


def export_records(paths: Sequence[Path], out: Path, options: RecordExportOptions) -> Manifest:
    """Write the records as a device's input files, and give the manifest."""
    size = options.batch_size_or(1)
    check_target(out, "export", overwrite=options.overwrite)

    def opened(pad_to: Mapping[str, list[int]], pad_value: Mapping[str, float]) -> BatchStream:
        intake = Intake(_columns_to_read(options), pad_to, pad_value, None if options.sample else options.limit)
        return _open_records(paths, intake, size, options.schema, options.split)

    stream = opened(options.pad_to, {} if options.model else options.pad_value)
    plan = _plan(stream, options)
    if options.model:
        # Only now is it known which columns the model takes, so the files are opened again to pad those.
        stream = opened({**_model_lengths(stream, plan, options.rename), **options.pad_to}, options.pad_value)
    stream = stream.rename(options.rename) if options.rename else stream
    if options.sample:
        stream = selected(stream, options.limit, options.sample, options.seed)
    return write_export(stream, out, plan, Compute())


def _open_records(
    paths: Sequence[Path], intake: Intake, batch_size: int, schema: Path | None, split: str | None
) -> BatchStream:
    """Open a source of any kind, which is told by its content. Any other folder stands for the record files in it."""
    paths = expanded(paths)
    saved = [path for path in paths if is_saved(path)]
    if saved and len(paths) > 1:
        raise SettingsError(f"{saved[0]} is a saved data set, which is exported alone")
    if split is not None and not (saved and has_saved_splits(saved[0])):
        raise SettingsError(f"{argument('split')} is for a saved Hugging Face data set that has splits")
    files = [] if saved else [file.name for file in input_files(paths)]
    is_tfrecord = bool(files) and read_header(InputFile.of(files[0])) is None
    if schema is not None and not is_tfrecord:
        raise SettingsError(f"{argument('schema')} is for TFRecord files; other sources have their own")
    if is_tfrecord:
        return tfrecord_stream(files, schema, intake, batch_size)
    if files:
        return mindrecord_stream(files, intake, batch_size)
    if (saved[0] / MANIFEST).is_file():
        manifest = read_manifest(saved[0], "pack")
        if (manifest.get("settings") or {}).get("mode", "single") != "single":
            return _open_packed(saved[0], intake, batch_size)
        require_intact(saved[0], manifest, manifest["files"])
    return _open_data_set(saved[0], split, intake, batch_size)


def _open_packed(folder: Path, intake: Intake, batch_size: int) -> BatchStream:
    stream = from_packed(folder, batch_size=batch_size)
    stream = stream.select(*intake.chosen(stream.names, str(folder)))
    if not intake.pad_to and intake.limit is None:
        return stream

    def read() -> Chunks:
        for batch in stream:
            yield Chunk({name: Values(array) for name, array in batch.real().items()}, batch.index * batch_size)

    return intake.stream(read, batch_size, place=str(folder), rows=stream.rows, fingerprint=stream.fingerprint)


def _open_data_set(folder: Path, split: str | None, intake: Intake, batch_size: int) -> BatchStream:
    files = [InputFile.of(path) for path in saved_files(folder, split)[1]]
    stream = huggingface_stream(open_saved(folder, split), intake, batch_size, str(folder))

    def read(start: int) -> Iterator[Batch]:
        with unchanged(files):
            yield from stream.read(start)

    return replace(stream, read=read)


def selected(stream: BatchStream, limit: int | None, sample: float | None, seed: int) -> BatchStream:
    """Keep a seeded sample of the rows, the first `limit` rows, or the first of the sample. A warning counts them."""
    if limit is None and sample is None:
        return stream

    def chunks() -> Iterator[Arrays]:
        is_drawn, read, kept = draws(sample, seed), 0, 0
        for batch in stream:
            rows = np.flatnonzero(np.fromiter(is_drawn, bool, batch.rows))[: None if limit is None else limit - kept]
            read, kept = read + batch.rows, kept + len(rows)
            yield {name: array[rows] for name, array in batch.arrays.items()}
            if kept == limit:
                break
        warn(f"kept {kept:,} of the {counted(read, 'row')} that were read")

    return BatchStream.from_chunks(stream.spec, chunks, stream.batch_size)


def _columns_to_read(options: RecordExportOptions) -> Sequence[str] | None:
    """With a named layout, only the columns that it can use are read, so the others may be ragged or missing."""
    if options.columns or not options.named_layout:
        return options.columns or None
    usable = {name for destination in options.named_layout.destinations for name in destination.accepted_names}
    return WherePresent([*options.rename, *sorted(usable)])


def _plan(stream: BatchStream, options: RecordExportOptions) -> ExportPlan:
    """Plan the export of a stream whose columns still have the source's names."""
    dtypes = {
        options.rename.get(name, name): dtype for name, dtype in _dtypes_by_column(stream, options.dtypes).items()
    }
    stream, default = stream.rename(options.rename), None
    if options.columns and not options.model and (usual := layout_for(stream.spec)).name == DEFAULT_LAYOUT:
        # The default layout has an order of its own, and the user's order comes first.
        default = replace(usual, name="columns", inputs=numbered_destinations(stream.names), gather=())
    plan = plan_export(stream.spec, options, stream.batch_size, default)
    return plan.with_dtypes({one.path: dtypes[one.column] for one in plan.layout.destinations if one.column in dtypes})


def _model_lengths(stream: BatchStream, plan: ExportPlan, rename: Mapping[str, str]) -> dict[str, list[int]]:
    """Give the length that the model fixes for each input's rows, by the source's name for the column."""
    source_names = {new: old for old, new in rename.items()}
    names = [source_names.get(folder.column, folder.column) for folder in plan.layout.model_inputs]
    return {
        name: [length]
        for name, tensor in zip(names, plan.model.inputs if plan.model else (), strict=False)
        if stream.column(name).shape and (length := tensor.size(1))
    }


def _dtypes_by_column(stream: BatchStream, dtypes: Sequence[str]) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for entry in sorted(dtypes, key=lambda entry: "=" in entry):
        name, _, dtype_name = entry.rpartition("=")
        dtype = parse_dtype(dtype_name)
        if name and stream.column(name).dtype.kind == "O":
            raise SettingsError(f"column {name!r} holds text, which cannot be cast to {dtype}")
        kinds = "f" if dtype.kind == "f" else "iu"
        names = [name] if name else [column.name for column in stream.spec if column.dtype.kind in kinds]
        if not names:
            raise SettingsError(f"no column is of the same kind as {dtype}; name one, as in {stream.names[0]}={dtype}")
        wanted |= dict.fromkeys(names, dtype.name)
    return wanted
