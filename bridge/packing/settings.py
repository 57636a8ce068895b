"""The options of packing, such as the row length and what to do with a sample that is too long, and their checks."""

from __future__ import annotations

from dataclasses import dataclass

from ..arguments import check_choice, check_whole, settle_whole
from ..errors import SettingsError
from .plan import MAX_CAPACITY, PLANNERS

IGNORE = -100
MAX_ID = 2**31 - 1
# MindFormers' compressed attention mask holds this many samples a row, unless it is told otherwise.
COMPRESSED_MASK_BOUNDARIES = 128

MODES = ("pack", "truncate", "single")
OVERLONG = ("drop", "cut", "split")


@dataclass(frozen=True)
class PackSettings:
    seq_length: int
    mode: str = "pack"
    """The mode "pack" keeps samples whole, "truncate" joins and cuts them, and "single" gives each a row."""
    planner: str = "best-fit"
    overlong: str = "drop"
    max_sample_length: int | None = None
    """Where a sample counts as over-long, if before `seq_length`."""
    max_per_row: int | None = None
    seed: int = 42
    shuffle: bool = False
    """Shuffle the samples first, as `Dataset.shuffle(seed)` would."""
    pad_token: int = 0
    ignore_token: int = IGNORE
    padded: bool = True
    shifted: bool = True
    """False for MindFormers' legacy models, which shift the labels of unpacked rows themselves."""

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, MODES)
        check_choice("planner", self.planner, PLANNERS)
        check_choice("overlong", self.overlong, OVERLONG)
        settle_whole(self, "seq_length", 1, MAX_CAPACITY)
        check_whole("the sequence length", self.longest, 2)
        settle_whole(self, "max_per_row")
        settle_whole(self, "seed", 0)
        settle_whole(self, "pad_token", 0, MAX_ID)
        if not -MAX_ID <= self.ignore_token < 0:
            raise SettingsError(f"the ignore token must be a negative int32, unlike any id, not {self.ignore_token}")

    @property
    def longest(self) -> int:
        return self.seq_length if self.max_sample_length is None else min(self.seq_length, self.max_sample_length)
