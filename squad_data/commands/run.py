"""`run`: a model over an export's files, on this machine."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bridge.errors import counted

from . import options
from .console import say, say_json, say_table

_SHOWN_OVERFLOWS = 5


@click.command("run")
@click.argument("folder", metavar="DIR", type=options.PATH)
@click.option("--model", type=options.PATH, required=True, help="An ONNX or a .keras file.")
@click.option("--out", type=options.PATH, required=True, help="The folder for the results: new, or empty.")
@click.option("--provider", metavar="NAME", help="ONNX Runtime's execution provider, such as cuda. Default: cpu.")
@click.option(
    "--precision",
    type=click.Choice(["float16"]),
    help="Rehearse a device's arithmetic on an ONNX model, and name the nodes that overflow.",
)
@options.overwrite_flag
@options.json_flag
def command(folder: Path, model: Path, out: Path, as_json: bool, **how: Any) -> None:
    """Run a model over an export, on this machine."""
    from ..device.reference_run import run_export

    run = run_export(folder, out, model=model, **how)
    if as_json:
        say_json({**asdict(run), "rows_per_second": run.rows_per_second})
        return
    say(f"Ran {counted(run.rows, 'row')} through {model}, and wrote the results to {out}")
    outputs = [
        (f"output {number}", f"{entry['name']}, {entry['dtype']} {tuple(entry['shape'])}".replace("None", "any"))
        for number, entry in enumerate(run.outputs)
    ]
    speed = f"{run.rows_per_second:,.1f} rows a second ({run.seconds:,.1f} s in {run.runtime})"
    if not how["precision"]:
        say_table([("batches", run.batches), *outputs, ("speed", speed)])
        return
    # A rehearsal's speed says nothing about the model's.
    say_table([("batches", run.batches), *outputs, ("nodes that overflow float16", len(run.overflows))])
    for overflow in run.overflows[:_SHOWN_OVERFLOWS]:
        say(f"    {overflow}")
    if any(overflow.in_layer_norm for overflow in run.overflows):
        say("Convert the checkpoint again with this release: `squad-data convert` keeps layer norms within float16.")
    if run.overflows:
        say("To keep float32 on the device, give atc --precision_mode_v2=origin, or list these nodes for --keep_dtype.")
