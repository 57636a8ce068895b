"""`export-records`: any record files to a device's input files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from .console import say_json
from .export_report import input_names, layout_options, model_option, out_option, report_export, row_selection_options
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
@click.option(
    "--inputs",
    metavar="[INPUT=]COLUMN,…",
    callback=input_names,
    help="The column for each of the model's inputs, in order or by name. Default: as their names say.",
)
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
def command(
    files: tuple[Path, ...],
    out: Path,
    model: Path | None,
    inputs: Any,
    columns: list[str] | None,
    rename: dict[str, str],
    dtypes: tuple[str, ...],
    pad_to: dict[str, list[int]],
    pad_value: dict[str, float],
    batch_size: int | None,
    remainder: Any,
    limit: int | None,
    sample: float | None,
    seed: int,
    schema: Path | None,
    split: str | None,
    layout: str | None,
    file_format: Any,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Turn record files into a device's input files.

    FILE is TFRecord or MindRecord files, a saved Hugging Face data set, or a packed folder. Files are read one after
    another, in natural order. Options name columns as the source does.
    """
    from bridge.adapters.intake import Intake
    from bridge.exports.layouts import Layout, load_layout
    from bridge.exports.writer import export
    from bridge.models.signature import read_signature
    from bridge.record_files.export_source import arranged, fixed_lengths, open_records, selected, wanted_by
    from bridge.storage.atomic import check_target
    from bridge.stream import BatchStream

    named = None if layout is None else load_layout(layout)
    signature = read_signature(model) if model else None
    check_target(out, "export", overwrite=overwrite)
    size = (
        (signature.fixed(0, "batch_size", batch_size) if signature else batch_size) or (named and named.batch_size) or 1
    )

    def opened(lengths: dict[str, list[int]], pad_value: dict[str, float]) -> tuple[BatchStream, Layout]:
        wanted = columns or (wanted_by(named, rename) if named else None)
        intake = Intake(wanted, lengths, pad_value, None if sample else limit)
        stream = open_records(files, intake, size, schema=schema, split=split)
        return arranged(stream, named, rename, dtypes, keep_order=columns is not None, model=signature, inputs=inputs)

    if signature:
        # A first look finds the columns that the model takes, which can then be padded to its lengths.
        pad_to = fixed_lengths(*opened(pad_to, {}), signature, rename) | pad_to
    stream, chosen = opened(pad_to, pad_value)
    manifest = export(
        selected(stream, limit, sample, seed) if sample else stream,
        out,
        layout=chosen,
        format=file_format,
        batch_size=size,
        remainder=remainder,
        overwrite=overwrite,
        model=signature,
        inputs=inputs,
    )
    if as_json:
        say_json(manifest)
    else:
        report_export(out, manifest, model, dtype_given=bool(dtypes))
