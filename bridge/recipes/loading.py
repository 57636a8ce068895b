"""Load a recipe's data through `datasets`."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..checksums import fingerprint_of
from ..errors import BridgeError, DataError, SettingsError, first_line, require, suggest
from ..inputs import InputFile, unchanged
from ..ordering import natural_key
from .csv_files import csv_options
from .data_files import check_parquet_size, check_text_size, is_archive, loader_for, report_selection, without_mark
from .json_files import check_unaltered
from .recipe import Recipe, Step
from .templates import Template

LOAD_KEYS = {
    *("path", "name", "data_dir", "data_files", "split", "cache_dir", "features", "download_mode"),
    *("verification_mode", "revision", "token", "num_proc", "storage_options"),
    # Of the loaders for JSON, CSV, text and Parquet files.
    *("field", "sep", "delimiter", "quotechar", "skiprows", "header", "names", "encoding", "sample_by", "columns"),
    *("keep_linebreaks", "chunksize"),
}

_PREPARE_KEYS = ("download_mode", "verification_mode", "num_proc")
_SAVED_MARKS = ("state.json", "dataset_dict.json")
_NO_RECORDS = "it holds no records"
# What the loaders' own messages mean.
_REASONS = {
    **dict.fromkeys(("corresponds to no data", "No columns to parse"), _NO_RECORDS),
    **dict.fromkeys(
        ("Couldn't cast", "Schema at index", "All the data files must have the same columns"),
        "later records or files differ from the first in their columns or types; make them alike",
    ),
    "support a document that big": "a record is too large for the JSON reader; split it, or save the data as Parquet",
}


def recipe_for(data: str, template: Template | None, split: str | None) -> Recipe:
    """The recipe for a file, a folder or `hf:NAME`."""
    steps = (Step(template.name, {}, "--template", template),) if template else ()
    load_func, arguments = ("template", {"path": data}) if template and template.load else _located(data)
    return Recipe(data, load_func, {**arguments, "split": split}, steps, packing={})


def load(recipe: Recipe, renamed: Mapping[str, str]) -> Any:
    arguments = dict(recipe.load_arguments)
    split, templates = arguments.pop("split", None), [step.template for step in recipe.steps if step.template]
    if recipe.load_func == "template" and templates[0].load:
        return templates[0].load(arguments["path"], split, renamed)
    if recipe.load_func == "load_from_disk":
        return _saved(recipe.source, arguments["path"], split)
    if _is_saved(arguments["path"]):
        raise SettingsError(f"{arguments['path']} is a saved data set; set `load_func: load_from_disk`")
    with _explained(recipe.source):
        return _built(recipe, arguments, split or "train", _text_columns(recipe.steps, renamed))


@contextmanager
def quiet_and_uncached() -> Iterator[None]:
    """While a recipe runs, `datasets` shows nothing, reports no download counts, and reuses no earlier `map`.

    Its cache does not notice that a user's handler was edited, and it would write into the source's folder.
    """
    datasets = require("datasets", "hf")
    caching, bars = datasets.is_caching_enabled(), datasets.is_progress_bar_enabled()
    verbosity, counting = datasets.logging.get_verbosity(), datasets.config.HF_UPDATE_DOWNLOAD_COUNTS
    datasets.disable_caching()
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        yield
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counting
        datasets.logging.set_verbosity(verbosity)
        if bars:
            datasets.enable_progress_bars()
        if caching:
            datasets.enable_caching()


def _located(data: str) -> tuple[str, dict[str, Any]]:
    if data.startswith("hf:"):
        return "load_dataset", {"path": data.removeprefix("hf:")}
    if os.path.isdir(data):
        return "load_from_disk" if _is_saved(data) else "load_dataset", {"path": os.path.abspath(data)}
    if not os.path.exists(data):
        raise DataError(f"{data} does not exist; for a data set on the hub, write hf:NAME")
    return "load_dataset", {"path": loader_for(Path(data)), "data_files": glob.escape(str(InputFile.of(data).path))}


def _is_saved(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in _SAVED_MARKS)


def _saved(source: str, folder: str, split: Any) -> Any:
    datasets = require("datasets", "hf")
    if split is not None and not isinstance(split, str):
        raise SettingsError(f"{source}: split must be one name, not {split!r}")
    with _explained(source):
        loaded = datasets.load_from_disk(folder)
    if not isinstance(loaded, datasets.DatasetDict):
        # Configs say `split: train` whatever they load.
        if split not in (None, "train"):
            raise SettingsError(f"{source} has no splits, so split {split!r} would still read all of it")
        return loaded
    if (split := split or "train") not in loaded:
        raise DataError(f"{source} has no split {split!r}; {suggest(split, loaded)}")
    return loaded[split]


def _built(recipe: Recipe, arguments: dict[str, Any], split: Any, texts: Sequence[str]) -> Any:
    """The steps of `load_dataset`, with checks on the local files between finding them and reading them."""
    datasets = require("datasets", "hf")
    preparing = {key: arguments.pop(key) for key in _PREPARE_KEYS if key in arguments}
    if isinstance(arguments.get("features"), dict):
        arguments["features"] = datasets.Features.from_dict(arguments["features"])
    builder = datasets.load_dataset_builder(**arguments)
    splits = _local_files(builder)
    if splits:
        report_selection(arguments, splits)
        ordered = {name: sorted(files, key=lambda file: natural_key(file.path)) for name, files in splits.items()}
        if ordered != splits and not recipe.is_config:
            splits = ordered
            arguments["data_files"] = {name: [glob.escape(file.name) for file in splits[name]] for name in splits}
    files = [file for files in splits.values() for file in files]
    # A folder's README.md can set these too.
    given = {key: value for key, value in vars(builder.config).items() if value is not None}
    with unchanged(files):
        if files:
            options = _checked_options(builder.name, files, given, texts, is_config=recipe.is_config)
            # Its cache knows a file by its date alone, and so would serve an older file's records.
            description = fingerprint_of([file.stamp for file in files])
            builder = datasets.load_dataset_builder(**arguments | options, description=description)
        with _explained(recipe.source):
            builder.download_and_prepare(**preparing, storage_options=arguments.get("storage_options"))
        if builder.name == "json" and "features" not in given:
            _check_json(builder, splits, texts, given)
    dataset = builder.as_dataset(split=split)
    if not isinstance(dataset, datasets.Dataset):
        raise SettingsError(f"{recipe.source}: split must be one name, not {split!r}")
    if builder.name == "csv" and "__index_level_0__" in dataset.column_names:
        raise DataError(f"{recipe.source} has more cells in a row than in its first line, which must name the columns")
    return dataset


def _local_files(builder: Any) -> dict[str, list[InputFile]]:
    """By split. There are none unless all are on this machine."""
    found = {str(name): paths for name, paths in (builder.config.data_files or {}).items()}
    if not all(os.path.isfile(path) for paths in found.values() for path in paths):
        return {}
    return {name: [InputFile.of(path) for path in paths] for name, paths in found.items()}


def _checked_options(
    loader: str, files: Sequence[InputFile], given: Mapping[str, Any], texts: Sequence[str], *, is_config: bool
) -> dict[str, Any]:
    """Hold the files to our limits, and give the loader's options under which it alters no text."""
    for file in files if loader == "parquet" else ():
        check_parquet_size(file)
    plain = [file for file in files if not is_archive(file)] if loader in ("json", "csv", "text") else []
    for file in plain:
        check_text_size(file, given.get("encoding"))
    if loader == "csv":
        return csv_options(plain, given, texts, is_config=is_config)
    return {"encoding": without_mark(given["encoding"])} if loader == "text" else {}


def _check_json(
    builder: Any, splits: Mapping[str, Sequence[InputFile]], texts: Sequence[str], given: Mapping[str, Any]
) -> None:
    columns = [name for name in builder.info.features or () if name in texts or name.strip().lower() in texts]
    for name, files in splits.items():
        if columns and not any(map(is_archive, files)):
            check_unaltered(builder.as_dataset(split=name), files, columns, given.get("encoding"), given.get("field"))


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except BridgeError:
        raise
    except Exception as error:  # the hub client and each file parser raise their own
        is_wrapped = isinstance(error, require("datasets", "hf").exceptions.DatasetGenerationError)
        cause = (error.__cause__ if is_wrapped else None) or error
        known = (reason for phrase, reason in _REASONS.items() if phrase in str(cause))
        reason = _NO_RECORDS if isinstance(cause, StopIteration) else next(known, first_line(cause))
        raise DataError(f"cannot load {source}: {reason}") from None


def _text_columns(steps: Sequence[Step], renamed: Mapping[str, str]) -> list[str]:
    """The columns that may reach a template, under any name that the steps give them on the way."""
    names: list[Any] = list(renamed.values())
    for step in steps:
        if step.template:
            columns = step.settings.get("columns")
            names += [*step.template.required, *step.template.optional]
            names += [alias for _, alias in step.template.aliases]
            names += columns.values() if isinstance(columns, dict) else ()
        elif step.name == "AdgenInstructDataHandler":
            names += ["content", "summary"]
        elif step.name in ("rename_column", "rename_columns"):
            mapping = step.settings.get("column_mapping")
            names += mapping if isinstance(mapping, dict) else [step.settings.get("original_column_name")]
    return [name for name in names if isinstance(name, str)]
