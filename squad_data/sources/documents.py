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

from bridge.errors import DataError, argument, counted, name_list, warn
from bridge.reading.cells import CellError
from bridge.reading.inputs import InputFile, unchanged
from bridge.reading.parts import DOCUMENT, parts_of
from bridge.reading.paths import Visits, expand, input_file
from bridge.reading.records import Malformed, OwnRow, Record, TableRow, decoded, shown
from bridge.storage.checksums import fingerprint_of

from ..settings import ReadOptions
from . import origins_of
from .fields import Fields, Naming
from .origins import Origin, Part
from .source import Source
from .values import label_of, listed, opened, plain

_TEXT = re.compile(r"(?i)\.(txt|md)(\.(gz|bz2|xz|zst))?$")
_NAMES = {"name": ("name", "filename", "file", "id")}
# A table of documents has no answers, so a column called `text` can only be its context.
_HOLDERS = {"context": ("context", "text"), "question": ("question",)}
_ABSENT = object()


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
        self._documents = [one for name in documents for one in _documents(name, questions, options, visits)]
        files = [file for one in self._documents for file in ([one] if isinstance(one, InputFile) else one.files)]
        names = [one.name for one in self._documents]
        content = [self.questions, names, dict(options.columns), [file.digest() for file in files]]
        is_known = all(isinstance(one, InputFile) or one.files for one in self._documents)
        digest = fingerprint_of(content) if is_known else None
        origin = Origin.in_memory(name_list(documents), partial(self._pairs, files), digest=digest)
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
                    place = document.removeprefix(f"{self.name}: ")
                    yield place, "", Malformed(str(text), own) if isinstance(text, Malformed) else pair

    def _texts(self) -> Iterator[tuple[str, Any]]:
        """Give each document's name, with its text or with what is wrong with its record."""
        seen, columns = set(), self._reading.columns
        for one in self._documents:
            if isinstance(one, InputFile):
                yield one.name, _text_of(one, self._reading)
                continue
            for part in one.parts:
                if part.files and _TEXT.search(part.name):
                    yield part.name, part.files[0].text()
                    continue
                for name, text, is_question in _cells(part, "context", columns):
                    # A table of questions repeats its contexts. In a table of documents, each row counts.
                    if is_question:
                        if (digest := fingerprint_of(str(text))) in seen:
                            continue
                        seen.add(digest)
                    yield name, text


def _documents(name: str, questions: str, options: ReadOptions, visits: Visits) -> Iterator[InputFile | Origin]:
    """Give the text files that a name stands for, and whatever else it holds as tables."""
    if name.partition(":")[0] in ("synthetic", "tfds", "hf"):
        yield from origins_of(name, options, visits)
        return
    for path in expand(name):
        inside = [one for one in expand(f"{glob.escape(str(path))}/**/*") if one.is_file()] if path.is_dir() else [path]
        # The file of questions may lie in a folder of documents, and is none of them.
        has_questions = path.is_dir() and (asked := Path(questions).resolve()) in map(Path.resolve, inside)
        inside = [one for one in inside if not has_questions or one.resolve() != asked]
        texts = [one for one in inside if _TEXT.search(one.name)]
        unread = [one for one in inside if DOCUMENT.search(one.name)]
        if not texts:
            for one in unread[:1] or (inside if has_questions else [path]):
                yield from origins_of(one, options, visits)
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
        columns, lines = {field: name for field, name in options.columns.items() if field == "question"}, []
        cells = (cell for one in origins for part in one.parts for cell in _cells(part, "question", columns))
        for place, cell, _ in cells:
            if isinstance(cell, Malformed):
                raise DataError(f"{place}: {cell}")
            lines += [] if plain(cell) is None else [str(plain(cell))]
    if not (questions := list(filter(None, map(str.strip, lines)))):
        raise DataError(f"{name} holds no questions")
    return questions


def _text_of(file: InputFile, options: ReadOptions) -> str:
    return "".join(part.text() for part in parts_of(file, encoding=options.encoding))


def _cells(part: Part, field: str, columns: Mapping[str, str]) -> Iterator[tuple[str, Any, bool]]:
    """Give each record's name, its value of the field or else a `Malformed`, and whether it has questions."""
    tools = [Naming(_NAMES, header=frozenset({holder})) for holder in _HOLDERS[field]]
    # The output's `document` is a name, so a column that is called so is taken for one, and not for the context.
    fields = Fields({"id": "document", **columns}, tools)
    fields.required = (field,)
    naming = sorted(("id", "title", "name"), key=lambda key: key not in columns) if field == "context" else []

    def inside(record: Any, place: str, title: str) -> Iterator[tuple[str, Any, bool]]:
        try:
            if not isinstance(record, Mapping):
                raise record if isinstance(record, Malformed) else Malformed(f"{shown(record)} is not a record")
            found = fields.of(record)
            text = next((found[holder] for holder in _HOLDERS[field] if holder in found), _ABSENT)
            names = [found.get(key) for key in naming if found.get(key) is not text]
            title = next(filter(None, (label_of(name, "name") for name in names)), title)
            if type(text) is CellError:
                raise Malformed(f"the {field} is the error {text}")
            if text is not _ABSENT:
                yield title or place, text, "question" in found or "qas" in found
            elif inner := [key for key in ("data", "paragraphs", "qas") if key in found]:
                for child in listed(opened(found[inner[0]])):
                    yield from inside(child, place, title)
            else:
                raise Malformed(fields.missing(field, record))
        except Malformed as fault:
            yield place, fault, False

    for place, title, record in decoded(part.records(fields), fields):
        yield from inside(record, f"{part.name}: {place}", title)
    for unseen in sorted(fields.unseen & columns.keys() & {field, "title", "id"}):
        raise DataError(f"{part.name}: {argument('columns', {unseen: columns[unseen]})} matches no column")
