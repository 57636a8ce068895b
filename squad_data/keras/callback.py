"""`SquadScores`: a Keras callback that logs EM and F1 on the validation data after each epoch."""

from __future__ import annotations

from functools import partial
from itertools import count
from typing import Any

import keras

from bridge.errors import DataError, argument, warn

from ..batching.model_keys import has_fixed_length, model_inputs
from ..batching.rows import LABELS
from ..evaluation import ScoreOptions
from ..module import SquadDataModule


class SquadScores(keras.callbacks.Callback):  # type: ignore[misc]
    """Adds `val_exact` and `val_f1` to each epoch's logs. List it before the callbacks that monitor them.

    Where some questions are unanswerable, it also adds `val_best_f1`, the F1 at the best no-answer threshold, and
    that threshold as `val_best_f1_thresh`. With the module's `buckets`, batches are padded only to their bucket.

    Args:
        module: Its validation data is scored.
        name: Stands for `val` in the logs' keys, so that each of several validation sets has its own.
        max_answer_length: The most tokens in an answer. The default is a `SpanModel`'s own, or else 30.
        null_threshold: No-answer odds above it mean "no answer". The default is that of `module.score`.
        language: The language whose rules compare answers, as in `module.score`.

    Example:
        model.fit(dm.train_dataset(), callbacks=[SquadScores(dm), SquadScores(german, name="de", language="de")])
    """

    def __init__(
        self,
        module: SquadDataModule,
        *,
        name: str = "val",
        max_answer_length: int | None = None,
        null_threshold: float | None = None,
        language: str | None = None,
    ) -> None:
        super().__init__()
        # Whatever would stop the scoring is found now, not after an epoch of training.
        ScoreOptions(max_answer_length, null_threshold, language)
        check_scorable(module)
        self._module, self._name = module, name
        self._has_unanswerable = module.account("validation").unanswerable > 0
        self._max_answer_length = max_answer_length
        self._score = partial(module.score, null_threshold=null_threshold, language=language)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        declared = set(model_inputs(self.model))
        keys = self.model if declared and declared != set(self._module.predict_dataset().element_spec) else None
        self._inputs = self._module.predict_dataset(keys=keys, buckets=not has_fixed_length(self.model))
        if _is_bucketed(self._inputs) and not self._keeps_length(next(iter(self._inputs))):
            self._inputs = self._module.predict_dataset(keys=keys)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        if f"{self._name}_f1" in logs:
            taken = self._name
            self._name = next(name for number in count(2) if f"{(name := f'{taken}_{number}')}_f1" not in logs)
            warn(f"{taken}_f1 is logged already, so this callback logs {self._name}_f1; choose with {argument('name')}")
        own = getattr(getattr(self.model, "preprocessing", None), "max_answer_length", None)
        scores = self._score(self._outputs(), max_answer_length=self._max_answer_length or own)
        names = ("exact", "f1", "best_f1", "best_f1_thresh") if self._has_unanswerable else ("exact", "f1")
        logs.update({f"{self._name}_{name}": scores[name] for name in names})

    def _outputs(self) -> Any:
        # `predict` is slow to join batches of different lengths, but only it can split a batch among replicas.
        replicas = getattr(getattr(self.model, "distribute_strategy", None), "num_replicas_in_sync", 1)
        if _is_bucketed(self._inputs) and replicas == 1:
            return [self._by_label(self.model.predict_on_batch(batch)) for batch in self._inputs]
        return self._by_label(self.model.predict(self._inputs, verbose=0))

    def _by_label(self, outputs: Any) -> Any:
        """Key a list of outputs by their names, since a model may give the end logits first."""
        names = getattr(self.model, "output_names", ())
        if isinstance(outputs, list | tuple) and sorted(names) == sorted(LABELS):
            return dict(zip(names, outputs, strict=True))
        return outputs

    def _keeps_length(self, batch: Any) -> bool:
        """Whether the logits are as long as the input. Padded to full length, bucketed rows would be misordered."""
        return bool(keras.tree.flatten(self.model(batch))[0].shape[1] == keras.tree.flatten(batch)[0].shape[1])


def check_scorable(module: SquadDataModule) -> None:
    account = module.account("validation")
    if account.unlabelled == account.questions:
        raise DataError("the validation data has no answers, so there is nothing to score against")


def _is_bucketed(dataset: Any) -> bool:
    return keras.tree.flatten(dataset.element_spec)[0].shape[1] is None
