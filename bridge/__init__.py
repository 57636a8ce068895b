"""One numpy batch stream between tf.data, MindSpore, Hugging Face data sets, record files and accelerators.

This package knows about arrays, not questions, and imports a framework only when one is used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    BridgeError,
    ClusterError,
    DataError,
    DataWarning,
    MissingExtraError,
    OutputError,
    SettingsError,
)

if TYPE_CHECKING:
    from .manifest import verify
    from .stream import Batch, BatchStream, Column

# Loaded on first use, so that `--help` does not wait for numpy.
_HOMES = {
    "Batch": "stream",
    "BatchStream": "stream",
    "Column": "stream",
    "verify": "manifest",
}

__all__ = [
    "Batch",
    "BatchStream",
    "BridgeError",
    "ClusterError",
    "Column",
    "DataError",
    "DataWarning",
    "MissingExtraError",
    "OutputError",
    "SettingsError",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
