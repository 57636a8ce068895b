"""Layouts: which column goes to which folder, as what dtype, under what file name.

The built-in ones are the YAML files in `builtin/`, read by the same code as a user's own.
"""

from __future__ import annotations

import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..arguments import as_path
from ..casting import NUMERIC_KINDS, parse_dtype
from ..errors import DataError, SettingsError, suggest
from ..models.input_names import aliases
from ..reading.yaml_files import read_yaml
from ..storage.manifest import MANIFEST, is_inside
from ..stream import Column

DEFAULT_LAYOUT = "squad"

_BUILTIN = Path(__file__).with_name("builtin")
_TYPE_NAMES = {
    str: "a name (in quotes, if it looks like a number)",
    list: "a list",
    int: "a number",
    bool: "true or false",
}


@dataclass(frozen=True)
class Destination:
    """One input folder, or one file that gathers a column of every batch."""

    path: str
    columns: tuple[str, ...]
    """The first of these names that the data has is used, or else one of their usual aliases."""
    dtype: str | None = None
    optional: bool = False
    model_input: bool = True
    """False for a folder that only a postprocess script reads."""

    @property
    def column(self) -> str:
        """The first choice of column, which is the only one once the layout is matched to data."""
        return self.columns[0]

    @property
    def accepted_names(self) -> list[str]:
        return [*self.columns, *(alias for name in self.columns for alias in aliases(name))]

    def column_among(self, names: Container[str]) -> str | None:
        return next((name for name in self.accepted_names if name in names), None)

    @property
    def is_text(self) -> bool:
        return self.path.endswith(".jsonl")


@dataclass(frozen=True)
class Layout:
    """The folders and files of an export."""

    name: str
    file_name: str
    """It has no extension. `{B}` is the batch size and `{i}` the batch number."""
    inputs: tuple[Destination, ...]
    gather: tuple[Destination, ...] = ()
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if fault := _layout_fault(self):
            raise SettingsError(f"layout {self.name}: {fault}")

    @property
    def destinations(self) -> tuple[Destination, ...]:
        return self.inputs + self.gather

    @property
    def model_inputs(self) -> tuple[Destination, ...]:
        """The folders that the model takes, in its order."""
        return tuple(destination for destination in self.inputs if destination.model_input)

    def matched(self, spec: Sequence[Column]) -> Layout:
        """Give each destination one of these columns and a dtype, and drop the optional ones that stay empty."""
        columns = {column.name: column for column in spec}

        def match(destinations: Sequence[Destination]) -> tuple[Destination, ...]:
            wanted = [one for one in destinations if not one.optional or one.column_among(columns)]
            return tuple(self._matched_destination(destination, columns) for destination in wanted)

        return replace(self, inputs=match(self.inputs), gather=match(self.gather))

    def _matched_destination(self, destination: Destination, columns: dict[str, Column]) -> Destination:
        if (name := destination.column_among(columns)) is None:
            raise DataError(
                f"layout {self.name} needs the column {destination.column!r} for {destination.path}, "
                f"and the data has {', '.join(columns)}"
            )
        column = columns[name]
        if destination.is_text == (column.dtype.kind in NUMERIC_KINDS):
            raise DataError(
                f"layout {self.name} cannot put the column {column.name!r} in {destination.path}: "
                "numbers go in an input folder or a .npy file, and text in a .jsonl file"
            )
        dtype = None if destination.is_text else parse_dtype(destination.dtype or column.dtype).name
        return replace(destination, columns=(column.name,), dtype=dtype, optional=False)


def builtin_layouts() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.yaml"))


def load_layout(layout: Layout | str | os.PathLike[str]) -> Layout:
    """Load a built-in layout by name, or a user's own from a YAML file."""
    if isinstance(layout, Layout):
        return layout
    path = _BUILTIN / f"{layout}.yaml" if layout in builtin_layouts() else as_path(layout)
    if not path.is_file():
        raise SettingsError(f"{layout} is neither a layout nor a file; {suggest(str(layout), builtin_layouts())}")
    settings = _checked_mapping(
        read_yaml(path), path, {"file_name": str, "inputs": list}, {"gather": list, "batch_size": int}
    )
    return Layout(
        name=path.stem,
        file_name=settings["file_name"].removesuffix(".bin"),
        inputs=tuple(_parse_destination(entry, "folder", path) for entry in settings["inputs"]),
        gather=tuple(_parse_destination(entry, "file", path) for entry in settings.get("gather", ())),
        batch_size=settings.get("batch_size"),
    )


def layout_for(spec: Sequence[Column]) -> Layout:
    """Choose a layout where none is named: the default one if it suits these columns, else a folder for each."""
    default = load_layout(DEFAULT_LAYOUT)
    required = {one.column for one in default.destinations if not one.optional}
    if required <= {column.name for column in spec} <= {one.column for one in default.destinations}:
        return default
    numbers = [column.name for column in spec if column.dtype.kind in NUMERIC_KINDS]
    texts = [
        Destination(f"{_safe_name(column.name)}.jsonl", (column.name,)) for column in spec if column.name not in numbers
    ]
    return Layout("columns", "data_bs{B}_{i}", numbered_destinations(numbers), tuple(texts))


def numbered_destinations(columns: Sequence[str], dtype: str | None = None) -> tuple[Destination, ...]:
    return tuple(Destination(f"{number:02d}_{_safe_name(name)}", (name,), dtype) for number, name in enumerate(columns))


def stem_of(file_name: str, batch_size: int, index: int | str) -> str:
    """Fill in a layout's `file_name` for one batch."""
    return file_name.replace("{B}", str(batch_size)).replace("{i}", str(index))


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)


def _parse_destination(entry: Any, path_key: str, path: Path) -> Destination:
    options = {"dtype": str, "optional": bool} | ({"model_input": bool} if path_key == "folder" else {})
    entry = _checked_mapping(entry, path, {path_key: str, "column": (str, list)}, options)
    names = [entry["column"]] if isinstance(entry["column"], str) else entry["column"]
    return Destination(entry[path_key], tuple(map(str, names)), **{key: entry[key] for key in options if key in entry})


def _checked_mapping(entry: Any, path: Path, required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    """Check a part of a layout file against the type of each key that it must have, and that it may have."""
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


def _layout_fault(layout: Layout) -> str | None:
    """Say what a runner, or the file system, would get wrong about a layout, if anything."""
    bare_name = stem_of(layout.file_name, 1, 0)
    if layout.file_name.count("{i}") != 1:
        return f"the file name {layout.file_name!r} must hold the batch number {{i}} once"
    if "." in bare_name:
        return f"the file name {layout.file_name!r} has a dot, where runners cut the name; remove it"
    if not re.fullmatch(r"[\w-]+", bare_name):
        return f"the file name {layout.file_name!r} may hold only letters, digits, _, -, {{B}} and {{i}}"
    if not layout.model_inputs:
        return "it has no inputs for the model; a device needs at least one numeric column"
    if layout.batch_size is not None and layout.batch_size < 1:
        return f"batch_size must be at least 1, not {layout.batch_size}"
    taken = {MANIFEST}
    for destination in layout.destinations:
        if "/" in destination.path or not is_inside(destination.path):
            return f"{destination.path!r} must be a plain name inside the export folder"
        if destination.path.lower() in taken:
            return f"the name {destination.path!r} is used twice"
        if not destination.columns:
            return f"{destination.path!r} names no column"
        if destination.dtype is not None:
            parse_dtype(destination.dtype)
        taken.add(destination.path.lower())
    for destination in layout.inputs:
        if ".bin" in destination.path or "," in destination.path or destination.is_text:
            return f"runners misread the folder name {destination.path!r}; use one without .bin, .jsonl or a comma"
    for destination in layout.gather:
        if not destination.path.endswith((".npy", ".jsonl")):
            return f"the gathered file {destination.path!r} must end in .npy (numbers) or .jsonl (text)"
    return None
