"""Call a function in child processes: to fill the cores with pure Python, or to put limits on untrusted work.

Each child is a new interpreter that imports only what its function needs. Unlike those of `multiprocessing`, it is not
forked from a process that may have TensorFlow's threads, and it does not run the user's script again.
"""

from __future__ import annotations

import gc
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# The parent's path is set first, so that no module in the working folder is run.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class ProcessFailed(Exception):
    """A child gave no result, since the function raised or the process was killed. The argument is its exit status."""


class ProcessPool:
    """Calls one function in child processes, from any number of threads. The function and its arguments must pickle.

    A child is started whenever all the others are busy, and then waits for the next call.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._children: list[subprocess.Popen[bytes]] = []
        self._idle: list[subprocess.Popen[bytes]] = []
        # The executable of a frozen program is that program, and not Python.
        self._is_usable = not getattr(sys, "frozen", False)

    def call(self, *arguments: Any) -> Any:
        messages = [pickle.dumps(arguments)]
        try:
            child = self._idle.pop()
        except IndexError:
            messages.insert(0, pickle.dumps(self._function))
            self._children.append(child := _start())
        assert child.stdin and child.stdout
        try:
            for message in messages:
                pickle.dump(message, child.stdin)
            child.stdin.flush()
            result = pickle.load(child.stdout)
        except BaseException as error:
            _stop(child)
            raise ProcessFailed(child.returncode) if isinstance(error, Exception) else error from None
        self._idle.append(child)
        return result

    def call_or_fall_back(self, *arguments: Any) -> Any:
        """Call a pure function in a child or, once that has failed, in the calling thread.

        An error thus comes with its own traceback, and a child that cannot start or is killed costs only time.
        """
        if self._is_usable:
            with suppress(Exception):
                return self.call(*arguments)
            self._is_usable = False
        return self._function(*arguments)

    def close(self) -> None:
        self._is_usable = False
        while self._children:
            _stop(self._children.pop())


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # numpy would start a thread for each core, and set memory aside for it.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        # Ctrl-C reaches only the parent, so a child finishes its shard as a thread does. The flag is for Windows.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _stop(child: subprocess.Popen[bytes]) -> None:
    # Leaving the block closes the pipes, which fails if a message was half written.
    with suppress(OSError), child:
        child.kill()
    child.wait()


def keep_freed_memory() -> None:
    """Make glibc reuse large buffers, which spares the page faults of mapping each shard's anew.

    It gives large blocks straight back to the system, until it has once seen a larger one freed.
    """
    bytes(16 << 20)


def serve() -> None:
    """Run a child: read a function from standard input, then answer calls of it until the input ends or one fails."""
    # Whatever a library prints goes to standard error, and not among the results.
    results, messages = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[bytes]()
    os.dup2(2, 1)
    # On Windows, loading a library such as numpy can hang while a thread waits on standard input itself.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.set_threshold(100_000)
    keep_freed_memory()

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(requests))
        finally:
            # The input ends when the parent does, even by SIGKILL, and no shard may be written after that.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    try:
        function = pickle.loads(messages.get())
        while True:
            results.write(pickle.dumps(function(*pickle.loads(messages.get()))))
            results.flush()
    finally:
        os._exit(1)
