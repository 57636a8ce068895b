"""Each writing command as a job that a test can start, stop and repeat."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from bridge.record_files.tfrecord import tfrecord_blocks
from squad_data.commands import run
from tests.helpers import BERT, CHECKOUT, SMALL, question, squad_file, tree
from tests.onnx_models import save_model

SHARDED = ["prepare", "export", "export --buckets", "export --model", "export-records", "pack", "predict"]
"""These keep their finished shards when they are interrupted."""
FILE_SETS = ["split", "score", "convert", "predict"]
"""These write loose files, which belong together."""
SLOW = ["export --buckets", "export --model", "graphcore", "score", "convert", "train"]
"""These share their way of writing with a job that CI runs."""
SCORE_FILES = {"--predictions": "a.json", "--null-odds": "odds.json", "--n-best-file": "n.json", "--report": "r.html"}


def jobs(names=(*SHARDED, "run", "graphcore", "train", *FILE_SETS[:-1])):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in names]


@dataclass
class Job:
    """One of the writing commands, on data that can be written in several versions."""

    name: str
    folder: Path

    @property
    def source(self):
        return self.folder.with_name({"pack": "source.jsonl", "convert": "source.keras"}.get(self.name, "source"))

    @property
    def model(self):
        return self.folder.with_name("model.onnx")

    @property
    def checkpoint(self):
        return self.folder.with_name("checkpoint")

    @property
    def results(self):
        return self.folder.with_name("results")

    @property
    def arguments(self):
        cache, out = ["--cache-dir", self.folder / "cache"], ["--out", self.folder / "out", "--overwrite"]
        score_files = [f"{flag}={self.folder / 'out' / name}" for flag, name in SCORE_FILES.items()]
        predict_files = ["--out", self.folder / "out/answers.xlsx", "--report", self.folder / "out/report.csv"]
        options = {
            "prepare": [*SMALL[:4], *cache],
            "export": [*SMALL, *cache, *out],
            "export --buckets": [*SMALL, *cache, *out, "--buckets", "48,64"],
            "export --model": [*SMALL, *cache, *out, "--model", self.model, "--tokenizer", BERT],
            "export-records": ["--batch-size", 4, *out],
            "pack": ["--seq-length", 64, *out],
            "run": ["--model", self.model, *out],
            "graphcore": [self.source, "--max-length", 128, *out],
            "train": ["--model", self.checkpoint, "--stride", 4, "--batch-size", 5, "--save-seconds", 0, *out],
            "split": ["--test", 0.2, *out],
            "score": [self.results, *score_files, "--overwrite"],
            "predict": ["--model", self.model, "--tokenizer", BERT, *predict_files, "--overwrite"],
            "convert": ["--out", self.folder / "out/model.onnx", "--overwrite"],
        }
        return [self.name.split()[0], *map(str, [self.source, *options[self.name]])]

    def write_source(self, version):
        rows = [question(f"It is {version} or {row}. " * (6 + row % 4), str(row), id=f"q{row}") for row in range(90)]
        if self.name in ("export --model", "run", "score", "predict"):
            save_model(self.model)
        if self.name == "pack":
            samples = [list(range(version, version + 2 + row % 50)) for row in range(300)]
            self.source.write_text("".join(json.dumps({"input_ids": ids, "labels": ids}) + "\n" for ids in samples))
        elif self.name == "export-records":
            self.source.write_bytes(b"".join(tfrecord_blocks({"x": np.arange(90 * 200).reshape(90, 200) + version})))
        elif self.name == "convert":
            from squad_data.keras import SpanModel
            from tests.squad_data.keras.support import STORED, letters

            family = ["bert", "distilbert", "roberta"][version - 1]
            SpanModel.from_checkpoint(STORED / "checkpoints" / family, tokenizer=letters()).save(self.source)
        elif self.name == "train":
            from squad_data import convert
            from tests.squad_data.checkpoints.support import STORED, letters

            saving = {"format": "transformers", "tokenizer": letters(), "overwrite": True}
            convert(STORED / "checkpoints/bert", self.checkpoint, **saving)
            # Two epochs of two steps, with a save after each step.
            contexts = [f"{'abcdefghijklmnopqrstu'[row]} is {'xyz'[(row + version) % 3]}." for row in range(21)]
            squad_file(self.source, [question(text, text[-2], "who?", text) for text in contexts])
        elif self.name in ("run", "score"):
            data = squad_file(self.folder.with_name("data.json"), rows)
            export = ["export", data, *SMALL[:4], "--batch-size", 16, "--tokenizer", BERT, "--out", self.source]
            for arguments in (export, ["run", self.source, "--out", self.results]):
                assert run([*map(str, arguments), "--model", str(self.model), "--overwrite"]) == 0
        else:
            squad_file(self.source, rows)

    def outputs(self):
        """Every folder that a reader would open, with its files."""
        folders = [*self.folder.glob("out"), *self.folder.glob("cache/features/[0-9a-f]*")]
        if self.name in FILE_SETS:
            return {folder.name: {path.name: path.read_bytes() for path in folder.glob("[!.]*")} for folder in folders}
        return {folder.name: tree(folder) for folder in folders}

    def leftovers(self):
        """What is hidden beside the outputs, and what a run left in its temporary folder."""
        # Keras unpacks a model there while it loads, and does not clear up after a fault.
        temporary = self.temporary.glob("tmp*/*.onnx*" if self.name == "convert" else "tmp*/*")
        return [*self.folder.rglob(".*"), *temporary]

    @property
    def temporary(self):
        return self.folder.with_name("temporary")

    def start(self, signal="SIGKILL", moment=0, prefix=(), env=os.environ, **options):
        self.temporary.mkdir(exist_ok=True)
        options["env"] = env | {"TMPDIR": str(self.temporary)}
        launcher = [sys.executable, "-m", "tests.faults.launcher", str(self.folder), signal, str(moment)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*prefix, *launcher, *self.arguments], cwd=CHECKOUT, **pipes, **options)

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=120)
        return process.returncode, out, err
