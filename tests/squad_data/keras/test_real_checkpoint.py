"""A slice of benchmarks/keras_routes.py: the real DistilBERT checkpoint by all three routes. Needs keras-hub."""

import json

import numpy as np
import pytest

from squad_data import SquadDataModule
from squad_data.keras import SpanModel
from tests.helpers import DISTILBERT
from tests.squad_data.keras.support import compiled, largest_difference, run_example, stacked

QUESTIONS = 4


def test_three_routes_agree_with_pytorch(shared, tmp_path, cli):
    # One question from each of the first articles, so that packed neighbours differ.
    articles = json.loads((shared / "data/xquad.en.json").read_bytes())["data"][:QUESTIONS]
    for article in articles:
        del article["paragraphs"][1:], article["paragraphs"][0]["qas"][1:]
    source = tmp_path / "slice.json"
    source.write_text(json.dumps({"data": articles}))
    ids = [article["paragraphs"][0]["qas"][0]["id"] for article in articles]
    reference = shared / "reference/distilbert_xquad_en"
    expected = {id: text for id, text in json.loads((reference / "predictions.json").read_bytes()).items() if id in ids}

    plain = compiled(SpanModel.from_checkpoint(DISTILBERT))
    packed = compiled(SpanModel(plain.backbone, head=plain.head, packed=True))
    routes, losses = [], []
    for model in (plain, packed):
        dm = SquadDataModule(validation=source, tokenizer=DISTILBERT, batch_size=1, pack=model.packed)
        logits = model.predict(dm.predict_dataset(), verbose=0)
        assert {answer.id: answer.text for answer in dm.answers(*logits)} == expected
        routes += [dm, logits]
        inputs, labels, _ = stacked(dm.validation_dataset())
        losses.append(float(model.compute_loss(inputs, labels, logits)))
    assert largest_difference(*routes) < 1e-3
    assert losses[1] == pytest.approx(losses[0], abs=1e-4)
    assert losses[0] > 0

    with np.load(reference / "logits.npz") as pytorch:
        rows = np.isin(pytorch["example_ids"], ids)
        for name, logits in zip(("start_logits", "end_logits"), routes[1], strict=True):
            np.testing.assert_allclose(logits[: rows.sum()], pytorch[name][rows], atol=1e-3)

    inputs, results, answers = tmp_path / "inputs", tmp_path / "results", tmp_path / "answers.json"
    cli("export", source, "--out", inputs, "--tokenizer", DISTILBERT, "--batch-size", 2)
    run_example("run_export", inputs, results, "--model", DISTILBERT)
    assert cli("score", inputs, results, "--predictions", answers, "--json").json == routes[0].score(*routes[1])
    assert json.loads(answers.read_bytes()) == expected
