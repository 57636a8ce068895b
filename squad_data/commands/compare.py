"""`compare`: how far two runs over one export differ."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import options
from .console import error, say, say_json, say_table

if TYPE_CHECKING:
    from bridge.exports.comparison import Difference


@click.command("compare")
@click.argument("folder", metavar="DIR", type=options.PATH)
@click.argument("first", metavar="A", type=options.PATH)
@click.argument("second", metavar="B", type=options.PATH)
@click.option(
    "--dtype",
    metavar="DTYPE[,DTYPE]",
    help="Of results that `run` did not write, or one for each of A and B. Default: the model's, else float32.",
)
@click.option("--min-cosine", type=click.FloatRange(0, 1), help="Exit with status 1 if an output is less similar.")
@options.json_flag
def command(folder: Path, first: Path, second: Path, dtype: str | None, min_cosine: float | None, as_json: bool) -> int:
    """Compare two runs by cosine similarity and largest error."""
    from bridge.exports.comparison import compare_results

    from ..device.acceptance import Limits

    # Click's range lets NaN through, and no run would fail that limit.
    Limits(min_cosine=min_cosine)
    differences = compare_results(folder, first, second, dtype=dtype.split(",") if dtype and "," in dtype else dtype)
    if as_json:
        say_json({"outputs": list(map(asdict, differences))})
    else:
        report_differences(differences)
    worst = min(differences, key=lambda difference: difference.cosine)
    if min_cosine is not None and worst.cosine < min_cosine:
        error(f"{worst.name} has a cosine similarity of {worst.cosine:.6f}, under --min-cosine {min_cosine}")
        return 1
    return 0


def report_differences(differences: Iterable[Difference]) -> None:
    for difference in differences:
        padding = ", without padding" if difference.real_tokens_only else ""
        say(f"Compared {difference.values:,} values of {difference.name}{padding}")
        worst = [
            ("" if place else "worst rows", f"row {row.row}: cosine {row.cosine:.6f}, error {row.largest_error:.3g}")
            for place, row in enumerate(difference.worst_rows)
        ]
        cosine, largest = f"{difference.cosine:.6f}", f"{difference.largest_error:.3g}"
        say_table([("cosine similarity", cosine), ("largest error", largest), *worst])
