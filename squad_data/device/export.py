"""Export questions: the model's inputs in a layout, and beside them all that scoring needs on another machine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arguments import check_whole
from bridge.casting import parse_dtype
from bridge.errors import SettingsError, argument, warn
from bridge.exports.buckets import export_buckets, plan_buckets
from bridge.exports.layouts import DEFAULT_LAYOUT, load_layout, numbered_destinations
from bridge.exports.plan import ExportOptions, ExportPlan, plan_export
from bridge.exports.writer import write_export
from bridge.models.input_names import input_columns, meaning
from bridge.models.signature import Signature
from bridge.storage.atomic import check_target
from bridge.storage.manifest import Manifest
from bridge.storage.npy import npy_blocks
from bridge.workers.shards import Compute

from ..batching.rows import INPUTS, LABELS, PACKED_INPUTS, Rows
from ..checkpoints.onnx_checks import preprocessing_for_graph, takes_packed_rows
from ..features.cache import prepare
from ..features.columns import FILES
from ..features.preprocessing import Choices, Preprocessing
from ..settings import DEFAULT_MAX_WINDOWS_PER_ROW, BatchSettings, stored_threshold
from ..sources import Source
from .folder import PLAN_FILES, SCORING

MAX_BUCKETS = 16
"""Each bucket is a model to compile. A larger number is far more likely to be meant as a length."""

_INPUT_COLUMNS = (*INPUTS, *PACKED_INPUTS, "unique_ids")
# Threads that write small files mostly wait for the interpreter lock. So many tokens repay starting a process.
_TOKENS_PER_PROCESS = 1 << 23


@dataclass(frozen=True)
class QuestionExportOptions(ExportOptions):
    """The options of `squad-data export`. Without a model, `inputs` lists the columns to write."""

    dtype: str | None = None
    buckets: int | Sequence[int] | None = None
    """A number of row lengths to choose, or the lengths themselves."""
    pack: bool = False
    """A model that takes packed rows gets them without this."""
    max_windows_per_row: int = DEFAULT_MAX_WINDOWS_PER_ROW


def export_questions(
    source: Source,
    out: str | os.PathLike[str],
    choices: Choices,
    options: QuestionExportOptions,
    cache_dir: str | os.PathLike[str] | None,
    compute: Compute,
) -> tuple[Rows, Manifest]:
    """Prepare a source's questions, write them as a device's input files, and give the rows and the manifest."""
    if not options.layout or options.named_layout == load_layout(DEFAULT_LAYOUT):
        options = replace(options, layout=None)  # Named or not, this layout's folders follow the model.
    if options.dtype is not None:
        parse_dtype(options.dtype)  # A misspelling should not have to wait for the data to be prepared.
    model, size = options.signature, options.batch_size_or(BatchSettings.batch_size)
    model_columns = input_columns(model, _INPUT_COLUMNS, options.inputs) if model else {}
    pack = takes_packed_rows(model, model_columns, options.pack) if model else options.pack
    preprocessing = preprocessing_for_graph(model, model_columns, choices) if model else choices.resolve()
    buckets = _checked_buckets(options.buckets, preprocessing.settings.max_length, pack, model)
    check_target(out, "buckets" if buckets else "export", overwrite=options.overwrite)

    tokenizer = preprocessing.tokenizer
    features = prepare(source, tokenizer, preprocessing.settings, cache_dir, compute)
    rows = Rows.of(features, windows_per_row=options.max_windows_per_row if pack else None)
    plan = _plan(rows, options, size, model_columns)
    names = list(dict.fromkeys(destination.column for destination in plan.layout.destinations))
    details, attachments = {"squad": _description(rows, preprocessing)}, _scoring_files(rows)
    if not buckets:
        processes = len(rows) * rows.length // _TOKENS_PER_PROCESS
        return rows, write_export(rows.stream(names, size), out, plan, compute, details, attachments, processes)
    if features.template.pads_left:
        warn(f"{tokenizer.name} pads on the left, so a model with absolute positions may answer otherwise in buckets")
    by_length = plan_buckets(features.lengths(np.arange(len(rows))), size, buckets)
    streams = {length: (rows.stream(names, size, numbers, length), numbers) for length, numbers in by_length.items()}
    return rows, export_buckets(streams, out, plan, compute, details, attachments)


def _checked_buckets(buckets: Any, max_length: int, pack: bool, model: Signature | None) -> int | list[int] | None:
    """Give the number of buckets, or their lengths with the full one among them."""
    if buckets is None or (not isinstance(buckets, Integral) and not np.size(buckets)):
        return None
    if pack:
        raise SettingsError(f"packed rows are all full length, so they do not go with {argument('buckets')}")
    if model and model.fixed_size(1):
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


def _plan(rows: Rows, options: QuestionExportOptions, size: int, model_columns: Mapping[str, str]) -> ExportPlan:
    """Plan the folders. With no layout named, they are the model's inputs, else `inputs`, else the tokenizer's."""
    layout = options.named_layout
    if layout and options.inputs and not model_columns:
        raise SettingsError(f"{argument('inputs')} goes with the squad layout; {layout.name} names its own")
    if not layout:
        if isinstance(options.inputs, Mapping) and not model_columns:
            raise SettingsError(f"{argument('inputs')} names a model's inputs here, so it needs {argument('model')}")
        names = list(model_columns.values() or options.inputs or rows.model_inputs)
        if len(set(map(meaning, names))) < len(names):
            raise SettingsError(f"{argument('inputs')} names the same column twice: {', '.join(map(meaning, names))}")
        layout = replace(load_layout(DEFAULT_LAYOUT), inputs=numbered_destinations(names, "int32"))
    # A layout gets any column that it requires. Its optional ones are filled only where they would say something.
    account, known = rows.features.account, _INPUT_COLUMNS + LABELS
    required = [one.column_among(known) or one.column for one in layout.destinations if not one.optional]
    useful = [*rows.model_inputs, "unique_ids", *(LABELS if account.unlabelled < account.questions else ())]
    plan = plan_export(rows.spec(required + useful), options, size, layout, model_columns)
    folders = plan.layout.model_inputs
    if rows.windows_per_row and not {folder.column for folder in folders}.issuperset(PACKED_INPUTS):
        raise SettingsError(f"a model needs {' and '.join(PACKED_INPUTS)} to keep packed windows apart; export both")
    return plan.with_dtypes({one.path: parse_dtype(options.dtype).name for one in folders} if options.dtype else {})


def _description(rows: Rows, preprocessing: Preprocessing) -> dict[str, Any]:
    """Describe the rows for the manifest, with the model's no-answer threshold and span limit if it has them."""
    description, tokenizer = rows.features.description(), preprocessing.tokenizer
    if preprocessing.null_threshold is not None:
        description["null_threshold"] = stored_threshold(preprocessing.null_threshold)
    if preprocessing.max_answer_length is not None:
        description["max_answer_length"] = preprocessing.max_answer_length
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
