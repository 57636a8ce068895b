"""Small inputs on which it is easy to decode a real model wrongly."""

import json
import math

import pytest

from squad_data import Answerer, SquadDataModule
from tests.helpers import DISTILBERT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bridge.DataWarning")]
ROBERTA = "deepset/roberta-base-squad2"


@pytest.fixture(scope="module")
def answers(shared):
    answerer = Answerer(ROBERTA)

    def of(name, how=answerer.answer, **options):
        rows = list(map(json.loads, (shared / f"cases/{name}.jsonl").read_text().splitlines()))
        return how([row["question"] for row in rows], [row["context"] for row in rows], **options)

    of.answerer = answerer
    return of


@pytest.fixture
def predicted(cli, shared, tmp_path):
    def rows(name, model=ROBERTA):
        cli("predict", shared / "cases" / name, "--model", model, "--out", tmp_path / "out.jsonl", "--overwrite")
        return list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    return rows


def test_the_model_declines_with_no_option_whatever_the_other_rows_are(predicted):
    assert [row["prediction"] for row in predicted("no_answer.csv")] == ["Ghent", "", ""]
    part = [row["prediction"] for row in predicted("part_a.jsonl")]
    assert part == [row["prediction"] for row in predicted("whole.jsonl")][: len(part)]


def test_spans_are_whole(answers):
    for texts in (
        [one.text for one in answers("cut_number")],
        [one["answer"] for one in answers("cut_number", answers.answerer)],
    ):
        assert [text.split()[0] for text in texts] == ["$2,000,000", "1249–1314"]
    assert answers("nfd", null_threshold=math.inf)[0].text == "e\u0301"
    assert answers("blank_span", null_threshold=math.inf)[0].text.strip()


def test_candidates_differ(answers):
    assert len({(span.start, span.end) for span in answers("repeat_crlf", n_best=5)[0].candidates}) == 5
    assert "within a month" in [span.text for span in answers("overlap", n_best=5, separate=True)[0].candidates]


def test_confidence_can_be_acted_on(answers, predicted):
    alone, inside = answers("null_probability", null_threshold=-math.inf)
    # The model is unsure of this paragraph, and sure only of the unrelated windows around it.
    assert max(alone.probability, inside.probability) < 0.5
    assert max(predicted("rank.jsonl", DISTILBERT), key=lambda row: row["prediction_score"])["id"] == "0"


def test_the_window_with_the_second_answer_is_labelled(shared):
    rows = SquadDataModule(shared / "cases/second_answer.jsonl").train_rows()
    assert sum(row["start_positions"] > 0 for row in rows) == 2
