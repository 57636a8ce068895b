"""`graphcore`: write the data and the loader for Graphcore's script."""

from __future__ import annotations

from pathlib import Path

import click

from bridge.errors import counted

from ..settings import DEFAULT_TOKENIZER, FeatureSettings, ReadOptions
from . import options
from .console import say, say_json, say_table


@click.command("graphcore")
@click.argument("train")
@click.argument("validation")
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="The folder to write.")
@options.tokenizer_option
@click.option("--max-length", default=FeatureSettings.max_length, help="The script's max_seq_length.")
@options.read_options
@options.overwrite_flag
@options.trust_flag
@options.json_flag
def command(
    train: str,
    validation: str,
    out: Path,
    tokenizer: str | None,
    max_length: int,
    reading: ReadOptions,
    overwrite: bool,
    trust_remote_code: bool,
    as_json: bool,
) -> None:
    """Write data and a loader for Graphcore's run_squad.py.

    The loader needs only Python 3.8, numpy and TensorFlow 2.6. A source that has splits, such as tfds:squad, is read at
    `train` for TRAIN, and at `validation` or --split for VALIDATION.
    """
    from bridge.tokenizers.definition import load_tokenizer

    from ..graphcore.folder import MODULE_FILE, write_folder
    from ..graphcore.standalone import SPLITS

    definition = load_tokenizer(tokenizer or DEFAULT_TOKENIZER, trust_remote_code=trust_remote_code)
    parts = write_folder(train, validation, out, definition, max_length, reading, overwrite=overwrite)["parts"]
    counts = {split: {name: parts[split][name] for name in ("questions", "rows", "notes")} for split in SPLITS}
    if as_json:
        say_json({"out": str(out), "max_length": max_length, **counts})
        return
    for split, part in counts.items():
        rows, questions = counted(part["rows"], "row"), counted(part["questions"], "question")
        say(f"{split}: {rows} of {max_length} tokens, from {questions}")
        say_table(part["notes"].items())
    say(f"Wrote {out}. Copy it to the IPU machine, and there:")
    say(f"  1. Copy its {MODULE_FILE} over data_utils/squad_v1/{MODULE_FILE}.")
    say(f"  2. Give run_squad.py the folder as --dataset-dir, and a config whose max_seq_length is {max_length}.")
