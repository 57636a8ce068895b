import io
import json
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import sentencepiece
from transformers import AutoTokenizer

from bridge import DataError, DataWarning, MissingExtraError, SettingsError
from bridge.storage.atomic import staged
from bridge.storage.checksums import fingerprint_of, record_of
from bridge.tokenizers import definition as definition_module
from bridge.tokenizers.definition import load_tokenizer
from squad_data import SquadDataModule
from tests.helpers import BERT, DISTILBERT, ROBERTA, question

TEXT = "The Zürich ferry leaves at noon."


@pytest.fixture
def resolved(tmp_path, monkeypatch):
    monkeypatch.setattr(definition_module, "resolved_tokenizers_folder", lambda: tmp_path / "resolved")
    return tmp_path / "resolved"


@pytest.fixture
def folder(tmp_path, resolved):
    AutoTokenizer.from_pretrained(BERT).save_pretrained(tmp_path / "tokenizer")
    return tmp_path / "tokenizer"


def configure(folder, **changes):
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_name_a_folder_and_an_object_are_the_same_tokenizer(folder):
    used = AutoTokenizer.from_pretrained(BERT)
    used("it remembers truncation", truncation=True, max_length=3)
    assert len({load_tokenizer(one).fingerprint for one in (BERT, folder, folder, used)}) == 1


@pytest.mark.parametrize(("name", "expected"), [(BERT, True), (DISTILBERT, False), (ROBERTA, False)])
def test_type_ids_follow_the_model_not_the_tokenizer(name, expected):
    assert load_tokenizer(name).takes_type_ids is expected


def test_an_edited_folder_is_resolved_again(folder):
    before = load_tokenizer(folder)
    configure(folder, do_lower_case=False)
    assert load_tokenizer(folder).backend().encode("The").ids != before.backend().encode("The").ids


def test_a_damaged_resolved_copy_is_rebuilt(folder):
    before = load_tokenizer(folder)
    copy = next(folder.parent.glob("resolved/*/tokenizer.json"))
    copy.write_bytes(before.backend_json.replace(b'"the"', b'"teh"'))
    assert load_tokenizer(folder).fingerprint == before.fingerprint
    assert copy.read_bytes() == before.backend_json


def test_a_folder_without_a_vocabulary_is_refused(folder):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(DataError, match=r"no vocabulary|cannot load"):
        load_tokenizer(folder)
    with pytest.raises(DataError, match="does not exist"):
        load_tokenizer(folder / "missing")


def test_a_tokenizers_own_code_runs_only_when_asked_for(folder, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder.parent / "modules"))
    marker = folder.parent / "ran"
    code = (
        f"from transformers import BertTokenizer\nopen({str(marker)!r}, 'w').close()\nclass Own(BertTokenizer): pass\n"
    )
    (folder / "own.py").write_text(code)
    configure(folder, tokenizer_class="Own", auto_map={"AutoTokenizer": [None, "own.Own"]})
    with pytest.raises(DataError, match="trust_remote_code=True"):
        load_tokenizer(folder)
    assert not marker.exists()
    load_tokenizer(folder, trust_remote_code=True)
    assert marker.exists()


def ids(tokenizer):
    return load_tokenizer(tokenizer).backend().encode(TEXT, "When?").ids


def vocabulary_of(name):
    numbers = load_tokenizer(name).backend().get_vocab()
    return "".join(f"{token}\n" for token in sorted(numbers, key=numbers.get))


@pytest.mark.parametrize("name", [BERT, DISTILBERT])
def test_googles_folder_and_a_bare_vocabulary_have_the_case_of_their_words(name, tmp_path, resolved):
    expected = AutoTokenizer.from_pretrained(name)(TEXT, "When?")["input_ids"]
    (tmp_path / "vocab.txt").write_text(vocabulary_of(name), "utf-8")
    (tmp_path / "saved on Windows.txt").write_text(vocabulary_of(name), "utf-8-sig", newline="\r\n")
    (tmp_path / "bert_config.json").write_text('{"max_position_embeddings": 512, "type_vocab_size": 2}')
    for path in (tmp_path, tmp_path / "vocab.txt", tmp_path / "saved on Windows.txt"):
        assert ids(path) == expected
        assert (load_tokenizer(path).takes_type_ids, load_tokenizer(path).model_max_length) == (True, 512)


def test_the_name_can_say_the_case(tmp_path, resolved):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\nThe\n")
    assert [ids(f"{tmp_path}{case}")[1] for case in ("", ":uncased", ":cased")] == [6, 5, 6]

    # With a config.json, transformers reads the folder, and a model may have been trained on its default.
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    for _ in ("resolved", "read back"):
        with pytest.warns(DataWarning, match="has a cased vocabulary, but lower-cases"):
            assert ids(tmp_path)[1] == 5
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        assert [ids(f"{tmp_path}{case}")[1] for case in (":uncased", ":cased")] == [5, 6]
        (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": true}')
        assert ids(tmp_path / "vocab.txt")[1] == 5
    with pytest.raises(SettingsError, match="cannot be chosen"):
        load_tokenizer(f"{ROBERTA}:uncased")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("merges.txt", b"t h\nth e\n", "not a BERT vocabulary"),
        ("vocab.txt", "[PAD]".encode("utf-16"), "not UTF-8"),
        ("tokenizer.json", b"{}", "give the folder"),
    ],
)
def test_other_files_are_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        load_tokenizer(tmp_path / name)


@pytest.fixture
def pieces(tmp_path, resolved):
    """A folder with nothing but a SentencePiece model."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT.lower(), "a when?"]),
        model_writer=model,
        hard_vocab_limit=False,
        control_symbols=["[CLS]", "[SEP]", "[MASK]", "<cls>", "<sep>", "<pad>"],
        minloglevel=2,
    )
    (tmp_path / "pieces").mkdir()
    (tmp_path / "pieces/spiece.model").write_bytes(model.getvalue())
    return tmp_path / "pieces"


def test_a_sentencepiece_folder_works_or_says_what_it_lacks(pieces, monkeypatch):
    with pytest.raises(DataError, match=r"put the model's config\.json"):
        load_tokenizer(pieces)
    (pieces / "config.json").write_text('{"model_type": "albert"}')
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "sentencepiece", None)
        with pytest.raises(MissingExtraError, match="pip install sentencepiece"):
            load_tokenizer(pieces)
    own = sentencepiece.SentencePieceProcessor(str(pieces / "spiece.model"))
    assert load_tokenizer(pieces).backend().encode("the ferry").ids[1:-1] == own.encode("the ferry")


@pytest.mark.parametrize(
    "config", [{"model_type": "albert", "type_vocab_size": 2}, {"model_type": "xlnet"}], ids=["albert", "xlnet"]
)
@pytest.mark.filterwarnings("ignore:.*tokens are unknown")
def test_albert_and_xlnet_keep_their_type_ids(config, pieces, tmp_path):
    (pieces / "config.json").write_text(json.dumps(config))
    theirs = AutoTokenizer.from_pretrained(pieces)
    theirs.save_pretrained(tmp_path / "no config")
    expected = theirs(TEXT, "When?", padding="max_length", max_length=64, return_token_type_ids=True)
    for tokenizer in (pieces, tmp_path / "no config", theirs):
        rows = [question(TEXT, "noon", "When?")]
        settings = {"max_length": 64, "stride": 8, "order": "context-first"}
        (batch,) = SquadDataModule(validation=rows, tokenizer=tokenizer, **settings).predict_stream()
        assert batch.arrays["token_type_ids"][0].tolist() == expected["token_type_ids"]


def test_a_copy_that_the_last_release_resolved_is_not_used(pieces, resolved):
    (pieces / "config.json").write_text('{"model_type": "albert", "type_vocab_size": 2}')
    stale = replace(load_tokenizer(pieces), takes_type_ids=False)
    resolved.rename(resolved.with_name("aside"))
    files = {path.name: record_of(path) for path in pieces.iterdir()}
    key = fingerprint_of([files, record_of(Path(find_spec("transformers").origin)), False])
    with staged(resolved / key[:32], "tokenizer") as stage:
        stage.write("tokenizer.json", [stale.backend_json])
        stage.publish({"name": stale.name, "tokenizer": stale._settings()})
    assert load_tokenizer(pieces).takes_type_ids


def test_a_left_padding_tokenizer_warns_of_question_first_even_from_the_cache():
    tokenizer, rows = replace(load_tokenizer(BERT), padding_side="left"), [question(TEXT, "noon")]
    for _ in ("built", "cached"):
        with pytest.warns(DataWarning, match='pads on the left.*order="context-first"'):
            SquadDataModule(validation=rows, tokenizer=tokenizer).predict_stream()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        SquadDataModule(validation=rows, tokenizer=tokenizer, order="context-first").predict_stream()


def test_the_first_use_of_a_tokenizer_does_not_ask_for_pytorch():
    script = "import bridge.tokenizers.definition, transformers"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TRANSFORMERS_")}
    assert (
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stderr == b""
    )
