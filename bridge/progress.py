"""Progress bars. Long work shows one on a terminal or in a notebook, and nothing in a log or a pipe."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Advance = Callable[[int], object]

_QUIET_SECONDS = 0.5
_shown = True
_open_bars: set[Any] = set()


def show_progress(shown: bool = True) -> None:
    """Turn the progress bars on or off for this process. Setting `TQDM_DISABLE=1` turns them off from outside.

    Args:
        shown: Whether work that takes more than half a second shows a bar on a terminal or in a notebook.

    Example:
        show_progress(False)
    """
    global _shown
    _shown = shown


@contextmanager
def task(label: str, total: int | None, unit: str) -> Iterator[Advance]:
    """Report on some work, as in `with task("Exporting", 40, "batches") as advance: advance(1)`."""
    in_notebook = "ipykernel" in sys.modules
    if not (_shown and sys.stderr and (in_notebook or sys.stderr.isatty())):
        yield lambda _done: None
        return
    # The text bar works in every notebook, where the widget needs an extension.
    from tqdm import tqdm

    with tqdm(desc=label, total=total, unit=f" {unit}", delay=_QUIET_SECONDS, leave=False) as bar:
        _open_bars.add(bar)
        try:
            yield bar.update
        finally:
            _open_bars.remove(bar)


def clear_bars() -> None:
    """Free the line for a message. A bar draws itself again as its work goes on."""
    for bar in _open_bars.copy():
        bar.clear()


def each(label: str, total: int, unit: str, step: int) -> Iterator[range]:
    """Give `range(total)` in pieces of `step`, and count each once the caller is done with it."""
    with task(label, total, unit) as advance:
        for first in range(0, total, step):
            piece = range(first, min(first + step, total))
            yield piece
            advance(len(piece))
