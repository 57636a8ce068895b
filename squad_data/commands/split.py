"""`squad-data split`: training, validation and test files that share no context."""

from __future__ import annotations

from pathlib import Path
from typing import get_args

import click

from bridge.errors import counted

from ..settings import ReadOptions, SplitBy, SplitSettings
from . import options
from .console import say, say_json, say_table, warning


@click.command("split")
@options.sources_argument
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="The folder for the SQuAD JSON files.")
@click.option("--validation", metavar="SHARE", default=0.1, help="The share of the questions for validation.json.")
@click.option("--test", metavar="SHARE", type=float, help="The share for test.json. Default: no such file.")
@click.option(
    "--by",
    type=click.Choice(get_args(SplitBy)),
    default=SplitSettings.by,
    help="Keep each context's questions together, or each title's too.",
)
@options.read_options
@options.overwrite_flag
@options.json_flag
def command(
    sources: tuple[str, ...],
    out: Path,
    validation: float,
    test: float | None,
    by: SplitBy,
    reading: ReadOptions,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Split data into files that share no context."""
    from bridge.storage.atomic import check_file_targets

    from ..sources import open_source
    from ..sources.splitting import Split

    settings = SplitSettings(validation, test, by, reading.seed)
    split = Split(open_source(sources, reading), settings)
    paths = {name: out / f"{name}.json" for name in split.names}
    check_file_targets(paths.values(), sources, overwrite=overwrite)
    split.write(out)
    if not test and (out / "test.json").exists():
        warning(f"{out / 'test.json'} is not from this split, and may share contexts with the new files")

    assignment = split.assignment
    total = len(assignment.sides)
    if as_json:
        sides = {
            name: {"path": str(path), "questions": assignment.questions(name), "contexts": assignment.contexts[name]}
            for name, path in paths.items()
        }
        say_json({"questions": total, **sides, "notes": split.source.notes})
        return
    say(f"Read {counted(total, 'question')} from {split.source.name}")
    say_table(split.source.notes.items())
    for name, path in paths.items():
        count, contexts = assignment.questions(name), counted(assignment.contexts[name], "context")
        say(f"Wrote {counted(count, 'question')} ({count / total:.1%}) on {contexts} to {path}")
