"""`DocumentQuestions`: a source that asks each of a list of questions of each document."""

from __future__ import annotations

import glob
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bridge.errors import DataError, counted, warn
from bridge.reading.inputs import InputFile, unchanged
from bridge.reading.parts import DOCUMENT, parts_of
from bridge.reading.paths import Visits, expand, input_file
from bridge.reading.records import Malformed, OwnRow, Record, TableRow, decoded, shown
from bridge.storage.checksums import fingerprint_of

from ..settings import ReadOptions
from . import origins_of
from .fields import Fields, Naming
from .origins import Origin
from .source import Source
from .values import label_of, listed, opened, plain

_TEXT = re.compile(r"(?i)\.(txt|md)(\.(gz|bz2|xz|zst))?$")
_NAMES = {"name": ("name", "filename", "file", "document")}
# A table of documents has no answers, so a column called `text` can only be its context.
_HOLDERS = {"context": ("context", "text"), "question": ("question",)}


class DocumentQuestions(Source):
    """The pairs come document by document, so that each document is tokenized once.

    Args:
        documents: Text files and folders of them, or any other sources, whose contexts are the documents.
        questions: A text file with a question on each line, or a table with a column of questions.
        options: How to read both. A limit or a sample counts pairs.
    """

    def __init__(self, documents: Sequence[str], questions: str, options: ReadOptions) -> None:
        self.questions = _questions(questions, options)
        self._reading, visits = options, Visits()
        self._documents = [one for name in documents for one in _documents(name, options, visits)]
        files = [file for one in self._documents for file in ([one] if isinstance(one, InputFile) else one.files)]
        names = [one.name for one in self._documents]
        content = [self.questions, names, dict(options.columns), [file.digest() for file in files]]
        is_known = all(isinstance(one, InputFile) or one.files for one in self._documents)
        name = ", ".join(documents) if len(documents) <= 3 else f"{documents[0]} and {len(documents) - 1:,} more"
        origin = Origin.in_memory(
            name, partial(self._pairs, files), digest=fingerprint_of(content) if is_known else None
        )
        super().__init__([origin], replace(options, columns={"context": "context", "title": "document"}))
        self.paths = [questions, *(file.name for file in files)]

    @staticmethod
    def pair_of(key: str) -> tuple[str, int]:
        """Give the document and the question's index that a pair's id stands for."""
        document, _, number = key.rpartition(":")
        return document, int(number) - 1

    def _pairs(self, files: Sequence[InputFile], _fields: Fields) -> Iterator[Record]:
        uses = Counter[str]()
        with unchanged(files):
            for name, text in self._texts():
                uses[name] += 1
                document = name if uses[name] == 1 else f"{name}#{uses[name]}"
                for number, question in enumerate(self.questions, 1):
                    own = OwnRow(document=document, question=question)
                    pair = TableRow(own, id=f"{document}:{number}", context=text)
                    pair.stored = own
                    yield document, "", pair

    def _texts(self) -> Iterator[tuple[str, Any]]:
        seen = set()
        for one in self._documents:
            if isinstance(one, InputFile):
                yield one.name, _text_of(one, self._reading)
                continue
            for name, found in _records(one, "context", self._reading):
                # A table of questions repeats its contexts. In a table of documents, each row counts.
                if "question" in found or "qas" in found:
                    if (digest := fingerprint_of(found["context"])) in seen:
                        continue
                    seen.add(digest)
                yield name, found["context"]


def _documents(name: str, options: ReadOptions, visits: Visits) -> Iterator[InputFile | Origin]:
    """Give the text files that a name stands for, and whatever else it holds as tables."""
    if name.partition(":")[0] in ("synthetic", "tfds", "hf"):
        yield from origins_of(name, options, visits)
        return
    for path in expand(name):
        inside = [one for one in expand(f"{glob.escape(str(path))}/**/*") if one.is_file()] if path.is_dir() else [path]
        texts = [one for one in inside if _TEXT.search(one.name)]
        unread = [one for one in inside if DOCUMENT.search(one.name)]
        if not texts:
            yield from origins_of(unread[0] if unread else path, options, visits)
            continue
        if unread:
            warn(
                f"left out {counted(len(unread), 'PDF or Word file')}, such as {unread[0]}; convert them to text first"
            )
        if others := sorted(set(inside) - {*texts, *unread}):
            warn(f"left out {counted(len(others), 'file')} of another kind than .txt or .md, such as {others[0]}")
        yield from map(input_file, visits.first(texts))


def _questions(name: str, options: ReadOptions) -> list[str]:
    if _TEXT.search(name) or not Path(name).suffix:
        lines = [line for path in expand(name) for line in _text_of(input_file(path), options).splitlines()]
    else:
        origins = origins_of(name, replace(options, sheet=None, split=None), Visits())
        cells = [plain(found["question"]) for one in origins for _, found in _records(one, "question", options)]
        lines = [str(cell) for cell in cells if cell is not None]
    if not (questions := list(filter(None, map(str.strip, lines)))):
        raise DataError(f"{name} holds no questions")
    return questions


def _text_of(file: InputFile, options: ReadOptions) -> str:
    return "".join(part.text() for part in parts_of(file, encoding=options.encoding))


def _records(origin: Origin, field: str, options: ReadOptions) -> Iterator[tuple[str, dict[str, Any]]]:
    """Give each record that has the field, under our field names, with a name for it."""
    fields = Fields(options.columns, [Naming(_NAMES, header=frozenset({holder})) for holder in _HOLDERS[field]])
    fields.required = (field,)

    def inside(record: Any, place: str, title: str) -> Iterator[tuple[str, dict[str, Any]]]:
        if not isinstance(record, Mapping):
            raise record if isinstance(record, Malformed) else Malformed(f"found {shown(record)}, and not a record")
        found = fields.of(record)
        names = [found.get(key) for key in ("title", "name", "id") if found.get(key) is not found.get("context")]
        title = next(filter(None, (label_of(name, "name") for name in names)), title)
        if holder := next((holder for holder in _HOLDERS[field] if holder in found), None):
            yield title or place, found | {field: found[holder]}
        elif inner := [key for key in ("data", "paragraphs", "qas") if key in found]:
            for child in listed(opened(found[inner[0]])):
                yield from inside(child, place, title)
        else:
            raise Malformed(fields.missing(field, record))

    for part in origin.parts:
        place = ""
        try:
            for place, title, record in decoded(part.records(fields), fields):
                yield from inside(record, f"{part.name}: {place}", title)
        except Malformed as fault:
            raise DataError(": ".join(filter(None, [part.name, place, str(fault)]))) from None
