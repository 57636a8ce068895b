"""`predict`: every row comes back with its own columns and its own answer."""

import csv
import datetime
import json
import string

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.tokenizers.definition import load_tokenizer
from squad_data import Answerer
from squad_data.settings import ReadOptions
from squad_data.sources import open_source, sharding
from tests.helpers import BERT, question, squad_file
from tests.onnx_models import save_model, table
from tests.squad_data.checkpoints.support import changed_checkpoint
from tests.squad_data.inference.support import CONTEXTS, QUESTIONS, tiny, tiny_folder

NEW = ["prediction", "prediction_start", "prediction_end", "probability"]
NEW += ["prediction_evidence", "prediction_score", "null_odds", "best_span"]
WORDS = ["river", "stone", "apple", "seven", "north", "paper", "glass", "music", "green", "horse", "night", "water"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="module")
def answerer(model):
    return Answerer(model)


def save(path, table):
    """Save a list of lists. Only the formats that people type in get the rows that are not full."""
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in table:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(table)
    else:
        header, *rows = (row for row in table if len(row) > 1)
        records = [dict(zip(header, row, strict=True)) for row in rows]
        if path.suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(records), path, row_group_size=3)
        else:
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def load(path):
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_text().splitlines()))
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
    else:
        with open(path, newline="", encoding="utf-8-sig") as file:
            header, *rows = ([cell or None for cell in row] for row in csv.reader(file))
    return [dict(zip(header, row, strict=True)) for row in rows]


def assert_answered(row, answer, suffix=""):
    text, start, end, probability = (row[name + suffix] for name in NEW[:4])
    assert (text, int(start), int(end)) == (answer.text, answer.start, answer.end)
    assert float(probability) == pytest.approx(answer.probability, rel=1e-4)


FILES = st.tuples(
    st.sampled_from([".xlsx", ".csv", ".jsonl", ".parquet"]),
    st.lists(st.sampled_from(["id", "note", "Score", "prediction"]), unique=True),
    st.lists(st.sampled_from(["good", "good", "blank", "no question"]), max_size=6),
    st.booleans(),
)


@settings(max_examples=25)
@given(
    files=st.lists(FILES, min_size=1, max_size=3),
    ending=st.sampled_from([".xlsx", ".csv", ".jsonl"]),
    limit=st.none() | st.integers(1, 8),
    sample=st.sampled_from([None, None, 0.6]),
    shard_questions=st.sampled_from([2, 100]),
)
def test_each_row_keeps_its_place_its_cells_and_its_answer(
    cli, tmp_path_factory, model, answerer, files, ending, limit, sample, shard_questions
):
    folder, paths, good = tmp_path_factory.mktemp("rows"), [], []
    words = (first + second for first in string.ascii_lowercase for second in string.ascii_lowercase)
    for number, (kind, extras, rows, has_title) in enumerate(files):
        columns = [*extras[:1], "context", "question", *extras[1:]]
        table = [["Our questions"], []] * has_title + [columns]
        for state in ["good", *rows, "good"]:
            word = next(words)
            cells = {name: f"{name} of {word}" for name in extras} | {"id": ["same", "same", None][len(table) % 3]}
            cells |= {"question": None if state == "no question" else f"{word}?", "context": CONTEXTS[len(table) % 3]}
            table.append([] if state == "blank" else [cells[name] for name in columns])
            good += [{name: cells[name] for name in columns}] * (state == "good")
        paths.append(save(folder / f"{number}{kind}", table))
    options = [
        "--on-error",
        "skip",
        "--seed",
        1,
        *["--limit", limit] * bool(limit),
        *["--sample", sample] * bool(sample),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sharding, "SHARD_QUESTIONS", shard_questions)
        cli("predict", *paths, "--model", model, "--out", folder / f"out{ending}", *options)

    # The same options choose the same questions in any list of that length.
    chosen = open_source(good, ReadOptions(limit=limit, sample=sample, seed=1)).shards()
    asked = {text for shard in chosen for text in shard.questions}
    expected, found = [row for row in good if row["question"] in asked], load(folder / f"out{ending}")
    found = [row for row in found if row["question"]]  # test_answer_table.py looks at the skipped rows.
    own = list(dict.fromkeys(name for row in expected for name in row))
    suffix = "_2" * ("prediction" in own)
    assert list(found[0]) == [*own, *(name + suffix for name in NEW)]
    assert [[row[name] for name in own] for row in found] == [[row.get(name) for name in own] for row in expected]
    for row in found:
        assert_answered(row, answerer.answer(row["question"], row["context"]), suffix)


def test_a_workbooks_values_and_its_odd_columns_come_back(cli, tmp_path, model, answerer):
    noon = datetime.datetime(2024, 2, 29, 12, 30)
    header = [None, "Question", "Context", "Note", "Note", "When", "Share", "Done", None, None]
    rows = [
        [0, "Who?", "Ada.", "007", 7, noon, 1 / 3, True, None],
        [1, "Why?", "Because.", None, -2, None, 2.5, False, "x"],
    ]
    source = save(tmp_path / "in.xlsx", [header, *rows])
    cli("predict", source, "--model", model, "--out", tmp_path / "out.xlsx")
    found = load(tmp_path / "out.xlsx")
    assert list(found[0]) == ["column_1", *header[1:4], "Note_5", *header[5:8], "column_9", *NEW]
    assert [[(type(cell), cell) for cell in row.values()][: -len(NEW)] for row in found] == [
        [(type(cell), cell) for cell in row] for row in rows
    ]
    again = cli("predict", tmp_path / "out.xlsx", "--model", model, "--out", tmp_path / "again.csv")
    assert "has its own column 'prediction', so the new ones are prediction_2" in again.err
    for suffix in ("", "_2"):
        assert_answered(load(tmp_path / "again.csv")[1], answerer.answer("Why?", "Because."), suffix)
    assert [row["Note_5"] for row in load(tmp_path / "again.csv")] == ["7", "-2"]


def test_rows_that_are_one_question_each_get_its_answer(cli, tmp_path, model, answerer):
    def row(task, text, context, annotator):
        spans = json.dumps([{"start": 0, "end": 3, "text": context[:3], "labels": ["Answer"]}])
        return [task, text, context, spans, annotator, f"{task}{annotator}"]

    rows = [row(1, "Who?", "Ada did.", 1), row(1, "Who?", "Ada did.", 2), row(2, "Why?", "For fun.", 1)]
    source = save(tmp_path / "in.csv", [["id", "question", "text", "answer", "annotator", "annotation_id"], *rows])
    assert cli("predict", source, "--model", model, "--out", tmp_path / "out.jsonl", "--json").json["total"] == 2
    found = load(tmp_path / "out.jsonl")
    assert [list(row.values())[: -len(NEW)] for row in found] == [list(map(str, row)) for row in rows]
    for row in found:
        assert_answered(row, answerer.answer(row["question"], row["text"]))


def test_squad_json_is_scored_as_export_run_and_score_do(cli, tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Only the last shard shows that a question may have no answer.
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 2)
    rows = [question(context, context.split()[0], text) for text in QUESTIONS for context in CONTEXTS]
    source = squad_file(tmp_path / "dev.json", [*rows, question("Ada.", None, id="last")])
    cli("export", source, "--model", model, "--out", "inputs")
    cli("run", "inputs", "--model", model, "--out", "results")
    scores = cli("score", "inputs", "results", "--predictions", "expected.json", "--report", "a.xlsx", "--json").json
    found = cli("predict", source, "--model", model, "--out", "found.json", "--report", "b.xlsx", "--json").json
    answers = json.loads((tmp_path / "found.json").read_text())
    assert answers == json.loads((tmp_path / "expected.json").read_text())
    counts = {"questions": 10, "no_answer": list(answers.values()).count(""), "null_threshold": 0}
    counts |= {"windows": json.loads((tmp_path / "inputs/manifest.json").read_text())["rows"], "skipped_windows": 0}
    assert found == pytest.approx(scores | counts, abs=1e-4)
    for ours, theirs in zip(load(tmp_path / "b.xlsx"), load(tmp_path / "a.xlsx"), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    printed = cli("predict", source, "--model", model, "--out", "flat.jsonl", "--null-threshold=-1e9").out
    assert "no answer, at --null-threshold=-1000000000.0  10" in printed
    assert "  EM  " in printed
    always = cli("predict", source, "--model", model, "--null-threshold", "inf", "--json").json
    assert (always["null_threshold"], always["no_answer"]) == (None, 0)
    first = load(tmp_path / "flat.jsonl")[0]
    assert 0 < first.pop("probability") < 1
    best = Answerer(model).answer(rows[0]["question"], rows[0]["context"])
    assert (first.pop("best_span"), first.pop("prediction_score")) == (
        best.candidates[0].text,
        best.candidates[0].score,
    )
    assert (first.pop("null_odds"), best.candidates[0].text in first.pop("prediction_evidence")) == (
        best.null_odds,
        True,
    )
    assert first == {"title": "T", **rows[0], "prediction": "", "prediction_start": None, "prediction_end": None}


def test_rows_that_repeat_a_long_context_do_not_fill_a_shard(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", 10_000)
    source = open_source([{"question": "Who?", "context": "a" * 1000}] * 100)
    assert [len(shard) for shard in source.shards()] == [100]
    assert max(len(shard) for shard in source.shards_with_rows()) < 25


def test_text_that_the_model_cannot_read_whole_is_counted(cli, tmp_path, model):
    source = save(tmp_path / "in.csv", [["question", "context"], ["Who? " * 20, "東京は日本の首都です。"]])
    unknown, cut = cli("predict", source, "--model", model, "--out", tmp_path / "out.csv").err.splitlines()
    assert cut.startswith("warning: questions cut to") and cut.endswith(": 1")
    assert "of the tokens are unknown to letters" in unknown


def test_a_bad_model_gets_one_line_and_nothing_is_written(cli, tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = save(tmp_path / "in.csv", [["question", "context"], ["Who?", "Ada."]])
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:-2000])
    (tiny_folder(tmp_path / "cut") / "model.safetensors").write_bytes(b"\x10" * 20)
    (tmp_path / "empty").mkdir()
    changed_checkpoint(tmp_path / "t5", model_type="t5")
    causes = {
        "missing.onnx": "No such file",
        "missing.keras": "No such file",
        "./missing": "is not a folder",
        "my_model": "no such folder",
        "cut.onnx": "is damaged",
        "in.csv": "is not an ONNX model",
        "cut": "is damaged",
        "cut/model.safetensors": "give its folder, cut",
        "empty": "config.json",
        "t5": "'t5'",
    }
    for name, cause in causes.items():
        status = 2 if name == "t5" else 1
        (line,) = cli("predict", source, "--model", name, "--out", "out.csv", status=status).err.splitlines()
        assert name in line and cause in line
    assert not list(tmp_path.glob("*out.csv*"))


def test_mistakes_are_found_before_the_model_is_loaded(cli, tmp_path):
    source = save(tmp_path / "in.csv", [["question", "context"], ["Who?", "Ada."]])
    bad = save(tmp_path / "bad.csv", [["question", "context"], ["Who?", "Ada."], ["Why?", ""]])
    blank = save(
        tmp_path / "blank.csv", [["question", "context", "answer"], ["Who?", "Ada.", "Ada"], ["Why?", "B.", ""]]
    )
    for arguments, status, cause in [
        ([blank, "--rules", "1.1"], 1, "use --rules 2.0"),
        ([source], 2, "has no labels to score against; --out"),
        ([source, "--out", tmp_path / "out.xls"], 2, "must end in one of .xlsx"),
        ([source, "--out", source, "--overwrite"], 2, "is also an input"),
        ([tmp_path / "i*.csv", "--out", source, "--overwrite"], 2, "is also an input"),
        ([source, "--out", bad], 1, "exists; pass --overwrite"),
        ([bad, "--out", tmp_path / "out.csv"], 1, "line 3"),
    ]:
        assert cause in cli("predict", *arguments, "--model", "missing.onnx", status=status).err


def test_rows_with_no_id_warn_only_where_the_answers_are_saved_by_id(cli, tmp_path, model):
    arguments = ["predict", save(tmp_path / "a.csv", [["question", "context"], ["Who?", "Ada."]]), "--model", model]
    assert "no id" not in cli(*arguments, "--out", tmp_path / "b.csv", "--report", tmp_path / "b.html").err
    assert "no id" in cli(*arguments, "--out", tmp_path / "b.json").err


@pytest.fixture
def declining(tmp_path):
    """A model that scores each token alone, with a word that is weaker than "no answer" and one that is stronger."""
    logits = table()[:, 0] + table()[:, 1]
    backend = load_tokenizer(BERT).backend()
    words = sorted(WORDS, key=lambda word: logits[backend.token_to_id(word)])
    assert logits[backend.token_to_id(words[0])] < logits[101] < logits[backend.token_to_id(words[-1])]
    return ["--model", save_model(tmp_path / "model.onnx"), "--tokenizer", BERT], words[0], words[-1]


def test_labels_and_other_rows_never_change_an_answer(cli, tmp_path, declining):
    options, weak, strong = declining
    labelled = [question(weak, weak, id="a"), question(strong, strong, id="b")]
    unlabelled = [{name: row[name] for name in ("id", "context", "question")} for row in labelled]

    def answers(rows, *more):
        (tmp_path / "in.json").write_text(json.dumps(rows))
        cli("predict", tmp_path / "in.json", *options, "--out", tmp_path / "out.json", "--overwrite", *more)
        return list(json.loads((tmp_path / "out.json").read_text()).values())[:2]

    assert answers(labelled) == answers(unlabelled) == answers([*labelled, question("x", id="c")]) == ["", strong]
    assert answers(labelled, "--rules", "1.1") == answers(unlabelled, "--null-threshold", "inf") == [weak, strong]
    assert Answerer(options[1], tokenizer=BERT).answer("What?", weak).text == ""


def test_score_always_answers_only_labelled_data_and_says_so(cli, tmp_path, declining):
    options, weak, _ = declining
    for name, row in {"labelled": question(weak, weak), "bare": {"context": weak, "question": "What?"}}.items():
        (tmp_path / "in.json").write_text(json.dumps([row]))
        inputs, results, out = (tmp_path / f"{name}-{part}" for part in ("inputs", "results", "answers.json"))
        cli("export", tmp_path / "in.json", *options, "--out", inputs)
        cli("run", inputs, *options[:2], "--out", results)
        printed = cli("score", inputs, results, "--predictions", out, "--report", out.with_suffix(".html")).out
        assert ("as in SQuAD 1.1" in printed, weak in out.read_text()) == (name == "labelled",) * 2
        page = out.with_suffix(".html").read_text()
        assert ("<h1>Score report" in page, "model.onnx" in page) == (name == "labelled", True)


def test_a_sheet_with_few_labels_gets_the_option_that_decides_and_no_threshold(cli, tmp_path, model):
    source = save(
        tmp_path / "in.csv", [["question", "context", "answer"], ["Who?", "Ada", "Ada"], *[["Why?", "B.", ""]] * 5]
    )
    printed = cli("predict", source, "--model", model).out
    assert ("pass --blank-answer unlabelled" in printed, "best F1" in printed) == (True, False)
    assert cli("predict", source, "--model", model, "--blank-answer", "unlabelled", "--json").json["total"] == 1
    assert "best F1" in cli("predict", source, "--model", model, "--blank-answer", "unanswerable").out


def test_long_gold_answers_are_counted_and_no_output_replaces_the_model(cli, tmp_path, model):
    source = squad_file(tmp_path / "dev.json", [question("Ada wrote", "wrote")])
    assert "1 of 1; --max-answer-length 5" in cli("predict", source, "--model", model, "--max-answer-length", 4).err
    config = tiny_folder(tmp_path / "model") / "config.json"
    assert (
        "also an input"
        in cli("predict", source, "--model", config.parent, "--out", config, "--overwrite", status=2).err
    )
