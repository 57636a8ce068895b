"""A real Dask scheduler with two worker processes, on loopback."""

import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import distributed
import numpy as np
import pytest

from bridge.tokenizers.definition import load_tokenizer
from bridge.workers import cluster, processes, shards
from bridge.workers.processes import ProcessPool
from squad_data.batching.rows import INPUTS, LABELS, Rows
from squad_data.features import build
from squad_data.features.cache import prepare
from squad_data.settings import FeatureSettings, ReadOptions
from squad_data.sources import open_source
from tests.helpers import BERT, question, squad_file, tree

sharded_jobs = pytest.mark.parametrize("job", ["prepare", "export", "pack", "predict"], indirect=True)


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    local = distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback)
    with local, distributed.Client(local, set_as_default=False) as client:
        yield client


@sharded_jobs
def test_any_number_of_workers_gives_the_same_bytes(job, cli):
    outputs = []
    for workers in (1, 4):
        cli(*job.arguments, "--workers", workers)
        outputs.append(job.outputs())
        shutil.rmtree(job.folder)
    assert outputs[0] == outputs[1]


def test_pieces_give_the_same_bytes_on_threads_processes_and_a_cluster(client, tmp_path, monkeypatch):
    rows = [{"context": f"It is {row // 3}.", "question": "What?", "answer": str(row // 3)} for row in range(120)]
    lines = [*rows, *[{"question": "No context?"}] * 40, {"context": "Unknown.", "question": "What?", "id": "last"}]
    (flat := tmp_path / "flat.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    nested = squad_file(tmp_path / "nested.json", [question(f"It is {row}.", str(row)) for row in range(40)])

    def prepared(name, **where):
        source = open_source([nested, flat], ReadOptions(on_error="skip"))
        return prepare(source, load_tokenizer(BERT), FeatureSettings(), tmp_path / name, shards.Compute(**where))

    whole = prepared("whole")
    monkeypatch.setattr("squad_data.sources.sharding.SHARD_CHARACTERS", 300)
    monkeypatch.setattr("bridge.reading.json_cursor.BLOCK_CHARACTERS", 1000)
    cut = prepared("threads", workers=1)
    assert (cut.account, cut.files) == (whole.account, whole.files)
    assert cut.ragged("id_text").texts() == whole.ragged("id_text").texts()
    np.testing.assert_equal(*(Rows(each).gather(np.arange(len(whole)), INPUTS + LABELS) for each in (whole, cut)))
    assert tree(prepared("cluster", scheduler=client.scheduler.address).folder) == tree(cut.folder)

    answers, in_process = [], processes.ProcessPool.call
    monkeypatch.setattr(build, "_worker_process_count", lambda *_: 2)
    monkeypatch.setattr(processes.ProcessPool, "call", lambda *call: answers.append(it := in_process(*call)) or it)
    assert tree(prepared("processes", workers=2).folder) == tree(cut.folder)
    assert any(isinstance(answer, shards.ShardResult) for answer in answers)


@sharded_jobs
def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(job, cli, client, monkeypatch):
    cli(*job.arguments)
    expected = job.outputs()
    shutil.rmtree(job.folder)
    client.wait_for_workers(2, timeout=60)
    victim, killed, finished = min(client.run(os.getpid).values()), [], shards._finished

    def kill_midway(stage, index):
        """Runs as each shard is handed out. A job's own shards come after those of its features."""
        if (
            index == 3
            and not killed
            and stage.kind == {"prepare": "features", "predict": "answers"}.get(job.name, job.name)
        ):
            os.kill(victim, signal.SIGKILL)
            killed.append(victim)
        return finished(stage, index)

    monkeypatch.setattr(shards, "_finished", kill_midway)
    cli(*job.arguments, "--scheduler", client.scheduler.address)
    assert killed
    assert (job.outputs(), job.leftovers()) == (expected, [])


@pytest.mark.parametrize("job", ["prepare"], indirect=True)
def test_a_workers_error_and_an_absent_scheduler_are_one_line(job, cli, client, monkeypatch):
    squad_file(job.source, [question("It is here.", "here", start=0)])
    assert (
        "'here'" in cli(*job.arguments, "--alignment", "strict", "--scheduler", client.scheduler.address, status=1).err
    )
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot reach" in cli(*job.arguments, "--scheduler", address, status=1).err


BARE_CLUSTER = """
import sys, distributed
sys.modules["bridge"] = sys.modules["squad_data"] = None
loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=True, **loopback) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("job", ["prepare"], indirect=True)
@pytest.mark.parametrize("shard", [3, *(pytest.param(shard, marks=pytest.mark.slow) for shard in (0, 5))])
def test_a_cluster_without_our_package_and_a_scheduler_that_stops(job, cli, monkeypatch, caplog, shard):
    """The scheduler never has the package, and needs none. The worker has it from the second run on."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    with subprocess.Popen([sys.executable, "-c", BARE_CLUSTER], start_new_session=True, **pipes) as scheduler:
        try:
            address, finished = scheduler.stdout.readline().strip(), shards._finished
            arguments = [*job.arguments, "--scheduler", address]
            with distributed.Client(address, set_as_default=False) as client:
                client.run(lambda: sys.modules.update(bridge=None))
                lacking = cli(*arguments, status=1).err
                client.run(lambda: sys.modules.pop("bridge"))
            assert "cannot import bridge" in lacking and lacking.count("\n") == 1

            def stop_midway(stage, index):
                if index == shard:
                    os.killpg(scheduler.pid, signal.SIGKILL)
                return finished(stage, index)

            caplog.clear()
            with monkeypatch.context() as patch:
                patch.setattr(shards, "_finished", stop_midway)
                stopped = cli(*arguments, status=1).err
            assert stopped == f"error: the scheduler at {address} stopped; run again to pick up from here\n"
            assert caplog.text == ""
            assert ("picked up" in cli(*job.arguments).err) == (shard > 2)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(scheduler.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "command", [("export", "--out"), ("export", "--pack", "--out"), ("prepare", "--tfrecord")], ids=" ".join
)
def test_processes_write_the_rows_that_one_thread_does(command, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("squad_data.device.export._TOKENS_PER_PROCESS", 1000)
    monkeypatch.setattr("squad_data.device.tfrecords.TOKENS_PER_FILE", 20_000)
    monkeypatch.setattr("bridge.exports.writer.SHARD_BYTES", 1)
    in_children, call = [], ProcessPool.call
    monkeypatch.setattr(ProcessPool, "call", lambda *arguments: in_children.append(done := call(*arguments)) or done)
    for workers in 1, 2:
        cli(command[0], "synthetic:count=300", *command[1:], tmp_path / str(workers), "--workers", workers)
        assert bool(in_children) == (workers == 2)
    assert tree(tmp_path / "1") == tree(tmp_path / "2")
