"""What a reader offers: an origin that is cut into parts (a file, a member of an archive, a table) of records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from .fields import Fields
from .records import Record


@dataclass(frozen=True)
class Part:
    name: str
    records: Callable[[Fields], Iterator[Record]]
    """Starts from the beginning at each call."""


@dataclass(frozen=True)
class Origin:
    """One of the things that a user names as a source."""

    name: str
    parts: Callable[[], Iterable[Part]]
    digest: Callable[[], str] | None = None
    """None where the content can be known only by reading its questions."""
    check: Callable[[bool], None] = lambda _finished: None
    """Raises if the content is no longer what `digest` saw. It is told whether reading has finished."""
