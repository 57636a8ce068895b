"""Use `datasets` to find a config's files, and to load what our readers cannot: hub data, and files with options."""

from __future__ import annotations

import csv
import glob
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..arguments import as_path
from ..errors import BridgeError, DataError, counted, first_line, require, warn
from ..reading.inputs import InputFile, unchanged
from ..reading.limits import MAX_RECORD_CHARACTERS
from ..reading.paths import data_files, matches_of
from ..storage.checksums import fingerprint_of

LOADER_OPTIONS = (
    *("features", "sep", "delimiter", "quotechar", "skiprows", "header", "names"),
    *("sample_by", "columns", "keep_linebreaks"),
)
_PREPARE_KEYS = ("download_mode", "verification_mode", "num_proc")


class Builder:
    """The two steps of `datasets.load_dataset`, so that the files which it finds can be read by us instead."""

    def __init__(self, source: str, arguments: Mapping[str, Any]) -> None:
        self._source, self._datasets = source, require("datasets", "hf")
        self._preparing = {key: value for key, value in arguments.items() if key in _PREPARE_KEYS}
        self._arguments = {key: value for key, value in arguments.items() if key not in _PREPARE_KEYS}
        with explained(source):
            if isinstance(arguments.get("features"), dict):
                self._arguments["features"] = self._datasets.Features.from_dict(arguments["features"])
            self._builder = self._datasets.load_dataset_builder(**self._arguments)
        self.format: str = self._builder.name
        found = {str(name): paths for name, paths in (self._builder.config.data_files or {}).items()}
        is_local = all(os.path.isfile(path) for paths in found.values() for path in paths)
        self.files = {name: list(map(InputFile.of, paths)) for name, paths in found.items() if is_local}
        """The files of each split, in the order of `datasets`. There are none unless all are on this machine."""
        if self.files:
            _report_selection(arguments, self.files)

    def option(self, name: str) -> Any:
        """A loader option that the config or a folder's README.md has set, or else None."""
        value = getattr(self._builder.config, name, None)
        return None if value == getattr(type(self._builder.config), name, None) else value

    def has_plain_files(self) -> bool:
        """Whether its files are local, and need neither a loader option nor an unpacker that we lack."""
        packaging = require("datasets.utils.extract", "hf").Extractor.infer_extractor_format
        kinds = {packaging(file.path) for files in self.files.values() for file in files}
        has_options = any(self.option(name) is not None for name in LOADER_OPTIONS)
        return bool(kinds) and kinds.isdisjoint({"tar", "rar", "7z", "lz4"}) and not has_options

    def load(self, split: str, texts: Collection[str]) -> Any:
        """`texts` names the columns that must reach a template as they were saved."""
        files = [file for files in self.files.values() for file in files]
        options: dict[str, Any] = {}
        if files:
            # Its cache knows a file by its date alone, and so would serve an older file's records.
            options["description"] = fingerprint_of([file.stamp for file in files])
        if self.format == "text" and not self.option("encoding"):
            options["encoding"] = "utf-8-sig"
        if self.format == "csv":
            # The C parser of pandas runs on from a stray quote through the next rows, and says nothing.
            options["engine"] = "python"
            csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
            if texts:
                names = {spelled for name in texts for spelled in (name, name.title(), name.upper())}
                options |= {"converters": dict.fromkeys(sorted(names), str), "keep_default_na": False}
        with unchanged(files), explained(self._source):
            builder = self._datasets.load_dataset_builder(**self._arguments | options) if options else self._builder
            builder.download_and_prepare(**self._preparing, storage_options=self._arguments.get("storage_options"))
            dataset = builder.as_dataset(split=split)
        self._check(dataset, texts)
        return dataset

    def _check(self, dataset: Any, texts: Collection[str]) -> None:
        """Refuse what shows that `datasets` has moved cells or changed text."""
        if self.format == "csv" and "__index_level_0__" in dataset.column_names:
            raise DataError(f"{self._source} has more cells in a row than its first line has names")
        for name in set(texts).intersection(dataset.column_names) - {"tools"}:
            if self.format == "csv" and f"{name}.1" in dataset.column_names:
                raise DataError(f"{self._source} has two columns named {name!r}; rename or remove one")
            # Where text stands beside other values, it parses any text that looks like JSON.
            turn = getattr(dataset.features[name], "feature", None)
            inner = [turn.get("content"), turn.get("value")] if isinstance(turn, dict) else [dataset.features[name]]
            if any(type(feature).__name__ == "Json" for feature in inner):
                raise DataError(f"{self._source}: {name!r} mixes text with other values; download the files")


@contextmanager
def explained(source: str) -> Iterator[None]:
    try:
        yield
    except BridgeError:
        raise
    except Exception as error:  # the hub client and each file parser raise their own
        is_wrapped = isinstance(error, require("datasets", "hf").exceptions.DatasetGenerationError)
        raise DataError(f"cannot load {source}: {first_line((is_wrapped and error.__cause__) or error)}") from None


def _report_selection(arguments: Mapping[str, Any], splits: Mapping[str, Sequence[InputFile]]) -> None:
    """`datasets` passes in silence over a folder's other files and a pattern that matches none, and repeats files."""
    for files in splits.values():
        if repeated := [path for path, count in Counter(file.path.resolve() for file in files).items() if count > 1]:
            warn(f"data_files names {counted(len(repeated), 'file')} more than once, such as {repeated[0]}")
    root = arguments["path"] if os.path.isdir(arguments["path"]) else ""
    folder = as_path(Path(root, arguments.get("data_dir") or ""))
    if "data_files" in arguments:
        for pattern in _patterns(arguments["data_files"]):
            in_folder = os.path.join(glob.escape(str(folder)), os.path.expanduser(pattern))
            if "://" not in pattern and not matches_of(in_folder):
                warn(f"{pattern} in data_files matches no file")
    # A name chooses some of a folder's files, through its README.md.
    elif not arguments.get("name"):
        known, data = {file.path.resolve() for files in splits.values() for file in files}, data_files(folder, "all")
        if unread := [path for path in data if path.resolve() not in known]:
            warn(f"left out {len(unread):,} of {counted(len(data), 'data file')} in {folder}, such as {unread[0].name}")


def _patterns(data_files: Any) -> list[str]:
    if isinstance(data_files, dict) and data_files.keys() == {"split", "path"}:
        return _patterns(data_files["path"])
    if isinstance(data_files, dict | list):
        entries = data_files.values() if isinstance(data_files, dict) else data_files
        return [pattern for entry in entries for pattern in _patterns(entry)]
    return [str(data_files)]
