"""`RowSequence`: rows one at a time, for loaders that make their own batches, such as PyTorch's and Grain's."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import overload

import numpy as np

from bridge.errors import counted
from bridge.ragged import Array
from bridge.stream import Arrays

from .rows import Rows

_ROWS_PER_BLOCK = 256


@dataclass(frozen=True, eq=False, repr=False)
class RowSequence(Sequence[Arrays]):
    """A sequence of dicts of int64 arrays, each built from the cache when it is asked for.

    A slice is another such sequence. A pickle holds only the row numbers and the cache's path, so a loader's worker
    processes map the same files.
    """

    _rows: Rows
    _numbers: Array
    _columns: dict[str, str]
    """The column behind each key of a row's dict."""

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Arrays: ...
    @overload
    def __getitem__(self, index: slice) -> RowSequence: ...
    def __getitem__(self, index: int | slice) -> Arrays | RowSequence:
        if isinstance(index, slice):
            return replace(self, _numbers=self._numbers[index])
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Arrays]:
        """PyTorch's DataLoader asks for a whole batch through this method, which is much faster than row by row."""
        gathered = self._rows.gather(self._numbers[list(indices)], list(self._columns.values()))
        # Each row gets a copy, so that keeping one row does not keep its whole batch in memory.
        return [
            {key: gathered[column][row, ...].astype(np.int64) for key, column in self._columns.items()}
            for row in range(len(indices))
        ]

    def __iter__(self) -> Iterator[Arrays]:
        for first in range(0, len(self), _ROWS_PER_BLOCK):
            yield from self.__getitems__(range(len(self))[first : first + _ROWS_PER_BLOCK])

    def __repr__(self) -> str:
        # Grain resumes only if the source's repr is the saved one, so it must hold no memory address.
        return f"<RowSequence: {counted(len(self), 'row')} x {self._rows.length}; {', '.join(self._columns)}>"
