"""Questions from wherever users keep them."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from bridge.checksums import record_of

from ..settings import ReadOptions
from .records import Origin, Part, numbered
from .source import Source
from .synthetic import Synthetic, parse_synthetic, synthetic_origin

__all__ = ["Source", "open_source"]


def open_source(source: Any, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008
    if isinstance(source, Source):
        return source
    several = isinstance(source, list | tuple) and source and not isinstance(source[0], dict)
    return Source([_origin(one) for one in (source if several else [source])], options)


def _origin(source: Any) -> Origin:
    if isinstance(source, str) and source.partition(":")[0] == "synthetic":
        source = parse_synthetic(source)
    if isinstance(source, Synthetic):
        return synthetic_origin(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        part = Part(str(path), lambda: iter([("", "", json.loads(path.read_bytes()))]))
        return Origin(part.name, lambda: [part], lambda: record_of(path)["sha256"])
    return Origin("the list", lambda: [Part("the list", lambda: numbered(source))])
