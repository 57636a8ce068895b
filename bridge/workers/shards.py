"""Run one function over shards, on this machine's cores or on a Dask cluster, and pick up after an interruption.

The caller cuts the shards, never by the number of workers, and gets the results in order: the output is the same
bytes however it was run. Local workers are threads, unless the caller asks for processes.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from .. import progress
from ..arguments import settle_whole
from ..errors import BridgeError, warn
from ..storage.atomic import Stage
from ..storage.checksums import FileRecord, fingerprint_of
from ..storage.manifest import check_files
from .cluster import Submit, on_cluster
from .processes import ProcessPool, keep_freed_memory

Job = TypeVar("Job")
Closing = Callable[[], dict[str, FileRecord]]
"""A task that writes files in `stage.out` once all shards are done, and gives them by name."""

# Each worker holds a shard in memory, and one reader cannot keep more than this many busy.
MAX_DEFAULT_WORKERS = 16
_OUT = "out/"


@dataclass(frozen=True)
class Compute:
    """Where shards run: on `workers` local workers (default: the cores, up to 16), or on the Dask `scheduler`."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            settle_whole(self, "workers")

    @property
    def threads(self) -> int:
        return self.workers or min(cores(), MAX_DEFAULT_WORKERS)


@dataclass(frozen=True)
class ShardResult:
    files: dict[str, FileRecord]
    """What the shard wrote, by path relative to `stage.root`. `run_shards` moves those in `out` to the stage."""
    done: int
    """Units of progress."""
    info: dict[str, Any] = field(default_factory=dict)
    """JSON for the step that merges the shards."""


def run_shards(
    work: Callable[[Stage, int, Job], ShardResult],
    jobs: Iterable[Job],
    stage: Stage,
    compute: Compute,
    *,
    label: str,
    unit: str,
    total: int | None = None,
    processes: int = 0,
    then: Callable[[list[ShardResult]], Iterable[Closing]] = lambda _results: (),
) -> list[ShardResult]:
    """Call `work(stage, index, job)` for each job. Only a few jobs are drawn ahead, so memory stays flat.

    `work` must be a pure function of its job and safe to run twice. For a cluster, both must pickle. A shard that an
    earlier run finished is skipped if its files are intact. Errors come in the order of the jobs, whether from drawing
    one or from working on it. With `processes` of 2 or more, up to that many child processes do the work,
    so it must need nothing of this process's state. `then` gives the tasks that join the shards, which the same
    workers run.
    """
    results: list[ShardResult] = []
    running: deque[Callable[[], ShardResult]] = deque()
    resumed = 0
    keep_freed_memory()
    workers = _workers(partial(_run, work, stage), compute, stage, min(processes, compute.threads))
    with workers as (submit, ahead), progress.task(label, total, unit) as advance:

        def collect(leave: int) -> None:
            while len(running) > leave:
                result = running.popleft()()
                stage.note({name[len(_OUT) :]: file for name, file in result.files.items() if name.startswith(_OUT)})
                results.append(replace(result, files={}))
                advance(result.done)

        def drawn() -> Iterator[Job]:
            try:
                yield from jobs
            except BridgeError:
                collect(leave=0)
                raise

        for index, job in enumerate(drawn()):
            if finished := _finished(stage, index):
                resumed += 1
                running.append(partial(replace, finished))
            else:
                running.append(submit(index, job))
            collect(leave=ahead)
        collect(leave=0)
        for closed in [submit(None, task) for task in then(results)]:
            stage.note(closed())
    if resumed:
        warn(f"picked up {resumed:,} of {len(results):,} shards from an interrupted run")
    return results


def cores() -> int:
    """Count the cores that this process may use, within its CPU affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


@contextmanager
def _workers(
    function: Callable[..., Any], compute: Compute, stage: Stage, processes: int
) -> Iterator[tuple[Submit, int]]:
    """Give a way to submit calls of `function`, and how many to keep in flight."""
    if compute.scheduler:
        with on_cluster(function, compute.scheduler, stage.root) as (submit, threads):
            yield submit, 2 * threads
        return
    with closing(ProcessPool(function)) as children:
        call, threads = (children.call_or_fall_back, processes) if processes > 1 else (function, compute.threads)
        pool = ThreadPoolExecutor(threads)
        try:
            yield lambda *job: pool.submit(call, *job).result, threads + 1
        finally:
            pool.shutdown(cancel_futures=True)


def _run(work: Callable[[Stage, int, Any], ShardResult], stage: Stage, index: int | None, job: Any) -> Any:
    """Work on one shard and leave a receipt for it. A job without an index is a task that joins the shards."""
    if index is None:
        return job()
    result = work(stage, index, job)
    if stage.resumable:
        receipt = json.dumps(vars(result))
        (stage.work / f"{index}.done").write_text(f"{fingerprint_of(receipt)} {receipt}")
    return result


def _finished(stage: Stage, index: int) -> ShardResult | None:
    """Give the result of a shard that an earlier run finished, if its receipt and its files are intact."""
    try:
        checksum, _, receipt = (stage.work / f"{index}.done").read_text().partition(" ")
    except (OSError, ValueError):
        return None
    if checksum != fingerprint_of(receipt):
        return None
    result = ShardResult(**json.loads(receipt))
    return None if check_files(stage.root, result.files) else result
