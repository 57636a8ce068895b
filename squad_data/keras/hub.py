"""All that depends on keras-hub: importing it, its backbones' insides, and reading checkpoints through it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from bridge.errors import BridgeError, DataError, MissingExtraError, SettingsError, first_line, install_command, require
from bridge.ragged import Array


def keras_hub() -> Any:
    try:
        return require("keras_hub", "keras")
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"SpanModel needs keras-hub, which fails to import on keras {keras.__version__}; "
            f"for versions that work together, run: {install_command('keras')}"
        ) from error


def _bert_embeddings(backbone: Any, inputs: Mapping[str, Any]) -> Any:
    tokens = backbone.token_embedding(inputs["input_ids"])
    positions = backbone.position_embedding(tokens, positions=inputs["position_ids"])
    return backbone.embeddings_add((tokens, positions, backbone.segment_embedding(inputs["token_type_ids"])))


def _distilbert_embeddings(backbone: Any, inputs: Mapping[str, Any]) -> Any:
    return backbone.embeddings(inputs["input_ids"], positions=inputs["position_ids"])


@dataclass(frozen=True)
class Family:
    embed_packed: Callable[[Any, Mapping[str, Any]], Any]
    """The backbone's summed embeddings, at the positions that the inputs give."""
    keys: Mapping[str, str]
    """Our name of each input, and the backbone's."""


_KEYS = {"input_ids": "token_ids", "attention_mask": "padding_mask"}
_FAMILIES = {
    "BertBackbone": Family(_bert_embeddings, _KEYS | {"token_type_ids": "segment_ids"}),
    "DistilBertBackbone": Family(_distilbert_embeddings, _KEYS),
}


def family_of(backbone_class: type) -> Family:
    models = keras_hub().models
    for name, family in _FAMILIES.items():
        if issubclass(backbone_class, getattr(models, name)):
            return family
    raise SettingsError(f"SpanModel takes keras-hub's {' or '.join(_FAMILIES)}, not a {backbone_class.__name__}")


def load_checkpoint(name: str | os.PathLike[str]) -> tuple[Any, list[Array] | None]:
    """The backbone, and the kernel and bias of `qa_outputs` where the checkpoint has them."""
    keras_hub()
    from keras_hub.src.utils.preset_utils import BUILTIN_PRESETS, get_preset_loader

    name = os.fspath(name)
    is_preset = "://" in name or name in BUILTIN_PRESETS or os.path.isdir(name)
    if not is_preset and (os.path.exists(name) or name.startswith(("/", ".", "~"))):
        raise DataError(f"the checkpoint {name} is not a folder; a .keras file is read by keras.saving.load_model")
    try:
        loader = get_preset_loader(name if is_preset else f"hf://{name}")
        backbone_class = loader.check_backbone_class()
        family_of(backbone_class)
        from_transformers = hasattr(loader, "converter")
        backbone = loader.load_backbone(backbone_class, load_weights=not from_transformers)
        return backbone, _port_weights(loader, backbone) if from_transformers else None
    except BridgeError:
        raise
    except Exception as error:  # the hub client, safetensors and keras-hub all raise their own
        raise DataError(
            f"cannot load the checkpoint {name}: {first_line(error).rstrip('.')}; "
            "give a Hugging Face name, or a folder with config.json and model.safetensors"
        ) from error


def _port_weights(preset: Any, backbone: Any) -> list[Array] | None:
    from keras_hub.src.utils.transformers.safetensor_utils import SafetensorLoader
    from safetensors import SafetensorError

    absent = (KeyError, SafetensorError)

    class Tensors(SafetensorLoader):  # type: ignore[misc]
        def port_weight(self, keras_variable: Any, hf_weight_key: str, hook_fn: Any = None) -> None:
            # keras-hub insists on BERT's pooler, which transformers leaves out of a question-answering model.
            with suppress(*absent if hf_weight_key.startswith("pooler.") else ()):
                super().port_weight(keras_variable, hf_weight_key, hook_fn)

    with Tensors(preset.preset) as tensors:
        preset.converter.convert_weights(backbone, tensors, preset.config)
        try:
            kernel = tensors.get_tensor("qa_outputs.weight")
        except absent:
            return None
        if kernel.shape != (2, backbone.hidden_dim):
            raise ValueError(f"qa_outputs.weight has shape {kernel.shape}, not {(2, backbone.hidden_dim)}")
        return [np.transpose(kernel), tensors.get_tensor("qa_outputs.bias")]
