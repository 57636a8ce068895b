"""`Answerer`: its answers, the kinds of model that it takes, and its cache."""

import json
import math
import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

from bridge import DataError, DataWarning, SettingsError
from squad_data import Answerer, SquadDataModule
from squad_data.inference import model_cache
from squad_data.settings import FeatureSettings
from tests.helpers import BERT, CHECKOUT
from tests.onnx_models import numpy_logits, save_left_padded_model, save_model
from tests.squad_data.checkpoints.support import STORED, changed_checkpoint, letters
from tests.squad_data.inference.support import CONTEXTS, QUESTIONS, tiny, tiny_folder

pytestmark = pytest.mark.filterwarnings("error::bridge.DataWarning")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SQUAD_DATA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def module_for(preprocessing):
    rows = [{"id": str(n), "question": QUESTIONS[n], "context": CONTEXTS[n]} for n in range(3)]
    return SquadDataModule(validation=rows, tokenizer=preprocessing.tokenizer, **vars(preprocessing.settings))


def assert_same(found, expected):
    assert [(one.id, one.text, one.start, one.end) for one in found] == [
        (one.id, one.text, one.start, one.end) for one in expected
    ]
    assert [one.probability for one in found] == pytest.approx([one.probability for one in expected], abs=1e-5)
    assert [one.null_odds for one in found] == pytest.approx([one.null_odds for one in expected], abs=1e-4)


@pytest.mark.parametrize(
    "shape",
    [{}, {"pack": True}, {"batch_size": 4}, {"max_length": 30}, {"pack": True, "batch_size": 4, "max_length": 30}],
    ids=str,
)
def test_any_shape_of_our_file_answers_as_padded_rows_do(shape, tmp_path, cache):
    answerer = Answerer(tiny(tmp_path / "shaped.onnx", **shape))
    found = [answerer.answer(QUESTIONS, CONTEXTS, n_best=2, batch_size=size) for size in (None, 3)]
    assert not cache.exists()
    dm, session = module_for(answerer.preprocessing), onnxruntime.InferenceSession(tiny(tmp_path / "plain.onnx"))
    assert dm.account("validation").rows > 2 * len(QUESTIONS)
    for answers in found:
        assert_same(answers, dm.answers([session.run(None, batch.arrays) for batch in dm.predict_stream()]))
        assert [len(answer.candidates) for answer in answers] == [2, 2, 2]


@pytest.mark.parametrize(
    "form",
    [
        {"names": ("input_ids:0", "input_mask:0"), "order": (1, 0), "dtype": "int32"},
        {"outputs": ("end_logits", "start_logits"), "shape": (2, 256)},
        {"outputs": ("logits",)},
        {"outputs": ("logits",), "transposed": True},
        "left",
    ],
    ids=str,
)
def test_anyones_file_answers_with_a_tokenizer(form, tmp_path):
    path = tmp_path / "model.onnx"
    answerer = (
        Answerer(save_left_padded_model(path)) if form == "left" else Answerer(save_model(path, **form), tokenizer=BERT)
    )
    dm = module_for(answerer.preprocessing)
    rows = dm.predict_stream().arrays()
    expected = dm.answers(*numpy_logits(rows["input_ids"], rows["attention_mask"]))
    assert_same(answerer.answer(QUESTIONS, CONTEXTS, batch_size=3), expected)


def test_threads_share_one_and_odd_texts_are_answered(tmp_path):
    answerer = Answerer(tiny(tmp_path / "model.onnx"))
    contexts = [*CONTEXTS, "['a', 'b']", "a \ud83d b", "", " "] * 4
    expected = [answerer.answer("Who?", context) for context in contexts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda context: answerer.answer("Who?", context), contexts)) == expected
    for answer, context in zip(expected, contexts, strict=True):
        assert answer.text == (context[answer.start : answer.end] if context.strip() else "")
    assert answerer.answer([], []) == []


def test_a_text_that_the_tokenizer_cannot_read_warns_but_an_emoji_does_not(tmp_path):
    answerer = Answerer(tiny(tmp_path / "model.onnx"))
    assert answerer.answer("Who?", "Ada 🎉").text
    for ask in (answerer.answer, answerer):
        with pytest.warns(DataWarning, match="of the tokens are unknown to letters"):
            ask("卢浮宫在哪里", "卢浮宫是巴黎的一座博物馆")


def test_the_models_threshold_holds_unless_one_is_given(tmp_path):
    folder = tiny_folder(tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["squad_data"]["null_threshold"] = -1e9
    (folder / "config.json").write_text(json.dumps(config))
    answerer = Answerer(folder)
    assert answerer.answer("Who?", "Ada.").text == ""
    assert answerer.answer("Who?", "Ada.", null_threshold=math.inf).text != ""


def test_the_pipelines_call(tmp_path):
    answerer = Answerer(tiny(tmp_path / "model.onnx"))
    one = answerer(question="Who?", context=CONTEXTS[0])
    assert list(one) == ["score", "start", "end", "answer"]
    assert one["answer"] == CONTEXTS[0][one["start"] : one["end"]]
    pair = {"question": "Who?", "context": CONTEXTS[0]}
    assert one == answerer(pair) == answerer([pair]) == answerer(question=["Who?"], context=CONTEXTS[0])
    lists = answerer(question=QUESTIONS, context=CONTEXTS, top_k=50, handle_impossible_answer=True)
    for results in lists:
        assert sorted(results, key=lambda result: -result["score"]) == results
        assert len({result["answer"].lower() for result in results}) == len(results)
    assert {result["answer"] for result in lists[1]} == {"", "Because", ".", "Because."}
    best = answerer.answer("Why not?", "B.", null_threshold=math.inf)
    exact = answerer(question="Why not?", context="B.", align_to_words=False, max_answer_len=30)
    assert exact == {
        "score": pytest.approx(best.probability),
        "start": best.start,
        "end": best.end,
        "answer": best.text,
    }
    assert answerer(pair, topk=3, truncation=True, padding="max_length") == answerer(pair, top_k=3)
    shorter = Answerer(tmp_path / "model.onnx", max_length=20, stride=2)
    assert answerer(pair, max_seq_len=20, doc_stride=2) == shorter(pair) != one
    assert answerer(pair, max_seq_len=30, top_k=9) == answerer(pair, max_seq_len=30, doc_stride=15, top_k=9)
    assert answerer("Who?", "Ada \ud800 left")["answer"] in "Ada \ud800 left"
    with pytest.raises(DataError, match="give question= and context="):
        answerer("Who?")


def test_a_folder_is_converted_once_and_again_after_training(tmp_path, cli, monkeypatch):
    folder, conversions, convert = tiny_folder(tmp_path / "model"), [], model_cache.convert
    monkeypatch.setattr(model_cache, "convert", lambda *given, **more: conversions.append(convert(*given, **more)))
    before = Answerer(folder).answer(QUESTIONS, CONTEXTS)
    (folder / "notes.md").write_text("This is no part of the model.")
    assert (Answerer(folder).answer(QUESTIONS, CONTEXTS), len(conversions)) == (before, 1)
    (folder / "manifest.json").unlink()
    # Neither the file's size nor its time shows this change.
    weights, status = folder / "model.safetensors", (folder / "model.safetensors").stat()
    tensors = load_file(weights)
    save_file(tensors | {"qa_outputs.weight": -tensors["qa_outputs.weight"]}, weights, {"format": "pt"})
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert weights.stat().st_size == status.st_size
    assert (Answerer(folder).answer(QUESTIONS, CONTEXTS) != before, len(conversions)) == (True, 2)
    in_use = Answerer(folder, quantize="int8")
    listed = [entry["content"] for entry in cli("cache", "list", "--cache-dir", tmp_path / "cache", "--json").json]
    assert sorted(listed) == [f"model {folder}", f"model {folder}, int8"]
    cleared = cli("cache", "clear", "--cache-dir", tmp_path / "cache", "--json")
    assert ([entry["content"] for entry in cleared.json], "is using" in cleared.err) == ([f"model {folder}"], True)
    assert in_use.answer("Who?", "Ada.").text


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Make a folder the newest commit of team/model, in the hub client's own cache."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--team--model"
    (repository / "refs").mkdir(parents=True)

    def commit(folder, name):
        shutil.copytree(folder, repository / "snapshots" / name)
        (repository / "refs/main").write_text(name)

    return commit


def test_a_hub_name_is_converted_again_for_a_new_commit(publish):
    answers = []
    for commit, family in (("a" * 40, "roberta"), ("b" * 40, "distilbert")):
        publish(STORED / "checkpoints" / family, commit)
        answers.append(Answerer("team/model", tokenizer=letters()).answer("Who?", CONTEXTS[0]))
    assert answers[0] != answers[1]
    assert Answerer(f"team/model@{'a' * 40}", tokenizer=letters()).answer("Who?", CONTEXTS[0]) == answers[0]


def test_a_damaged_entry_is_rebuilt_and_a_failed_conversion_leaves_none(tmp_path, cache, monkeypatch):
    folder, convert = tiny_folder(tmp_path / "model"), model_cache.convert

    def convert_while_training(*given, **more):
        convert(*given, **more)
        with open(folder / "config.json", "a") as config:
            config.write(" ")

    with monkeypatch.context() as patch, pytest.raises(DataError, match="changed while it was being converted"):
        patch.setattr(model_cache, "convert", convert_while_training)
        Answerer(folder)
    assert os.listdir(cache / "models") == []
    expected = Answerer(folder).answer(QUESTIONS, CONTEXTS)
    (file,) = cache.glob("models/*/model.onnx")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.warns(DataWarning, match="the cache is damaged"):
        assert Answerer(folder).answer(QUESTIONS, CONTEXTS) == expected


def test_a_warm_start_imports_no_framework(tmp_path):
    folder = tiny_folder(tmp_path / "model")
    expected = Answerer(folder).answer("Who?", "Ada did.").text
    program = (
        "import sys, squad_data; print(squad_data.Answerer(sys.argv[1]).answer('Who?', 'Ada did.').text);"
        "print({'transformers', 'tensorflow', 'keras', 'torch', 'onnx'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, folder], cwd=CHECKOUT, text=True)
    assert printed.splitlines() == [expected, "set()"]


def test_an_untrained_head_warns_once_at_every_start(tmp_path):
    folder = changed_checkpoint(
        tmp_path / "base", tensors=lambda tensors: {name: one for name, one in tensors.items() if "qa_" not in name}
    )
    for _ in ("cold", "warm"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            Answerer(folder, tokenizer=letters())
        assert [str(one.message).partition(",")[0] for one in caught] == [f"the span head of {folder} is untrained"]


def test_what_cannot_be_done_with_an_onnx_file_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="does not carry its tokenizer"):
        Answerer(save_model(tmp_path / "theirs.onnx"))
    with pytest.raises(SettingsError, match="needs the checkpoint"):
        Answerer(tiny(tmp_path / "ours.onnx"), quantize="int8")
    with pytest.raises(SettingsError, match="cannot serve"):
        Answerer(tmp_path / "ours.onnx", provider="abacus")
    with pytest.raises(DataError, match="takes pixels, attention_mask"):
        Answerer(save_model(tmp_path / "other.onnx", names=("pixels", "attention_mask")), tokenizer=BERT)


def test_a_typed_stride_is_kept_or_refused_and_a_cut_is_reported_as_it_was_made(tmp_path):
    model = save_model(tmp_path / "model.onnx")
    assert Answerer(model, tokenizer=BERT, max_length=128).preprocessing.settings.stride == 30
    with pytest.raises(SettingsError, match="a row of 144 tokens, `stride=128` leaves too little"):
        Answerer(model, tokenizer=BERT, max_length=144, stride=128)
    answerer = Answerer(model, tokenizer=BERT, max_length=177, stride=128)
    assert answerer.preprocessing.settings == FeatureSettings(177, 128, 30, line_breaks="space")
    with pytest.warns(DataWarning, match="cut to 30 tokens"):
        answerer.answer("why " * 50, "word " * 300)


def test_a_checkpoint_is_bound_only_to_an_order_that_it_states(tmp_path):
    silent, chosen = STORED / "checkpoints/bert", {"tokenizer": letters(), "order": "context-first"}
    for model in (silent, tiny(tmp_path / "model.onnx"), tiny_folder(tmp_path / "folder")):
        assert Answerer(model, **chosen).preprocessing.settings.order == "context-first"
    stated = tiny(tmp_path / "stated.onnx", order="question-first")
    with pytest.raises(SettingsError, match='was made for `order="question-first"`'):
        Answerer(stated, **chosen)
