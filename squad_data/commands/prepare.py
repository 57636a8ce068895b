"""`prepare`: question-answering data to the feature cache, and on request to TFRecord files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bridge.errors import counted

from ..settings import ReadOptions
from . import options
from .account_report import account_summary, report_account, say_training_advice, training_lines
from .console import say, say_json

if TYPE_CHECKING:
    from bridge.workers.shards import Compute

    from ..features.preprocessing import Choices


@click.command("prepare")
@options.sources_argument
@options.choice_options
@options.read_options
@click.option("--tfrecord", type=options.PATH, metavar="DIR", help="Also write the training rows as TFRecord shards.")
@options.overwrite_flag
@options.cache_dir_option
@options.compute_options
@options.json_flag
def command(
    sources: tuple[str, ...],
    choices: Choices,
    reading: ReadOptions,
    tfrecord: Path | None,
    overwrite: bool,
    cache_dir: Path | None,
    compute: Compute,
    as_json: bool,
) -> None:
    """Fill the feature cache from question-answering data."""
    from bridge.storage.atomic import check_target

    from ..batching.rows import Rows
    from ..features.cache import prepare
    from ..sources import open_source

    source = open_source(sources, reading)
    if tfrecord:
        check_target(tfrecord, "tfrecord", overwrite=overwrite)
    resolved = choices.resolve()
    features = prepare(source, resolved.tokenizer, resolved.settings, cache_dir, compute)
    summary = {**account_summary(Rows(features)), "cache": str(features.folder)}
    if tfrecord:
        from ..device.tfrecords import write_tfrecords

        manifest = write_tfrecords(features, tfrecord, overwrite=overwrite, compute=compute)
        summary |= {"tfrecord_rows": manifest["rows"], "tfrecord_files": manifest["record_files"]}
    if as_json:
        say_json(summary)
        return
    report_account(source.name, Rows(features), training_lines(features.account))
    say_training_advice(features.account)
    say(f"Cached in {features.folder}")
    if tfrecord:
        rows, files = counted(manifest["rows"], "labelled row"), counted(manifest["record_files"], "file")
        say(f"Wrote {rows} to {tfrecord}, in {files}")
