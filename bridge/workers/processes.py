"""Worker processes, for work that holds the interpreter lock too much for threads to fill the cores.

Each is a new interpreter that imports only what its function needs. Unlike those of `multiprocessing`, it is not forked
from a process that may have TensorFlow's threads, and it does not run the user's script again.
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

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Delegate:
    """Calls a pure function in the calling thread or, if `wanted`, in a process that belongs to that thread.

    If anything goes wrong in the process, the thread makes the call itself. So an error comes with its own traceback,
    and a process that cannot start or is killed costs only time.
    """

    def __init__(self, function: Callable[..., Any], wanted: bool = False) -> None:
        self.wanted = wanted
        self.function = function
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def __call__(self, *arguments: Any) -> Any:
        # The executable of a frozen program is that program, and not Python.
        if self.wanted and not getattr(sys, "frozen", False):
            with suppress(Exception):
                return self._in_process(arguments)
            # It must not go on with the call while this thread makes it too.
            if process := self._processes.get(threading.get_ident()):
                process.kill()
                process.wait()
        return self.function(*arguments)

    def close(self) -> None:
        self.wanted = False
        for process in list(self._processes.values()):
            with suppress(OSError), process:
                process.kill()

    def _in_process(self, arguments: tuple[Any, ...]) -> Any:
        thread, messages = threading.get_ident(), [pickle.dumps(arguments)]
        if thread not in self._processes:
            messages.insert(0, pickle.dumps(self.function))
            # In a session of its own it is spared Ctrl-C, so its shard is finished and kept as a thread's is.
            self._processes[thread] = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        process = self._processes[thread]
        assert process.stdin and process.stdout
        for message in messages:
            pickle.dump(message, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)


def keep_freed_memory() -> None:
    """Spare the page faults of mapping each shard's buffers anew.

    glibc gives large blocks straight back to the system, until it has once seen a larger one freed.
    """
    bytes(16 << 20)


def serve() -> None:
    """Take a function from standard input, then answer calls of it until the input ends or a call fails."""
    answers, messages = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[bytes]()
    os.dup2(2, 1)
    gc.set_threshold(100_000)
    keep_freed_memory()

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(sys.stdin.buffer))
        finally:
            # The input ends when the parent does, even by SIGKILL, and no shard may be written after that.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    try:
        function = pickle.loads(messages.get())
        while True:
            answers.write(pickle.dumps(function(*pickle.loads(messages.get()))))
            answers.flush()
    finally:
        os._exit(1)
