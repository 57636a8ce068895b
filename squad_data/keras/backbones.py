"""keras-hub's backbones: importing them, and finding the same layers inside every family's.

Loading weights, saving them and running packed rows all reach a backbone's layers through `BackboneLayers`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras

from bridge.errors import MissingExtraError, SettingsError, install_command, require

from ..checkpoints.families import FAMILIES


def keras_hub() -> Any:
    """Import keras-hub on first use, so that the loss and the callback work without it."""
    try:
        return require("keras_hub", "keras")
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"SpanModel needs keras-hub, which fails to import on keras {keras.__version__}; "
            f"for versions that work together, run: {install_command('keras')}"
        ) from error


def model_type_of(backbone: Any) -> str:
    """Give the first family that is built on this backbone's class, or on its nearest base class."""
    for base in type(backbone).__mro__:
        for model_type, family in FAMILIES.items():
            if base is getattr(keras_hub().models, family.backbone):
                return model_type
    names = dict.fromkeys(family.backbone for family in FAMILIES.values())
    raise SettingsError(f"SpanModel takes keras-hub's {', '.join(names)}, not {type(backbone).__name__}")


@dataclass(frozen=True)
class TransformerBlock:
    """One encoder layer of keras-hub, and the layers in it that have weights, by their roles in `FAMILIES`."""

    layer: Any
    query: Any
    key: Any
    value: Any
    attention_output: Any
    attention_norm: Any
    intermediate: Any
    output: Any
    output_norm: Any
    dropouts: Mapping[str, Any]
    """Its dropout layers, by their places in `FAMILIES`."""

    @classmethod
    def of(cls, layer: Any) -> TransformerBlock:
        inner = _sublayers(layer)
        attention = inner["self_attention_layer"]
        parts = _sublayers(attention)
        # DeBERTa's attention has two, and the one for its table of distances comes first.
        own = [part for part in parts.values() if isinstance(part, keras.layers.Dropout)]
        dropouts = dict(zip(("attention", "distances"), reversed(own), strict=False))
        return cls(
            layer,
            parts["query"],
            parts["key"],
            parts["value"],
            parts["attention_output"],
            inner["self_attention_layer_norm"],
            inner["feedforward_intermediate_dense"],
            inner["feedforward_output_dense"],
            inner["feedforward_layer_norm"],
            dropouts | {"attention_output": inner["self_attention_dropout"], "output": inner["feedforward_dropout"]},
        )


@dataclass(frozen=True)
class BackboneLayers:
    """A backbone's layers, in the order in which they run."""

    tokens: Any
    positions: Any
    distances: Any
    """A family with relative attention has this in place of `positions`, and the other is None."""
    token_types: Any | None
    norm: Any
    dropout: Any
    projection: Any | None
    """ALBERT and the small ELECTRA widen their embeddings with this."""
    blocks: list[TransformerBlock]
    """ALBERT runs each of its blocks several times, and the list repeats them."""

    @classmethod
    def of(cls, backbone: Any) -> BackboneLayers:
        blocks = backbone.transformer_layers if model_type_of(backbone) != "albert" else _albert_blocks(backbone)
        return cls(
            backbone.token_embedding,
            getattr(getattr(backbone, "embeddings", backbone), "position_embedding", None),
            getattr(backbone, "relative_embeddings", None),
            getattr(backbone, "segment_embedding", None),
            backbone.embeddings_layer_norm,
            backbone.embeddings_dropout,
            getattr(backbone, "embeddings_projection", None),
            list(map(TransformerBlock.of, blocks)),
        )

    @property
    def position_table(self) -> Any:
        """The variable that holds the positions' embeddings, or the distances'."""
        return self.distances.rel_embeddings if self.distances else self.positions.position_embeddings

    @property
    def activation(self) -> str:
        """The activation's name in transformers."""
        function = self.blocks[0].intermediate.activation
        return "gelu_new" if function.__name__ == "gelu_approximate" else str(function.__name__)

    def configure(self, activation: str, epsilon: float) -> None:
        """Set the activation and the layer norms' epsilon, which a config chooses and keras-hub's backbones fix."""
        self.norm.epsilon = epsilon
        if self.distances:
            self.distances.layer_norm.epsilon = epsilon
        for block in self.blocks:
            block.layer.activation = block.intermediate.activation = _ACTIVATIONS[activation]
            block.layer.layer_norm_epsilon = block.attention_norm.epsilon = block.output_norm.epsilon = epsilon


def dropouts_of(backbone: Any) -> dict[str, float]:
    """Give the rate of dropout at each place."""
    layers = BackboneLayers.of(backbone)
    rates = {place: layer.rate for place, layer in layers.blocks[0].dropouts.items()}
    return rates | {"embeddings": layers.dropout.rate, "head": getattr(backbone, "squad_data_head_dropout", 0.0)}


def set_dropouts(backbone: Any, rates: Mapping[str, float]) -> None:
    """Give each place its own rate, or none. keras-hub has one rate for all, and no dropout before the head."""
    layers = BackboneLayers.of(backbone)
    layers.dropout.rate, backbone.squad_data_head_dropout = rates["embeddings"], rates.get("head", 0.0)
    for block in layers.blocks:
        for place, layer in block.dropouts.items():
            layer.rate = rates.get(place, 0.0)


def _sublayers(layer: Any) -> dict[str, Any]:
    # Keras has no public way to list a layer's sublayers, but the property that a model has for it works on any.
    return {child.name: child for child in keras.Model.layers.fget(layer)}


def _albert_blocks(backbone: Any) -> list[Any]:
    repeats = backbone.num_layers // backbone.num_groups
    return [layer for group in backbone.transformer_layers for _ in range(repeats) for layer in group]


@keras.saving.register_keras_serializable("squad_data")  # type: ignore[untyped-decorator]
def gelu_approximate(values: Any) -> Any:
    return keras.activations.gelu(values, approximate=True)


_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": keras.activations.gelu,
    "gelu_new": gelu_approximate,
    "silu": keras.activations.silu,
    "relu": keras.activations.relu,
}
