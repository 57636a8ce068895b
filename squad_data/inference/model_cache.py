"""Checkpoints that were converted to ONNX, kept in the cache.

A model's name has one entry for each precision and tokenizer. The entry records what it was made from: a hub
repository's commit, or the hashes of local files. When that changes, the entry is replaced, so a folder that was
trained again neither gives stale answers nor fills the disk with its earlier versions.
"""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

import msgspec

from bridge.arguments import as_path
from bridge.errors import DataError, DataWarning
from bridge.models.signature import Signature, read_signature
from bridge.reading.inputs import InputFile
from bridge.storage.atomic import Claim
from bridge.storage.checksums import file_blocks, fingerprint_of, record_of
from bridge.storage.holds import hold
from bridge.storage.manifest import Manifest
from bridge.tokenizers.definition import load_tokenizer
from bridge.tokenizers.names import TokenizerName

from ..checkpoints.folders import CheckpointFiles
from ..conversion import convert
from ..features.cache import cache_folder, cached

_GRAPH_VERSION = 5
"""Raise it whenever the same checkpoint would give other logits or settings, so that old files are not reused."""
_KIND, _FILE = "onnx", "model.onnx"
# The signature is stored too, since reading it from the graph imports onnx, which would be most of a warm start.
_SIGNATURE = "signature.json"
_WEIGHTS = "model*.safetensors*"


def converted(
    model: str, quantize: Any, tokenizer: Any, cache_dir: str | os.PathLike[str] | None, reader: object
) -> Signature:
    """Describe a checkpoint's ONNX file, converting it if need be. `cache clear` spares it while `reader` lives."""
    files = None if model.endswith(".keras") else CheckpointFiles(model)
    key = _content_key(source := files or model)
    if tokenizer is not None:
        tokenizer = files.tokenizer(tokenizer) if files else load_tokenizer(tokenizer)
    place = str(as_path(model).resolve()) if as_path(model).exists() else model
    slot = fingerprint_of([place, quantize, tokenizer and tokenizer.fingerprint])
    folder = cache_folder(cache_dir) / "models" / slot[:32]

    def build(claim: Claim) -> Manifest:
        with claim.stage(_KIND) as stage, warnings.catch_warnings():
            # The file says so itself, each time that it is loaded.
            warnings.filterwarnings("ignore", ".* span head ", DataWarning)
            convert(source, stage.out / _FILE, quantize=quantize, pack=False, tokenizer=tokenizer)
            if _content_key(source) != key:
                raise DataError(f"{model} changed while it was being converted; run again once it is complete")
            stage.note({path.name: record_of(path) for path in sorted(stage.out.iterdir())})
            signature = read_signature(stage.out / _FILE)
            stage.write(_SIGNATURE, [msgspec.json.encode(signature, enc_hook=lambda path: path.name)])
            return stage.publish({"key": key, "name": model, "quantize": quantize})

    def opened(_manifest: Manifest) -> Signature:
        hold(folder, reader)
        stored = b"".join(file_blocks(folder / _SIGNATURE))
        return msgspec.json.decode(stored, type=Signature, dec_hook=lambda _path_type, name: folder / name)

    return cached(folder, _KIND, key, (_FILE, _SIGNATURE), build, opened)


def _content_key(model: CheckpointFiles | str) -> str:
    """Identify the weights, the config and the tokenizer that a name stands for now."""
    content: Any
    if isinstance(model, str):
        content = InputFile.of(as_path(model)).digest()
    else:
        with model.explaining_errors(model.advice_if_missing("config.json")):
            # A name such as my_model is a mistyped folder. It could be a keras-hub preset, but none has a span head.
            if not (model.is_on_hub or os.path.isdir(model.place)):
                raise FileNotFoundError("there is no such folder")
            # The hub client asks for the newest commit, and offline takes the last that it saw.
            config = model.fetch("config.json")
        if model.is_on_hub:
            content = config.parent.name
        else:
            paths = [*TokenizerName.parse(model.place).files(None).values(), *Path(model.place).glob(_WEIGHTS)]
            content = {path.name: InputFile.of(path).digest() for path in paths}
    return fingerprint_of([_GRAPH_VERSION, content])
