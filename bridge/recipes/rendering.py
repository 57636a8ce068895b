"""What a template is: it reads some fields of a record, and gives a text with the parts that count in the loss."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import DataError
from ..tokenizers.definition import TokenizerDefinition

MAX_SAMPLE_CHARACTERS = 8 << 20
"""A sample is tokenized in one piece, which takes up to 200 bytes a character."""

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Rendered:
    """One sample as text."""

    text: str
    learned: tuple[tuple[int, int], ...]
    """The character ranges that count in the loss. With none, the record counts as empty."""
    add_start: bool = True
    """Whether to begin with what the tokenizer puts before a text, such as its BOS token."""
    add_end: bool = True
    """Whether to finish with the end token, which counts in the loss."""
    notes: frozenset[str] = frozenset()
    """What the report must count about this sample, as keys of `OUTCOMES`."""


UNWANTED = Rendered("", (), notes=frozenset({"unwanted"}))
"""A record that the data itself marks as not to be learned."""


@dataclass(frozen=True)
class Template:
    """A way to turn a record into text, and the fields that it reads. For a cluster, its functions must pickle."""

    name: str
    handler: str | None
    """Its `type` in a MindFormers config."""
    render: Callable[[Record, TokenizerDefinition], Rendered]
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
    """Pairs of a field and another name that its column often has."""
    reply: str | None = None
    """The field that holds the reply, which preference data may mark as good or bad."""
    reader: Callable[..., Iterable[dict[str, Any]]] | None = None
    """A function that reads the records, where they are not simply the data's rows. It takes a list of sources and a
    split, and the keywords `sheet`, `encoding`, `columns` and `limit`."""


def text_of(record: Record, field: str, default: str | None = None) -> str:
    """Return a field as text. Without a `default`, a missing field is an error."""
    value = record.get(field)
    if value is None and default is None:
        raise DataError(f"it has no {field!r}; fill it in, or remove the record")
    if value is None or isinstance(value, str) or type(value) is int:
        return str(default if value is None else value)
    raise DataError(f"its {field!r} was read as {type(value).__name__}, not text; save it as text")


def number_of(value: Any) -> float | None:
    """A weight or a flag as a number, also where a CSV file spells it out. None if it is neither."""
    text = str(value).strip().lower()
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return None


@functools.lru_cache(maxsize=8)
def special_token_pattern(tokenizer: TokenizerDefinition) -> re.Pattern[str]:
    """Matches the text of any of the tokenizer's special tokens."""
    return re.compile("|".join(map(re.escape, special_tokens_of(tokenizer))) or "(?!)")


def special_tokens_of(tokenizer: TokenizerDefinition) -> tuple[str, ...]:
    """The texts of all the special tokens, longest first."""
    added = {token.content for token in tokenizer.backend().get_added_tokens_decoder().values() if token.special}
    return tuple(sorted(added | set(tokenizer.special_tokens.values()), key=len, reverse=True))


def check_length(text: str) -> None:
    if len(text) > MAX_SAMPLE_CHARACTERS:
        raise DataError(f"its text has {len(text):,} characters, and the limit is {MAX_SAMPLE_CHARACTERS:,}; split it")


def prompt_and_response(prompt: str, response: str, tail: str = "") -> Rendered:
    """Join a prompt and its response, of which only the response and the `tail` count in the loss."""
    text = prompt + response + tail
    return Rendered(text, ((len(prompt), len(text)),) if response.strip() else ())
