"""Where each answer really stands in its context. Every outcome has a named reason, and no context is altered."""

from .align import Alignment, align
from .reasons import REPAIRS, Reason

__all__ = ["REPAIRS", "Alignment", "Reason", "align"]
