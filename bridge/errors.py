"""Every error and warning that this project raises on purpose.

A message is one line. It names the file, the record, what was found and what to do.
"""

from __future__ import annotations

import difflib
import importlib
import importlib.util
import json
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from .progress import clear_bars

LIBRARY_PACKAGES = {"bridge", "functools", "contextlib"}
"""A warning points at the first caller outside these. A library that is built on this one adds its name."""
_ARGUMENT = re.compile(r'`([a-z_]+)=((?:"(?:[^"\\]|\\.)*"|[^`"])*)`')


class BridgeError(Exception):
    """Base of all our errors; the command line prints these without a traceback."""


class DataError(BridgeError, ValueError):
    """An input is missing, malformed or damaged."""


class SettingsError(BridgeError, ValueError):
    """The settings cannot work, whatever the data."""


class OutputError(BridgeError):
    """The target cannot be written, or holds something that must not be replaced."""


class ClusterError(BridgeError):
    """The cluster failed. Finished shards are kept for the next run."""


class MissingExtraError(BridgeError, ImportError):
    """An optional dependency is not installed."""


class DataWarning(UserWarning):
    """Something was dropped, cut or repaired; the message has the count."""


def warn(message: str) -> None:
    """Warn at the line of the caller's own program."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARY_PACKAGES:
        frame, level = frame.f_back, level + 1
    clear_bars()
    warnings.warn(message, DataWarning, stacklevel=level)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or fail with the command that installs it."""
    package = module.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        raise MissingExtraError(f"this needs {package}, which is not installed; run: {install_command(extra)}")
    return importlib.import_module(module)


def install_command(extra: str) -> str:
    from importlib import metadata

    try:
        metadata.distribution("squad-data")
    except metadata.PackageNotFoundError:
        return f'pip install ".[{extra}]" (in the squad-data checkout)'
    return f'pip install "squad-data[{extra}]"'


def suggest(name: str, valid: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the nearest valid one, or all of them."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names) or '(none)'}"


def argument(name: str, value: Any = None) -> str:
    """Name a setting in a message, as a Python caller would pass it. The command line shows it as its flag."""
    return f"`{name}={'' if value is None else True if value is True else json.dumps(value, ensure_ascii=False)}`"


def with_flags(message: str) -> str:
    """Spell each `argument` of a message as a flag: `max_length=128` becomes --max-length 128."""

    def flag(match: re.Match[str]) -> str:
        name = f"--{match[1].replace('_', '-')}"
        if match[2] in ("", "True"):
            return name
        try:
            value = json.loads(match[2])
        except ValueError:
            return match[0]
        if isinstance(value, dict):
            # A flag takes one entry at a time, so its name is singular.
            return " ".join(f"{name.removesuffix('s')} {shlex.quote(f'{key}={item}')}" for key, item in value.items())
        return f"{name} {shlex.quote(','.join(map(str, value)) if isinstance(value, list) else str(value))}"

    return _ARGUMENT.sub(flag, message)


def counted(count: int, noun: str) -> str:
    """A number with its noun, for a message: "1 batch", "1,200 batches"."""
    ending = "" if count == 1 else "es" if noun.endswith(("tch", "sh", "s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def name_list(names: Sequence[str]) -> str:
    """Several names, for a message: "a, b", or "a and 9 more"."""
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"


def first_line(error: BaseException) -> str:
    """Another library's message, cut down to fit inside one of ours."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)[:300]
