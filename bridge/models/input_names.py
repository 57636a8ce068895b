"""The names that exporters, keras-hub and BERT's scripts give a transformer's inputs, and the column that each means.

This is the only table of such aliases. Layouts, ONNX inputs and Keras inputs all find their columns through it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from ..errors import SettingsError, argument, counted, suggest
from .signature import Signature

Inputs = Sequence[str] | Mapping[str, str]
"""A column for each of the model's inputs, in order, or a dict from some inputs' names to their columns."""

_ALIASES = {
    "input_ids": ("token_ids", "input_word_ids", "input_token_ids"),
    "attention_mask": ("input_mask", "padding_mask", "attention_masks", "input_masks"),
    "token_type_ids": ("segment_ids", "input_type_ids", "token_type_id", "type_ids"),
    "position_ids": (),
    "sequence_ids": (),
}
_MEANINGS = {name: meaning for meaning, names in _ALIASES.items() for name in (meaning, *names)}
# TensorFlow and PyTorch add these to a name on export.
_DECORATION = re.compile(r"^serving_default_|(_raw_output___\d+)?([:.]\d+)?$")


def meaning(name: str) -> str:
    """Give the standard form of a name: `attention_mask` for `input_mask:0`."""
    bare = _DECORATION.sub("", name.lower())
    return _MEANINGS.get(bare, bare)


def aliases(name: str) -> list[str]:
    """Give a name, and then the table's names for the same input."""
    return [name, *(alias for alias in _MEANINGS if _MEANINGS[alias] == _MEANINGS.get(name))]


def differ(name: str, column: str) -> bool:
    """Whether two names are known to mean different inputs."""
    return meaning(name) != meaning(column) and {meaning(name), meaning(column)} <= _ALIASES.keys()


def input_columns(model: Signature, columns: Collection[str], inputs: Inputs | None = None) -> dict[str, str]:
    """Map each of the model's inputs to a column: the one that `inputs` names, else the one that its name means."""
    names = [tensor.name for tensor in model.inputs]
    given = _inputs_by_name(model, names, inputs or {})
    found = {}
    for name in names:
        wanted = given.get(name, name)
        if fitting := [column for column in columns if meaning(column) == meaning(wanted)]:
            found[name] = wanted if wanted in fitting else fitting[0]
        elif name in given:
            raise SettingsError(f"there is no column {wanted!r}; {suggest(wanted, columns)}")
    if unknown := [name for name in names if name not in found]:
        raise SettingsError(
            f"{model.path} has the input {unknown[0]!r}, which is none of {', '.join(columns)}; name "
            f"each input's column, as in {argument('inputs', [found.get(name, 'COLUMN') for name in names])}"
        )
    return found


def _inputs_by_name(model: Signature, names: Sequence[str], inputs: Inputs) -> Mapping[str, str]:
    if isinstance(inputs, Mapping):
        for name in inputs.keys() - set(names):
            raise SettingsError(f"{model.path} has no input {name!r}; {suggest(name, names)}")
        return inputs
    if len(inputs) != len(names) or any(map(differ, names, inputs)):
        raise SettingsError(
            f"{model.path} takes {counted(len(names), 'input')} in the order {', '.join(names)}, "
            f"which contradicts {argument('inputs', list(inputs))}"
        )
    return dict(zip(names, inputs, strict=True))
