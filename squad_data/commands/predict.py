"""`predict`: a file of questions and a model's name, to a file of answers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from bridge.errors import DataError, counted, with_flags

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
@click.option(
    "--questions",
    metavar="FILE",
    help="Ask each of these, which are lines of text or a table, of each document. SOURCE is then .txt and .md files, "
    "folders of them, or a table of contexts.",
)
@click.option("--quantize", type=click.Choice(["int8"]), help="Faster on a CPU, but changes a few answers.")
@click.option(
    "--max-windows",
    type=options.POSITIVE,
    metavar="N",
    help="Read only the N windows of a long text that best match the question. Default: all.",
)
@click.option("--provider", metavar="NAME", help="ONNX Runtime's execution provider, such as cuda. Default: the CPU.")
@click.option("--batch-size", type=options.POSITIVE, help="Windows to run at once. Default: 1 on a CPU, and else 8.")
@click.option(
    "--null-threshold",
    type=float,
    help="Odds above this mean no answer, so inf always answers. Default: the model's own, else 0.",
)
@max_answer_length_option
@language_option
@rules_option
@options.read_options
@options.window_options
@options.cache_dir_option
@options.compute_options
@options.overwrite_flag
@options.json_flag
def command(
    sources: tuple[str, ...],
    model: str,
    out: Path | None,
    report: Path | None,
    questions: str | None,
    max_windows: int | None,
    batch_size: int | None,
    null_threshold: float | None,
    max_answer_length: int | None,
    language: str | None,
    rules: Any,
    reading: ReadOptions,
    compute: Any,
    overwrite: bool,
    as_json: bool,
    **loading: Any,
) -> None:
    """Answer a file's questions with a model, and score the answers if the file has labels.

    If the run is stopped, the same command picks it up.

    \b
    squad-data predict questions.xlsx --model deepset/roberta-base-squad2 --out answers.xlsx
    squad-data predict contracts/ --questions questions.txt --model deepset/roberta-base-squad2 --out answers.xlsx
    """
    from bridge.storage.atomic import check_file_targets

    from ..checkpoints.folders import model_files
    from ..evaluation.grading import AnswerKey
    from ..evaluation.report import check_report_path
    from ..inference.answerer import Answerer
    from ..inference.prediction import check_answers_path, predict
    from ..loaded_model import RunOptions
    from ..sources import open_source
    from ..sources.documents import DocumentQuestions

    scoring = ScoreOptions(max_answer_length, null_threshold, language, rules)
    if out:
        check_answers_path(out)
    if report:
        check_report_path(report)
    source = DocumentQuestions(sources, questions, reading) if questions else open_source(sources, reading)
    targets = [path for path in (out, report) if path]
    # An answers file may go into a folder of documents, which is read only for its text files.
    inputs = source.paths if isinstance(source, DocumentQuestions) else [*sources, *source.file_names]
    check_file_targets(targets, [*inputs, *model_files(model, loading["tokenizer"])], overwrite=overwrite)
    try:
        key = AnswerKey.of_source(source, uses_ids=out is not None and out.suffix.lower() == ".json")
    except DataError as error:
        if "--column question=NAME" in with_flags(str(error)):
            raise DataError(f"{error}; or if these are documents to ask of, pass --questions FILE") from None
        raise
    key.check_rules(rules)
    if not (targets or key.gold.any()):
        raise click.UsageError(f"{plain(source.name)} has no labels to score against; --out FILE saves the answers")
    answerer = Answerer(model, workers=compute.workers, **loading)
    running, cache_dir = RunOptions(batch_size, max_windows), loading["cache_dir"]
    found = predict(source, key, answerer, scoring, running, compute, out=out, report=report, cache_dir=cache_dir)
    counts, scores = found.counts, found.report.as_json()
    if as_json:
        say_json(counts | {"null_threshold": found.null_threshold} | scores)
        return
    say(f"Answered {counted(counts['questions'], 'question')} with {model}")
    rows: list[tuple[str, object]] = []
    if found.null_threshold is not None:
        rows.append((f"no answer, at --null-threshold={found.null_threshold}", counts["no_answer"]))
    if max_windows:
        rows.append(("windows skipped", f"{counts['skipped_windows']:,} of {counts['windows']:,}"))
    say_table(rows)
    if scores:
        say_scores(found.report, scores, None)
    for path, what in ((out, "answers"), (report, "report")):
        if path:
            say(f"Wrote the {what} to {path}")
