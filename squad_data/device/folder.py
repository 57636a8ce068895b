"""Read an export of questions back: its rows, from the scoring files, and what it records of its model."""

from __future__ import annotations

import os
from dataclasses import dataclass

from bridge.errors import DataError
from bridge.exports.reader import Export, ExportFolder
from bridge.ragged import Ragged
from bridge.storage.manifest import Manifest, require_intact, trusting_manifest
from bridge.storage.npy import open_npy

from ..batching.rows import Rows
from ..features.columns import FILES, WINDOW_ANSWER_FILE, Features

SCORING = "scoring"
PLAN_FILES = (f"{SCORING}/row_windows.npy", f"{SCORING}/row_offsets.npy")
"""The windows of each packed row."""


@dataclass(frozen=True)
class SquadExport:
    """An export that holds questions."""

    folder: Export
    rows: Rows
    null_threshold: float | None
    """The no-answer threshold of the model that the export was made for, if it carries one."""
    max_answer_length: int | None
    """Likewise, that model's limit on the tokens in an answer."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> SquadExport:
        return cls.of(Export.open(path))

    @classmethod
    def of(cls, folder: Export) -> SquadExport:
        """Check the files that scoring reads. The inputs themselves need not have come along."""
        if not is_squad_export(folder.manifest):
            raise DataError(
                f"{folder.path} holds no questions: `squad-data export` did not write it, or it is only one bucket"
            )
        with trusting_manifest(folder.path):
            description = folder.manifest["details"]["squad"]
            per_row = description["windows_per_row"]
            version = folder.buckets[0].manifest["format_version"]
            files = [name for name in FILES if name != WINDOW_ANSWER_FILE or version >= 3]
            names = [*(f"{SCORING}/{name}" for name in files), *(PLAN_FILES if per_row else ())]
            require_intact(folder.path, folder.manifest, names)
            plan = Ragged(*(open_npy(folder.path / name) for name in PLAN_FILES)) if per_row else None
            rows = Rows(Features.open(folder.path / SCORING, description), plan, per_row)
            if len(rows) != folder.rows:
                raise ValueError("its row counts disagree")
            threshold = float(description["null_threshold"]) if "null_threshold" in description else None
        return cls(folder, rows, threshold, description.get("max_answer_length"))

    @property
    def model(self) -> str | None:
        """The name of the model's file, if the export was made for one."""
        name: str | None = self.folder.buckets[0].manifest.get("model", {}).get("file")
        return name

    def length(self, bucket: ExportFolder) -> int:
        """Give the tokens in each of a bucket's rows."""
        return int(bucket.manifest.get("length", self.rows.length))


def is_squad_export(manifest: Manifest) -> bool:
    return isinstance(details := manifest.get("details"), dict) and "squad" in details
