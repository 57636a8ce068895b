"""A Dask cluster as a `concurrent.futures` executor, with its failures as our errors."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from pathlib import Path

from .errors import ClusterError, first_line, require

CONNECT_SECONDS = 10
WORKER_SECONDS = 60


@contextmanager
def cluster_executor(address: str, shared_folder: Path) -> Iterator[tuple[Executor, int]]:
    """An executor on the scheduler at `address`, and how many tasks it runs at once."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"cannot reach a Dask scheduler at {address}: {first_line(error)}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise ClusterError(f"the scheduler at {address} has no workers; start some with `dask worker`") from None
        for worker, sees_folder in client.run(os.path.isdir, str(shared_folder)).items():
            if not sees_folder:
                raise ClusterError(f"worker {worker} cannot see {shared_folder}; use storage that all machines share")
        executor = client.get_executor(pure=False)
        try:
            yield executor, max(sum(client.nthreads().values()), 1)
        except (distributed.KilledWorker, CancelledError, distributed.comm.CommClosedError) as error:
            raise ClusterError(f"the cluster failed ({first_line(error)}); run again to pick up from here") from None
        finally:
            executor.shutdown(wait=False)
