"""`squad-data cache`: show or free the cache of features and converted models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .console import say, say_json

if TYPE_CHECKING:
    from ..features.cache import CacheEntry


@click.group("cache")
def command() -> None:
    """Show or free the cache of features and converted models."""


@command.command("list")
@options.cache_dir_option
@options.json_flag
def list_entries(cache_dir: Path | None, as_json: bool) -> None:
    """Show each entry and its size, with what interrupted runs left."""
    from ..features.cache import list_cache

    _report("The cache holds", list_cache(cache_dir), as_json)


@command.command("clear")
@options.cache_dir_option
@options.json_flag
def clear_entries(cache_dir: Path | None, as_json: bool) -> None:
    """Delete every entry that no run is building or using."""
    from ..features.cache import clear_cache

    _report("Freed", clear_cache(cache_dir), as_json)


def _report(heading: str, entries: list[CacheEntry], as_json: bool) -> None:
    if as_json:
        say_json([{"path": str(entry.path), "bytes": entry.bytes, "content": entry.content} for entry in entries])
        return
    say(f"{heading} {sum(entry.bytes for entry in entries) / 1e6:,.1f} MB")
    for parent in dict.fromkeys(entry.path.parent for entry in entries):
        say(f"In {parent}:")
        for entry in (entry for entry in entries if entry.path.parent == parent):
            say(f"  {entry.target.name[:8]}  {entry.bytes / 1e6:8,.1f} MB  {entry.content}")
