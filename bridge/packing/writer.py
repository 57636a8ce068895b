"""Pack a data set into a folder: admit the samples shard by shard, plan over all of them, then assemble the rows.

Tokens wait on disk between the two passes, so memory grows only by a few numbers a sample.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from ..storage.checksums import fingerprint_of, write_file
from ..storage.manifest import FORMAT_VERSIONS, Manifest
from ..storage.npy import open_npy, part_path, raw_bytes, write_parts
from ..workers.shards import Compute, ShardResult, run_shards
from .arrange import LENGTH, SAMPLE, arrange
from .assemble import assemble
from .samples import (
    TOKEN_COLUMNS,
    OutcomeCount,
    Samples,
    admit,
    are_shifted,
    outcome_lines,
    read_tokens,
    total_outcomes,
)
from .saved import TOKENIZER_FILE, publish, write_data_file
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
        work = partial(_admit_shard, encode, settings, already_shifted)
        jobs = slices(dataset, size)
        shards = run_shards(work, jobs, first_pass, target.compute, label="Reading", unit="samples", total=len(dataset))
        outcomes = total_outcomes(shard.info["outcomes"] for shard in shards)
        pieces = np.concatenate([np.array(open_npy(part_path(first_pass, "pieces", i))) for i in range(len(shards))])
        _report(outcomes, len(dataset), is_all_lost=not len(pieces))

        pieces, plan = arrange(pieces, places, settings)
        chosen = plan.rows.take(choose_rows(len(plan)))
        rows = Ragged(pieces[chosen.values], chosen.offsets)
        summary = _summary(rows, settings)
        firsts = np.array([shard.info["first"] for shard in shards])
        assembling = partial(_assemble_shard, firsts, partial(_pairs_path, first_pass), settings)
        parts = _rows_by_file(rows, settings)
        files = run_shards(assembling, parts, stage, target.compute, label="Packing", unit="rows", total=len(rows))
        if target.tokenizer_json:
            stage.write(TOKENIZER_FILE, [target.tokenizer_json])
        details = {
            **target.details,
            "settings": asdict(settings),
            "samples": len(dataset),
            "tokens": sum(shard.info["tokens"] for shard in shards),
            "outcomes": outcomes,
            "labels_came_shifted": already_shifted,
            "planned_rows": len(plan),
            "planned_tokens": plan.tokens,
            "lower_bound": plan.lower_bound,
            **summary,
        }
        return publish(stage, files, _features(settings), details)


def write_records(dataset: Any, target: Target) -> Manifest:
    """Save a data set as it is, for a config that neither tokenizes nor packs."""
    with _staging(dataset, TOKEN_SLICE_BYTES, target, None) as stage:
        jobs = slices(dataset, TOKEN_SLICE_BYTES)
        files = run_shards(_copy_shard, jobs, stage, target.compute, label="Saving", unit="rows", total=len(dataset))
        return publish(stage, files, dataset.features, {**target.details, "settings": None})


@contextmanager
def _staging(dataset: Any, size: int, target: Target, settings: Any) -> Iterator[Stage]:
    if not len(dataset):
        raise DataError("there are no records to pack")
    files = files_of(dataset)
    layout = [FORMAT_VERSIONS["pack"], size, TOKENS_PER_FILE]
    fingerprint = fingerprint_of([digest_of(dataset, size), settings, target.details, _releases(), layout])
    with staged(target.folder, "pack", overwrite=target.overwrite, fingerprint=fingerprint) as stage:
        for file in files:
            file.require_unchanged()
        yield stage


@cache
def _releases() -> list[str]:
    """List the libraries' versions. Others may plan or tokenize differently, and shards of two plans must not mix."""
    return [metadata.version(name) for name in ("numpy", "scipy", "tokenizers")]


def _comes_shifted(dataset: Any, encode: Encode) -> bool:
    for piece in slices(dataset, TOKEN_SLICE_BYTES):
        samples = encode(piece.table(), piece.first)
        if (samples.labels >= 0).any():
            return are_shifted(samples)
    return False


def _pairs_path(stage: Stage, index: int) -> Path:
    return stage.work / f"{index}.pairs"


def _admit_shard(
    encode: Encode, settings: PackSettings, already_shifted: bool, stage: Stage, index: int, job: Slice
) -> ShardResult:
    samples = encode(job.table(), job.first)
    admitted = admit(samples, job.first, settings, already_shifted)
    path = _pairs_path(stage, index)
    files = write_parts(stage, index, {"pieces": admitted.pieces})
    files[f"work/{path.name}"] = write_file(path, [raw_bytes(admitted.pairs)])
    info = {"first": job.first, "tokens": len(admitted.pairs), "outcomes": admitted.outcomes}
    return ShardResult(files, len(samples.ids), info)


def _assemble_shard(
    firsts: Array, path_of: Callable[[int], Path], settings: PackSettings, stage: Stage, index: int, rows: Ragged
) -> ShardResult:
    return write_data_file(stage, index, assemble(rows, firsts, path_of, settings))


def _copy_shard(stage: Stage, index: int, job: Slice) -> ShardResult:
    return write_data_file(stage, index, [job.table()])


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


def _report(outcomes: Mapping[str, OutcomeCount], samples: int, is_all_lost: bool) -> None:
    lines = outcome_lines(outcomes, samples)
    if is_all_lost:
        raise DataError(f"nothing is left to pack: {'. '.join(lines)}")
    for line in lines:
        warn(line)
