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
    from .adapters.huggingface import from_huggingface
    from .adapters.mindspore import from_mindspore, to_mindspore
    from .adapters.numpy import from_numpy
    from .adapters.tensorflow import from_tf, to_tf
    from .exports.comparison import compare_results
    from .exports.reader import read_export
    from .exports.results import read_results
    from .exports.running import run_export
    from .exports.writer import export
    from .packing.plan import plan_rows
    from .packing.reader import from_packed
    from .record_files.mindrecord import from_mindrecord
    from .record_files.tfrecord import from_tfrecord
    from .storage.manifest import verify
    from .stream import Batch, BatchStream, Column

# Loaded on first use, so that `--help` does not wait for numpy.
_HOMES = {
    "Batch": "stream",
    "BatchStream": "stream",
    "Column": "stream",
    "compare_results": "exports.comparison",
    "export": "exports.writer",
    "from_huggingface": "adapters.huggingface",
    "from_mindrecord": "record_files.mindrecord",
    "from_mindspore": "adapters.mindspore",
    "from_numpy": "adapters.numpy",
    "from_packed": "packing.reader",
    "from_tf": "adapters.tensorflow",
    "from_tfrecord": "record_files.tfrecord",
    "plan_rows": "packing.plan",
    "read_export": "exports.reader",
    "read_results": "exports.results",
    "run_export": "exports.running",
    "to_mindspore": "adapters.mindspore",
    "to_tf": "adapters.tensorflow",
    "verify": "storage.manifest",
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
    "compare_results",
    "export",
    "from_huggingface",
    "from_mindrecord",
    "from_mindspore",
    "from_numpy",
    "from_packed",
    "from_tf",
    "from_tfrecord",
    "plan_rows",
    "read_export",
    "read_results",
    "run_export",
    "to_mindspore",
    "to_tf",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
