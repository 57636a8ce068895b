"""What the steps of a tf.data or MindSpore pipeline show: its batching, and where its filler rows are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SettingsError, warn
from .filler import ADVICE, Filler, note_on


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
        if note_on(dataset):
            return True, None
        if kind_of(dataset) in self.batching:
            return True, self.batch_size(dataset)
        if kind_of(dataset) in self.giving_rows:
            return False, None
        if kind_of(dataset) not in self.keeping_elements:
            return None, None
        kinds, sizes = zip(*map(self.batched, self.inputs(dataset)), strict=True)
        return kinds[0] if len(set(kinds)) == 1 else None, sizes[0] if len(set(sizes)) == 1 else None

    def filler(self, dataset: Any) -> Filler | None:
        """Where the filler rows are, if the steps since the note leave them at the end."""
        path = []
        while not note_on(dataset) and kind_of(dataset) in self.keeping_order:
            path.append(dataset)
            (dataset,) = self.inputs(dataset)
        if not (note := note_on(dataset)):
            if any(note.may_have_filler for note in map(note_on, self.walk(dataset)) if note):
                warn(f"after its {kind_of(dataset)} step, any filler rows of this data set count as real; {ADVICE}")
            return None
        kinds = [kind_of(step) for step in path]
        # tf.data's `unbatch` puts a map of its own, which moves nothing, under a Restructured step.
        given = [step for step, user in zip(path, ["", *kinds], strict=False) if user != "Restructured"]
        filler = Filler(
            note,
            mapped=any(kind_of(step).endswith("Map") and self.batched(step)[0] for step in given),
            taken=any(kind.startswith("Take") for kind in kinds),
            regrouped=not (self.batching | self.giving_rows).isdisjoint(kinds),
        )
        # Then neither the batches' sizes nor their sum would show that rows were dropped.
        if note.may_have_filler and filler.mapped and filler.taken and filler.regrouped:
            raise SettingsError(f"filler rows cannot be followed through a map, a new batch size and a take; {ADVICE}")
        return filler


def kind_of(dataset: Any) -> str:
    return type(dataset).__name__.lstrip("_").replace("Dataset", "").removesuffix("V2")
