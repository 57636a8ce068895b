"""A span model, its loss, and a callback for EM and F1. Importing this lets Keras load models saved with them."""

from bridge.errors import require

require("tensorflow", "tf")

from .callback import SquadScores  # noqa: E402
from .loss import SpanLoss, window_logits  # noqa: E402
from .model import SpanModel  # noqa: E402

__all__ = ["SpanLoss", "SpanModel", "SquadScores", "window_logits"]
