"""Find a run's result files in a runner's output folder, and the time that the device took.

Output k of `STEM.bin` is `STEM_k` or `STEM_output_k`, as .bin, .npy or .txt. Files are matched to batches by the number
in their names, never by listing order. They may lie in:

    RESULTS/
    RESULTS/NAME/                  where NAME is a timestamp, or what ais_bench was told to call it
    RESULTS/NAME/device0/          one folder for each device; newer copies of ais_bench write `device0_0`

A bucket's results may also stand in any of these ways under `RESULTS/length_N/`.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections import Counter
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from ..errors import DataError, counted, warn
from ..ordering import natural_key
from .reader import ExportFolder

ResultPaths = dict[tuple[int, int], Path]
"""A bucket's files, by batch and output."""

_DEVICE = re.compile(r"device[0-9]+(_[0-9]+)?")
# ais_bench waits this long for all its devices to load the model.
_START_UP_SECONDS = 10


def find_run(bucket: ExportFolder, results: Path) -> tuple[ResultPaths, dict[str, ResultPaths]]:
    """Find the files of one run of a bucket. Of several that ais_bench named by their time, the latest is taken.

    Unless it is told to divide them, the newest ais_bench gives every device all the batches. The first device's files
    are the run's, and the copies that differ from those come with them, by device.
    """
    if not results.is_dir():
        raise DataError(f"the results folder {results} does not exist")
    own_folder = results / bucket.path.name
    others = _runs_in(bucket, results)
    runs = _runs_in(bucket, own_folder) if "length" in bucket.manifest and own_folder.is_dir() else {}
    runs = runs or others
    if not runs:
        raise DataError(f"{results} holds no results for {bucket.path}, such as {bucket.stem(0)}_0.bin")
    *earlier, latest = runs
    if earlier and not all(map(_start_time, runs)):
        # A folder that holds only one length cannot be scored, and one that holds two runs itself would not help.
        can_name = "length" not in bucket.manifest and not _DEVICE.fullmatch(latest.name)
        advice = f"name the folder of one, such as {latest}" if can_name else "move all but one elsewhere"
        raise DataError(f"{results} holds {len(runs)} runs of {bucket.path}, in {', '.join(map(str, runs))}; {advice}")
    if left_out := [place for place in runs | others if place != latest]:
        warn(
            f"{bucket.path} was run {len(left_out) + 1} times; using {latest}, and not {', '.join(map(str, left_out))}"
        )
    paths = {key: path for own in reversed(runs[latest].values()) for key, path in own.items()}
    copies: dict[str, ResultPaths] = {}
    for device, own in runs[latest].items():
        for key, copy in own.items():
            if copy != paths[key] and copy.read_bytes() != paths[key].read_bytes():
                copies.setdefault(device, {})[key] = copy
    for key, copy in (next(iter(own.items())) for own in copies.values()):
        warn(
            f"{copy} differs from {paths[key]}, and each must meet the limits; a device is faulty, or the folder "
            "holds files of an earlier run, so run again into an empty one"
        )
    return paths, copies


def check_complete(bucket: ExportFolder, paths: ResultPaths, outputs: int) -> None:
    example = next(iter(paths.values()))
    for (batch, _), path in paths.items():
        if batch >= bucket.batches:
            raise DataError(
                f"{path} is for batch {batch}, and {bucket.path} has only {bucket.batches:,}; "
                "these results are from another export"
            )
    if missing := bucket.batches * outputs - len(paths):
        wanted = ((batch, output) for batch in range(bucket.batches) for output in range(outputs))
        batch, output = next(key for key in wanted if key not in paths)
        infix = "_output_" if "_output_" in example.name.removeprefix(bucket.stem("")) else "_"
        name = example.with_name(f"{bucket.stem(batch)}{infix}{output}{example.suffix}")
        more = f", and {missing - 1:,} more" if missing > 1 else ""
        hint = ", and each device ran only its share" if _DEVICE.fullmatch(example.parent.name) else ""
        raise DataError(f"{name} is missing{more}; the export has {counted(bucket.batches, 'batch')} to run{hint}")


def device_seconds(runs: Collection[ResultPaths]) -> float | None:
    """Add up the time that the device computed for, over all buckets, or give None if a summary file is lacking.

    Devices work at the same time, so a bucket takes as long as its slowest one.
    """
    shares = [Counter(path.parent for (_, output), path in paths.items() if not output) for paths in runs]
    folders = [folder for share in shares for folder in share]
    means = {folder: _mean_milliseconds(folder) for folder in folders}
    # Buckets that were written to one folder have overwritten each other's summary.
    if len(means) < len(folders) or not all(0 < mean < math.inf for mean in means.values()):
        return None
    return sum(max(means[folder] * batches for folder, batches in share.items()) for share in shares) / 1000


def _mean_milliseconds(folder: Path) -> float:
    """Read a batch's mean time from the summary that ais_bench writes beside a folder, or give 0."""
    try:
        return float(
            json.loads(Path(f"{os.path.abspath(folder)}_summary.json").read_bytes())["NPU_compute_time"]["mean"]
        )
    except (OSError, ValueError, LookupError, TypeError):
        return 0


def _runs_in(bucket: ExportFolder, folder: Path) -> dict[Path, dict[str, ResultPaths]]:
    """Give each run in a folder or one level below it, in the order of their names, with its files by device."""
    runs: dict[Path, dict[str, ResultPaths]] = {}
    for place in [folder, *(child for child in _folders_in(folder) if not _DEVICE.fullmatch(child.name))]:
        if paths := _files_in(bucket, place):
            runs[place] = {"": paths}
        devices = [child for child in _folders_in(place) if _DEVICE.fullmatch(child.name)]
        if shared := {device.name: own for device in devices if (own := _files_in(bucket, device))}:
            # Each device reads the clock for itself, so one run's devices may stand under two timestamps.
            last = next(reversed(runs), None)
            if last and _started_together(last, place) and runs[last].keys().isdisjoint([*shared, ""]):
                shared = runs.pop(last) | shared
            runs[devices[0] if paths else place] = shared
    return runs


def _start_time(folder: Path) -> datetime | None:
    """Read the timestamp that ais_bench names a folder by."""
    try:
        return datetime.strptime(folder.name, "%Y_%m_%d-%H_%M_%S")
    except ValueError:
        return None


def _started_together(first: Path, second: Path) -> bool:
    early, late = _start_time(first), _start_time(second)
    return bool(early and late and (late - early).total_seconds() <= _START_UP_SECONDS)


def _folders_in(folder: Path) -> list[Path]:
    """A link to the folder itself or to one beside it, as in `latest`, is no further run."""
    with os.scandir(folder) as entries:
        found = sorted((folder / entry.name for entry in entries if entry.is_dir()), key=natural_key)
    here = folder.resolve()
    return [path for path in found if not (path.is_symlink() and here in (path.resolve(), path.resolve().parent))]


def _files_in(bucket: ExportFolder, folder: Path) -> ResultPaths:
    before, _, after = map(re.escape, bucket.stem("\0").partition("\0"))
    pattern = re.compile(rf"{before}([0-9]+){after}_(?:output_)?([0-9]{{1,3}})\.(?:bin|npy|txt)")
    paths: ResultPaths = {}
    for name in sorted(os.listdir(folder)):
        if match := pattern.fullmatch(name):
            key = int(match[1]), int(match[2])
            if key in paths:
                raise DataError(f"{paths[key]} and {name} are the same result, from two runs; keep one run a folder")
            paths[key] = folder / name
    return paths
