"""The one atomic writer, for caches, exports, packed folders and single files.

A folder is built in `.NAME.partial` beside its target, under a lock, and renamed into place with its manifest. The
target is therefore always the earlier output or the new one. An interrupted run leaves its stage, and the next run
with the same fingerprint picks up from it; a run that fails leaves nothing. Loose files are built in the same way.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ..arguments import as_path
from ..errors import ClusterError, DataError, OutputError, SettingsError, argument
from .checksums import FileRecord, write_file
from .manifest import MANIFEST, Manifest, extra_files, read_manifest, write_manifest

PARTIAL_SUFFIX = ".partial"
_LOCK, _PREVIOUS, _NOTED = "lock", "previous", "files.jsonl"
_LITTER = re.compile(r"\.DS_Store|\._.+|\.directory|Thumbs\.db|desktop\.ini")
"""File browsers leave these in any folder that is looked at."""
_drafts: ContextVar[Mapping[Path, Path]] = ContextVar("drafts")
"""The draft of each target of the enclosing `atomic_files`."""
_not_to_replace: ContextVar[set[Path]] = ContextVar("not_to_replace")
"""The files that `check_file_targets` found free. `atomic_files` looks again once it holds their locks."""


@dataclass(frozen=True)
class Stage:
    """A folder being built. It can be sent to workers, which see the same paths."""

    root: Path
    target: Path
    kind: str
    overwrite: bool
    resumable: bool

    @property
    def out(self) -> Path:
        """This folder becomes the target."""
        return self.root / "out"

    @property
    def work(self) -> Path:
        """Scratch space, which is never published."""
        return self.root / "work"

    def folder(self, name: str) -> Path:
        """Make a folder inside `out`."""
        path = self.out / name
        path.mkdir(mode=0o755, exist_ok=True)
        return path

    def write(self, name: str, blocks: Iterable[bytes | memoryview]) -> None:
        """Write a file inside `out`, and note it for the manifest."""
        self.note({name: write_file(self.out / name, blocks)})

    def note(self, files: Mapping[str, FileRecord]) -> None:
        """Keep files of `out` for the manifest, on disk so that memory stays flat. Not for workers to call."""
        with open(self.root / _NOTED, "a") as noted:
            noted.write(json.dumps(files) + "\n")

    def noted(self) -> Iterator[tuple[str, FileRecord]]:
        with open(self.root / _NOTED) as noted:
            for line in noted:
                yield from json.loads(line).items()

    def publish(self, details: Mapping[str, Any]) -> Manifest:
        """Write the manifest of the noted files and move `out` into place. Gives the manifest without its files."""
        manifest = write_manifest(self.out, self.kind, details, self.noted())
        if not _needs_replacing(self.target, self.kind, self.overwrite):
            try:
                os.rename(self.out, self.target)
            except FileExistsError:  # Windows does not rename over a folder, even an empty one.
                self.target.rmdir()
                os.rename(self.out, self.target)
            return manifest
        # An exchange with `out` itself would put the earlier output where the next run picks up.
        finished = self.out.rename(self.root.parent / uuid.uuid4().hex)
        if not _exchange(finished, self.target):
            os.rename(self.target, self.root.parent / _PREVIOUS)
            os.rename(finished, self.target)
        return manifest


@contextmanager
def staged(
    target: str | os.PathLike[str], kind: str, *, overwrite: bool = False, fingerprint: str | None = None
) -> Iterator[Stage]:
    """Build a folder that appears whole or not at all. Write or note its files, then call `stage.publish`.

    `fingerprint` must cover the data and every setting; without one, an interrupted run starts again.
    """
    with claimed(target) as claim, claim.stage(kind, overwrite=overwrite, fingerprint=fingerprint) as stage:
        yield stage


@dataclass(frozen=True)
class Claim:
    """The sole right to write a target."""

    target: Path

    @property
    def partial(self) -> Path:
        return self.target.with_name(f".{self.target.name}{PARTIAL_SUFFIX}")

    @contextmanager
    def stage(self, kind: str, *, overwrite: bool = False, fingerprint: str | None = None) -> Iterator[Stage]:
        _needs_replacing(self.target, kind, overwrite)
        # Named by fingerprint, so that a straggling worker of another run cannot write into this one.
        root = self.partial / (fingerprint or uuid.uuid4().hex)[:32]
        self.discard(keep=root)
        stage = Stage(root, self.target, kind, overwrite, resumable=fingerprint is not None)
        interrupted = False
        try:
            for folder in (stage.root, stage.out, stage.work):
                folder.mkdir(mode=0o755 if folder == stage.out else 0o777, exist_ok=True)
            _copy_access(self.target, stage.out)
            # A run that picks up notes the finished shards again.
            (root / _NOTED).write_bytes(b"")
            yield stage
        except (KeyboardInterrupt, ClusterError):
            interrupted = True
            raise
        finally:
            self.restore()
            self.discard(keep=root if interrupted and stage.resumable else None)

    def restore(self) -> None:
        """Undo a replacement that stopped between its two renames."""
        if (self.partial / _PREVIOUS).is_dir() and not self.target.exists():
            os.rename(self.partial / _PREVIOUS, self.target)

    def discard(self, keep: Path | None = None) -> None:
        """Delete what runs have staged."""
        for entry in self.partial.iterdir():
            if entry != keep and entry.name != _LOCK:
                shutil.rmtree(entry, ignore_errors=True)

    def remove_target(self) -> None:
        """Delete the target in one step, as far as any reader can see."""
        if self.target.exists():
            doomed = self.partial / uuid.uuid4().hex
            os.rename(self.target, doomed)
            shutil.rmtree(doomed, ignore_errors=True)


@contextmanager
def claimed(target: str | os.PathLike[str], *, wait: bool = False) -> Iterator[Claim]:
    """Lock a target. If another run holds it, wait or fail. Errors of the file system become `OutputError`."""
    import filelock

    claim = Claim(as_path(target).resolve())
    if (os.path.isdir(claim.target) and claim.target.samefile(os.curdir)) or os.path.ismount(claim.target):
        raise OutputError(
            f"{claim.target} is the working folder or a mount point, which cannot be replaced in one step; "
            "name a folder inside it"
        )
    lock = filelock.FileLock(claim.partial / _LOCK)
    with _writing(target):
        while not lock.is_locked:
            claim.partial.mkdir(parents=True, exist_ok=True)
            # A run that finishes deletes the lock's folder, so it may vanish before it is locked.
            with suppress(FileNotFoundError):
                try:
                    lock.acquire(timeout=-1 if wait else 0)
                except filelock.Timeout:
                    raise OutputError(f"another run is writing {target}; wait for it, or write elsewhere") from None
            if lock.is_locked and not (claim.partial / _LOCK).exists():
                lock.release()
        try:
            claim.restore()
            yield claim
        finally:
            with suppress(OSError):
                (claim.partial / _LOCK).unlink()
            lock.release()
            with suppress(OSError):
                claim.partial.rmdir()


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write one file that appears whole or not at all. A pipe or a device is written directly."""
    with atomic_files([path]) as (draft,), _writing(path), open(draft, "wb") as file:
        yield file


@contextmanager
def atomic_files(paths: Iterable[str | os.PathLike[str]]) -> Iterator[list[Path]]:
    """Make files that belong together appear when all are whole, and never beside those of another run.

    Gives a draft to write in place of each path. Inside the block, `atomic_file` of a path writes that draft too.
    """
    targets = [as_path(path) for path in paths]
    outer, own = _drafts.get({}), dict[Path, Path]()
    with ExitStack() as stack:
        files = {target.resolve(): target for target in targets if target.is_file() or not target.exists()}
        # Every run locks in the same order, so two cannot wait for each other.
        for real in sorted(files.keys() - outer.keys()):
            claim = stack.enter_context(claimed(files[real], wait=True))
            claim.discard()  # Under the lock, whatever is staged is a killed run's.
            stack.callback(claim.discard)
            if real in (free := _not_to_replace.get(set())):
                free.remove(real)
                _refuse_existing(files[real])
            own[real] = claim.partial / "file" / real.name
            own[real].parent.mkdir()
            own[real].touch()
            _copy_access(real, own[real])
        drafts = {**outer, **own}
        stack.callback(_drafts.reset, _drafts.set(drafts))
        yield [drafts.get(target.resolve(), target) for target in targets]
        try:
            _replace_together(own)
        except KeyboardInterrupt:
            # Some earlier files of a set may be gone already, so the only way to a whole set is to finish.
            if len(own) > 1:
                _replace_together({real: draft for real, draft in own.items() if draft.exists()})
            raise


def _replace_together(drafts: Mapping[Path, Path]) -> None:
    """Move drafts to their targets. A kill on the way leaves files missing, but never old ones beside new ones."""
    for target in list(drafts)[1:]:
        target.unlink(missing_ok=True)
    for target, draft in drafts.items():
        os.replace(draft, target)


def check_target(target: str | os.PathLike[str], kind: str, *, overwrite: bool = False) -> None:
    """Fail now, before any long work, if `staged` would refuse this target."""
    with claimed(target) as claim:
        _needs_replacing(claim.target, kind, overwrite)


def check_file_targets(targets: Iterable[Path | None], inputs: Iterable[str | Path], *, overwrite: bool) -> None:
    """Refuse to write a file over an input or into one, twice, or over any other file unless asked to.

    The last also holds for a file that another run writes before this one does.
    """
    # Earlier checks still hold, since a run may write other files, as into a cache, before its own.
    taken, free = {as_path(source).resolve() for source in inputs}, set(_not_to_replace.get(set()))
    for target in map(as_path, filter(None, targets)):
        exists, real = target.exists(), target.resolve()
        if exists and not target.is_file():
            continue
        if not taken.isdisjoint([real, *real.parents]):
            raise SettingsError(f"{target} is also an input or another output, or inside one; name a new file")
        if overwrite:
            free.discard(real)
        else:
            _refuse_existing(target)
            free.add(real)
        taken.add(real)
    _not_to_replace.set(free)


def _refuse_existing(file: Path) -> None:
    if file.exists() and file.stat().st_size:
        raise OutputError(f"{file} exists; pass {argument('overwrite', True)} to replace it")


@contextmanager
def _writing(target: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise OutputError(f"cannot write {target}: {error.strerror or error}{where}") from error


def _needs_replacing(target: Path, kind: str, overwrite: bool) -> bool:
    """Whether the target holds something, which may be replaced. Anything that may not is an error."""
    if not target.exists():
        return False
    if not target.is_dir():
        raise OutputError(f"{target} is a file; name a new or empty folder")
    if all(_LITTER.fullmatch(entry.name) for entry in target.iterdir()):
        return any(target.iterdir())
    if not (target / MANIFEST).exists():
        raise OutputError(f"{target} holds other files, which are never replaced; name a new or empty folder")
    try:
        earlier = read_manifest(target)
    except DataError as error:
        raise OutputError(f"{target} is not replaced, so name a new or empty folder: {error}") from None
    # An export in length buckets and a plain one replace each other.
    found, kind = ("export" if name == "buckets" else name for name in (earlier["kind"], kind))
    if found != kind:
        raise OutputError(f"{target} is of kind {found!r}, which one of kind {kind!r} never replaces; write elsewhere")
    files = earlier["files"]
    if extras := [name for name in extra_files(target, files) if not _LITTER.fullmatch(name.rpartition("/")[2])]:
        raise OutputError(f"{target} also holds {extras[0]}, which is not ours to replace; move it, or write elsewhere")
    if not overwrite:
        raise OutputError(f"{target} holds an earlier {kind}; pass {argument('overwrite', True)} to replace it")
    return True


def _copy_access(replaced: Path, new: Path) -> None:
    """A private target stays private, and a team's stays the team's."""
    if replaced.exists():
        if hasattr(os, "chown"):
            with suppress(OSError):  # the user may not be in that group
                os.chown(new, -1, replaced.stat().st_gid)
        shutil.copymode(replaced, new)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    at_cwd, exchange = -100, 2
    return renameat2 is not None and renameat2(at_cwd, bytes(first), at_cwd, bytes(second), exchange) == 0
