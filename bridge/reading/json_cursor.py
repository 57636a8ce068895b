"""A forward-only reader of JSON text that holds one value at a time.

The caller steps through the outer lists and objects, and the standard library's C scanner parses what is inside.
Unlike the faster parsers, it keeps lone surrogates and accepts the NaN that Python writes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import msgspec

from ..errors import DataError
from . import limits
from .records import from_pairs

BLOCK_CHARACTERS = 1 << 20
# A number, word or escape that the end of a block cuts in two is reported within this distance of that end.
_LONGEST_TOKEN = 16
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
# Not strict: a tab or line end typed straight into a text is unambiguous.
DECODER = json.JSONDecoder(strict=False, object_pairs_hook=from_pairs)
_SKIMMER = msgspec.json.Decoder(msgspec.Raw)
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")


class Mark(NamedTuple):
    """A position in a file, with the number of line ends before it and the position where its line starts."""

    position: int = 0
    lines: int = 0
    line_start: int = 0


class Cursor:
    """Reads `file`, which holds the text of the file `name` from `start` on."""

    def __init__(self, file: IO[str], name: str, start: Mark) -> None:
        self._file, self.name = file, name
        self._text, self._at, self._ended = "", 0, False
        self._dropped, self._latest = start.position, start
        self._skimmed: memoryview | None = None

    @property
    def position(self) -> int:
        return self._dropped + self._at

    def skip_to(self, position: int) -> None:
        while position > self._dropped + len(self._text) and not self._ended:
            self._at = len(self._text)
            self._read_more()
        self._at = min(position - self._dropped, len(self._text))

    def peek(self) -> str:
        """The next character that is not space; empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._read_more()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                if self._ended or end + _LONGEST_TOKEN < len(self._text):
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                at_end = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN >= len(self._text)
                if self._ended or not at_end:
                    raise self._invalid(error.msg, error.pos) from None
            except (RecursionError, ValueError) as error:
                raise self.error(limit_exceeded(error)) from None
            self._read_more()

    def undecoded(self) -> tuple[str, Mark] | None:
        """Skip the next value and give its text and start, unless it is longer than a block or is not strict JSON."""
        self.peek()
        if not self._ended and len(self._text) - self._at < min(BLOCK_CHARACTERS, limits.MAX_RECORD_CHARACTERS):
            self._read_more()
        # ASCII has one byte for each character, so msgspec's byte positions are also positions in the text.
        self._skimmed = self._skimmed or memoryview(self._text.encode("ascii", "replace"))
        try:
            _SKIMMER.decode(self._skimmed[self._at :])
        except (msgspec.DecodeError, RecursionError) as error:
            # msgspec skips a value several times as fast as a parser builds it, but gives its end only in an error.
            if (found := _TRAILING.search(str(error))) and int(found[1]) <= limits.MAX_RECORD_CHARACTERS:
                start, self._at = self._at, self._at + int(found[1]) - 1
                return self._text[start : self._at], self._mark(start)
        return None

    def items(self) -> Iterator[int]:
        """Step through a list. The caller reads one value at each step."""
        return self._steps("[", "]")

    def members(self) -> Iterator[str]:
        """Step through an object's keys. The caller reads one value at each step."""
        return (self._key() for _ in self._steps("{", "}"))

    def later_members(self) -> Iterator[str]:
        """As `members`, from just after a value inside the object."""
        while self._take(",}") == ",":
            yield self._key()

    def skip(self) -> None:
        """Skip a value that may be too large to hold, though its own elements are not."""
        opening = self.peek()
        for _ in self.items() if opening == "[" else self.members() if opening == "{" else [0]:
            self.value()

    def error(self, cause: str, at: int | None = None) -> DataError:
        mark = self._mark(self._at if at is None else at)
        return DataError(f"{self.name}: line {mark.lines + 1}, column {mark.position - mark.line_start + 1}: {cause}")

    def _steps(self, opening: str, closing: str) -> Iterator[int]:
        self._take(opening)
        if self.peek() == closing:
            self._at += 1
            return
        number, separators = 0, f",{closing}"
        while True:
            yield number
            if self._take(separators) == closing:
                return
            number += 1

    def _key(self) -> str:
        if self.peek() != '"':
            raise self._invalid("expecting a name in double quotes", self._at)
        key: str = self.value()
        self._take(":")
        return key

    def _take(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            raise self._invalid(f"expecting {' or '.join(map(repr, allowed))}", self._at)
        self._at += 1
        return found

    def _invalid(self, cause: str, at: int) -> DataError:
        if cause.startswith("Unterminated") or (self._ended and not self._text[at:].strip()):
            return self.error("the JSON stops short; the file is cut, so copy or download it again", at)
        return self.error(f"{invalid(cause, self._text[at : at + 20])}; correct it there", at)

    def _mark(self, at: int) -> Mark:
        """Count the lines on from the latest mark, which is never further on than `at`."""
        position, lines, line_start = self._latest
        if (newline := self._text.rfind("\n", position - self._dropped, at)) >= 0:
            lines += self._text.count("\n", position - self._dropped, at)
            line_start = self._dropped + newline + 1
        self._latest = Mark(self._dropped + at, lines, line_start)
        return self._latest

    def _read_more(self) -> None:
        kept = self._text[self._at :]
        if len(kept) > limits.MAX_RECORD_CHARACTERS:
            raise self.error(limits.too_long())
        self._mark(self._at)
        # Doubling keeps the time linear when a long value has to be parsed again from its start.
        block = self._file.read(max(BLOCK_CHARACTERS, min(len(kept), limits.MAX_RECORD_CHARACTERS - len(kept))))
        self._dropped += self._at
        self._text, self._at, self._ended, self._skimmed = kept + block, 0, not block, None


def invalid(cause: str, there: str) -> str:
    return f"not valid JSON ({cause[0].lower()}{cause[1:].removesuffix(' at')}, at {there!r})"


def limit_exceeded(error: Exception) -> str:
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else "a number has too many digits"
