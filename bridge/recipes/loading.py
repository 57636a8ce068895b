"""Load a recipe's data through `datasets`."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import DataError, first_line, require, suggest
from .recipe import Recipe, Step
from .templates import Template

LOAD_KEYS = {
    *("path", "name", "data_dir", "data_files", "split", "cache_dir", "features", "download_mode", "keep_in_memory"),
    *("verification_mode", "save_infos", "revision", "token", "num_proc", "storage_options"),
    # Of the loaders for JSON, CSV, text and Parquet files.
    *("field", "sep", "delimiter", "quotechar", "skiprows", "header", "names", "encoding", "sample_by", "columns"),
    *("keep_linebreaks", "chunksize"),
}

_FORMATS: dict[str, dict[str, str]] = {
    ".json": {"path": "json"},
    ".jsonl": {"path": "json"},
    ".ndjson": {"path": "json"},
    ".csv": {"path": "csv"},
    ".tsv": {"path": "csv", "sep": "\t"},
    ".txt": {"path": "text"},
    ".parquet": {"path": "parquet"},
    ".arrow": {"path": "arrow"},
}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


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
    if arguments["path"] == "csv" and templates:
        # Left to itself, the reader makes 7 of "007" and nothing of "None".
        fields = [name for each in templates for name in each.required + each.optional]
        arguments |= {"converters": dict.fromkeys([*fields, *renamed.values()], str), "keep_default_na": False}
    try:
        if recipe.load_func == "load_from_disk":
            loaded = datasets.load_from_disk(arguments["path"])
        else:
            if isinstance(arguments.get("features"), dict):
                arguments["features"] = datasets.Features.from_dict(arguments["features"])
            loaded = datasets.load_dataset(**arguments, split=split or "train")
    except Exception as error:  # the hub client and each file parser raise their own
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
        reason = "it holds no records" if isinstance(cause or error, StopIteration) else first_line(cause or error)
        raise DataError(f"cannot load {recipe.source}: {reason}") from None
    if not isinstance(loaded, datasets.DatasetDict):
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
    suffix = (Path(path.stem) if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    if suffix not in _FORMATS:
        raise DataError(f"cannot tell the format of {data} from its name; {suggest(suffix, _FORMATS)}")
    return "load_dataset", {**_FORMATS[suffix], "data_files": glob.escape(os.path.abspath(path))}
