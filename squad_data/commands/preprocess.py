"""`preprocess`: the model zoo's three scripts, under their own flags."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..settings import MAX_LENGTH_LIMIT
from .console import say_json
from .export_report import report_export, row_selection_options
from .options import PATH, POSITIVE, Command, json_flag, overwrite_flag, together

if TYPE_CHECKING:
    from bridge.stream import BatchStream

_RESULT_PATH = "./preprocess_Result/"


def _script_option(name: str, **settings: Any) -> Callable[[Command], Command]:
    """Take a flag as the script spells it, and with hyphens, as our other commands and our messages do."""
    return click.option(f"--{name}", f"--{name.replace('_', '-')}", **settings)


_remainder_option = click.option(
    "--remainder",
    type=click.Choice(["drop", "pad"]),
    default="drop",
    help="Drop a short last batch, as the script does, or fill it by repeating its last row.",
)
_output_options = together(_remainder_option, row_selection_options, overwrite_flag, json_flag)


def _export_and_report(
    stream: BatchStream, layout: str, out: Path, remainder: Any, overwrite: bool, as_json: bool, **selection: Any
) -> None:
    from bridge.exports.writer import export
    from bridge.record_files.export_source import selected

    manifest = export(selected(stream, **selection), out, layout=layout, remainder=remainder, overwrite=overwrite)
    if as_json:
        say_json(manifest)
    else:
        report_export(out, manifest)


@click.group("preprocess")
def command() -> None:
    """Replace a model-zoo preprocess script, byte for byte."""


@command.command()
@_script_option("eval_data_dir", type=PATH, required=True, help="A record file, or a folder of them.")
@_script_option("schema_dir", default="", help="A MindSpore schema file for TFRecord input, or empty.")
@_script_option("dataset_type", type=click.Choice(["tfrecord", "mindrecord"]), default="tfrecord")
@_script_option("result_path", type=PATH, default=_RESULT_PATH, help="The folder to write: new, or empty.")
@_script_option("batch_size", type=POSITIVE, default=32, help="Rows in a file.")
@_output_options
def tinybert(
    eval_data_dir: Path, schema_dir: str, dataset_type: str, result_path: Path, batch_size: int, **output: Any
) -> None:
    """TinyBERT's inputs and labels, from TFRecord or MindRecord files."""
    from bridge.record_files.model_zoo import tinybert_stream

    _export_and_report(
        tinybert_stream(eval_data_dir, schema_dir, dataset_type, batch_size), "tinybert", result_path, **output
    )


@command.command()
@_script_option("data_path", type=PATH, required=True, help="ESPnet's data.json.")
@_script_option("chars_dict_path", type=PATH, required=True, help="The dictionary: one symbol a line.")
@_script_option("result_path", type=PATH, default=_RESULT_PATH, help="The folder to write: new, or empty.")
@_script_option("batch_size", type=POSITIVE, default=1, help="Utterances in a file.")
@_script_option("lfr_m", type=click.IntRange(1, MAX_LENGTH_LIMIT), default=4, help="Frames stacked into a row.")
@_script_option(
    "lfr_n", type=click.IntRange(1, MAX_LENGTH_LIMIT), default=3, help="Frames from the start of one row to the next."
)
@_script_option("seq_length", type=POSITIVE, default=512, help="Rows that an utterance is padded to.")
@_output_options
def speech(
    data_path: Path,
    chars_dict_path: Path,
    result_path: Path,
    batch_size: int,
    lfr_m: int,
    lfr_n: int,
    seq_length: int,
    **output: Any,
) -> None:
    """The speech transformer's inputs, from data.json and Kaldi archives."""
    from bridge.record_files.speech import Stacking, from_speech

    stream = from_speech(data_path, chars_dict_path, Stacking(lfr_m, lfr_n, seq_length), batch_size)
    _export_and_report(stream, "speech", result_path, **output)


@command.command()
@_script_option("config_path", type=PATH, help="The model's YAML file, which gives the next three their defaults.")
@_script_option("test_dataset", help="A TFRecord file, or a folder of them.")
@_script_option("batch_size", type=POSITIVE, help="Rows in a file. Without a config: 1.")
@_script_option("result_path", help=f"The folder to write: new, or empty. Without a config: {_RESULT_PATH}")
@_output_options
def mass(
    config_path: Path | None, test_dataset: str | None, batch_size: int | None, result_path: str | None, **output: Any
) -> None:
    """MASS's inputs for Gigaword, from TFRecord files."""
    from bridge.record_files.model_zoo import mass_settings, mass_stream

    settings = mass_settings(config_path, test_dataset=test_dataset, batch_size=batch_size, result_path=result_path)
    _export_and_report(mass_stream(settings), "mass", Path(settings.result_path or _RESULT_PATH), **output)
