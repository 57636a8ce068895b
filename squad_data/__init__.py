"""Question-answering data in, fixed-shape batches out, results scored."""

from __future__ import annotations

import importlib.util
import os

__version__ = "0.1.0"


def _check_bridge_is_ours() -> None:
    spec = importlib.util.find_spec("bridge")
    if spec is None or spec.origin is None:
        return
    if not os.path.exists(os.path.join(os.path.dirname(spec.origin), "artifacts.py")):
        raise ImportError(f"{spec.origin} hides squad-data's own `bridge` package; rename that file or folder")


_check_bridge_is_ours()
