"""Read a packed folder back, with the masks and positions that a trainer derives. `datasets` is not needed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from ..arguments import as_path
from ..errors import DataError, counted, first_line
from ..ragged import Array, Ragged, owners
from ..storage.manifest import MANIFEST, Manifest, read_manifest, require_intact, trusting_manifest, validated
from ..stream import Arrays, Batch, BatchStream, Column
from .plan import MAX_CAPACITY
from .settings import COMPRESSED_MASK_BOUNDARIES, PackSettings

TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class Contents:
    """The part of a packed folder's manifest that reading needs."""

    rows: int
    data_files: Mapping[str, int]
    settings: PackSettings | None
    """None where the records were saved as they were."""
    most_per_row: int = 1


def from_packed(folder: str | os.PathLike[str], batch_size: int = 32) -> BatchStream:
    """Stream a folder that `pack` wrote, with the columns that MindFormers' loader would yield.

    These are `input_ids`, `labels`, `loss_mask`, `position_ids` and `actual_seq_len`, in int32. The last is padded with
    the sequence length, to the cap on samples a row or else to at least 128.

        dataset = bridge.to_mindspore(bridge.from_packed("packed", batch_size=2))

    Args:
        folder: The packed folder.
        batch_size: The number of rows in a batch.
    """
    folder = as_path(folder).absolute()
    manifest = read_manifest(folder, "pack")
    contents = contents_of(folder, manifest)
    settings = contents.settings
    if settings is None or settings.mode == "single":
        raise DataError(f"{folder} is not packed, as its config had no PackingHandler; open it with load_from_disk")
    require_intact(folder, manifest, contents.data_files)
    boundaries = max(COMPRESSED_MASK_BOUNDARIES, contents.most_per_row)
    if settings.max_per_row:
        boundaries = min(settings.max_per_row, max(boundaries, settings.seq_length))
    widths = dict.fromkeys(("input_ids", "labels", "loss_mask", "position_ids"), settings.seq_length)
    spec = [
        Column(name, np.dtype(np.int32), (width,)) for name, width in {**widths, "actual_seq_len": boundaries}.items()
    ]
    chunks = partial(_chunks, folder, contents, settings.seq_length, boundaries)
    stream = BatchStream.from_chunks(
        spec, partial(chunks, 0), batch_size, rows=contents.rows, fingerprint=manifest["manifest_sha256"]
    )
    return replace(stream, read=partial(_read_from_batch, spec, chunks, batch_size), random_access=True)


def read_row(folder: Path, manifest: Manifest, row: int) -> dict[str, Any]:
    """Read one row as it is stored, in plain Python values."""
    contents = contents_of(folder, manifest)
    if not 0 <= row < contents.rows:
        raise DataError(f"{folder} has the rows 0 to {contents.rows - 1}, and no row {row}")
    ends = zip(contents.data_files, accumulate(contents.data_files.values()), strict=True)
    require_intact(folder, manifest, [next(name for name, end in ends if row < end)])
    batch = next(_record_batches(folder, contents, row))
    values: dict[str, Any] = batch.slice(0, 1).to_pylist()[0]
    return values


def contents_of(folder: Path, manifest: Manifest) -> Contents:
    contents: Contents = validated(folder / MANIFEST, manifest, Contents)
    counts = contents.data_files.values()
    if sum(counts) != contents.rows or min(counts, default=0) < 1 or not 1 <= contents.most_per_row <= MAX_CAPACITY:
        raise DataError(f"{folder / MANIFEST} is damaged: its counts of rows do not agree")
    return contents


def _read_from_batch(spec: list[Column], chunks: Any, batch_size: int, start: int) -> Iterator[Batch]:
    rest = BatchStream.from_chunks(spec, partial(chunks, start * batch_size), batch_size)
    return (replace(batch, index=start + batch.index) for batch in rest)


def _record_batches(folder: Path, contents: Contents, skip: int) -> Iterator[Any]:
    import pyarrow as pa

    for name, rows in contents.data_files.items():
        if skip >= rows:
            skip -= rows
            continue
        path = folder / name
        try:
            with pa.memory_map(str(path)) as file:
                table = pa.ipc.open_stream(file).read_all()
            table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DataError(f"{path} is not a readable Arrow file: {first_line(error)}") from None
        if len(table) != rows:
            found = counted(len(table), "row")
            raise DataError(f"{path} has {found}, and the manifest says {rows:,}; write the folder again")
        yield from filter(len, table.slice(skip).to_batches())
        skip = 0


def _chunks(folder: Path, contents: Contents, length: int, boundaries: int, skip: int) -> Iterator[Arrays]:
    with trusting_manifest(folder):
        for batch in _record_batches(folder, contents, skip):
            ids, labels = (_ragged(batch[name]).values.reshape(-1, length).copy() for name in ("input_ids", "labels"))
            ends = _ragged(batch["actual_seq_len"])
            yield {
                "input_ids": ids,
                "labels": labels,
                "loss_mask": (labels >= 0).astype(np.int32),
                "position_ids": _position_ids(ends, length),
                "actual_seq_len": ends.padded(boundaries, length),
            }


def _ragged(lists: Any) -> Ragged:
    """View an Arrow list column through the buffer protocol, since `to_numpy` imports pandas."""
    offsets, values = np.asarray(lists.offsets.to_tensor()), np.asarray(lists.values.to_tensor())
    return Ragged(values[offsets[0] : offsets[-1]], offsets - offsets[0])


def _position_ids(ends: Ragged, length: int) -> Array:
    """Number the tokens from 0 in each sample, and again in the padding."""
    starts = np.zeros((len(ends), length + 1), np.int32)
    starts[owners(ends.lengths), ends.values] = ends.values
    position_ids: Array = np.arange(length, dtype=np.int32) - np.maximum.accumulate(starts[:, :length], axis=1)
    return position_ids
