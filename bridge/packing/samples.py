"""Prepare tokenized samples for packing: shift their labels, and drop, cut or split those that do not fit a row.

Whatever happens to a sample is counted under one of the `OUTCOMES`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from ..errors import DataError, argument, counted
from ..ragged import Array, Ragged, offsets_of, owners, positions
from ..tokenizers.unknown_tokens import UnknownTokens
from .settings import IGNORE, MAX_ID, PackSettings

TOKEN_COLUMNS = ("input_ids", "labels")

OUTCOMES = {
    "empty": "dropped: empty",
    "unwanted": (
        "dropped: marked as not to be learned (by a weight of 0, a false label or kto_tag, or as the rejected reply; "
        f"{argument('columns', {'label': ''})} ignores a label that means something else)"
    ),
    "nothing_to_learn": "dropped: no token counts in the loss",
    "too_long": f"dropped: too long ({argument('overlong')} can cut or split them)",
    "cut": "cut: too long",
    "split": "split: too long",
    "other_labels": "kept, though their labels differ from their tokens",
    "reasoning_left_out": "kept, without reasoning that the chat template leaves out",
    "text_left_out": "kept, without text that the template leaves out (a turn, a system prompt or the tools)",
    "special_token": (
        "kept, with text that became a special token (such as HTML's <s>; reword it, unless that token is meant)"
    ),
    "blank_reply": "kept, with a blank reply that is not learned",
    "unanswered": "kept, with a last question that has no reply",
    "weight_ignored": "kept, with a weight that cannot apply (only replies count, and each in full or not at all)",
    "label_zero": (
        f"kept, though labelled 0 or less (if that marks a bad reply, pass {argument('columns', {'kto_tag': 'label'})})"
    ),
    "chosen_left_out": "kept, though the reply is not the one in 'chosen'",
}


class OutcomeCount(TypedDict):
    """How many samples had one outcome, and what it cost."""

    samples: int
    tokens_lost: int
    first_record: int
    """Records are counted from 1."""


Outcomes = dict[str, OutcomeCount]


@dataclass(frozen=True, eq=False)
class Samples:
    """Tokenized samples, with labels that are not shifted unless they came so."""

    ids: Ragged
    labels: Array
    """One label for each of `ids.values`. It is negative where the token does not count in the loss."""
    notes: Mapping[str, Array] = field(default_factory=dict)
    """For keys of `OUTCOMES` that a template found, a flag for each sample."""
    unknown: UnknownTokens = field(default_factory=UnknownTokens)


def read_tokens(columns: tuple[str, ...], ignore_token: int, table: Any, first: int) -> Samples:
    """Read samples from an Arrow table that is already tokenized. `first` is the index of its first record."""
    ids, labels = (_integer_lists(table, name, first) for name in columns)
    for row in np.flatnonzero(ids.lengths != labels.lengths)[:1]:
        raise DataError(
            f"record {first + row + 1:,} has {counted(len(ids[row]), 'token')} "
            f"and {counted(len(labels[row]), 'label')}; give each token a label"
        )
    for name, column, markers in (("input_ids", ids, ()), ("labels", labels, (IGNORE, ignore_token))):
        is_bad = (column.values < 0) | (column.values > MAX_ID)
        for marker in markers:
            is_bad &= column.values != marker
        for place in np.flatnonzero(is_bad)[:1]:
            record = first + int(np.searchsorted(column.offsets, place, side="right"))
            raise DataError(f"record {record:,}: {name} holds {column.values[place]}, which is not a token id")
    return Samples(Ragged(ids.values.astype(np.int32, copy=False), ids.offsets), labels.values)


def are_shifted(samples: Samples) -> bool:
    """Whether most labels are the token after their own, as MindFormers 2.1's Alpaca handler leaves them."""
    ids, labels = samples.ids.values, samples.labels[:-1]
    is_own, is_next = labels == ids[:-1], labels == ids[1:]
    return bool(2 * np.count_nonzero(is_next) > np.count_nonzero(labels >= 0) and is_next.sum() > is_own.sum())


def fit_samples(
    samples: Samples, first: int, settings: PackSettings, already_shifted: bool
) -> tuple[Array, Array, Outcomes]:
    """Shift the labels, apply the rule for over-long samples, and count what became of each sample.

    Returns each token beside the label that follows it, the table of pieces that `rows.py` describes, and the counts.
    """
    offsets, lengths, longest = samples.ids.offsets, samples.ids.lengths, settings.longest
    targets = np.array(samples.labels, np.int32) if already_shifted else np.roll(samples.labels, -1).astype(np.int32)
    np.putmask(targets, targets < 0, settings.ignore_token)
    lasts = offsets[1:][lengths > 0] - 1
    # A last label that came shifted is the sample's own end token; one that was just rolled in is the next sample's.
    if not already_shifted:
        targets[lasts] = settings.ignore_token

    is_long = (lengths > longest) & (settings.mode != "truncate")
    dropped, cut, split = (is_long & (settings.overlong == choice) for choice in ("drop", "cut", "split"))
    targets[offsets[:-1][cut] + longest - 1] = settings.ignore_token
    counts = np.where(split, -(-lengths // longest), (lengths > 0) & ~dropped)
    sample, skipped = owners(counts), positions(counts) * longest
    sizes = np.where(is_long[sample], np.minimum(lengths[sample] - skipped, longest), lengths[sample])
    pieces = np.column_stack([sample + first, offsets[sample] + skipped, sizes])
    pieces = pieces[_any_in_ranges(targets >= 0, pieces[:, 1], sizes)]

    kept = np.bincount(pieces[:, 0] - first, pieces[:, 2], len(lengths)).astype(np.int64)
    differs = (targets >= 0) & (targets != np.roll(samples.ids.values, -1))
    differs[lasts] = False
    members = {
        "empty": (lengths == 0) & ~samples.notes.get("unwanted", np.False_),
        "nothing_to_learn": (kept == 0) & (lengths > 0) & ~dropped,
        "too_long": dropped,
        "cut": cut & (kept > 0),
        "split": split & (kept > 0),
    }
    outcomes = {name: _tally(mask, lengths - kept, first) for name, mask in members.items() if mask.any()}
    if (odd := _any_in_ranges(differs, offsets[:-1], lengths) & (kept > 0)).any():
        outcomes["other_labels"] = _tally(odd, np.zeros_like(kept), first)
    return np.column_stack([samples.ids.values, targets]), pieces, outcomes | count_notes(samples, first, kept > 0)


def count_notes(samples: Samples, first: int, is_kept: Array) -> Outcomes:
    """Count the template's notes. A sample that is dropped counts only under the reason for that."""
    members = {name: mask if name == "unwanted" else mask & is_kept for name, mask in samples.notes.items()}
    return {name: _tally(mask, np.zeros(len(mask)), first) for name, mask in members.items() if mask.any()}


def outcome_lines(outcomes: Outcomes, samples: int) -> list[str]:
    """Write a sentence for each outcome, with its count and its first record."""
    return [
        f"{tally['samples']:,} of {counted(samples, 'sample')} {OUTCOMES[name]}; "
        f"the first is record {tally['first_record']:,}"
        for name, tally in outcomes.items()
    ]


def total_outcomes(shards: Iterable[Outcomes]) -> Outcomes:
    totals: Outcomes = {}
    for outcomes in shards:
        for name, tally in outcomes.items():
            total = totals.setdefault(name, OutcomeCount(samples=0, tokens_lost=0, first_record=tally["first_record"]))
            total["samples"] += tally["samples"]
            total["tokens_lost"] += tally["tokens_lost"]
    return {name: totals[name] for name in OUTCOMES if name in totals}


def _tally(members: Array, lost: Array, first: int) -> OutcomeCount:
    record = first + int(members.argmax()) + 1
    return OutcomeCount(samples=int(members.sum()), tokens_lost=int(lost[members].sum()), first_record=record)


def _any_in_ranges(flags: Array, starts: Array, lengths: Array) -> Array:
    bounds = np.column_stack([starts, starts + lengths]).reshape(-1)
    found: Array = np.logical_or.reduceat(np.append(flags, False), bounds)[::2] & (lengths > 0)
    return found


def _integer_lists(table: Any, name: str, first: int) -> Ragged:
    import pyarrow as pa

    column = table.column(name).combine_chunks()
    kind = getattr(column.type, "value_type", None)
    if not pa.types.is_nested(column.type) or kind is None or not (pa.types.is_integer(kind) or pa.types.is_null(kind)):
        raise DataError(f"the column {name!r} holds {column.type}, and must hold lists of integers")
    if column.null_count:
        raise DataError(f"record {first + column.is_null().index(True).as_py() + 1:,} has no {name}")
    values, offsets = column.flatten(), offsets_of(column.value_lengths().to_numpy())
    if values.null_count:
        record = first + int(np.searchsorted(offsets, values.is_null().index(True).as_py(), side="right"))
        raise DataError(f"record {record:,}: {name} holds a null, which is not a token id")
    return Ragged(values.to_numpy() if len(values) else np.empty(0, np.int32), offsets)
