"""`squad-data audit`: report on a data set, and write a repaired copy."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bridge.errors import counted

from ..settings import DEFAULT_MAX_ANSWER_LENGTH, ReadOptions
from . import options
from .account_report import say_account, say_training_advice, training_lines
from .console import error, say, say_json, say_table, warning

if TYPE_CHECKING:
    from bridge.workers.shards import Compute

    from ..audit.fixing import Fixed
    from ..audit.report import Finding, Report
    from ..features.preprocessing import Choices

_EXAMPLES, _EXAMPLE_WIDTH = 3, 40


@click.command("audit")
@options.sources_argument
@click.option("--fix", type=options.PATH, metavar="OUT.json", help="Write a repaired copy, as standard SQuAD JSON.")
@click.option("--html", type=options.PATH, metavar="FILE", help="Write the report as one self-contained page.")
@click.option("--against", metavar="SOURCE", help="Count the contexts that this other split has too.")
@click.option("--against-split", metavar="NAME", help="The split of --against, or else of SOURCE, to compare with.")
@click.option(
    "--fail-above",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="Exit with status 1 if more than this share of the questions are repaired, guessed or unplaced.",
)
@options.choice_options
@click.option(
    "--max-answer-length", type=options.POSITIVE, default=DEFAULT_MAX_ANSWER_LENGTH, help="The longest span, in tokens."
)
@click.option("--language", metavar="CODE", help="Score as MLQA does for this language, such as zh or ar.")
@options.read_options
@options.cache_dir_option
@options.compute_options
@options.overwrite_flag
@options.json_flag
def command(
    sources: tuple[str, ...],
    fix: Path | None,
    html: Path | None,
    against: str | None,
    against_split: str | None,
    fail_above: float | None,
    choices: Choices,
    max_answer_length: int,
    language: str | None,
    reading: ReadOptions,
    cache_dir: Path | None,
    compute: Compute,
    overwrite: bool,
    as_json: bool,
) -> int:
    """Report on a data set, and write a repaired copy."""
    from bridge.storage.atomic import check_file_targets

    from ..audit.fixing import write_fixed
    from ..audit.survey import survey
    from ..checkpoints.folders import model_files
    from ..sources import open_source

    check_file_targets(
        [fix, html], [*sources, *filter(None, [against]), *model_files(choices.tokenizer)], overwrite=overwrite
    )
    source, other = open_source(sources, reading), None
    if against or against_split:
        other = open_source(against or sources, replace(reading, split=against_split))
    resolved = choices.resolve()
    report = survey(
        source,
        resolved.tokenizer,
        resolved.settings,
        max_answer_length=max_answer_length,
        language=language,
        against=other,
        cache_dir=cache_dir,
        compute=compute,
    )
    fixed = write_fixed(source, fix, choices.alignment) if fix else None
    if html:
        report.write_html(html)

    if as_json:
        say_json(report.as_json() | ({"fixed": asdict(fixed)} if fixed else {}))
    else:
        _say_report(report)
        if fix and fixed:
            _say_fixed(fixed, fix, confident=choices.alignment == "confident")
        if html:
            say(f"Wrote the report to {html}")
    if report.hint:
        warning(report.hint)
    if fail_above is not None and report.faulty_share > fail_above:
        faulty = f"{report.faulty_share:.2%} of the questions are repaired, guessed or unplaced"
        error(f"{faulty}, above the {fail_above:.2%} allowed")
        return 1
    return 0


def _say_report(report: Report) -> None:
    from ..audit.report import shown_answers
    from ..features.account import unknown_tokens

    say_account(report.source, report.account, training_lines(report.account))
    if report.answers:
        say("All answers, not only those trained on")
    for kind in shown_answers(report):
        say(f"  {kind.count:>9,}  {kind.label}")
        for finding in kind.findings[:_EXAMPLES]:
            say(f"{'':15}{_example(finding)}")
    say("Checks")
    for name, tally in report.checks.items():
        such_as = f", such as {', '.join(tally.examples[:_EXAMPLES])}" if tally.count else ""
        say(f"  {tally.count:>9,}  {report.CHECK_LABELS[name]}{such_as}")
    say(f"Rows with {report.tokenizer}")
    say("     length  stride        rows  padding  answers in no window")
    for one in report.lengths:
        say(f"  {one.max_length:>9}{one.stride:>8}{one.rows:>12,}{one.padding_share:>9.1%}{one.in_no_window:>22,}")
    say_training_advice(report.account)
    if unknown_tokens(report.account).is_high:
        say("No best score is given, since so many tokens are unknown")
    elif scores := report.reachable:
        say(f"A perfect model reaches EM {scores['exact']:.2f} and F1 {scores['f1']:.2f} with these settings")


def _example(finding: Finding) -> str:
    text = finding.answer[:_EXAMPLE_WIDTH] + "…" * (len(finding.answer) > _EXAMPLE_WIDTH)
    given = f"at {finding.given_start:,}" if finding.given_start >= 0 else "with no offset"
    moved = f", placed at {finding.start:,}" if finding.start not in (-1, finding.given_start) else ""
    return f'{finding.id}: "{text}" {given}{moved}'


def _say_fixed(fixed: Fixed, path: Path, *, confident: bool) -> None:
    say(f"Wrote {counted(fixed.questions, 'question')} to {path}")
    say_table(
        [
            ("repeated ids renamed", fixed.renamed_ids),
            (f"blank{', guessed' * confident} or unplaced answers dropped", fixed.answers_dropped),
            ("questions left out", len(fixed.left_out)),
        ]
    )
    for key in fixed.left_out:
        say(f"    {key}")
