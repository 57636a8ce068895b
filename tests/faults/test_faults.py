"""After any fault each output is the earlier one or the new one, and running again gives an unbroken run's bytes."""

import os
import re
import resource
import shutil
import socket
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest

import bridge
from bridge.workers import shards
from squad_data.sources import splitting
from tests.faults.jobs import FILE_SETS, SHARDED, jobs
from tests.helpers import PROGRAM


@dataclass
class Replacement:
    """A job about to replace an earlier output."""

    job: object
    cli: object

    def __post_init__(self):
        self.cli(*self.job.arguments)
        self.old = self.job.outputs()
        shutil.copytree(self.job.folder, self.job.folder.with_name("saved"))
        self.job.write_source(2)
        self.cli(*self.job.arguments)
        self.new = self.job.outputs()
        assert self.new != self.old
        self.reset()

    def reset(self):
        shutil.rmtree(self.job.folder)
        shutil.copytree(self.job.folder.with_name("saved"), self.job.folder)

    def check_and_run_again(self):
        found = self.job.outputs()
        assert found.keys() >= self.old.keys()
        for name, files in found.items():
            if self.job.name in FILE_SETS:
                # A stop between two renames leaves some files missing, but never old ones beside new ones.
                assert files and any(files.items() <= whole[name].items() for whole in (self.old, self.new))
            elif self.job.name == "train":
                # Each save on the way is a whole folder too.
                assert bridge.verify(self.job.folder / name) == []
            else:
                assert files in (self.old.get(name), self.new[name])
        outcome = self.cli(*self.job.arguments)
        assert self.job.outputs() == self.new
        assert not [path for path in self.job.leftovers() if "cache" not in path.parts]
        return outcome


def complaints(err):
    """The lines of standard error, but for what `score` and `train` rightly say of a model with random weights."""
    # On some processors, TensorFlow prints two lines about oneDNN before it reads its log level.
    expected = "seem to be swapped|largely chance|model worse|oneDNN custom operations|absl::InitializeLog"
    return [line for line in err.splitlines() if not re.search(expected, line)]


@pytest.fixture
def replacement(job, cli):
    return Replacement(job, cli)


@pytest.mark.parametrize(
    ("signal", "status", "moments"),
    [
        ("SIGKILL", -9, 5),
        ("SIGINT", 130, 2),
        pytest.param("SIGKILL", -9, 30, marks=pytest.mark.slow),
        pytest.param("SIGINT", 130, 15, marks=pytest.mark.slow),
    ],
)
def test_a_signal_at_any_moment(replacement, signal, status, moments):
    changes = int(replacement.job.run()[1].split()[-1])
    picked_up = 0
    for moment in np.unique(np.linspace(0, changes, moments + 2).astype(int)[1:-1].clip(1)):
        replacement.reset()
        found, _, err = replacement.job.run(signal, moment)
        assert (found, "Traceback" in err) == (status, False), (moment, err)
        again = replacement.check_and_run_again()
        picked_up += "picked up" in again.err or "Resuming after" in again.out
    assert picked_up or moments < 5 or replacement.job.name not in [*SHARDED, "train"]


def test_a_full_disk(replacement):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    status, _, err = replacement.job.run(preexec_fn=limit_file_size)
    assert (status, len(complaints(err))) == (1, 1), err
    assert "too large" in err
    assert (replacement.job.outputs(), replacement.job.leftovers()) == (replacement.old, [])
    replacement.check_and_run_again()


def run_read_only(job):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root ignores permissions, and setpriv is not here to drop that right")
    folders = [job.folder, *(path for path in job.folder.rglob("*") if path.is_dir())]
    for folder in folders:
        folder.chmod(0o555)
    try:
        return job.run(prefix=["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else [])
    finally:
        for folder in folders:
            folder.chmod(0o755)


def test_a_read_only_target_or_cache(replacement):
    status, _, err = run_read_only(replacement.job)
    assert (status, len(complaints(err))) == (1, 1), err
    assert "Permission denied" in err
    replacement.check_and_run_again()


@pytest.mark.parametrize("job", ["prepare"], indirect=True)
def test_a_read_only_cache_serves_what_it_has(job, cli):
    cli(*job.arguments)
    assert run_read_only(job)[0] == 0


def test_two_runs_at_once(replacement):
    runs = [replacement.job.start() for _ in range(2)]
    outcomes = sorted((run.communicate(timeout=120)[1], run.returncode) for run in runs)
    assert 0 in [status for _, status in outcomes]
    for err, status in outcomes:
        assert status == 0 or (status == 1 and "another run is writing" in err and replacement.job.name != "prepare")
    assert (replacement.job.outputs(), replacement.job.leftovers()) == (replacement.new, [])


@pytest.mark.parametrize("job", ["split"], indirect=True)
def test_two_splits_at_once_leave_the_files_of_one(job, cli):
    wholes = []
    for seed in (1, 2):
        cli(*job.arguments, "--seed", seed)
        wholes.append(job.outputs())
    runs = [subprocess.Popen([*PROGRAM, *job.arguments, "--seed", seed], stdout=subprocess.DEVNULL) for seed in "12"]
    assert [run.wait(timeout=120) for run in runs] == [0, 0]
    assert job.outputs() in wholes and not job.leftovers()


def test_an_input_that_is_cut_short(replacement, cli):
    job = replacement.job
    inputs = {
        "export --model": [job.source, job.model],
        "predict": [job.source, job.model],
        "run": [job.model, job.source / "manifest.json", *job.source.glob("00_*/*_3.bin")],
        "score": [job.source / "scoring/context_ids.npy", *job.results.glob("*_3_1.bin")],
    }
    for path in inputs.get(job.name, [job.source]):
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2 + 3])
        (complaint,) = complaints(cli(*job.arguments, status=1).err)
        assert path.name in complaint
        assert (job.outputs(), job.leftovers()) == (replacement.old, [])
        path.write_bytes(whole)
    replacement.check_and_run_again()


@pytest.mark.parametrize("job", ["split"], indirect=True)
def test_a_source_that_changes_between_two_sides_of_a_split(replacement, cli, monkeypatch):
    job, write_squad = replacement.job, splitting.write_squad

    def write_and_change(*arguments):
        write_squad(*arguments)
        job.write_source(30)

    monkeypatch.setattr(splitting, "write_squad", write_and_change)
    assert "changed" in cli(*job.arguments, status=1).err
    assert (job.outputs(), job.leftovers()) == (replacement.old, [])


@pytest.mark.parametrize("job", jobs(SHARDED), indirect=True)
def test_a_source_that_changes_midway(replacement, cli, monkeypatch):
    job, finished = replacement.job, shards._finished

    def change_at_the_first_shard(stage, index):
        if index == 0:
            job.write_source(3)
        return finished(stage, index)

    with monkeypatch.context() as patch:
        patch.setattr(shards, "_finished", change_at_the_first_shard)
        # By its first shard, `pack` has read a JSON file to its end.
        outcome = cli(*job.arguments, status=0 if job.name == "pack" else 1)
    assert job.outputs() == (replacement.old if outcome.status else replacement.new)
    assert "changed" in outcome.err or not outcome.status
    job.write_source(2)
    replacement.check_and_run_again()


@pytest.fixture
def no_network():
    """An environment in which the hub's address is a loopback port of ours that refuses every connection."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}


def test_no_network_is_needed_once_the_tokenizer_is_fetched(replacement, no_network):
    status, _, err = replacement.job.run(env=no_network)
    assert (status, complaints(err)) == (0, [])
    assert replacement.job.outputs() == replacement.new


@pytest.mark.slow  # the hub client retries for most of a minute
@pytest.mark.parametrize("job", ["export"], indirect=True)
def test_no_network_and_no_tokenizer_is_one_line(job, no_network, tmp_path):
    empty = {"HF_HUB_CACHE": str(tmp_path / "hub")}
    status, _, err = job.run(env=no_network | empty)
    assert (status, err.count("\n")) == (1, 1), err
    assert "give a local folder" in err
    assert os.listdir(job.folder) == []
