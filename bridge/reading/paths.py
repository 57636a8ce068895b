"""The files that a user's name stands for: a file, a pipe, a folder or a pattern, under `~` or not."""

from __future__ import annotations

import difflib
import glob
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..errors import DataError, counted, warn
from ..ordering import natural_key
from .inputs import InputFile, PathName
from .splits import files_of_split, split_words, splits_named

_HIDDEN = re.compile(r"(^|/)(__MACOSX/|\.[^./]|~\$)|/$")
_ABOUT = re.compile(r"(?i)(^|/)((readme|licen[cs]e)(\.(md|txt))?|dataset_infos?\.json)$")
_DATA = re.compile(r"(?i)\.(jsonl?|ndjson|[ct]sv|parquet|arrow|feather|xls[xmb]?|ods|gz|bz2|xz|zst|zip)$")
_ARCHIVED_DATA = re.compile(r"(?i)\.(jsonl?|ndjson|[ct]sv|parquet|arrow|gz)$")
PLAIN_TEXT = re.compile(r"(?i)\.txt(\.(gz|bz2|xz|zst))?$")


class Visits:
    """The real files and folders that were met so far, so that a link does not have them read again."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def first(self, paths: Iterable[Path]) -> list[Path]:
        """Leave out and count the paths that are another name for one that was met. A file's own name comes first."""
        named = [(path, os.path.realpath(path), os.path.abspath(path)) for path in paths]
        for _, real, name in sorted(named, key=lambda one: (one[1] != one[2], os.path.islink(one[0]))):
            self._names.setdefault(real, name)
        if again := [path for path, real, name in named if self._names[real] != name]:
            warn(f"left out {counted(len(again), 'path')} to what is read under another name, such as {again[0]}")
        return [path for path, real, name in named if self._names[real] == name]


def expand(name: PathName) -> list[Path]:
    """The path itself if it exists, or else the matches of the pattern, in natural order."""
    path = os.path.expanduser(name)
    if os.path.exists(path):
        return [Path(path)]
    found = matches_of(path) if "\0" not in path else []
    # Excel keeps such a lock file beside a workbook that is open.
    if matches := [match for match in found if not match.name.startswith("~$")]:
        # With `**`, a pattern matches both a folder and what is in it.
        parents = {match.parent for match in matches}
        return Visits().first(sorted(set(matches) - parents, key=natural_key))
    if path.startswith(("http:", "https:")):
        raise DataError(f"{path} is not a file here; download it first")
    if re.search(r"[*?]", path):
        raise DataError(f"{path} matches no file")
    parent = os.path.dirname(path) or "."
    near = difflib.get_close_matches(os.path.basename(path), os.listdir(parent) if os.path.isdir(parent) else [], n=1)
    hint = f"did you mean {near[0]!r}?" if near else "for a data set on the hub, write hf:NAME"
    raise DataError(f"{path} does not exist; {hint}")


def matches_of(pattern: str) -> list[Path]:
    """What `glob` matches, except that its `**` would follow a loop of links almost for ever."""
    steps = Path(pattern).parts
    if "**" not in steps:
        return [path for path in map(Path, glob.glob(pattern)) if not _leads_back(path)]
    at = steps.index("**")
    folders = [top / below for top in map(Path, glob.glob(str(Path(*steps[:at])))) for below, _ in _walk(top)]
    rest = steps[at + 1 :] or ("*",)
    return [path for folder in folders for path in matches_of(os.path.join(glob.escape(str(folder)), *rest))]


def data_files(folder: Path, split: str | None, usual: str | None = None) -> list[Path]:
    """The data files of one split, from a folder and those below it."""
    if not (chosen := _choose_files(str(folder), _names_in(folder), split, usual, _one_form_each)):
        raise DataError(f"{folder} holds no data files")
    return Visits().first(folder / name for name in chosen)


def has_split_files(folder: PathName) -> bool:
    """Whether it is a folder whose files are named for several splits."""
    names = [name for name in _names_in(Path(folder)) if _DATA.search(name) and not _HIDDEN.search(name)]
    return len(set(filter(None, split_words(names).values()))) > 1


def data_members(archive: str, names: Iterable[str], split: str | None, usual: str | None) -> list[str]:
    """The data files of one split in a zip. A workbook or an archive is read only if there is no other data."""
    return _choose_files(archive, names, split, usual, lambda data: list(filter(_ARCHIVED_DATA.search, data)) or data)


def _one_form_each(names: list[str]) -> list[str]:
    """Keep one of the files that differ only in their endings: a workbook and its CSV copy have the same rows."""
    firsts = {_DATA.sub("", _DATA.sub("", name)): name for name in reversed(names)}
    return sorted(firsts.values(), key=natural_key)


def _choose_files(
    place: str, names: Iterable[str], split: str | None, usual: str | None, narrow: Callable[[list[str]], list[str]]
) -> list[str]:
    """The names in a folder or an archive that hold a split's data, in natural order. The rest are counted."""
    visible = sorted((name for name in names if not (_HIDDEN.search(name) or _ABOUT.search(name))), key=natural_key)
    data = narrow(list(filter(_DATA.search, visible))) or list(filter(PLAIN_TEXT.search, visible)) or visible
    chosen, other_splits = files_of_split(place, data, split, usual)
    if unread := sorted(set(visible) - {*chosen, *other_splits}, key=natural_key):
        warn(f"left out {len(unread):,} of {counted(len(visible), 'file')} in {place}, such as {unread[0]}")
    return chosen


def input_file(path: Path) -> InputFile:
    """A pipe is copied to a temporary file, since it can be read only once and a source is read several times."""
    if not path.is_fifo():
        return InputFile.of(path)
    with tempfile.NamedTemporaryFile(prefix="squad-data-", delete=False) as copy, open(path, "rb") as pipe:
        shutil.copyfileobj(pipe, copy)
    file = InputFile.of(copy.name)
    file.name = str(path)
    weakref.finalize(file, file.path.unlink, missing_ok=True)
    return file


def _names_in(folder: Path) -> list[str]:
    return [(below / name).as_posix() for below, files in _walk(folder) for name in files]


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Give each visible folder once, by its path from `top`, with the names of its files.

    Links are followed last, so a folder goes by its own name. A link that names a split, as in `dev -> test`, gives
    its folder again, since only one of the two may be asked for.
    """
    starts, seen = [top], set()
    for start in starts:
        for root, folders, files in os.walk(start):
            below = Path(root).relative_to(top)
            key = os.path.realpath(root), splits_named(below.as_posix())
            if key in seen:
                folders.clear()
                continue
            seen.add(key)
            folders[:] = sorted(name for name in folders if not _HIDDEN.search(f"{name}/x"))
            links = [path for name in folders if (path := Path(root, name)).is_symlink()]
            starts += [link for link in links if not _leads_back(link)]
            yield below, files


def _leads_back(path: Path) -> bool:
    """Whether it is a link to a folder that it lies in, such as `.` or `..`."""
    if not path.is_symlink():
        return False
    target = os.path.realpath(path)
    return any(Path(os.path.realpath(above)).is_relative_to(target) for above in Path(os.path.abspath(path)).parents)
