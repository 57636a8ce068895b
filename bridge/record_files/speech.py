"""Build the speech transformer's inputs from an ESPnet corpus.

`data.json` lists the utterances, each with its token ids and the place of its features in a Kaldi archive. The
dictionary gives the ids of the start and end symbols. Features are stacked into rows, and everything is padded.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..adapters.intake import MAX_PADDED_VALUES
from ..adapters.values import objects
from ..errors import DataError, argument, counted
from ..ragged import Array, Ragged
from ..reading.inputs import InputFile, PathName
from ..stream import Batch, BatchStream, Column
from .files import read_json, read_text
from .kaldi import read_matrix, split_location

MAX_DATA_JSON_BYTES = 1 << 30
MAX_DICTIONARY_BYTES = 64 << 20
MAX_TARGET_TOKENS = 100_000

_IGNORED = -1
_TARGETS = ("target_sos_ids", "target_sos_mask", "target_eos_ids", "target_eos_mask")


@dataclass(frozen=True)
class Dictionary:
    name: str
    size: int
    sos: int
    eos: int


@dataclass(frozen=True)
class Utterance:
    id: str
    place: str
    """How messages name it."""
    archive: InputFile
    offset: int
    shape: tuple[int, ...]
    """The shape of its features, as data.json states it."""
    tokens: list[int]
    stated_tokens: int


@dataclass(frozen=True)
class Stacking:
    """A row is `stack` consecutive frames. One starts at every `skip`th frame, and there are at most `max_rows`."""

    stack: int
    skip: int
    max_rows: int

    def rows(self, frames: Array) -> Array:
        """Stack frames into rows. The last frame is repeated where they run out."""
        indices = np.arange(0, len(frames), self.skip)[:, None] + np.arange(self.stack)
        return np.reshape(frames[np.minimum(indices, len(frames) - 1)], (len(indices), -1))


@dataclass(frozen=True)
class _Corpus:
    utterances: Sequence[Utterance]
    dictionary: Dictionary
    stacking: Stacking
    features: int
    target_length: int


def from_speech(data: PathName, dictionary: PathName, stacking: Stacking, batch_size: int) -> BatchStream:
    """Stream the columns of the `speech` layout, in the order of data.json."""
    symbols = _read_dictionary(dictionary)
    utterances = _read_utterances(data, symbols)
    features = _checked_frames(utterances[0], stacking, None).shape[1]
    width = features * stacking.stack
    if width * stacking.max_rows > MAX_PADDED_VALUES:
        raise DataError(f"an utterance of {stacking.max_rows:,} by {width:,} is over {MAX_PADDED_VALUES:,} values")
    length = max(utterance.stated_tokens for utterance in utterances) + 1
    spec = (
        Column("source_eos_features", np.dtype(np.float32), (stacking.max_rows, width)),
        Column("source_eos_mask", np.dtype(np.int32), (stacking.max_rows,)),
        *(Column(name, np.dtype(np.int32), (length,)) for name in _TARGETS),
        Column("utterance_id", np.dtype(object), ()),
    )
    read = partial(_read_batches, _Corpus(utterances, symbols, stacking, features, length), batch_size)
    return BatchStream(spec, batch_size, read, -(-len(utterances) // batch_size), len(utterances), random_access=True)


def _read_batches(corpus: _Corpus, size: int, start: int) -> Iterator[Batch]:
    stacking, symbols, length = corpus.stacking, corpus.dictionary, corpus.target_length
    for first in range(start * size, len(corpus.utterances), size):
        group = corpus.utterances[first : first + size]
        rows = Ragged.from_rows(
            [stacking.rows(_checked_frames(one, stacking, corpus.features)) for one in group], np.float32
        )
        before = Ragged.from_rows([[symbols.sos, *one.tokens] for one in group], np.int32).padded(length, symbols.eos)
        after = Ragged.from_rows([[*one.tokens, symbols.eos] for one in group], np.int32).padded(length, _IGNORED)
        targets = (before, (before != symbols.eos).astype(np.int32), after, (after != _IGNORED).astype(np.int32))
        arrays = {
            "source_eos_features": rows.padded(stacking.max_rows),
            "source_eos_mask": (np.arange(stacking.max_rows) < rows.lengths[:, None]).astype(np.int32),
            **dict(zip(_TARGETS, targets, strict=True)),
            "utterance_id": objects([one.id.encode("utf-8", "surrogatepass") for one in group]),
        }
        yield Batch(first // size, arrays, len(group))


def _checked_frames(utterance: Utterance, stacking: Stacking, features: int | None) -> Array:
    try:
        frames = read_matrix(utterance.archive, utterance.offset)
    except DataError as error:
        raise DataError(f"{utterance.place}: {error}") from None
    rows = -(-len(frames) // stacking.skip)
    if not frames.size:
        fault = "it has no frames; remove it"
    elif frames.shape[: len(utterance.shape)] != utterance.shape:
        fault = f"its matrix is {list(frames.shape)}, not {list(utterance.shape)}; data.json and the archive disagree"
    elif features not in (None, frames.shape[1]):
        fault = f"it has {counted(frames.shape[1], 'feature')} a frame, where the first utterance has {features}"
    elif rows > stacking.max_rows:
        fault = (
            f"its {len(frames):,} frames make {rows:,} rows, over {stacking.max_rows:,}; raise {argument('seq_length')}"
        )
    else:
        return frames
    raise DataError(f"{utterance.place}: {fault}")


def _read_dictionary(name: PathName) -> Dictionary:
    """A symbol's id is its line number from 0, whatever else the line holds."""
    file = InputFile.of(name)
    # Only these end a line: `splitlines` would also split at symbols such as U+2028.
    lines = re.split(r"\r\n|\r|\n", read_text(file, MAX_DICTIONARY_BYTES).rstrip("\r\n \t"))
    symbols = [re.split(r"[ \t]", line, maxsplit=1)[0] for line in lines]
    for symbol in ("<sos>", "<eos>"):
        if symbol not in symbols:
            raise DataError(f"{file.name} has no line that starts with {symbol}; is it the model's dictionary?")
    sos, eos = symbols.index("<sos>"), symbols.index("<eos>")
    for number, line in enumerate(lines[: max(sos, eos)], 1):
        if not line:
            raise DataError(f"{file.name}, line {number}: an empty line would shift the ids after it; remove it")
    return Dictionary(file.name, len(symbols), sos, eos)


def _read_utterances(name: PathName, dictionary: Dictionary) -> list[Utterance]:
    """Read the utterances in the file's order. Paths in it are relative to the working folder."""
    file = InputFile.of(name)
    document = read_json(file, MAX_DATA_JSON_BYTES)
    entries = document.get("utts") if isinstance(document, dict) else None
    if not isinstance(entries, dict) or not entries:
        raise DataError(f'{file.name} has no utterances; an ESPnet data.json has them under "utts"')
    archives: dict[str, InputFile] = {}
    utterances = []
    for key, entry in entries.items():
        place = f"{file.name}, utterance {key!r}"
        try:
            archive, offset = split_location(_field(entry, "input", "feat", str))
            if archive not in archives:
                archives[archive] = InputFile.of(archive)
            tokens = _tokens(_field(entry, "output", "tokenid", str), dictionary)
            shape, stated = _shape(entry, "input"), _shape(entry, "output")[0]
            if not len(tokens) <= stated <= MAX_TARGET_TOKENS:
                raise DataError(
                    f"output[0].shape says {counted(stated, 'token')}; it must be from the {len(tokens):,} of tokenid "
                    f"to the limit of {MAX_TARGET_TOKENS:,}"
                )
        except DataError as error:
            raise DataError(f"{place}: {error}") from None
        utterances.append(Utterance(key, place, archives[archive], offset, shape, tokens, stated))
    return utterances


def _field(entry: Any, side: str, key: str, kind: type) -> Any:
    try:
        value = entry[side][0][key]
    except (LookupError, TypeError):
        raise DataError(f"it has no {side}[0].{key}") from None
    if not isinstance(value, kind):
        raise DataError(f"{side}[0].{key} must be a {'string' if kind is str else 'list'}, not {value!r:.60}")
    return value


def _shape(entry: Any, side: str) -> tuple[int, ...]:
    shape = _field(entry, side, "shape", list)
    if not shape or not all(type(size) is int and size >= 0 for size in shape):
        raise DataError(f"{side}[0].shape must list whole numbers, not {shape!r:.60}")
    return tuple(shape)


def _tokens(text: str, dictionary: Dictionary) -> list[int]:
    words = text.split()
    for word in words:
        if not (word.isascii() and word.isdigit() and len(word) < 19 and int(word) < dictionary.size):
            raise DataError(
                f"unknown token id {word:.30}; {dictionary.name} has the ids 0 to {dictionary.size - 1}, "
                "so use the dictionary that the data was made with"
            )
    return list(map(int, words))
