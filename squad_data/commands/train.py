"""`squad-data train`: a checkpoint and labelled questions to a fine-tuned model."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from bridge.errors import counted

from ..settings import Precision, ReadOptions, SplitBy, SplitSettings, TrainingSettings
from . import options
from .console import say, say_json
from .score import language_option

if TYPE_CHECKING:
    from bridge.workers.shards import Compute

    from ..keras import EpochScores, FineTuning


@click.command("train")
@click.argument("data")
@click.argument("validation", required=False)
@click.option("--model", metavar="CHECKPOINT", required=True, help="The Hugging Face name or folder to start from.")
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="The folder for the trained model.")
@click.option("--epochs", type=options.POSITIVE, default=TrainingSettings.epochs, help="Passes over the data.")
@click.option(
    "--batch-size",
    type=options.POSITIVE,
    default=TrainingSettings.batch_size,
    help="Packed rows in a step. Each holds as many windows as fit, about two for SQuAD.",
)
@click.option("--learning-rate", default=TrainingSettings.learning_rate, help="The peak, after a tenth of the steps.")
@click.option(
    "--negative-rate",
    metavar="SHARE",
    default=TrainingSettings.negative_rate,
    help="The share of the windows without an answer to train on. Lower it for long documents.",
)
@click.option(
    "--mixed-precision",
    type=click.Choice(get_args(Precision)),
    is_flag=False,
    flag_value="auto",
    help="Compute in 16 bits. With no value, or auto: float16 on a GPU, and otherwise bfloat16.",
)
@click.option(
    "--validation-share",
    metavar="SHARE",
    type=float,
    help=f"The share of DATA to hold out, if there is no VALIDATION. Default: {TrainingSettings.VALIDATION_SHARE}.",
)
@click.option(
    "--split-by",
    type=click.Choice(get_args(SplitBy)),
    default=SplitSettings.by,
    help="Hold out whole contexts, or whole titles.",
)
@click.option("--validation-split", metavar="NAME", help="The split of VALIDATION, as --split is that of DATA.")
@click.option(
    "--save-seconds",
    metavar="N",
    default=TrainingSettings.save_seconds,
    help="Save after this much training, and after each epoch.",
)
@options.window_options
@options.alignment_option
@click.option(
    "--max-answer-length",
    type=options.POSITIVE,
    help="In tokens; the model keeps it. Default: the longest training answer, and at least 30.",
)
@language_option
@options.read_options
@options.cache_dir_option
@options.compute_options
@options.overwrite_flag
@options.json_flag
def command(
    data: str,
    validation: str | None,
    out: Path,
    validation_share: float | None,
    validation_split: str | None,
    reading: ReadOptions,
    compute: Compute,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Fine-tune a model, and keep its best epoch.

    The model is scored on VALIDATION, or else on a held-out part of DATA that shares no context with the rest. The
    folder ends as a transformers model, with its scores and an error report. If the run is stopped, the same command
    resumes it.
    """
    if validation is None and validation_split:
        raise click.UsageError("--validation-split needs VALIDATION, which may be the same source as DATA")
    if validation is not None and (validation_share is not None or chosen["split_by"] != SplitSettings.by):
        raise click.UsageError("--validation-share and --split-by hold out a part of DATA, so leave out VALIDATION")
    from ..keras import fine_tune
    from ..keras.fine_tuning import training_device
    from ..keras.training_folder import REPORT

    chosen |= vars(reading) | {"workers": compute.workers, "scheduler": compute.scheduler}
    splits = {"train": chosen.pop("split"), "validation": validation_split}
    chosen["splits"] = {role: split for role, split in splits.items() if split}
    if validation_share is not None:
        chosen["validation_share"] = validation_share
    if as_json:
        run = fine_tune(data, validation, out=out, **chosen)
        say_json({"out": str(out), "device": training_device(), "settings": run.settings, **run.as_json()})
        return
    run = fine_tune(data, validation, out=out, on_progress=_Log(training_device()), **chosen)
    assert run.best is not None
    say(f"{out} holds epoch {run.best.epoch}, with F1 {run.best.f1:.2f}. Its mistakes are in {out / REPORT}")
    threshold = run.best.null_threshold
    declines = "always answers" if threshold is None else f"gives no answer above odds of {threshold}"
    say(f"It {declines}, and its answers have up to {run.settings['max_answer_length']} tokens")
    say(f"Next: squad-data predict DATA --model {shlex.quote(str(out))} --out answers.xlsx")


class _Log:
    """Prints what has happened since it was last called."""

    def __init__(self, device: str) -> None:
        self._device, self._started, self._shown = device, False, 0

    def __call__(self, run: FineTuning) -> None:
        if not self._started:
            _say_plan(run, self._device)
        scored = [*filter(None, [run.before]), *run.epochs]
        for scores in scored[self._shown :]:
            _say_scores(scores)
        position = f"step {run.step:,} of {run.total_steps:,}"
        if not self._started and run.step:
            say("This run has finished already." if run.finished else f"Resuming after {position}")
        elif run.step % run.counts["steps_per_epoch"]:
            say(f"Saved at {position}")
        self._started, self._shown = True, len(scored)
        sys.stdout.flush()  # A log file would otherwise stay empty for hours.


def _say_plan(run: FineTuning, device: str) -> None:
    counts, steps = run.counts, run.counts["steps_per_epoch"]
    trained, windows = counts["trained_windows"], counted(counts["windows"], "window")
    some = "" if trained == counts["windows"] else f"{trained:,} of the "
    questions, held_out = counted(counts["train_questions"], "question"), counts["validation_questions"]
    say(f"Training on {some}{windows} of {questions}, and validating on {counted(held_out, 'question')}")
    rows = f"{counted(run.settings['batch_size'], 'row')} of {run.settings['max_length']} tokens"
    say(
        f"{counted(run.settings['epochs'], 'epoch')} of {counted(steps, 'step')} on {device}; "
        f"a step has {rows}, which hold about {counted(round(trained / steps), 'window')}"
    )


def _say_scores(scores: EpochScores) -> None:
    label = f"Epoch {scores.epoch}" if scores.epoch else "Before training"
    loss = "" if scores.loss is None else f"  loss {scores.loss:.3f}"
    threshold = "" if scores.null_threshold is None else f"  no-answer threshold {scores.null_threshold}"
    say(f"  {label:<15}  EM {scores.exact:6.2f}  F1 {scores.f1:6.2f}{loss}{threshold}")
