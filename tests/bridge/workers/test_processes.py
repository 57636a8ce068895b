import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from bridge.errors import DataError
from bridge.storage.atomic import staged
from bridge.workers import processes
from bridge.workers.processes import ProcessFailed, ProcessPool
from bridge.workers.shards import Compute, ShardResult, run_shards
from tests.helpers import CHECKOUT


def test_a_process_takes_over_and_its_loss_costs_nothing():
    with closing(ProcessPool(os.getpid)) as pool:
        worker = pool.call_or_fall_back()
        assert worker == pool.call_or_fall_back() != os.getpid()
        os.kill(worker, signal.SIGKILL)
        assert pool.call_or_fall_back() == pool.call_or_fall_back() == os.getpid()
    assert not psutil.pid_exists(worker)


def test_a_process_that_answers_nonsense_is_ended(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    before = set(psutil.Process().children())
    with closing(ProcessPool(os.getpid)) as pool:
        assert pool.call_or_fall_back() == os.getpid()
        assert set(psutil.Process().children()) <= before


def test_an_error_and_a_function_that_cannot_travel_stay_in_the_thread():
    def refuse():
        raise DataError("no")

    for function, error in ((refuse, DataError), (int, ValueError)):
        with closing(ProcessPool(function)) as pool, pytest.raises(error):
            pool.call_or_fall_back(*["x"] * (function is int))


def test_a_failed_call_gives_the_exit_status_and_the_next_gets_a_new_process():
    with closing(ProcessPool(eval)) as pool:
        with pytest.raises(ProcessFailed, match=r"^7$"):
            pool.call("__import__('os')._exit(7)")
        assert pool.call("2 + 3") == 5


def worker_id(_stage, _index, _job):
    return ShardResult({}, 1, {"id": os.getpid()})


@pytest.mark.parametrize(("repaid", "workers", "expected"), [(0, 2, 0), (8, 1, 0), (2, 8, 2), (8, 2, 2)])
def test_processes_are_bounded_by_the_work_and_the_workers(repaid, workers, expected, tmp_path):
    with staged(tmp_path / "out", "export") as stage:
        results = run_shards(worker_id, range(12), stage, Compute(workers), label="", unit="", processes=repaid)
    assert len({result.info["id"] for result in results} - {os.getpid()}) == expected


SCRIPT = f"""
import os, sys
from contextlib import closing
from {processes.__name__} import ProcessPool
print("started", flush=True)
with closing(ProcessPool(exec)) as pool:
    code = "import os, time; print('noise'); open(%r, 'w').write(str(os.getpid())); time.sleep(60)"
    pool.call_or_fall_back(code % sys.argv[1])
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_script_with_no_main_guard_runs_once_and_leaves_no_orphan(number, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pid = tmp_path / "pid"
    with subprocess.Popen(
        [sys.executable, script, pid],
        env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        while parent.poll() is None and not (pid.exists() and pid.read_text()):
            time.sleep(0.02)
        worker = psutil.Process(int(pid.read_text()))
        assert worker.ppid() == parent.pid
        parent.send_signal(number)
        assert parent.stdout.read() == b"started\n"
    # Where nothing adopts an orphan, it stays in the table of processes after it has ended.
    with suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 30
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
