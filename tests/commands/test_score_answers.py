"""`score --gold`: two answers files compared, Hugging Face's list, and files in several languages."""

import json

import numpy as np
import pytest
from scipy.stats import bootstrap

from tests.helpers import question, squad_file


def saved(path, content):
    path.write_text(json.dumps(content))
    return path


@pytest.fixture
def gold(tmp_path):
    return squad_file(tmp_path / "gold.json", [question("The old mill.", "old mill", id=f"q{n}") for n in range(300)])


def test_two_answers_files_are_compared_by_id(cli, gold, tmp_path):
    f1 = {"old mill": 1, "mill": 2 / 3, "no": 0}
    draw = np.random.default_rng(0)
    new, old = (draw.choice(list(f1), 300, p=shares).tolist() for shares in ([0.7, 0.2, 0.1], [0.5, 0.2, 0.3]))
    ours = saved(tmp_path / "new.json", {f"q{n}": text for n, text in enumerate(new)})
    theirs = saved(tmp_path / "old.json", [{"id": f"q{n}", "prediction_text": old[n]} for n in reversed(range(300))])
    command = ["score", "--gold", gold, "--predictions", ours, "--reference", theirs]
    found = cli(*command, "--json").json["reference"]

    gains = np.array([100 * (f1[after] - f1[before]) for after, before in zip(new, old, strict=True)])
    assert (found["wins"], found["losses"], found["ties"]) == (sum(gains > 0), sum(gains < 0), sum(gains == 0))
    assert found["f1_difference"] == pytest.approx(gains.mean())
    assert found["exact_difference"] == pytest.approx((new.count("old mill") - old.count("old mill")) / 3)
    peer = bootstrap([gains], np.mean, method="percentile", random_state=0).confidence_interval
    assert found["f1_interval"] == pytest.approx(list(peer), abs=0.4)
    assert cli(*command, "--json").json["reference"] == found != cli(*command, "--json", "--seed", 1).json["reference"]

    shown = cli(*command, "--report", tmp_path / "changes.html")
    assert (shown.out.count(": better)"), shown.err) == (2, "")
    assert "wins and losses" in (tmp_path / "changes.html").read_text()
    cli(*command, "--report", tmp_path / "changes.jsonl")
    rows = list(map(json.loads, (tmp_path / "changes.jsonl").read_text().splitlines()))
    assert [(row["prediction"], row["reference"]) for row in rows] == list(zip(new, old, strict=True))


def test_one_changed_answer_may_be_chance(cli, gold, tmp_path):
    answers = {f"q{n}": "mill" for n in range(300)}
    files = saved(tmp_path / "new.json", answers | {"q7": "old mill"}), saved(tmp_path / "old.json", answers)
    shown = cli("score", "--gold", gold, "--predictions", files[0], "--reference", files[1]).out
    assert "better on 1, worse on 0, equal on 299" in shown
    assert shown.count("may be chance") == 2


@pytest.mark.parametrize("part", [("--limit", 5), ("--sample", 0.5)])
def test_a_limit_or_a_sample_is_no_cause_for_a_warning(cli, gold, tmp_path, part):
    answers = saved(tmp_path / "answers.json", {f"q{n}": "mill" for n in range(300)})
    assert cli("score", "--gold", gold, "--predictions", answers, *part).err == ""


def test_the_odds_in_hugging_faces_list_are_used(cli, tmp_path):
    gold = squad_file(tmp_path / "gold.json", [question("Tilden", "Tilden", id="a"), question("Nothing.", id="b")])
    entries = [("a", "Tilden", 0.1), ("b", "mill", 0.9)]
    listed = [dict(zip(("id", "prediction_text", "no_answer_probability"), entry, strict=True)) for entry in entries]
    command = ["score", "--gold", gold, "--json", "--predictions"]
    scores = cli(*command, saved(tmp_path / "list.json", listed)).json
    assert (scores["f1"], scores["best_f1"]) == (50, 100)
    assert cli(*command, tmp_path / "list.json", "--null-threshold", 0.5).json["f1"] == 100
    plain = saved(tmp_path / "plain.json", {"a": "Tilden", "b": ""})
    assert "does nothing" in cli(*command, plain, "--null-threshold", 0.5, status=2).err
    under_old_rules = cli(
        *command[:2],
        squad_file(tmp_path / "v1.json", [question("Tilden", "Tilden", id="a")]),
        "--predictions",
        saved(tmp_path / "one.json", listed[:1]),
        "--rules=1.1",
        "--null-threshold=0.5",
        status=2,
    )
    assert "the rules of 1.1 have no threshold" in under_old_rules.err


def test_each_file_gets_its_own_advice_on_language(cli, gold, tmp_path):
    chinese = squad_file(tmp_path / "zh.json", [question("北京市。", "北京", id="z")])
    answers = saved(tmp_path / "answers.json", {f"q{n}": "mill" for n in range(300)} | {"z": "北"})
    (warning,) = cli("score", "--gold", gold, "--gold", chinese, "--predictions", answers).err.splitlines()
    assert "zh.json" in warning
    assert "--language zh" in warning
