"""The model families that we can read and write, and what a model's config.json says about its layers.

`FAMILIES` is the one table of names. Reading a folder, saving one, filling a Keras backbone and writing the ONNX graph
all go through it, so a new family of BERT's shape is one more row.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bridge.errors import DataError, SettingsError, argument

from ..batching.rows import PACKED_INPUTS

# These layers have the same name in every family.
WORDS, POSITIONS, TOKEN_TYPES = (f"embeddings.{table}_embeddings" for table in ("word", "position", "token_type"))
EMBEDDING_NORM, HEAD = "embeddings.LayerNorm", "qa_outputs"
# A family with relative attention has these in place of POSITIONS.
DISTANCES, DISTANCE_NORM = "encoder.rel_embeddings", "encoder.LayerNorm"

DEFAULT_EPSILON = 1e-12
# transformers has several names for one activation. Each maps to the name that we use.
_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_new"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}
# With any other value of these, a model is not the plain encoder that we build.
_REQUIRED = {"position_embedding_type": "absolute", "is_decoder": False, "quantization_config": None}


@dataclass(frozen=True)
class Family:
    """One `model_type` of transformers."""

    architecture: str
    """The name of its question-answering class in transformers."""
    prefix: str
    """What that class puts before the names of the encoder's weights."""
    backbone: str
    """The name of its keras-hub class."""
    sizes: Mapping[str, str]
    """Each argument of the keras-hub class, and the entry of config.json that gives it."""
    block: str
    """The prefix of a transformer block's weights."""
    block_layers: Mapping[str, str]
    """The role of each layer in a block, and its name after that prefix."""
    dropouts: Mapping[str, str]
    """Each place where the family has dropout, and the entry of config.json that gives its rate."""
    default_dropout: float = 0.1
    projection: str | None = None
    """The dense layer that widens the embeddings, where they can be narrower than the blocks."""
    always_projects: bool = False
    """Whether that layer exists even where the two widths are equal."""
    activation_key: str = "hidden_act"
    default_activation: str = "gelu"
    default_epsilon: float = DEFAULT_EPSILON
    reads_epsilon: bool = True
    """Whether transformers heeds `layer_norm_eps` for this family."""
    positions_follow_padding: bool = False
    """Whether it is RoBERTa's kind: positions start after the padding token's id, and every token has type 0."""
    relative_attention: bool = False
    """Whether it is DeBERTa's kind: no position is embedded, and attention also scores the distance between tokens."""
    variant: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    """Where a `model_type` covers several designs, each setting's value in the one that we build, and its default."""


_SIZES = {
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "hidden_dim": "hidden_size",
    "intermediate_dim": "intermediate_size",
    "max_sequence_length": "max_position_embeddings",
}
_HIDDEN_DROPOUT, _ATTENTION_DROPOUT = "hidden_dropout_prob", "attention_probs_dropout_prob"
_VOCABULARY, _TYPES = {"vocabulary_size": "vocab_size"}, {"num_segments": "type_vocab_size"}
_BERT = Family(
    "BertForQuestionAnswering",
    "bert",
    "BertBackbone",
    _VOCABULARY | _SIZES | _TYPES,
    "encoder.layer.{index}",
    {
        "query": "attention.self.query",
        "key": "attention.self.key",
        "value": "attention.self.value",
        "attention_output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "intermediate": "intermediate.dense",
        "output": "output.dense",
        "output_norm": "output.LayerNorm",
    },
    {"attention": _ATTENTION_DROPOUT} | dict.fromkeys(("embeddings", "attention_output", "output"), _HIDDEN_DROPOUT),
)
_ROBERTA = replace(
    _BERT,
    architecture="RobertaForQuestionAnswering",
    prefix="roberta",
    backbone="RobertaBackbone",
    sizes=_VOCABULARY | _SIZES,
    positions_follow_padding=True,
)

FAMILIES = {
    "bert": _BERT,
    "distilbert": Family(
        "DistilBertForQuestionAnswering",
        "distilbert",
        "DistilBertBackbone",
        _VOCABULARY
        | _SIZES
        | {"num_layers": "n_layers", "num_heads": "n_heads", "hidden_dim": "dim", "intermediate_dim": "hidden_dim"},
        "transformer.layer.{index}",
        {
            "query": "attention.q_lin",
            "key": "attention.k_lin",
            "value": "attention.v_lin",
            "attention_output": "attention.out_lin",
            "attention_norm": "sa_layer_norm",
            "intermediate": "ffn.lin1",
            "output": "ffn.lin2",
            "output_norm": "output_layer_norm",
        },
        {"embeddings": "dropout", "attention": "attention_dropout", "output": "dropout", "head": "qa_dropout"},
        activation_key="activation",
        reads_epsilon=False,
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": replace(_ROBERTA, architecture="XLMRobertaForQuestionAnswering", backbone="XLMRobertaBackbone"),
    "camembert": replace(_ROBERTA, architecture="CamembertForQuestionAnswering"),
    "albert": Family(
        "AlbertForQuestionAnswering",
        "albert",
        "AlbertBackbone",
        {
            **_BERT.sizes,
            "embedding_dim": "embedding_size",
            "num_groups": "num_hidden_groups",
            "num_inner_repetitions": "inner_group_num",
        },
        "encoder.albert_layer_groups.{group}.albert_layers.{index}",
        {
            "query": "attention.query",
            "key": "attention.key",
            "value": "attention.value",
            "attention_output": "attention.dense",
            "attention_norm": "attention.LayerNorm",
            "intermediate": "ffn",
            "output": "ffn_output",
            "output_norm": "full_layer_layer_norm",
        },
        {"embeddings": _HIDDEN_DROPOUT, "attention": _ATTENTION_DROPOUT, "attention_output": _HIDDEN_DROPOUT},
        default_dropout=0.0,
        projection="encoder.embedding_hidden_mapping_in",
        always_projects=True,
        default_activation="gelu_new",
    ),
    "electra": replace(
        _BERT,
        architecture="ElectraForQuestionAnswering",
        prefix="electra",
        backbone="ElectraBackbone",
        sizes={"vocab_size": "vocab_size", "embedding_dim": "embedding_size"} | _SIZES | _TYPES,
        projection="embeddings_project",
    ),
    "deberta-v2": replace(
        _BERT,
        architecture="DebertaV2ForQuestionAnswering",
        prefix="deberta",
        backbone="DebertaV3Backbone",
        sizes=_VOCABULARY | _SIZES | {"bucket_size": "position_buckets"},
        block_layers={**_BERT.block_layers}
        | {role: f"attention.self.{role}_proj" for role in ("query", "key", "value")},
        dropouts={**_BERT.dropouts, "distances": _HIDDEN_DROPOUT},
        default_epsilon=1e-7,
        relative_attention=True,
        # This is DeBERTa-v3, which has the model_type of the version before it.
        variant={
            "conv_kernel_size": (0, 0),
            "relative_attention": (True, False),
            "position_biased_input": (False, True),
            "share_att_key": (True, False),
            "pos_att_type": (["c2p", "p2c"], None),
            "norm_rel_ebd": ("layer_norm", "none"),
            "max_relative_positions": (-1, -1),
            "type_vocab_size": (0, 0),
        },
    ),
}
# transformers takes these where a config leaves them out.
_DEFAULT_SIZES = {"max_sequence_length": 512, "num_segments": 2, "num_groups": 1, "num_inner_repetitions": 1}


@dataclass(frozen=True)
class ModelConfig:
    """A model's config.json, read in the same terms for every family."""

    values: Mapping[str, Any]

    @classmethod
    def checked(cls, values: Mapping[str, Any], name: str) -> ModelConfig:
        """Refuse, by name, any setting with which our logits would differ from those of transformers."""
        if (family := FAMILIES.get(values["model_type"])) is None:
            raise SettingsError(_refusal(name, "model_type", values["model_type"], list(FAMILIES)))
        allowed = {key: [value] for key, value in _REQUIRED.items()} | {family.activation_key: list(_ACTIVATIONS)}
        for key, choices in allowed.items():
            if values.get(key) is not None and values[key] not in choices:
                raise SettingsError(_refusal(name, key, values[key], choices))
        for key, (built, default) in family.variant.items():
            value = values.get(key, default)
            # A value of -1 stands for the number of positions.
            spelled_out = built == -1 and value == values.get("max_position_embeddings")
            if _terms(value) != _terms(built) and not spelled_out:
                raise SettingsError(_refusal(name, key, value, [built]))
        config = cls({key: value for key, value in values.items() if family.reads_epsilon or key != "layer_norm_eps"})
        for size, key in family.sizes.items():
            if not isinstance(config.size(size), int) or config.size(size) < 0:
                raise DataError(f"the config.json of {name} gives no whole number for {key}")
        return config

    @property
    def family(self) -> Family:
        return FAMILIES[self.values["model_type"]]

    def size(self, name: str) -> int:
        """Give a size by its keras-hub name, such as `hidden_dim`."""
        size: int = self.values.get(self.family.sizes[name], _DEFAULT_SIZES.get(name))
        return size

    @property
    def activation(self) -> str:
        """One of gelu, gelu_new (the approximate one), silu and relu."""
        return _ACTIVATIONS[self.values.get(self.family.activation_key) or self.family.default_activation]

    @property
    def epsilon(self) -> float:
        return float(self.values.get("layer_norm_eps", self.family.default_epsilon))

    @property
    def dropouts(self) -> dict[str, float]:
        """The rate at each place where the family has dropout."""
        family = self.family
        return {place: float(self.values.get(key, family.default_dropout)) for place, key in family.dropouts.items()}

    @property
    def first_position(self) -> int:
        """The row of the position table that a window's first token takes."""
        return int(self.values.get("pad_token_id", 1)) + 1 if self.family.positions_follow_padding else 0

    @property
    def max_length(self) -> int:
        return self.size("max_sequence_length") - self.first_position

    @property
    def takes_token_types(self) -> bool:
        return "num_segments" in self.family.sizes

    def inputs(self, packed: bool = False) -> list[str]:
        """Give the names of the model's inputs, in the order that its ONNX graph has them."""
        token_types = ["token_type_ids"] if self.takes_token_types else []
        return ["input_ids", "attention_mask", *token_types, *(PACKED_INPUTS if packed else ())]

    @property
    def projection(self) -> str | None:
        """The name of the layer that widens the embeddings, if this model has one."""
        widens = self.family.always_projects or self._embedding_width != self.size("hidden_dim")
        return self.family.projection if widens else None

    @property
    def blocks(self) -> list[dict[str, str]]:
        """The names of each block's layers by role, in the order in which the blocks run. ALBERT's come up again."""
        family, depth = self.family, self.size("num_layers")
        places = [(0, index) for index in range(depth)]
        if "num_groups" in family.sizes:
            groups, inner = self.size("num_groups"), self.size("num_inner_repetitions")
            places = [(step * groups // depth, index) for step in range(depth) for index in range(inner)]
        prefixes = [family.block.format(group=group, index=index) for group, index in places]
        return [{role: f"{prefix}.{name}" for role, name in family.block_layers.items()} for prefix in prefixes]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Give the name and shape of every weight of the span model. A kernel is `(outputs, inputs)`, as in PyTorch."""
        narrow, width, wide = self._embedding_width, self.size("hidden_dim"), self.size("intermediate_dim")
        tables = {WORDS: self.values["vocab_size"]}
        layers: dict[str, tuple[int, ...]] = {EMBEDDING_NORM: (narrow,), HEAD: (2, width)}
        if self.family.relative_attention:
            tables[DISTANCES], layers[DISTANCE_NORM] = 2 * self.size("bucket_size"), (width,)
        else:
            tables[POSITIONS] = self.size("max_sequence_length")
        if self.takes_token_types or self.family.positions_follow_padding:
            tables[TOKEN_TYPES] = self.values.get("type_vocab_size", _DEFAULT_SIZES["num_segments"])
        if self.projection:
            layers[self.projection] = (width, narrow)
        by_role = {"intermediate": (wide, width), "output": (width, wide)}
        for block in self.blocks:
            for role, name in block.items():
                layers[name] = (width,) if role.endswith("_norm") else by_role.get(role, (width, width))
        shapes: dict[str, tuple[int, ...]] = {f"{name}.weight": (rows, narrow) for name, rows in tables.items()}
        for name, shape in layers.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        return shapes

    @property
    def _embedding_width(self) -> int:
        return self.size("embedding_dim" if "embedding_dim" in self.family.sizes else "hidden_dim")


def _terms(value: Any) -> set[str]:
    """A config may give a list in any order, or as one text, such as "p2c|c2p"."""
    return {str(term).strip().lower() for term in (value if isinstance(value, list) else str(value).split("|"))}


def _refusal(name: str, key: str, value: Any, choices: list[Any]) -> str:
    return (
        f"the checkpoint {name} has the {key} {value!r}, and squad-data can only build "
        f"{', '.join(map(repr, choices))}; {other_routes()}"
    )


def other_routes() -> str:
    """Say what to do with a model that we cannot build."""
    return (
        "to train it, give the module's train_rows() to transformers' Trainer (see docs/python.md); to answer with it, "
        "export the model from PyTorch to ONNX (see examples/pytorch_to_onnx.py), "
        f"and give that file as {argument('model')}, with its {argument('tokenizer')}"
    )
