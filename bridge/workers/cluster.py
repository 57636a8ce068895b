"""Run a function on a Dask cluster through `concurrent.futures`, with the cluster's failures as our errors."""

from __future__ import annotations

import logging
import os
import pickle
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import ClusterError, first_line, require

CONNECT_SECONDS = 10
WORKER_SECONDS = 60

Submit = Callable[..., Callable[[], Any]]
"""Starts a call, and gives a function that waits for its result."""


@contextmanager
def on_cluster(function: Callable[..., Any], address: str, shared_folder: Path) -> Iterator[tuple[Submit, int]]:
    """Give a way to submit calls of `function` to the scheduler at `address`, and how many it runs at once."""
    distributed, dumps = require("distributed", "dask"), require("cloudpickle", "dask").dumps

    # A nested function travels as code, and the rest as bytes, so the scheduler needs nothing of ours.
    # Dask would also search every list in the arguments for futures.
    def call(function: bytes, arguments: bytes) -> Any:
        return pickle.loads(function)(*pickle.loads(arguments))

    with _quiet_client():
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterError(f"cannot reach a Dask scheduler at {address}: {first_line(error)}") from None
        with client:
            executor = client.get_executor(pure=False)
            try:
                _check_workers(client, address, shared_folder)
                # The function holds the tokenizer, so it is sent once; as a task, it outlives the loss of a worker.
                sent = client.submit(partial, call, dumps(function), pure=False)
                threads = sum(client.nthreads().values())
                # Dask pickles a task twice over if it names a nested function.
                start = partial(executor.submit, partial.__call__, sent)
                yield lambda *job: partial(_result, client, start(dumps(job))), threads
            except ModuleNotFoundError as error:
                raise ClusterError(
                    f"a worker of {address} cannot import {error.name}; install this release of squad-data, with the "
                    "dask extra, for every worker"
                ) from error
            except Exception as error:
                failures = (distributed.KilledWorker, CancelledError, distributed.comm.CommClosedError)
                if client.status != "running":
                    raise ClusterError(f"the scheduler at {address} stopped; run again to pick up from here") from error
                if isinstance(error, failures):
                    raise ClusterError(
                        f"the cluster failed ({first_line(error)}); run again to pick up from here"
                    ) from error
                raise
            finally:
                with suppress(Exception):  # A lost scheduler cannot cancel anything.
                    executor.shutdown(wait=False)


def _result(client: Any, future: Future[Any]) -> Any:
    """Dask never ends a future whose result it was fetching when the scheduler stopped."""
    while not wait([future], timeout=1).done:
        if client.status != "running":
            raise CancelledError
    return future.result()


def _check_workers(client: Any, address: str, shared_folder: Path) -> None:
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise ClusterError(f"the scheduler at {address} has no workers; start some with `dask worker`") from None
    for worker, sees_folder in client.run(os.path.isdir, str(shared_folder), on_error="ignore").items():
        if not sees_folder:
            raise ClusterError(f"worker {worker} cannot see {shared_folder}; use storage that all machines share")


@contextmanager
def _quiet_client() -> Iterator[None]:
    """Keep Dask's client from logging the tracebacks of failures that we report in a line."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado.application")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
