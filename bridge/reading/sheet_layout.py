"""Find a workbook's stray cells and merged ranges, by looking into its zip archive before calamine reads it.

calamine, the library that `workbooks.py` reads with, sets memory aside for the whole rectangle around a sheet's cells,
and ends the process if there is none. So one cell far from the rest must be refused first. It also gives no merges for
.xlsb and .ods, so those are read here. Rows and columns count from 0.
"""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from xml.etree import ElementTree
from zipfile import ZipFile

from .records import Malformed

Cell = tuple[int, int]
Merge = tuple[Cell, Cell]
"""The first and the last cell of a merged range."""

# This many empty cells take about 200 MB and a second.
_ALLOWANCE_CELLS = 5_000_000

_XLSX_RANGE = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d+)"')
_XLSX_FAR_CELL = re.compile(rb' r="[A-Z](?:[A-Z]{2}|[A-Z]\d{4}|\d{6})')
_XLSX_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d+)"[^>/]*>\s*<[^/]')

# An .xlsb part is a run of records, each with its kind and size before it. The kinds are those of [MS-XLSB].
_XLSB_ROW, _XLSB_BLANK, _XLSB_CELLS, _XLSB_SHEET = 0, 1, range(1, 12), 156
# SheetJS gives the first seven kinds of cell a short form, which has no column and follows the cell before it.
_XLSB_SHORT_CELLS = range(12, 19)
_XLSB_HEAD = re.compile(rb"([\x80-\xff]?[\0-\x7f])([\x80-\xff]{0,3}[\0-\x7f])")
_XLSB_RANGE = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)
_XLSB_MERGES = re.compile(rb"\xb1\x01\x04.{4}((?:\xb0\x01\x10.{16})+)\xb2\x01", re.DOTALL)

ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
ODS_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
# A merge, or a value after a long run of columns or rows. Ordinary sheets have such runs only at their ends.
_ODS_NEEDS_A_WALK = re.compile(
    rb'number-(?:(?:rows|columns)-spanned="(?!1")'
    rb'|columns-repeated="\d\d(?:(?!table-row).)*?value-type'
    rb'|rows-repeated="\d{4}(?:(?!:table>).)*?value-type)',
    re.DOTALL,
)


def checked_merges(archive: ZipFile, only: str | None) -> dict[str, list[Merge]]:
    """Give each sheet's merges where calamine does not, and refuse a stray cell. `only` is the sheet to be read."""
    try:
        if "content.xml" in archive.namelist():
            return _ods_merges(archive)
        parts = {name: part for name, part in sheet_parts(archive).items() if only in (None, name)}
        for name, part in parts.items():
            _check_part(archive, name, part)
        return {name: _xlsb_merges(archive.read(part)) for name, part in parts.items() if part.endswith(".bin")}
    except (ElementTree.ParseError, KeyError, ValueError, struct.error):
        # calamine knows better whether this is damage, and of what kind.
        return {}


def _most_cells(size: int) -> int:
    """Give the largest rectangle for a sheet of this many bytes. A cell that holds something takes more than four."""
    return _ALLOWANCE_CELLS + size // 4


def _refuse_stray(sheet: str, cells: Iterable[Cell], size: int) -> None:
    columns_by_row: dict[int, int] = {}
    rows_by_column: dict[int, int] = {}
    for row, column in cells:
        columns_by_row[row], rows_by_column[column] = column, row
    bottom, right = max(columns_by_row, default=0), max(rows_by_column, default=0)
    if (bottom + 1) * (right + 1) > _most_cells(size):
        is_far_right = right / len(rows_by_column) > bottom / len(columns_by_row)
        row, column = (rows_by_column[right], right) if is_far_right else (bottom, columns_by_row[bottom])
        raise Malformed(
            f"sheet {sheet!r}: the cell {letters(column)}{row + 1} lies far from the rest, and stretches the sheet to "
            f"{(bottom + 1) * (right + 1):,} cells; delete its {'column' if is_far_right else 'row'}"
        )


def letters(column: int) -> str:
    return (letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _xlsx_cell(match: re.Match[bytes]) -> Cell:
    column = 0
    for letter in match[1]:
        column = 26 * column + letter - ord("A") + 1
    return int(match[2]) - 1, column - 1


def sheet_parts(archive: ZipFile) -> dict[str, str]:
    """Give the member of an Excel archive that holds each sheet."""
    if "xl/workbook.bin" in archive.namelist():
        book, records = "workbook.bin", xlsb_records(archive.read("xl/workbook.bin"))
        links = {link: name for kind, body in records if kind == _XLSB_SHEET for link, name in [xlsb_texts(body[8:])]}
    else:
        book, sheets = "workbook.xml", ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        links = {link: one.attrib["name"] for one in sheets for key, link in one.items() if key.endswith("}id")}
    relations = ElementTree.fromstring(archive.read(f"xl/_rels/{book}.rels"))
    targets = {one.attrib["Id"]: one.attrib["Target"].lstrip("/").removeprefix("xl/") for one in relations}
    return {name: f"xl/{targets[link]}" for link, name in links.items() if link in targets}


def _check_part(archive: ZipFile, sheet: str, part: str) -> None:
    """Most sheets state their range at the top. It counts cells that have only a format, so it can only clear one."""
    size, is_binary = archive.getinfo(part).file_size, part.endswith(".bin")
    with archive.open(part) as file:
        head = file.read(4096)
        if stated := (_XLSB_RANGE if is_binary else _XLSX_RANGE).search(head):
            bottom, right = struct.unpack("<4I", stated[1])[1::2] if is_binary else _xlsx_cell(stated)
            if (bottom + 1) * (right + 1) <= _most_cells(size):
                return
        data = head + file.read()
    if is_binary:
        _refuse_stray(sheet, (at for at, _, _ in xlsb_cells(data)), size)
    elif _XLSX_FAR_CELL.search(data):
        _refuse_stray(sheet, map(_xlsx_cell, _XLSX_FILLED_CELL.finditer(data)), size)


@lru_cache(4096)
def _seven_bits_a_byte(number: bytes) -> int:
    return sum((byte & 127) << 7 * place for place, byte in enumerate(number))


def xlsb_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while head := _XLSB_HEAD.match(data, at):
        kind, size = map(_seven_bits_a_byte, head.groups())
        at = head.end() + size
        yield kind, data[head.end() : at]


def xlsb_texts(body: bytes) -> Iterator[str]:
    """Read texts, each after its length. A length of -1 stands for no text."""
    file = io.BytesIO(body)
    while length := file.read(4):
        yield file.read(2 * max(int.from_bytes(length, "little", signed=True), 0)).decode("utf-16-le")


def xlsb_cells(data: bytes) -> Iterator[tuple[Cell, int, bytes]]:
    """Give the place, the kind and the record of each cell that holds something, in its long form."""
    row, column = 0, -1
    for kind, body in xlsb_records(data):
        if kind in _XLSB_SHORT_CELLS:
            kind, body = _XLSB_CELLS[kind - _XLSB_SHORT_CELLS.start], struct.pack("<I", column + 1) + body
        if kind == _XLSB_ROW:
            row, column = int.from_bytes(body[:4], "little"), -1
        elif kind in _XLSB_CELLS:
            column = int.from_bytes(body[:4], "little")
            if kind != _XLSB_BLANK:
                yield (row, column), kind, body


def _xlsb_merges(data: bytes) -> list[Merge]:
    ranges = struct.iter_unpack("<3x4I", b"".join(_XLSB_MERGES.findall(data)))
    return [((top, left), (bottom, right)) for top, bottom, left, right in ranges]


def ods_cells(archive: ZipFile) -> Iterator[tuple[str, range, range, ElementTree.Element]]:
    """Give each cell's element with its sheet, and the rows and columns over which it repeats."""
    sheet, rows = "", range(0)
    with archive.open("content.xml") as file:
        for event, element in ElementTree.iterparse(file, ("start", "end")):
            if event == "start" and element.tag == f"{ODS_TABLE}table":
                sheet, rows = element.get(f"{ODS_TABLE}name", ""), range(0)
            elif event == "end" and element.tag == f"{ODS_TABLE}table-row":
                rows, columns = range(rows.stop, rows.stop + _count(element, "rows-repeated")), range(0)
                for cell in element:
                    columns = range(columns.stop, columns.stop + _count(cell, "columns-repeated"))
                    yield sheet, rows, columns, cell
                element.clear()


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{ODS_TABLE}number-{what}", 1))


def _ods_merges(archive: ZipFile) -> dict[str, list[Merge]]:
    """calamine opens all the sheets of an .ods at once, so each is checked."""
    if not _ODS_NEEDS_A_WALK.search(archive.read("content.xml")):
        return {}
    merges: dict[str, list[Merge]] = {}
    filled: dict[str, list[Cell]] = {}
    for sheet, rows, columns, cell in ods_cells(archive):
        top, left = rows.start, columns.start
        down, across = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
        if down * across > 1:
            merges.setdefault(sheet, []).append(((top, left), (top + down - 1, left + across - 1)))
        if ODS_VALUE in cell.attrib:
            filled.setdefault(sheet, []).append((rows.stop - 1, columns.stop - 1))
    for sheet, cells in filled.items():
        _refuse_stray(sheet, cells, archive.getinfo("content.xml").file_size)
    return merges
