"""What the tests of `pack` share: a tokenizer made on the spot, small data sets, and ways to unpack an output."""

import json
from itertools import pairwise

import datasets
import numpy as np
import pytest
import yaml

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}"
    "{% if m.tool_calls is defined %}<call>{{ m.tool_calls | tojson }}</call>{% endif %}<|im_end|>\n{{ '' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{{ '' }}{% endif %}"
)
ALPACA = [
    {"instruction": "Add {two} numbers.", "input": "2 and 3", "output": "the sum is 5"},
    {"instruction": "Say hello in Chinese.", "input": "", "output": "你好 👋"},
]


def save_tokenizer(folder):
    """Byte-level, so that any text comes back whole. It starts a text with <s>, and </s> both ends and pads."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        special_tokens=special, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator(["so the sum is the answer to a task"], trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHATML, **tokens).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    return save_tokenizer(tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(autouse=True)
def in_private_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")


def tokenized(lengths, seed=0):
    """Random samples whose second half counts in the loss."""
    generator = np.random.default_rng(seed)
    ids = [generator.integers(4, 250, length).tolist() for length in lengths]
    labels = [[-100] * (len(sample) // 2) + sample[len(sample) // 2 :] for sample in ids]
    return datasets.Dataset.from_dict({"input_ids": ids, "labels": labels})


def write_jsonl(path, records):
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return str(path)


def write_config(loader, path="config.yaml", **top):
    with open(path, "w") as file:
        yaml.safe_dump({**top, "train_dataset": {"data_loader": loader}}, file)
    return path


def unpacked(folder):
    return pieces_of(datasets.load_from_disk(str(folder)).to_list())


def pieces_of(rows):
    """The ids and labels of each piece, in the order that they are stored."""
    return [
        (row["input_ids"][start:end], row["labels"][start:end])
        for row in rows
        for start, end in pairwise([0, *row["actual_seq_len"]])
    ]


def texts(folder):
    """Each sample's text, and the text of its labels."""
    from tokenizers import Tokenizer

    decode = Tokenizer.from_file(f"{folder}/tokenizer.json").decode
    return [
        (decode(ids, False), decode([label for label in labels if label >= 0], False))
        for ids, labels in unpacked(folder)
    ]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
