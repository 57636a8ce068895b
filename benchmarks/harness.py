"""What every benchmark shares: whole-process timing, peak memory, and the rows of the table."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    report.write(f"{seconds} {usage.ru_maxrss} {together}")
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

    @property
    def json(self) -> Any:
        return json.loads(self.output)

    @property
    def memory(self) -> str:
        return f"{self.total_megabytes:,.0f} MB"


@dataclass(frozen=True)
class Row:
    """A line of the table. Without a time it is a heading, which names the data."""

    job: str
    seconds: float | None = None
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""

    def __str__(self) -> str:
        if self.seconds is None:
            return f"| **{self.job}** | | | | | {self.note} |"
        times = (self.peer_seconds or 0) / self.seconds
        ratio = f"{times:.{1 if times > 3 else 2}f}" if times else ""
        cells = self.job, _time(self.seconds), self.peer, _time(self.peer_seconds), ratio, self.note
        return f"| {' | '.join(cells)} |"


HEADER = "| Job | Time | Peer | Its time | Times as fast | Notes |\n|---|--:|---|--:|--:|---|"


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1000 * seconds:.0f} ms" if seconds < 0.1 else f"{seconds:.{2 if seconds < 1 else 1}f} s"


@dataclass(frozen=True)
class Bench:
    """What a benchmark gets: an empty folder, the user's folder of public files, and a factor for every size."""

    folder: Path
    data: Path | None
    scale: float

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 2)

    @property
    def scratch(self) -> Path:
        """A folder for what a timed run writes."""
        return self.folder / "scratch"

    def empty_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()

    def cold(self, command: Sequence[object], repeats: int = 1) -> Measurement:
        """Measure a command that starts with an empty scratch folder each time."""
        return measure(command, repeats=repeats, before=self.empty_scratch)


def peer_python(name: str) -> Path | None:
    """Give the Python of the environment that the Makefile makes for "torch" or "mindformers", if it is there."""
    python = Path(os.environ.get(f"{name.upper()}_PYTHON") or CHECKOUT / f".venv-{name}/bin/python")
    return python if python.exists() else None


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def require(holds: bool, fault: str) -> None:
    """A time means nothing if the two sides did different work."""
    if not holds:
        sys.exit(fault)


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
            seconds, kilobytes, together = map(float, report.read().split())
            runs.append(Measurement(seconds, kilobytes / 1024, finished.stdout, together / 1024))
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
