"""Write rows as a workbook, CSV or JSON Lines, whole or not at all. Text stays text: no cell becomes a formula.

A cell that a format cannot hold as it is gets counted, and the counts come as warnings.
"""

from __future__ import annotations

import csv
import datetime
import io
import json
import math
import pickle
import re
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from bridge.errors import OutputError, warn
from bridge.reading.cells import CellError, Styled
from bridge.storage.atomic import atomic_file

Rows = Iterable[Sequence[Any]]
Styles = Callable[[str | int | None], Any]
"""Gives the workbook's style for a number format."""

# A spreadsheet that opens a CSV file takes such a cell for a formula, unless it is only a negative number.
_FORMULA = re.compile(r" *(?!-[\d.,]+(?:[eE][-+]?\d+)?%?\Z)[-=+@\t\r\n]")
_SIGNED_AMOUNT = re.compile(r"[-+][-\d\s.,:%$€£¥]*")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# These are Excel's limits. It counts a cell's length in UTF-16 units.
_CELL_LENGTH, _SHEET_ROWS, _SHEET_COLUMNS, _DIGITS, _FIRST_YEAR = 32_767, 1_048_576, 16_384, 15, 1900
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_COLUMN_WIDTH = 20
_CHANGES = {
    "formula": "cells with a ' put in front, so that a spreadsheet does not run them (.xlsx and .jsonl need none)",
    "control": "cells with control characters, which a workbook stores as escapes such as _x001B_",
    "nul": r"cells with a NUL character, written as \x00 (.xlsx and .jsonl keep it)",
    "long": f"cells cut to a workbook's limit of {_CELL_LENGTH:,} characters (.csv and .jsonl have none)",
    "surrogate": "cells with half of a surrogate pair, written as its escape",
    "shown": "cells written as the sheet shows them, which may leave out digits that it stores (.xlsx keeps both)",
    "format": "cells written without their number format",
    "link": "cells written without their link",
    "unsaved": "formulas with no saved value, written as text",
    "sheets": f"further sheets, since one holds {_SHEET_ROWS:,} rows",
}


def write_table(path: Path, columns: Sequence[str], rows: Rows, separator: str = ",") -> None:
    """Write one row at a time, in the format that the path's ending names. Each row has a value for each column."""
    changes, writers = Counter[str](), _WRITERS | {".csv": partial(_write_csv, separator=separator)}
    with atomic_file(path) as file:
        writers[path.suffix.lower()](file, columns, rows, changes)
    for change, count in (+changes).items():
        warn(f"{path}: {_CHANGES[change]}: {count:,}")


class SpooledRows:
    """Rows that wait in a temporary file, since a table's header needs the columns of all of them.

    Only the context manager's block may use it.
    """

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._count = 0

    def __enter__(self) -> SpooledRows:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_error: object) -> None:
        self._file.close()

    @property
    def columns(self) -> list[str]:
        """Every row's keys, in the order in which they first came."""
        return list(self._places)

    def add(self, row: Mapping[str, Any], last_cells: Sequence[Any]) -> None:
        """Keep a row, and cells that are to follow all the columns."""
        cells = {self._places.setdefault(name, len(self._places)): value for name, value in row.items()}
        pickle.dump((cells, last_cells), self._file)
        self._count += 1

    def rows(self) -> Iterator[list[Any]]:
        self._file.seek(0)
        for _ in range(self._count):
            cells, last_cells = pickle.load(self._file)
            yield [*map(cells.get, range(len(self._places))), *last_cells]


def _write_json_lines(file: IO[bytes], columns: Sequence[str], rows: Rows, changes: Counter[str]) -> None:
    for row in rows:
        cells = [_plain(_unstyled(cell, changes)) for cell in row]
        # Half of a surrogate pair has no UTF-8 form, and Python's escape for it is also JSON's.
        line = json.dumps(dict(zip(columns, cells, strict=True)), ensure_ascii=False, default=str)
        file.write(f"{line}\n".encode("utf-8", "backslashreplace"))


def _write_csv(file: IO[bytes], columns: Sequence[str], rows: Rows, changes: Counter[str], separator: str) -> None:
    def cell(value: Any) -> Any:
        is_number = isinstance(value, Styled) and not isinstance(value.value, str)
        if not isinstance(value := _flat(_unstyled(value, changes, as_shown=True), changes), str):
            return value
        # Many readers take a NUL for the end of the text, and Python 3.10 cannot write one.
        if "\0" in value:
            changes["nul"] += 1
            value = value.replace("\0", r"\x00")
        if _FORMULA.match(value) and not (is_number and _SIGNED_AMOUNT.fullmatch(value)):
            changes["formula"] += 1
            value = f"'{value}"
        return value

    # Without the byte order mark, Excel reads the file in the system's own encoding.
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text, delimiter=separator)
        writer.writerow(map(cell, columns))
        writer.writerows(map(cell, row) for row in rows)


def _write_workbook(file: IO[bytes], columns: Sequence[str], rows: Rows, changes: Counter[str]) -> None:
    import xlsxwriter

    if len(columns) > _SHEET_COLUMNS:
        raise OutputError(f"a workbook holds {_SHEET_COLUMNS:,} columns, not {len(columns):,}; write .csv or .jsonl")
    # Beside the draft, the next run clears away whatever a killed one left.
    with tempfile.TemporaryDirectory(dir=Path(file.name).parent) as scratch:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        # The date is fixed, so that the same rows give the same bytes.
        book.set_properties({"created": datetime.datetime(2000, 1, 1)})
        styles = cache(lambda code: book.add_format({"num_format": code}) if code else None)
        heading = book.add_format({"bold": True})
        for number, row in enumerate(rows):
            if (line := number % (_SHEET_ROWS - 1) + 1) == 1:
                sheet = book.add_worksheet()
                sheet.freeze_panes(1, 0)
                sheet.set_column(0, len(columns) - 1, _COLUMN_WIDTH)
                changes.update(["sheets"] if number else [])
                for column, name in enumerate(columns):
                    _write_text(sheet, 0, column, _flat(name, changes), heading, changes)
            for column, value in enumerate(row):
                write = _write_styled if isinstance(value, Styled) else _write_cell
                write(sheet, line, column, value, styles, changes)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            _close_archive(error.args[0])
            raise error.args[0] from None


def _close_archive(error: OSError) -> None:
    """On a full disk XlsxWriter leaves its zip archive open, which would print a traceback when it is collected."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if archive := frame.f_locals.get("xlsx_file"):
            with suppress(OSError):
                archive.close()


def _write_styled(sheet: Any, line: int, column: int, cell: Styled, styles: Styles, changes: Counter[str]) -> None:
    """Write a workbook's cell as it came. The value goes last, over the text that comes with a link."""
    if cell.link:
        # XlsxWriter refuses a link that Excel would. One to a place in the old workbook would lead nowhere.
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                changes["link"] += cell.link.startswith("#") or sheet.write_url(line, column, cell.link) != 0
        except ValueError:
            changes["link"] += 1
    if cell.number is not None:
        sheet.write_number(line, column, cell.excel_number, styles(cell.format))
    elif cell.link and isinstance(cell.value, str):
        _write_text(sheet, line, column, _flat(cell.value, changes), sheet.default_url_format, changes)
    else:
        changes["format"] += str(cell.shown()) != str(cell.value)
        _write_cell(sheet, line, column, cell.value, styles, changes)


def _write_cell(sheet: Any, line: int, column: int, value: Any, styles: Styles, changes: Counter[str]) -> None:
    """Numbers, dates and truth values keep their type, unless a workbook would change them. Those become text."""
    if type(value) is CellError and value in _ERRORS:
        sheet.write_formula(line, column, f"={value}", None, str(value))
        return
    value = _flat(_unstyled(value, changes), changes)
    kind = next((kind for kind in _TIME_FORMATS if isinstance(value, kind)), None)
    if isinstance(value, bool):
        sheet.write_boolean(line, column, value)
    elif isinstance(value, float) or (isinstance(value, int | Decimal) and _digits(value) <= _DIGITS):
        sheet.write_number(line, column, value)
    elif kind and not getattr(value, "tzinfo", None) and getattr(value, "year", _FIRST_YEAR) >= _FIRST_YEAR:
        sheet.write_datetime(line, column, value, styles(_TIME_FORMATS[kind]))
    elif text := "" if value is None else str(value):
        # In Excel's text format, a cell such as =1+1 stays text even after it is edited.
        _write_text(sheet, line, column, text, styles("@") if _FORMULA.match(text) else None, changes)


def _digits(number: int | Decimal) -> int:
    return len(Decimal(number).as_tuple().digits)


def _write_text(sheet: Any, line: int, column: int, text: str, style: Any, changes: Counter[str]) -> None:
    if len(text) > _CELL_LENGTH // 2 and len(units := text.encode("utf-16-le")) > 2 * _CELL_LENGTH:
        text = units[: 2 * _CELL_LENGTH].decode("utf-16-le", "ignore")
        changes["long"] += 1
    if _CONTROL.search(text):
        changes["control"] += 1
    sheet.write_string(line, column, text, style)


def _unstyled(cell: Any, changes: Counter[str], as_shown: bool = False) -> Any:
    """Give a workbook's cell as its value or as it is shown, and count what that leaves out."""
    if not isinstance(cell, Styled):
        changes["unsaved"] += type(cell) is CellError and cell.startswith("=")
        return cell
    shown = cell.shown()
    changes["link"] += bool(cell.link)
    changes["shown" if as_shown else "format"] += str(shown) != str(cell.value)
    return shown if as_shown else cell.value


def _flat(value: Any, changes: Counter[str]) -> Any:
    """Give a value as one cell. A list or an object becomes JSON."""
    value = _plain(value)
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and _SURROGATE.search(value):
        changes["surrogate"] += 1
        return value.encode("utf-8", "backslashreplace").decode()
    return value


def _plain(value: Any) -> Any:
    """Give Python's own types in place of numpy's and of bytes. NaN is a missing value, and infinity becomes text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


_WRITERS: dict[str, Callable[..., None]] = {".xlsx": _write_workbook, ".csv": _write_csv, ".jsonl": _write_json_lines}
TABLE_ENDINGS = tuple(_WRITERS)
