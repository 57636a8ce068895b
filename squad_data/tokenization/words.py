"""The quick way to tokens: tokenize each distinct word once, and gather the rest with pyarrow and numpy.

A word carries the space before it, as byte-level tokenizers need; a word that follows no space has none. Texts are
held as UTF-32, so that positions in the buffer are character offsets.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from itertools import compress, count, pairwise, repeat
from typing import Any

import numpy as np

from bridge.ragged import Array, Ragged, code_points, offsets_of, owners
from bridge.tokenizers.definition import TokenizerDefinition

from .boundaries import MAY_BEGIN, MAY_END, Boundaries, splits_at_spaces, uncuttable_texts
from .whole import Tokens, tokenize_whole
from .wordpiece import PlainWordPiece

MAX_REMEMBERED_WORDS = 400_000
MAX_REMEMBERED_TOKENS = 4_000_000
# Above this share of distinct text, as in Chinese under SentencePiece, splitting into words saves nothing.
MAX_DISTINCT_SHARE = 0.7

_SPACE = ord(" ")
_WORDS_PER_CALL = 200
# The temporary arrays of so many words stay in the processor's cache.
_WORDS_PER_BLOCK = 1 << 15
_BOTH_ENDS = 1 + (1 << 32)
# Stands before a word with a space, because tokenizers treat the start of a text differently.
_ANCHOR = "a"

_creating = threading.Lock()
_tokenizers: dict[str, WordTokenizer | None] = {}


def word_tokenizer(tokenizer: TokenizerDefinition) -> WordTokenizer | None:
    """This process's word tokenizer, or None where it could give other tokens than the tokenizer's own."""
    with _creating:
        if tokenizer.fingerprint not in _tokenizers:
            backend = tokenizer.backend()
            _tokenizers[tokenizer.fingerprint] = WordTokenizer(backend) if splits_at_spaces(backend) else None
        return _tokenizers[tokenizer.fingerprint]


class WordTokenizer:
    """Remembers words from shard to shard, up to a limit. What it remembers never changes a result."""

    _known: Tokens
    _places: dict[bytes, int]

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._boundaries = Boundaries(backend)
        self._uncuttable = uncuttable_texts(backend)
        self._plain = PlainWordPiece.of(backend)
        self._tokenize_new = partial(_tokenize_words, backend, self._boundaries)
        self._lock = threading.Lock()
        self._forget()

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        firsts = code_points("".join([text[:1] or " " for text in texts]))
        # An odd first character can affect the whole text's offsets, so such texts are not cut.
        ordinary = (self._boundaries.flags(firsts) & MAY_BEGIN) > 0
        if self._uncuttable:
            ordinary &= ~np.fromiter(map(bool, map(self._uncuttable.search, texts)), bool, len(texts))
        if ordinary.all():
            return self._by_word(texts)
        usual, odd = list(compress(texts, ordinary.tolist())), list(compress(texts, (~ordinary).tolist()))
        return Tokens.interleaved(ordinary, self._by_word(usual), tokenize_whole(self._backend, odd))

    def _by_word(self, texts: Sequence[str]) -> Tokens:
        if not texts:
            return tokenize_whole(self._backend, texts)
        characters = code_points("".join(texts))
        text_offsets = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
        word_offsets = self._boundaries.word_offsets(characters, text_offsets)
        occurrences, distinct = _distinct_words(characters, word_offsets)
        if len(distinct.values) > MAX_DISTINCT_SHARE * len(characters):
            return tokenize_whole(self._backend, texts)
        if self._plain:
            is_plain, plain = self._plain.tokenize(distinct)
            known = Tokens.interleaved(is_plain, plain, self._recalled(distinct.take(np.flatnonzero(~is_plain))))
        else:
            known = self._recalled(distinct)
        return _expanded(known, occurrences, word_offsets, text_offsets)

    def _recalled(self, words: Ragged) -> Tokens:
        """Give the words' tokens from memory, after asking the tokenizer for those that are new."""
        content, bounds = words.values.tobytes(), (words.offsets * words.values.itemsize).tolist()
        keys = [content[start:stop] for start, stop in pairwise(bounds)]
        with self._lock:
            known = self._known
            places = np.fromiter(map(self._places.get, keys, repeat(-1)), np.int64, len(keys))
        is_new = places < 0
        if not is_new.any():
            return known.take(places)
        # Without the lock: this is most of the work, and two threads that both tokenize a word get the same tokens.
        new = self._tokenize_new(words.take(np.flatnonzero(is_new)))
        self._remember(list(compress(keys, is_new.tolist())), new)
        return Tokens.interleaved(is_new, new, known.take(places[~is_new]))

    def _remember(self, keys: list[bytes], tokens: Tokens) -> None:
        with self._lock:
            if len(self._places) > MAX_REMEMBERED_WORDS or len(self._known.ids) > MAX_REMEMBERED_TOKENS:
                self._forget()
            first, self._known = len(self._known.lengths), Tokens.joined([self._known, tokens])
            self._places.update(zip(keys, count(first)))

    def _forget(self) -> None:
        self._places = {}
        self._known = tokenize_whole(self._backend, [])


def _expanded(known: Tokens, occurrences: Array, word_offsets: Array, text_offsets: Array) -> Tokens:
    """Give the texts' tokens, from each word's place in `known` and in the joined texts."""
    offsets = offsets_of(known.lengths.astype(np.int32)[occurrences])
    lengths = np.diff(offsets.take(np.searchsorted(word_offsets, text_offsets)))
    # Viewing a span's two int32 as one int64 shifts both in one addition.
    known_spans, spans = known.spans.view(np.int64)[:, 0], np.repeat(text_offsets[:-1] * -_BOTH_ENDS, lengths)
    ids = np.empty(len(spans), np.int32)
    for first in range(0, len(occurrences), _WORDS_PER_BLOCK):
        words = slice(first, first + _WORDS_PER_BLOCK)
        bounds = offsets[first : words.stop + 1]
        word, tokens = owners(np.diff(bounds)), slice(bounds[0], bounds[-1])
        sources = (known.offsets.take(occurrences[words]) - bounds[:-1]).take(word) + np.arange(bounds[0], bounds[-1])
        ids[tokens] = known.ids.take(sources)
        spans[tokens] += known_spans.take(sources) + (word_offsets[words] * _BOTH_ENDS).take(word)
    return Tokens(ids, spans.view(np.int32).reshape(-1, 2), lengths)


def _distinct_words(characters: Array, word_offsets: Array) -> tuple[Array, Ragged]:
    """Give each word's number among the distinct words, and those words."""
    import pyarrow as pa

    # Through buffers, since pyarrow's usual conversions import pandas.
    buffers = [None, pa.py_buffer(word_offsets * characters.itemsize), pa.py_buffer(characters)]
    encoded = pa.Array.from_buffers(pa.large_binary(), len(word_offsets) - 1, buffers).dictionary_encode()
    _, offsets, content = encoded.dictionary.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(encoded.dictionary) + 1) // characters.itemsize
    distinct = Ragged(np.frombuffer(content, characters.dtype, bounds[-1]), bounds)
    return np.frombuffer(encoded.indices.buffers()[1], np.int32, len(encoded)), distinct


def _tokenize_words(backend: Any, boundaries: Boundaries, words: Ragged) -> Tokens:
    """Tokenize runs of words as one text each, since a call for each word costs more than its tokens do."""
    characters, offsets = words.values, words.offsets
    text = characters.tobytes().decode("utf-32-le", "surrogatepass")
    has_space = characters.take(offsets[:-1]) == _SPACE

    opens_run = ~has_space
    opens_run[1:] |= (boundaries.flags(characters.take(offsets[1:-1] - 1)) & MAY_END) == 0
    opens_run[::_WORDS_PER_CALL] = True
    first_words = np.flatnonzero(opens_run)
    bounds, anchored = np.append(offsets[first_words], len(text)), has_space[first_words]
    runs = zip(bounds[:-1].tolist(), bounds[1:].tolist(), anchored.tolist(), strict=True)
    tokens = tokenize_whole(backend, [_ANCHOR * anchor + text[start:stop] for start, stop, anchor in runs])

    run = owners(tokens.lengths)
    is_real = ~anchored[run] | (tokens.spans[:, 1] > len(_ANCHOR))
    run = run[is_real]
    spans = tokens.spans[is_real] + (bounds[:-1] - anchored)[run, None]
    # By its last character: a token for a lone space may be trimmed to nothing at the end of its word.
    word = np.maximum(np.searchsorted(offsets, spans[:, 1] - 1, "right") - 1, first_words[run])
    spans -= offsets[word, None]
    return Tokens(tokens.ids[is_real], spans.astype(np.int32), np.bincount(word, minlength=len(words)))
