"""What every benchmark shares: whole-process timing, peak memory, and the public data folder."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
SQUAD_DATA = [sys.executable, str(CHECKOUT / "cli.py")]

# Linux starts a child's peak memory at its parent's, so the command is started, and timed, from a small process.
_LAUNCHER = """
import glob, os, subprocess, sys, threading, time
started = time.perf_counter()
child, peaks = subprocess.Popen(sys.argv[2:]), {}

def watch(pid):
    try:
        with open(f"/proc/{pid}/status") as status:
            peaks[pid] = int(status.read().partition("VmHWM:")[2].split()[0])
        for path in glob.glob(f"/proc/{pid}/task/*/children"):
            with open(path) as children:
                for other in children.read().split():
                    watch(other)
    except (OSError, IndexError):
        pass

def keep_watch():
    while not time.sleep(0.1):
        watch(child.pid)

threading.Thread(target=keep_watch, daemon=True).start()
_, status, usage = os.wait4(child.pid, 0)
seconds = time.perf_counter() - started
together = max(sum(peaks.values()), usage.ru_maxrss)
with open(sys.argv[1], "w") as report:
    report.write(f"{seconds} {usage.ru_maxrss} {together} {usage.ru_utime + usage.ru_stime}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float
    """Peak resident memory of the largest process."""
    output: str
    total_megabytes: float
    """The sum of all processes' peaks, which are looked up ten times a second on Linux."""
    cpu_seconds: float

    def __str__(self) -> str:
        memory = f"{self.megabytes:6.0f} MB ({self.total_megabytes:.0f} in all)"
        return f"{self.seconds:7.2f} s {self.cpu_seconds / self.seconds:4.2f} cores {memory}"


def shared_folder() -> Path:
    if not os.environ.get("SQUAD_DATA_SHARED"):
        sys.exit("set SQUAD_DATA_SHARED to the folder of public data")
    return Path(os.environ["SQUAD_DATA_SHARED"]).resolve()


def torch_python() -> Path:
    """Give the Python of the environment that has PyTorch."""
    python = Path(os.environ.get("TORCH_PYTHON") or CHECKOUT / ".venv-torch/bin/python")
    if not python.exists():
        sys.exit("this needs PyTorch; run `make .venv-torch/installed`, or name a Python that has it in TORCH_PYTHON")
    return python


def measure(
    command: Sequence[object], *, repeats: int = 1, before: Callable[[], object] = lambda: None, cwd: Path = CHECKOUT
) -> Measurement:
    """The median run of a whole process, by time. `before` runs ahead of each, untimed."""
    runs = []
    # An installed program runs from cached bytecode.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    for _ in range(repeats):
        before()
        with tempfile.NamedTemporaryFile("r") as report:
            launch = [sys.executable, "-S", "-c", _LAUNCHER, report.name, *map(str, command)]
            finished = subprocess.run(launch, capture_output=True, text=True, cwd=cwd, env=environment, check=False)
            if finished.returncode:
                sys.exit(f"{' '.join(map(str, command))} failed:\n{finished.stderr[-3000:]}")
            seconds, kilobytes, together, cpu = map(float, report.read().split())
            runs.append(Measurement(seconds, kilobytes / 1024, finished.stdout, together / 1024, cpu))
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def grown_corpus(folder: Path, questions: int) -> Path:
    """SQuAD-like data of any size, whose vocabulary keeps growing."""
    path, shared = folder / f"corpus-{questions}.json", shared_folder()
    grow = [sys.executable, shared / "tools/grow_corpus.py", shared / "data/squad2_dev_half.json", path, questions]
    subprocess.run(list(map(str, grow)), check=True)
    return path
