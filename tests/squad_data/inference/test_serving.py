"""A model in a server: forks, CPU affinity, quotas and the number of workers."""

import builtins
import io
import os
import subprocess
import sys

import numpy as np
import pytest

from bridge import SettingsError
from bridge.models.signature import read_signature
from bridge.workers.shards import cores
from squad_data.features.preprocessing import Choices
from squad_data.inference.onnx_model import load_model
from tests.helpers import CHECKOUT
from tests.squad_data.checkpoints.support import expected
from tests.squad_data.inference.support import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc and fork")

FORKS = """
import os, signal, sys, squad_data
from squad_data.inference import onnx_model

onnx_model.cores = lambda: 4
answerer = squad_data.Answerer(sys.argv[1])
ask = lambda: (answerer.answer("Who?", "Ada did."), answerer.answer(["Who?", "Why?"], "Ada wrote it. " * 20))
before = ask()
for frees_it in (False, True):
    if not os.fork():
        signal.alarm(20)
        assert ask() == before
        if frees_it:
            del answerer
        sys.exit()
    assert os.wait()[1] == 0
assert ask() == before
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("model") / "model.onnx")


def loaded(model, workers):
    return load_model(read_signature(model), "model", Choices(), None, workers)


def threads():
    return set(os.listdir("/proc/self/task"))


def test_a_forked_child_answers_and_exits(model):
    subprocess.run([sys.executable, "-c", FORKS, model], cwd=CHECKOUT, check=True)


def test_the_threads_follow_the_workers_and_else_the_affinity(model):
    allowed, kept = os.sched_getaffinity(0), [loaded(model, 1)]
    os.sched_setaffinity(0, [min(allowed)])
    try:
        for workers, pool, runs in [(None, 0, 1), (1, 0, 1), (3, 2, 2), (12, 7, 6)]:
            before = threads()
            kept.append(loaded(model, workers))
            assert (len(threads() - before), kept[-1].runs_at_once) == (pool, runs)
    finally:
        os.sched_setaffinity(0, allowed)
    with pytest.raises(SettingsError, match="workers"):
        loaded(model, 0)


def test_a_containers_quota_limits_the_cores(monkeypatch):
    quota, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
        patch.setattr(
            builtins,
            "open",
            lambda path, *a, **k: io.StringIO("50000 100000") if path == quota else real_open(path, *a, **k),
        )
        assert cores() == 1


def test_any_number_of_workers_gives_the_same_logits(model):
    rows, _ = expected("roberta")
    first, *others = (loaded(model, workers).forward(rows) for workers in (1, 2, 5))
    np.testing.assert_equal(others, [first, first])
