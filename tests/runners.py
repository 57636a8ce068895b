"""Stand-ins for the three Ascend runners: each lists, pairs and names files as the real one does."""

import json
import os
import re
import stat

import numpy as np


def _natural(name):
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _by_position(folders, key):
    return zip(*([folder / name for name in sorted(os.listdir(folder), key=key)] for folder in folders), strict=True)


def _model_zoo(folders, results):
    for paths in _by_position(folders, key=str):
        yield paths, f"{results}/{paths[0].name.split('.')[0]}_{{}}"


def _ais_bench(folders, results):
    (results / "2026_01_02-03_04_05_summary.json").write_text("{}")
    for paths in _by_position(folders, key=_natural):
        assert not any(path.is_symlink() or path.stat().st_mode & stat.S_IWGRP for path in paths)
        yield paths, f"{results}/2026_01_02-03_04_05/{paths[0].name.split('.')[0]}_{{}}"


def _msame(folders, results):
    assert not any(".bin" in folder.name for folder in folders)
    for name in os.listdir(folders[0]):
        yield [folder / name for folder in folders], f"{results}/2026102_3_4_5/{name.rsplit('.', 1)[0]}_output_{{}}"


_RUNNERS = {"model-zoo": _model_zoo, "ais_bench": _ais_bench, "msame": _msame}
EVERY_WAY = [
    ("model-zoo", "bin"),
    ("ais_bench", "bin"),
    ("ais_bench", "npy"),
    ("ais_bench", "txt"),
    ("msame", "bin"),
    ("msame", "txt"),
]


def run_device(export, results, model, runner="model-zoo", suffix="bin"):
    """`model` takes one batch's arrays, in folder order, and gives a list of outputs."""
    inputs = json.loads((export / "manifest.json").read_text())["inputs"]
    results.mkdir()
    for paths, name in _RUNNERS[runner]([export / entry["path"] for entry in inputs], results):
        arrays = [
            np.load(path) if path.suffix == ".npy" else np.fromfile(path, entry["dtype"]).reshape(entry["shape"])
            for path, entry in zip(paths, inputs, strict=True)
        ]
        os.makedirs(os.path.dirname(name), exist_ok=True)
        for number, output in enumerate(model(*arrays)):
            path = f"{name.format(number)}.{suffix}"
            if suffix == "txt":
                np.savetxt(path, output.reshape(-1, output.shape[-1]), fmt="%f")
            elif suffix == "npy":
                np.save(path, output)
            else:
                output.tofile(path)
    return results
