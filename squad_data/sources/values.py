"""Single values as users' tools leave them: numbers as text, text as numbers, NaN for nothing, lists inside a cell."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from bridge.reading import limits
from bridge.reading.cells import CellError, Shown
from bridge.reading.records import Malformed, from_pairs, shown

from ..examples import NO_OFFSET

MAX_OFFSET = 1 << 62
_NOTHING = {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), False
)
_WHOLE = re.compile(r"([-+]?(?:\d{1,30}|\d{1,3}(?:[,' \xa0\u202f]\d{3}){1,9}))(?:[.,]0{1,2})?")
_EXPONENT = re.compile(r"-?\d\.?\d{0,30}[eE][-+]?\d{1,2}")
# Each style has its pattern, whose groups are the number and a percent sign, and the table that makes it plain.
# A piece of a longer number, such as the 05 of 3.05, is none.
_NUMBER_STYLES = [
    (
        re.compile(
            r"(?=[-+.\d])(?<!\d)(?<!\d[.,])"
            rf"((?:\B[-+])?(?:\d{{1,3}}(?:[{group}]\d{{3}})+|{whole})(?:[{point}]\d+)?)(?![.,]?\d)(\s?%)?"
        ),
        str.maketrans(point, ".", group),
    )
    for group, point, whole in ((",", ".", r"\d+|\B(?=\.\d)"), (".\xa0\u202f", ",", r"\d+"))
]
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NOISE = re.compile(r"[\W_]+")

LIST_OPENINGS = ("['", '["', "[b'")

_STRUCTURED = re.compile(
    r"""\s*(?:\[\s*(?:\[\s*)?(?:[\]{]|b?['"])|\{\s*['"}]|array\(|(?:\[\s*)?[\[(]\s*\d+\s*,\s*['"]|\[\s*\(['"])"""
)
_TOKEN = re.compile(
    r"""(?P<skip>[\s,:]+|dtype=(?:'[^']*'|\w+))
      | (?P<text>b?'[^'\\]*(?:\\.[^'\\]*)*'|b?"[^"\\]*(?:\\.[^"\\]*)*")
      | (?P<number>-?\d+(?:\.\d*)?)
      | (?P<call>(?:array|list|np\.\w+)\()
      | (?P<word>None|nan|True|False)
      | (?P<open>[\[{(])
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(?:[\\'"abfnrtv\n]|[0-3][0-7]{2}|[0-7]{1,2}|x.{0,2}|u.{0,4}|U.{0,8})""")
_WORDS = {"None": None, "nan": None, "True": True, "False": False}
_CLOSERS = {"[": "]", "{": "}", "(": ")"}


def plain_key(key: object) -> str:
    """A key without its letter case, spaces and punctuation."""
    return _NOISE.sub("", str(key)).casefold()


def plain(value: Any) -> Any:
    """Python's own types in place of numpy's and of bytes, and None in place of NaN."""
    if value is None or type(value) in (str, int, list, dict):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        try:
            return value.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise Malformed(f"{shown(value)} is not UTF-8 text") from None
    if isinstance(value, tuple):
        return list(value)
    is_missing = value != value if isinstance(value, float) else type(value).__name__ in ("NAType", "NaTType")
    return None if is_missing else value


def stored(value: Any) -> Any:
    """As `plain`, but a workbook's cell gives what it stores, and not what it shows."""
    return value.stored if type(value) is Shown else plain(value)


def opened(value: Any, context: str = "") -> Any:
    """Parse a text cell that holds a list or an object, unless the context has that very text as an answer."""
    value = plain(value)
    if isinstance(value, str) and is_structured(value) and (value == "[]" or value not in context):
        return parse_cell(value)
    return value


def listed(value: Any) -> list[Any]:
    value = plain(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def text_of(value: Any, what: str) -> str:
    value = plain(value)
    if isinstance(value, str):
        return str(value)
    raise Malformed(f"the {what} is empty" if value is None else f"the {what} is {shown(value)}, not text")


def label_of(value: Any, what: str) -> str:
    """An id or a title as text, which is empty where there is none."""
    value = plain(value)
    if type(value) is CellError:
        raise Malformed(f"the {what} is {value.described()}")
    if isinstance(value, dict | list):
        raise Malformed(f"the {what} is {shown(value)}, not text or a number")
    return "" if value is None else _digits(value) if isinstance(value, float) else str(value)


def offset_of(value: Any) -> int:
    value = stored(value)
    if isinstance(value, str):
        if value.isdecimal() and len(value) < 10:
            return int(value)
        if value.strip().casefold() in _NOTHING or type(value) is CellError:
            return NO_OFFSET
        if whole := _WHOLE.fullmatch(value.strip().replace("\N{MINUS SIGN}", "-")):
            value = int(re.sub(r"[^-\d]", "", whole[1]))
        elif _EXPONENT.fullmatch(value.strip()):
            value = float(value)
    if value is None:
        return NO_OFFSET
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value) if abs(value) < MAX_OFFSET else NO_OFFSET
    raise Malformed(f"the answer's start is {shown(value)}, not a whole number")


def offsets_in(value: Any) -> list[int]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "array(")):
        value = parse_cell(value)
    return [offset_of(start) for start in listed(value)]


def flag_of(value: Any, what: str = "is_impossible") -> bool | None:
    value = stored(value)
    if value is None or isinstance(value, bool):
        return value
    word = shown(value) if isinstance(value, dict | list) else str(value).strip().casefold()
    if word not in _FLAGS and word not in _NOTHING:
        raise Malformed(f"{what} is {shown(value)}, not true or false")
    return _FLAGS.get(word)


def spelling_of(number: float, context: str, start: int) -> tuple[str, bool]:
    """Give an answer that was stored as a number as the context spells it, and whether that is a guess.

    A spreadsheet turns 2.50, 007, 1,200 and 15% into plain numbers as they are typed. Where the context has several
    spellings of one, only an offset can decide.
    """
    digits = _digits(number) if isinstance(number, float) else str(number)
    spellings = _numbers_in(context).get(Decimal(digits), [])
    # Spreadsheets count from 1, so the offset may be one too large.
    if at_offset := [text for at, text in spellings if start >= 0 and 0 <= start - at <= 1]:
        return digits if digits in at_offset else at_offset[0], False
    if not spellings or (start >= 0 and context.startswith(digits, start)):
        return digits, False
    if start >= 0:
        spellings = sorted(spellings, key=lambda spelling: abs(spelling[0] - start))
    texts = [text for _, text in spellings]
    # Beside a 3, "3,000" is three thousand, and not three with a decimal comma.
    texts = [text for text in texts if abs(number) >= 1000 or not _THOUSANDS.fullmatch(text)] or texts
    return digits if start < 0 and digits in texts else texts[0], len(set(texts)) > 1


def is_as_shown(cell: Shown, context: str, start: int) -> bool:
    """Whether the context has an answer as its cell shows it, at its offset if any."""
    # A date has only these two spellings, so a wrong offset is no reason to take one that the context lacks.
    if isinstance(cell.stored, str) and cell.stored not in context:
        start = NO_OFFSET
    places = re.finditer(rf"(?<!\d)(?<!\d[.,]){re.escape(cell)}(?![.,]?\d)", context)
    return any(start < 0 or 0 <= start - place.start() <= 1 for place in places)


@lru_cache(maxsize=8)
def _numbers_in(context: str) -> dict[Decimal, list[tuple[int, str]]]:
    """Give the start and text of each number by its value, first with a decimal point and then with a comma."""
    found: dict[Decimal, list[tuple[int, str]]] = {}
    for pattern, to_plain in _NUMBER_STYLES:
        for match in pattern.finditer(context):
            value = Decimal(match[1].translate(to_plain))
            found.setdefault(value, []).append((match.start(), match[1]))
            if match[2] and value:
                found.setdefault(value / 100, []).append((match.start(), match[0]))
    return found


def _digits(number: float) -> str:
    # pandas turns a column of integers into floats as soon as one is missing.
    return str(int(number)) if number.is_integer() else repr(number)


def is_structured(cell: str) -> bool:
    """Whether the cell starts as a list of texts or an object does, and as "[citation needed]" does not."""
    return _STRUCTURED.match(cell) is not None


def parse_cell(cell: str) -> Any:
    """Parse a list or an object that was saved in a text cell, as JSON or as Python and numpy print it.

    `ast.literal_eval` does not do: it refuses `array([7], dtype=int32)`, and reads numpy's `['a' 'b']` as `['ab']`.
    """
    try:
        try:
            return json.loads(cell, strict=False, object_pairs_hook=from_pairs)
        except json.JSONDecodeError:
            (value,) = _values(_TOKEN.finditer(cell), closer=None, depth=0)
            return value
    except (ValueError, TypeError, RecursionError):
        raise Malformed(f"the cell {shown(cell)} is not a whole JSON or Python list or object") from None


def printed_texts(cell: str) -> list[Any]:
    """The items of a cell that is nothing but a list of texts. Any other cell has none."""
    if cell.startswith(LIST_OPENINGS):
        with suppress(Malformed):
            items = parse_cell(cell)
            return items if all(isinstance(item, str | bytes) for item in items) else []
    return []


def _values(tokens: Iterator[re.Match[str]], closer: str | None, depth: int) -> list[Any]:
    if depth > limits.MAX_NESTING:
        raise ValueError
    values: list[Any] = []
    for token in tokens:
        kind, text = token.lastgroup, token[0]
        if text == closer:
            return values
        if kind == "text":
            values.append(_unquoted(text))
        elif kind == "number":
            values.append(float(text) if "." in text else int(text))
        elif kind == "word":
            values.append(_WORDS[text])
        elif kind == "call":
            (argument,) = _values(tokens, ")", depth + 1)
            values.append(argument)
        elif kind == "open":
            inner = _values(tokens, _CLOSERS[text], depth + 1)
            values.append(from_pairs(list(zip(inner[::2], inner[1::2], strict=True))) if text == "{" else inner)
        elif kind == "other":
            raise ValueError
    if closer is not None:
        raise ValueError
    return values


def _unquoted(literal: str) -> Any:
    if "\\" not in literal:
        return literal.removeprefix("b")[1:-1]
    text = _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), literal.removeprefix("b")[1:-1])
    return text.encode("latin-1") if literal.startswith("b") else text
