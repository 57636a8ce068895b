import json
import os
import re
import shutil
from dataclasses import asdict

import numpy as np
import pytest

import bridge
import squad_data
from squad_data.evaluation import answer_files
from tests.helpers import DISTILBERT, SMALL, perfect_logits, question, squad_file
from tests.runners import EVERY_WAY, run_device

SOURCE = "synthetic:count=40,unanswerable=0.2"


def device(out, logits, shape=lambda start, end: [start, end], **how):
    """Runs a model that knows each row by its ids, so that a wrongly paired file gives wrong answers."""
    rows = {ids.tobytes(): row for row, ids in enumerate(bridge.read_export(out)["input_ids"])}

    def model(ids, *_):
        return shape(*(side[[rows[row.tobytes()] for row in ids]] for side in logits))

    return run_device(out, out.with_name("results"), model, **how)


def perfect_device(out, *shape, **how):
    export = bridge.read_export(out)
    length = export["input_ids"].shape[1]
    return device(
        out, [perfect_logits(export[f"{side}_positions"], length) for side in ("start", "end")], *shape, **how
    )


@pytest.fixture
def out(cli, tmp_path):
    cli("export", SOURCE, "--out", tmp_path / "out", *SMALL)
    return tmp_path / "out"


@pytest.mark.parametrize("layout", ["squad", "mindspore-bert", "modelzoo-bert", "squad --pack"])
@pytest.mark.parametrize(("runner", "suffix"), EVERY_WAY)
def test_every_runners_results_score_for_every_layout(cli, tmp_path, layout, runner, suffix):
    assert (
        cli("export", SOURCE, "--out", tmp_path / "out", *SMALL, "--layout", *layout.split(), "--json").json["batches"]
        > 10
    )
    shape = [lambda *both: [np.stack(both, axis=-1)]] * (layout == "mindspore-bert")
    results = perfect_device(tmp_path / "out", *shape, runner=runner, suffix=suffix)
    scores = cli("score", tmp_path / "out", results, "--json").json
    assert (scores["exact"], scores["total"]) == (100, 40)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (lambda start, end: [start.astype("f2"), end.astype("f2")], []),
        (lambda start, end: [np.stack([start, end], -1).astype("f2")], []),
        (lambda start, end: [np.stack([end, start], -1)], ["--outputs", "1,0"]),
        (lambda start, end: [start[:, :3], end, start], ["--outputs", "2,1"]),
        (lambda start, end: [start[:, :3], np.stack([start, end], -1)], ["--outputs", "1"]),
    ],
)
def test_outputs_of_any_width_and_order(cli, out, shape, options):
    assert cli("score", out, perfect_device(out, shape), *options, "--json").json["exact"] == 100


def test_a_moved_export_scores_without_source_cache_or_inputs(cli, tmp_path):
    cli("export", SOURCE, "--out", tmp_path / "out", *SMALL, "--cache-dir", tmp_path / "cache")
    results = perfect_device(tmp_path / "out")
    for folder in ("cache", "out/00_input_ids"):
        shutil.rmtree(tmp_path / folder)
    assert re.search(r"EM +100\.00", cli("score", (tmp_path / "out").rename(tmp_path / "moved"), results).out)
    (tmp_path / "moved/scoring/answer_text.npy").write_bytes(b"")
    assert "answer_text.npy is cut" in cli("score", tmp_path / "moved", results, status=1).err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is missing"),
        (bytes(1000), "has 1,000 bytes"),
        (bytes(512), "one was cut"),
        (np.full(256, np.nan, "f4").tobytes(), "holds NaN"),
        (np.full(256, np.inf, "f4").tobytes(), "holds infinity"),
    ],
)
def test_a_bad_result_is_an_error_that_names_the_file(cli, out, content, message):
    path = perfect_device(out) / "squad_bs4_10_1.bin"
    path.unlink() if content is None else path.write_bytes(content)
    error = cli("score", out, path.parent, "--predictions", out.with_name("answers.json"), status=1).err
    assert message in error
    assert path.name in error
    assert not out.with_name("answers.json").exists()


@pytest.mark.parametrize("widened", [False, True])
def test_a_lone_float32_output_is_not_taken_for_a_float16_pair(cli, out, widened):
    results = perfect_device(out, lambda start, _: [start.astype("f2").astype("f4") if widened else start])
    assert "its pair is missing" in cli("score", out, results, status=1).err


def test_three_outputs_need_the_option(cli, out):
    assert "--outputs" in cli("score", out, perfect_device(out, lambda *both: [*both, both[0]]), status=2).err


def test_the_written_files_score_the_same_again_even_with_repeated_ids(cli, tmp_path):
    rows = [question("Paris is big.", "Paris"), question("Oslo is cold.", "Oslo"), question("It rains.", id="q#2")]
    data = squad_file(tmp_path / "data.json", rows)
    cli("export", data, "--out", tmp_path / "out", *SMALL)
    files = ["--predictions", tmp_path / "answers.json", "--null-odds", tmp_path / "odds.json", "--json"]
    first = cli(
        "score",
        tmp_path / "out",
        perfect_device(tmp_path / "out"),
        *files,
        "--n-best",
        3,
        "--n-best-file",
        tmp_path / "n.json",
    )
    assert json.loads((tmp_path / "answers.json").read_text()) == {"q": "Paris", "q#3": "Oslo", "q#2": ""}
    assert "numbers 1 repeated id," in first.err
    assert [len(spans) for spans in json.loads((tmp_path / "n.json").read_text()).values()] == [3, 3, 3]
    assert cli("score", "--gold", data, *files).json == first.json


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"other": ""}', "no entry for 1 of 1"),
        ('{"q": null}', "must be text"),
        ("[]", "one JSON object"),
        ("{", "not valid"),
    ],
)
def test_a_bad_answers_file_is_an_error(cli, tmp_path, content, message):
    (tmp_path / "answers.json").write_text(content)
    data = squad_file(tmp_path / "data.json", [question("Paris is big.", "Paris")])
    assert message in cli("score", "--gold", data, "--predictions", tmp_path / "answers.json", status=1).err


def test_data_without_answers_gets_predictions(cli, tmp_path):
    (tmp_path / "test.json").write_text(json.dumps([{"id": 7, "context": "Paris", "question": "Where?"}]))
    cli("export", tmp_path / "test.json", "--out", tmp_path / "out", *SMALL)
    results = device(tmp_path / "out", np.zeros((2, 1, 64), "f4"))
    assert cli("score", tmp_path / "out", results, "--predictions", tmp_path / "answers.json", "--json").json == {
        "total": 1
    }
    assert json.loads((tmp_path / "answers.json").read_text()) == {"7": "Paris"}


def test_the_reference_rows_and_scores_of_distilbert_on_xquad(cli, shared, tmp_path):
    reference = np.load(shared / "reference/distilbert_xquad_en/logits.npz")
    cli("export", shared / "data/xquad.en.json", "--out", tmp_path / "out", "--tokenizer", DISTILBERT)
    for name in ("input_ids", "attention_mask"):
        np.testing.assert_array_equal(bridge.read_export(tmp_path / "out")[name], reference[name])
    results = device(tmp_path / "out", [reference["start_logits"], reference["end_logits"]])
    scores = cli("score", tmp_path / "out", results, "--json").json
    assert (scores["exact"], scores["f1"]) == pytest.approx((70.00, 81.48), abs=0.1)


def test_the_official_squad2_scores(cli, shared):
    folder = shared / "reference/squad2_scoring"
    files = ["--predictions", folder / "predictions.json", "--null-odds", folder / "null_odds.json"]
    scores = cli("score", "--gold", shared / "data/squad2_dev_half.json", *files, "--json").json
    expected = json.loads((folder / "expected.json").read_text())
    assert list(scores) == list(expected)
    assert scores == pytest.approx(expected, abs=1e-9, rel=0)


def test_no_file_is_replaced_unasked(cli, out):
    results, mine = perfect_device(out), out.with_name("mine.json")
    mine.write_text("mine")
    for command in (["score", out, results, "--predictions"], ["synth", "--out"], ["audit", SOURCE, "--html"]):
        assert "--overwrite" in cli(*command, mine, status=1).err
    for files in (["--predictions", out / "manifest.json"], ["--predictions", mine, "--null-odds", mine]):
        cli("score", out, results, *files, "--overwrite", status=2)
    assert mine.read_text() == "mine"
    cli("score", out, results, "--predictions", mine, "--overwrite")
    assert len(json.loads(mine.read_text())) == 40


def test_the_printed_best_threshold_gives_the_printed_score(cli, out):
    results = perfect_device(out)
    threshold = cli("score", out, results, "--null-threshold", 50).out.split()[-1]
    assert len(threshold.partition("=")[2]) <= 5
    assert cli("score", out, results, threshold, "--json").json["f1"] == 100


def test_stale_or_blank_results_get_a_warning(cli, out):
    results = perfect_device(out, lambda start, end: [start * 0, end * 0])
    assert "older" not in (error := cli("score", out, results).err)
    assert "same start logit everywhere" in error
    os.utime(results / "squad_bs4_0_0.bin", (0, 0))
    assert "1 of" in cli("score", out, results).err


@pytest.mark.parametrize(
    "arguments",
    [
        "--gold a --predictions b --outputs 0,1",
        "a b --split test",
        "a b --n-best 3",
    ],
)
def test_an_option_that_would_do_nothing_is_refused(cli, arguments):
    assert "does nothing" in cli("score", *arguments.split(), status=2).err


def test_the_report_of_a_device_run(cli, out):
    results, report = perfect_device(out), out.with_name("report.jsonl")
    assert str(report) in cli("score", out, results, "--reference", results, "--report", report).out
    rows = list(map(json.loads, report.read_text().splitlines()))
    assert len(rows) == 40
    assert all(row["f1"] == 1 and row["probability"] > 0.9 and row["reference"] == row["prediction"] for row in rows)
    assert "--overwrite" in cli("score", out, results, "--report", report, status=1).err
    assert ".csv, .jsonl, .html" in cli("score", out, results, "--report", "report.pdf", status=2).err


def test_the_n_best_file_holds_what_python_gives(cli, out):
    results, path = perfect_device(out), out.with_name("n-best.json")
    cli("score", out, results, "--n-best-file", path, "--n-best", 3)
    answers = squad_data.score_export(out, results, n_best=3).predictions.answers()
    assert json.loads(path.read_text()) == {one.id: list(map(asdict, one.candidates)) for one in answers}


@pytest.fixture
def two_files(tmp_path):
    first = squad_file(tmp_path / "a.json", [question("Built in May.", "May", id="1")])
    second = squad_file(tmp_path / "b.json", [question("By the sea.", "the sea", id=str(n)) for n in (2, 3)])
    return first, second


def score_answers(cli, files, answers, *more, status=0):
    (path := files[0].with_name("answers.txt")).write_text(json.dumps(answers))
    return cli("score", *(f"--gold={file}" for file in files), "--predictions", path, *more, status=status)


def test_hugging_faces_list_with_each_files_figures_and_a_page(cli, two_files, tmp_path):
    answers = [{"id": n, "prediction_text": text} for n, text in enumerate(["May", "sea", "By"], 1)]
    scores = score_answers(cli, two_files, answers, "--json", "--report", tmp_path / "page.html").json
    assert [(own["exact"], own["total"]) for own in scores["files"].values()] == [(100, 1), (50, 2)]
    assert "By <mark>the sea</mark>." in (tmp_path / "page.html").read_text()
    assert re.search(r"b\.json +EM 50\.00, F1 50\.00 on 2", score_answers(cli, two_files, answers).out)
    assert "its entry 1 is" in score_answers(cli, two_files, [answers[0], {"id": 2}], status=1).err


def test_the_rules_of_1_1_count_missing_predictions(cli, two_files):
    assert "--rules 1.1" in score_answers(cli, two_files, {"1": "May"}, status=1).err
    outcome = score_answers(cli, two_files, {"1": "May"}, "--rules", "1.1", "--json")
    assert (outcome.json["exact"], outcome.json["missing"]) == (pytest.approx(100 / 3), 2)
    assert "no entry for 2 of 3" in outcome.err
    squad_file(two_files[0], [question("Built in May.", id="1")])
    assert "1 unanswerable question" in score_answers(cli, two_files, {"1": ""}, "--rules", "1.1", status=1).err


def test_predictions_that_say_unanswerable_get_a_hint(cli, two_files):
    hint = score_answers(cli, two_files, {"1": " Unanswerable.", "2": "unanswerable", "3": "sea"}).err
    assert 'say "unanswerable" and are scored as that word: 2' in hint


def test_an_answers_file_over_the_limit_is_refused_unread(cli, two_files, monkeypatch):
    monkeypatch.setattr(answer_files, "MAX_ANSWER_FILE_BYTES", 5)
    monkeypatch.setattr(answer_files, "open", None, raising=False)
    assert "limit of 5 bytes" in score_answers(cli, two_files, {"1": "May"}, status=1).err


def test_a_sample_cannot_be_matched_to_numbered_ids(cli, tmp_path):
    files = [squad_file(tmp_path / "a.json", [question("Built in May.", "May", id="1")] * 20)]
    outcome = score_answers(cli, files, {"1": "May", "1#2": "in"}, "--sample", 0.5, status=1)
    assert "score it without --sample" in outcome.err


def test_half_a_surrogate_pair_survives_in_the_answer_files(cli, tmp_path):
    data = squad_file(tmp_path / "data.json", [question("In old \ud800 Paris.", "old \ud800 Paris", id="\udc00")])
    cli("export", data, "--out", out := tmp_path / "out", *SMALL)
    cli("score", out, perfect_device(out), "--predictions", tmp_path / "a.json", "--n-best-file", tmp_path / "n.json")
    assert json.loads((tmp_path / "a.json").read_text()) == {"\udc00": "old \ud800 Paris"}
    assert json.loads((tmp_path / "n.json").read_text())["\udc00"][0]["text"] == "old \ud800 Paris"
