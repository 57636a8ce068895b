"""Which split of a data set to read. A caller's `usual` split is read where the user names none."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from ..errors import SettingsError, argument, suggest

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|dev|eval|validation|valid|val|test)(?:ing|uation|elopment)?(?:s|set|data)?(?![a-z])"
)
# These are the words that `datasets` takes for a split in a file's name.
_SYNONYMS = {"validation": {"dev", "valid", "val"}, "test": {"eval"}}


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
    spaced = [re.sub("(?<=[a-z])(?=[A-Z])", " ", file.removeprefix(shared_folder)).lower() for file in files]
    return {file: frozenset(_SPLIT_WORD.findall(text)) for file, text in zip(files, spaced, strict=True)}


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
