"""Fit a source's columns to an export: which to read, under what names, as what dtypes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..adapters.huggingface import huggingface_stream
from ..adapters.intake import Chunk, Chunks, Intake, WherePresent
from ..adapters.values import Values
from ..casting import parse_dtype
from ..errors import SettingsError, argument, counted, warn
from ..exports.layouts import Destination, Layout, layout_for, numbered_destinations
from ..exports.model_fit import layout_for_model
from ..models.input_names import Inputs
from ..models.signature import Signature
from ..ordering import draws
from ..reading.huggingface import has_saved_splits, is_saved, open_saved, saved_files
from ..reading.inputs import InputFile, unchanged
from ..storage.manifest import MANIFEST, read_manifest, require_intact
from ..stream import Arrays, Batch, BatchStream
from .files import expanded, input_files
from .mindrecord import mindrecord_stream, read_header
from .tfrecord import tfrecord_stream

# Open whatever `export-records` is given: record files, a saved Hugging Face data set, or a packed folder.


def open_records(
    paths: Sequence[Path], intake: Intake, batch_size: int, *, schema: Path | None = None, split: str | None = None
) -> BatchStream:
    """The kind of source is told by its content. Any other folder stands for the record files in it."""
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
            return _packed(saved[0], intake, batch_size)
        require_intact(saved[0], manifest, manifest["files"])
    return _saved(saved[0], split, intake, batch_size)


def _packed(folder: Path, intake: Intake, batch_size: int) -> BatchStream:
    from ..packing.reader import from_packed

    stream = from_packed(folder, batch_size=batch_size)
    stream = stream.select(*intake.chosen(stream.names, str(folder)))
    if not intake.pad_to and intake.limit is None:
        return stream

    def read() -> Chunks:
        for batch in stream:
            yield Chunk({name: Values(array) for name, array in batch.real().items()}, batch.index * batch_size)

    return intake.stream(read, batch_size, place=str(folder), rows=stream.rows, fingerprint=stream.fingerprint)


def _saved(folder: Path, split: str | None, intake: Intake, batch_size: int) -> BatchStream:
    files = [InputFile.of(path) for path in saved_files(folder, split)[1]]
    stream = huggingface_stream(open_saved(folder, split), intake, batch_size, str(folder))

    def read(start: int) -> Iterator[Batch]:
        with unchanged(files):
            yield from stream.read(start)

    return replace(stream, read=read)


# A part of a stream's rows, for a quick experiment: a seeded sample, the first rows, or the first of the sample.


def selected(stream: BatchStream, limit: int | None, sample: float | None, seed: int) -> BatchStream:
    """The limit stops the reading. How many rows were kept is said in a warning."""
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


def wanted_by(layout: Layout, rename: Mapping[str, str]) -> WherePresent:
    """Give the source's columns that the layout can use. Others are not read, so they may be ragged or missing."""
    used = {name for destination in layout.inputs + layout.gather for name in destination.columns}
    return WherePresent([*rename, *sorted(used)])


def arranged(
    stream: BatchStream,
    layout: Layout | None,
    rename: Mapping[str, str],
    dtypes: Sequence[str],
    *,
    keep_order: bool,
    model: Signature | None = None,
    inputs: Inputs | None = None,
) -> tuple[BatchStream, Layout]:
    """Give the renamed stream and its layout. Each of `dtypes` is `COLUMN=DTYPE`, or a dtype for its whole kind."""
    wanted = {rename.get(name, name): dtype for name, dtype in _dtypes_by_column(stream, dtypes).items()}
    stream = stream.rename(rename) if rename else stream
    if layout is None and model:
        layout = layout_for_model(stream.spec, model, inputs)
    elif layout is None:
        layout = layout_for(stream.spec)
        if keep_order and layout.name != "columns":
            layout = replace(layout, name="columns", inputs=numbered_destinations(stream.names), gather=())
    layout = layout.matched(stream.spec)

    def cast(destinations: Sequence[Destination]) -> tuple[Destination, ...]:
        return tuple(
            replace(destination, dtype=wanted.get(destination.columns[0], destination.dtype))
            for destination in destinations
        )

    return stream, replace(layout, inputs=cast(layout.inputs), gather=cast(layout.gather))


def fixed_lengths(
    stream: BatchStream, layout: Layout, model: Signature, rename: Mapping[str, str]
) -> dict[str, list[int]]:
    """Give the length that the model fixes for each input's rows, by the source's name for the column."""
    source_names = {new: old for old, new in rename.items()}
    columns = [stream.column(destination.columns[0]) for destination in layout.model_inputs]
    return {
        source_names.get(column.name, column.name): [length]
        for column, tensor in zip(columns, model.inputs, strict=False)
        if column.shape and (length := tensor.size(1))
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
