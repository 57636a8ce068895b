"""Published checkpoints, against PyTorch's answers and against the pipeline of transformers 5.2."""

import json
import os
import subprocess

import openpyxl
import pytest

from squad_data import Answerer
from tests.helpers import CHECKOUT, DISTILBERT
from tests.squad_data.checkpoints.support import questions_in, roberta_reference

pytestmark = pytest.mark.slow

ROBERTA = "deepset/roberta-base-squad2"
CALLS = [
    {},
    {"top_k": 3, "handle_impossible_answer": True},
    {"top_k": 2, "max_answer_len": 3, "align_to_words": False},
    {"top_k": 2, "max_seq_len": 128, "doc_stride": 32},
]


def test_roberta_gives_the_answers_of_pytorch_from_a_workbook(shared, tmp_path, cli):
    reference = roberta_reference(shared)
    questions, book = questions_in(shared / "data/squad2_dev_half.json"), openpyxl.Workbook()
    book.active.append(["id", "question", "context", "answers"])
    for row in map(questions.get, reference["predictions"]):
        book.active.append([row["id"], row["question"], row["context"], json.dumps(row["answers"])])
    book.save(tmp_path / "questions.xlsx")
    scores = cli(
        "predict", tmp_path / "questions.xlsx", "--model", ROBERTA, "--out", tmp_path / "a.xlsx", "--json"
    ).json
    _, *rows = openpyxl.load_workbook(tmp_path / "a.xlsx").active.values
    assert {row[0]: row[4] or "" for row in rows} == reference["predictions"]
    assert (scores["exact"], scores["f1"]) == pytest.approx((reference["exact"], reference["f1"]))


@pytest.mark.skipif(not os.environ.get("TORCH_PYTHON"), reason="run by `make test-pytorch`")
@pytest.mark.parametrize("model", [DISTILBERT, ROBERTA])
def test_the_call_gives_the_results_of_the_pipeline(model, shared):
    rows = list(questions_in(shared / "data/squad2_dev_half.json").values())[::1100]
    texts = {name: [row[name].strip() for row in rows] for name in ("question", "context")}
    one, shared_context = {name: texts[name][0] for name in texts}, texts | {"context": texts["context"][0]}
    calls = [*(texts | options for options in CALLS), one, one | {"top_k": 2}, shared_context]
    calls.append({name: [text] for name, text in one.items()})
    peer = [os.environ["TORCH_PYTHON"], CHECKOUT / "benchmarks/peers/pipeline.py", model]
    expected = json.loads(subprocess.run(peer, input=json.dumps(calls), stdout=-1, text=True, check=True).stdout)

    def roughly(results):
        return list(map(roughly, results)) if isinstance(results, list) else pytest.approx(results, abs=1e-4)

    answerer = Answerer(model)
    for call, theirs in zip(calls, expected, strict=True):
        assert answerer(**call) == roughly(theirs["results"]), call.keys()
