import html
import json
import os
import re
import shutil
import subprocess

import pytest

from bridge.tokenizers.definition import load_tokenizer
from squad_data.audit.survey import survey
from squad_data.settings import FeatureSettings
from squad_data.sources import Source, open_source, sharding
from tests.helpers import BERT, question, squad_file, tree

MARKUP = "<script>document.title='ran'</script>\x1b[2J"
ROWS = [
    question("The ferry leaves the north pier at dawn.", "north pier", "Where does it leave from?", "ferry", 18),
    question("تقع المكتبة القديمة في وسط المدينة قرب النهر.", "وسط المدينة", "أين تقع المكتبة؟", "library", 20),
    question("The ferry leaves the north pier at dawn.", "Dawn", "When does it leave?", "ferry", 35),
    question("Bees keep the hive warm.", "in winter", "When?", "bees", 3),
    question("Bees keep the hive warm.", None, "Why?", "why"),
]


@pytest.fixture
def data(tmp_path):
    return squad_file(tmp_path / "data.json", ROWS)


def questions_in(path):
    articles = json.loads(path.read_text())["data"]
    return [(part["context"], row) for article in articles for part in article["paragraphs"] for row in part["qas"]]


def test_counts_threshold_and_shared_contexts(cli, data, tmp_path):
    other = squad_file(tmp_path / "other.json", [question("bees  keep the hive warm.", "hive")])
    report = cli("audit", data, "--json", "--against", other, "--fail-above", 0.5, status=1).json
    assert {name: one["count"] for name, one in report["answers"].items()} == {"unplaced": 1, "case": 1, "drifted": 2}
    failed = {name: one["examples"] for name, one in report["checks"].items() if one["count"]}
    assert failed == {"unplaced": ["bees"], "repeated_ids": ["ferry"], "shared_contexts": ["bees"]}
    assert report["reachable"] == {"exact": 80, "f1": 80}
    assert [one["max_length"] for one in report["lengths"]] == [128, 256, 384, 512]
    account = cli("audit", data, "--fail-above", 0.8).out.partition("All answers")[0]
    assert "answers unplaced (evaluated, but not trained on)  1" in account
    assert cli("prepare", data).out.startswith(account)


def test_token_checks(cli, tmp_path):
    rows = [question("one two " * 30, "one two " * 20, id="long"), question("a party", "art", "why " * 9, id="part")]
    small = "--max-length", 32, "--stride", 4, "--max-question-length", 8
    report = cli("audit", squad_file(tmp_path / "data.json", rows), "--json", *small).json
    failed = {name: one["examples"] for name, one in report["checks"].items() if one["count"]}
    assert failed == {
        "questions_cut": ["part"],
        "in_no_window": ["long"],
        "too_long": ["long"],
        "off_token_boundaries": ["part"],
    }
    assert report["reachable"] == pytest.approx({"exact": 0, "f1": 100 * 27 / 67})


def test_fix(cli, data, tmp_path):
    assert cli("audit", data, "--fix", tmp_path / "fixed.json", "--json").json["fixed"]["left_out"] == ["bees"]
    rows = [row for _, row in questions_in(tmp_path / "fixed.json")]
    assert [row["id"] for row in rows] == ["ferry", "ferry#2", "library", "why"]
    assert rows[1]["answers"] == [{"text": "dawn", "answer_start": 35}]
    cli("audit", tmp_path / "fixed.json", "--alignment", "strict")
    assert "also an input" in cli("audit", data, "--fix", data, status=2).err


def test_a_sheet_with_no_offsets_is_faulty_only_for_its_guesses(cli, tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("context,question,answer\nA red fox.,What?,fox\nAn old oak.,What?,oak\n")
    cli("audit", sheet, "--fail-above", 0)
    sheet.write_text(sheet.read_text() + "Oak by oak by oak.,What?,oak\nA hive.,What?,wasp\n")
    for mode in "repair", "confident":
        assert cli("audit", sheet, "--json", "--alignment", mode).json["faulty_share"] == 0.5
    mixed = squad_file(tmp_path / "data.json", [question("A red fox.", "fox"), question("An oak.", "oak", start=-1)])
    cli("audit", mixed, "--fail-above", 0.4, status=1)


def test_confident_counts_guesses_and_neither_trains_on_them_nor_writes_them(cli, tmp_path):
    data = squad_file(tmp_path / "data.json", [question("ha ha", "ha", id="guess", start=-1), question("a fox", "fox")])
    for mode, labelled, left_out in ("repair", 2, []), ("confident", 1, ["guess"]):
        made = cli("prepare", data, "--alignment", mode, "--tfrecord", tmp_path / mode, "--json").json
        assert (made["tfrecord_rows"], made["guesses_left_out"], made["unplaced"]) == (labelled, len(left_out), 0)
        report = cli("audit", data, "--alignment", mode, "--fix", tmp_path / f"{mode}.json", "--json").json
        assert (report["fixed"]["left_out"], report["guesses_left_out"]) == (left_out, len(left_out))
    assert "guessed answers left out" in cli("prepare", data, "--alignment", "confident").out


def test_an_audit_and_training_share_one_cache_entry(cli, data, tmp_path, monkeypatch):
    cold = cli("audit", data, "--json", "--cache-dir", tmp_path / "audited", "--workers", 1).json
    cli("prepare", data, "--cache-dir", tmp_path / "prepared")
    assert tree(tmp_path / "audited") == tree(tmp_path / "prepared")
    monkeypatch.delattr(Source, "jobs")
    assert cli("audit", data, "--json", "--cache-dir", tmp_path / "prepared").json == cold


def test_an_audit_needs_no_cache_that_it_can_write(cli, data, monkeypatch):
    monkeypatch.setenv("SQUAD_DATA_CACHE", str(data / "below-a-file"))
    assert cli("audit", data, "--json").json["questions"] == len(ROWS)


def test_shards_change_nothing_in_a_report(cli, data, tmp_path, monkeypatch):
    whole = cli("audit", data, "--json", "--against", data).json
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 2)
    assert cli("audit", data, "--json", "--against", data).json == whole


def test_data_without_answers(cli, tmp_path):
    data = squad_file(tmp_path / "data.json", [{"id": "q", "context": "A hive.", "question": "What?"}])
    assert cli("audit", data, "--json", "--html", tmp_path / "page.html").json["reachable"] is None


def test_in_a_notebook_the_report_is_one_line_or_a_frame_that_holds_all_its_markup():
    rows = [*ROWS, question(f'a "></iframe>{MARKUP}', MARKUP, "\ud800?", start=0)]
    report = survey(open_source(rows), load_tokenizer(BERT), FeatureSettings(), max_answer_length=30)
    assert re.fullmatch(r"<Audit of .*: 6 questions, 4 repaired, 1 unplaced, best possible F1 83.33>", repr(report))
    frame = re.fullmatch(r'<iframe sandbox srcdoc="([^"<>]*)" style="[^"]*"></iframe>', report._repr_html_())
    page = html.unescape(frame[1]).encode().decode()
    assert "<style>" in page and "<mark>north pier</mark>" in page and "<script" not in page


def test_the_page_in_a_browser(cli, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    data = squad_file(tmp_path / "data.json", [*ROWS, question(f"a {MARKUP}", MARKUP, MARKUP, MARKUP, 0)])
    page = tmp_path / "page.html"
    assert "\x1b" not in cli("audit", data, "--html", page).out
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + (" no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else "")
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'user'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    assert "<script" not in dom
    assert "<mark>&lt;script&gt;" in dom
    assert '<p dir="rtl">تقع المكتبة القديمة في <mark>وسط المدينة</mark>' in dom
    assert dom.count("<svg") == 3


@pytest.mark.parametrize(
    ("name", "most_unplaced", "in_place"),
    [
        ("covidqa.json", 0, ("approximate", 8)),
        ("squad_it_test.json.gz", 1, ("case", 98)),
        ("arcd.json", 0, ("spacing", 6)),
        ("cmrc2018_dev.json", 3, None),
        ("squad_es_v2_dev.json", 0, None),
    ],
)
def test_public_files(cli, shared, tmp_path, name, most_unplaced, in_place):
    report = cli("audit", shared / "data" / name, "--json", "--fix", tmp_path / "fixed.json").json
    assert report["unplaced"] <= most_unplaced
    if in_place:
        assert report["answers"][in_place[0]]["count"] == in_place[1]
    for context, row in questions_in(tmp_path / "fixed.json"):
        assert all(context.startswith(answer["text"], answer["answer_start"]) for answer in row["answers"])
    cli("export", shared / "data" / name, "--out", tmp_path / "out")
    cli("verify", tmp_path / "out")
