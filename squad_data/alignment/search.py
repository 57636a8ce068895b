"""Find many texts in one long string. After a few hundred plain scans, it builds an index of the string instead."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bridge.ragged import Array, code_points

# Scanning is quicker than indexing until a long string has been scanned many times.
_INDEX_FROM_LENGTH, _INDEX_AFTER_SCANS = 20_000, 400
_LONGEST_GRAM = 64
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Finder:
    """Searches one string. It finds the same occurrences, overlapping ones too, whether it scans or uses its index."""

    def __init__(self, string: str) -> None:
        self._string = string
        self._scans = 0
        self._indexes: dict[int, tuple[Array, Array]] = {}

    def after(self, text: str, position: int) -> Iterator[int]:
        """Yield the starts at or after `position`, nearest first."""
        if self._wants_index():
            starts = self._possible_starts(text, position, forward=True)
            yield from (start for start in starts if self._string.startswith(text, start))
            return
        while (position := self._string.find(text, position)) >= 0:
            yield position
            position += 1

    def before(self, text: str, position: int) -> Iterator[int]:
        """Yield the starts before `position`, nearest first."""
        if self._wants_index():
            starts = self._possible_starts(text, position, forward=False)
            yield from (start for start in starts if self._string.startswith(text, start))
            return
        while (position := self._string.rfind(text, 0, position + len(text) - 1)) >= 0:
            yield position

    def _wants_index(self) -> bool:
        self._scans += 1
        return self._scans > _INDEX_AFTER_SCANS and len(self._string) >= _INDEX_FROM_LENGTH

    def _possible_starts(self, text: str, position: int, *, forward: bool) -> Iterator[int]:
        """Yield where the text could start, going by the places of its rarest run of characters."""
        size = min(1 << (len(text).bit_length() - 1), _LONGEST_GRAM)
        if size not in self._indexes:
            hashes = _gram_hashes(self._string, size)
            order = np.argsort(hashes, kind="stable")
            self._indexes[size] = hashes[order], order
        hashes, order = self._indexes[size]
        wanted = _gram_hashes(text, size)
        firsts, lasts = hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")
        rarest = int((lasts - firsts).argmin())
        places = order[firsts[rarest] : lasts[rarest]]
        lowest, split = places.searchsorted([rarest, min(position, len(self._string)) + rarest])
        return (int(place) - rarest for place in (places[split:] if forward else places[lowest:split][::-1]))


def _gram_hashes(text: str, size: int) -> Array:
    """Hash each run of `size` characters, which is a power of two."""
    hashes = code_points(text).astype(np.uint64)
    width = 1
    while width < size:
        mixed = hashes[:-width] * _MIXER
        hashes = (mixed ^ (mixed >> np.uint64(29))) + hashes[width:]
        width *= 2
    return hashes
