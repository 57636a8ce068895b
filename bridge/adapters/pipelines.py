"""What the steps of a tf.data or MindSpore pipeline show: its batching, its end, and where its filler rows are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ..errors import DataError, SettingsError, warn
from .intake import Chunks

_NOTE = "_squad_data_real_rows"


@dataclass
class RealRows:
    """A note on a batched data set: its first `count` rows are real, and any others are filler."""

    count: int | None
    """None until the filler is reached, for a stream of unknown length."""
    may_have_filler: bool = True
    total: int | None = None
    """Rows with the filler, if known. More than that means that a later step has multiplied them."""

    def attach(self, dataset: Any) -> None:
        setattr(dataset, _NOTE, self)

    def cut(self, chunks: Chunks) -> Chunks:
        """The chunks without their filler."""
        with closing(chunks):
            for chunk in chunks:
                if self.total is not None and chunk.first_row + len(chunk) > self.total:
                    raise DataError(
                        f"a step made more than the {self.total:,} rows that this data set began with, so its filler "
                        "rows cannot be told apart; build it with a short last batch (remainder 'keep')"
                    )
                yield chunk if self.count is None else chunk.rows(0, max(0, self.count - chunk.first_row))


@dataclass(frozen=True)
class Steps:
    """One framework's kinds of step, by class name. A step that is not listed leads to a question, never a guess."""

    inputs: Callable[[Any], Sequence[Any]]
    batch_size: Callable[[Any], int | None]
    """Of a step that batches."""
    batching: frozenset[str]
    giving_rows: frozenset[str]
    keeping_elements: frozenset[str]
    """A row stays a row, and a batch a batch."""
    keeping_order: frozenset[str]
    """The rows that come out are the first that went in, in order."""

    def walk(self, dataset: Any) -> Iterator[Any]:
        yield dataset
        for source in self.inputs(dataset):
            yield from self.walk(source)

    def batched(self, dataset: Any) -> tuple[bool | None, int | None]:
        """Whether the elements are batches, and the most rows in one; None for what the steps do not show."""
        if hasattr(dataset, _NOTE):
            return True, None
        if kind_of(dataset) in self.batching:
            return True, self.batch_size(dataset)
        if kind_of(dataset) in self.giving_rows:
            return False, None
        if kind_of(dataset) not in self.keeping_elements:
            return None, None
        kinds, sizes = zip(*map(self.batched, self.inputs(dataset)), strict=True)
        return kinds[0] if len(set(kinds)) == 1 else None, sizes[0] if len(set(sizes)) == 1 else None

    def real_rows(self, dataset: Any) -> RealRows:
        """The note on this data set, or on one that it comes from by steps that leave the filler at the end."""
        given = dataset
        while not hasattr(dataset, _NOTE) and kind_of(dataset) in self.keeping_order:
            (dataset,) = self.inputs(dataset)
        if note := note_on(dataset):
            # Without filler there is nothing to cut, and a `map` is free to change the number of rows.
            return note if note.may_have_filler or dataset is given else RealRows(None)
        if any(note.may_have_filler for note in map(note_on, self.walk(dataset)) if note):
            warn(
                f"after its {kind_of(dataset)} step, the filler rows of this data set's last batch count as real "
                "rows; build it with a short last batch (remainder 'keep') to have none"
            )
        return RealRows(None)


def kind_of(dataset: Any) -> str:
    return type(dataset).__name__.lstrip("_").replace("Dataset", "").removesuffix("V2")


def note_on(dataset: Any) -> RealRows | None:
    return getattr(dataset, _NOTE, None)


def refuse_endless(endless: bool, limit: int | None) -> None:
    if endless and limit is None:
        raise SettingsError("the data set repeats for ever; pass limit=ROWS, or leave out its repeat step")
