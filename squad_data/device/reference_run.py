"""`squad_data.run_export`: run a model over an export's files on this machine, as a reference for a device's results.

`bridge.run_export` does the running. This adds loading a saved `SpanModel`, and warnings for a model whose span head is
untrained, or whose tokenizer or order is not the export's.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arguments import as_path
from bridge.errors import DataError, argument, require, warn
from bridge.exports import running
from bridge.exports.reader import Export
from bridge.models.runtimes import load_keras_file
from bridge.models.signature import read_signature
from bridge.storage.atomic import check_target
from bridge.storage.manifest import trusting_manifest
from bridge.tokenizers.definition import TokenizerDefinition

from ..checkpoints.checkpoint import warn_untrained
from ..checkpoints.onnx_file import carried_by
from ..features.pair_template import PairTemplate
from ..features.preprocessing import Preprocessing
from ..tokenization import tokenize
from .folder import SquadExport, is_squad_export

_CONTEXTS_COMPARED = 100


def run_export(
    export: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: Any,
    provider: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
) -> running.Run:
    """Feed an export's files to a model on this machine, and write the results as a device's runner would.

        squad_data.run_export("inputs", "reference", model="model.onnx")

    Args:
        export: Any export folder. Its order, dtypes and shapes are checked against the model first.
        out: The folder for the results, which is written whole or not at all.
        model: An ONNX file, a .keras file or a Keras model. A saved `SpanModel` takes packed and plain rows alike.
        provider: ONNX Runtime's execution provider, such as "cuda". The default is the CPU.
        precision: "float16" rehearses a device's arithmetic on an ONNX model, and warns of nodes that overflow.
        overwrite: Whether to replace an earlier run's results.
    """
    whole = Export.open(export)
    check_target(out, "results", overwrite=overwrite)
    if isinstance(model, str | os.PathLike) and Path(model).suffix == ".keras":
        model = _keras_model(as_path(model), whole)
    is_onnx = isinstance(model, str | os.PathLike)
    carried = carried_by(read_signature(model)) if is_onnx else getattr(model, "preprocessing", None)
    if not getattr(model, "head_trained", True):
        warn_untrained(model.name)
    if isinstance(carried, Preprocessing) and is_squad_export(whole.manifest):
        _check_preprocessing(carried, whole)
    return running.run_export(whole, out, model=model, provider=provider, precision=precision, overwrite=overwrite)


def _keras_model(path: Path, export: Export) -> Any:
    """Load the model. A `SpanModel` is made to take the export's kind of rows, packed or plain."""
    require("squad_data.keras", "keras")  # Keras loads only the classes that have registered themselves.
    model = load_keras_file(path)
    packed = any(entry["column"] == "sequence_ids" for entry in export.buckets[0].model_inputs)
    if getattr(model, "packed", packed) != packed:
        model = type(model)(model.backbone, head=model.head, packed=packed)
    model.name = path.name
    return model


def _check_preprocessing(carried: Preprocessing, export: Export) -> None:
    """Warn of an export with another tokenizer or order than the model's. It would run, and lose most of its F1."""
    with trusting_manifest(export.path):
        made, tokenizer, order = export.manifest["details"]["squad"], carried.tokenizer, carried.settings.order
        is_same = made.get("tokenizer_fingerprint", tokenizer.fingerprint) == tokenizer.fingerprint
        if not is_same and not _gives_the_same_rows(tokenizer, export):
            warn(f"the model's tokenizer is {tokenizer.name}, and {export.path} was made with {made['tokenizer']}")
        if carried.knows_order and made["settings"]["order"] != order:
            warn(f"the model was made for {argument('order', order)}, and {export.path} has the other order")


def _gives_the_same_rows(tokenizer: TokenizerDefinition, export: Export) -> bool:
    """Try a tokenizer on the export's first contexts. A saved copy has another fingerprint, and tokenizes alike."""
    try:
        features = SquadExport.of(export).rows.features
    except DataError:  # A run needs no scoring files, so they may have been left behind.
        return False
    texts, ids = features.ragged("context_text"), features.ragged("context_ids")
    first = np.arange(min(len(texts), _CONTEXTS_COMPARED))
    tokens = tokenize(tokenizer, texts.take(first).texts(), unwrap=features.settings.line_breaks == "space")
    same_ids = np.array_equal(tokens.ids, ids.take(first).values)
    return same_ids and PairTemplate.of(tokenizer, features.settings.order) == features.template
