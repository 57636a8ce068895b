import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from bridge.formats.tfrecord_writer import tfrecord_blocks
from tests.faults.launcher import SMALL_SHARDS
from tests.helpers import CHECKOUT, SMALL, question, squad_file, tree


@dataclass
class Job:
    """One of the four writing commands, on data that can be written in two versions."""

    name: str
    folder: Path

    @property
    def source(self):
        return self.folder.with_name("source.jsonl" if self.name == "pack" else "source")

    @property
    def arguments(self):
        cache, out = ["--cache-dir", self.folder / "cache"], ["--out", self.folder / "out", "--overwrite"]
        options = {
            "prepare": [*SMALL[:4], *cache],
            "export": [*SMALL, *cache, *out],
            "export-records": ["--batch-size", 4, *out],
            "pack": ["--seq-length", 64, *out],
        }
        return [self.name, *map(str, [self.source, *options[self.name]])]

    def write_source(self, version):
        if self.name == "pack":
            samples = [list(range(version, version + 2 + row % 50)) for row in range(300)]
            self.source.write_text("".join(json.dumps({"input_ids": ids, "labels": ids}) + "\n" for ids in samples))
        elif self.name == "export-records":
            self.source.write_bytes(b"".join(tfrecord_blocks({"x": np.arange(90 * 200).reshape(90, 200) + version})))
        else:
            squad_file(self.source, [question(f"It is {version} or {row}. " * 9, str(row)) for row in range(90)])

    def outputs(self):
        """Every folder that a reader would open, with its files."""
        folders = [*self.folder.glob("out"), *self.folder.glob("cache/features/[0-9a-f]*")]
        return {folder.name: tree(folder) for folder in folders}

    def leftovers(self):
        return list(self.folder.rglob("*.partial"))

    def start(self, signal="SIGKILL", moment=0, prefix=(), **options):
        launcher = [sys.executable, "-m", "tests.faults.launcher", str(self.folder), signal, str(moment)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*prefix, *launcher, *self.arguments], cwd=CHECKOUT, **pipes, **options)

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=120)
        return process.returncode, out, err


@pytest.fixture(params=["prepare", "export", "export-records", "pack"])
def job(request, tmp_path, monkeypatch):
    for path, value in SMALL_SHARDS.items():
        monkeypatch.setattr(path, value)
    (tmp_path / "work").mkdir()
    job = Job(request.param, tmp_path / "work")
    job.write_source(1)
    return job
