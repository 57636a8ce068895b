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


def _ais_bench(folders, results, name="2026_01_02-03_04_05", devices=("",), share=True, milliseconds=10):
    """`devices` are the names of the devices' folders. They share the batches out, or else each runs them all."""
    batches = list(_by_position(folders, key=_natural))
    for device, own in zip(devices, np.array_split(np.arange(len(batches)), len(devices)), strict=True):
        (place := results / name / device).mkdir(parents=True, exist_ok=True)
        summary = {"NPU_compute_time": {"mean": milliseconds}}
        place.with_name(f"{place.name}_summary.json").write_text(json.dumps(summary))
        for paths in [batches[at] for at in own] if share else batches:
            assert not any(path.is_symlink() or path.stat().st_mode & stat.S_IWGRP for path in paths)
            yield paths, f"{place}/{paths[0].name.split('.')[0]}_{{}}"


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


def run_device(export, results, model, runner="model-zoo", suffix="bin", takes=None, **options):
    """`model` takes one batch's arrays, in folder order, and gives a list of outputs.

    `takes` is the dtype of the model's inputs, if not the files' own. Where an input is a multiple of a file's size,
    ais_bench joins that many files, fills a short last group with its first file, and splits each output again.
    """
    manifest = json.loads((export / "manifest.json").read_text())
    inputs = [entry for entry in manifest["inputs"] if entry["path"] in manifest["model_inputs"]]
    joined = np.dtype(takes or inputs[0]["dtype"]).itemsize // np.dtype(inputs[0]["dtype"]).itemsize
    assert joined == 1 or runner == "ais_bench"
    results.mkdir(parents=True, exist_ok=True)
    batches = list(_RUNNERS[runner]([export / entry["path"] for entry in inputs], results, **options))
    for first in range(0, len(batches), joined):
        group = batches[first : first + joined]
        files = zip(*(paths for paths, _ in group + group[:1] * (joined - len(group))), strict=True)
        arrays = [
            np.frombuffer(b"".join(map(_content, paths)), takes or entry["dtype"]).reshape(entry["shape"])
            for paths, entry in zip(files, inputs, strict=True)
        ]
        for number, output in enumerate(model(*arrays)):
            for (_, name), part in zip(group, np.split(output, joined), strict=False):
                _save(f"{name.format(number)}.{suffix}", part)
    return results


def _content(path):
    return np.load(path).tobytes() if path.suffix == ".npy" else path.read_bytes()


def _save(path, output):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if path.endswith(".txt"):
        np.savetxt(path, output.reshape(-1, output.shape[-1]), fmt="%f")
    elif path.endswith(".npy"):
        np.save(path, output)
    else:
        output.tofile(path)
