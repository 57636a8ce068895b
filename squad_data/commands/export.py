"""`export`: question-answering data to a device's input files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..settings import DEFAULT_MAX_WINDOWS_PER_ROW, MAX_WINDOWS_PER_ROW_LIMIT, ReadOptions
from . import options
from .account_report import account_summary, report_account
from .console import say, say_json
from .export_report import inputs_option, layout_options, model_option, out_option, report_export

if TYPE_CHECKING:
    from ..features.preprocessing import Choices


def _parse_buckets(context: click.Context, parameter: click.Parameter, value: str | None) -> int | list[int] | None:
    if value is None:
        return None
    numbers = [options.POSITIVE(part, parameter, context) for part in value.removesuffix(",").split(",")]
    return numbers if "," in value else int(numbers[0])


@click.command("export")
@options.sources_argument
@out_option
@model_option
@click.option("--batch-size", type=options.POSITIVE, help="Rows in a file. Default: the model's, the layout's, or 32.")
@options.choice_options
@click.option(
    "--buckets",
    metavar="N|LENGTH,…",
    callback=_parse_buckets,
    help="Pad less, by exporting at the N lengths that waste least, or at these lengths.",
)
@layout_options
@inputs_option("--columns")
@click.option("--dtype", metavar="DTYPE", help="Of the inputs, such as int64. Default: the model's, else int32.")
@click.option("--pack", is_flag=True, help="Put several windows in each row, for a model that can keep them apart.")
@click.option(
    "--max-windows-per-row",
    type=click.IntRange(1, MAX_WINDOWS_PER_ROW_LIMIT),
    default=DEFAULT_MAX_WINDOWS_PER_ROW,
    help="The most windows in a packed row.",
)
@options.read_options
@options.cache_dir_option
@options.compute_options
@options.json_flag
def command(
    sources: tuple[str, ...],
    out: Path,
    choices: Choices,
    reading: ReadOptions,
    cache_dir: Path | None,
    compute: Any,
    as_json: bool,
    **export_options: Any,
) -> None:
    """Turn question-answering data into a device's input files.

    SOURCE is a file in any usual format, several files, `synthetic`, `tfds:squad` or `hf:NAME`. A model that
    `convert` wrote brings its own tokenizer and window settings.
    """
    from ..device.export import QuestionExportOptions, export_questions
    from ..sources import open_source

    source, asked = open_source(sources, reading), QuestionExportOptions(**export_options)
    rows, manifest = export_questions(source, out, choices, asked, cache_dir, compute)
    summary = account_summary(rows)
    if "buckets" in manifest:
        tokens = manifest["batch_size"] * sum(bucket["batches"] * bucket["length"] for bucket in manifest["buckets"])
        plain_tokens = manifest["batch_size"] * manifest["batches"] * rows.length
        padding = 1 - rows.features.account.tokens / tokens
        summary |= {"device_tokens": tokens, "times_fewer_tokens": plain_tokens / tokens, "padding_share": padding}
    if as_json:
        say_json({**summary, **manifest})
        return
    report_account(source.name, rows, [("tokenizer", manifest["details"]["squad"]["tokenizer"])], "validation")
    if "buckets" in manifest and tokens >= plain_tokens:
        say(f"Buckets save nothing here: the device gets as many tokens as at length {rows.length:,} alone")
    elif "buckets" in manifest:
        say(
            f"With buckets, the device gets {tokens:,} tokens, "
            f"{plain_tokens / tokens:.2f} times fewer than at length {rows.length:,} alone"
        )
    elif summary["padding_share"] > 0.5 and not asked.pack and not asked.model:
        say("Over half of the tokens are padding; --buckets 4 or a shorter --max-length cuts it.")
    report_export(out, manifest, export_options["model"], dtype_given=bool(asked.dtype))
