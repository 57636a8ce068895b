"""Examples to standard SQuAD JSON, with no more than a shard's texts in memory."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import IO, Any

from bridge.errors import warn
from bridge.storage.atomic import atomic_file

from ..examples import Examples, Gold

_ANSWERABLE_MARK = b', "is_impossible": false'
_encode = json.JSONEncoder(ensure_ascii=False).encode

_Stretch = tuple[int, int]
"""The start and length of some bytes in the draft."""


@dataclass(slots=True)
class _DraftParagraph:
    title: bytes
    context: _Stretch
    questions: list[_Stretch] = field(default_factory=list)
    """One stretch for each shard that has some of its questions."""


def write_squad(shards: Iterable[Examples], path: str | os.PathLike[str], *, gather: bool = False) -> None:
    """Write SQuAD 1.1, or 2.0 if any question is unanswerable. The file appears whole or not at all.

    Questions keep their order, so a context is written again whenever it recurs. With `gather` it is written once
    for each title that it has, where it first occurs, and its later questions move up to it. Unlabelled questions
    have no `answers` key, so that they read back as unlabelled.
    """
    if os.path.splitext(path)[1].lower() not in ("", ".json"):
        warn(f"{path} is written as SQuAD JSON, despite its name; rename it to end in .json")
    paragraphs: list[_DraftParagraph] = []
    open_paragraphs: dict[tuple[bytes, bytes], _DraftParagraph] = {}
    any_unanswerable = False
    # The version, and the last question of the first paragraph, are known only at the end: hence the draft.
    with atomic_file(path) as file, tempfile.TemporaryFile() as draft:
        for shard in shards:
            any_unanswerable |= bool((shard.gold == Gold.UNANSWERABLE).any())
            for (title, index), entries in _runs(shard, gather):
                context = _dump(shard.contexts[index])
                key = _dump(title), hashlib.blake2b(context, digest_size=16).digest()
                if key not in open_paragraphs:
                    if not gather:
                        open_paragraphs.clear()
                    open_paragraphs[key] = _DraftParagraph(key[0], _append(draft, context))
                    paragraphs.append(open_paragraphs[key])
                open_paragraphs[key].questions.append(_append(draft, b",\n   ".join(map(_dump, entries))))
        file.write(b'{"version": "%s", "data": [' % (b"v2.0" if any_unanswerable else b"1.1"))
        pieces = _articles(paragraphs, draft)
        # Quotes inside a text are escaped, so the mark cannot match there.
        file.writelines(pieces if any_unanswerable else (piece.replace(_ANSWERABLE_MARK, b"") for piece in pieces))
        file.write(b"\n]}\n")


def _dump(value: Any) -> bytes:
    # A lone surrogate has no UTF-8 form, and Python's escape for it is also JSON's.
    return _encode(value).encode("utf-8", "backslashreplace")


def _append(draft: IO[bytes], content: bytes) -> _Stretch:
    return draft.tell(), draft.write(content)


def _runs(shard: Examples, gather: bool) -> Iterator[tuple[tuple[str, int], list[dict[str, Any]]]]:
    """Yield each run of questions that share a title and a context, as JSON objects."""
    keys, entries = list(zip(shard.titles, shard.context_index.tolist(), strict=True)), list(_entries(shard))
    rank = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    rows = sorted(range(len(keys)), key=lambda row: rank[keys[row]] if gather else row)
    return ((key, [entries[row] for row in run]) for key, run in groupby(rows, keys.__getitem__))


def _entries(shard: Examples) -> Iterator[dict[str, Any]]:
    bounds, starts = shard.answer_offsets.tolist(), shard.answer_starts.tolist()
    for row, gold in enumerate(shard.gold.tolist()):
        entry: dict[str, Any] = {"id": shard.ids[row], "question": shard.questions[row]}
        if gold != Gold.UNLABELLED:
            own = range(bounds[row], bounds[row + 1])
            entry["answers"] = [{"text": shard.answer_texts[at], "answer_start": starts[at]} for at in own]
            entry["is_impossible"] = gold == Gold.UNANSWERABLE
        yield entry


def _articles(paragraphs: Iterable[_DraftParagraph], draft: IO[bytes]) -> Iterator[bytes]:
    """Yield the text inside `data`, one question a line."""

    def read(stretch: _Stretch) -> bytes:
        draft.seek(stretch[0])
        return draft.read(stretch[1])

    for article, (title, in_article) in enumerate(groupby(paragraphs, lambda paragraph: paragraph.title)):
        yield b'%s\n {"title": %s, "paragraphs": [' % (b"," if article else b"", title)
        for number, paragraph in enumerate(in_article):
            yield b'%s\n  {"context": %s, "qas": [' % (b"," if number else b"", read(paragraph.context))
            for part, questions in enumerate(paragraph.questions):
                yield b"%s\n   %s" % (b"," if part else b"", read(questions))
            yield b"]}"
        yield b"]}"
