"""Load a recipe's data through `datasets`."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import BridgeError, DataError, SettingsError, first_line, require, suggest
from .data_files import file_options, folder_options, loader_for
from .recipe import Recipe, Step
from .templates import Template

LOAD_KEYS = {
    *("path", "name", "data_dir", "data_files", "split", "cache_dir", "features", "download_mode", "keep_in_memory"),
    *("verification_mode", "save_infos", "revision", "token", "num_proc", "storage_options"),
    # Of the loaders for JSON, CSV, text and Parquet files.
    *("field", "sep", "delimiter", "quotechar", "skiprows", "header", "names", "encoding", "sample_by", "columns"),
    *("keep_linebreaks", "chunksize"),
}

_NO_RECORDS = ("corresponds to no data", "No columns to parse")


def recipe_for(data: str, template: Template | None, split: str | None) -> Recipe:
    """The recipe for a file, a folder or `hf:NAME`."""
    steps = (Step(template.name, {}, "--template", template),) if template else ()
    load_func, arguments = ("template", {"path": data}) if template and template.load else _located(data)
    return Recipe(data, load_func, {**arguments, "split": split}, steps, packing={})


def load(recipe: Recipe, renamed: Mapping[str, str]) -> Any:
    datasets = require("datasets", "hf")
    arguments = dict(recipe.load_arguments)
    split, templates = arguments.pop("split", None), [step.template for step in recipe.steps if step.template]
    if recipe.load_func == "template" and templates[0].load:
        return templates[0].load(arguments["path"], split, renamed)
    if split is not None and not isinstance(split, str) and recipe.load_func == "load_from_disk":
        raise SettingsError(f"{recipe.source}: split must be one name, not {split!r}")
    if arguments["path"] == "csv" and (texts := _text_columns(recipe.steps, renamed)):
        # Left to itself, the reader makes 7 of "007" and nothing of "None".
        arguments = {"converters": dict.fromkeys(texts, str), "keep_default_na": False} | arguments
    if arguments["path"] == "text":
        arguments.setdefault("encoding", "utf-8-sig")
    try:
        if recipe.load_func == "load_from_disk":
            loaded = datasets.load_from_disk(arguments["path"])
        else:
            if isinstance(arguments.get("features"), dict):
                arguments["features"] = datasets.Features.from_dict(arguments["features"])
            if os.path.isdir(arguments["path"]) and arguments.keys() == {"path"}:
                arguments = folder_options(Path(arguments["path"])) | arguments
            loaded = datasets.load_dataset(**arguments, split=split or "train")
    except BridgeError:
        raise
    except Exception as error:  # the hub client and each file parser raise their own
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
        reason = first_line(cause or error)
        if isinstance(cause or error, StopIteration) or any(phrase in reason for phrase in _NO_RECORDS):
            reason = "it holds no records"
        raise DataError(f"cannot load {recipe.source}: {reason}") from None
    if arguments["path"] == "csv" and "__index_level_0__" in loaded.column_names:
        raise DataError(f"{recipe.source} has more cells in a row than in its first line, which must name the columns")
    if not isinstance(loaded, datasets.DatasetDict):
        # Configs say `split: train` whatever they load.
        if recipe.load_func == "load_from_disk" and split not in (None, "train"):
            raise SettingsError(f"{recipe.source} has no splits, so split {split!r} would still read all of it")
        return loaded
    if (split := split or "train") not in loaded:
        raise DataError(f"{recipe.source} has no split {split!r}; {suggest(str(split), loaded)}")
    return loaded[split]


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
    path = Path(data)
    if path.is_dir():
        is_saved = (path / "state.json").exists() or (path / "dataset_dict.json").exists()
        return "load_from_disk" if is_saved else "load_dataset", {"path": os.path.abspath(path)}
    if not path.exists():
        raise DataError(f"{data} does not exist; for a data set on the hub, write hf:NAME")
    return "load_dataset", {
        "path": loader_for(path),
        "data_files": glob.escape(os.path.abspath(path)),
        **file_options([path]),
    }


def _text_columns(steps: Sequence[Step], renamed: Mapping[str, str]) -> list[str]:
    """The columns that may reach a template, under any name that the steps give them on the way."""
    names: list[Any] = list(renamed.values())
    for step in steps:
        if step.template:
            columns = step.settings.get("columns")
            names += [*step.template.required, *step.template.optional]
            names += columns.values() if isinstance(columns, dict) else ()
        elif step.name == "AdgenInstructDataHandler":
            names += ["content", "summary"]
        elif step.name in ("rename_column", "rename_columns"):
            mapping = step.settings.get("column_mapping")
            names += mapping if isinstance(mapping, dict) else [step.settings.get("original_column_name")]
    return [name for name in names if isinstance(name, str)]
