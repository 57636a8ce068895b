import os
from pathlib import Path

import pytest

from tests.packing_support import texts, write_config, write_jsonl

HANDLERS = """
import os
from bridge.recipes import BaseInstructDataHandler

def with_suffix(dataset, suffix):
    print("a handler's own output")
    assert os.path.isdir(os.environ["REGISTER_PATH"])
    return dataset.map(lambda record: {"text": record["text"] + suffix})

class Old:
    def __init__(self, config, **kwargs):
        assert kwargs == {"packing": "pack"} and config.absent is None
        self.suffix = config.suffix

    def handle(self, dataset):
        return with_suffix(dataset, self.suffix)

class New:
    def __init__(self, suffix):
        self.suffix = suffix

    def __call__(self, dataset):
        return with_suffix(dataset, self.suffix)

class Ported(BaseInstructDataHandler):
    def format_func(self, example):
        return example["text"] + self.config.suffix

    def tokenize_func(self, text):
        ids = self.tokenizer(text)["input_ids"] + [self.tokenizer.eos_token_id]
        return {"input_ids": ids, "labels": ids}

def first_only(dataset, suffix):
    return dataset.filter(lambda record: record["text"] == "a")

def forgetful(dataset, suffix):
    pass

def faulty(dataset, suffix):
    return {}["key"]
"""


@pytest.fixture
def pack(cli, tokenizer):
    Path("mine").mkdir()
    Path("mine/handlers.py").write_text(HANDLERS)
    Path("mine/unrelated.py").write_text("raise SystemExit('this module must not run')")
    data = write_jsonl("data.jsonl", [{"text": "a"}, {"text": "b"}])

    def call(name, status=0, **settings):
        own = {"type": name, "suffix": "!", **settings}
        text = [] if name == "Ported" else [{"type": "TextDataHandler"}]
        handlers = [own, *text, {"type": "PackingHandler", "seq_length": 16}]
        config = write_config({"path": "json", "data_files": data, "packing": "pack", "handler": handlers})
        options = ["--register_path", "mine", "--tokenizer", tokenizer, "--overwrite", "--json"]
        return cli("pack", "--config", config, *options, status=status)

    return call


@pytest.mark.parametrize("name", ["Old", "New", "with_suffix", "Ported"])
@pytest.mark.parametrize("registered", [True, False])
def test_handlers_of_each_calling_convention(pack, name, registered):
    assert pack(name, **({"auto_register": f"handlers.{name}"} if registered else {})).json["samples"] == 2
    assert [text for text, _ in texts("packed_data")] == ["<s>a!</s>", "<s>b!</s>"]
    assert "REGISTER_PATH" not in os.environ


def test_an_edited_handler_takes_effect(pack):
    pack("Ported")
    Path("mine/handlers.py").write_text(HANDLERS.replace('example["text"] +', '"new " + example["text"] +'))
    pack("Ported")
    assert texts("packed_data")[0][0] == "<s>new a!</s>"


def test_records_that_a_handler_removes_are_counted(pack):
    assert "first_only removed 1 of 2 records" in pack("first_only").err


@pytest.mark.parametrize(
    ("name", "settings", "status", "message"),
    [
        ("Portd", {}, 2, "did you mean 'Ported'"),
        ("Old", {"auto_register": "handlers.Olde"}, 2, "did you mean 'Old'"),
        ("Old", {"auto_register": "absent.Old"}, 2, "does not exist"),
        ("Old", {"auto_register": "../mine/handlers.Old"}, 2, "module.Class"),
        ("forgetful", {}, 1, "returned NoneType"),
        ("faulty", {}, 1, "handlers.py, line 40: the handler faulty raised KeyError"),
    ],
)
def test_mistakes_are_explained(pack, name, settings, status, message):
    assert message in pack(name, status, **settings).err


def test_a_handler_that_imports_mindformers_is_told_how_to_port(pack):
    Path("mine/handlers.py").write_text(f"import mindformers.tools\n{HANDLERS}")
    assert "line 1 imports mindformers" in pack("Old", 1).err
