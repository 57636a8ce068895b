"""DistilBERT over fixed-shape rows: from a data file to a score in ONNX Runtime, and the same rows in Keras."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.answering import DISTILBERT
from benchmarks.corpus import XQUAD, paragraphs_of, save, spread
from benchmarks.harness import SQUAD_DATA, Bench, Row, measure, require, timed
from squad_data import SquadDataModule, convert
from squad_data.keras import SpanModel

BATCH_SIZE = 8


def routes(bench: Bench) -> Iterator[Row]:
    title, paragraphs = paragraphs_of(bench, XQUAD)
    chosen = spread(paragraphs, bench.scaled(200))
    data = save(bench.folder / "questions.json", chosen)
    yield Row(f"DistilBERT in batches of {BATCH_SIZE}, {len(chosen)} questions of {title}")
    whole, running, scores = {}, {}, set()
    for route, options in {"plain": [], "`--buckets 4`": ["--buckets", 4], "packed": []}.items():
        model = convert(DISTILBERT, bench.folder / "model.onnx", pack=route == "packed", overwrite=True).path
        inputs, results = bench.scratch / "inputs", bench.scratch / "results"
        steps = [
            bench.cold(
                [*SQUAD_DATA, "export", data, "--model", model, "--batch-size", BATCH_SIZE, *options, "--out", inputs]
            ),
            measure([*SQUAD_DATA, "run", inputs, "--model", model, "--out", results, "--json"]),
            measure([*SQUAD_DATA, "score", inputs, results, "--json"]),
        ]
        whole[route], running[route] = sum(step.seconds for step in steps), steps[1].json["seconds"]
        scores.add(round(steps[2].json["f1"], 2))
        peer = ("", None) if route == "plain" else ("Plain rows", whole["plain"])
        yield Row(f"`export`, `run` and `score`, {route}", whole[route], *peer, f"F1 {steps[2].json['f1']:.2f}")
    for route in ("plain", "packed"):
        model = SpanModel.from_checkpoint(DISTILBERT, packed=route == "packed")
        dm = SquadDataModule(validation=data, tokenizer=DISTILBERT, batch_size=BATCH_SIZE, pack=model.packed)
        model.predict(dm.predict_dataset().take(1), verbose=0)
        logits, seconds = timed(model.predict, dm.predict_dataset(), None, 0)
        scores.add(round(dm.score(logits)["f1"], 2))
        yield Row(f"`SpanModel.predict`, {route}", seconds, "ONNX Runtime, the same rows", running[route])
    require(len(scores) == 1, "the routes give different scores")
