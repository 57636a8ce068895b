"""Read an export folder back, checking each file against the manifest as it is read."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..arguments import as_path
from ..errors import DataError
from ..ragged import Array
from ..storage.checksums import fingerprint_of
from ..storage.manifest import Manifest, read_manifest, require_intact, trusting_manifest, wrong_kind
from ..storage.npy import open_npy
from ..stream import Arrays
from .layouts import builtin_layouts, load_layout, stem_of

EXPORT_KINDS = ("export", "buckets")
ROW_NUMBERS = "row_numbers.npy"
"""In a bucketed export, this file gives each stored row's number in the whole, bucket after bucket."""

Entry = dict[str, Any]
"""A folder, a gathered file or a model's output, as a manifest describes it."""


@dataclass(frozen=True, eq=False)
class ExportFolder:
    """Batches of one shape: a plain export, or one bucket."""

    path: Path
    manifest: Manifest
    rows: int
    batches: int
    batch_size: int
    file_name: str
    model_inputs: tuple[Entry, ...]
    """The folders that the model takes, in its order."""

    @classmethod
    def of(cls, folder: Path, manifest: Manifest) -> ExportFolder:
        with trusting_manifest(folder):
            rows, batches, size = (int(manifest[key]) for key in ("rows", "batches", "batch_size"))
            if not 0 < batches == -(-rows // size) <= len(manifest["files"]):
                raise ValueError("its counts disagree")
            return cls(folder, manifest, rows, batches, size, str(manifest["file_name"]), _model_inputs(manifest))

    @property
    def outputs(self) -> list[Entry]:
        """The outputs of the model that shaped the export, if one did."""
        return list(self.manifest.get("model", {}).get("outputs", ()))

    def stem(self, batch: int | str) -> str:
        return stem_of(self.file_name, self.batch_size, batch)

    def real_rows(self, batch: int) -> int:
        return min(self.batch_size, self.rows - batch * self.batch_size)

    def checksum(self, entry: Entry, batch: int) -> str:
        with trusting_manifest(self.path):
            return str(self.manifest["files"][self._file(entry, batch)]["sha256"])

    @cached_property
    def input_checksums(self) -> list[str]:
        """The checksum of each file that the model is fed, batch by batch."""
        return [self.checksum(entry, batch) for batch in range(self.batches) for entry in self.model_inputs]

    def input(self, entry: Entry, batch: int) -> Array:
        """Give one folder's batch as the device sees it, filler included."""
        with trusting_manifest(self.path):
            return self._read(self._file(entry, batch), entry)

    def inputs(self, batch: int) -> Arrays:
        with trusting_manifest(self.path):
            return {entry["column"]: self.input(entry, batch) for entry in self.manifest["inputs"]}

    def gathered(self) -> Arrays:
        """Give the gathered columns' real rows."""
        arrays = {}
        with trusting_manifest(self.path):
            for entry in self.manifest["gathered"]:
                array = self._read(entry["path"], entry)
                arrays[entry["column"]] = array if entry["dtype"] == "text" else np.concatenate(array)[: self.rows]
        return arrays

    def row(self, row: int) -> Arrays:
        batch, place = divmod(row, self.batch_size)
        inputs = {name: array[place, ...] for name, array in self.inputs(batch).items()}
        return inputs | {name: array[row, ...] for name, array in self.gathered().items()}

    def _file(self, entry: Entry, batch: int) -> str:
        return f"{entry['path']}/{self.stem(batch)}.{self.manifest['file_format']}"

    def _read(self, name: str, entry: Entry) -> Array:
        require_intact(self.path, self.manifest, [name])
        if entry["dtype"] == "text":
            rows = np.array([json.loads(line) for line in (self.path / name).read_bytes().splitlines()], object)
            return np.asarray(np.frompyfunc(lambda text: text.encode("utf-8", "surrogateescape"), 1, 1)(rows))
        if name.endswith(".npy"):
            return np.array(open_npy(self.path / name))
        return np.fromfile(self.path / name, np.dtype(entry["dtype"]).newbyteorder("<")).reshape(entry["shape"])


@dataclass(frozen=True, eq=False)
class Export:
    """A whole export. A plain one is its own single bucket."""

    path: Path
    manifest: Manifest
    buckets: tuple[ExportFolder, ...]

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Export:
        return cls.of(as_path(folder), read_manifest(folder))

    @classmethod
    def of(cls, folder: Path, manifest: Manifest) -> Export:
        if manifest["kind"] not in EXPORT_KINDS:
            raise wrong_kind(folder, manifest["kind"], "export")
        if manifest["kind"] == "export":
            return cls(folder, manifest, (ExportFolder.of(folder, manifest),))
        buckets = []
        with trusting_manifest(folder):
            for head in manifest["buckets"]:
                prefix = f"{head['folder']}/"
                files = {
                    name[len(prefix) :]: file for name, file in manifest["files"].items() if name.startswith(prefix)
                }
                buckets.append(ExportFolder.of(folder / head["folder"], head | {"files": files}))
        return cls(folder, manifest, tuple(buckets))

    @property
    def rows(self) -> int:
        return sum(bucket.rows for bucket in self.buckets)

    @property
    def batches(self) -> int:
        return sum(bucket.batches for bucket in self.buckets)

    @property
    def inputs_fingerprint(self) -> str:
        """A digest of all that the model is fed."""
        return fingerprint_of([checksum for bucket in self.buckets for checksum in bucket.input_checksums])

    def fingerprints(self) -> list[str]:
        """Give the digests by which results are recognised as this export's.

        They cover all the inputs, each bucket's inputs, and the details. The last stays the same when the same rows
        are exported again with another dtype or input order.
        """
        details = self.manifest.get("details")
        buckets = [fingerprint_of(bucket.input_checksums) for bucket in self.buckets]
        return [self.inputs_fingerprint, *buckets, *([fingerprint_of(details)] if details else [])]

    @cached_property
    def row_numbers(self) -> dict[ExportFolder, Array]:
        """The numbers that each bucket's rows have in the whole."""
        if self.manifest["kind"] == "export":
            return {self.buckets[0]: np.arange(self.rows)}
        require_intact(self.path, self.manifest, [ROW_NUMBERS])
        numbers = np.array(open_npy(self.path / ROW_NUMBERS))
        with trusting_manifest(self.path):
            if not np.array_equal(np.sort(numbers), np.arange(self.rows)):
                raise ValueError("its buckets do not hold every row once")
        ends = np.cumsum([bucket.rows for bucket in self.buckets])
        return dict(zip(self.buckets, np.split(numbers, ends[:-1]), strict=True))

    def each_batch(self) -> Iterator[tuple[ExportFolder, int, Array]]:
        """Give each batch's bucket, its number there, and the numbers of its real rows."""
        for bucket, numbers in self.row_numbers.items():
            for batch in range(bucket.batches):
                yield bucket, batch, numbers[batch * bucket.batch_size : (batch + 1) * bucket.batch_size]

    def locate(self, row: int) -> tuple[ExportFolder, int]:
        """Give the bucket that holds a row, and the row's place in it."""
        for bucket, numbers in self.row_numbers.items():
            for place in np.flatnonzero(numbers == row):
                return bucket, int(place)
        raise DataError(f"{self.path} has rows 0 to {self.rows - 1:,}, and no row {row:,}")

    def only_bucket(self) -> ExportFolder:
        if len(self.buckets) > 1:
            raise DataError(f"{self.path} has rows of several lengths; read one at a time, as {self.buckets[0].path}")
        return self.buckets[0]


def read_export(folder: str | os.PathLike[str]) -> Arrays:
    """Give every column of an export, by name, in row order and without filler rows.

        input_ids = bridge.read_export("inputs")["input_ids"]

    Args:
        folder: An export, or one bucket of one. Each file is checked against the manifest.
    """
    export = Export.open(folder).only_bucket()
    batches = [export.inputs(batch) for batch in range(export.batches)]
    inputs = {name: np.concatenate([batch[name] for batch in batches])[: export.rows] for name in batches[0]}
    return inputs | export.gathered()


def _model_inputs(manifest: Manifest) -> tuple[Entry, ...]:
    if "model_inputs" in manifest:
        return tuple(entry for entry in manifest["inputs"] if entry["path"] in manifest["model_inputs"])
    # The first release did not record them, but a built-in layout knows.
    known = load_layout(manifest["layout"]).inputs if manifest["layout"] in builtin_layouts() else ()
    others = {destination.path for destination in known if not destination.model_input}
    return tuple(entry for entry in manifest["inputs"] if entry["path"] not in others)
