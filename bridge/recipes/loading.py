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
from ..reading.inputs import InputFile, unchanged
from ..reading.parts import parts_of
from ..reading.paths import Visits, data_files, expand, input_file
from ..reading.splits import (
    choose_split,
    has_saved_splits,
    hub_name,
    is_repository,
    is_saved,
    open_saved,
    refuse_split,
    saved_files,
)
from .builders import LOADER_OPTIONS, Builder, explained
from .fields import FieldVocabulary, fields_by_column
from .handlers import ADGEN, ROW_METHODS
from .recipe import Options, Recipe, Step
from .spooling import dataset_of, dataset_of_parts

LOAD_KEYS = {
    *("path", "name", "data_dir", "data_files", "split", "cache_dir", "download_mode", "verification_mode"),
    *("revision", "token", "num_proc", "storage_options", "field", "encoding", "chunksize", *LOADER_OPTIONS),
}
_TRAIN = "train"
_SLICE = re.compile(r"[\[+]")
# These steps look at no value, so the template that follows them can be given each record as it was written.
_VALUE_KEEPING_STEPS = {
    *(*ROW_METHODS, "select", "repeat", "flatten_indices", ADGEN),
    *("rename_column", "rename_columns", "remove_columns", "select_columns"),
}


def load(recipe: Recipe, options: Options) -> Any:
    arguments = dict(recipe.load_arguments)
    split, loader = arguments.pop("split", None), _Loader(recipe, options)
    if not isinstance(split, str | None):
        raise SettingsError(f"{recipe.source}: split must be one name, not {split!r}")
    if recipe.load_func is None:
        dataset = loader.from_data(arguments["data"], split)
    elif recipe.load_func == "load_from_disk":
        dataset = loader.for_reading_step(_open_saved_split(as_path(arguments["path"]), split))
    elif is_saved(arguments["path"]):
        raise SettingsError(f"{arguments['path']} is a saved data set; set `load_func: load_from_disk`")
    else:
        dataset = loader.from_builder(arguments, split)
    if not len(dataset):
        raise DataError(f"{recipe.source} holds no records")
    return _limited(dataset, recipe.source, options) if options.limit or options.sample else dataset


def step_that_reads(recipe: Recipe) -> Step | None:
    """The step whose template has a reader of its own, if no handler needs the data's rows before it."""
    step = next((step for step in recipe.steps if step.name not in ROW_METHODS), None)
    return step if step and step.template and step.template.reader else None


def read_by_template(sources: list[Any], split: str | None, step: Step, options: Options, **more: Any) -> Any:
    """Load paths or data sets through the reader of the step's template."""
    assert step.template and step.template.reader
    reading = {"sheet": options.sheet, "encoding": options.encoding, "columns": options.columns_of(step), **more}
    return dataset_of(partial(step.template.reader, sources, split, **reading), for_template=True)


class _Loader:
    """Loads one recipe's data, by our own readers where it can, and else by `datasets`."""

    def __init__(self, recipe: Recipe, options: Options) -> None:
        self._recipe, self._options = recipe, options
        self._step = next((step for step in recipe.steps if step.template), None)
        earlier = recipe.steps[: recipe.steps.index(self._step)] if self._step else recipe.steps
        self._keeps_values = all(step.is_one_of(_VALUE_KEEPING_STEPS) for step in earlier)
        self._most_records: int | None = None
        if options.limit and not _SLICE.search(str(recipe.load_arguments.get("split"))):
            last = max(islice(_sampled(options, count()), options.limit)) if options.sample else options.limit - 1
            # One record past the last that is kept shows whether any were left out.
            self._most_records = last + 2
        self._for_template = self._keeps_values and self._step is not None
        self._reading_step = step_that_reads(recipe)
        self._names = fields_by_column(earlier, self._step, options)

    def from_data(self, names: Sequence[str], split: str | None) -> Any:
        """Load the files, folders, patterns or `hf:NAME`s that the command line names."""
        if self._reading_step:
            return read_by_template(list(names), split, self._reading_step, self._options, limit=self._most_records)
        if any(name.startswith("hf:") or is_repository(name) for name in names):
            if len(names) > 1:
                with explained(self._recipe.source):
                    return require("datasets", "hf").concatenate_datasets([self.from_data([n], split) for n in names])
            path, config = hub_name(names[0]) if names[0].startswith("hf:") else (os.path.abspath(names[0]), None)
            if not is_saved(path):
                return self.from_builder({"path": path, "name": config}, split)
            names = [path]
        paths = Visits().first(path for name in names for path in expand(name))
        if len(paths) == 1 and is_saved(paths[0]):
            return _read_split(split or _TRAIN, partial(_open_saved_split, paths[0]))

        def one_split(name: str) -> Any:
            files: list[tuple[InputFile, str | None]] = []
            visits = Visits()
            for path in visits.first(paths):
                if is_saved(path):
                    files += [(input_file(file), None) for file in saved_files(path, name)[1]]
                elif path.is_dir():
                    chosen = visits.first(data_files(path, name if split else None, _TRAIN))
                    files += [(input_file(file), None) for file in chosen]
                else:
                    files.append((input_file(path), name if split else None))
            return self._read(files, self._options.encoding, None)

        return _read_split(split or _TRAIN, one_split)

    def from_builder(self, arguments: dict[str, Any], split: str | None) -> Any:
        """Load what a config gives as arguments of `datasets.load_dataset`."""
        encoding = {"encoding": self._options.encoding} if self._options.encoding else {}
        builder, split = Builder(self._recipe.source, arguments), split or _TRAIN
        # A table's numbers must be numbers for a config's own handlers, as they are in MindFormers.
        formats = {"json", "parquet", "arrow", *(["csv"] if self._for_template else [])}
        if builder.format in formats and builder.has_plain_files():
            split = "+".join(builder.files) if split == "all" else split
            dataset = _read_split(split, partial(self._from_files, builder))
            # One record under `field` may be a table that is saved by column, which only `datasets` expects.
            if len(dataset) != 1 or not builder.option("field") or self._reading_step:
                return dataset
        if encoding and builder.format in ("json", "csv", "text"):
            builder = Builder(self._recipe.source, arguments | encoding)
        return self.for_reading_step(builder.load(split, self._names if self._step else ()))

    def for_reading_step(self, dataset: Any) -> Any:
        """Pass a loaded data set through the template's own reader, if there is one."""
        return read_by_template([dataset], None, self._reading_step, self._options) if self._reading_step else dataset

    def _from_files(self, builder: Builder, split: str) -> Any:
        files = builder.files[choose_split(self._recipe.source, split, builder.files)]
        encoding, field = self._options.encoding or builder.option("encoding"), builder.option("field")
        if not self._reading_step:
            return self._read([(file, "all") for file in files], encoding, field, usual="all")
        container = {} if field in (None, "data") else {"data": field}
        columns = container | self._options.columns_of(self._reading_step)
        paths = [file.path for file in files]
        return read_by_template(
            paths, None, self._reading_step, self._options, encoding=encoding, columns=columns, limit=self._most_records
        )

    def _read(
        self, files: list[tuple[InputFile, str | None]], encoding: str | None, field: str | None, usual: str = _TRAIN
    ) -> Any:
        """Each file comes with the split to take from it, if it is an archive."""
        reading = partial(parts_of, usual=usual, encoding=encoding, sheet=self._options.sheet)
        parts = [part for file, split in files for part in reading(file, split)]
        container = field or ("data" if self._keeps_values and self._recipe.packing is not None else None)
        required = self._step.template.required if self._for_template and self._step and self._step.template else ()
        columns = FieldVocabulary(self._names, required, container)
        with unchanged(file for file, _ in files):
            return dataset_of_parts(parts, columns, for_template=self._for_template, most=self._most_records)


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


def _sampled(options: Options, positions: Iterable[int]) -> Iterator[int]:
    return compress(positions, draws(options.sample, options.packing.get("seed", 0)))


def _limited(dataset: Any, source: str, options: Options) -> Any:
    kept = list(islice(_sampled(options, range(len(dataset))), options.limit))
    if not kept:
        raise DataError(f"{argument('sample', options.sample)} draws no record from {source}; take a larger share")
    if len(kept) < len(dataset):
        given = [argument(name, getattr(options, name)) for name in ("sample", "limit") if getattr(options, name)]
        warn(f"only {counted(len(kept), 'record')} of {source} kept, because of {' and '.join(given)}")
    return dataset.select(kept)


def _open_saved_split(folder: Path, split: str | None) -> Any:
    if not has_saved_splits(folder):
        # Configs say `split: train` whatever they load.
        refuse_split(str(folder), split, _TRAIN)
    return open_saved(folder, split, _TRAIN)


def _read_split(split: str, read: Callable[[str], Any]) -> Any:
    """Read a split as `datasets` spells it, such as `train[:10%]` or `train+test`. `read` gives whole splits."""
    if not _SLICE.search(split):
        return read(split)
    datasets = require("datasets", "hf")
    whole = {name: read(name) for name in {piece.partition("[")[0].strip() for piece in split.split("+")}}
    with explained(f"the split {split!r}"):
        pieces = datasets.ReadInstruction.from_spec(split).to_absolute({name: len(whole[name]) for name in whole})
        chosen = [(whole[piece.splitname], slice(piece.from_, piece.to)) for piece in pieces]
        return datasets.concatenate_datasets([data.select(range(len(data))[rows]) for data, rows in chosen])
