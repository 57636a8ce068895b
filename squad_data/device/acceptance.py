"""Decide whether a run agrees closely enough with its reference to be released.

A score alone is a weak check. A model that overflows in float16 changes a tenth of its answers, some for the better,
and may still retain 99% of its F1.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

from bridge.errors import DataError, SettingsError, argument, warn

from ..settings import check_share

if TYPE_CHECKING:
    from bridge.exports.comparison import Difference

# Right float16 results rarely reach either, as docs/ascend.md shows. In a small sample, a close call or two may flip.
_FAR_OFF_LOGIT = 1.0
_MANY_CHANGED_SHARE, _MANY_CHANGED = 0.03, 3


@dataclass(frozen=True)
class Limits:
    """What a run must keep of its reference. `score_export` documents each field."""

    min_retained: float | None = None
    min_cosine: float | None = None
    max_changed: float | None = None

    def __post_init__(self) -> None:
        if self.min_retained is not None:
            check_share(argument("min_retained"), self.min_retained)
        for name, value in (("min_cosine", self.min_cosine), ("max_changed", self.max_changed)):
            if value is not None and not (isinstance(value, Real) and 0 <= value <= 1):
                raise SettingsError(f"{argument(name)} must be from 0 to 1, not {value!r}")

    def require(self, reference: object) -> None:
        """Refuse a limit that has no reference to be held against, since it could never fail."""
        for name, value in vars(self).items():
            if value is not None and reference is None:
                raise SettingsError(f"{argument(name)} does nothing without {argument('reference')}")


@dataclass(frozen=True)
class Agreement:
    """How closely a run follows its reference."""

    score_name: str
    retained: float | None
    """The run's score as a share of the reference's, or None if the reference has no score above 0."""
    differences: Sequence[Difference]
    changed: int
    total: int
    copies: Mapping[str, Agreement]
    """The same for each further device that ran the same batches and got other results."""

    def failures(self, limits: Limits) -> list[str]:
        """Give a sentence for each limit that the run breaks."""
        failures = []
        if limits.min_retained is not None:
            if self.retained is None:
                needs = f"labelled data and a reference whose {self.score_name} is above 0"
                raise DataError(f"{argument('min_retained')} needs {needs}")
            if self.retained < limits.min_retained:
                limit = argument("min_retained", float(limits.min_retained))
                failures.append(
                    f"the results retain {self.retained:.3%} of the reference's {self.score_name}, under {limit}"
                )
        for output in self.differences:
            if limits.min_cosine is not None and output.cosine < limits.min_cosine:
                limit = argument("min_cosine", float(limits.min_cosine))
                failures.append(f"the {output.name} have a cosine similarity of {output.cosine:.6f}, under {limit}")
        if limits.max_changed is not None and self.changed / self.total > limits.max_changed:
            failures.append(f"{self._changes}, over {argument('max_changed', float(limits.max_changed))}")
        return failures + [
            f"on {device}, {one}" for device, copy in self.copies.items() for one in copy.failures(limits)
        ]

    def warn_if_unchecked(self, limits: Limits) -> None:
        """Warn of a run that strays from its reference, unless the user has set a limit on that."""
        # The command line loads this file for `--help`, which must not wait for numpy.
        from bridge.exports.comparison import SUSPECT_COSINE

        if limits.min_cosine is not None or limits.max_changed is not None:
            return
        signs = []
        if self.changed >= _MANY_CHANGED and self.changed / self.total > _MANY_CHANGED_SHARE:
            signs.append(self._changes)
        if (error := max(difference.largest_error for difference in self.differences)) > _FAR_OFF_LOGIT:
            signs.append(f"a logit is off by {error:.3g}")
        elif (cosine := min(difference.cosine for difference in self.differences)) < SUSPECT_COSINE:
            signs.append(f"the logits have a cosine similarity of {cosine:.4f}")
        if signs:
            warn(
                f"{' and '.join(signs)}, which the {self.score_name} may not show; if both runs are of one model, the "
                f"likely cause is precision, such as an overflow in float16, which `run` with "
                f"{argument('precision', 'float16')} finds; {argument('min_cosine')} and {argument('max_changed')} "
                "make such a run fail"
            )

    @property
    def _changes(self) -> str:
        return f"{self.changed:,} of {self.total:,} answers ({self.changed / self.total:.1%}) are not the reference's"
