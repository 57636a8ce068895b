"""Which split of a data set to read."""

from __future__ import annotations

from collections.abc import Iterable

from bridge.errors import SettingsError, suggest


def choose_split(name: str, split: str | None, available: Iterable[str]) -> str:
    """The one asked for, or the only one. Among several there is no default: a wrong guess would go unnoticed."""
    splits = sorted(available)
    if split is None and len(splits) != 1:
        raise SettingsError(f"{name} holds several splits; pass --split with one of {', '.join(splits)}")
    if split is not None and split not in splits:
        raise SettingsError(f"{name} has no split {split!r}; {suggest(split, splits)}")
    return split or splits[0]
