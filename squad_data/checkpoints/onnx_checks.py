"""Check that an ONNX model, ours or anyone's, suits the task: its kind of rows, its tokenizer and its span logits."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from bridge.errors import SettingsError, argument, warn
from bridge.models.signature import Signature
from bridge.tokenizers.definition import TokenizerDefinition

from ..features.preprocessing import Choices, Preprocessing
from .onnx_file import carried_by

# Tables are padded to a round size, by a few hundred rows at most. BERT's cased and uncased vocabularies are 5% apart.
_SPARE_SHARE, _SPARE_ROWS = 0.02, 128
_SIDE_NAMES = (re.compile("start"), re.compile("(?<![a-z])end"))


def takes_packed_rows(model: Signature, columns: Mapping[str, str], asked_to_pack: bool) -> bool:
    if "sequence_ids" in columns.values():
        return True
    if asked_to_pack:
        raise SettingsError(
            f"{model.path} takes no sequence_ids, so its rows cannot be packed; leave out {argument('pack')}"
        )
    if "position_ids" in columns.values():
        raise SettingsError(
            f"{model.path} takes position_ids, which only packed rows have; export the model without that input"
        )
    return False


def preprocessing_for_graph(model: Signature, columns: Mapping[str, str], choices: Choices) -> Preprocessing:
    """Resolve the user's choices against the model, and check that it suits the tokenizer and the task."""
    name, carried = str(model.path), carried_by(model)
    # Only the graphs that we write are sure to show their position table.
    positions = model.positions if carried else None
    carried = carried or Preprocessing.of_model(choices.loaded_tokenizer, {})
    preprocessing = choices.resolve(carried, name, fixed_length=model.fixed_size(1), positions=positions)
    for input_name, table_rows in model.table_rows.items():
        if columns[input_name] == "input_ids":
            _check_vocabulary(name, table_rows, preprocessing.tokenizer)
    if not any(holds_logits(asdict(tensor)) for tensor in model.outputs):
        outputs = ", ".join(tensor.name for tensor in model.outputs)
        warn(f"no output of {name} ({outputs}) has the shape of span logits; was it exported with its answer head?")
    return preprocessing


def _check_vocabulary(model: str, rows: int, tokenizer: TokenizerDefinition) -> None:
    ids = max(tokenizer.backend().get_vocab().values()) + 1
    counts = f"the tokenizer {tokenizer.name} has {ids:,} ids, and the embedding table of {model} has {rows:,} rows"
    if ids > rows:
        raise SettingsError(f"{counts}; pass the model's own as {argument('tokenizer')}")
    if rows - ids > max(_SPARE_SHARE * rows, _SPARE_ROWS):
        warn(f"{counts}; check that it is the model's own")


def holds_logits(output: Mapping[str, Any]) -> bool:
    """Whether an output could be `(B, L)`, `(B, L, 2)` or `(B, 2, L)`, going by the sizes that it states."""
    if "float" not in output["dtype"]:
        return False
    if output["shape"] is None:
        return True
    sides = [size if isinstance(size, int) else None for size in output["shape"][1:] if size != 1]
    return (len(sides) == 1 and sides != [2]) or (len(sides) == 2 and (2 in sides or not any(sides)))


def named_outputs(record: Sequence[Mapping[str, Any]]) -> tuple[int, ...] | None:
    """Give the start and the end output, if their names say which they are."""
    found = [
        [at for at, entry in enumerate(record) if side.search(entry["name"].lower()) and holds_logits(entry)]
        for side in _SIDE_NAMES
    ]
    starts, ends = found
    return (*starts, *ends) if len(starts) == len(ends) == 1 and starts != ends else None
