"""Time squad-data beside its peers, and print one table. With no public files, it runs on synthetic data."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import re
import tempfile
import warnings
from pathlib import Path

from benchmarks.corpus import PUBLIC_FILES
from benchmarks.harness import HEADER, Bench
from bridge import DataWarning
from bridge.workers.shards import cores

BENCHMARKS = {
    "answering": "answering.short_contexts",
    "documents": "answering.long_documents",
    "training": "training.fine_tuning",
    "input": "training.input_pipeline",
    "preparing": "preparing.preparing",
    "cluster": "preparing.cluster_share",
    "devices": "routes.routes",
    "scoring": "scoring.scoring",
    "pack": "toolkits.packing",
    "tinybert": "toolkits.tinybert",
}


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if os.path.exists("/proc/cpuinfo") else ""
    name = found[1] if (found := re.search(r"model name\s*: (.*)", info)) else platform.processor()
    flags = {"avx2": "AVX2", "avx512f": "AVX-512", "_vnni": "VNNI", "amx_tile": "AMX"}
    has = ", ".join(label for flag, label in flags.items() if flag in info)
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{cores()} cores of {name}{f' ({has})' * bool(has)}, {system}"


def main() -> None:
    files = "".join(f"\n  {file.names[-1]:<18} {file.place}" for file in PUBLIC_FILES)
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"the public files, and where to get them:{files}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--data", type=Path, help="the folder with your copies of the public files")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for every size, such as 0.05 for a try")
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    warnings.simplefilter("ignore", DataWarning)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    print(f"{machine()}\n\n{HEADER}", flush=True)
    for name in options.only:
        module, function = BENCHMARKS[name].split(".")
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SQUAD_DATA_CACHE"] = f"{folder}/cache"
            bench = Bench(Path(folder), options.data and options.data.resolve(), options.scale)
            for row in getattr(importlib.import_module(f"benchmarks.{module}"), function)(bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
