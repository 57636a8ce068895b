"""Open a file as parts (itself, or a zip archive's members), and choose each one's reader by its first bytes."""

from __future__ import annotations

import codecs
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..errors import DataError, SettingsError, argument, first_line
from . import limits
from .arrow_files import ARROW_MAGIC, arrow_batches, arrow_records
from .inputs import InputFile
from .json_files import is_json, json_records
from .paths import PLAIN_TEXT, data_members
from .records import Malformed, Record, Vocabulary, decoded
from .splits import refuse_split
from .streams import Content
from .tables import csv_records
from .workbooks import is_workbook, workbook_records

HEAD_CHARACTERS = 1 << 18
_ZIP = b"PK\x03\x04", b"PK\x05\x06"
DOCUMENT = re.compile(r"(?i)\.(pdf|docx?|odt|rtf)$")
_REFUSED = {
    rb"7z\xbc\xaf|Rar!|.{257}ustar[\0 ]": "an archive, but not a zip; unpack it",
    rb"\x1f\x8b": "an archive inside an archive; unpack it",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded; save it as JSON or Parquet",
    rb"version https://git-lfs": "a Git LFS pointer, not the data; run: git lfs pull",
}


@dataclass(frozen=True)
class FilePart:
    """A file or a member of an archive, with its size on disk. It pickles, so another process can read it."""

    content: Content
    size: int

    @property
    def name(self) -> str:
        return self.content.name

    def bytes_done(self) -> int:
        return min(self.content.bytes_done(), self.size)

    def is_arrow(self) -> bool:
        with _as_data_errors(self.name):
            return self.content.head().startswith(ARROW_MAGIC)

    def batches(self) -> Iterator[Any]:
        """The rows of a Parquet or Arrow part as record batches, for a caller that needs no Python values."""
        with _as_data_errors(self.name):
            yield from arrow_batches(self.content, list)

    def text(self) -> str:
        """The whole part as one text, with its line ends as they are."""
        with _as_data_errors(self.name), self.content.text() as text:
            _refuse_document(self.name, self.content.head())
            return text.read()

    def records(self, fields: Vocabulary) -> Iterator[Record]:
        """The part's records, from its start at each call."""
        return decoded(self.chunks(fields), fields)

    def chunks(self, fields: Vocabulary) -> Iterator[Record]:
        """The same, but where the format allows, a value is a `RawRecords` that any process can decode."""
        with _as_data_errors(self.name):
            yield from _records(self.content, fields)


def parts_of(
    file: InputFile,
    split: str | None = None,
    usual: str | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
) -> list[FilePart]:
    """The file itself, or the members of a zip archive that hold a split. No member is unpacked beside the archive."""
    whole = Content(file.name, file.path, file.size, None, _codec(encoding), sheet)
    with file.opened() as raw, _as_data_errors(file.name):
        members = zipfile.ZipFile(raw).infolist() if raw.read(4) in _ZIP else None
    if members is None or is_workbook(member.filename for member in members):
        refuse_split(file.name, split, usual)
        return [FilePart(whole, file.size)]
    if len(members) > limits.MAX_ARCHIVE_MEMBERS:
        raise DataError(f"{file.name} holds over {limits.MAX_ARCHIVE_MEMBERS:,} files; join them as JSON Lines")
    whole.check_expansion(sum(member.file_size for member in members))
    places = {name: at for at, name in enumerate(data_members(file.name, (m.filename for m in members), split, usual))}
    chosen = sorted((member for member in members if member.filename in places), key=lambda m: places[m.filename])
    if any(member.flag_bits & 1 for member in chosen):
        raise DataError(f"{file.name} has a password; unpack it")
    return [
        FilePart(replace(whole, name=f"{file.name}/{member.filename}", member=member), member.compress_size)
        for member in chosen
    ]


def _records(content: Content, fields: Vocabulary) -> Iterator[Record]:
    head = content.head()
    _refuse_document(content.name, head)
    if head.startswith(ARROW_MAGIC):
        return arrow_records(content, fields)
    if head.startswith((*_ZIP, b"\xd0\xcf\x11\xe0")):
        return workbook_records(content, fields)
    for pattern, what in _REFUSED.items():
        if re.match(pattern, head, re.DOTALL):
            raise DataError(f"{content.name} is {what}")
    # Plain text can look like anything, so it alone is told by its name.
    if PLAIN_TEXT.search(content.name) and fields.is_header(["text"]):
        lines = enumerate(content.lines(newline=None), 1)
        return ((f"line {number}", "", {"text": line.removesuffix("\n")}) for number, line in lines)
    if re.match(rb"(?i)\s*<(!doctype html|html)", head):
        raise DataError(f"{content.name} is a web page, not the data; download the raw file")
    with content.text() as text:
        start = text.read(HEAD_CHARACTERS)
    if is_json(start):
        return json_records(content, start, fields)
    return csv_records(content, fields) if start.strip() or len(start) == HEAD_CHARACTERS else iter(())


def _refuse_document(name: str, head: bytes) -> None:
    """Refuse a PDF or Word file, given its first bytes. A Word file begins as a workbook does, so its name tells."""
    if head.startswith(b"%PDF-") or DOCUMENT.search(name):
        raise DataError(f"{name} is a PDF or Word document; convert it to text first, as with pdftotext or pandoc")


def _codec(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise SettingsError(f"{argument('encoding', encoding)} names no text encoding; try cp1252 or gb18030") from None
    return "utf-8-sig" if encoding and codecs.lookup(encoding).name == "utf-8" else encoding


@contextmanager
def _as_data_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" as {error.encoding.upper()}, near {error.object[max(0, error.start - 20) : error.end + 20]!r}"
        advice = f"name its encoding, as in {argument('encoding', 'cp1252')}"
        raise DataError(f"{name} does not decode{near}; {advice}") from None
    except Malformed as fault:
        # The names of a table's columns are at fault, and not one record.
        raise DataError(f"{name}: {fault}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError) as error:
        if cause := getattr(error, "strerror", None):
            raise DataError(f"{name} cannot be read: {cause}") from None
        raise DataError(f"{name} is cut or damaged ({first_line(error)}); copy or download it again") from None
