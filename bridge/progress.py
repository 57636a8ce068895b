"""The one progress path. Library code reports here; it is silent until the command layer installs a display."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], object]
Display = Callable[[str, "int | None", str], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(label: str, total: int | None, unit: str) -> AbstractContextManager[Advance]:
    """`with task("Exporting", 40, "batches") as advance: advance(1)`"""
    display = _display.get()
    return display(label, total, unit) if display else nullcontext(lambda _done: None)


def each(label: str, total: int, unit: str, step: int) -> Iterator[range]:
    """`range(total)` in pieces of `step`, each counted once the caller is done with it."""
    with task(label, total, unit) as advance:
        for first in range(0, total, step):
            piece = range(first, min(first + step, total))
            yield piece
            advance(len(piece))


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
