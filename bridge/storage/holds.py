"""Readers hold a folder while they use it, so that a run that frees space leaves it alone.

A hold is a shared lock on the manifest, which ends with its process. Windows has no such lock, and needs none: it does
not let a folder with mapped files be moved.
"""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from pathlib import Path

from ..errors import OutputError
from .manifest import MANIFEST


def hold(folder: Path, reader: object) -> None:
    """Hold a folder for as long as `reader` lives, where the system can."""
    with suppress(ImportError, OSError):
        import fcntl

        descriptor = os.open(folder / MANIFEST, os.O_RDONLY)
        weakref.finalize(reader, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def require_unheld(folder: Path) -> None:
    with suppress(ImportError, OSError):
        import fcntl

        # NFS gives an exclusive lock only on a file that is open for writing.
        with open(folder / MANIFEST, "r+b" if os.access(folder / MANIFEST, os.W_OK) else "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OutputError(f"a running program is using {folder}") from None
