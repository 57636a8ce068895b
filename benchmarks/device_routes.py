"""DistilBERT on xquad.en.json through `export`, `run` and `score`, by four routes.

plain    the model as PyTorch exports it, at length 384
buckets  the same model at four lengths
int8     a copy from ONNX Runtime's quantizer at four lengths, scored against `buckets` as its reference
packed   the model as `convert --pack` writes it

python -m benchmarks.device_routes --work FOLDER [--routes plain,buckets] [--questions 20]

The work folder keeps the model files for the next run. PyTorch comes from `make .venv-torch/installed`.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import CHECKOUT, SQUAD_DATA, measure, shared_folder, torch_python
from bridge.models.runtimes import onnx_runtime

CHECKPOINT = "distilbert/distilbert-base-cased-distilled-squad"
ROUTES = ("plain", "buckets", "int8", "packed")
EXPECTED_SCORES = ("70.00", "81.48")
LEAST_SPEEDUPS = {"buckets": 1.7, "packed": 1.8}


@dataclass(frozen=True)
class Route:
    scores: dict[str, Any]
    answers: dict[str, str]
    tokens: int
    model_seconds: float
    whole_seconds: float
    """From the data file to the score: three whole processes, with an empty feature cache."""


def pytorch_model(work: Path) -> Path:
    path = work / "distilbert.onnx"
    if not path.exists():
        partial = work / "partial.onnx"
        subprocess.run([torch_python(), CHECKOUT / "examples/pytorch_to_onnx.py", CHECKPOINT, partial], check=True)
        partial.rename(path)
    return path


def int8_model(work: Path) -> Path:
    path = work / "distilbert-int8.onnx"
    if not path.exists():
        onnx_runtime()
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(pytorch_model(work), work / "partial.onnx")
        (work / "partial.onnx").rename(path)
    return path


def packed_model(work: Path) -> Path:
    path = work / "distilbert-packed.onnx"
    if not path.exists():
        print(f"convert --pack: {measure([*SQUAD_DATA, 'convert', CHECKPOINT, '--pack', '--out', path])}", flush=True)
    return path


def run_route(name: str, work: Path, scratch: Path, questions: int | None) -> Route:
    model = {"int8": int8_model, "packed": packed_model}.get(name, pytorch_model)(work)
    inputs, results, answers, cache = (scratch / f"{name}-{part}" for part in ("inputs", "results", "answers", "cache"))
    options: list[object] = ["--model", model, "--batch-size", 8, "--cache-dir", cache]
    options += [] if name == "packed" else ["--tokenizer", CHECKPOINT]
    options += ["--buckets", 4] if name in ("buckets", "int8") else []
    options += ["--sample", questions / 1190] if questions else []
    reference = ["--reference", scratch / "buckets-results"] if name == "int8" else []
    steps = [
        measure([*SQUAD_DATA, "export", shared_folder() / "data/xquad.en.json", "--out", inputs, *options]),
        measure([*SQUAD_DATA, "run", inputs, "--model", model, "--out", results, "--json"]),
        measure([*SQUAD_DATA, "score", inputs, results, *reference, "--predictions", answers, "--json"]),
    ]
    tokens = sum(path.stat().st_size for path in results.glob("*_0.bin")) // 4
    run, scores = (json.loads(step.output) for step in steps[1:])
    return Route(scores, json.loads(answers.read_bytes()), tokens, run["seconds"], sum(step.seconds for step in steps))


def report(name: str, route: Route, plain: Route | None) -> None:
    print(
        f"{name:8} EM {route.scores['exact']:.2f}  F1 {route.scores['f1']:.2f}  {route.tokens:7,} tokens  "
        f"model {route.model_seconds:6.1f} s  whole {route.whole_seconds:6.1f} s"
    )
    if plain and route is not plain:
        same = sum(plain.answers[key] == text for key, text in route.answers.items())
        print(
            f"{'':8} {plain.model_seconds / route.model_seconds:.2f} times as fast as plain in the model, "
            f"{plain.whole_seconds / route.whole_seconds:.2f} from data file to score; "
            f"{same:,} of {len(route.answers):,} answers the same"
        )
    if comparison := route.scores.get("reference"):
        outputs = comparison["outputs"]
        print(
            f"{'':8} against its reference: F1 retained {comparison['retained']:.2%}, "
            f"{len(comparison['changed_answers']):,} answers changed, "
            f"cosine {min(output['cosine'] for output in outputs):.4f}, "
            f"largest error {max(output['largest_error'] for output in outputs):.2f}"
        )
    sys.stdout.flush()


def misses(routes: dict[str, Route]) -> list[str]:
    found = [
        f"{name} does not score EM and F1 of {' and '.join(EXPECTED_SCORES)}"
        for name, route in routes.items()
        if name != "int8" and (f"{route.scores['exact']:.2f}", f"{route.scores['f1']:.2f}") != EXPECTED_SCORES
    ]
    for name, least in LEAST_SPEEDUPS.items():
        if {"plain", name} <= routes.keys() and routes["plain"].whole_seconds < least * routes[name].whole_seconds:
            found.append(f"{name} is less than {least} times as fast as plain, from data file to score")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models, kept for the next run")
    parser.add_argument("--routes", default=",".join(ROUTES), help="int8 brings buckets with it")
    parser.add_argument("--questions", type=int, help="use only about this many, for a quick try")
    options = parser.parse_args()
    wanted = set(options.routes.split(","))
    if unknown := wanted - set(ROUTES):
        parser.error(f"there is no route {unknown.pop()}")
    wanted |= {"buckets"} if "int8" in wanted else set()
    options.work.mkdir(parents=True, exist_ok=True)
    routes: dict[str, Route] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in filter(wanted.__contains__, ROUTES):
            routes[name] = run_route(name, options.work.resolve(), Path(scratch), options.questions)
            report(name, routes[name], routes.get("plain"))
    if not options.questions and (found := misses(routes)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
