"""Layouts: which column goes to which folder, as what dtype, under what file name.

The built-in ones are the YAML files in `builtin/`, read by the same code as a user's own.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..casting import NUMERIC_KINDS, parse_dtype
from ..errors import DataError, SettingsError, suggest
from ..manifest import MANIFEST, is_inside
from ..stream import Column
from ..yaml_files import read_yaml

_BUILTIN = Path(__file__).with_name("builtin")
_TYPE_NAMES = {
    str: "a name (in quotes, if it looks like a number)",
    list: "a list",
    int: "a number",
    bool: "true or false",
}
_SQUAD_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_SQUAD_LABELS = ("start_positions", "end_positions")


@dataclass(frozen=True)
class Slot:
    """One input folder, or one file that gathers a column of every batch."""

    path: str
    columns: tuple[str, ...]
    """The first of these names that the data has is used."""
    dtype: str | None = None
    optional: bool = False

    @property
    def is_text(self) -> bool:
        return self.path.endswith(".jsonl")


@dataclass(frozen=True)
class Layout:
    name: str
    file_name: str
    """Without an extension. `{B}` is the batch size and `{i}` the batch number."""
    inputs: tuple[Slot, ...]
    gather: tuple[Slot, ...] = ()
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if fault := _fault(self):
            raise SettingsError(f"layout {self.name}: {fault}")

    def matched(self, spec: Sequence[Column]) -> Layout:
        """This layout for these columns: each slot has one column and a dtype, and unfilled optional ones are gone."""
        columns = {column.name: column for column in spec}

        def match(slots: Sequence[Slot]) -> tuple[Slot, ...]:
            wanted = [slot for slot in slots if not slot.optional or columns.keys() & slot.columns]
            return tuple(self._matched_slot(slot, columns) for slot in wanted)

        return replace(self, inputs=match(self.inputs), gather=match(self.gather))

    def _matched_slot(self, slot: Slot, columns: dict[str, Column]) -> Slot:
        column = next((columns[name] for name in slot.columns if name in columns), None)
        if column is None:
            raise DataError(
                f"layout {self.name} needs the column {slot.columns[0]!r} for {slot.path}, "
                f"and the data has {', '.join(columns)}"
            )
        if slot.is_text == (column.dtype.kind in NUMERIC_KINDS):
            raise DataError(
                f"layout {self.name} cannot put the column {column.name!r} in {slot.path}: "
                "numbers go in an input folder or a .npy file, and text in a .jsonl file"
            )
        dtype = None if slot.is_text else parse_dtype(slot.dtype or column.dtype).name
        return Slot(slot.path, (column.name,), dtype)


def builtin_layouts() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.yaml"))


def load_layout(layout: Layout | str | os.PathLike[str]) -> Layout:
    """A built-in layout by name, or a user's own from a YAML file."""
    if isinstance(layout, Layout):
        return layout
    path = _BUILTIN / f"{layout}.yaml" if layout in builtin_layouts() else Path(layout)
    if not path.is_file():
        raise SettingsError(f"{layout} is neither a layout nor a file; {suggest(str(layout), builtin_layouts())}")
    settings = _checked(read_yaml(path), path, {"file_name": str, "inputs": list}, {"gather": list, "batch_size": int})
    return Layout(
        name=path.stem,
        file_name=settings["file_name"].removesuffix(".bin"),
        inputs=tuple(_slot(entry, "folder", path) for entry in settings["inputs"]),
        gather=tuple(_slot(entry, "file", path) for entry in settings.get("gather", ())),
        batch_size=settings.get("batch_size"),
    )


def layout_for(spec: Sequence[Column]) -> Layout:
    """The layout where none is named: `squad` for its columns, else a numbered folder for each numeric column."""
    names = {column.name for column in spec}
    if {*_SQUAD_INPUTS[:2]} <= names <= {*_SQUAD_INPUTS, *_SQUAD_LABELS}:
        return load_layout("squad")
    numbers = [column.name for column in spec if column.dtype.kind in NUMERIC_KINDS]
    texts = [Slot(f"{_plain(column.name)}.jsonl", (column.name,)) for column in spec if column.name not in numbers]
    return Layout("columns", "data_bs{B}_{i}", numbered_slots(numbers), tuple(texts))


def numbered_slots(columns: Sequence[str], dtype: str | None = None) -> tuple[Slot, ...]:
    return tuple(Slot(f"{number:02d}_{_plain(name)}", (name,), dtype) for number, name in enumerate(columns))


def stem_of(file_name: str, batch_size: int, index: int | str) -> str:
    return file_name.replace("{B}", str(batch_size)).replace("{i}", str(index))


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _slot(entry: Any, path_key: str, path: Path) -> Slot:
    entry = _checked(entry, path, {path_key: str, "column": (str, list)}, {"dtype": str, "optional": bool})
    names = [entry["column"]] if isinstance(entry["column"], str) else entry["column"]
    return Slot(entry[path_key], tuple(map(str, names)), entry.get("dtype"), entry.get("optional", False))


def _checked(entry: Any, path: Path, required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    types = {key: kinds if isinstance(kinds, tuple) else (kinds,) for key, kinds in (required | optional).items()}
    if not isinstance(entry, dict):
        raise DataError(f"{path}: {entry!r} should be a mapping with {' and '.join(required)}")
    for key, value in entry.items():
        if key not in types:
            raise DataError(f"{path}: unknown key {key!r}; {suggest(str(key), types)}")
        if type(value) not in types[key]:
            raise DataError(
                f"{path}: {key} must be {' or '.join(_TYPE_NAMES[kind] for kind in types[key])}, not {value!r}"
            )
    for key in required.keys() - entry.keys():
        raise DataError(f"{path}: {key} is missing from {entry!r}")
    return entry


def _fault(layout: Layout) -> str | None:
    """What a runner, or the file system, would get wrong."""
    bare_name = stem_of(layout.file_name, 1, 0)
    if layout.file_name.count("{i}") != 1:
        return f"the file name {layout.file_name!r} must hold the batch number {{i}} once"
    if "." in bare_name:
        return f"the file name {layout.file_name!r} has a dot, where runners cut the name; remove it"
    if not re.fullmatch(r"[\w-]+", bare_name):
        return f"the file name {layout.file_name!r} may hold only letters, digits, _, -, {{B}} and {{i}}"
    if not layout.inputs:
        return "it has no inputs; a device needs at least one numeric column"
    if layout.batch_size is not None and layout.batch_size < 1:
        return f"batch_size must be at least 1, not {layout.batch_size}"
    taken = {MANIFEST}
    for slot in layout.inputs + layout.gather:
        if "/" in slot.path or not is_inside(slot.path):
            return f"{slot.path!r} must be a plain name inside the export folder"
        if slot.path.lower() in taken:
            return f"the name {slot.path!r} is used twice"
        if not slot.columns:
            return f"{slot.path!r} names no column"
        if slot.dtype is not None:
            parse_dtype(slot.dtype)
        taken.add(slot.path.lower())
    for slot in layout.inputs:
        if ".bin" in slot.path or "," in slot.path or slot.is_text:
            return f"runners misread the folder name {slot.path!r}; use one without .bin, .jsonl or a comma"
    for slot in layout.gather:
        if not slot.path.endswith((".npy", ".jsonl")):
            return f"the gathered file {slot.path!r} must end in .npy (numbers) or .jsonl (text)"
    return None
