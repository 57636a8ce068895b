"""`SpanModel`: a keras-hub backbone with a span head, for plain or packed rows, and its way to a `Checkpoint`."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from bridge.arguments import as_path
from bridge.errors import SettingsError, argument, warn
from bridge.ragged import Array
from bridge.stream import Arrays

from ..batching.rows import LABELS, PACKED_INPUTS
from ..checkpoints.checkpoint import (
    MASKED_LOGIT,
    Checkpoint,
    check_length,
    head_digest,
    known,
    preprocessing_for,
    warn_untrained,
)
from ..checkpoints.families import HEAD
from ..checkpoints.folders import CheckpointFiles, read_checkpoint, save_checkpoint
from ..checkpoints.onnx_file import Reference, write_onnx
from ..features.preprocessing import Choices, Preprocessing
from ..loaded_model import AnswersQuestions, LoadedModel
from .backbones import BackboneLayers, dropouts_of, keras_hub, model_type_of, set_dropouts
from .loss import window_logits
from .weights import arrays_of, as_array, backbone_from, config_of, fill

_BACKBONE_KEYS = {"input_ids": "token_ids", "attention_mask": "padding_mask", "token_type_ids": "segment_ids"}
_PREPROCESSING_FILE, _ORIGIN_FILE = "preprocessing.json", "origin.json"
# How far Keras's own rounding may move a logit, as a share of the largest, when it computes in half precision.
_HALF_PRECISION_TOLERANCES = {"float16": 0.03, "bfloat16": 0.2}


@keras.saving.register_keras_serializable("squad_data")
class SpanModel(keras.Model, AnswersQuestions):  # type: ignore[misc]
    """A question-answering model. It takes the module's default keys, and gives `[start_logits, end_logits]`.

    Args:
        backbone: A keras-hub backbone of BERT, DistilBERT, RoBERTa, XLM-R, ALBERT, ELECTRA or DeBERTa-v3.
        packed: Whether a row holds several windows, as with the module's `pack=True`.
        head: The `Dense(2)` of another span model, to share its weights. By default it is new.

    Example:
        model = SpanModel.from_checkpoint("deepset/roberta-base-squad2")
        model.answer("Where is the Louvre?", "The Louvre is a museum in Paris.").text
    """

    def __init__(self, backbone: Any, *, packed: bool = False, head: Any = None, **kwargs: Any) -> None:
        encoder = _Encoder(backbone, packed)
        names = [name for name, key in _BACKBONE_KEYS.items() if key in backbone.input]
        names += PACKED_INPUTS if packed else ()
        if hasattr(backbone, "pooled_dense"):
            # No gradient reaches it, and the optimizer would warn of that.
            backbone.pooled_dense.trainable = False
        is_new_head = head is None
        if is_new_head:
            initializer = keras.initializers.TruncatedNormal(stddev=0.02)
            head = keras.layers.Dense(2, kernel_initializer=initializer, dtype="float32", name=HEAD)
        inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in names}
        both = head(encoder(inputs))
        # Keras pairs a dict of labels with a list of outputs by these layers' names.
        outputs = [_Logits(index, name)(both, inputs["attention_mask"]) for index, name in enumerate(LABELS)]
        super().__init__(inputs=inputs, outputs=outputs, **kwargs)
        self.backbone, self.head, self.packed = backbone, head, packed
        self._forward = _Forward()
        if is_new_head:
            head.squad_data_untrained = self._head_digest()

    @classmethod
    def from_checkpoint(cls, name: str | os.PathLike[str], *, packed: bool = False, tokenizer: Any = None) -> SpanModel:
        """Load a pretrained model, with its tokenizer, and with its span head if it has one.

        Args:
            name: A Hugging Face name with an optional `@REVISION`, a folder with config.json and model.safetensors,
                or a keras-hub preset.
            packed: Whether a row holds several windows. Any checkpoint can take such rows, with no retraining.
            tokenizer: Its tokenizer, where the checkpoint has none.

        Example:
            model = SpanModel.from_checkpoint("FacebookAI/xlm-roberta-base", packed=True)
        """
        files = CheckpointFiles(name)
        if files.is_keras_preset:
            with files.explaining_errors():
                place = f"hf://{files.place}" if files.is_on_hub else files.place
                model = cls(keras_hub().models.Backbone.from_preset(place), packed=packed)
            # A preset's own tokenizer gives no character offsets, so it is of no use.
            if tokenizer is not None:
                model.set_tokenizer(tokenizer)
        else:
            checkpoint = read_checkpoint(files, tokenizer)
            with files.explaining_errors():
                model = cls(backbone_from(checkpoint), packed=packed)
            model.backbone.squad_data_model_type = checkpoint.config.values["model_type"]
            if checkpoint.head_trained:
                fill(model.head, checkpoint, HEAD)
            model.preprocessing = checkpoint.preprocessing
        if not model.head_trained:
            warn(f"{name} has no trained qa_outputs, so the span head is new; train it before you use its answers")
        return model

    @property
    def head_trained(self) -> bool:
        """False while the span head still has the random weights that it was made with."""
        untrained = getattr(self.head, "squad_data_untrained", None)
        return untrained is None or untrained != self._head_digest()

    @property
    def preprocessing(self) -> Preprocessing | None:
        """The tokenizer and window settings of the checkpoint, or of the module that last trained the model.

        It is None until one of those gives it. It is saved in the .keras file, and can be set to `dm.preprocessing`.
        A no-answer threshold suits only the weights that it was set for, so training drops it.
        """
        # It is kept with the weights, so that a plain and a packed model on one backbone agree.
        kept: Preprocessing | None = getattr(self.backbone, "squad_data_preprocessing", None)
        if kept is None or kept.null_threshold is None:
            return kept
        then, now = self.backbone.squad_data_threshold_head, self._head_digest()
        return replace(kept, null_threshold=None) if then and now and then != now else kept

    @preprocessing.setter
    def preprocessing(self, preprocessing: Preprocessing | None) -> None:
        self.backbone.squad_data_preprocessing = preprocessing
        self.backbone.squad_data_threshold_head = self._head_digest()

    def set_tokenizer(self, tokenizer: Any) -> None:
        """Tell the model its tokenizer. It keeps its window settings, or takes the defaults as far as they fit it.

        Args:
            tokenizer: Anything that the module's `tokenizer` takes.

        Example:
            model.set_tokenizer("google-bert/bert-base-uncased")
        """
        self.preprocessing = self._preprocessing_with(tokenizer)

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        pack: bool | None = None,
        batch_size: int | None = None,
        max_length: int | None = None,
    ) -> float:
        """Write an ONNX model that carries the tokenizer and window settings, after checking it in ONNX Runtime.

        Args:
            path: The file to write or replace. Weights over 2 GB go beside it, under its name plus `.data`.
            pack: Whether it takes packed rows. By default it takes the rows that this model does.
            batch_size: Fixes the batch axis, which is otherwise free.
            max_length: Fixes the length of a row, which is otherwise free.

        Returns:
            The largest difference that the check found between its logits and those of Keras.

        Example:
            model.to_onnx("model.onnx", pack=True, batch_size=8, max_length=384)
        """
        packed = self.packed if pack is None else bool(pack)
        return write_onnx(
            checkpoint_of(self),
            as_path(path),
            packed=packed,
            batch_size=batch_size,
            max_length=max_length,
            reference=keras_reference(self, packed),
        )

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Save the model, its tokenizer and its window settings as a transformers folder, whole or not at all.

        `AutoModelForQuestionAnswering`, `AutoTokenizer` and `from_checkpoint` read it. A packed model is saved as the
        plain model that has the same weights.

        Args:
            folder: A new or empty folder, or one that this method wrote before, which is replaced.

        Example:
            model.save_pretrained("my-model")
        """
        save_checkpoint(checkpoint_of(self), folder, overwrite=True)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Train as any Keras model does. A module's data set also teaches the model its `preprocessing`."""
        before = self.preprocessing
        self._check_preprocessing(x, training=True)
        # This comes first, so that the files that callbacks save have it. A frozen head would keep the threshold.
        taught = getattr(x, "preprocessing", before and replace(before, null_threshold=None))
        if taught and before and taught.max_answer_length is None:
            taught = replace(taught, max_answer_length=before.max_answer_length)
        self.preprocessing = taught
        try:
            return super().fit(x, *args, **kwargs)
        except Exception:
            # The setter would tie the threshold to weights that may be partly trained.
            self.backbone.squad_data_preprocessing = before
            raise

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Evaluate as any Keras model does, with a warning for data from another tokenizer."""
        self._check_preprocessing(x)
        return super().evaluate(x, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Predict as any Keras model does, with a warning for data from another tokenizer."""
        self._check_preprocessing(x)
        self._warn_if_untrained()
        return super().predict(x, *args, **kwargs)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Mapping):
            self._check_inputs(inputs)
        return super().__call__(inputs, *args, **kwargs)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        if self.packed:
            windows = keras.tree.flatten(y)[0].shape[1]
            y_pred = [window_logits(logits, x["sequence_ids"], windows) for logits in y_pred]
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def get_config(self) -> dict[str, Any]:
        layers = BackboneLayers.of(self.backbone)
        config = {"backbone": keras.layers.serialize(self.backbone), "packed": self.packed, "name": self.name}
        config |= {"activation": layers.activation, "layer_norm_epsilon": layers.norm.epsilon}
        return config | {"dropouts": dropouts_of(self.backbone)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> SpanModel:
        keras_hub()
        config = config | {"backbone": keras.layers.deserialize(config["backbone"])}
        # Files of earlier releases lack some of these, and keep the backbone's own.
        if "activation" in config:
            BackboneLayers.of(config["backbone"]).configure(config.pop("activation"), config.pop("layer_norm_epsilon"))
        if "dropouts" in config:
            set_dropouts(config["backbone"], config.pop("dropouts"))
        return cls(**config)

    def save_assets(self, dir_path: str) -> None:
        """Keras calls this to put the tokenizer, the settings and what is known of the weights in the .keras file."""
        if self.preprocessing:
            Path(dir_path, _PREPROCESSING_FILE).write_text(self.preprocessing.as_json())
        untrained = None if self.head_trained else self.head.squad_data_untrained
        origin = {"model_type": self._model_type(), "untrained_head": untrained, "head": self._head_digest()}
        Path(dir_path, _ORIGIN_FILE).write_text(json.dumps(origin))

    def load_assets(self, dir_path: str | None) -> None:
        """Keras calls this to read what `save_assets` wrote. Files of earlier releases have less, or nothing."""
        if dir_path and (path := Path(dir_path, _PREPROCESSING_FILE)).exists():
            self.preprocessing = Preprocessing.from_json(path.read_text(), "the .keras file")
        if dir_path and (path := Path(dir_path, _ORIGIN_FILE)).exists():
            origin = json.loads(path.read_text())
            self.backbone.squad_data_model_type = origin["model_type"]
            self.head.squad_data_untrained = origin["untrained_head"]
            # Keras loads the head's weights only after this.
            self.backbone.squad_data_threshold_head = origin.get("head")

    def _loaded(self) -> LoadedModel:
        self._warn_if_untrained()
        preprocessing = Choices().resolve(known(self.preprocessing))
        return LoadedModel(partial(self._forward, self), list(self.input), preprocessing)

    def _head_digest(self) -> str | None:
        """Changes when the head is trained. A head of the user's own kind, or a quantized one, has none."""
        is_plain = isinstance(self.head, keras.layers.Dense) and not self.head.quantization_mode
        return head_digest(as_array(self.head.kernel).T) if is_plain else None

    def _model_type(self) -> str:
        # CamemBERT and RoBERTa share a backbone class, so the class alone does not tell the family.
        return getattr(self.backbone, "squad_data_model_type", None) or model_type_of(self.backbone)

    def _preprocessing_with(self, tokenizer: Any) -> Preprocessing:
        config, own = config_of(self.backbone, self._model_type()), self.preprocessing
        if own is None:
            return preprocessing_for(config, tokenizer, {})
        return preprocessing_for(config, tokenizer, own.stated_settings(), own.null_threshold)

    def _warn_if_untrained(self) -> None:
        if not self.head_trained:
            warn_untrained("this model")

    def _check_preprocessing(self, data: Any, training: bool = False) -> None:
        """Warn of data from another tokenizer, or in the other order. The model would run on it, and answer badly."""
        ours, theirs = self.preprocessing, getattr(data, "preprocessing", None)
        if ours is None or theirs is None:
            return
        if not ours.tokenizes_like(theirs.tokenizer):
            warn(
                f"the data comes from the tokenizer {theirs.tokenizer.name}, and the model's is {ours.tokenizer.name}, "
                "so the model will misread it; give the module tokenizer=model.preprocessing.tokenizer"
            )
        if not training and ours.settings.order != theirs.settings.order:
            warn(
                f"the data is {theirs.settings.order}, and the model expects {ours.settings.order}; unless it was "
                f"trained {theirs.settings.order}, give the module {argument('order', ours.settings.order)}"
            )

    def _check_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Refuse rows of the wrong kind. Keras ignores extra keys, so packed windows would attend to one another."""
        if self.packed != all(name in inputs for name in PACKED_INPUTS):
            rows, model = ("not packed", "is") if self.packed else ("packed", "is not")
            raise SettingsError(
                f"the rows are {rows}, and the model {model}; "
                f"use SpanModel(model.backbone, head=model.head, packed={not self.packed}), or pack={self.packed}"
            )
        if set(inputs) != set(self.input):
            raise SettingsError(
                f"the model takes {', '.join(sorted(self.input))}, and the data has {', '.join(sorted(inputs))}; "
                "check that the tokenizer is the model's own, then pass keys=model to the module"
            )
        if shape := getattr(inputs["input_ids"], "shape", ()):
            check_length(shape[-1] or 0, self.backbone.max_sequence_length)


def checkpoint_of(model: SpanModel, tokenizer: Any = None) -> Checkpoint:
    """Copy a model's weights and settings out of Keras. A `tokenizer` takes the place of the model's own."""
    preprocessing = model.preprocessing if tokenizer is None else model._preprocessing_with(tokenizer)
    pad_id = preprocessing.tokenizer.special_ids.get("pad_token") if preprocessing else None
    config = config_of(model.backbone, model._model_type(), pad_id)
    return Checkpoint(config, arrays_of(model.backbone, model.head, config), preprocessing, model.head_trained)


def keras_reference(model: SpanModel, packed: bool) -> Reference:
    """Give Keras's own logits for plain or packed rows, to check the model's ONNX graph against."""
    if packed != model.packed:
        model = SpanModel(model.backbone, head=model.head, packed=packed)

    def logits(rows: Arrays) -> Array:
        # A GPU multiplies float32 with fewer digits.
        with keras.device("cpu"):
            return np.stack(list(map(as_array, model(rows))))

    return Reference("Keras", logits, _HALF_PRECISION_TOLERANCES.get(model.backbone.compute_dtype, Reference.tolerance))


class _Forward:
    """A model's forward pass, traced once for all shapes. `predict` traces each anew, and an eager call is slow."""

    def __init__(self) -> None:
        self._weights: list[int] = []
        self._traced: Callable[[Arrays], Any]

    def __call__(self, model: Any, inputs: Arrays) -> list[Array]:
        if keras.backend.backend() != "tensorflow":
            return list(map(ops.convert_to_numpy, model(inputs)))
        # LoRA and quantizing give a model other weights, which an earlier trace would not read.
        if self._weights != (weights := list(map(id, model.weights))):
            specs = dict.fromkeys(inputs, tf.TensorSpec((None, None), tf.int32))
            self._traced = tf.function(lambda rows: model(rows), autograph=False).get_concrete_function(specs)
            self._weights = weights
        return list(map(ops.convert_to_numpy, self._traced(tf.nest.map_structure(tf.constant, inputs))))


class _Encoder(keras.layers.Layer):  # type: ignore[misc]
    """Runs the backbone on plain or packed rows. As one class for both, it gives their weight files one layout."""

    def __init__(self, backbone: Any, packed: bool) -> None:
        parts = BackboneLayers.of(backbone)
        super().__init__(name="encoder", dtype=backbone.dtype_policy, autocast=False)
        self.backbone, self._packed, self._parts = backbone, packed, parts
        self.built = True

    def call(self, inputs: Mapping[str, Any], training: bool | None = None) -> Any:
        hidden = (self._packed_rows if self._packed else self._plain_rows)(inputs, training)
        if training and (rate := getattr(self.backbone, "squad_data_head_dropout", 0.0)):
            # A random state of its own would be one more variable than a saved training run has.
            hidden = keras.random.dropout(hidden, rate, seed=self._parts.dropout.seed_generator)
        # TensorFlow gives a table's gradient as a piece for each token, and optimizers square the pieces of a repeated
        # id before adding them. The sum of none of the table's rows is 0, but makes its gradient one dense array.
        nothing = sum(ops.sum(table[:0]) for table in self.backbone.trainable_weights if table.name == "embeddings")
        return hidden + ops.cast(nothing, hidden.dtype)

    def _plain_rows(self, inputs: Mapping[str, Any], training: bool | None) -> Any:
        outputs = self.backbone({_BACKBONE_KEYS[name]: inputs[name] for name in inputs}, training=training)
        return outputs["sequence_output"] if isinstance(outputs, Mapping) else outputs

    def _packed_rows(self, inputs: Mapping[str, Any], training: bool | None) -> Any:
        # A backbone takes neither position ids nor a mask for each token, but its layers do.
        layers = self._parts
        hidden = layers.tokens(inputs["input_ids"])
        if layers.positions is not None:
            hidden += layers.positions(hidden, positions=inputs["position_ids"])
        if layers.token_types is not None:
            hidden += layers.token_types(inputs["token_type_ids"])
        hidden = layers.dropout(layers.norm(hidden), training=training)
        if layers.projection is not None:
            hidden = layers.projection(hidden)
        same_window = ops.equal(inputs["sequence_ids"][:, :, None], inputs["sequence_ids"][:, None, :])
        # The distance between two tokens of a window is the same wherever in the row it lies.
        distances = [layers.distances(hidden)] if layers.distances else []
        for block in layers.blocks:
            hidden = block.layer(hidden, *distances, attention_mask=same_window, training=training)
        return hidden

    def compute_output_spec(self, inputs: Mapping[str, Any], training: bool | None = None) -> Any:
        return keras.KerasTensor((*inputs["input_ids"].shape, self.backbone.hidden_dim), self.compute_dtype)


class _Logits(keras.layers.Layer):  # type: ignore[misc]
    """Picks the start or end logits, and masks padding, so that a window's loss is the same in a row of any length."""

    def __init__(self, index: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._index = index

    def call(self, both: Any, attention_mask: Any) -> Any:
        return ops.where(ops.cast(attention_mask, "bool"), both[..., self._index], MASKED_LOGIT)
