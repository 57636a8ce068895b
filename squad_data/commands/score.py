"""`score`: a device's results, or an answers file, to EM and F1; or a classifier's results to its scores."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from bridge.errors import counted, with_flags

from ..device.acceptance import Limits
from ..evaluation import ScoreOptions
from ..settings import DEFAULT_MAX_ANSWER_LENGTH, ReadOptions
from . import options
from .compare import report_differences
from .console import error, say, say_json, say_table, warning

if TYPE_CHECKING:
    from ..device.classification import ClassScores
    from ..device.export_scores import ExportScores
    from ..evaluation.report import ScoreReport

_SHOWN_CHANGES = 10


def _numbers(_context: click.Context, _parameter: click.Parameter, value: str | None) -> list[int] | None:
    try:
        return None if value is None else [int(part) for part in value.split(",")]
    except ValueError:
        raise click.BadParameter(f"{value!r} is not of the form 0,1") from None


max_answer_length_option = click.option(
    "--max-answer-length",
    type=options.POSITIVE,
    help=f"In tokens. Default: the model's own, else {DEFAULT_MAX_ANSWER_LENGTH}.",
)
language_option = click.option(
    "--language", metavar="CODE", help="Normalize answers as MLQA does for it, such as zh or ar."
)
rules_option = click.option(
    "--rules", type=click.Choice(["2.0", "1.1"]), default="2.0", help="The SQuAD script; MLQA and MRQA follow 1.1."
)
report_option = click.option(
    "--report", type=options.PATH, help="Write a row for each question: .xlsx, .csv, .jsonl, or an .html page."
)
scoring_options = options.bundle(
    "scoring",
    ScoreOptions,
    n_best=click.option("--n-best", type=options.POSITIVE, default=20, help="Spans a question in --n-best-file."),
    separate=click.option("--separate", is_flag=True, help="Make those separate places, not variants of one."),
    max_answer_length=max_answer_length_option,
    null_threshold=click.option(
        "--null-threshold",
        type=float,
        help="Odds above this mean no answer. Default: that of export's --model, else 0, or none if every label has "
        "an answer; 1 with --gold.",
    ),
    language=language_option,
    rules=rules_option,
)
limit_options = options.bundle(
    "limits",
    Limits,
    min_retained=click.option(
        "--min-retained",
        type=click.FloatRange(0, 1, min_open=True),
        help="Exit with status 1 if a smaller share of the reference's F1, or accuracy, is retained, such as 0.99.",
    ),
    min_cosine=click.option(
        "--min-cosine",
        type=click.FloatRange(0, 1),
        help="Exit with status 1 if the logits are less similar to the reference's, such as 0.9999.",
    ),
    max_changed=click.option(
        "--max-changed",
        metavar="SHARE",
        type=click.FloatRange(0, 1),
        help="Exit with status 1 if a larger share of the answers differ from the reference's, such as 0.02.",
    ),
)


@click.command("score")
@click.argument("folder", metavar="[DIR", type=options.PATH, required=False)
@click.argument("results", metavar="RESULTS]", type=options.PATH, required=False)
@click.option(
    "--reference",
    type=options.PATH,
    help="Compare with these results, such as `run` writes, or with --gold this answers file.",
)
@limit_options
@report_option
@click.option("--predictions", type=options.PATH, help="The official answers file: written, or read with --gold.")
@click.option("--null-odds", type=options.PATH, help="The no-answer odds file: written, or read with --gold.")
@click.option("--n-best-file", type=options.PATH, help="Write each question's best spans here.")
@scoring_options
@click.option("--outputs", metavar="START,END", callback=_numbers, help="Which of the model's outputs are the logits.")
@click.option("--dtype", type=click.Choice(["float16", "bfloat16"]), help="Of two-byte results. Default: float16.")
@click.option("--transposed", is_flag=True, help="The model's one output is (B, 2, L), not (B, L, 2).")
@click.option("--gold", metavar="DATA", multiple=True, help="Score an existing answers file against this data.")
@options.read_options
@options.overwrite_flag
@options.json_flag
def command(
    folder: Path | None,
    results: Path | None,
    reference: Path | None,
    limits: Limits,
    report: Path | None,
    predictions: Path | None,
    null_odds: Path | None,
    n_best_file: Path | None,
    scoring: ScoreOptions,
    gold: tuple[str, ...],
    reading: ReadOptions,
    overwrite: bool,
    as_json: bool,
    **file_format: Any,
) -> int:
    """Turn a device's results into answers, EM and F1.

    A classifier's export, which has a label column, gives accuracy, F1 and the Matthews correlation.

    \b
    squad-data score DIR RESULTS [--reference RESULTS]
    squad-data score --gold DATA --predictions FILE [--reference FILE]
    """
    from bridge.storage.atomic import atomic_files, check_file_targets
    from bridge.storage.manifest import read_manifest

    from ..device.classification import score_classes
    from ..device.export_scores import score_export
    from ..device.folder import is_squad_export
    from ..evaluation.answer_files import score_answer_file, write_by_id, write_n_best
    from ..evaluation.report import check_report_path
    from ..sources import open_source

    if report:
        check_report_path(report)
    if gold and predictions and not folder:
        _refuse_unused("with --gold", "n_best_file", "n_best", "separate", "max_answer_length", *vars(limits))
        _refuse_unused("with --gold", *file_format)
        if not report:
            _refuse_unused("with --gold but no --report", "overwrite")
        check_file_targets([report], filter(None, [*gold, predictions, null_odds, reference]), overwrite=overwrite)
        graded = score_answer_file(open_source(gold, reading), predictions, null_odds, reference, scoring, reading.seed)
        if report:
            graded.save(report)
        if as_json:
            say_json(graded.as_json())
        else:
            say_scores(graded, graded.as_json(), report)
            _say_comparison(graded.comparison)
        return 0
    if gold or not (folder and results):
        raise click.UsageError("give DIR and RESULTS, or else --gold DATA and --predictions FILE")

    _refuse_unused("without --gold", *vars(reading))
    limits.require(reference)
    if not n_best_file:
        _refuse_unused("without --n-best-file", "n_best", "separate")
    targets = [path for path in (report, predictions, null_odds, n_best_file) if path]
    check_file_targets(targets, [folder], overwrite=overwrite)
    # One bucket of a question-answering export has a length, and `score_export` says what is wrong with that.
    if not is_squad_export(manifest := read_manifest(folder)) and "length" not in manifest:
        _refuse_unused("without questions", "report", "predictions", "null_odds", "n_best_file", *vars(scoring))
        _refuse_unused("without questions", "transposed", "overwrite")
        del file_format["transposed"]
        classes = score_classes(folder, results, reference=reference, **file_format, **asdict(limits))
        if as_json:
            say_json(classes.as_json())
        else:
            _say_classes(classes)
        return _exit_status(classes.failures)
    scoring = replace(scoring, n_best=scoring.n_best if n_best_file else 1, probabilities=bool(report))
    scored = score_export(folder, results, reference=reference, **file_format, **asdict(scoring), **asdict(limits))
    found = scored.predictions
    with atomic_files(targets):
        if predictions:
            write_by_id(predictions, found.ids(), found.texts())
        if null_odds:
            write_by_id(null_odds, found.ids(), found.decoded.null_odds.tolist())
        if n_best_file:
            write_n_best(n_best_file, found.ids(), found.decoded)
        if report:
            scored.report.save(report)
    if "f1" not in scored.scores:
        hint = "" if report or predictions or n_best_file else "; --predictions FILE saves the model's"
        warning(f"the data has no answers to score against{hint}")
    if as_json:
        say_json(scored.as_json())
    else:
        if found.options.null_threshold != scoring.null_threshold:
            say(f"Using the model's own --null-threshold={found.options.null_threshold}")
        if convention := found.convention():
            say(with_flags(convention[0].upper() + convention[1:]))
        say_scores(scored.report, scored.as_json(), report)
        _report_comparison(scored)
    return _exit_status(scored.failures)


def _exit_status(failures: list[str]) -> int:
    for failure in failures:
        error(failure)
    return 1 if failures else 0


def _say_classes(scored: ClassScores) -> None:
    def figures(run: ClassScores) -> list[tuple[str, str]]:
        names = {"accuracy": "accuracy", "f1": "F1", "mcc": "Matthews correlation"}
        return [(label, f"{run.scores[key]:.4f}") for key, label in names.items()]

    say(f"Scored {counted(len(scored.labels), 'row')} in {scored.logits.shape[1]:,} classes")
    say_table([*figures(scored), *_device_time(scored.as_json(), "rows")])
    if scored.reference:
        report_differences(scored.differences)
        say("Against the reference")
        rows = [("its scores", ", ".join(map(" ".join, figures(scored.reference))))]
        rows += [] if scored.retained is None else [("accuracy retained", f"{scored.retained:.2%}")]
        say_table([*rows, ("changed answers", len(scored.changed_rows))])


def _device_time(scores: dict[str, Any], unit: str) -> list[tuple[str, str]]:
    if not (device := scores.get("device")):
        return []
    return [("on the device", f"{device['seconds']:,.3f} s, {device[f'{unit}_per_second']:,.1f} {unit} a second")]


def _report_comparison(scored: ExportScores) -> None:
    if scored.reference is None:
        return
    report_differences(scored.differences)
    changed = scored.changed_answers
    lines = [] if scored.retained is None else [("F1 retained", f"{scored.retained:.2%}")]
    more = f"; the first {_SHOWN_CHANGES} follow, and --json lists all" if len(changed) > _SHOWN_CHANGES else ""
    _say_comparison(scored.report.comparison, *lines, ("changed answers", f"{len(changed):,}{more}"))
    for change in changed[:_SHOWN_CHANGES]:
        say(f"    {change['id']}: {change['reference']!r} became {change['answer']!r}")


def _say_comparison(comparison: dict[str, Any], *more: tuple[str, str]) -> None:
    rows = []
    if comparison:
        rows.append(("its scores", "EM {exact:.2f}, F1 {f1:.2f}".format(**comparison["scores"])))
    if comparison.get("wins") or comparison.get("losses"):
        rows.append(("by question", "better on {wins:,}, worse on {losses:,}, equal on {ties:,}".format(**comparison)))
        for label, name in (("EM", "exact"), ("F1", "f1")):
            low, high = comparison[f"{name}_interval"]
            verdict = "better" if low > 0 else "worse" if high < 0 else "may be chance"
            interval = f"95% interval {low:+.2f} to {high:+.2f}: {verdict}"
            rows.append((f"{label} difference", f"{comparison[f'{name}_difference']:+.2f} ({interval})"))
    elif comparison:
        rows.append(("by question", "equal on all"))
    if rows or more:
        say("Against the reference")
        say_table([*rows, *more])


def _refuse_unused(when: str, *names: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} does nothing {when}")


def say_scores(graded: ScoreReport, scores: dict[str, Any], report: Path | None) -> None:
    def both(figures: dict[str, float], prefix: str = "") -> str:
        return f"EM {figures[f'{prefix}exact']:.2f}, F1 {figures[f'{prefix}f1']:.2f} on {figures[f'{prefix}total']:,}"

    say(f"{'Scored' if 'f1' in scores else 'Answered'} {counted(int(scores['total']), 'question')}")
    rows = [(label, f"{scores[key]:.2f}") for label, key in (("EM", "exact"), ("F1", "f1")) if key in scores]
    if scores.get("missing"):
        rows.append(("with no prediction", scores["missing"]))
    if "NoAns_total" in scores:
        groups = (("answerable", "HasAns_"), ("unanswerable", "NoAns_"))
        rows += [(label, both(scores, key)) for label, key in groups if f"{key}total" in scores]
    for label, name in (("best EM", "exact"), ("best F1", "f1")):
        if (threshold := graded.best_threshold(name)) is not None:
            rows.append((label, f"{scores[f'best_{name}']:.2f} with --null-threshold={threshold}"))
    rows += _device_time(scores, "questions")
    say_table([*rows, *((name, both(figures)) for name, figures in scores.get("files", {}).items())])
    if blanks := graded.doubtful_blanks:
        say(
            f"These scores take {counted(blanks, 'blank answer')} to mean that there is none. If those rows are still "
            "to do, pass --blank-answer unlabelled, and else --blank-answer unanswerable, where the data is read."
        )
    if report:
        say(f"Wrote the report to {report}")
