"""Copy a `Checkpoint`'s weights into a keras-hub backbone, and back out of one.

keras-hub's own converters are not used. They ignore a config's activation, drop RoBERTa's token-type embedding, and go
in one direction only.
"""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from bridge.errors import DataError
from bridge.ragged import Array

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.families import (
    DISTANCE_NORM,
    DISTANCES,
    EMBEDDING_NORM,
    FAMILIES,
    HEAD,
    POSITIONS,
    TOKEN_TYPES,
    WORDS,
    ModelConfig,
)
from .backbones import BackboneLayers, dropouts_of, keras_hub, set_dropouts

# Keras's names for a layer's weights, and the name that transformers has for each.
_WEIGHT_NAMES = {"embeddings": "weight", "kernel": "weight", "gamma": "weight", "bias": "bias", "beta": "bias"}


def backbone_from(checkpoint: Checkpoint) -> Any:
    """Build the family's backbone, with the checkpoint's weights."""
    config, family = checkpoint.config, checkpoint.config.family
    sizes = {argument: config.values[key] for argument, key in family.sizes.items() if key in config.values}
    # A dropout layer that is built with a rate of 0 has no random state, and could not be given another rate.
    sizes |= {"max_sequence_length": config.max_length, "dropout": max(config.dropouts.values())}
    backbone = getattr(keras_hub().models, family.backbone)(**sizes)
    set_dropouts(backbone, config.dropouts)
    layers = BackboneLayers.of(backbone)
    layers.configure(config.activation, config.epsilon)
    layers.position_table.assign(checkpoint.position_embeddings)
    for name, layer in _named_layers(layers, config).items():
        fill(layer, checkpoint, name)
    # A span model has no use for the pooler, but its backbone may be put to other work.
    if "pooler.weight" in checkpoint.arrays and hasattr(backbone, "pooled_dense"):
        fill(backbone.pooled_dense, checkpoint, "pooler")
    return backbone


def fill(layer: Any, checkpoint: Checkpoint, name: str) -> None:
    """Give a layer its weights. Keras transposes PyTorch's kernels, and gives attention heads an axis of their own."""
    for variable in layer.weights:
        values = checkpoint.arrays[f"{name}.{_WEIGHT_NAMES[variable.name]}"]
        variable.assign((values.T if variable.name == "kernel" else values).reshape(variable.shape))


def config_of(backbone: Any, model_type: str, pad_id: int | None = None) -> ModelConfig:
    """Describe a backbone as transformers would. `pad_id` is the id of its tokenizer's padding token."""
    family, layers = FAMILIES[model_type], BackboneLayers.of(backbone)
    values = {key: getattr(backbone, argument) for argument, key in family.sizes.items()}
    values |= {"model_type": model_type, family.activation_key: layers.activation}
    values |= {"layer_norm_eps": layers.norm.epsilon} | {key: built for key, (built, _) in family.variant.items()}
    rates = dropouts_of(backbone)
    values |= {key: rates[place] for place, key in family.dropouts.items()}
    if pad_id is not None:
        values["pad_token_id"] = pad_id
    if family.positions_follow_padding:
        values["max_position_embeddings"] += ModelConfig(values).first_position
        values["type_vocab_size"] = 1
    return ModelConfig(values)


def arrays_of(backbone: Any, head: Any, config: ModelConfig) -> dict[str, Array]:
    """Give the weights under the names, and in the shapes, that transformers has."""
    layers, shapes = BackboneLayers.of(backbone), config.shapes()
    named = _named_layers(layers, config) | {HEAD: head}
    is_plain_head = type(head) is keras.layers.Dense and head.use_bias and head.activation is keras.activations.linear
    if not is_plain_head or any(layer.quantization_mode for layer in named.values()):
        raise DataError("a model that Keras has quantized, or whose head is not a plain Dense(2), cannot be converted")
    arrays = {}
    for name, layer in named.items():
        for own_name in _WEIGHT_NAMES.keys() & {variable.name for variable in layer.weights}:
            # Read as an attribute, a weight has its LoRA update added.
            key, values = f"{name}.{_WEIGHT_NAMES[own_name]}", as_array(getattr(layer, own_name))
            arrays[key] = values.reshape(shapes[key][::-1]).T if own_name == "kernel" else values.reshape(shapes[key])
    # RoBERTa's table starts with rows that no token takes, and its token type is already added into the positions.
    positions, table = as_array(layers.position_table), DISTANCES if layers.distances else POSITIONS
    arrays[f"{table}.weight"] = np.pad(positions, ((config.first_position, 0), (0, 0)))
    if config.family.positions_follow_padding:
        arrays[f"{TOKEN_TYPES}.weight"] = np.zeros_like(positions[:1])
    return arrays


def as_array(tensor: Any) -> Array:
    return np.asarray(keras.ops.convert_to_numpy(tensor), np.float32)


def _named_layers(layers: BackboneLayers, config: ModelConfig) -> dict[str, Any]:
    """Give each layer that has weights under its name in transformers, apart from the positions."""
    named = {WORDS: layers.tokens, EMBEDDING_NORM: layers.norm}
    if config.takes_token_types:
        named[TOKEN_TYPES] = layers.token_types
    if layers.distances:
        named[DISTANCE_NORM] = layers.distances.layer_norm
    if config.projection:
        named[config.projection] = layers.projection
    for names, block in zip(config.blocks, layers.blocks, strict=True):
        named |= {name: getattr(block, role) for role, name in names.items()}
    return named
