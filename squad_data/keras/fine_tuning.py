"""`fine_tune`: the usual recipe for a span model, as plain `compile` and `fit` over the data module."""

from __future__ import annotations

import hashlib
import math
import os
import subprocess
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from bridge import progress
from bridge.arguments import as_path
from bridge.errors import DataError, DataWarning, SettingsError, argument, counted, warn
from bridge.ragged import Array
from bridge.storage.atomic import claimed
from bridge.storage.checksums import fingerprint_of
from bridge.storage.npy import raw_bytes

from ..batching.rows import LABELS
from ..checkpoints.checkpoint import Checkpoint, known
from ..checkpoints.folders import CheckpointFiles, read_checkpoint
from ..evaluation import ScoreOptions
from ..evaluation.answers import Predictions, warn_of_long_answers
from ..evaluation.model_outputs import array_blocks
from ..evaluation.report import ScoreReport
from ..features.columns import NO_LABEL
from ..features.preprocessing import Choices
from ..module import SquadDataModule
from ..settings import DEFAULT_MAX_ANSWER_LENGTH, FeatureSettings, Precision, TrainingSettings
from .callback import check_scorable
from .loss import SpanLoss
from .model import SpanModel, checkpoint_of
from .training_folder import EpochScores, FineTuning, TrainingFolder

_WARMUP_SHARE, _WEIGHT_DECAY, _GRADIENT_NORM = 0.1, 0.01, 1.0
# A run with fewer steps, such as a first try on a small file, is over sooner if the model is not compiled.
_STEPS_THAT_REPAY_COMPILING = 10
# With fewer validation questions, chance alone moves the F1 by more than about five points.
_FEW_QUESTIONS = 50
# A no-answer threshold is fitted only to this many questions that have an answer, and as many that have none.
_ENOUGH_OF_A_KIND = 20


def fine_tune(
    train: Any,
    validation: Any = None,
    *,
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    epochs: int = TrainingSettings.epochs,
    batch_size: int = TrainingSettings.batch_size,
    learning_rate: float = TrainingSettings.learning_rate,
    negative_rate: float = TrainingSettings.negative_rate,
    mixed_precision: Precision | None = None,
    seed: int = TrainingSettings.seed,
    max_answer_length: int | None = None,
    language: str | None = None,
    save_seconds: float = TrainingSettings.save_seconds,
    overwrite: bool = False,
    on_progress: Callable[[FineTuning], object] | None = None,
    **data_options: Any,
) -> FineTuning:
    """Fine-tune a checkpoint, and keep the epoch with the best F1 as a transformers folder, as `squad-data train` does.

    Called again after an interruption, it resumes from its last save. For a finished run it only gives the result.

    Args:
        train: The training data, in any form that `SquadDataModule` takes.
        validation: The data to score. By default a tenth of `train` is held out, and shares no context with the rest.
        model: A Hugging Face name or folder, with or without a span head.
        out: The folder to write.
        epochs: The passes over the training data.
        batch_size: The packed rows in a step. Each holds as many windows as fit, which is about two for SQuAD.
        learning_rate: The peak, which is reached after a tenth of the steps, and falls to zero by the end.
        negative_rate: The share of the windows without an answer to train on. They are drawn once.
        mixed_precision: Compute in "bfloat16" or "float16". "auto" is float16 with a GPU, and otherwise bfloat16.
        seed: Decides the held-out data, the order of the rows, a new span head and dropout. It reseeds Keras.
        max_answer_length: The most tokens in an answer, which the model keeps. By default the training answers all fit.
        language: Score as MLQA does for this language, such as "zh".
        save_seconds: Save after this much training, and after each epoch.
        overwrite: Replace a run with other settings or data, which is otherwise refused.
        on_progress: Called with the run at the start, after the scores before training, and after each save.
        **data_options: The arguments of `SquadDataModule` for reading, splitting, windows and the cache. The tokenizer
            and the window settings are the checkpoint's unless they are given.

    Example:
        run = fine_tune("questions.xlsx", model="deepset/roberta-base-squad2", out="my-model")
        print(run.before.f1, run.best.f1)
    """
    if mixed_precision == "auto":
        mixed_precision = "float16" if keras.distribution.list_devices("gpu") else "bfloat16"
    settings = TrainingSettings(epochs, batch_size, learning_rate, negative_rate, mixed_precision, seed, save_seconds)
    scoring = ScoreOptions(max_answer_length, language=language)
    name, path, on_progress = os.fspath(model), as_path(out), on_progress or (lambda run: None)
    if as_path(name).resolve() == path.resolve():
        raise SettingsError(f"{out} is also the checkpoint, which a resumed run needs as it was; name a new folder")

    with claimed(path) as claim:
        checkpoint = read_checkpoint(files := CheckpointFiles(name), data_options.pop("tokenizer", None))
        dm = _data_module(train, validation, checkpoint, name, settings, data_options)
        folder = TrainingFolder(claim, _digests(checkpoint, dm))
        longest = max(
            dm._span_limit or DEFAULT_MAX_ANSWER_LENGTH, known(checkpoint.preprocessing).max_answer_length or 0
        )
        scoring = scoring.for_model(None, longest)
        warn_of_long_answers(dm._features("validation"), scoring)
        del checkpoint  # Keras is about to load its own copy of the weights.
        recorded = {"model": name, **asdict(settings), **asdict(dm.settings)}
        recorded |= {"max_answer_length": scoring.span_limit, "language": language}
        del recorded["save_seconds"]  # It changes no result, so a resumed run may have another.
        run = folder.saved_run(FineTuning(path, recorded, _counts(dm)), overwrite)
        on_progress(run)
        if not run.finished:
            _warn_of_unused_gpu()
            span_model = _compiled_model(files.pinned, dm.preprocessing.tokenizer, settings, run.total_steps)
            try:
                run = _Training(span_model, dm, folder, run, scoring, settings.save_seconds, on_progress).finish()
            except tf.errors.ResourceExhaustedError as error:
                raise MemoryError(f"a step of {counted(settings.batch_size, 'row')} does not fit in memory") from error

    if (questions := run.counts["validation_questions"]) < _FEW_QUESTIONS:
        warn(f"the validation data has only {counted(questions, 'question')}, so its scores are largely chance")
    if run.before and run.best and run.made_worse:
        warn(
            f"training made the model worse: {name} had F1 {run.before.f1:.2f}, and the best epoch has "
            f"{run.best.f1:.2f}; keep using {name}, or try a lower {argument('learning_rate')} or more data"
        )
    return run


def training_device() -> str:
    """Name the device that Keras trains on."""
    return str(next(iter(keras.distribution.list_devices("gpu")), "cpu:0"))


def _warn_of_unused_gpu() -> None:
    if keras.distribution.list_devices("gpu") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    with suppress(OSError, subprocess.SubprocessError):
        if subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10, check=True).stdout.startswith(b"GPU"):
            warn(
                "this machine has an NVIDIA GPU that TensorFlow cannot use, so training runs on the CPU; "
                'for its CUDA libraries on Linux, run: pip install "tensorflow[and-cuda]"'
            )


def _data_module(
    train: Any, validation: Any, checkpoint: Checkpoint, name: str, settings: TrainingSettings, options: dict[str, Any]
) -> SquadDataModule:
    """Make packed batches for the checkpoint, with its tokenizer, and with its windows unless others were chosen."""
    if checkpoint.preprocessing is None:
        raise SettingsError(f"{name} does not carry its tokenizer; name it with {argument('tokenizer')}")
    choices = Choices(**{key: options[key] for key in vars(FeatureSettings()) if key in options})
    preprocessing = checkpoint.preprocessing_with(choices, name)
    held_out: dict[str, Any] = {"validation_share": TrainingSettings.VALIDATION_SHARE} if validation is None else {}
    dm = SquadDataModule(
        train,
        validation,
        tokenizer=preprocessing.tokenizer,
        keys=checkpoint.config.inputs(packed=True),
        batch_size=settings.batch_size,
        negative_rate=settings.negative_rate,
        seed=settings.seed,
        pack=True,
        remainder="pad",
        **held_out | options | vars(preprocessing.settings),
    )
    dm.account("train")  # This prepares the training data, so that its errors and warnings come first.
    check_scorable(dm)
    return dm


def _digests(checkpoint: Checkpoint, dm: SquadDataModule) -> dict[str, str]:
    """Know the inputs by what the model gets from them, so that a file may be moved, or saved in another format."""
    weights = (checkpoint.arrays[name] for name in checkpoint.config.shapes())
    train, validation = (
        (batch.arrays[name] for batch in stream for name in sorted(batch.arrays))
        for stream in (dm.train_stream(), dm.predict_stream())
    )
    return {
        "checkpoint": _digest(weights, dict(checkpoint.config.values)),
        "tokenizer": dm.preprocessing.tokenizer.fingerprint,
        "set of training questions": _digest(train),
        "set of validation questions": _digest(validation, dm._features("validation").gold_answers()),
    }


def _digest(arrays: Iterable[Array], values: Any = None) -> str:
    digest = hashlib.sha256(fingerprint_of(values).encode())
    for array in arrays:
        digest.update(raw_bytes(array))
    return digest.hexdigest()


def _counts(dm: SquadDataModule) -> dict[str, int]:
    trained = sum(np.count_nonzero(batch.arrays[LABELS[0]] != NO_LABEL) for batch in dm.train_stream())
    return {
        "train_questions": dm.account("train").questions,
        "validation_questions": dm.account("validation").questions,
        "windows": dm.account("train").rows,
        "trained_windows": int(trained),
        "steps_per_epoch": dm.steps_per_epoch,
    }


def _compiled_model(name: str, tokenizer: Any, settings: TrainingSettings, total_steps: int) -> SpanModel:
    keras.utils.set_random_seed(settings.seed % 2**32)
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(f"mixed_{settings.mixed_precision}" if settings.mixed_precision else "float32")
    try:
        # Reading the checkpoint has given its warnings once already, and a new span head is about to be trained.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)
            model = SpanModel.from_checkpoint(name, packed=True, tokenizer=tokenizer)
    finally:
        keras.config.set_dtype_policy(policy)
    rate = _WarmUpAndDecay(settings.learning_rate, total_steps)
    optimizer = keras.optimizers.AdamW(rate, _WEIGHT_DECAY, epsilon=1e-8, global_clipnorm=_GRADIENT_NORM)
    # Shape cannot tell these apart, since Keras gives attention's biases an axis for the heads.
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    eager = total_steps < _STEPS_THAT_REPAY_COMPILING
    # For float16, Keras wraps the optimizer in loss scaling. The halves give the loss the scale that it has in
    # transformers, for which the usual clipping norm was chosen.
    model.compile(optimizer, loss=[SpanLoss(), SpanLoss()], loss_weights=[0.5, 0.5], run_eagerly=eager)
    model.optimizer.build(model.trainable_variables)
    return model


class _WarmUpAndDecay(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    """Rises to the peak and falls again in straight lines. No step has a rate of 0, so even a run of one learns."""

    def __init__(self, peak: float, steps: int) -> None:
        self._peak, self._steps, self._warmup = peak, steps, math.ceil(_WARMUP_SHARE * steps)

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        rising, falling = (step + 1) / self._warmup, (self._steps - step) / (self._steps - self._warmup + 1)
        return self._peak * ops.minimum(rising, falling)


class _Training(keras.callbacks.Callback):  # type: ignore[misc]
    """Takes a run from its saved step to its end. As the callback of its own `fit`, it counts the steps and saves."""

    def __init__(
        self,
        model: SpanModel,
        dm: SquadDataModule,
        folder: TrainingFolder,
        run: FineTuning,
        scoring: ScoreOptions,
        save_seconds: float,
        on_progress: Callable[[FineTuning], object],
    ) -> None:
        super().__init__()
        self.set_model(model)
        self._dm, self._folder, self._run, self._scoring = dm, folder, run, scoring
        self._save_seconds, self._on_progress = save_seconds, on_progress

    def finish(self) -> FineTuning:
        steps = self._dm.steps_per_epoch
        if self._run.step:
            self._folder.restore(self._variables())
        elif self.model.head_trained:
            self._run = replace(self._run, before=self._validate()[0])
            self._on_progress(self._run)
        self._build_loss()
        self._saved_at = time.monotonic()
        while not self._run.finished:
            epoch, step = len(self._run.epochs) + 1, self._run.step
            with progress.task(f"Epoch {epoch}", epoch * steps - step, "steps") as self._advance:
                batches = self._dm.train_dataset(epochs=epoch, start_step=step)
                self.model.fit(batches, shuffle=False, verbose=0, callbacks=[self])
            scores, report = self._validate()
            scores = replace(scores, epoch=epoch, loss=self._run.loss_sum / steps)
            self._run = replace(self._run, epochs=(*self._run.epochs, scores), loss_sum=0.0)
            threshold = math.inf if scores.null_threshold is None else scores.null_threshold
            rules: dict[str, Any] = {"null_threshold": threshold, "max_answer_length": self._scoring.span_limit}
            self.model.preprocessing = replace(self._dm.preprocessing, **rules)
            self._save((checkpoint_of(self.model), report) if self._run.best is scores else None)
        return self._run

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        # The optimizer's own count would do no good, since it leaves out the steps that loss scaling skips.
        self._run = replace(self._run, step=self._run.step + 1, loss_sum=self._run.loss_sum + logs["loss"])
        if not math.isfinite(logs["loss"]):
            raise self._diverged(f"the loss is {logs['loss']}")
        self.model.reset_metrics()  # Keras logs a running mean, which would start again on resuming.
        self._advance(1)
        ends_epoch = self._run.step % self._dm.steps_per_epoch == 0
        if not ends_epoch and time.monotonic() - self._saved_at >= self._save_seconds:
            self._save()

    def _build_loss(self) -> None:
        """The loss makes variables when first used, and TensorFlow would then trace the whole step a second time."""
        inputs, labels = self._dm.train_dataset(epochs=1).element_spec
        inputs, labels = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), (inputs, labels))
        self.model.compute_loss(inputs, labels, [tf.zeros(inputs["input_ids"].shape)] * 2)

    def _variables(self) -> list[Any]:
        """All that a step changes: the weights, dropout's random state, and the optimizer's moments and loss scale."""
        return [*self.model.variables, *self.model.optimizer.variables]

    def _save(self, best: tuple[Checkpoint, ScoreReport] | None = None) -> None:
        self._folder.save(self._run, self._variables(), best)
        self._saved_at = time.monotonic()
        self._on_progress(self._run)

    def _validate(self) -> tuple[EpochScores, ScoreReport]:
        dm, batches, outputs = self._dm, self._dm.predict_dataset(), []
        with progress.task("Validating", len(batches), "batches") as advance:
            for batch in batches:
                outputs.append(self.model.predict_on_batch(batch))
                if not np.isfinite(outputs[-1]).all():
                    raise self._diverged("the model's logits are not all numbers")
                advance(1)
        train, held_out = dm.account("train"), dm.account("validation")
        # A model that has never met an unanswerable question is to answer every one.
        threshold = 0.0 if train.unanswerable or held_out.unanswerable else None
        options = replace(self._scoring, null_threshold=threshold)
        predictions = Predictions.of(dm._rows, array_blocks(dm._rows, dm.batch_size, outputs), options)
        kinds = held_out.unanswerable, held_out.questions - held_out.unlabelled - held_out.unanswerable
        if min(kinds) >= _ENOUGH_OF_A_KIND:
            # `best_f1_thresh` would not do: it is one question's own odds, or 0 where it is best to answer nothing.
            threshold = predictions.graded().short_threshold("f1")
        predictions = replace(predictions, options=replace(options, null_threshold=threshold))
        report = ScoreReport(predictions.graded(), model=f"Epoch {len(self._run.epochs) + 1} of fine-tuning")
        return EpochScores(0, report.scores["exact"], report.scores["f1"], threshold), report

    def _diverged(self, finding: str) -> DataError:
        run = self._run
        advice = f"try a lower {argument('learning_rate')}" if run.step else "the checkpoint may be damaged"
        if run.settings["mixed_precision"] == "float16":
            advice += f", or float16 may overflow, where {argument('mixed_precision', 'bfloat16')} does not"
        kept = f"; {run.folder} keeps epoch {run.best.epoch}" if run.best else ""
        return DataError(f"training stopped at step {run.step:,} of {run.total_steps:,}, as {finding}; {advice}{kept}")
