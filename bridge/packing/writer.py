"""Pack a data set into a folder that `datasets.load_from_disk` opens.

The first pass tokenizes shard by shard. The rows are then planned over all samples, and a second pass writes them.
Tokens wait on disk in between, so memory grows only by a few numbers a sample. `save_to_disk` is not used, since it
runs on one machine and names list columns `List`, which `datasets` before 4 cannot read.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError, argument, require, warn
from ..ragged import Array, Ragged
from ..storage.atomic import Stage, staged
from ..storage.checksums import fingerprint_of, record_of, write_file
from ..storage.manifest import FORMAT_VERSIONS, Manifest
from ..storage.npy import open_npy, part_path, raw_bytes, write_parts
from ..tokenizers.unknown_tokens import UnknownTokens
from ..workers.shards import Compute, ShardResult, run_shards
from .reader import TOKENIZER_FILE
from .rows import LENGTH, SAMPLE, arrange, assemble, token_file
from .samples import (
    TOKEN_COLUMNS,
    Samples,
    are_shifted,
    fit_samples,
    outcome_lines,
    read_tokens,
    total_outcomes,
)
from .settings import COMPRESSED_MASK_BOUNDARIES, PackSettings
from .tables import Slice, digest_of, files_of, in_stored_order, slices

TOKEN_SLICE_BYTES = 8 << 20
TEXT_SLICE_BYTES = 2 << 20
TOKENS_PER_FILE = 4 << 20

Encode = Callable[[Any, int], Samples]
"""Takes an Arrow table and the index of its first record. For a cluster, it must pickle."""


@dataclass(frozen=True)
class Target:
    """Where and how a packed folder is written."""

    folder: str | os.PathLike[str]
    overwrite: bool = False
    compute: Compute = field(default_factory=Compute)
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON for the manifest. It must identify `encode`, since it decides whether a run may be picked up."""
    tokenizer_json: bytes | None = None


def write_packed(
    dataset: Any,
    settings: PackSettings,
    target: Target,
    *,
    encode: Encode | tuple[str, ...] = TOKEN_COLUMNS,
    ignore_token: int | None = None,
    choose_rows: Callable[[int], Array] = np.arange,
) -> Manifest:
    """Pack a data set into the target's folder, and return its manifest.

    `encode` tokenizes, or names the columns of ids and labels. `ignore_token` is the label that those columns use
    besides -100, if it is not the one to write. `choose_rows` picks from the planned rows.
    """
    is_tokenized = isinstance(encode, tuple)
    size = TOKEN_SLICE_BYTES if is_tokenized else TEXT_SLICE_BYTES
    if isinstance(encode, tuple):
        encode = partial(read_tokens, encode, settings.ignore_token if ignore_token is None else ignore_token)
    dataset, places = in_stored_order(dataset)
    with _staging(dataset, size, target, [asdict(settings), hashlib.sha256(raw_bytes(places)).hexdigest()]) as stage:
        already_shifted = is_tokenized and _comes_shifted(dataset, encode)
        # A stage of its own, since each pass numbers its shards from 0.
        first_pass = replace(stage, root=stage.work / "samples")
        first_pass.work.mkdir(parents=True, exist_ok=True)
        work = partial(_tokenize_shard, encode, settings, already_shifted)
        jobs = slices(dataset, size)
        shards = run_shards(work, jobs, first_pass, target.compute, label="Reading", unit="samples", total=len(dataset))
        outcomes = total_outcomes(shard.info["outcomes"] for shard in shards)
        pieces = np.concatenate([np.array(open_npy(part_path(first_pass, "pieces", i))) for i in range(len(shards))])
        lines = outcome_lines(outcomes, len(dataset))
        if not len(pieces):
            raise DataError(f"nothing is left to pack: {'. '.join(lines)}")
        for line in lines:
            warn(line)
        tokens, unknown = (sum(shard.info.get(name, 0) for shard in shards) for name in ("tokens", "unknown"))
        if problem := UnknownTokens(unknown, tokens).problem("the tokenizer"):
            warn(problem)

        pieces, plan = arrange(pieces, places, settings)
        chosen = plan.rows.take(choose_rows(len(plan)))
        rows = Ragged(pieces[chosen.values], chosen.offsets)
        summary = _summary(rows, settings)
        firsts = np.array([shard.info["first"] for shard in shards])
        assembling = partial(_assemble_shard, firsts, first_pass.work, settings)
        parts = _rows_by_file(rows, settings)
        files = run_shards(assembling, parts, stage, target.compute, label="Packing", unit="rows", total=len(rows))
        if target.tokenizer_json:
            stage.write(TOKENIZER_FILE, [target.tokenizer_json])
        details = {
            **target.details,
            "settings": asdict(settings),
            "samples": len(dataset),
            "tokens": tokens,
            "outcomes": outcomes,
            "labels_came_shifted": already_shifted,
            "planned_rows": len(plan),
            "planned_tokens": plan.tokens,
            "lower_bound": plan.lower_bound,
            **summary,
        }
        return _publish(stage, files, _features(settings), details)


def write_records(dataset: Any, target: Target) -> Manifest:
    """Save a data set as it is, for a config that neither tokenizes nor packs."""
    with _staging(dataset, TOKEN_SLICE_BYTES, target, None) as stage:
        jobs = slices(dataset, TOKEN_SLICE_BYTES)
        files = run_shards(_copy_shard, jobs, stage, target.compute, label="Saving", unit="rows", total=len(dataset))
        return _publish(stage, files, dataset.features, {**target.details, "settings": None})


@contextmanager
def _staging(dataset: Any, size: int, target: Target, settings: Any) -> Iterator[Stage]:
    """Open a stage that a later run picks up only if the records, the settings and the libraries are the same."""
    if not len(dataset):
        raise DataError("there are no records to pack")
    files = files_of(dataset)
    layout = [FORMAT_VERSIONS["pack"], size, TOKENS_PER_FILE]
    fingerprint = fingerprint_of([digest_of(dataset, size), settings, target.details, _library_versions(), layout])
    with staged(target.folder, "pack", overwrite=target.overwrite, fingerprint=fingerprint) as stage:
        for file in files:
            file.require_unchanged()
        yield stage


@cache
def _library_versions() -> list[str]:
    """Other versions may plan or tokenize differently, and shards of two plans must not mix."""
    return [metadata.version(name) for name in ("numpy", "scipy", "tokenizers")]


def _comes_shifted(dataset: Any, encode: Encode) -> bool:
    """Whether the labels were shifted before they came, judged by the first slice that has any."""
    for piece in slices(dataset, TOKEN_SLICE_BYTES):
        samples = encode(piece.table(), piece.first)
        if (samples.labels >= 0).any():
            return are_shifted(samples)
    return False


def _tokenize_shard(
    encode: Encode, settings: PackSettings, already_shifted: bool, stage: Stage, index: int, job: Slice
) -> ShardResult:
    samples = encode(job.table(), job.first)
    pairs, pieces, outcomes = fit_samples(samples, job.first, settings, already_shifted)
    path = token_file(stage.work, index)
    files = write_parts(stage, index, {"pieces": pieces})
    files[f"work/{path.name}"] = write_file(path, [raw_bytes(pairs)])
    info = {"first": job.first, "tokens": len(pairs), "unknown": samples.unknown.count, "outcomes": outcomes}
    return ShardResult(files, len(samples.ids), info)


def _assemble_shard(
    firsts: Array, tokens: Path, settings: PackSettings, stage: Stage, index: int, rows: Ragged
) -> ShardResult:
    return _write_data_file(stage, index, assemble(rows, firsts, tokens, settings))


def _copy_shard(stage: Stage, index: int, job: Slice) -> ShardResult:
    return _write_data_file(stage, index, [job.table()])


def _rows_by_file(rows: Ragged, settings: PackSettings) -> Iterator[Ragged]:
    files = min(-(-len(rows) * settings.seq_length // TOKENS_PER_FILE), len(rows))
    return map(rows.take, np.array_split(np.arange(len(rows)), files))


def _features(settings: PackSettings) -> Any:
    datasets = require("datasets", "hf")
    names: Sequence[str] = ("input_ids", "labels", "actual_seq_len")[: 2 if settings.mode == "single" else 3]
    return datasets.Features({name: datasets.List(datasets.Value("int32")) for name in names})


def _summary(rows: Ragged, settings: PackSettings) -> dict[str, Any]:
    if not len(rows):
        raise DataError("the handlers after PackingHandler leave no rows")
    tokens, most = int(rows.values[:, LENGTH].sum()), int(rows.lengths.max())
    if settings.max_per_row is None and most > COMPRESSED_MASK_BOUNDARIES:
        warn(
            f"a row holds {most:,} samples, and MindFormers' compressed mask takes {COMPRESSED_MASK_BOUNDARIES}; "
            f"if you train with that mask, pass {argument('max_per_row', COMPRESSED_MASK_BOUNDARIES)}"
        )
    return {
        "packed_samples": int(np.count_nonzero(np.bincount(rows.values[:, SAMPLE]))),
        "packed_tokens": tokens,
        "fill": tokens / (len(rows) * settings.seq_length),
        "most_per_row": most,
    }


def _write_data_file(stage: Stage, index: int, tables: Iterable[Any]) -> ShardResult:
    """Write one Arrow file. It has no schema metadata, so the column types stand in dataset_info.json alone."""
    name = f"out/data-{index:05d}.arrow"
    with open(stage.root / name, "wb") as file:
        writer = require("datasets.arrow_writer", "hf").ArrowWriter(stream=file, with_metadata=False)
        for table in tables:
            writer.write_table(table)
        rows, _ = writer.finalize()
    return ShardResult({name: record_of(stage.root / name)}, rows)


def _publish(stage: Stage, shards: Sequence[ShardResult], features: Any, details: Mapping[str, Any]) -> Manifest:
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
    info = {"features": _in_old_spelling(features.to_dict())}
    for name, content in (("state.json", state), ("dataset_info.json", info)):
        stage.write(name, [json.dumps(content, indent=2).encode(), b"\n"])
    rows = {name: shard.done for name, shard in zip(records, shards, strict=True)}
    return stage.publish({**details, "rows": sum(rows.values()), "data_files": rows})


def _in_old_spelling(feature: Any) -> Any:
    """Spell list columns as `datasets` did before 4, which later releases read too."""
    if not isinstance(feature, dict):
        return feature
    converted = {key: _in_old_spelling(value) for key, value in feature.items()}
    if converted.get("_type") != "List":
        return converted
    # A `Sequence` of records would mean a record of lists; a list of records is spelled as a JSON list.
    is_record = isinstance(converted["feature"], dict) and "_type" not in converted["feature"]
    return [converted["feature"]] if is_record else {**converted, "_type": "Sequence"}
