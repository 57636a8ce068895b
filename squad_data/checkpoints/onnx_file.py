"""Write a `Checkpoint` as an ONNX file, in float32 or int8, and read back what such a file says of itself.

The file appears only after ONNX Runtime has run it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arguments import check_choice, check_whole
from bridge.errors import DataError, SettingsError, require
from bridge.models.runtimes import onnx_session
from bridge.models.signature import Signature, read_signature
from bridge.ragged import Array
from bridge.storage.atomic import atomic_files
from bridge.stream import Arrays

from ..features.preprocessing import METADATA_KEY, Choices, Preprocessing
from .checkpoint import MASKED_LOGIT, Checkpoint, warn_untrained
from .families import ModelConfig

# A file has this entry in its metadata if its span head is untrained.
_UNTRAINED_KEY = "squad_data.untrained_head"
# A protocol buffer holds 2 GiB, and the tokenizer needs some of that.
_MOST_BYTES_INSIDE = 2_000_000_000


@dataclass(frozen=True)
class Reference:
    """What a new graph's logits are checked against."""

    name: str
    logits: Callable[[Arrays], Array]
    """Gives the start and end logits of some rows, as `(2, rows, length)`."""
    tolerance: float = 1e-3
    """The difference that is allowed, as a share of the largest logit."""


def write_onnx(
    checkpoint: Checkpoint,
    path: Path,
    *,
    packed: bool = False,
    batch_size: int | None = None,
    max_length: int | None = None,
    quantize: str | None = None,
    reference: Reference | None = None,
) -> float:
    """Write or replace the file, and give the largest difference between its float32 logits and the reference's.

    An axis of size None is free. Without a reference, the graph as ONNX Runtime fuses it is compared with the same
    graph run node by node.
    """
    if path.exists() and not path.is_file():
        raise SettingsError(f"{path} is not a file, and the model must be read back to be checked")
    if quantize is not None:
        check_choice("quantize", quantize, ["int8"])
    batch_size = None if batch_size is None else check_whole("batch_size", batch_size, 1)
    preprocessing = checkpoint.preprocessing_with(Choices(max_length=max_length))
    onnx = require("onnx", "onnx")
    from .onnx_graph import span_graph
    from .onnx_int8 import quantized

    proto = span_graph(checkpoint, packed, batch_size, max_length and preprocessing.settings.max_length)
    untrained = {} if checkpoint.head_trained else {_UNTRAINED_KEY: "true"}
    onnx.helper.set_model_props(proto, {METADATA_KEY: preprocessing.as_json(), **untrained})
    rows = _trial_rows(checkpoint.config, packed, preprocessing.settings.max_length)
    weights = path.with_name(f"{path.name}.data")
    is_large = sum(array.nbytes for array in checkpoint.arrays.values()) > _MOST_BYTES_INSIDE
    with atomic_files([path, weights] if is_large else [path]) as (draft, *weights_draft):
        # The drafts' folder is scratch space, which is deleted with whatever else is in it.
        full = draft.with_name(f"float32-{draft.name}") if quantize else draft
        _save(proto, full, is_large)
        del proto
        onnx.checker.check_model(full)
        reference = reference or Reference("the unfused graph", partial(_run, full, batch_size, fused=False))
        difference = _compare(_run(full, batch_size, rows), reference, rows, path)
        if quantize:
            _save(quantized(full, checkpoint), draft, is_large)
            if not np.isfinite(_run(draft, batch_size, rows)).all():
                raise DataError(f"{path} was not written, since the model gives NaN once it is quantized")
        if is_large:
            draft.with_name(f"{draft.name}.data").replace(*weights_draft)
    return difference


def _save(model: Any, path: Path, is_large: bool) -> None:
    import onnx

    # onnx's own option for this fails if the working folder has a file of that name, as it does after one conversion.
    for tensor in model.graph.initializer if is_large else ():
        if len(tensor.dims) > 1:
            onnx.external_data_helper.set_external_data(tensor, f"{path.name}.data")
    onnx.save_model(model, path, "protobuf")


def carried_by(model: Signature) -> Preprocessing | None:
    """Give the preprocessing in an ONNX file that is about to be used, and warn if its span head is untrained."""
    if _UNTRAINED_KEY in model.metadata:
        warn_untrained(model.path)
    text = model.metadata.get(METADATA_KEY)
    return None if text is None else Preprocessing.from_json(text, str(model.path))


def _trial_rows(config: ModelConfig, packed: bool, length: int) -> Arrays:
    """Two rows of random tokens. One is full, and one ends in padding. Packed, each holds two windows."""
    place, second = np.arange(length), length // 3
    mask = np.stack([place < length, place < length - second])
    columns: dict[str, Any] = {
        "input_ids": np.random.default_rng(0).integers(config.values["vocab_size"], size=mask.shape),
        "attention_mask": 1,
        "token_type_ids": place % (config.size("num_segments") if config.takes_token_types else 1),
        "position_ids": np.where(place < second, place, place - second),
        "sequence_ids": np.where(place < second, 1, 2),
    }
    return {name: (columns[name] * mask).astype(np.int32) for name in config.inputs(packed)}


def _run(path: Path, batch_size: int | None, rows: Arrays, fused: bool = True) -> Array:
    """Give the logits of the two trial rows. A fixed batch takes them one at a time, or is filled with copies."""
    session = onnx_session(read_signature(path), None, rewritten=None if fused else path)
    batches = [[0], [1]] if batch_size == 1 else [[row % 2 for row in range(batch_size or 2)]]
    found = [session.run(None, {name: values[batch] for name, values in rows.items()}) for batch in batches]
    return np.concatenate(found, axis=1)[:, :2]


def _compare(found: Array, reference: Reference, rows: Arrays, path: Path) -> float:
    if not np.isfinite(found).all():
        raise DataError(f"{path} was not written, since the model gives NaN; its weights are damaged, or diverged")
    expected = reference.logits(rows)
    difference = float(np.abs(found - expected).max())
    if not difference <= reference.tolerance * np.abs(expected[expected != MASKED_LOGIT]).max(initial=1):
        raise DataError(
            f"{path} was not written, since its logits differ from those of {reference.name} by {difference:.3g}; "
            "a model that has layers of its own cannot be converted"
        )
    return difference
