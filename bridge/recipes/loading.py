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

_FORMATS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".txt": "text",
    ".parquet": "parquet",
    ".arrow": "arrow",
}
_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_HEADER_BYTES = 1 << 16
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
    if arguments["path"] == "csv" and templates:
        # Left to itself, the reader makes 7 of "007" and nothing of "None".
        fields = [name for each in templates for name in each.required + each.optional]
        as_text = {"converters": dict.fromkeys([*fields, *renamed.values()], str), "keep_default_na": False}
        arguments = as_text | arguments
    try:
        if recipe.load_func == "load_from_disk":
            loaded = datasets.load_from_disk(arguments["path"])
        else:
            if isinstance(arguments.get("features"), dict):
                arguments["features"] = datasets.Features.from_dict(arguments["features"])
            loaded = datasets.load_dataset(**arguments, split=split or "train")
    except Exception as error:  # the hub client and each file parser raise their own
        cause = error.__cause__ if isinstance(error, datasets.exceptions.DatasetGenerationError) else None
        reason = first_line(cause or error)
        if isinstance(cause or error, StopIteration) or any(phrase in reason for phrase in _NO_RECORDS):
            reason = "it holds no records"
        raise DataError(f"cannot load {recipe.source}: {reason}") from None
    if arguments["path"] == "csv" and "__index_level_0__" in loaded.column_names:
        raise DataError(f"{recipe.source} has more cells in a row than in its first line, which must name the columns")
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
    dialect = _dialect(path) if _FORMATS[suffix] == "csv" else {}
    return "load_dataset", {"path": _FORMATS[suffix], "data_files": glob.escape(os.path.abspath(path)), **dialect}


def _dialect(path: Path) -> dict[str, Any]:
    """A table's separator, from its first line. Every cell is read as text."""
    codec = require("fsspec.compression", "hf").compr[_COMPRESSED.get(path.suffix.lower())]
    try:
        with open(path, "rb") as raw, codec(raw, mode="rb") as file:
            header = file.read(_HEADER_BYTES).lstrip().partition(b"\n")[0].decode(errors="replace")
    except Exception as error:  # each decompressor raises its own
        raise DataError(f"cannot load {path}: {first_line(error)}") from None
    separator = max(",;\t", key=header.count)
    converters = dict.fromkeys(range(header.count(separator) + 1), str)
    return {"sep": separator, "skipinitialspace": f"{separator} " in header, "converters": converters}
