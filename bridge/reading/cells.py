"""What calamine does not tell about a workbook's cells: which hold an error, and how the others are shown.

It gives an error, and a formula with no saved value, as an empty cell, and it gives no number formats or links.
"""

from __future__ import annotations

import datetime
import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile

from .sheet_layout import ODS_TABLE, ODS_VALUE, Cell, ods_cells, sheet_parts, xlsb_cells, xlsb_records, xlsb_texts

_XLSX_CALCULATED_COLUMN = re.compile(rb'<c r="([A-Z]+)[^>]*><f[^>]*>(?:[^<]*</f>)?<v>(?!0?<)')
_LINK_FORMULA = re.compile(r'HYPERLINK\((?:"([^"]+)"\s*[,)])?')
# xlfmt drops the dots of a format such as dd.mm.yyyy, unless they are quoted.
_DATE_DOT = re.compile(r'(?i)("[^"]*"|\\.)|(?<=[dmyh])\.')
_LITERAL = re.compile(r'(?i)"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]')
_SIGNS = {"-", "\N{MINUS SIGN}", "("}
# These are kinds of record in [MS-XLSB].
_XLSB_ERRORS, _XLSB_NUMBERS, _XLSB_RK_NUMBER = (3, 11), (2, 5, 9), 2
_XLSB_FORMAT, _XLSB_STYLE, _XLSB_CELL_STYLES, _XLSB_BOOK, _XLSB_LINK = 44, 47, 617, 153, 494
_ODS_ERROR = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
# Excel shows these two built-in formats in the order that the reader's country has for dates.
_LOCAL_DATES = 14, 22
_DAYS_TO_1904 = 1462


class CellError(str):
    """An error such as #N/A, or a formula whose value was never saved, which begins with `=`."""

    def described(self) -> str:
        # LibreOffice keeps XlsxWriter's zeros when it only opens and saves.
        return "a formula with no saved value; recalculate and save the workbook" if self[0] == "=" else self


class Shown(str):
    """The text that a sheet shows for a number or a date, such as 007 or 12%."""

    stored: Any
    """The number, or the date as in 1990-05-05."""


@dataclass
class Styled:
    """A cell with what the sheet shows of it. `workbooks.py` fills in the value."""

    value: Any = None
    number: float | None = None
    """As it is stored, which for a date or a time is in days."""
    format: str | int | None = None
    """Excel's format code, or the number of a built-in one."""
    from_1904: bool = False
    text: str | None = None
    """OpenDocument saves the text that is shown, in place of a format code."""
    link: str | None = None
    """One that begins with # depends on the workbook's other cells."""

    def __str__(self) -> str:
        return str(self.value)

    @property
    def excel_number(self) -> float | None:
        is_moved = self.from_1904 and isinstance(self.value, datetime.date)
        return self.number + _DAYS_TO_1904 if self.number is not None and is_moved else self.number

    def shown(self) -> Any:
        """Give the text that the sheet shows, or the value where that is not known."""
        from xlrd.formatting import std_format_strings

        code = None if self.format in _LOCAL_DATES else std_format_strings.get(self.format, self.format)
        text = self.text and self.text.strip()
        if (number := self.excel_number) is not None and isinstance(code, str) and code.lower() != "general":
            # A large number in a column of dates is no date.
            with suppress(ArithmeticError, LookupError, ValueError):
                text = _formatted(number, code)
        # A format may mark a negative number by its colour alone, and xlfmt drops the sign after a condition.
        if text and isinstance(self.value, int | float) and self.value < 0 and not _SIGNS & set(text):
            return self.value
        return text or self.value


def _formatted(number: float, code: str) -> str | None:
    """Give the text that Excel shows, or None where xlfmt would change its meaning or Excel shows only #."""
    from xlfmt import format_value

    symbols = _LITERAL.sub("", code).lower()
    if "h" in symbols and "s" not in symbols:
        # Excel leaves the seconds out. xlfmt rounds them, which can move a time to the next day.
        number = round(number * 86_400) // 60 / 1440
    # xlfmt shows a locale, such as [$-409], as a dollar sign.
    code = _DATE_DOT.sub(lambda found: found[1] or '"."', re.sub(r"\[\$-[^\]]*\]", "", code))
    text: str = format_value(number, code).strip()
    return None if ("%" in symbols and "%" not in text) or not text.strip("#") else text


Found = Iterator[tuple[Cell, CellError | Styled]]


def special_cells(file: IO[bytes], sheet: str, every: bool) -> Found:
    """Unless `every` asks for links and plain numbers too, a sheet that has only those may be passed over."""
    file.seek(0)
    if file.read(2) != b"PK":
        return _of_xls(file, sheet)
    archive = ZipFile(file)
    if "content.xml" in archive.namelist():
        return _of_ods(archive, sheet)
    part = sheet_parts(archive)[sheet]
    return (_of_xlsb if part.endswith(".bin") else _of_xlsx)(archive, part, every)


def _elements(archive: ZipFile, member: str, path: str) -> list[ElementTree.Element]:
    return ElementTree.fromstring(archive.read(member)).findall(path) if member in archive.namelist() else []


def _addresses(archive: ZipFile, part: str) -> dict[str | None, str | None]:
    """Give the addresses that a sheet's links name by an id."""
    relations = _elements(archive, "/_rels/".join(part.rsplit("/", 1)) + ".rels", "*")
    return {one.get("Id"): one.get("Target") for one in relations}


def _link(address: str | None, place: str | None) -> Styled:
    return Styled(link=f"{address or ''}#{place or ''}".removesuffix("#"))


def _of_xlsx(archive: ZipFile, part: str, every: bool) -> Found:
    elements = partial(_elements, archive)
    codes = {one.get("numFmtId"): one.get("formatCode") for one in elements("xl/styles.xml", "{*}numFmts/*")}
    ids = [one.get("numFmtId", "0") for one in elements("xl/styles.xml", "{*}cellXfs/*")]
    formats = {str(style): codes.get(key) or int(key) for style, key in enumerate(ids)}
    data = archive.read(part)
    if not (every or {*formats.values()} - {0, "General"} or b' t="e"' in data or b"f>" in data):
        return
    from xlsxwriter.utility import xl_cell_to_rowcol as place

    flags = {key for one in elements("xl/workbook.xml", "*") for key, value in one.items() if value in ("1", "true")}
    from_1904 = "date1904" in flags
    # XlsxWriter, and so pandas, saves 0 for every formula, and asks the next program to calculate them.
    # A script may give the results of one column and not of another.
    has_fillers = "fullCalcOnLoad" in flags
    with_results = set(_XLSX_CALCULATED_COLUMN.findall(data)) if has_fillers else ()
    calculated = {place(f"{name.decode()}1")[1] for name in with_results}
    addresses, row = cache(partial(_addresses, archive, part)), -1
    for _, element in ElementTree.iterparse(io.BytesIO(data)):
        space, _, tag = element.tag.rpartition("}")
        if tag == "row":
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = place(name)[1] if (name := cell.get("r")) else column + 1
                kind, stored, formula = cell.get("t", "n"), cell.findtext(space + "}v"), cell.findtext(space + "}f")
                is_filler = (kind, stored) == ("n", "0") and has_fillers and column not in calculated
                # Only a formula that gives text can have an empty value.
                is_empty = stored is None or (not stored and kind != "str")
                if kind == "e" or (formula is not None and (is_empty or is_filler)):
                    yield (row, column), CellError(stored if kind == "e" and stored else f"={formula or ''}")
                elif formula and (link := _LINK_FORMULA.match(formula)):
                    yield (row, column), Styled(link=link[1] or "#")
                elif kind == "n" and stored:
                    yield (row, column), Styled(None, float(stored), formats.get(cell.get("s", "0")), from_1904)
            element.clear()
        elif tag == "hyperlink" and every:
            address = next((addresses().get(value) for key, value in element.items() if key.endswith("}id")), "")
            first, _, last = element.attrib["ref"].partition(":")
            (top, left), (bottom, right) = place(first), place(last or first)
            for at in product(range(top, min(bottom, row) + 1), range(left, right + 1)):
                yield at, _link(address, element.get("location"))


def _of_xlsb(archive: ZipFile, part: str, every: bool) -> Found:
    from xlrd import error_text_from_code
    from xlrd.sheet import unpack_RK

    formats, data, row = _xlsb_formats(archive), archive.read(part), -1
    book = dict(xlsb_records(archive.read("xl/workbook.bin")))
    from_1904 = bool(book.get(_XLSB_BOOK, b"\0")[0] & 1)
    for (row, column), kind, body in xlsb_cells(data):
        if kind in _XLSB_ERRORS:
            yield (row, column), CellError(error_text_from_code.get(body[8], "#N/A"))
        elif kind in _XLSB_NUMBERS and ((code := formats.get(int.from_bytes(body[4:7], "little"))) or every):
            number = unpack_RK(body[8:12]) if kind == _XLSB_RK_NUMBER else struct.unpack_from("<d", body, 8)[0]
            yield (row, column), Styled(None, number, code, from_1904)
    if not every:
        return
    addresses = _addresses(archive, part)
    for kind, body in xlsb_records(data):
        if kind == _XLSB_LINK:
            (top, bottom, left, right), (key, place, *_) = struct.unpack_from("<4I", body), xlsb_texts(body[16:])
            for at in product(range(top, min(bottom, row) + 1), range(left, right + 1)):
                yield at, _link(addresses.get(key), place)


def _xlsb_formats(archive: ZipFile) -> dict[int, str | int]:
    """Give the format of each cell style. Named styles are records of the same kind, which come before these."""
    codes, ids = dict[int, str](), list[int]()
    for kind, body in xlsb_records(archive.read("xl/styles.bin") if "xl/styles.bin" in archive.namelist() else b""):
        if kind == _XLSB_FORMAT:
            codes[int.from_bytes(body[:2], "little")] = next(xlsb_texts(body[2:]))
        elif kind == _XLSB_CELL_STYLES:
            ids.clear()
        elif kind == _XLSB_STYLE:
            ids.append(int.from_bytes(body[2:4], "little"))
    return {style: codes.get(key) or key for style, key in enumerate(ids)}


def _of_xls(file: IO[bytes], name: str) -> Found:
    import xlrd

    file.seek(0)
    book = xlrd.open_workbook(file_contents=file.read(), formatting_info=True, on_demand=True, logfile=io.StringIO())
    sheet = book.sheet_by_name(name)
    for at in product(range(sheet.nrows), range(sheet.ncols)):
        if (kind := sheet.cell_type(*at)) == xlrd.XL_CELL_ERROR:
            yield at, CellError(xlrd.error_text_from_code[sheet.cell_value(*at)])
        elif kind in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            key = book.xf_list[sheet.cell_xf_index(*at)].format_key
            code = key if key in _LOCAL_DATES else book.format_map[key].format_str or key
            yield at, Styled(None, sheet.cell_value(*at), code, bool(book.datemode))
        if link := sheet.hyperlink_map.get(at):
            yield at, _link(link.url_or_path, link.textmark)


def _of_ods(archive: ZipFile, name: str) -> Found:
    for sheet, rows, columns, cell in ods_cells(archive):
        kind, formula = cell.get(ODS_VALUE), cell.get(f"{ODS_TABLE}formula", "")
        if sheet != name or not (kind or formula):
            continue
        lines, link = ["".join(line.itertext()) for line in cell.findall("{*}p")], cell.find(".//{*}a")
        if cell.get(_ODS_ERROR) == "error" or not (kind or lines):
            yield from ((at, CellError("".join(lines) or formula.removeprefix("of:"))) for at in product(rows, columns))
        elif kind not in ("string", "boolean") or link is not None:
            address = None if link is None else link.get("{http://www.w3.org/1999/xlink}href")
            text = None if kind == "string" else " ".join(lines)
            yield from ((at, Styled(text=text, link=address)) for at in product(rows, columns))
