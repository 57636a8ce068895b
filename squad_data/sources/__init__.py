"""Questions from wherever users keep them: `open_source(anything).shards()`.

The kind of a source is told from its content. Contexts are never altered, memory does not grow with the input, and
whatever is skipped or made up is counted in each shard's notes.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bridge.errors import DataError

from ..settings import ReadOptions
from . import huggingface, tensorflow
from .fields import Fields
from .files import file_origin
from .objects import object_origin
from .origins import Origin
from .source import Source
from .synthetic import Synthetic, parse_synthetic, synthetic_origin

__all__ = ["Source", "open_source"]

_DEFAULT_OPTIONS = ReadOptions()
_NAMED = (str, os.PathLike, Synthetic)


def open_source(source: Any, options: ReadOptions = _DEFAULT_OPTIONS) -> Source:
    """Open a path or several, `synthetic`, `tfds:NAME`, `hf:NAME`, or data that is already in Python.

    That is a `Synthetic`, a list of dicts, a SQuAD dict, a DataFrame, a Hugging Face data set or a tf.data set.
    """
    if isinstance(source, Source):
        return source
    Fields(options.columns)  # A wrong --column is refused before anything is read or downloaded.
    if isinstance(source, Iterator):
        source = list(source)
    several = isinstance(source, list | tuple) and source and all(isinstance(one, _NAMED) for one in source)
    return Source([_origin(one, options.split) for one in (source if several else [source])], options)


def _origin(source: Any, split: str | None) -> Origin:
    if isinstance(source, str) and source.partition(":")[0] == "synthetic":
        source = parse_synthetic(source)
    if isinstance(source, Synthetic):
        return synthetic_origin(source)
    if isinstance(source, str) and source.startswith("tfds:"):
        return tensorflow.tfds_origin(source, split)
    if isinstance(source, str) and source.startswith("hf:"):
        return huggingface.hub_origin(source, split)
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        return _folder_origin(path, split) if os.path.isdir(path) else file_origin(path, split)
    return object_origin(source, split)


def _folder_origin(folder: Path, split: str | None) -> Origin:
    if huggingface.is_saved(folder):
        return huggingface.saved_origin(folder, split)
    if tensorflow.is_prepared(folder):
        return tensorflow.tfds_origin(str(folder), split)
    raise DataError(
        f"{folder} is a folder, but not a saved Hugging Face data set or a tfds version folder; "
        f"name the files in it, as in {folder / '*.json'}"
    )
