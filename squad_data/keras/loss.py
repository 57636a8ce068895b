"""`SpanLoss`, the cross-entropy of start or end logits, and `window_logits`, which splits packed rows for it."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from bridge.errors import SettingsError

from ..checkpoints.checkpoint import MASKED_LOGIT
from ..features.columns import NO_LABEL

_OUTPUTS_ADVICE = "give the model two outputs of shape (batch, length), named start_positions and end_positions"


@keras.saving.register_keras_serializable("squad_data")
class SpanLoss(keras.losses.Loss):  # type: ignore[misc]
    """The mean cross-entropy over the windows that have a label.

    It takes `(batch, length)` logits, or `(batch, windows, length)` from `window_logits`. A label of -1 marks filler
    or a packed row's unused label, and counts neither in the sum nor in the divisor.

    Args:
        name: The loss's name in Keras.

    Example:
        model.compile(keras.optimizers.AdamW(3e-5), loss=SpanLoss())
    """

    def __init__(self, name: str = "span_loss") -> None:
        super().__init__(name=name, dtype="float32")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if isinstance(y_true, str):
            # Where no output has a label's name, Keras hands over the name in place of the label.
            # Keras 3.16 would catch a ValueError, and fail while rewording it.
            raise TypeError(f"the model has no output for the label {y_true}; {_OUTPUTS_ADVICE}")
        # Keras's own reduction divides by the batch size, and by each replica's own count where there is a mask.
        logits = ops.cast(y_pred, self.dtype)
        labels = _labels_matching(ops.cast(y_true, "int32"), logits)
        labelled = labels != NO_LABEL
        losses = ops.sparse_categorical_crossentropy(ops.where(labelled, labels, 0), logits, from_logits=True)
        losses = ops.where(labelled, losses, 0.0)
        if sample_weight is not None:
            weights = ops.cast(sample_weight, self.dtype)
            losses *= ops.reshape(weights, (ops.shape(losses)[0], -1) if len(losses.shape) == 2 else (-1,))
        return ops.divide_no_nan(ops.sum(losses), _sum_over_replicas(ops.sum(ops.cast(labelled, self.dtype))))

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name}


def window_logits(logits: Any, sequence_ids: Any, windows: int) -> Any:
    """Spread packed rows' logits to `(batch, windows, length)`, so that each window's softmax has only its own tokens.

    Args:
        logits: The start or the end logits, as `(batch, length)`.
        sequence_ids: The model's input of that name.
        windows: The most windows in a row, which is the labels' width.

    Example:
        class MyPackedModel(keras.Model):
            def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
                windows = y["start_positions"].shape[1]
                y_pred = [window_logits(logits, x["sequence_ids"], windows) for logits in y_pred]
                return super().compute_loss(x, y, y_pred, sample_weight, training)
    """
    own = ops.equal(ops.expand_dims(sequence_ids, 1), ops.arange(1, windows + 1, dtype=sequence_ids.dtype)[:, None])
    return ops.where(own, ops.expand_dims(logits, 1), MASKED_LOGIT)


def _labels_matching(labels: Any, logits: Any) -> Any:
    """Give one label for each softmax, or explain why the labels do not fit the logits."""
    given, wanted = tuple(labels.shape), tuple(logits.shape[:-1])
    if len(given) == len(wanted) and logits.shape[-1] != 1:
        return labels
    if len(given) == 2 and len(wanted) == 1:
        if given[1] == 1:
            return labels[:, 0]
        raise SettingsError(
            f"labels of shape {given} are those of packed rows, which need one softmax a window; "
            "use SpanModel(..., packed=True), or call window_logits in your model's compute_loss"
        )
    raise SettingsError(f"labels of shape {given} do not fit logits of shape {tuple(logits.shape)}; {_OUTPUTS_ADVICE}")


def _sum_over_replicas(count: Any) -> Any:
    """Add up a count over all replicas. Their gradients are summed, so each must divide by the total of windows."""
    if keras.backend.backend() != "tensorflow":
        return count
    import tensorflow as tf

    replica = tf.distribute.get_replica_context()
    return count if replica is None or replica.num_replicas_in_sync == 1 else replica.all_reduce("SUM", count)
