"""Fine-tuning, and the span model, loss and callback for it. Importing this lets Keras load models saved with them."""

from bridge.errors import require

require("tensorflow", "keras")

from .callback import SquadScores  # noqa: E402
from .fine_tuning import fine_tune  # noqa: E402
from .loss import SpanLoss, window_logits  # noqa: E402
from .model import SpanModel  # noqa: E402
from .training_folder import EpochScores, FineTuning  # noqa: E402

__all__ = ["EpochScores", "FineTuning", "SpanLoss", "SpanModel", "SquadScores", "fine_tune", "window_logits"]
