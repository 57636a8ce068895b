"""`prepare`, `export` and `audit` beside the Hugging Face recipe, with a fetched tokenizer and a cold cache."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.corpus import CMRC, COVID, grown, paragraphs_of, save, squad_sized
from benchmarks.harness import SQUAD_DATA, Bench, Measurement, Row, measure, require

BERT, MULTILINGUAL = "google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased"
TOKENIZERS = {"BERT": BERT, "RoBERTa": "FacebookAI/roberta-base", "XLM-R": "FacebookAI/xlm-roberta-base"}
# This runs a command, and prints the processor time that it took after Dask was imported.
DRIVER = (
    "import sys, time, distributed; start = time.process_time(); from squad_data.commands import run;"
    "assert not run(sys.argv[1:]); print(time.process_time() - start)"
)


def preparing(bench: Bench) -> Iterator[Row]:
    def ours(command: str, data: Path, tokenizer: str = BERT) -> list[object]:
        out = ["--out", bench.scratch / "out"] if command == "export" else []
        # The recipe cuts no question, so neither may we if the rows are to agree.
        windows = ["--tokenizer", tokenizer, "--stride", 128, "--max-question-length", 200]
        return [*SQUAD_DATA, command, data, *windows, *out, "--cache-dir", bench.scratch, "--json"]

    def recipe(data: Path, tokenizer: str) -> Measurement:
        measure([*SQUAD_DATA, "prepare", "synthetic:count=1", "--tokenizer", tokenizer])
        return bench.cold([sys.executable, "-m", "benchmarks.peers.recipe", data, tokenizer, bench.scratch])

    def row(job: str, command: list[object], peer: Measurement) -> Row:
        run = bench.cold(command, repeats=5)
        require(run.json["rows"] == peer.json["rows"], f"{job}: the row counts differ")
        return Row(job, run.seconds, f"The recipe, {peer.memory}", peer.seconds, run.memory)

    description, data = squad_sized(bench)
    yield Row(description)
    for name, tokenizer in TOKENIZERS.items():
        peer = recipe(data, tokenizer)
        yield row(f"`prepare`, {name}", ours("prepare", data, tokenizer), peer)
        if tokenizer == BERT:
            yield Row("The same from a warm cache", measure(ours("prepare", data), repeats=5).seconds)
            yield row("`export`, BERT", ours("export", data), peer)
            yield Row("`audit`, BERT", bench.cold(ours("audit", data), repeats=3).seconds)

    description, data = squad_sized(bench, times=10)
    yield Row(description)
    for command in ("prepare", "export"):
        run = bench.cold(ours(command, data))
        yield Row(f"`{command}`, BERT", run.seconds, note=f"{run.memory}; the largest process {run.megabytes:.0f} MB")

    yield Row("Other kinds of text")
    for file, tokenizer, count in ((COVID, BERT, 1_300), (CMRC, MULTILINGUAL, 32_000)):
        title, paragraphs = paragraphs_of(bench, file)
        data = save(bench.folder / "other.json", grown(paragraphs, bench.scaled(count)))
        job = f"`prepare`, {bench.scaled(count):,} questions of {title}"
        yield row(job, ours("prepare", data, tokenizer), recipe(data, tokenizer))


def cluster_share(bench: Bench) -> Iterator[Row]:
    """The driver's share of all processor time bounds how far more workers can help."""
    import distributed

    description, data = squad_sized(bench, times=10)
    yield Row(f"Two Dask workers on this machine, {description}")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        # Dask sets this for its workers, here in our own environment. A user's driver has none, and it slows malloc.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        commands = {"`prepare`": ["prepare"], "`export` after that": ["export", "--out", bench.scratch]}
        for job, command in commands.items():
            before = sum(client.run(time.process_time).values())
            run = measure([sys.executable, "-c", DRIVER, *command, data, "--scheduler", cluster.scheduler_address])
            workers = sum(client.run(time.process_time).values()) - before
            bound = 1 + workers / float(run.output.split()[-1])
            yield Row(job, run.seconds, note=f"The driver limits a cluster to {bound:.0f} times one worker")
