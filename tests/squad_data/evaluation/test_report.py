import csv
import html
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from bridge import SettingsError
from squad_data import SquadDataModule
from squad_data.batching.rows import LABELS
from squad_data.evaluation import ScoreOptions
from squad_data.evaluation.answers import Predictions
from squad_data.evaluation.report import ScoreReport
from tests.helpers import perfect_logits, question, squad_file
from tests.runners import run_device

MARKUP = "<script>alert(1)</script>"
CONTEXT = f"Ghent had a mill. The old mill of Ghent burnt. {MARKUP}"
ROWS = [
    question(CONTEXT, "old mill", "What burnt?", "right"),
    question(CONTEXT, "Ghent", f"=HYPERLINK(1) {MARKUP}", "half", start=34),
    question(CONTEXT, None, "Who?\ud800", "declined"),
    {"id": "blank", "context": CONTEXT, "question": "Why?"},
]

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")


def graded(extra_tokens, files=()):
    """A model that is right but for the second answer, which runs on."""
    rows = SquadDataModule(validation=ROWS, max_length=64, stride=8, blank_answer="unlabelled")._rows
    numbers = np.arange(len(rows))
    start, end = (labels.clip(0) for labels in rows.gather(numbers, LABELS).values())
    end[1] += extra_tokens
    decoded = Predictions.of(
        rows, [(numbers, perfect_logits(start, 64), perfect_logits(end, 64))], ScoreOptions()
    ).decoded
    return Predictions(replace(decoded, features=replace(rows.features, files=files)), ScoreOptions()).graded()


def test_a_row_for_each_question():
    report = ScoreReport(graded(1, [("a.json", 1), ("b.json", 3)]), graded(0))
    right, half, declined, blank = report.rows
    assert half.pop("probability") > 0.9
    assert half == {
        "id": "half",
        "question": ROWS[1]["question"],
        "gold": ["Ghent"],
        "prediction": "Ghent burnt",
        "exact": 0,
        "f1": pytest.approx(2 / 3),
        "file": "b.json",
        "reference": "Ghent",
        "reference_f1": 1,
    }
    assert (right["f1"], declined["f1"], declined["prediction"], blank["f1"]) == (1, 1, "", None)
    assert report.scores["f1"] == pytest.approx(100 * 8 / 9)
    assert {name: (scores["exact"], scores["total"]) for name, scores in report.scores_by_file.items()} == {
        "a.json": (100, 1),
        "b.json": (50, 2),
    }
    assert repr(report) == "<ScoreReport of 4 questions: EM 66.67, F1 88.89>"


def test_the_files_hold_the_same_rows_and_no_formula(tmp_path):
    report = ScoreReport(graded(1))
    report.save(tmp_path / "rows.jsonl")
    assert list(map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())) == report.rows
    report.save(tmp_path / "rows.CSV")
    with open(tmp_path / "rows.CSV", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["prediction"] for row in table] == [row["prediction"] for row in report.rows]
    assert (table[1]["question"], table[1]["gold"]) == (f"'{ROWS[1]['question']}", "Ghent")
    with pytest.raises(SettingsError, match=r"must end in one of \.xlsx"):
        report.save(tmp_path / "rows.pdf")


def test_the_page_marks_the_copy_that_was_meant_and_runs_nothing(tmp_path):
    report = ScoreReport(graded(1, [(MARKUP, 1), ("b.json", 3)]), graded(0))
    report.save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page
    assert page.count("mill of <mark>Ghent burnt</mark>") == page.count("mill of <mark>Ghent</mark>") == 2
    assert "<polyline" in page
    assert html.escape(page) in report._repr_html_()


def test_each_files_figures_come_from_the_module_and_from_its_export(cli, tmp_path):
    files = [squad_file(tmp_path / name, rows) for name, rows in {"a.json": ROWS[:1], "b.json": ROWS[1:3]}.items()]
    dm = SquadDataModule(validation=files, max_length=64, stride=8, batch_size=3)
    logits = [perfect_logits(labels, 64) for labels in dm._rows.gather(np.arange(3), LABELS).values()]
    assert [scores["total"] for scores in dm.report(*logits).scores_by_file.values()] == [1, 2]
    dm.export(tmp_path / "out")
    results = run_device(tmp_path / "out", tmp_path / "results", lambda *_: logits)
    by_file = cli("score", tmp_path / "out", results, "--json").json["files"]
    assert {name: (scores["f1"], scores["total"]) for name, scores in by_file.items()} == {
        "a.json": (100, 1),
        "b.json": (100, 2),
    }


def test_the_page_names_the_model_and_scores_the_surest_answers():
    grading = graded(1)
    scores = np.array([9.0, 2.345, 0.0, 5.0])
    page = ScoreReport(replace(grading, submission=replace(grading.submission, scores=scores)), model="<b>m")._page()
    assert "<bdi>&lt;b&gt;m</bdi>" in page
    assert re.findall(r"<td>(\d+%) \(\d\)</td><td>([\d.]+)</td><td>([\d.]+)", page) == [
        ("100%", "2.34", "50.00"),
        ("50%", "9.00", "100.00"),
    ]
