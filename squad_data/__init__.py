"""Question-answering data in, fixed-shape batches out, results scored."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bridge.progress import show_progress

    from .conversion import convert
    from .device.classification import score_classes
    from .device.export_scores import score_export
    from .device.reference_run import run_export
    from .evaluation.answers import Answer
    from .evaluation.report import ScoreReport
    from .inference.answerer import Answerer
    from .module import SquadDataModule
    from .sources.synthetic import Synthetic

__version__ = "0.3.0"
__all__ = [
    "Answer",
    "Answerer",
    "ScoreReport",
    "SquadDataModule",
    "Synthetic",
    "convert",
    "run_export",
    "score_classes",
    "score_export",
    "show_progress",
]

# Loaded on first use, so that `--help` does not wait for numpy.
_HOMES = {
    "Answer": ".evaluation.answers",
    "Answerer": ".inference.answerer",
    "ScoreReport": ".evaluation.report",
    "SquadDataModule": ".module",
    "Synthetic": ".sources.synthetic",
    "convert": ".conversion",
    "run_export": ".device.reference_run",
    "score_classes": ".device.classification",
    "score_export": ".device.export_scores",
    "show_progress": "bridge.progress",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    """Name the lazy exports too, so that `help()` and a notebook's completion find them."""
    return sorted({*globals(), *__all__})


def _check_bridge_is_ours() -> None:
    spec = importlib.util.find_spec("bridge")
    if spec is None or spec.origin is None:
        return
    if not os.path.exists(os.path.join(os.path.dirname(spec.origin), "ragged.py")):
        raise ImportError(f"{spec.origin} hides squad-data's own `bridge` package; rename that file or folder")


_check_bridge_is_ours()
# Imported only now, since a user's own `bridge` would fail here with a less helpful message.
importlib.import_module("bridge.errors").LIBRARY_PACKAGES.add(__name__)
