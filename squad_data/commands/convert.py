"""`squad-data convert`: a checkpoint or a trained Keras model to an ONNX file or a transformers folder."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from .console import say, say_json, say_table
from .options import PATH, POSITIVE, json_flag, overwrite_flag, window_options


@click.command("convert")
@click.argument("checkpoint")
@click.option("--out", type=PATH, required=True, help="The ONNX file or the transformers folder to write.")
@click.option("--format", type=click.Choice(["onnx", "transformers"]), default="onnx", help="What to write.")
@click.option("--quantize", type=click.Choice(["int8"]), help="For serving on a CPU. It is not meant for atc.")
@click.option("--pack/--no-pack", default=None, help="Take packed rows. Default: only if a .keras model does.")
@click.option("--batch-size", type=POSITIVE, help="Fix the rows in a batch. Default: any number.")
@window_options
@overwrite_flag
@json_flag
def command(checkpoint: str, out: Path, as_json: bool, **options: Any) -> None:
    """Convert a model to ONNX, or save it for transformers.

    CHECKPOINT is a Hugging Face name or folder, or a .keras file. The result carries its tokenizer and window settings.
    An ONNX file is run in ONNX Runtime before it appears. It takes rows of any length, unless you give --max-length.
    """
    from ..conversion import convert

    done = convert(checkpoint, out, **options)
    if as_json:
        say_json(asdict(done) | {"path": str(out)})
        return
    settings = done.settings
    windows = f"{settings.max_length} tokens, stride {settings.stride}, {settings.order}"
    table: list[tuple[str, Any]] = [
        ("tokenizer", done.tokenizer),
        ("windows", f"{windows}, questions up to {settings.max_question_length}"),
    ]
    if done.format == "onnx":
        shape = [("batch size", done.batch_size or "any"), ("length", done.max_length or "any")]
        table = [("rows", "packed" if done.packed else "plain"), *shape, *table]
        checked = f"within {done.largest_difference:.1e} of {done.checked_against}, in ONNX Runtime"
        table.append(("logits", f"{checked}, before quantizing" if done.quantize else checked))
    if done.quantize:
        table.append(("weights", f"{done.quantize}, for ONNX Runtime on a CPU; not meant for atc"))
    say(f"Wrote {out}")
    say_table(table)
    if not done.head_trained:
        say("Its span head is untrained, so fine-tune the model before you use its answers.")
    elif done.format == "onnx":
        say(f"Next: squad-data export DATA --model {shlex.quote(str(out))} --out inputs")
    else:
        say(f"Next, in Python: transformers.AutoModelForQuestionAnswering.from_pretrained({str(out)!r})")
