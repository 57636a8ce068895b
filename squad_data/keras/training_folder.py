"""The folder of a fine-tuning run: the best epoch so far, the scores and settings, and the state to resume from.

Each save replaces the whole folder in one step. So after a kill at any moment its files belong together, and it needs
no rule about which of them was written first. A run that overwrites another keeps that one's model, with its scores and
settings, until it has a model of its own.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from bridge.errors import DataError, OutputError, argument
from bridge.storage.atomic import Claim
from bridge.storage.checksums import file_blocks, fingerprint_of, record_of, write_file
from bridge.storage.manifest import MANIFEST, read_manifest, require_intact, trusting_manifest
from bridge.storage.npy import raw_bytes

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.folders import transformers_files
from ..evaluation.report import ScoreReport

KIND = "training"
REPORT = "errors.html"
_SETTINGS, _SCORES, _STATE = "settings.json", "scores.json", "resume.bin"
_NEW = "new-"
"""The prefix of a run's settings and scores, while the folder's model is still that of an earlier run."""


@dataclass(frozen=True)
class EpochScores:
    """The validation scores after an epoch, in percent.

    Attributes:
        epoch: Counted from 1. The scores before training have 0.
        exact: Exact match.
        f1: The F1, by which the best epoch is chosen.
        null_threshold: The no-answer threshold behind these scores, or None if the data has no unanswerable question.
        loss: The mean training loss of the epoch's steps, on transformers' scale.
    """

    epoch: int
    exact: float
    f1: float
    null_threshold: float | None = None
    loss: float | None = None


@dataclass(frozen=True)
class FineTuning:
    """A fine-tuning run, as far as it has come.

    Attributes:
        folder: Where it is saved.
        settings: The checkpoint's name, and the settings of the training, the windows and the scoring.
        counts: The `train_questions` and `validation_questions`, the training data's `windows`, and an epoch's
            `trained_windows` and `steps_per_epoch`.
        step: The steps done, over all epochs.
        before: The checkpoint's own scores, or None if it had no trained span head.
        epochs: The scores of each finished epoch.
        loss_sum: The sum of the losses of the unfinished epoch's steps.
    """

    folder: Path
    settings: Mapping[str, Any]
    counts: Mapping[str, int]
    step: int = 0
    before: EpochScores | None = None
    epochs: tuple[EpochScores, ...] = ()
    loss_sum: float = 0.0

    @property
    def total_steps(self) -> int:
        """The steps of all epochs."""
        return int(self.settings["epochs"] * self.counts["steps_per_epoch"])

    @property
    def finished(self) -> bool:
        """Whether every epoch has been trained and scored."""
        return bool(len(self.epochs) == self.settings["epochs"])

    @property
    def best(self) -> EpochScores | None:
        """The epoch that the folder holds. Of equal ones it is the last, which has learnt the most."""
        return max(reversed(self.epochs), key=lambda scores: scores.f1, default=None)

    @property
    def made_worse(self) -> bool:
        """Whether even the best epoch has a lower F1 than the checkpoint had before training."""
        return bool(self.before and self.best and self.best.f1 < self.before.f1)

    def as_json(self) -> dict[str, Any]:
        """Give the counts and the scores, as the folder's scores.json has them."""
        return {
            **self.counts,
            "step": self.step,
            "before": self.before and asdict(self.before),
            "epochs": list(map(asdict, self.epochs)),
            "best": self.best and asdict(self.best),
            "made_worse": self.made_worse,
        }


class TrainingFolder:
    """Reads and replaces the folder of one run, while `claim` keeps other runs out.

    Args:
        claim: The lock on the folder.
        inputs: A digest of each thing that the run starts from, under the words that name it in a message.
    """

    def __init__(self, claim: Claim, inputs: Mapping[str, str]) -> None:
        self._claim, self._path, self._inputs = claim, claim.target, dict(inputs)

    def saved_run(self, new: FineTuning, overwrite: bool) -> FineTuning:
        """Give the run as it was last saved, or `new` if there is none. Only `overwrite` gives up a different run."""
        # Entering a stage refuses a target that is not ours to replace, now and not after an epoch.
        with self._claim.stage(KIND, overwrite=True):
            if not (self._path / MANIFEST).exists():
                return new
        try:
            return self._read(new)
        except DataError as problem:
            if overwrite:
                return new
            raise OutputError(
                f"{problem}; name another folder, or pass {argument('overwrite', True)} to train anew in this one"
            ) from None

    def save(
        self, run: FineTuning, variables: Sequence[Any], best: tuple[Checkpoint, ScoreReport] | None = None
    ) -> None:
        """Save the run with its variables, which a finished one no longer needs. `best` replaces the saved model."""
        saved = read_manifest(self._path)["files"] if (self._path / MANIFEST).exists() else {}
        prefix = _NEW if "config.json" in saved and not run.epochs else ""
        records = {prefix + _SETTINGS: run.settings, prefix + _SCORES: run.as_json()}
        with self._claim.stage(KIND, overwrite=True) as stage:
            if best:
                for name, content in transformers_files(best[0]).items():
                    stage.write(name, [content])
                best[1].save(stage.out / REPORT)
                stage.note({REPORT: record_of(stage.out / REPORT)})
            else:
                for name, record in saved.items():
                    if name not in (*records, _STATE) and (self._path / name).exists():
                        write_file(stage.out / name, file_blocks(self._path / name))
                        stage.note({name: record})  # A new checksum would pass a damaged file as whole.
            for name, values in records.items():
                stage.write(name, [f"{json.dumps(values, indent=2)}\n".encode()])
            details: dict[str, Any] = {"inputs": self._inputs}
            if not run.finished:
                # The variables' bytes, end to end. Written one at a time, they need no second copy in memory.
                stage.write(_STATE, (raw_bytes(keras.ops.convert_to_numpy(variable)) for variable in variables))
                details |= {"variables": _layout(variables), "loss_sum": run.loss_sum}
            stage.publish(details)

    def restore(self, variables: Sequence[Any]) -> None:
        """Give the variables the values that were saved."""
        if read_manifest(self._path)["variables"] != _layout(variables):
            raise DataError(
                f"{self._path} was saved with another version of Keras or keras-hub, whose variables differ; "
                "resume with the versions that began the run, or delete the folder"
            )
        with open(self._path / _STATE, "rb") as file:
            for variable in variables:
                values = np.fromfile(file, np.dtype(variable.dtype).newbyteorder("<"), int(np.prod(variable.shape)))
                variable.assign(values.reshape(variable.shape))

    def _read(self, new: FineTuning) -> FineTuning:
        manifest = read_manifest(self._path)
        prefix = _NEW if _NEW + _SCORES in manifest["files"] else ""
        records = (prefix + _SETTINGS, prefix + _SCORES)
        require_intact(self._path, manifest, (*records, _STATE) if prefix else manifest["files"])
        with trusting_manifest(self._path):
            settings, scores = (json.loads((self._path / name).read_bytes()) for name in records)
            if difference := self._difference(settings, manifest["inputs"], new.settings):
                raise DataError(f"{new.folder} holds a run with {difference}")
            before = scores["before"] and EpochScores(**scores["before"])
            epochs = tuple(EpochScores(**epoch) for epoch in scores["epochs"])
            return FineTuning(
                new.folder, settings, new.counts, scores["step"], before, epochs, manifest.get("loss_sum", 0.0)
            )

    def _difference(self, saved: Mapping[str, Any], inputs: Mapping[str, str], given: Mapping[str, Any]) -> str | None:
        """Say how the saved run differs from this one. A checkpoint is known by its content, so it may have moved."""

        def spelled(name: str, value: Any) -> str:
            return f"no {argument(name)}" if value is None else argument(name, value)

        # A run that was saved without some setting is told apart by the digests of its rows.
        if names := [name for name in given if name != "model" and saved.get(name, given[name]) != given[name]]:
            was, now = (", ".join(spelled(name, values[name]) for name in names) for values in (saved, given))
            return f"{was}, and this one has {now}"
        # The digest of the rows also follows the settings and the tokenizer, so only the first difference is a cause.
        return next((f"a different {name}" for name, digest in self._inputs.items() if inputs[name] != digest), None)


def _layout(variables: Sequence[Any]) -> str:
    return fingerprint_of([[str(variable.dtype), list(variable.shape)] for variable in variables])
