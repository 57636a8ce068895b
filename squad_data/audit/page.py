"""The report as one HTML file that runs no script and loads nothing."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..display import render

if TYPE_CHECKING:
    from .report import Report

_BARS = 36


@dataclass(frozen=True)
class Plot:
    title: str
    median: int
    longest: int
    bar_width: int
    bars: list[int]
    """The last bar also holds the longest one percent, which would flatten the rest."""


def audit_page(report: Report, *, linked: bool) -> str:
    """In a notebook's frame the page is not `linked`, since a link within it would load the notebook's address."""
    plots = [_plot(title, counts) for title, counts in report.token_counts.items() if counts]
    return render(Path(__file__).with_name("audit.html.jinja"), report=report, plots=plots, linked=linked)


def _plot(title: str, counts: Counter[int]) -> Plot:
    lengths, weights = np.array(sorted(counts.items())).T
    median, most = lengths[np.cumsum(weights).searchsorted(np.array([0.5, 0.99]) * weights.sum())].tolist()
    width = most // _BARS + 1
    bars = np.bincount(np.minimum(lengths, most) // width, weights)
    return Plot(title, median, int(lengths[-1]), width, bars.astype(int).tolist())
