"""The plan of an export: its folders, dtypes and batch size, from what the user asked for and what the model takes.

A device's runner checks only the sizes of the files. A folder in the wrong place would give wrong answers and no error,
so every export that has a model is fitted to it here, and checked against it with `misfit`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from ..arguments import check_choice, settle_whole
from ..errors import SettingsError, argument, counted, warn
from ..models.input_names import Inputs, differ, input_columns
from ..models.signature import Signature, read_signature
from ..stream import Column
from .layouts import Layout, layout_for, load_layout, numbered_destinations


@dataclass(frozen=True)
class ExportOptions:
    """What the user asked of an export. None leaves a choice open. `bridge.export` describes each field."""

    layout: Layout | str | os.PathLike[str] | None = None
    model: Signature | str | os.PathLike[str] | None = None
    inputs: Inputs | None = None
    batch_size: int | None = None
    format: Literal["bin", "npy"] = "bin"
    remainder: Literal["pad", "drop"] = "pad"
    overwrite: bool = False

    def __post_init__(self) -> None:
        check_choice("format", self.format, ("bin", "npy"))
        check_choice("remainder", self.remainder, ("pad", "drop"))
        settle_whole(self, "batch_size")

    @cached_property
    def named_layout(self) -> Layout | None:
        return None if self.layout is None else load_layout(self.layout)

    @cached_property
    def signature(self) -> Signature | None:
        return None if self.model is None else read_signature(self.model)

    def batch_size_or(self, default: int) -> int:
        """Give the user's batch size, else the model's, else the layout's, else `default`."""
        model = self.signature
        fixed = model.fixed_size(0) if model else None
        if model and fixed and self.batch_size not in (None, fixed):
            raise SettingsError(
                f"{model.path} is fixed at {argument('batch_size', fixed)}, so it cannot take {self.batch_size}"
            )
        return self.batch_size or fixed or (self.named_layout and self.named_layout.batch_size) or default


@dataclass(frozen=True)
class ExportPlan:
    """All that the writer needs to know, with no choice left open."""

    layout: Layout
    """Each destination has one column of the data, and a dtype."""
    batch_size: int
    format: str
    remainder: str
    overwrite: bool
    model: Signature | None
    model_columns: Mapping[str, str]
    """The column of each of the model's inputs. It is empty where a named layout alone decides them."""

    def with_dtypes(self, dtypes: Mapping[str, str]) -> ExportPlan:
        """Give the same plan with other dtypes for some folders or files, which are named by their paths."""
        inputs, gather = (
            tuple(replace(one, dtype=dtypes.get(one.path, one.dtype)) for one in destinations)
            for destinations in (self.layout.inputs, self.layout.gather)
        )
        return replace(self, layout=replace(self.layout, inputs=inputs, gather=gather))


def plan_export(
    spec: Sequence[Column],
    options: ExportOptions,
    batch_size: int,
    default_layout: Layout | None = None,
    model_columns: Mapping[str, str] | None = None,
) -> ExportPlan:
    """Plan the export of these columns. A named layout is kept as it is, and a default one is fitted to the model.

    Args:
        spec: The columns that the data has.
        options: The user's choices.
        batch_size: The batch size, from `options.batch_size_or`.
        default_layout: The layout to start from where the user named none. Without it, the columns decide.
        model_columns: The result of `input_columns`, from a caller that needed it earlier.
    """
    model, named = options.signature, options.named_layout
    if model_columns is None:
        if options.inputs and not model:
            raise SettingsError(
                f"{argument('inputs')} names the columns of a model's inputs; pass {argument('model')} too"
            )
        names = [column.name for column in spec]
        model_columns = input_columns(model, names, options.inputs) if model and (options.inputs or not named) else {}
    layout = (named or default_layout or layout_for(spec)).matched(spec)
    if model and not named:
        layout = _fitted_to(model, list(model_columns.values()), layout).matched(spec)
    if model and model.weights_fault:
        warn(model.weights_fault)
    return ExportPlan(layout, batch_size, options.format, options.remainder, options.overwrite, model, model_columns)


def _fitted_to(model: Signature, columns: Sequence[str], layout: Layout) -> Layout:
    """Give the model's inputs a folder each, in its order and dtypes. The layout's other folders follow them."""
    folders = numbered_destinations([*columns, *(one.column for one in layout.inputs if one.column not in columns)])
    fed = [replace(folder, dtype=tensor.dtype) for folder, tensor in zip(folders, model.inputs, strict=False)]
    return replace(layout, inputs=(*fed, *(replace(folder, model_input=False) for folder in folders[len(fed) :])))


def misfit(model: Signature, folders: Sequence[Mapping[str, Any]], named: Mapping[str, str]) -> str | None:
    """Say what would go wrong if a runner fed these folders, as a manifest describes them, to the model by position.

    `named` gives the columns that inputs are known to take. The others are judged by their names.
    """
    if len(folders) != len(model.inputs):
        return (
            f"{model.path} takes {counted(len(model.inputs), 'input')} "
            f"({', '.join(tensor.name for tensor in model.inputs)}), and the export has {len(folders)} "
            f"({', '.join(folder['column'] for folder in folders)})"
        )
    for tensor, folder in zip(model.inputs, folders, strict=True):
        if named[tensor.name] != folder["column"] if tensor.name in named else differ(tensor.name, folder["column"]):
            return f"{model.path} takes {tensor.name} in the place of {folder['path']}, which is {folder['column']}"
        if tensor.dtype != folder["dtype"]:
            return f"{model.path} takes {tensor.name} as {tensor.dtype}, and {folder['path']} is {folder['dtype']}"
        if not tensor.fits(shape := tuple(folder["shape"])):
            wanted = ", ".join(str(size) if isinstance(size, int) else "any" for size in tensor.shape or ())
            return f"{model.path} takes {tensor.name} in the shape ({wanted}), and {folder['path']} is {shape}"
    return None
