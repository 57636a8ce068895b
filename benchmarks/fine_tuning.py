"""An epoch of `fine_tune` beside transformers' Trainer, on the same model and questions, with the F1 of each.

python -m benchmarks.fine_tuning [--questions 500] [--held-out 400] [--peers padded by-batch]
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import SQUAD_DATA, measure, shared_folder, torch_python

# MiniLM-L6 as a passage ranker. It already relates a question to a text, so a few hundred questions teach it spans.
CHECKPOINT = "cross-encoder/ms-marco-MiniLM-L6-v2"
LEARNING_RATE = 1e-4
PEERS = {"padded": "Trainer, padded to 384", "by-batch": "Trainer, padded by batch"}
# A model with a new span head scores about 10 by learning only what answers look like.
LEARNT_F1 = 30


def save_questions(folder: Path, train: int, held_out: int) -> None:
    """Take SQuAD's answerable questions, evenly spaced, and hold out those of every sixth paragraph."""
    articles = json.loads((shared_folder() / "data/squad2_dev_half.json").read_bytes())["data"]
    sides = {"train": [], "held-out": []}
    for number, paragraph in enumerate(paragraph for article in articles for paragraph in article["paragraphs"]):
        questions = [{"context": paragraph["context"], "qas": [qa]} for qa in paragraph["qas"] if qa["answers"]]
        sides["train" if number % 6 else "held-out"] += questions
    # `fine_tune` needs validation data. It gets one question, since `predict` scores all the models alike.
    for name, side, count in (("train", "train", train), ("held-out", "held-out", held_out), ("one", "held-out", 1)):
        if count > len(sides[side]):
            sys.exit(f"there are only {len(sides[side]):,} {side} questions")
        chosen = [sides[side][place] for place in np.linspace(0, len(sides[side]) - 1, count).astype(int)]
        (folder / f"{name}.json").write_text(json.dumps({"data": [{"paragraphs": chosen}]}))


def train_ours(folder: Path) -> None:
    """Run `fine_tune` with a clock on its `fit`, and print what the peer prints."""
    import keras

    from squad_data.keras import SpanModel, fine_tune

    times, fit = [], SpanModel.fit

    def timed_fit(model, batches, callbacks, **options):
        times.append(time.perf_counter())
        clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: times.append(time.perf_counter()))
        return fit(model, batches, callbacks=[*callbacks, clock], **options)

    SpanModel.fit = timed_fit
    data, options = (folder / "train.json", folder / "one.json"), {"epochs": 1, "learning_rate": LEARNING_RATE}
    run = fine_tune(*data, model=CHECKPOINT, out=folder / "ours", cache_dir=folder / "cache", **options)
    print(json.dumps({"times": times, "windows": run.counts["trained_windows"]}))


def trained(name: str, command: list[object], model: Path) -> dict:
    """Run one side's training, and score the model that it saved."""
    process, report = measure(command), model.with_suffix(".jsonl")
    found = json.loads(process.output.splitlines()[-1])
    measure([*SQUAD_DATA, "predict", model.with_name("held-out.json"), "--model", model, "--report", report])
    steps = np.diff(found["times"])
    f1 = 100 * np.array([json.loads(line)["f1"] for line in report.read_text().splitlines()])
    # The first step includes compiling, which a longer run pays only once.
    epoch, steady = steps.sum(), steps[1:].mean() * len(steps)
    print(
        f"{name:25} {found['windows']:,} windows in {len(steps):,} steps: {epoch:6.1f} s, or {steady:6.1f} s at the "
        f"later steps' pace  F1 {f1.mean():5.2f}  whole process {process}",
        flush=True,
    )
    return {"windows": found["windows"], "steps": len(steps), "epoch": epoch, "steady": steady, "f1": f1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=500, help="the questions to train on")
    parser.add_argument("--held-out", type=int, default=400, help="the questions to score")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--train-ours", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train_ours:
        train_ours(options.train_ours)
        return
    python = torch_python()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save_questions(folder, options.questions, options.held_out)
        command = [sys.executable, "-m", "benchmarks.fine_tuning", "--train-ours", folder]
        ours = trained("fine_tune, packed", command, folder / "ours")
        # Equal steps make the two recipes the same but for the rows' layout.
        batch_size = -(-ours["windows"] // ours["steps"])
        for padding in options.peers:
            settings = [folder / "train.json", CHECKPOINT, folder / padding, batch_size, LEARNING_RATE, padding]
            peer = trained(PEERS[padding], [python, "-m", "benchmarks.trainer_peer", *settings], folder / padding)
            gains = ours["f1"] - peer["f1"]
            print(
                f"  Ours is {peer['epoch'] / ours['epoch']:.2f} times as fast, or {peer['steady'] / ours['steady']:.2f}"
                f" once compiled. Its F1 differs by {gains.mean():+.1f} ± {2 * gains.std() / len(gains) ** 0.5:.1f}"
            )
            if peer["windows"] != ours["windows"]:
                sys.exit("the two sides trained on different windows")
    if peer["f1"].mean() < LEARNT_F1:
        print("Trainer's model has hardly learnt, so these F1 figures say nothing of packing; raise --questions.")


if __name__ == "__main__":
    main()
