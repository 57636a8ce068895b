"""Questions from wherever users keep them: `open_source(anything).shards()`.

The kind of a source is told from its content. Contexts are never altered, memory does not grow with the input, and
whatever is skipped or made up is counted in the source's notes.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from bridge.errors import SettingsError
from bridge.reading.arrow_files import ArrowRows
from bridge.reading.parts import FilePart, parts_of
from bridge.reading.paths import Visits, data_files, expand, has_split_files, input_file
from bridge.reading.records import Record
from bridge.reading.splits import UnnamedSplitError, has_saved_splits, hub_name, is_repository, is_saved, saved_files

from ..settings import ReadOptions
from .dialects import fields_for
from .fields import Fields
from .libraries import hub_origin, is_data_set, is_tfds_folder, object_origin, tfds_origin
from .origins import Origin, Part
from .source import Source
from .synthetic import Synthetic, parse_synthetic, synthetic_origin

__all__ = ["Source", "has_splits", "open_source"]

_DEFAULT_OPTIONS = ReadOptions()


def open_source(source: Any, options: ReadOptions = _DEFAULT_OPTIONS) -> Source:
    """Open a file, a folder, a pattern, `synthetic`, `tfds:NAME`, `hf:NAME`, data in Python, or a list of these.

    Data in Python is a `Synthetic`, a list of dicts, a SQuAD dict, a DataFrame, a Hugging Face data set or a tf.data
    set. For example: `open_source(["~/squad/*.json", frame], ReadOptions(on_error="skip"))`.
    """
    if isinstance(source, Source):
        return source
    fields_for(options.columns)  # A wrong column is refused before anything is read or downloaded.
    visits = Visits()
    try:
        return Source([origin for one in _listed(source) for origin in origins_of(one, options, visits)], options)
    except UnnamedSplitError as error:
        raise SettingsError(f"{error} (SquadDataModule takes splits=)") from None


def has_splits(source: Any) -> bool:
    """Whether a source is of a kind whose splits have names, such as `train` and `validation`."""
    if not isinstance(source, str | os.PathLike):
        return type(source).__name__.endswith("DatasetDict")
    name = os.path.expanduser(source)
    return name.startswith(("tfds:", "hf:")) or has_saved_splits(name) or is_repository(name) or has_split_files(name)


def _listed(source: Any) -> list[Any]:
    """A list holds either records or sources. Among sources, records that stand together are one source."""
    if not isinstance(source, list | tuple | Iterator):
        return [source]
    items = list(source) if isinstance(source, Iterator) else source
    others = [item for item in items if type(item) is not dict]
    if not any(map(_is_source, others)) and not (items and all(isinstance(item, str | list) for item in items)):
        return [items]
    runs = groupby(items, lambda item: isinstance(item, Mapping) and not is_data_set(item))
    return [one for are_records, run in runs for one in ([list(run)] if are_records else run)]


def _is_source(item: Any) -> bool:
    if isinstance(item, str):
        is_named = item.partition(":")[0] in ("synthetic", "tfds", "hf")
        return is_named or "*" in item or os.path.exists(os.path.expanduser(item))
    return isinstance(item, os.PathLike | Synthetic) or is_data_set(item)


def origins_of(source: Any, options: ReadOptions, visits: Visits) -> list[Origin]:
    if isinstance(source, str) and source.partition(":")[0] == "synthetic":
        source = parse_synthetic(source)
    if isinstance(source, Synthetic):
        return [synthetic_origin(source)]
    if isinstance(source, str) and source.startswith("tfds:"):
        return [tfds_origin(source, options.split)]
    if isinstance(source, str) and source.startswith("hf:"):
        if not is_saved(hub_name(source)[0]):
            return [hub_origin(source, options.split)]
        source = hub_name(source)[0]
    if isinstance(source, str | os.PathLike):
        return [_path_origin(path, options, visits) for path in visits.first(expand(source))]
    return [object_origin(source, options.split)]


def _path_origin(path: Path, options: ReadOptions, visits: Visits) -> Origin:
    paths, split = [path], options.split
    if is_saved(path):
        (path, paths), split = saved_files(path, split), None
    elif is_tfds_folder(path):
        return tfds_origin(str(path), split)
    elif is_repository(path):
        return hub_origin(f"hf:{path}", split)
    elif path.is_dir():
        paths, split = visits.first(data_files(path, split)), None
    files = [input_file(one) for one in paths]
    parts = [part for file in files for part in parts_of(file, split, encoding=options.encoding, sheet=options.sheet)]
    if is_saved(path):
        return Origin(str(path), [Part(str(path), partial(_saved_records, parts), parts)], files)
    return Origin(str(path), [Part(part.name, part.chunks, [part]) for part in parts], files)


def _saved_records(files: list[FilePart], fields: Fields) -> Iterator[Record]:
    """A saved data set is one part, or a file of only unanswerable questions would be taken for unlabelled data."""
    first = 0
    for place, title, rows in (record for file in files for record in file.chunks(fields)):
        if isinstance(rows, ArrowRows):
            rows, first = replace(rows, first=first), first + len(rows.batch)
        yield place, title, rows
