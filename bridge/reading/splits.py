"""Which split of a data set to read: by the words in its files' names, or from a Hugging Face folder's own index.

A caller's `usual` split is read where the user names none.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import DataError, SettingsError, argument, first_line, require, suggest
from .inputs import PathName

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|dev|eval|validation|valid|val|test)(?:ing|uation|elopment)?(?:s|set|data)?(?![a-z])"
)
# These are the words that `datasets` takes for a split in a file's name.
_SYNONYMS = {"validation": {"dev", "valid", "val"}, "test": {"eval"}}
_SPLITS, _STATE = "dataset_dict.json", "state.json"


class UnnamedSplitError(SettingsError):
    """The data has several splits and none was named. A caller that takes the name in another way can add how."""


def choose_split(name: str, split: str | None, available: Iterable[str], usual: str | None = None) -> str:
    """The split that was asked for, or the only one. Among several, a wrong guess would go unnoticed."""
    splits, split = sorted(available), split or usual
    if split is None and len(splits) != 1:
        raise UnnamedSplitError(
            f"{name} holds several splits; pass {argument('split')} with one of {', '.join(splits)}"
        )
    if split is not None and split not in splits:
        raise SettingsError(f"{name} has no split {split!r}; {suggest(split, splits)}")
    return split or splits[0]


def refuse_split(name: str, split: str | None, usual: str | None = None) -> None:
    """Fail if a split was named for data that has none."""
    if split not in (None, usual):
        raise SettingsError(
            f"{name} has no splits, so {argument('split', split)} would still read all of it; leave the option out"
        )


def split_words(files: list[str]) -> dict[str, frozenset[str]]:
    """The splits that each file's name mentions, below the folder that they all share."""
    shared_folder = posixpath.commonpath([posixpath.dirname(file).lstrip("/") for file in files] or [""])
    return {file: splits_named(file.removeprefix(shared_folder)) for file in files}


def splits_named(name: str) -> frozenset[str]:
    return frozenset(_SPLIT_WORD.findall(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def files_of_split(name: str, files: list[str], split: str | None, usual: str | None) -> tuple[list[str], list[str]]:
    """The files of one split and those of the others, by their names. Splits are never joined unasked."""
    words = split_words(files)
    kinds = set(filter(None, words.values()))
    if split == "all" or (len(kinds) < 2 and split is None and usual not in frozenset().union(*kinds)):
        return files, []
    if not kinds:
        refuse_split(name, split, usual)
        return files, []
    # A word that every file has, as "test" in test_run_train.json and test_run_dev.json, names no split.
    available = frozenset.union(*kinds) - (frozenset.intersection(*kinds) if len(kinds) > 1 else frozenset())
    wanted = available & _SYNONYMS.get(split or "", set()) if split not in available else None
    wanted = wanted or frozenset({choose_split(name, split, available, usual)})
    others = [file for file in files if words[file] and not words[file] & wanted]
    return [file for file in files if words[file] & wanted], others


def hub_name(source: str) -> tuple[str, str | None]:
    """The name and the config in `hf:NAME` or `hf:NAME:CONFIG`."""
    name, _, config = source.removeprefix("hf:").partition(":")
    return os.path.expanduser(name), config or None


def is_saved(folder: PathName) -> bool:
    """Whether `save_to_disk` wrote the folder, with or without splits."""
    return has_saved_splits(folder) or os.path.isfile(Path(folder, _STATE))


def is_repository(folder: PathName) -> bool:
    """Whether the folder is a copy of a hub data set, whose README.md says which files make up each split."""
    card = Path(folder, "README.md")
    return os.path.isfile(card) and b"\nconfigs:" in card.read_bytes()


def has_saved_splits(folder: PathName) -> bool:
    return os.path.isfile(Path(folder, _SPLITS))


def saved_files(folder: Path, split: str | None, usual: str | None = None) -> tuple[Path, list[Path]]:
    """The folder of one split and its Arrow files, found without `datasets`."""
    if has_saved_splits(folder):
        folder /= choose_split(str(folder), split, _names(folder / _SPLITS, "splits"), usual)
    return folder, [folder / name for name in _names(folder / _STATE, "_data_files")]


def open_saved(folder: Path, split: str | None, usual: str | None = None) -> Any:
    """One split of a saved data set, as a `datasets.Dataset` over its own files."""
    datasets = require("datasets", "hf")
    folder, _ = saved_files(folder, split, usual)
    try:
        # An absolute path cannot be taken for a URL.
        return datasets.load_from_disk(str(folder.absolute()))
    except Exception as error:  # `datasets` passes on the errors of Arrow and of the file system
        raise DataError(f"{folder} is not a whole saved data set: {first_line(error)}") from None


def _names(index: Path, key: str) -> list[str]:
    """The files or folders that an index lists, all of which must be beside it."""
    try:
        entries = json.loads(index.read_bytes())[key]
        names = [entry["filename"] if isinstance(entry, dict) else entry for entry in entries]
        outside = [name for name in names if Path(name).name != name or name == ".."]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise DataError(f"{index} is missing or is not as `save_to_disk` writes it; save the data set again") from None
    if outside:
        raise DataError(f"{index} names {outside[0]!r}, which is outside its folder; save the data set again")
    return names
