"""What `export`, `export-records` and `preprocess` share: their common options, and the report of what to run next."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from bridge.errors import counted
from bridge.models.signature import read_signature

from .console import say, say_table, warning
from .options import PATH, POSITIVE, Decorator, overwrite_flag, pairs, together

Manifest = dict[str, Any]

# Newer copies of ais_bench refuse a path with any other character, and an output folder with any wider permission.
_ODD_CHARACTER = re.compile(r"[^_A-Za-z0-9/.-]")
_WIDEST_PERMISSIONS = 0o750
# It is not `results`, where `run` may have written a folder that everyone can read.
_DEVICE_RESULTS = Path("npu_results")

out_option = click.option("--out", type=PATH, required=True, help="The folder to write: new, or empty.")
model_option = click.option(
    "--model", type=PATH, help="An ONNX file. Its inputs set the folders, dtypes and any fixed batch size and length."
)


def inputs_option(*other_flags: str) -> Decorator:
    """Add `--inputs`, which reads `A,B` as a list, and `X=A,Y=B` as a dict."""

    def parse(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
        if not value:
            return None
        names = [name.strip() for name in value.split(",")]
        return pairs(context, parameter, tuple(names)) if "=" in value else names

    help = "The column for each of the model's inputs, in order or by name. Default: as their names say."
    return click.option("--inputs", *other_flags, "inputs", metavar="[INPUT=]COLUMN,…", callback=parse, help=help)


row_selection_options = together(
    click.option("--limit", type=POSITIVE, help="Export only the first rows."),
    click.option("--sample", type=click.FloatRange(0, 1, min_open=True), help="Keep this share of the rows."),
    click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the sample."),
)
layout_options = together(
    click.option(
        "--layout",
        metavar="NAME|FILE",
        help="squad, mindspore-bert, modelzoo-bert, tinybert, speech, mass, or a YAML file of your own.",
    ),
    click.option("--format", type=click.Choice(["bin", "npy"]), default="bin", help="Of the input files."),
    overwrite_flag,
)


def report_export(out: Path, manifest: Manifest, model: Path | None = None, *, dtype_given: bool = False) -> None:
    """Say what was written, and give the converter's and the runner's command for each length."""
    rows, batches, size = manifest["rows"], manifest["batches"], manifest["batch_size"]
    buckets = manifest.get("buckets", [manifest])
    say(f"Exported {counted(rows, 'row')} to {out}, in the {manifest['layout']} layout")
    counts = [("filler rows", batches * size - rows), ("dropped rows", manifest["dropped_rows"])]
    contents = _bucket_lines(manifest) if "buckets" in manifest else _array_lines(manifest)
    say_table([("batches", f"{batches:,} of {size:,}"), *[count for count in counts if count[1]], *contents])

    if not model and manifest["layout"] == "mindspore-bert" and size != 1:
        say("The model zoo exports its BERT at batch size 1; for that model, add --batch-size 1.")
    is_int32 = any(entry["dtype"] == "int32" for entry in _model_inputs(buckets[0]))
    if not model and not dtype_given and is_int32 and manifest["layout"] in ("squad", "columns"):
        say("The inputs are int32. Models from PyTorch take int64: add --dtype int64, or --model to read it there.")
    if model:
        words = [_not_a_flag(str(out)), "--model", _not_a_flag(str(model)), "--out", "reference"]
        say("Run it on this machine:")
        say(f"  squad-data run {shlex.join(words)}")
    if model and read_signature(model).is_int8:
        say("The model is int8, which is for ONNX Runtime on a CPU. Ascend needs one that is not quantized.")
        return
    _say_ascend_commands(out, buckets, model)
    _warn_of_refusals(out, buckets[0], model)


def _say_ascend_commands(out: Path, buckets: Sequence[Manifest], model: Path | None) -> None:
    stem = _ODD_CHARACTER.sub("_", model.stem) if model else "model"
    names = [_not_a_flag(f"{stem}_{bucket['length']}" if "length" in bucket else stem) for bucket in buckets]
    say("For Ascend, convert the model" + (":" if model else " with these shapes, under its own input names:"))
    for bucket, name in zip(buckets, names, strict=True):
        say(f"  {_converter_command(bucket, model, name)}")
    say("Run it on the device. For several, add --device 0,1 and, if your runner has the option, --divide_input 1:")
    for bucket, name in zip(buckets, names, strict=True):
        place = _not_a_flag(str(out / bucket.get("folder", "")))
        folders = ",".join(f"{place}/{entry['path']}" for entry in _model_inputs(bucket))
        # With a folder for each length, running one again replaces its results.
        inner = ["--output_dirname", bucket["folder"]] if "folder" in bucket else []
        words = ["--model", f"{name}.om", "--input", folders, "--output", str(_DEVICE_RESULTS), *inner]
        say(f"  python3 -m ais_bench {shlex.join(words)} --outfmt BIN")


def _warn_of_refusals(out: Path, bucket: Manifest, model: Path | None) -> None:
    """Warn of whatever in the printed commands Ascend's tools would refuse or misread."""
    if "," in str(out) or ".bin" in str(out):
        warning(f"runners misread a path with a comma or .bin in it; rename {out} before you run them")
    # The export is complete, so a working folder that has been deleted must not turn this advice into a failure.
    with suppress(FileNotFoundError):
        for path in filter(None, (out, model, _DEVICE_RESULTS)):
            if odd := _ODD_CHARACTER.search(whole := Path(os.path.abspath(path)).as_posix()):
                advice = "use letters, digits and _ . - in paths there"
                warning(f"Ascend's tools may refuse {whole} for its {odd[0]!r}; {advice}")
                break
    if _DEVICE_RESULTS.is_dir() and _DEVICE_RESULTS.stat().st_mode & 0o777 & ~_WIDEST_PERMISSIONS:
        warning(f"ais_bench may refuse {_DEVICE_RESULTS}, which others can use; run: chmod 750 {_DEVICE_RESULTS}")
    for name in bucket["model"]["inputs"] if model else ():
        if ";" in name or name != name.strip():
            warning(f"atc's --input_shape cannot carry the input name {name!r}; rename that input in {model}")


def _model_inputs(bucket: Manifest) -> list[Manifest]:
    return [entry for entry in bucket["inputs"] if entry["path"] in bucket["model_inputs"]]


def _array_lines(manifest: Manifest) -> list[tuple[str, str]]:
    entries: Sequence[Manifest] = manifest["inputs"] + manifest["gathered"]
    return [(entry["path"], f"{entry['dtype']} {tuple(entry['shape'])}") for entry in entries]


def _bucket_lines(manifest: Manifest) -> list[tuple[str, str]]:
    buckets = manifest["buckets"]
    lines = [
        (bucket["folder"], f"{counted(bucket['rows'], 'row')} in {counted(bucket['batches'], 'batch')}")
        for bucket in buckets
    ]
    return [*lines, ("in each", ", ".join(f"{entry['path']} ({entry['dtype']})" for entry in buckets[0]["inputs"]))]


def _converter_command(bucket: Manifest, model: Path | None, name: str) -> str:
    inputs = _model_inputs(bucket)
    names = bucket["model"]["inputs"] if model else [entry["column"] for entry in inputs]
    shapes = ";".join(f"{name}:{','.join(map(str, entry['shape']))}" for name, entry in zip(names, inputs, strict=True))
    input_shape = f"--input_shape={shlex.quote(shapes)}"
    if not model:
        return input_shape
    files = f"--model={shlex.quote(str(model))} --output={shlex.quote(name)}"
    return f'atc --framework=5 {files} --input_format=ND {input_shape} --soc_version="$SOC_VERSION"'


def _not_a_flag(path: str) -> str:
    """Keep a path that begins with a hyphen from being read as an option."""
    return f"./{path}" if path.startswith("-") else path
