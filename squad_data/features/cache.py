"""The feature cache: one checked folder for each combination of data, tokenizer and settings.

`prepare` finds or builds an entry. Converted models are kept in the same way, through `cached`. `list_cache` and
`clear_cache` show and free both.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from bridge.arguments import as_path
from bridge.errors import DataError, OutputError, argument, counted, warn
from bridge.storage.atomic import PARTIAL_SUFFIX, Claim, claimed
from bridge.storage.checksums import fingerprint_of
from bridge.storage.holds import hold, require_unheld
from bridge.storage.manifest import Manifest, NewerFormatError, read_manifest, require_intact
from bridge.tokenizers.definition import TokenizerDefinition, resolved_tokenizers_folder
from bridge.workers.shards import Compute

from ..settings import FeatureSettings
from ..sources import Source
from .account import unknown_tokens
from .columns import AUDIT_FILES, FILES, Features
from .pair_template import check_order

RECIPE_VERSION = 4
"""Raise it whenever the same input would give other features or other unfinished shards, so that neither is reused."""

Opened = TypeVar("Opened")

_ENTRY = re.compile(rf"\.(?P<staged>[0-9a-f]{{32}}){re.escape(PARTIAL_SUFFIX)}|[0-9a-f]{{32}}")


def cache_folder(cache_dir: str | os.PathLike[str] | None = None) -> Path:
    if chosen := cache_dir or os.environ.get("SQUAD_DATA_CACHE"):
        return as_path(chosen)
    if Path("data_cache").is_dir():
        return Path("data_cache")
    import platformdirs

    return platformdirs.user_cache_path("squad-data")


def prepare(
    source: Source,
    tokenizer: TokenizerDefinition,
    settings: FeatureSettings,
    cache_dir: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
) -> Features:
    """Give the source's features, from the cache if they are there and intact, else built into it.

    A high share of unknown tokens gets a warning.
    """
    check_order(tokenizer, settings.order)
    key = fingerprint_of([RECIPE_VERSION, source.fingerprint, tokenizer.fingerprint, asdict(settings)])
    folder = cache_folder(cache_dir) / "features" / key[:32]

    def build(claim: Claim) -> Manifest:
        from .build import build_features

        names = {"source": os.path.basename(source.name), "tokenizer": tokenizer.name}
        with claim.stage("features", fingerprint=key) as stage:
            built = build_features(source, tokenizer, settings, stage, compute or Compute())
            details = {**names, "tokenizer_revision": tokenizer.revision, "settings": asdict(settings), **built}
            return stage.publish({"key": key, **details})

    def opened(manifest: Manifest) -> Features:
        # The key knows only the content, so the same files may have had other names. A limit may not reach them all.
        names = map(str.__add__, source.file_names, manifest.get("file_endings", ()))
        files = zip(names, manifest.get("file_questions", ()), strict=False)
        features = Features.open(folder, {**manifest, "source_files": files})
        hold(folder, features)  # Exports and workers open its files again by name.
        return features

    features = cached(folder, "features", key, FILES + AUDIT_FILES, build, opened)
    unknown_tokens(features.account).warn_if_high(source.name, tokenizer.name)
    return features


def cached(
    folder: Path,
    kind: str,
    key: str,
    files: tuple[str, ...],
    build: Callable[[Claim], Manifest],
    opened: Callable[[Manifest], Opened],
) -> Opened:
    """Open an entry, after building it if it is missing, damaged, or has another key. It must have these `files`."""

    def found(warns: bool) -> Opened | None:
        try:
            if folder.exists() and (manifest := read_manifest(folder, kind)).get("key") == key:
                with ThreadPoolExecutor(Compute().threads) as pool:
                    list(pool.map(lambda name: require_intact(folder, manifest, [name]), {*files, *manifest["files"]}))
                return opened(manifest)
        except NewerFormatError:
            raise
        except DataError:
            if warns:
                warn(f"the cache is damaged, and is being rebuilt: {folder}")
        return None

    # The first look takes no lock, so that a read-only cache serves what it has.
    if (entry := found(warns=False)) is not None:
        return entry
    try:
        with claimed(folder, wait=True) as claim:
            # Another run may have built it while this one waited.
            if (entry := found(warns=True)) is not None:
                return entry
            claim.remove_target()
            return opened(build(claim))
    except OutputError as error:
        raise OutputError(f"{error}; {argument('cache_dir')} chooses another place for the cache") from error


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    target: Path
    """The entry itself, or what a leftover was to become."""
    bytes: int
    content: str


def list_cache(cache_dir: str | os.PathLike[str] | None = None) -> list[CacheEntry]:
    """Features, converted models and what interrupted runs left; resolved tokenizers too, unless a folder is named.

    Nothing that is not ours is listed.
    """
    entries = []
    parents = [cache_folder(cache_dir) / name for name in ("features", "models", "answers")]
    for parent in parents if cache_dir else [*parents, resolved_tokenizers_folder()]:
        for path in sorted(parent.iterdir()) if parent.is_dir() else ():
            if (match := _ENTRY.fullmatch(path.name)) and not path.is_symlink():
                content = "left by an interrupted run, or being built" if match["staged"] else _content(path)
                entries.append(CacheEntry(path, parent / (match["staged"] or path.name), _size(path), content))
    return entries


def clear_cache(cache_dir: str | os.PathLike[str] | None = None) -> list[CacheEntry]:
    """Delete every entry that no run is building or using, and give those deleted."""
    cleared = []
    for entry in list_cache(cache_dir):
        try:
            with claimed(entry.target) as claim:
                require_unheld(entry.target)
                claim.remove_target()
                claim.discard()
            cleared.append(entry)
        except OutputError as error:
            warn(f"kept an entry: {error}")
    return cleared


def _content(folder: Path) -> str:
    try:
        manifest = read_manifest(folder)
        if manifest["kind"] == "tokenizer":
            return f"tokenizer {manifest['name']}"
        if manifest["kind"] == "onnx":
            return ", ".join(filter(None, [f"model {manifest['name']}", manifest["quantize"]]))
        shape = f"{manifest['settings']['max_length']}/{manifest['settings']['stride']}"
        rows = counted(manifest["account"]["rows"], "row")
        return f"{rows} of {manifest['source']}, {manifest['tokenizer']}, {shape}"
    except NewerFormatError:
        return "written by a newer release"
    except (DataError, KeyError):
        return "damaged"


def _size(folder: Path) -> int:
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a run may be at work in it
                total += os.lstat(os.path.join(root, name)).st_size
    return total
