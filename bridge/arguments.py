"""Check the paths, choices, columns and numbers that callers pass, so that a wrong one gets an error that names it.

Settings and commands use these before any work starts, so this file imports nothing heavy.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from .errors import DataError, SettingsError, argument, suggest


def as_path(name: object) -> Path:
    """Give the path that a caller's name for a file or a folder stands for, with any `~` expanded."""
    if not isinstance(name, str | os.PathLike) or "\0" in str(name):
        raise SettingsError(f"{name!r:.60} is not a path")
    path = Path(os.path.expanduser(name))
    if not path.is_absolute():
        check_working_folder()
    return path


def check_working_folder() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise DataError("the working folder has been deleted or replaced; change to a folder that exists") from None


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise SettingsError(f"{name} cannot be {value!r}; {suggest(str(value), choices)}")


def check_whole(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Give the value as a Python int, which JSON can hold. It may come from numpy, or be written as `1e6`."""
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    if not is_whole or value < least or (most is not None and value > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise SettingsError(f"{name} must be a whole number, {allowed}, not {value!r}")
    return value if isinstance(value, int) else int(value)


def settle_whole(settings: object, name: str, least: int = 1, most: int | None = None) -> None:
    """Apply `check_whole` to a field of a frozen dataclass. One whose default is None may be None."""
    if (value := getattr(settings, name)) is not None or getattr(type(settings), name, least) is not None:
        object.__setattr__(settings, name, check_whole(name, value, least, most))


def check_fields(columns: Mapping[str, str], fields: Collection[str]) -> None:
    """Check a user's choice of a column for each field, whose two sides are easily swapped."""
    for field, column in columns.items():
        if field not in fields:
            swapped = f"did you mean {argument('columns', {column: field})}?"
            advice = swapped if column in fields else suggest(field, fields)
            raise SettingsError(f"{argument('columns', {field: column})} names no field; {advice}")
