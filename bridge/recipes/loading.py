"""Load a recipe's data as a `datasets.Dataset`. Local files go through the same readers as any other command's."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress, count, islice
from pathlib import Path
from typing import Any

from ..arguments import as_path
from ..errors import DataError, SettingsError, argument, counted, require, warn
from ..ordering import draws
from ..packing.samples import TOKEN_COLUMNS
from ..reading.huggingface import has_saved_splits, hub_name, is_repository, is_saved, open_saved, saved_files
from ..reading.inputs import InputFile, unchanged
from ..reading.parts import parts_of
from ..reading.paths import data_files, expand, input_file
from ..reading.splits import choose_split, refuse_split
from .builders import LOADER_OPTIONS, Builder, explained
from .columns import Columns
from .recipe import Options, Recipe, Step
from .spooling import dataset_of, dataset_of_parts
from .steps import ADGEN, ADGEN_NAMES, ROW_METHODS
from .templates import SQUAD, Template

LOAD_KEYS = {
    *("path", "name", "data_dir", "data_files", "split", "cache_dir", "download_mode", "verification_mode"),
    *("revision", "token", "num_proc", "storage_options", "field", "encoding", "chunksize", *LOADER_OPTIONS),
}
_TRAIN = "train"
_SLICE = re.compile(r"[\[+]")
# These steps look at no value, so the template that follows them can be given each record as it was written.
_BLIND_STEPS = {
    *(*ROW_METHODS, "select", "repeat", "flatten_indices", ADGEN),
    *("rename_column", "rename_columns", "remove_columns", "select_columns"),
}


def recipe_for(data: Sequence[str], template: Template | None, split: str | None) -> Recipe:
    """Make the recipe for files, folders, patterns and `hf:NAME`s."""
    steps = (Step(template.name, {}, f"the {template.name} template", template),) if template else ()
    name = ", ".join(data) if len(data) <= 3 else f"{data[0]} and {len(data) - 1:,} more"
    return Recipe(name, None, {"data": tuple(data), "split": split}, steps, packing={})


def load(recipe: Recipe, options: Options) -> Any:
    arguments = dict(recipe.load_arguments)
    split, loader = arguments.pop("split", None), _Loader(recipe, options)
    if not isinstance(split, str | None):
        raise SettingsError(f"{recipe.source}: split must be one name, not {split!r}")
    if recipe.load_func is None:
        dataset = loader.from_data(arguments["data"], split)
    elif recipe.load_func == "load_from_disk":
        dataset = loader.finished(_saved(as_path(arguments["path"]), split))
    elif is_saved(arguments["path"]):
        raise SettingsError(f"{arguments['path']} is a saved data set; set `load_func: load_from_disk`")
    else:
        dataset = loader.from_builder(arguments, split)
    if not len(dataset):
        raise DataError(f"{recipe.source} holds no records")
    return _subset(dataset, recipe.source, options) if options.limit or options.sample else dataset


def loads_questions(recipe: Recipe) -> bool:
    """Whether the data is read as questions from the start. After other handlers, their output is."""
    return next((step.template for step in recipe.steps if step.name not in ROW_METHODS), None) is SQUAD


def as_questions(sources: list[Any], split: str | None, step: Step, options: Options, **more: Any) -> Any:
    """Make a record for each question, from anything that the other commands read."""
    if options.read_questions is None:
        raise SettingsError(f"{step.place}: the squad template needs a reader of questions")
    reading = {"sheet": options.sheet, "encoding": options.encoding, "columns": options.columns_of(step), **more}
    return dataset_of(partial(options.read_questions, sources, split, **reading), for_template=True)


class _Loader:
    def __init__(self, recipe: Recipe, options: Options) -> None:
        self._recipe, self._options = recipe, options
        self._step = next((step for step in recipe.steps if step.template), None)
        earlier = recipe.steps[: recipe.steps.index(self._step)] if self._step else recipe.steps
        self._is_blind = all(step.is_one_of(_BLIND_STEPS) for step in earlier)
        self._most: int | None = None
        if options.limit and not _SLICE.search(str(recipe.load_arguments.get("split"))):
            last = max(islice(_drawn(options, count()), options.limit)) if options.sample else options.limit - 1
            # One record past the last that is kept shows whether any were left out.
            self._most = last + 2
        self._for_template = self._is_blind and self._step is not None
        self._questions = self._step if loads_questions(recipe) else None
        self._names, self._required = _fields_by_column(earlier, self._step, options)

    def from_data(self, names: Sequence[str], split: str | None) -> Any:
        if self._questions:
            return as_questions(list(names), split, self._questions, self._options, limit=self._most)
        if any(name.startswith("hf:") or is_repository(name) for name in names):
            if len(names) > 1:
                with explained(self._recipe.source):
                    return require("datasets", "hf").concatenate_datasets([self.from_data([n], split) for n in names])
            path, config = hub_name(names[0]) if names[0].startswith("hf:") else (os.path.abspath(names[0]), None)
            if not is_saved(path):
                return self.from_builder({"path": path, "name": config}, split)
            names = [path]
        paths = [path for name in names for path in expand(name)]
        if len(paths) == 1 and is_saved(paths[0]):
            return _sliced(split or _TRAIN, partial(_saved, paths[0]))

        def one_split(name: str) -> Any:
            files: list[tuple[InputFile, str | None]] = []
            for path in paths:
                if is_saved(path):
                    files += [(input_file(file), None) for file in saved_files(path, name)[1]]
                elif path.is_dir():
                    chosen = data_files(path, name if split else None, _TRAIN)
                    files += [(input_file(file), None) for file in chosen]
                else:
                    files.append((input_file(path), name if split else None))
            return self._read(files, self._options.encoding, None)

        return _sliced(split or _TRAIN, one_split)

    def from_builder(self, arguments: dict[str, Any], split: str | None) -> Any:
        encoding = {"encoding": self._options.encoding} if self._options.encoding else {}
        builder, split = Builder(self._recipe.source, arguments), split or _TRAIN
        # A table's numbers must be numbers for a config's own handlers, as they are in MindFormers.
        formats = {"json", "parquet", "arrow", *(["csv"] if self._for_template else [])}
        if builder.format in formats and builder.has_plain_files():
            split = "+".join(builder.files) if split == "all" else split
            dataset = _sliced(split, partial(self._from_files, builder))
            # One record under `field` may be a table that is saved by column, which only `datasets` expects.
            if len(dataset) != 1 or not builder.option("field") or self._questions:
                return dataset
        if encoding and builder.format in ("json", "csv", "text"):
            builder = Builder(self._recipe.source, arguments | encoding)
        return self.finished(builder.load(split, self._names if self._step else ()))

    def finished(self, dataset: Any) -> Any:
        return as_questions([dataset], None, self._questions, self._options) if self._questions else dataset

    def _from_files(self, builder: Builder, split: str) -> Any:
        files = builder.files[choose_split(self._recipe.source, split, builder.files)]
        encoding, field = self._options.encoding or builder.option("encoding"), builder.option("field")
        if not self._questions:
            return self._read([(file, "all") for file in files], encoding, field, usual="all")
        columns = ({"data": field} if field not in (None, "data") else {}) | self._options.columns_of(self._questions)
        paths = [file.path for file in files]
        return as_questions(
            paths, None, self._questions, self._options, encoding=encoding, columns=columns, limit=self._most
        )

    def _read(
        self, files: list[tuple[InputFile, str | None]], encoding: str | None, field: str | None, usual: str = _TRAIN
    ) -> Any:
        """Each file comes with the split to take from it, if it is an archive."""
        reading = partial(parts_of, usual=usual, encoding=encoding, sheet=self._options.sheet)
        parts = [part for file, split in files for part in reading(file, split)]
        container = field or ("data" if self._is_blind and self._recipe.packing is not None else None)
        columns = Columns(self._names, self._required if self._is_blind else (), container)
        with unchanged(file for file, _ in files):
            return dataset_of_parts(parts, columns, for_template=self._for_template, most=self._most)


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


def _drawn(options: Options, positions: Iterable[int]) -> Iterator[int]:
    return compress(positions, draws(options.sample, options.packing.get("seed", 0)))


def _subset(dataset: Any, source: str, options: Options) -> Any:
    kept = list(islice(_drawn(options, range(len(dataset))), options.limit))
    if not kept:
        raise DataError(f"{argument('sample', options.sample)} draws no record from {source}; take a larger share")
    if len(kept) < len(dataset):
        given = [argument(name, getattr(options, name)) for name in ("sample", "limit") if getattr(options, name)]
        warn(f"only {counted(len(kept), 'record')} of {source} kept, because of {' and '.join(given)}")
    return dataset.select(kept)


def _saved(folder: Path, split: str | None) -> Any:
    if not has_saved_splits(folder):
        # Configs say `split: train` whatever they load.
        refuse_split(str(folder), split, _TRAIN)
    return open_saved(folder, split, _TRAIN)


def _sliced(split: str, read: Callable[[str], Any]) -> Any:
    """Read a split as `datasets` spells it, such as `train[:10%]` or `train+test`. `read` gives whole splits."""
    if not _SLICE.search(split):
        return read(split)
    datasets = require("datasets", "hf")
    whole = {name: read(name) for name in {piece.partition("[")[0].strip() for piece in split.split("+")}}
    with explained(f"the split {split!r}"):
        pieces = datasets.ReadInstruction.from_spec(split).to_absolute({name: len(whole[name]) for name in whole})
        chosen = [(whole[piece.splitname], slice(piece.from_, piece.to)) for piece in pieces]
        return datasets.concatenate_datasets([data.select(range(len(data))[rows]) for data, rows in chosen])


def _fields_by_column(
    earlier: Sequence[Step], step: Step | None, options: Options
) -> tuple[dict[str, str], Sequence[str]]:
    """Map the files' columns to the template's fields, through any renaming steps. Also give the required fields."""
    template = step.template if step else None
    renamed = options.columns_of(step) if step else options.columns
    fields = (*template.required, *template.optional) if template else TOKEN_COLUMNS
    names = {alias: field for field, alias in (template.aliases if template else ())}
    names |= {renamed.get(field, field): field for field in fields}
    for one in reversed(earlier):
        mapping = ADGEN_NAMES if one.name == ADGEN else one.settings.get("column_mapping")
        if not isinstance(mapping, dict):
            mapping = {one.settings.get("original_column_name"): one.settings.get("new_column_name")}
        names |= {str(old): names[str(new)] for old, new in mapping.items() if str(new) in names}
    return names, template.required if template else ()
