"""Records to token ids and labels, through a template.

A sample's text is tokenized in one piece, as it will be at inference. Character offsets then tell which tokens count.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, takewhile
from typing import Any

import numpy as np

from ..errors import DataError, SettingsError, argument
from ..packing.samples import Samples
from ..packing.settings import IGNORE
from ..packing.tables import rows_of
from ..ragged import Array, Ragged, ranges
from ..reading.records import lookup
from ..tokenizers.definition import TokenizerDefinition
from ..tokenizers.unknown_tokens import UnknownTokens
from .conversations import VERDICT_FIELDS, verdicts_on
from .rendering import UNWANTED, Record, Rendered, Template, check_length, special_token_pattern

# The tokenizer's results take about 100 bytes a token, so few are held at once.
CHARACTERS_PER_CALL = 1 << 19


@dataclass(frozen=True)
class Encoder:
    """Turns a table of records into samples. It pickles, so that a cluster's workers can call it."""

    template: Template
    tokenizer: TokenizerDefinition
    columns: Mapping[str, str]
    """The column that holds each field."""

    def __post_init__(self) -> None:
        if self.template.name == "chat" and not self.tokenizer.chat_template:
            advice = f"name an instruct model's with {argument('tokenizer')}"
            raise SettingsError(f"{self.tokenizer.name} has no chat template; {advice}")
        if self.end_id is None:
            raise SettingsError(f"{self.tokenizer.name} has no end token; name one as eos_token in its config")

    @property
    def end_id(self) -> int | None:
        return self.tokenizer.special_ids.get("eos_token", self.tokenizer.special_ids.get("sep_token"))

    def __call__(self, table: Any, first: int) -> Samples:
        rendered = []
        for index, row in enumerate(rows_of(table)):
            try:
                record = {
                    field: row[name] if name in row else lookup(row, name) for field, name in self.columns.items()
                }
                rendered.append(self._rendered(record))
            except DataError as error:
                raise DataError(f"record {first + index + 1:,}: {error}") from None
        groups = np.cumsum([len(item.text) for item in rendered]) // CHARACTERS_PER_CALL
        bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(rendered)]
        parts = [self._tokenized(rendered[low:high]) for low, high in pairwise(bounds)]
        ids, labels, lengths = map(np.concatenate, zip(*parts, strict=True))
        names = {name for item in rendered for name in item.notes}
        notes = {name: np.array([name in item.notes for item in rendered]) for name in names}
        tokens = Ragged.from_lengths(ids, lengths)
        return Samples(tokens, labels, notes, UnknownTokens.among(self.tokenizer, tokens))

    def _rendered(self, record: Record) -> Rendered:
        is_judged = not record.keys().isdisjoint(VERDICT_FIELDS)
        notes = verdicts_on(record, self.template.reply) if is_judged and self.template.reply else set()
        if "unwanted" in notes:
            return UNWANTED
        item = self.template.render(record, self.tokenizer)
        check_length(item.text)
        # A chat template writes special tokens itself, so there `chat.py` looks at the turns instead.
        if item.add_start and self._has_special_token(item.text):
            notes.add("special_token")
        return replace(item, notes=item.notes | notes) if notes else item

    def _has_special_token(self, text: str) -> bool:
        """Whether some of the text will become a special token, other than its own start and end tokens."""
        tokens = self.tokenizer.special_tokens
        text = text.removeprefix(tokens.get("bos_token", tokens.get("cls_token", "")))
        text = text.rstrip().removesuffix(tokens.get("eos_token", tokens.get("sep_token", "")))
        return not self.tokenizer.split_special_tokens and bool(special_token_pattern(self.tokenizer).search(text))

    def _tokenized(self, items: Sequence[Rendered]) -> tuple[Array, Array, Array]:
        """Give the ids and the labels of all the samples end to end, and each sample's length."""
        backend = self.tokenizer.backend()
        probe = backend.encode("a")
        opening = probe.ids[: len(list(takewhile(bool, probe.special_tokens_mask)))]
        end_token = backend.id_to_token(self.end_id)
        encodings = backend.encode_batch(
            [_text_to_tokenize(item, end_token) for item in items], add_special_tokens=False
        )
        rows: list[list[int]] = []
        spans, total = [], 0
        for item, encoding in zip(items, encodings, strict=True):
            ids, head = encoding.ids, opening if item.add_start else []
            if not ids:
                rows.append([])
                continue
            # A text that already begins with the start token does not get a second one, and does not learn it.
            head, given = ([], len(head)) if ids[: len(head)] == head else (head, 0)
            base, found = total + len(head), (_tokens_of(encoding, span) for span in item.learned)
            spans += [(base + max(low, given), base + high) for low, high in found]
            if item.add_end:
                # A text that already ends in the end token does not get a second one.
                ids += [] if ids[-1] == self.end_id else [self.end_id]
                spans.append((base + len(ids) - 1, base + len(ids)))
            rows.append(head + ids)
            total += len(rows[-1])
        values = np.fromiter(chain.from_iterable(rows), np.int32, total)
        starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
        learned, labels = ranges(starts, np.maximum(ends - starts, 0)), np.full(total, IGNORE, np.int32)
        labels[learned] = values[learned]
        return values, labels, np.fromiter(map(len, rows), np.int64, len(rows))


def _text_to_tokenize(item: Rendered, end_token: str) -> str:
    """White space after a text's own end token is dropped, or the token would be added again."""
    if not item.learned:
        return ""
    core = item.text.rstrip()
    return core if item.add_end and core.endswith(end_token) else item.text


def _tokens_of(encoding: Any, span: tuple[int, int]) -> tuple[int, int]:
    """Find the tokens that overlap a range of characters. One that joins the prompt's last space to a word counts."""
    tokens = range(len(encoding))
    return (
        bisect_right(tokens, span[0], key=lambda token: encoding.token_to_chars(token)[1]),
        bisect_left(tokens, span[1], key=lambda token: encoding.token_to_chars(token)[0]),
    )
