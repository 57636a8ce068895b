"""`predict`: a file of questions and a model's name, to a file of answers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from bridge.errors import counted

from ..display import plain
from ..evaluation import ScoreOptions
from ..settings import ReadOptions
from . import options
from .console import say, say_json, say_table
from .score import language_option, max_answer_length_option, report_option, rules_option, say_scores


@click.command("predict")
@options.sources_argument
@click.option("--model", required=True, help="A Hugging Face name or folder, an ONNX file or a .keras file.")
@click.option("--out", type=options.PATH, help="Your rows with their answers (.xlsx, .csv, .jsonl), or official .json.")
@report_option
@click.option("--quantize", type=click.Choice(["int8"]), help="Faster on a CPU, but changes some answers.")
@click.option("--provider", metavar="NAME", help="ONNX Runtime's execution provider, such as cuda. Default: the CPU.")
@click.option("--batch-size", type=options.POSITIVE, help="Windows to run at once. Default: 1 on a CPU, and else 8.")
@click.option(
    "--null-threshold",
    type=float,
    help="Odds above this mean no answer. Default: the model's own, else 0 for data with unanswerable questions.",
)
@max_answer_length_option
@language_option
@rules_option
@options.read_options
@options.window_options
@options.cache_dir_option
@options.overwrite_flag
@options.json_flag
def command(
    sources: tuple[str, ...],
    model: str,
    out: Path | None,
    report: Path | None,
    batch_size: int | None,
    null_threshold: float | None,
    max_answer_length: int,
    language: str | None,
    rules: Any,
    reading: ReadOptions,
    overwrite: bool,
    as_json: bool,
    **loading: Any,
) -> None:
    """Answer a file's questions with a model, and score the answers if the file has labels.

    \b
    squad-data predict questions.xlsx --model deepset/roberta-base-squad2 --out answers.xlsx
    """
    from bridge.storage.atomic import atomic_files, check_file_targets

    from ..evaluation.grading import AnswerKey
    from ..evaluation.report import check_report_path
    from ..inference.answerer import Answerer
    from ..inference.prediction import check_answers_path, predict
    from ..sources import open_source

    scoring = ScoreOptions(max_answer_length, null_threshold, language, rules)
    if out:
        check_answers_path(out)
    if report:
        check_report_path(report)
    source, targets = open_source(sources, reading), [path for path in (out, report) if path]
    check_file_targets(targets, [*sources, *source.file_names], overwrite=overwrite)
    key = AnswerKey.of_source(source, uses_ids=out is not None and out.suffix.lower() == ".json")
    key.check_rules(rules)
    if not (targets or key.gold.any()):
        raise click.UsageError(f"{plain(source.name)} has no labels to score against; --out FILE saves the answers")
    with atomic_files(targets):
        answerer = Answerer(model, **loading)
        found = predict(source, key, answerer.loaded_model, out, scoring, batch_size)
        if report:
            found.report.save(report)
        scores = found.report.as_json()
    if as_json:
        counts = {"questions": found.questions, "no_answer": found.declined, "null_threshold": found.null_threshold}
        say_json(counts | scores)
        return
    say(f"Answered {counted(found.questions, 'question')} with {model}")
    if found.null_threshold is not None:
        say_table([(f"no answer, at --null-threshold={found.null_threshold}", found.declined)])
    if scores:
        say_scores(found.report, scores, None)
    for path, what in ((out, "answers"), (report, "report")):
        if path:
            say(f"Wrote the {what} to {path}")
