import ast
import hashlib
import inspect
import json
import random
import re
import runpy
import shutil
import sys
import warnings

import numpy as np
import pytest
import tensorflow as tf
from transformers import AutoTokenizer

from bridge import DataError, DataWarning, SettingsError
from squad_data import graphcore
from squad_data.graphcore import standalone
from tests.helpers import BERT, CHECKOUT, DISTILBERT, ROBERTA, question, squad_file
from tests.squad_data.sources.test_frameworks import no_download  # noqa: F401
from tests.tfds_folder import prepare_tfds_squad

pytestmark = pytest.mark.usefixtures("no_download")

TRAIN, VALIDATION = graphcore.convert_train_example_to_tf_features, graphcore.convert_validation_example_to_tf_features
CONTEXT = "The bridge stands in Lisbon, and it was built in 1966."


@pytest.fixture(scope="module")
def bert():
    return AutoTokenizer.from_pretrained(BERT)


def examples(rows):
    """A tf.data set in the shape that tfds gives."""
    columns = {name: [row[name] for row in rows] for name in ("id", "context", "question")}
    columns["answers"] = {
        name: tf.ragged.constant([[answer[name] for answer in row["answers"]] for row in rows], dtype, ragged_rank=1)
        for name, dtype in (("text", tf.string), ("answer_start", tf.int32))
    }
    return tf.data.Dataset.from_tensor_slices(columns).map(lambda example: example)


def xquad_rows(shared, language="en"):
    articles = json.loads((shared / f"data/xquad.{language}.json").read_bytes())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    return [entry | {"context": paragraph["context"]} for paragraph in paragraphs for entry in paragraph["qas"]]


def stacked(converted):
    return {name: np.stack([tensor.numpy() for tensor in rows]) for part in converted for name, rows in part.items()}


def described(columns):
    return {
        name: {
            "shape": list(array.shape),
            "dtype": "string" if name == "id" else array.dtype.name,
            "sha256": hashlib.sha256(b"\n".join(array) if name == "id" else array.tobytes()).hexdigest(),
        }
        for name, array in columns.items()
    }


def test_the_signatures_are_graphcores():
    def signature(name):
        parameters = inspect.signature(getattr(graphcore, name)).parameters.values()
        return ", ".join(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in parameters)

    assert {name: signature(name) for name in graphcore.__all__} == {
        "get_squad_data": "micro_batch_size, cache_dir, generated_dataset=False, max_seq_length=None",
        "get_correct_alignement": "context, answer, start_idx",
        "get_encodings_and_start_end_positions_from_example": (
            "example, tokenizer, max_seq_length, return_offsets_mapping=False"
        ),
        "convert_train_example_to_tf_features": "example, tokenizer, max_seq_length",
        "convert_validation_example_to_tf_features": "example, tokenizer, max_seq_length",
        "convert_to_features": "dataset, tokenizer, max_seq_length, convert_example_func",
        "get_prediction_dataset": "dataset, max_batches",
        "format_raw_data_for_metric": "dataset",
        "generated_squad_dataset": "",
    }


@pytest.mark.parametrize(
    ("length", "convert"),
    [(128, VALIDATION), (384, VALIDATION), (128, lambda *given: VALIDATION(*given))],
    ids=["128", "384", "128, one by one"],
)
def test_the_reference_is_reproduced(shared, bert, length, convert):
    expected = json.loads((shared / "reference/graphcore_xquad_en.json").read_bytes())[str(length)]
    with pytest.warns(DataWarning, match=f"left out {1190 - expected['id']['shape'][0]} of 1,190 questions"):
        converted = graphcore.convert_to_features(examples(xquad_rows(shared)), bert, length, convert)
    assert described(stacked(converted)) == expected


@pytest.mark.filterwarnings("ignore::bridge.DataWarning")
@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_all_at_once_equals_the_tokenizers_own_rows(name, monkeypatch):
    monkeypatch.setattr("squad_data.graphcore.rows._EXAMPLES_PER_BLOCK", 50)
    tokenizer, chance = AutoTokenizer.from_pretrained(name), random.Random(0)
    words = ["a", "a", "the", "Zürich", "unbelievably", "北京", "1,966.", "", "🙂", "\u200b", "[SEP]"]
    rows = []
    for number in range(120):
        context, asked = (" ".join(chance.choices(words, k=chance.randint(0, 12))) for _ in range(2))
        start = chance.randint(0, len(context))
        answer = context[start : start + chance.randint(0, 9)] or None
        rows += [question(context, answer, asked, str(number), start + chance.randint(0, 2))]
    dataset = examples(rows)
    forms = dataset, list(dataset)
    for length, convert in ((15, VALIDATION), (16, TRAIN), (80, VALIDATION)):
        at_once, one_by_one = (graphcore.convert_to_features(data, tokenizer, length, convert) for data in forms)
        assert 30 < len(at_once[1]["start_positions"]) < len(rows)
        assert [set(part) for part in at_once] == [set(part) for part in one_by_one]
        np.testing.assert_equal(stacked(at_once), stacked(one_by_one))


def test_a_tokenizer_that_pads_left_is_obeyed():
    tokenizer = AutoTokenizer.from_pretrained(BERT, padding_side="left")
    rows = stacked(graphcore.convert_to_features(examples([question(CONTEXT, "Lisbon")]), tokenizer, 32, TRAIN))
    assert rows["attention_mask"][0, 0] == 0
    assert tokenizer.decode(rows["input_ids"][0, rows["start_positions"][0]]) == "lisbon"


def test_alignment_tries_three_places():
    assert [graphcore.get_correct_alignement("an oak tree", "oak", np.int32(at)) for at in (3, 4, 5)] == [(3, 6)] * 3
    for context, answer, start in (("an oak tree", "oak", 2), ("an oak tree", "oak", 6), ("an oak", "a", -1)):
        with pytest.raises(ValueError, match=r"is not at character|has no offset"):
            graphcore.get_correct_alignement(context, answer, start)


def test_one_example_is_encoded_context_first(bert):
    (example,) = examples([question(CONTEXT, "1966", "When?", "q7")])
    encodings, start, end = graphcore.get_encodings_and_start_end_positions_from_example(example, bert, None)
    assert len(encodings["input_ids"]) == 512
    assert (start, end) == ([12], [12])
    assert encodings.tokens()[12:18] == ["1966", ".", "[SEP]", "when", "?", "[SEP]"]
    assert TRAIN(example, bert, 32)[1] == {"start_positions": [12], "end_positions": [12]}
    inputs, labels = VALIDATION(example, bert, 32)
    assert CONTEXT[slice(*inputs["offset_mapping"][12])] == "1966"
    assert labels["id"] == "q7"
    assert graphcore.get_encodings_and_start_end_positions_from_example(example, bert, 12) == (None, None, None)
    assert TRAIN(example, bert, 12) == (None, {"start_positions": None, "end_positions": None})


@pytest.mark.parametrize("form", [lambda data: data, list], ids=["at once", "one by one"])
def test_odd_examples(bert, form):
    def convert(rows, length=32):
        return graphcore.convert_to_features(form(examples(rows)), bert, length, TRAIN)

    blank_first = question(CONTEXT, "Lisbon")
    blank_first["answers"].insert(0, {"text": "", "answer_start": -1})
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        rows = stacked(convert([question(CONTEXT), blank_first]))
        assert stacked(convert([question("")]))["end_positions"].tolist() == [[0]]
    assert rows["start_positions"].tolist() == rows["end_positions"].tolist() == [[0], [5]]
    with pytest.warns(DataWarning, match="1 of 1 question:"):
        assert convert([question(CONTEXT, "1966")], 12) == ({}, {})
    with pytest.raises(DataError, match="question 'q9': the answer 'Lisbon' is not at character 3"):
        convert([question(CONTEXT, "Lisbon", id="q9", start=3)])
    with pytest.raises(SettingsError, match="max_seq_length"):
        convert([question(CONTEXT)], 3)


def test_references_for_the_metric():
    references = graphcore.format_raw_data_for_metric(
        examples([question(CONTEXT, "Lisbon", id="é"), question(CONTEXT)])
    )
    assert json.loads(json.dumps(references)) == [
        {"id": "é", "answers": {"answer_start": [21], "text": ["Lisbon"]}},
        {"id": "q", "answers": {"answer_start": [], "text": []}},
    ]


def test_generated_data(bert, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        train, evaluation, train_count, eval_count, raw = graphcore.get_squad_data(100, tmp_path, True, 32)
    assert train_count.numpy() == eval_count.numpy() == 12_000
    assert set(raw["train"].element_spec) == {"id", "title", "context", "question", "answers"}
    rows, label = tf.TensorSpec((100, 32), tf.int32), tf.TensorSpec((100, 1), tf.int32)
    inputs = dict.fromkeys(("input_ids", "token_type_ids", "attention_mask"), rows)
    assert train.element_spec == (inputs, {"start_positions": label, "end_positions": label})
    assert train.cardinality() == tf.data.INFINITE_CARDINALITY

    predicting = graphcore.get_prediction_dataset(evaluation, 3)
    assert (predicting.element_spec, len(predicting)) == (train.element_spec, 3)
    ids = np.concatenate([labels["id"] for _, labels in evaluation.as_numpy_iterator()])
    assert ids.tolist() == [str(number).encode() for number in range(12_000)]
    features = evaluation.take(1).unbatch().as_numpy_iterator()
    for example, (inputs, labels) in zip(raw["validation"].as_numpy_iterator(), features, strict=False):
        (start, _), (_, end) = (inputs["offset_mapping"][labels[f"{side}_positions"][0]] for side in ("start", "end"))
        assert example["context"].decode()[start:end] == example["answers"]["text"][0].decode()


def test_a_tokenizer_folder_under_graphcores_name_is_used(tmp_path, monkeypatch):
    cased = AutoTokenizer.from_pretrained(DISTILBERT)
    cased.save_pretrained(tmp_path / "bert-base-uncased")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("squad_data.graphcore.loader.GENERATED_EXAMPLES", 4)
    _, evaluation, _, _, raw = graphcore.get_squad_data(1, None, True, 40)
    (inputs, _), example = next(iter(evaluation)), next(iter(raw["validation"]))
    assert inputs["input_ids"][0].numpy().tolist() == TRAIN(example, cased, 40)[0]["input_ids"]


def test_a_prepared_tfds_folder(tmp_path):
    kept = [question(CONTEXT, "Lisbon", f"Where is number {number}?", f"kept{number}") for number in range(11)]
    cut = [question("Far. " * 30 + CONTEXT, "1966", id=f"cut{number}") for number in range(2)]
    files = squad_file(tmp_path / "train.json", kept[:7] + cut[:1]), squad_file(tmp_path / "dev.json", kept + cut)
    prepare_tfds_squad(tmp_path / "tfds", *files)
    with pytest.warns(DataWarning) as caught:
        train, evaluation, train_count, eval_count, raw = graphcore.get_squad_data(4, tmp_path / "tfds", False, 32)
    first, second = (str(warning.message) for warning in caught if warning.category is DataWarning)
    assert first.startswith("train: left out 1 of 8 questions: 1 whose answer is cut off")
    assert re.match("validation: left out 5 of 13 questions: 2 whose .*, and 3 left over", second)
    assert (train_count.numpy(), eval_count.numpy()) == (8, 13)

    in_order = [reference["id"] for reference in graphcore.format_raw_data_for_metric(raw["validation"])]
    evaluated = [labels["id"].decode() for _, labels in evaluation.unbatch().as_numpy_iterator()]
    assert evaluated == [id for id in in_order if id.startswith("kept")][:8]
    rows = [inputs["input_ids"].tobytes() for inputs, _ in train.take(7).unbatch().as_numpy_iterator()]
    epochs = [tuple(rows[start : start + 7]) for start in range(0, 28, 7)]
    assert all(len(set(epoch)) == 7 for epoch in epochs)
    assert len(set(epochs)) > 1
    with pytest.raises(DataError, match="raise max_seq_length"):
        graphcore.get_squad_data(4, tmp_path / "tfds", False, 6)


@pytest.fixture
def few_generated(monkeypatch):
    monkeypatch.setattr("squad_data.graphcore.loader.GENERATED_EXAMPLES", 8)


def test_the_written_loader_gives_what_ours_does(cli, tmp_path, few_generated, monkeypatch):
    monkeypatch.setattr("squad_data.sources.sharding.SHARD_QUESTIONS", 3)
    rows = [question(f"{CONTEXT} Café {number}.", "Lisbon", f" Where {number}?", f"é{number}") for number in range(7)]
    rows[2:2] = [question("Far. " * 30 + CONTEXT, "1966", id="cut"), question(CONTEXT, id="none")]
    rows[0]["answers"].append({"text": "in Lisbon", "answer_start": 18})
    data, out = squad_file(tmp_path / "data.json", rows), tmp_path / "out"
    written = cli("graphcore", data, data, "--out", out, "--max-length", 32)
    assert "validation: 8 rows of 32 tokens, from 9 questions" in written.out
    assert "train: left out 1 of 9 questions" in written.err
    cli("verify", out)

    raw = examples(rows).map(lambda example: example | {"title": "T"})
    monkeypatch.setattr("squad_data.graphcore.loader.load_tfds", lambda *_: {"train": raw, "validation": raw})
    copied = runpy.run_path(str(out / "load_squad_data.py"))["get_squad_data"]
    for generated in (False, True):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ours, theirs = (load(3, out, generated, 32) for load in (graphcore.get_squad_data, copied))
        expected = "0 with no row, and 2 left over" if generated else "1 with no row, and 2 left over"
        assert any(expected in str(warning.message) for warning in caught)
        for one, other in ((ours[1], theirs[1]), *((ours[4][split], theirs[4][split]) for split in standalone.SPLITS)):
            np.testing.assert_equal(list(one.as_numpy_iterator()), list(other.as_numpy_iterator()))
        assert [dataset.element_spec for dataset in ours[:2]] == [dataset.element_spec for dataset in theirs[:2]]
        assert [count.numpy() for count in ours[2:4]] == [count.numpy() for count in theirs[2:4]]
        epochs = (sorted(map(str, given[0].unbatch().take(8).as_numpy_iterator())) for given in (ours, theirs))
        assert next(epochs) == next(epochs)


@pytest.mark.filterwarnings("ignore:.*left out")
def test_the_command_counts_what_it_changes_or_leaves_out(cli, tmp_path, few_generated):
    unlabelled = {"id": "later", "context": CONTEXT, "question": "Who?"}
    rows = [question("\ud800 " + CONTEXT, "1966"), unlabelled, question(CONTEXT, "Lisbon")]
    data, out = tmp_path / "data.jsonl", tmp_path / "out"
    data.write_text("\n".join(map(json.dumps, rows)))
    written = cli("graphcore", data, data, "--out", out, "--max-length", 32, "--json")
    assert "1 with no label" in written.err
    assert written.json["validation"]["notes"]["repeated ids numbered"] == 1
    _, evaluation, _, _, raw = standalone.get_squad_data(2, out)
    ((inputs, labels),) = evaluation.as_numpy_iterator()
    assert labels["id"].tolist() == [b"q", b"q#2"]
    context = next(raw["validation"].as_numpy_iterator())["context"].decode()
    assert context[slice(*inputs["offset_mapping"][0, labels["start_positions"][0, 0]])] == "1966"

    again = ("graphcore", data, data, "--out", out, "--overwrite", "--max-length")
    assert "raise --max-length" in cli(*again, 6, status=1).err
    assert "use --max-length 512" in cli(*again, 513, status=2).err
    data.write_text(json.dumps(unlabelled))
    assert "no labelled question" in cli(*again, 32, status=1).err


def test_a_stored_folder_opens_and_a_wrong_or_damaged_one_is_refused(tmp_path):
    folder = shutil.copytree(CHECKOUT / "tests/stored/graphcore-v1", tmp_path / "stored")
    ((inputs, labels),) = standalone.get_squad_data(2, folder)[1].as_numpy_iterator()
    assert labels["id"].tolist() == [b"where", b"when"]
    assert inputs["input_ids"][[0, 1], labels["start_positions"][:, 0]].tolist() == [11929, 3547]
    with pytest.raises(ValueError, match="rows of 32 tokens, but max_seq_length is 384"):
        standalone.get_squad_data(2, folder, False, 384)
    with pytest.raises(ValueError, match="set dataset_dir"):
        standalone.get_squad_data(2, tmp_path)
    shutil.copy(folder / "train/start_positions.gz", folder / "train/input_ids.gz")
    with pytest.raises(ValueError, match="has changed"):
        standalone.get_squad_data(2, folder)


def test_the_standalone_module_is_python_38_and_imports_nothing_of_ours():
    nodes = list(ast.walk(ast.parse(inspect.getsource(standalone), feature_version=(3, 8))))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {"." * node.level + node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"numpy", "tensorflow"}
