"""How much of a run stays on the machine that drives a cluster, which bounds how far more workers can help."""

import argparse
import tempfile
import time
from pathlib import Path

import distributed

from benchmarks.harness import SQUAD_DATA, grown_corpus, measure

# Runs the command line, and prints the processor time that it used.
DRIVER = (
    "import sys, time; from squad_data.commands import run; assert not run(sys.argv[1:]); print(time.process_time())"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=875_990)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        data = grown_corpus(Path(folder), parser.parse_args().questions)
        where = ["--cache-dir", folder, "--scheduler", cluster.scheduler_address]
        for label, command in {
            "prepare": ["prepare"],
            "export, warm cache": ["export", "--out", f"{folder}/out"],
        }.items():
            before = sum(client.run(time.process_time).values())
            run = measure([SQUAD_DATA[0], "-c", DRIVER, *command, data, *where])
            workers, driver = sum(client.run(time.process_time).values()) - before, float(run.output.split()[-1])
            share = driver / (driver + workers)
            print(f"{label:<20} {run}   driver {driver:.1f} s, workers {workers:.1f} s: serial share {share:.0%}")


if __name__ == "__main__":
    main()
