"""Match an answer against its context, exactly or loosely.

A loose match ignores case, spacing, Unicode form, outer punctuation, and the HTML entities and tags that web tools
leave in a text. Both sides are "folded" to a form without these, and spans are mapped back to the context's characters.
"""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import islice, takewhile

import numpy as np

from bridge.ragged import Array, code_points, offsets_of

from ..normalization import is_punctuation, is_word_character
from .reasons import Placement, Reason
from .search import Finder

# Only HTML's own names are tags, so that `List<Name>` and `a < b > c` stay text.
_TAG_NAMES = (
    "a|abbr|b|big|blockquote|body|br|cite|code|dd|del|div|dl|dt|em|font|h[1-6]|hr|html|i|img|ins|li|mark|nowiki|ol|p|"
    "pre|q|s|section|small|span|strong|sub|sup|table|tbody|td|th|thead|tr|tt|u|ul"
)
MARKUP = re.compile(
    rf"(?P<tag>(?:<|&lt;)/?(?:{_TAG_NAMES})(?:\s+[\w:-]+=[^<>]{{1,500}}?)?\s*/?(?:>|&gt;))"
    r"|&(?:amp;)*(?P<entity>#\d{1,7}|#x[0-9a-f]{1,6}|[a-z][a-z0-9]{1,30});",
    re.IGNORECASE,
)


def has_markup(text: str) -> bool:
    return ("&" in text or "<" in text) and any(shown(match) != match[0] for match in MARKUP.finditer(text))


def shown(markup: re.Match[str]) -> str:
    """Give what a reader sees of one tag or entity. An entity may have been escaped more than once."""
    return "" if markup["tag"] else html.unescape(f"&{markup['entity']};")


def without_markup(text: str) -> str:
    return MARKUP.sub(shown, text)


# The stars in "2*3*4" are not Markdown's.
_EMPHASIS = re.compile(r"(?<![0-9A-Za-z*`])[*`]{1,4}(?![\s*`])([^*`]+)(?<!\s)[*`]{1,4}(?![0-9A-Za-z*`])")


def without_emphasis(text: str) -> str:
    """Take out the pairs of stars and backticks that a language model puts around the words of its answer."""
    return _EMPHASIS.sub(r"\1", text)


Span = tuple[int, int]

# Arabic and Hebrew join "and", "in", "to" and the like to the next word, at times with a stretching stroke between.
_PARTICLES = "\u0648\u0641\u0628\u0644\u0643\u05d5\u05d1\u05dc\u05db\u05de\u05d4\u05e9"
_AFTER_PARTICLE = re.compile(rf"(?<=\b[{_PARTICLES}])|(?<=\u0640)")
# A comma before four digits separates the items of a list, as in "1990,1991".
_INSIDE_NUMBER = re.compile(r"(?<=\d)(?:\.\d|,\d{1,3}(?!\d))|(?<=\d\.)\d|(?<=\d,)\d{1,3}(?!\d)")
_LOOKALIKES = str.maketrans("‘’‚‛“”„‟‐‒–—−ıİ", "''''\"\"\"\"-----ii")
# Without these, "C#", "50%" and "-5" would be found where the context says something else.
_MEANINGFUL_MARKS = frozenset("#%‰&@*/\\§-–_")


class Context:
    """One context's text, with its folded form and search indexes, each built on first use."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._exact = Finder(text)

    @cached_property
    def _distinct(self) -> tuple[str, Array]:
        codes, places = np.unique(code_points(self.text), return_inverse=True)
        return "".join(map(chr, codes.tolist())), places

    @property
    def alphabet(self) -> str:
        """The text's distinct characters."""
        return self._distinct[0]

    def spread(self, values: Iterable[int], dtype: type = np.int8) -> Array:
        """Turn one value for each character of `alphabet` into one for each character of the text."""
        return np.fromiter(values, dtype).take(self._distinct[1])

    def match_at(self, answer: str, offset: int) -> Placement | None:
        """Give the answer's span if it stands at `offset`, with the way in which it differs from the context."""
        if not 0 <= offset < len(self.text):
            return None
        text = answer.strip()
        # The offset may or may not count what was trimmed from the answer's start.
        starts = dict.fromkeys([offset + answer.index(text), offset])
        for start in starts:
            if self.text.startswith(text, start):
                return Placement(start, start + len(text), Reason.OUTER_WHITESPACE)
        plain = without_markup(text).strip()
        for start in starts:
            if span := self._folded_at(plain, start):
                return Placement(*span, _difference(text, self.text[slice(*span)]))
        opening, core, closing = _split_punctuation(plain)
        for start in (offset + answer.index(text) + len(opening), *starts) if core != plain else ():
            if (span := self._folded_at(core, start)) and self.is_whole_word(span):
                start, end = self._widened(span, opening, closing)
                # With all its punctuation beside it, the answer is whole, and it is the offset that is wrong.
                return None if self.text[start:end] == plain else Placement(start, end, Reason.PUNCTUATION)
        return None

    def exact_spans(self, text: str, around: int, each_way: int) -> Iterator[Span]:
        """Yield the occurrences nearest to `around`, on either side."""
        for starts in (self._exact.after(text, around), self._exact.before(text, around)):
            yield from ((start, start + len(text)) for start in islice(starts, each_way))

    def loose_spans(self, text: str, around: int, each_way: int) -> Iterator[Span]:
        """Yield the nearest occurrences, allowing each difference that `match_at` allows."""
        text = without_markup(text).strip()
        opening, core, closing = _split_punctuation(text)
        if not core or _MEANINGFUL_MARKS.intersection(opening + closing):
            opening, core, closing = "", text, ""
        if not (folded := fold_answer(core)):
            return
        middle = int(self._folded_offsets[min(around, len(self.text))])
        for starts in (self._loose.after(folded, middle), self._loose.before(folded, middle)):
            for start in islice(starts, each_way):
                if span := self.unfolded(start, start + len(folded)):
                    yield self._widened(span, opening, closing)

    def is_whole_word(self, span: Span) -> bool:
        """Whether neither edge is inside a word, or inside a number such as 2.5 or 1,500."""
        start, end = span
        return not self._is_inside_word(end) and (
            not self._is_inside_word(start) or _AFTER_PARTICLE.match(self.text, start) is not None
        )

    def _is_inside_word(self, edge: int) -> bool:
        if not 0 < edge < len(self.text):
            return False
        is_in_word = all(map(is_word_character, self.text[edge - 1 : edge + 1]))
        return is_in_word or _INSIDE_NUMBER.match(self.text, edge) is not None

    def folded_from(self, start: int, length: int) -> tuple[int, str]:
        """Give a character's place in the folded text, and up to `length` folded characters from there."""
        first = int(self._folded_offsets[start])
        return first, self._folded[first : first + length]

    def unfolded(self, first: int, last: int) -> Span | None:
        """Give the characters behind a stretch of the folded text, unless it cuts one, as "e" does "é"."""
        offsets = self._folded_offsets
        start, end = int(offsets.searchsorted(first, "right")) - 1, int(offsets.searchsorted(last))
        cuts_accent = last < len(self._folded) and unicodedata.combining(self._folded[last])
        if offsets[start] != first or offsets[end] != last or cuts_accent:
            return None
        return start, self._markup[end - 1].end() if end - 1 in self._markup else end

    @cached_property
    def _markup(self) -> dict[int, re.Match[str]]:
        """Each tag and entity, by its start."""
        return {match.start(): match for match in MARKUP.finditer(self.text) if shown(match) != match[0]}

    @cached_property
    def _folded(self) -> str:
        return fold(without_markup(self.text) if self._markup else self.text)

    @cached_property
    def _folded_offsets(self) -> Array:
        """Where each character starts in the folded text."""
        widths = self.spread(len(_FOLDS[ord(character)] or "") for character in self.alphabet)
        for start, markup in self._markup.items():
            widths[start : markup.end()] = 0
            widths[start] = len(fold(shown(markup)))
        return offsets_of(widths)

    @cached_property
    def _loose(self) -> Finder:
        return Finder(self._folded)

    def _folded_at(self, text: str, start: int) -> Span | None:
        folded = fold_answer(text)
        if not folded or start >= len(self.text) or self.text[start].isspace():
            return None
        first = int(self._folded_offsets[start])
        return self.unfolded(first, first + len(folded)) if self._folded.startswith(folded, first) else None

    def _widened(self, span: Span, opening: str, closing: str) -> Span:
        """Widen the span by as much of the answer's outer punctuation as the context has beside it."""
        start, end = span
        before = _agreeing(opening[::-1], self.text[max(start - len(opening), 0) : start][::-1])
        return start - before, end + _agreeing(closing, self.text[end : end + len(closing)])


class _Folds(dict[int, str | None]):
    """A `str.translate` table that fills itself. None stands for no text, since "" would slow `translate` down."""

    def __missing__(self, code: int) -> str | None:
        cased = unicodedata.normalize("NFKD", chr(code).translate(_LOOKALIKES)).casefold()
        parts = unicodedata.normalize("NFKD", cased).translate(_LOOKALIKES)
        visible = (part for part in parts if not part.isspace() and unicodedata.category(part) != "Cf")
        self[code] = "".join(visible) or None
        return self[code]


_FOLDS = _Folds()
_ASCII_RUN = re.compile(r"([\x00-\x7f]{64,})")


def fold(text: str) -> str:
    """Give the text without case, whitespace, invisible characters or a choice of Unicode form."""
    # `translate` is many times as fast on a string that is all ASCII.
    folded = "".join([part.translate(_FOLDS) for part in _ASCII_RUN.split(text)])
    # Every character is decomposed already, so this only puts neighbouring accents in order and keeps the length.
    return unicodedata.normalize("NFD", folded)


# One answer is tried at dozens of starts in a row.
fold_answer = lru_cache(maxsize=16)(fold)


def _difference(answer: str, found: str) -> Reason:
    answer, found = answer.casefold(), found.casefold()
    if answer == found:
        return Reason.CASE
    if has_markup(answer) or has_markup(found):
        return Reason.MARKUP
    return Reason.SPACING if "".join(answer.split()) == "".join(found.split()) else Reason.UNICODE_FORM


@lru_cache(maxsize=16)
def _split_punctuation(text: str) -> tuple[str, str, str]:
    opening = "".join(takewhile(_is_outer, text))
    closing = "".join(takewhile(_is_outer, reversed(text[len(opening) :])))[::-1]
    return opening, text[len(opening) : len(text) - len(closing)], closing


def _is_outer(character: str) -> bool:
    return character.isspace() or is_punctuation(character) or character == "`"


def _agreeing(marks: str, beside: str) -> int:
    """Count how far two strings start alike, ending on a mark rather than on whitespace."""
    alike = takewhile(lambda pair: fold(pair[0]) == fold(pair[1]), zip(marks, beside, strict=False))
    return len("".join(character for _, character in alike).rstrip())
