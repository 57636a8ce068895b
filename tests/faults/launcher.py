"""Runs a command with small shards, and sends itself a signal just before its Nth change to the given folder.

    python -m tests.faults.launcher FOLDER SIGNAL N ARGUMENT...

Counting changes, not seconds, hits the same moments on any machine. With N = 0 it prints how many there were.
N may also name a kind of change, such as os.rename.
"""

import importlib
import itertools
import os
import signal
import sys

SMALL_SHARDS = {
    "squad_data.sources.sharding.SHARD_QUESTIONS": 16,
    "bridge.exports.writer.MAX_SHARD_BATCHES": 4,
    "squad_data.loaded_model._TOKENS_PER_PART": 500,
    "bridge.packing.writer.TOKENS_PER_FILE": 1024,
    "squad_data.graphcore.loader.GENERATED_EXAMPLES": 8,
}
ONLY_FOR = {
    "squad_data.loaded_model": "predict",
    "bridge.packing.writer": "pack",
    "squad_data.graphcore.loader": "graphcore",
}
CHANGES = {"os.rename", "os.mkdir", "os.rmdir", "os.remove", "shutil.rmtree"}


def main():
    folder, name, moment, *arguments = sys.argv[1:]
    for path, value in SMALL_SHARDS.items():
        module, _, constant = path.rpartition(".")
        if ONLY_FOR.get(module, arguments[0]) == arguments[0]:
            setattr(importlib.import_module(module), constant, value)
    changes = itertools.count(1)

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        # Deleting a tree names its files relative to their open folder.
        ours = (writes or event in CHANGES) and (str(details[0]).startswith(folder) or event == "os.remove")
        if ours and moment in (str(next(changes)), event):
            os.kill(os.getpid(), getattr(signal, name))

    from squad_data import commands

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    sys.addaudithook(watch)
    sys.argv[1:] = arguments
    try:
        commands.main()
    finally:
        print(next(changes) - 1)


if __name__ == "__main__":
    main()
