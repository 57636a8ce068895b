"""`Answerer` beside the question-answering pipeline of transformers 5.2: DistilBERT on XQuAD's English questions.

python -m benchmarks.answering [--limit N]

Loading is left out of the times, and measured apart. Both sides get all the questions in one call, with answers of up
to 30 tokens. The pipeline runs in PyTorch's environment.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from benchmarks.harness import CHECKOUT, measure, shared_folder, torch_python
from squad_data import Answerer
from squad_data.evaluation.metrics import question_scores

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
SHORT = ("Where is the Louvre?", "The Louvre is a museum in Paris, on the right bank of the Seine.")


def timed(work: Callable[[], object]) -> dict:
    started, cpu_started = time.perf_counter(), time.process_time()
    results = work()
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    return {"results": results, "seconds": seconds, "cpu_seconds": cpu_seconds}


def short_question(answerer: Answerer) -> str:
    """Time one short question, in turns with the model alone on the same row."""
    model, batches = answerer.loaded_model, []
    recording = replace(model, forward=lambda rows: batches.append(rows) or model.forward(rows))
    answerer.loaded_model = recording
    answerer.answer(*SHORT)
    answerer.loaded_model = model
    turns = [(timed(lambda: answerer.answer(*SHORT)), timed(lambda: model.forward(batches[0]))) for _ in range(50)]
    whole, bare = (statistics.median(run["seconds"] for run in side) for side in zip(*turns, strict=True))
    return f"{1000 * whole:.1f} ms, {whole / bare:.2f} times the model's {1000 * bare:.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, help="take this many questions, evenly spread")
    limit, shared = parser.parse_args().limit, shared_folder()
    articles = json.loads((shared / "data/xquad.en.json").read_bytes())["data"]
    rows = [
        qa | {"context": one["context"]} for article in articles for one in article["paragraphs"] for qa in one["qas"]
    ]
    rows = rows[:: max(len(rows) // (limit or len(rows)), 1)][:limit]
    texts = {name: [row[name] for row in rows] for name in ("question", "context")}
    gold = [[answer["text"] for answer in row["answers"]] for row in rows]
    reference = json.loads((shared / "reference/distilbert_xquad_en/predictions.json").read_bytes())

    def f1_of(answers: list[str]) -> float:
        return 100 * question_scores(gold, answers, None, "2.0")[1].mean()

    command, calls = [torch_python(), CHECKOUT / "benchmarks/pipeline_peer.py", MODEL], [texts | {"max_answer_len": 30}]
    (peer,) = json.loads(subprocess.check_output(command, input=json.dumps(calls), text=True))
    expected = [reference[row["id"]] for row in rows]

    def report(name: str, run: dict, answers: list[str]) -> None:
        print(
            f"{name:<9} {run['seconds']:6.1f} s ({peer['seconds'] / run['seconds']:.2f} times as fast)"
            f"  CPU {run['cpu_seconds']:6.1f} s ({peer['cpu_seconds'] / run['cpu_seconds']:.2f})"
            f"  F1 {f1_of(answers):.2f} ({f1_of(answers) / f1_of(expected):.2%} of the recipe's in PyTorch)"
            f"  {sum(map(str.__ne__, answers, expected))} other answers"
        )

    print(f"{len(rows):,} questions")
    report("pipeline", peer, [result["answer"] for result in peer["results"]])
    for quantize in (None, "int8"):
        answerer = Answerer(MODEL, quantize=quantize)
        answerer.answer(*SHORT)
        run = timed(lambda answerer=answerer: answerer.answer(**texts))
        report(quantize or "float32", run, [answer.text for answer in run["results"]])
        print(f"  one short question: {short_question(answerer)}")
        start = f"import squad_data; squad_data.Answerer({MODEL!r}, quantize={quantize!r}).answer(*{SHORT!r})"
        print(f"  a new process, to its first answer: {measure([sys.executable, '-c', start], repeats=3)}")


if __name__ == "__main__":
    main()
