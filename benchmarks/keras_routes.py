"""A SQuAD checkpoint in Keras on xquad.en.json by three routes: plain rows, length buckets and packed rows.

python -m benchmarks.keras_routes [--questions 60]
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import shared_folder
from squad_data import SquadDataModule
from squad_data.keras import SpanModel

CHECKPOINT = "distilbert/distilbert-base-cased-distilled-squad"
BATCH_SIZE = 8
BUCKETS = (144, 192, 256)


@dataclass(frozen=True)
class Route:
    scores: dict[str, float]
    answers: dict[str, str]
    rows: int
    seconds: float


def save_questions(path: Path, count: int | None) -> Path:
    """Evenly spaced, so that a few of them have the lengths of the whole."""
    articles = json.loads((shared_folder() / "data/xquad.en.json").read_bytes())["data"]
    paragraphs = [
        {"context": paragraph["context"], "qas": [entry]}
        for article in articles
        for paragraph in article["paragraphs"]
        for entry in paragraph["qas"]
    ]
    chosen = paragraphs[:: max(len(paragraphs) // count, 1)][:count] if count else paragraphs
    path.write_text(json.dumps({"data": [{"title": "XQuAD", "paragraphs": chosen}]}))
    return path


def by_predict(model: SpanModel, source: Path, buckets: tuple[int, ...] = ()) -> Route:
    batching = {"batch_size": BATCH_SIZE, "pack": model.packed, "buckets": buckets}
    dm = SquadDataModule(validation=source, tokenizer=CHECKPOINT, cache_dir=source.parent / "cache", **batching)
    inputs = dm.predict_dataset(buckets=True)
    model.predict_on_batch(next(iter(inputs)))
    started = time.perf_counter()
    logits = [model.predict_on_batch(batch) for batch in inputs]
    seconds = time.perf_counter() - started
    answers = {answer.id: answer.text for answer in dm.answers(logits)}
    return Route(dm.score(logits), answers, dm.predict_stream().rows, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, help="use only this many, for a quick try")
    options = parser.parse_args()
    reference = json.loads((shared_folder() / "reference/distilbert_xquad_en/predictions.json").read_bytes())
    model = SpanModel.from_checkpoint(CHECKPOINT)
    routes = {}
    with tempfile.TemporaryDirectory() as temporary:
        source = save_questions(Path(temporary) / "xquad.json", options.questions)
        for name, run in {
            "plain": lambda: by_predict(model, source),
            "buckets": lambda: by_predict(model, source, BUCKETS),
            "packed": lambda: by_predict(SpanModel(model.backbone, head=model.head, packed=True), source),
        }.items():
            routes[name] = route = run()
            agreeing = sum(reference[id] == text for id, text in route.answers.items())
            print(
                f"{name:8} EM {route.scores['exact']:.2f}  F1 {route.scores['f1']:.2f}  {route.rows:5,} rows "
                f"{route.seconds:7.1f} s  {agreeing:,} of {len(route.answers):,} answers as in PyTorch",
                flush=True,
            )
    plain, packed = routes["plain"], routes["packed"]
    print(f"Buckets: {plain.seconds / routes['buckets'].seconds:.2f} times as fast")
    print(
        f"Packing: {plain.rows / packed.rows:.2f} times fewer rows, {plain.seconds / packed.seconds:.2f} times as fast"
    )
    if any(route.answers != plain.answers for route in routes.values()):
        sys.exit("the routes give different answers")
    if not options.questions and max(abs(plain.scores["exact"] - 70.0), abs(plain.scores["f1"] - 81.5)) > 0.2:
        sys.exit("the scores are not EM 70.0 and F1 81.5")


if __name__ == "__main__":
    main()
