"""The folder that `datasets.load_from_disk` opens, written a shard at a time so that every release can read it.

`save_to_disk` itself runs on one machine, and names list columns `List`, which `datasets` before 4 cannot read.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import require
from ..storage.atomic import Stage
from ..storage.checksums import fingerprint_of, record_of
from ..storage.manifest import Manifest
from ..workers.shards import ShardResult

TOKENIZER_FILE = "tokenizer.json"


def write_data_file(stage: Stage, index: int, tables: Iterable[Any]) -> ShardResult:
    """Write one Arrow file. It has no schema metadata, so the column types stand in dataset_info.json alone."""
    name = f"out/data-{index:05d}.arrow"
    with open(stage.root / name, "wb") as file:
        writer = require("datasets.arrow_writer", "hf").ArrowWriter(stream=file, with_metadata=False)
        for table in tables:
            writer.write_table(table)
        rows, _ = writer.finalize()
    return ShardResult({name: record_of(stage.root / name)}, rows)


def publish(stage: Stage, shards: Sequence[ShardResult], features: Any, details: Mapping[str, Any]) -> Manifest:
    """Describe the data files, to `datasets` and in our manifest, and move the folder into place."""
    records = {name: record for name, record in stage.noted() if name.endswith(".arrow")}
    state: dict[str, Any] = {
        "_data_files": [{"filename": name} for name in records],
        "_fingerprint": fingerprint_of(records)[:16],
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    _write_json(stage, "state.json", state)
    _write_json(stage, "dataset_info.json", {"features": _for_every_release(features.to_dict())})
    rows = {name: shard.done for name, shard in zip(records, shards, strict=True)}
    return stage.publish({**details, "rows": sum(rows.values()), "data_files": rows})


def _for_every_release(feature: Any) -> Any:
    if not isinstance(feature, dict):
        return feature
    converted = {key: _for_every_release(value) for key, value in feature.items()}
    if converted.get("_type") != "List":
        return converted
    # A `Sequence` of records would mean a record of lists; a list of records is spelled as a JSON list.
    is_record = isinstance(converted["feature"], dict) and "_type" not in converted["feature"]
    return [converted["feature"]] if is_record else {**converted, "_type": "Sequence"}


def _write_json(stage: Stage, name: str, value: Any) -> None:
    stage.write(name, [json.dumps(value, indent=2).encode(), b"\n"])
