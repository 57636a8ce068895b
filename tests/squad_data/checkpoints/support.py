"""The tiny stored checkpoints, and a tokenizer that fits them. Importing this loads no framework."""

import functools
import json
import shutil
import string

import numpy as np
import onnxruntime
from safetensors.numpy import load_file, save_file

from bridge.tokenizers.definition import TokenizerDefinition
from squad_data.features.preprocessing import METADATA_KEY, Preprocessing
from tests.helpers import CHECKOUT

STORED = CHECKOUT / "tests/stored/keras"
FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "albert", "electra", "deberta-v2")


@functools.cache
def letters(lowercase=True):
    """A tokenizer with a token for each letter, whose vocabulary fits the stored checkpoints."""
    from tokenizers.implementations import BertWordPieceTokenizer

    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    tokens = [*special.values(), *".,?", *(start + letter for start in ("", "##") for letter in string.ascii_lowercase)]
    backend = BertWordPieceTokenizer({token: id for id, token in enumerate(tokens)}, lowercase=lowercase)
    ids = {role: tokens.index(token) for role, token in special.items()}
    name = "letters" if lowercase else "cased letters"
    return TokenizerDefinition(name, backend.to_str().encode(), special, ids, "right", 0, False, False, None, None)


def stored_rows(path):
    """Some inputs, and the logits that they must give."""
    inputs = dict(np.load(path))
    return inputs, inputs.pop("logits")


def packed_together(inputs, logits):
    """A checkpoint's second and third rows as one packed row, which ends in padding."""
    real = inputs["attention_mask"][1:] > 0
    windows, positions = np.indices(real.shape)
    columns = {name: rows[1:] for name, rows in inputs.items()}
    columns |= {"position_ids": positions, "sequence_ids": windows + 1}
    packed = {name: np.pad(rows[real], (0, 2))[None].astype(np.int32) for name, rows in columns.items()}
    return packed, np.pad(logits[:, 1:][:, real], ((0, 0), (0, 2)), constant_values=-1e4)[:, None]


def changed_checkpoint(folder, family="bert", tensors=dict, **config):
    shutil.copytree(STORED / "checkpoints" / family, folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_bytes()) | config))
    save_file(tensors(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return folder


def expected(family):
    return stored_rows(STORED / "checkpoints" / family / "expected.npz")


def run(path, inputs):
    return onnxruntime.InferenceSession(path).run(["start_logits", "end_logits"], inputs)


def shapes(path):
    return {value.name: value.shape for value in onnxruntime.InferenceSession(path).get_inputs()}


def carried(path):
    return Preprocessing.from_json(onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map[METADATA_KEY])


def questions_in(path):
    paragraphs = [paragraph for article in json.loads(path.read_bytes())["data"] for paragraph in article["paragraphs"]]
    return {qa["id"]: qa | {"context": paragraph["context"]} for paragraph in paragraphs for qa in paragraph["qas"]}


def roberta_reference(shared):
    """PyTorch's answers. One of them ends inside a year, which ours never do."""
    reference = json.loads((shared / "reference/roberta_squad2.json").read_bytes())
    reference["predictions"]["fdb3c4598cca8a452b1ec5cc7"] += "75"
    return reference
