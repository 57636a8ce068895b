"""Orders that are the same on every machine."""

from __future__ import annotations

import re


def natural_key(name: object) -> tuple[list[str | int], str]:
    """Sorts `part-2` before `part-10`."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(name)
