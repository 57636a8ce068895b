"""What commands print. Results go to standard output; warnings and errors go to standard error."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

from bridge.errors import DataWarning, with_flags

from ..display import plain

# A note can be a whole sentence, which must not push every other value to the edge of the terminal.
_WIDEST_LABEL = 64
_QUIET_LIBRARIES = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "GLOG_v": "3",
}


def say(line: str = "") -> None:
    """Print one line of the result."""
    _write(sys.stdout, line)


def say_table(rows: Iterable[tuple[str, object]]) -> None:
    """Print an indented list of labels and values. Integers get thousands separators."""
    cells = [(with_flags(label), f"{value:,}" if isinstance(value, int) else str(value)) for label, value in rows]
    width = max((len(label) for label, _ in cells if len(label) <= _WIDEST_LABEL), default=0)
    for label, value in cells:
        say(f"  {label:<{width}}  {value}")


def say_json(result: Any) -> None:
    sys.stdout.write(json.dumps(result, indent=2) + "\n")


def warning(message: str) -> None:
    _write(sys.stderr, f"warning: {with_flags(message)}")


def error(message: str) -> None:
    _write(sys.stderr, f"error: {with_flags(message)}")


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's warnings as plain lines while a command runs, and keep other libraries quiet."""
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    # A step that is repeated, such as validation after each epoch, warns once.
    warn_once = cache(warning)
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = lambda message, *_where, **_more: warn_once(str(message))
        yield


def _write(stream: TextIO, line: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(plain(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")
