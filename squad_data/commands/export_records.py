"""`export-records`: any record files to a device's input files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .console import say_json
from .export_report import inputs_option, layout_options, model_option, out_option, report_export, row_selection_options
from .options import PATH, POSITIVE, json_flag, pairs


def _names(_context: click.Context, _parameter: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [name.strip() for name in value.split(",")]


def _lengths(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, list[int]]:
    given = pairs(context, parameter, values)
    return {name: [POSITIVE(size, parameter, context) for size in sizes.split(",")] for name, sizes in given.items()}


def _numbers(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    given = pairs(context, parameter, values)
    return {
        name: (click.INT if text.lstrip("-").isdigit() else click.FLOAT)(text, parameter, context)
        for name, text in given.items()
    }


@click.command("export-records")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@out_option
@model_option
@inputs_option()
@click.option("--columns", metavar="A,B,…", callback=_names, help="The columns to read, in order. Default: all.")
@click.option("--rename", metavar="OLD=NEW", multiple=True, callback=pairs, help="Rename a column. Repeatable.")
@click.option(
    "--dtype",
    "dtypes",
    metavar="[COLUMN=]DTYPE",
    multiple=True,
    help="Cast a column; without a name, every integer or every float column. Repeatable.",
)
@click.option("--pad-to", metavar="COLUMN=LENGTH", multiple=True, callback=_lengths, help="Pad rows. Repeatable.")
@click.option("--pad-value", metavar="COLUMN=NUMBER", multiple=True, callback=_numbers, help="Pad with this, not 0.")
@click.option("--batch-size", type=POSITIVE, help="Rows in a file. Default: the model's, the layout's, or 1.")
@click.option("--remainder", type=click.Choice(["pad", "drop"]), default="pad", help="What a short last batch gets.")
@row_selection_options
@click.option("--schema", type=PATH, help="A MindSpore schema file, for TFRecord files.")
@click.option("--split", help="The split of a saved Hugging Face data set.")
@layout_options
@json_flag
def command(files: tuple[Path, ...], out: Path, as_json: bool, **options: Any) -> None:
    """Turn record files into a device's input files.

    FILE is TFRecord or MindRecord files, a saved Hugging Face data set, or a packed folder. Files are read one after
    another, in natural order. Options name columns as the source does.
    """
    from bridge.record_files.export_source import RecordExportOptions, export_records

    manifest = export_records(files, out, RecordExportOptions(**options))
    if as_json:
        say_json(manifest)
    else:
        report_export(out, manifest, options["model"], dtype_given=bool(options["dtypes"]))
