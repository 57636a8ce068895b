"""Which split of a data set to read."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from bridge.errors import SettingsError, suggest

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|dev|eval|validation|valid|val|test)(?:ing|uation|elopment)?(?:s|set|data)?(?![a-z])"
)


def choose_split(name: str, split: str | None, available: Iterable[str]) -> str:
    """The one asked for, or the only one. Among several there is no default: a wrong guess would go unnoticed."""
    splits = sorted(available)
    if split is None and len(splits) != 1:
        raise SettingsError(
            f"{name} holds several splits; pass --split with one of {', '.join(splits)} (splits= in Python)"
        )
    if split is not None and split not in splits:
        raise SettingsError(f"{name} has no split {split!r}; {suggest(split, splits)}")
    return split or splits[0]


def refuse_split(name: str, split: str | None) -> None:
    if split is not None:
        raise SettingsError(
            f"{name} has no splits, so --split {split} would still read all of it; leave the option out"
        )


def files_of_split(name: str, files: list[str], split: str | None) -> list[str]:
    """An archive's files for one split, told from their names: training and test files are never joined unasked."""
    shared_folder = posixpath.commonpath([posixpath.dirname(file).lstrip("/") for file in files] or [""])
    spaced = [re.sub("(?<=[a-z])(?=[A-Z])", " ", file.removeprefix(shared_folder)).lower() for file in files]
    words = [frozenset(_SPLIT_WORD.findall(file)) for file in spaced]
    kinds = set(filter(None, words))
    if len(kinds) < 2:
        refuse_split(name, None if {split} in kinds and all(words) else split)
        return files
    chosen = choose_split(name, split, frozenset.union(*kinds) - frozenset.intersection(*kinds))
    return [file for file, own in zip(files, words, strict=True) if chosen in own]
