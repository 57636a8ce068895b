"""Write a SQuAD export: the model's inputs in a layout, and beside them all that scoring needs on another machine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bridge.arguments import check_whole
from bridge.casting import parse_dtype
from bridge.errors import SettingsError, argument, warn
from bridge.exports.buckets import export_buckets, plan_buckets
from bridge.exports.layouts import Destination, Layout, load_layout, numbered_destinations
from bridge.exports.writer import export
from bridge.models.input_names import Inputs, input_columns
from bridge.models.signature import Signature, read_signature
from bridge.models.tokenizer_files import TokenizerDefinition
from bridge.storage.atomic import check_target
from bridge.storage.manifest import Manifest
from bridge.storage.npy import npy_blocks
from bridge.workers.shards import Compute

from ..batching.rows import LABELS, OTHER_NAMES, PACKED_INPUTS, Rows
from ..features.cache import prepare
from ..features.columns import FILES
from ..settings import DEFAULT_MAX_WINDOWS_PER_ROW, BatchSettings
from ..sources import Source
from .folder import PLAN_FILES, SCORING
from .model_settings import INPUT_COLUMNS, Choices, load_chosen_tokenizer, settled_by

MAX_BUCKETS = 16
"""Each bucket is a model to compile. A larger number is far more likely to be meant as a length."""


@dataclass(frozen=True)
class Exported:
    """The rows that were written, and the export's manifest without its list of files."""

    rows: Rows
    manifest: Manifest


def export_questions(
    source: Source,
    out: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    tokenizer: Any = None,
    settings: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
    pack: bool | None = None,
    max_windows_per_row: int = DEFAULT_MAX_WINDOWS_PER_ROW,
    inputs: Inputs | None = None,
    dtype: str | None = None,
    layout: Layout | str | os.PathLike[str] | None = None,
    buckets: int | Sequence[int] | None = None,
    format: Literal["bin", "npy"] = "bin",
    overwrite: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    trust_remote_code: bool = False,
) -> Exported:
    """Prepare a source's questions, and write them as a device's input files.

    What is None, or absent from `settings`, comes from the model if it says, and is the default otherwise. A given
    value that contradicts the model is an error. `settings` holds fields of `FeatureSettings`. `buckets` is a number
    of lengths to choose, or the lengths themselves.
    """
    chosen, compute = load_layout(layout or "squad"), compute or Compute()
    dtype = None if dtype is None else parse_dtype(dtype).name
    batch_size = None if batch_size is None else check_whole("batch_size", batch_size, 1)
    choices = Choices(tokenizer, settings or {}, batch_size, pack)
    signature = None if model is None else read_signature(model)
    if signature:
        choices = settled_by(signature, choices, inputs, trust_remote_code)
    windows = choices.feature_settings()
    lengths = _checked_buckets(buckets, windows.max_length, bool(choices.pack), signature)
    check_target(out, "buckets" if lengths else "export", overwrite=overwrite)

    definition = load_chosen_tokenizer(choices.tokenizer, trust_remote_code)
    features = prepare(source, definition, windows, cache_dir, compute)
    rows = Rows.of(features, windows_per_row=max_windows_per_row if choices.pack else None)
    chosen = _fitted(_with_inputs(chosen, rows, signature, inputs), rows, dtype)
    names = list(dict.fromkeys(destination.columns[0] for destination in chosen.inputs + chosen.gather))
    size = choices.batch_size or chosen.batch_size or BatchSettings.batch_size
    options: dict[str, Any] = {
        "layout": chosen,
        "format": format,
        "batch_size": size,
        "overwrite": overwrite,
        "workers": compute.workers,
        "scheduler": compute.scheduler,
        "details": {"squad": _description(rows, definition)},
        "attachments": _scoring_files(rows),
    }
    if signature:
        columns = input_columns(signature, INPUT_COLUMNS, inputs)
        named = {tensor.name: column for tensor, column in zip(signature.inputs, columns, strict=True)}
        options |= {"model": signature, "inputs": named if set(columns) <= set(names) else None}
    if not lengths:
        return Exported(rows, export(rows.stream(names, size), out, **options))
    if features.template.pads_left:
        warn(f"{definition.name} pads on the left, so a model with absolute positions may answer otherwise in buckets")
    plan = plan_buckets(features.lengths(np.arange(len(rows))), size, lengths)
    streams = {length: (rows.stream(names, size, numbers, length), numbers) for length, numbers in plan.items()}
    return Exported(rows, export_buckets(streams, out, **options))


def _checked_buckets(buckets: Any, max_length: int, pack: bool, model: Signature | None) -> int | list[int] | None:
    """Give the number of buckets, or their lengths with the full one among them."""
    if buckets is None or (not isinstance(buckets, Integral) and not np.size(buckets)):
        return None
    if pack:
        raise SettingsError(f"packed rows are all full length, so they do not go with {argument('buckets')}")
    if model and model.fixed(1, "max_length", None):
        raise SettingsError(
            f"{model.path} is fixed at length {max_length}, and {argument('buckets')} needs a model with a free length"
        )
    if np.ndim(buckets):
        return [*(check_whole("each bucket's length", length, 1, max_length) for length in buckets), max_length]
    if (count := check_whole(argument("buckets"), buckets, 1)) > MAX_BUCKETS:
        raise SettingsError(
            f"one number is a count of buckets, up to {MAX_BUCKETS}; for lengths, give a list such as "
            f"{argument('buckets', [min(count, max_length // 2), max_length])}"
        )
    return count


def _with_inputs(layout: Layout, rows: Rows, model: Signature | None, inputs: Inputs | None) -> Layout:
    """The squad layout's folders are the model's inputs. Any other layout names its own."""
    if layout != load_layout("squad"):
        if inputs and not model:
            raise SettingsError(f"{argument('inputs')} goes with the squad layout; {layout.name} names its own")
        return layout
    if model:
        folders = numbered_destinations(input_columns(model, INPUT_COLUMNS, inputs))
        folders = tuple(
            replace(folder, dtype=tensor.dtype) for folder, tensor in zip(folders, model.inputs, strict=True)
        )
    elif isinstance(inputs, Mapping):
        raise SettingsError(f"{argument('inputs')} names a model's inputs here, so it needs {argument('model')}")
    else:
        folders = numbered_destinations(inputs or rows.model_inputs, "int32")
    columns = [_column_for(folder.columns) for folder in folders]
    if len(set(columns)) < len(columns):
        raise SettingsError(f"{argument('inputs')} names the same column twice: {', '.join(columns)}")
    return replace(layout, inputs=folders)


def _fitted(layout: Layout, rows: Rows, dtype: str | None) -> Layout:
    """Give the layout in our column names, with labels only where the data has them."""
    account = rows.features.account
    available = {*rows.model_inputs, "unique_ids", *(LABELS if account.unlabelled < account.questions else ())}

    def fitted(destinations: Sequence[Destination]) -> tuple[Destination, ...]:
        ours = [replace(destination, columns=(_column_for(destination.columns),)) for destination in destinations]
        return tuple(
            destination for destination in ours if not destination.optional or destination.columns[0] in available
        )

    folders = [replace(folder, dtype=dtype) if dtype and folder.model_input else folder for folder in layout.inputs]
    layout = replace(layout, inputs=fitted(folders), gather=fitted(layout.gather))
    if rows.windows_per_row and not {folder.columns[0] for folder in layout.model_inputs}.issuperset(PACKED_INPUTS):
        raise SettingsError(f"a model needs {' and '.join(PACKED_INPUTS)} to keep packed windows apart; export both")
    return layout


def _column_for(names: Sequence[str]) -> str:
    ours = [OTHER_NAMES.get(name, name) for name in names]
    return next((name for name in ours if name in INPUT_COLUMNS + LABELS), ours[0])


def _description(rows: Rows, tokenizer: TokenizerDefinition) -> dict[str, Any]:
    description = rows.features.description()
    # The first release refuses counts that it does not know, so the later ones are written only if they say something.
    for count in ("guesses_left_out", "unchecked"):
        if not description["account"][count]:
            del description["account"][count]
    return {
        "tokenizer": tokenizer.name,
        "tokenizer_revision": tokenizer.revision,
        "tokenizer_fingerprint": tokenizer.fingerprint,
        "windows_per_row": rows.windows_per_row,
        **description,
    }


def _scoring_files(rows: Rows) -> dict[str, bytes | Path]:
    assert rows.features.folder is not None
    files: dict[str, bytes | Path] = {f"{SCORING}/{name}": rows.features.folder / name for name in FILES}
    if rows.windows is not None:
        plan = zip(PLAN_FILES, (rows.windows.values, rows.windows.offsets), strict=True)
        files |= {name: b"".join(npy_blocks(array.astype("int64"))) for name, array in plan}
    return files
