"""`predict --questions` and `--max-windows`: the same questions of many long documents."""

import re
import zipfile
from types import SimpleNamespace

import pytest

from squad_data import Answerer, loaded_model
from squad_data.evaluation.span_edges import evidence
from squad_data.features import build
from squad_data.inference.answer_table import AnswerCells, ShardAnswer
from squad_data.inference.document_page import write_document_page
from squad_data.sources.documents import DocumentQuestions
from tests.commands.test_predict import NEW, assert_answered, load, save
from tests.helpers import BERT, question, squad_file
from tests.onnx_models import save_model

TEXTS = {
    "a2.txt": "The mill is\r\nin Ghent.\r\n",
    "a10.md": "# <b>Notes</b>\n\nAda paid =1+1.",
    "old/b.TXT": "Tea at noon.",
}
ASKED = ["Where, then?", "Who paid?"]


@pytest.fixture
def predict(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs/old").mkdir(parents=True)
    for name, text in TEXTS.items():
        (tmp_path / "docs" / name).write_bytes(text.encode())
    (tmp_path / "q.txt").write_text("\ufeff" + "\r\n\r\n".join(ASKED) + " \n", "utf-8")
    model = ["--model", save_model("model.onnx"), "--tokenizer", BERT, "--null-threshold", "inf", "--overwrite"]

    def run(*arguments, questions="q.txt", out="out.jsonl", status=0):
        outcome = cli("predict", *arguments, "--questions", questions, *model, "--out", out, status=status)
        outcome.rows = None if status else load(tmp_path / out)
        return outcome

    return run


def test_each_question_is_asked_of_each_document_which_is_tokenized_once(predict, tmp_path, monkeypatch):
    for name in ("scan.pdf", "draft.docx", "logo.png", ".hidden.txt"):
        (tmp_path / "docs" / name).write_bytes(b"%PDF-")
    tokenized, tokenize = [], build.tokenize
    monkeypatch.setattr(loaded_model, "_TOKENS_PER_PART", 1)
    monkeypatch.setattr(
        build, "tokenize", lambda _, texts, **more: tokenized.extend(texts) or tokenize(_, texts, **more)
    )
    outcome = predict("docs", "--report", "page.html", out="docs/out.jsonl")
    assert [tokenized.count(text) for text in TEXTS.values()] == [1, 1, 1]
    assert [line.split(",")[0] for line in outcome.err.splitlines()] == [
        "warning: left out 2 PDF or Word files",
        "warning: left out 1 file of another kind than .txt or .md",
    ]
    assert list(outcome.rows[0]) == ["document", "question", *NEW]
    assert [(row["document"], row["question"]) for row in outcome.rows] == [
        (f"docs/{n}", q) for n in TEXTS for q in ASKED
    ]
    answerer, page = Answerer("model.onnx", tokenizer=BERT), (tmp_path / "page.html").read_text()
    for row in outcome.rows:
        text = TEXTS[row["document"].removeprefix("docs/")]
        assert_answered(row, answerer.answer(row["question"], text, null_threshold=float("inf")))
    assert re.findall(r"<th[^>]*>(?:<bdi>)?([^<]+)", page) == ["Document", *ASKED, *(f"docs/{name}" for name in TEXTS)]
    assert (page.count("<mark>"), "<b>Notes" in page) == (6, False)


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".jsonl", ".parquet"])
def test_documents_and_questions_may_be_tables(predict, tmp_path, ending):
    expected = predict("docs").rows
    save(tmp_path / f"d{ending}", [["File name", "Text"], *([f"docs/{name}", text] for name, text in TEXTS.items())])
    save(tmp_path / f"q{ending}", [["Topic", "Question"], *(["any", text] for text in ASKED)])
    outcome = predict(f"d{ending}", questions=f"q{ending}")
    first = 2 * (ending == ".xlsx")  # A workbook has no CRLF.
    assert (outcome.rows[first:], outcome.err) == (expected[first:], "")


def test_a_file_of_questions_gives_each_of_its_contexts_once(predict, tmp_path):
    squad_file(tmp_path / "dev.json", [question(text, text[:3]) for text in ("Ada left.", "Bob came.", "Ada left.")])
    assert [row["document"] for row in predict("dev.json").rows[::2]] == ["T", "T#2"]


def test_what_cannot_be_read_gets_one_line(predict, tmp_path):
    (tmp_path / "pdfs").mkdir()
    for name, content in {"pdfs/a.pdf": b"%PDF-", "b.docx": b"PK", "latin.txt": b"caf\xe9", "empty.txt": b"\n"}.items():
        (tmp_path / name).write_bytes(content)
    save(tmp_path / "both.csv", [["Document", "Content"], ["Lease A", "Tea."]])
    causes = {"pdfs": "convert it to text", "b.docx": "convert it to text", "latin.txt": "--encoding cp1252"}
    for name, cause in (causes | {"both.csv": "--column context=NAME"}).items():
        (line,) = predict(name, status=1).err.splitlines()
        assert name in line and cause in line
    assert "holds no questions" in predict("docs", questions="empty.txt", status=1).err
    assert predict("both.csv", "--column", "context=Content").rows[0]["document"] == "Lease A"
    rows = (outcome := predict("empty.txt", "latin.txt", "--encoding", "cp1252")).rows
    assert "has no text, such as empty.txt:1, which get no answer: 2" in outcome.err
    assert [(row["document"], row["prediction"]) for row in rows[::2]] == [("empty.txt", ""), ("latin.txt", "café")]


def test_only_the_windows_that_best_match_the_question_are_read(predict, tmp_path):
    places = ["The bees are in the garden. ", "The ferry is in the harbour. ", "The kiln is in the shed. "]
    (tmp_path / "long.txt").write_text(text := "".join(place + "It is all the same. " * 30 for place in places))
    (tmp_path / "q.txt").write_text("Where is the ferry?\nWhere is the kiln?")
    outcome = predict("long.txt", "--max-windows", 1, "--max-length", 32, "--stride", 0, "--json")
    assert outcome.json["windows"] - outcome.json["skipped_windows"] == 2
    answerer, skipped = Answerer("model.onnx", tokenizer=BERT, max_length=32, stride=0), []
    for row, word in zip(outcome.rows, ("ferry", "kiln"), strict=True):
        assert abs(row["prediction_start"] - text.index(word)) < 100
        answer = answerer.answer(row["question"], text, max_windows=1, null_threshold=float("inf"))
        assert_answered(row, answer)
        skipped.append(answer.skipped_windows)
    assert sum(skipped) == outcome.json["skipped_windows"]
    assert answerer.answer("Where?", text, max_windows=1000) == answerer.answer("Where?", text)


def test_many_questions_of_one_context_go_through_the_model_in_small_parts(tmp_path, monkeypatch):
    sizes, spans = [], loaded_model.window_spans
    monkeypatch.setattr(loaded_model, "window_spans", lambda rows, *more: sizes.append(len(rows)) or spans(rows, *more))
    answerer, context = Answerer(save_model(tmp_path / "model.onnx"), tokenizer=BERT), "It is here. " * 2000
    answers = answerer.answer([f"Why {'so ' * number}?" for number in range(12)], context)
    assert max(sizes) < sum(sizes) / 2
    assert [answer.id for answer in answers] == list(map(str, range(12)))
    assert answers[-1].candidates == answerer.answer(f"Why {'so ' * 11}?", context).candidates


def test_a_zips_files_are_whole_documents_and_the_questions_file_is_none(predict, tmp_path):
    with zipfile.ZipFile(tmp_path / "docs.zip", "w") as archive:
        archive.writestr("lease.txt", "One.\nTwo.\nThree.")
    assert [row["document"] for row in predict("docs.zip").rows] == ["docs.zip/lease.txt"] * 2
    inside = (tmp_path / "q.txt").rename(tmp_path / "docs/q.txt")
    assert len(predict("docs", questions=inside).rows) == len(TEXTS) * len(ASKED)


def test_a_bad_row_of_documents_stops_the_run_or_comes_back_unanswered(predict, cli, tmp_path):
    save(tmp_path / "d.xlsx", [["Document", "Text"], ["A", "#N/A"], ["B", "Tea"]])
    assert "#N/A" in predict("d.xlsx", status=1).err
    assert [row["prediction"] for row in predict("d.xlsx", "--on-error", "skip").rows] == [None, None, "Tea", "Tea"]
    assert (
        "title=nope"
        in predict("d.xlsx", "--on-error", "skip", "--column", "title=nope", "--column", "context=Text", status=1).err
    )
    assert "pass --questions FILE" in cli("predict", "docs", "--model", "model.onnx", "--out", "a.csv", status=1).err


def test_the_page_marks_the_answer_itself_and_not_an_earlier_copy(tmp_path):
    text = "In 2015 the fee was 5 euros."
    around, at = evidence(text, 20, 21)
    answer = ShardAnswer(AnswerCells("5", 20, 21, 0.5, around, 1.0, -1.0, "5"), 20, at)
    source = SimpleNamespace(questions=["Fee?"], pair_of=DocumentQuestions.pair_of)
    write_document_page(tmp_path / "page.html", source, ["a:1"], [answer], "model")
    assert "In 2015 the fee was <mark>5</mark> euros." in (tmp_path / "page.html").read_text()


def test_a_table_of_questions_may_be_a_source_too_or_lie_beside_one(predict, tmp_path):
    both = save(tmp_path / "both.csv", [["question", "context"], ["Who?", "Ada left."], ["When?", "At noon."]])
    assert len(predict(both, questions=both).rows) == 4
    (tmp_path / "tables").mkdir()
    save(tmp_path / "tables/d.csv", [["id", "text"], ["A", "Tea."]])
    asked = save(tmp_path / "tables/q.csv", [["question", "topic"], ["What?", "any"]])
    assert [row["document"] for row in predict("tables", questions=asked).rows] == ["A"]
