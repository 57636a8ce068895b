"""Small data and tiny models. Importing this needs no keras-hub."""

import functools
import json
import subprocess
import sys

import keras
import numpy as np

from squad_data import SquadDataModule, Synthetic
from squad_data.keras import SpanLoss, SpanModel, window_logits
from tests.helpers import BERT, CHECKOUT
from tests.squad_data.checkpoints.support import STORED, letters

VOCABULARY, WIDTH, LENGTH = 30522, 16, 96
LABELS = ("start_positions", "end_positions")
STORED_RUN = CHECKOUT / "tests/stored/training-v1"


def module(train=40, validation=21, **settings):
    sources = (
        Synthetic(count, seed, min_words=10, max_words=40) for seed, count in enumerate((train, validation), start=1)
    )
    defaults = {"tokenizer": BERT, "max_length": LENGTH, "stride": 16, "max_question_length": 16, "batch_size": 8}
    return SquadDataModule(*sources, **defaults | settings)


def compiled(model, optimizer=None, **settings):
    model.compile(optimizer or keras.optimizers.Adam(0.02), loss=SpanLoss(), **settings)
    return model


class OwnPackedModel(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        windows = y["start_positions"].shape[1]
        y_pred = [window_logits(logits, x["sequence_ids"], windows) for logits in y_pred]
        return super().compute_loss(x, y, y_pred, sample_weight, training)


def own_model(keys=("input_ids", "attention_mask", "token_type_ids"), outputs=LABELS, kind=keras.Model):
    """A user's model: each token's logits depend on that token alone. Whatever its shape, its weights are the same."""
    inputs = {key: keras.Input((None,), dtype="int32", name=key) for key in keys}
    table = keras.layers.Embedding(VOCABULARY, 2, keras.initializers.RandomNormal(stddev=0.5, seed=0))
    both = keras.ops.where(inputs[keys[1]][..., None] > 0, table(inputs[keys[0]]), -1e4)
    logits = [keras.layers.Identity(name=name)(both[..., int(name.startswith("end"))]) for name in outputs]
    return kind(inputs, dict(zip(outputs, logits, strict=True)) if isinstance(outputs, dict) else logits)


def own_packed_model(kind=OwnPackedModel):
    return own_model(("input_ids", "attention_mask", "token_type_ids", "position_ids", "sequence_ids"), kind=kind)


def tiny_backbone(family="Bert", **settings):
    import keras_hub

    keras.utils.set_random_seed(0)
    sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": WIDTH, "intermediate_dim": WIDTH, "dropout": 0.0}
    return getattr(keras_hub.models, f"{family}Backbone")(VOCABULARY, max_sequence_length=LENGTH, **sizes | settings)


@functools.cache
def stored_model(family):
    """Tests share it, so leave it as it is."""
    return SpanModel.from_checkpoint(STORED / "checkpoints" / family, tokenizer=letters())


def scrambled(model):
    """Its weights become large enough for positions and attention to show in the logits."""
    chance = np.random.default_rng(0)
    model.set_weights([chance.normal(0, 0.5, weight.shape) for weight in model.weights])
    return model


def save_checkpoint(folder):
    """A tiny BERT with the real tokenizer and no span head, to be fine-tuned."""
    from safetensors.numpy import save_file
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(BERT).save_pretrained(folder)
    config = {"model_type": "bert", "vocab_size": VOCABULARY, "num_hidden_layers": 1, "num_attention_heads": 2}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "max_position_embeddings": LENGTH}
    (folder / "config.json").write_text(json.dumps(config))
    tables = {"word": VOCABULARY, "position": LENGTH, "token_type": 2}
    shapes = {f"bert.embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in tables.items()}
    dense = "attention.self.query attention.self.key attention.self.value attention.output.dense"
    layers = {f"bert.encoder.layer.0.{name}": (WIDTH, WIDTH) for name in dense.split()}
    layers |= {f"bert.encoder.layer.0.{name}.dense": (WIDTH, WIDTH) for name in ("intermediate", "output")}
    norms = ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output")
    layers |= {f"bert.{name}.LayerNorm": (WIDTH,) for name in norms}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    chance = np.random.default_rng(0)
    tensors = {name: chance.normal(len(shape) == 1, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")


def cross_entropy(logits, labels):
    """Of each row, in numpy."""
    logits = np.asarray(logits, np.float64)
    return np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), labels]


def by_window(packed_inputs, packed_logits):
    """Each window's logits, under its token ids."""
    rows = zip(packed_inputs["input_ids"], packed_inputs["sequence_ids"], np.stack(packed_logits, -1), strict=False)
    return {
        ids[windows == window].tobytes(): logits[windows == window]
        for ids, windows, logits in rows
        for window in range(1, windows.max() + 1)
    }


def largest_difference(plain_module, plain_logits, packed_module, packed_logits):
    plain, packed = (stacked(dm.predict_dataset()) for dm in (plain_module, packed_module))
    expected = by_window(plain | {"sequence_ids": plain["attention_mask"]}, plain_logits)
    found = by_window(packed, packed_logits)
    assert found.keys() == expected.keys()
    assert packed["sequence_ids"].max() > 1
    return max(np.abs(found[window] - expected[window]).max() for window in expected)


def stacked(dataset):
    return keras.tree.map_structure(lambda *batches: np.concatenate(batches), *dataset.as_numpy_iterator())


def run_python(*arguments):
    finished = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=CHECKOUT)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout
