"""`predict` beside the question-answering pipeline of transformers 5.2, for any model, on XQuAD's English questions.

python -m benchmarks.predict MODEL [--limit N]

Both are whole processes, and the model has been converted before. The pipeline's time without loading is given too.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.harness import CHECKOUT, SQUAD_DATA, measure, shared_folder, torch_python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--limit", type=int, default=200, help="take this many questions, evenly spread")
    options = parser.parse_args()
    articles = json.loads((shared_folder() / "data/xquad.en.json").read_bytes())["data"]
    paragraphs = [one for article in articles for one in article["paragraphs"]]
    rows = [{"question": qa["question"], "context": one["context"]} for one in paragraphs for qa in one["qas"]]
    rows = rows[:: max(len(rows) // options.limit, 1)][: options.limit]
    with tempfile.TemporaryDirectory() as folder:
        first, questions, calls = (Path(folder, name) for name in ("first.json", "questions.json", "calls.json"))
        first.write_text(json.dumps(rows[:1]))
        questions.write_text(json.dumps(rows))
        calls.write_text(json.dumps([{name: [row[name] for row in rows] for name in rows[0]}]))
        # A bare encoder or a classifier gets a span head here, without which the pipeline would fail.
        model = Path(folder, "model")
        measure([*SQUAD_DATA, "convert", options.model, "--format", "transformers", "--out", model])
        predict = [*SQUAD_DATA, "predict", "--model", model, "--out", Path(folder, "out.jsonl"), "--overwrite"]
        measure([*predict, first])
        ours = measure([*predict, questions])
        peer = [torch_python(), CHECKOUT / "benchmarks/pipeline_peer.py", model]
        theirs = measure(["sh", "-c", 'exec "$@" < "$0"', calls, *peer])
    (loaded,) = json.loads(theirs.output)
    print(f"{len(rows):,} questions")
    print(f"predict   {ours}  CPU {ours.cpu_seconds:.1f} s")
    print(f"pipeline  {theirs}  CPU {theirs.cpu_seconds:.1f} s")
    print(f"  once loaded: {loaded['seconds']:.2f} s, CPU {loaded['cpu_seconds']:.1f} s")


if __name__ == "__main__":
    main()
