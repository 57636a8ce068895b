"""`predict` beside the question-answering pipeline of transformers 5.2, each with its own defaults.

Our time is that of the whole command, with the model converted already. The pipeline's leaves out its loading.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.corpus import COVID, XQUAD, Paragraph, paragraphs_of, save, spread
from benchmarks.harness import CHECKOUT, SQUAD_DATA, Bench, Row, measure, peer_python, timed
from squad_data import Answerer, convert
from squad_data.evaluation.metrics import question_scores

DISTILBERT, ROBERTA = "distilbert/distilbert-base-cased-distilled-squad", "deepset/roberta-base-squad2"
DEBERTA = "cross-encoder/nli-deberta-v3-xsmall"
SHORT = ("Where is the Louvre?", "The Louvre is a museum in Paris, on the right bank of the Seine.")
INT8 = "--quantize int8"


def short_contexts(bench: Bench) -> Iterator[Row]:
    title, paragraphs = paragraphs_of(bench, XQUAD)
    chosen = spread(paragraphs, bench.scaled(300))
    yield Row(f"DistilBERT, {len(chosen)} questions of {title}")
    yield from beside_the_pipeline(bench, DISTILBERT, chosen, ["", INT8])
    answerer = Answerer(DISTILBERT)
    yield Row("`answer`, one short question", statistics.median(timed(answerer.answer, *SHORT)[1] for _ in range(50)))
    start = f"import squad_data; squad_data.Answerer({DISTILBERT!r}).answer(*{SHORT!r})"
    yield Row("A new process, to that answer", measure([sys.executable, "-c", start], repeats=3).seconds)
    yield Row("DeBERTa-v3-xsmall with a random head, the same questions")
    folder = convert(DEBERTA, bench.folder / "deberta", format="transformers").path
    yield from beside_the_pipeline(bench, str(folder), chosen, [""], scored=False)


def long_documents(bench: Bench) -> Iterator[Row]:
    title, paragraphs = paragraphs_of(bench, COVID)
    papers = [paper for paper in paragraphs if 8_000 <= len(paper["context"]) <= 30_000]
    chosen = spread(papers, bench.scaled(40))
    yield Row(f"RoBERTa, {len(chosen)} questions on texts of 8,000 to 30,000 characters from {title}")
    yield from beside_the_pipeline(bench, ROBERTA, chosen, ["", INT8, f"{INT8} --max-windows 5"])


def beside_the_pipeline(
    bench: Bench, model: str, paragraphs: list[Paragraph], ways: list[str], scored: bool = True
) -> Iterator[Row]:
    data, peer, peer_seconds = save(bench.folder / "questions.json", paragraphs), "", None
    if python := peer_python("torch"):
        call = {"question": [one["qas"][0]["question"] for one in paragraphs]}
        call["context"] = [one["context"] for one in paragraphs]
        command = [python, CHECKOUT / "benchmarks/peers/pipeline.py", model]
        (run,) = json.loads(
            subprocess.run(command, input=json.dumps([call]), capture_output=True, text=True, check=True).stdout
        )
        gold = [[answer["text"] for answer in one["qas"][0]["answers"]] for one in paragraphs]
        f1 = 100 * question_scores(gold, [result["answer"] for result in run["results"]])[1].mean()
        peer, peer_seconds = f"The pipeline{f', F1 {f1:.1f}' * scored}", run["seconds"]
    out, first = ["--out", bench.folder / "answers.json", "--overwrite"], None
    for way in ways:
        Answerer(model, quantize="int8" if INT8 in way else None)
        ours = measure([*SQUAD_DATA, "predict", data, "--model", model, *way.split(), *out, "--json"])
        answers = json.loads((bench.folder / "answers.json").read_bytes())
        first = first or answers
        changed = f"{sum(answers[key] != first[key] for key in first)} answers changed, " * bool(way)
        note = f"F1 {ours.json['f1']:.1f}, " * scored + changed + ours.memory
        yield Row(f"`{f'predict {way}'.strip()}`", ours.seconds, peer, peer_seconds, note)
