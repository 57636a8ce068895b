"""Which of our columns a model takes, under what names and dtypes.

Keras matches a dict of inputs by sorted key when one is extra, and then trains on the wrong tensor. So a data set holds
exactly the model's keys.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bridge.arguments import check_choice
from bridge.errors import SettingsError
from bridge.models.input_names import meaning

from .rows import INPUTS, PACKED_INPUTS, Rows

_KERAS_HUB = dict(zip(INPUTS, ("token_ids", "padding_mask", "segment_ids"), strict=True))
_STYLES: dict[str, dict[str, str]] = {"huggingface": {}, "keras-hub": _KERAS_HUB}
_SMALL_VALUED = ("attention_mask", "token_type_ids")
"""These columns hold only small values, which fit any dtype."""


@dataclass(frozen=True)
class Key:
    """One of a model's inputs, and the column that fills it."""

    name: str
    column: str
    dtype: str = "int32"


def model_keys(keys: Any, rows: Rows) -> tuple[Key, ...]:
    """`keys` is "huggingface", "keras-hub", a Keras model, a list of input names, or a dict of name to column."""
    if isinstance(keys, str):
        check_choice("keys", keys, _STYLES)
        chosen = [Key(_STYLES[keys].get(column, column), column) for column in rows.model_inputs]
    elif isinstance(keys, Mapping):
        chosen = [Key(name, _column(column)) for name, column in keys.items()]
    elif isinstance(keys, list | tuple):
        chosen = [Key(name, _column(name)) for name in keys]
    elif inputs := model_inputs(keys):
        chosen = [Key(name, _column(name), str(tensor.dtype)) for name, tensor in inputs.items()]
    else:
        raise SettingsError("this model does not declare its inputs; pass keys as a list of their names")
    if not chosen:
        raise SettingsError("keys is empty; name at least one input")
    for key in chosen:
        if key.column not in _SMALL_VALUED and not key.dtype.endswith(("32", "64")):
            raise SettingsError(f"the input {key.name!r} is {key.dtype}, which may change its values; make it int32")
    columns = [key.column for key in chosen]
    rows.spec(columns)  # This refuses a column that only packed rows have.
    if rows.windows_per_row and not set(PACKED_INPUTS) <= set(columns):
        raise SettingsError(f"packed rows need a model that takes {' and '.join(PACKED_INPUTS)}, to keep windows apart")
    return tuple(chosen)


def _column(name: str) -> str:
    if meaning(name) not in INPUTS + PACKED_INPUTS:
        raise SettingsError(
            f"no column is known for the input {name!r}; pass keys as a dict, such as {{{name!r}: 'input_ids'}}"
        )
    return meaning(name)


def has_fixed_length(keys: Any) -> bool:
    """Whether `keys` is a Keras model that takes rows of one length only."""
    return any(tensor.shape[-1] is not None for tensor in model_inputs(keys).values())


def model_inputs(model: Any) -> Mapping[str, Any]:
    """Give a Keras model's inputs by name. A subclassed model declares none."""
    try:
        inputs = model.input
    except (AttributeError, ValueError):
        return {}
    if isinstance(inputs, Mapping):
        return inputs
    return {tensor.name: tensor for tensor in (inputs if isinstance(inputs, list | tuple) else [inputs])}
