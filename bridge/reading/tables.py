"""Records from CSV and TSV tables, whose header may have titles above it, and what workbooks share with them.

Every cell of a CSV file stays text, so that the id 007 and the answer NA are what they look like.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

from ..errors import DataError, argument, counted
from . import limits
from .json_files import is_json
from .records import Malformed, OwnRow, Record, TableRow, Vocabulary
from .streams import Content

_SEPARATORS = ",\t;|"
_EXCEL_SEPARATOR = re.compile(r"sep=(.)\s*")
_LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class _HeaderLine:
    line: int
    separator: str
    cells: list[str]
    spaced: bool
    """A space follows each separator, as in a table that was typed, and so is no part of a cell."""


def csv_records(file: Content, fields: Vocabulary) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_CHARACTERS))
    header = _find_header(file, fields)
    rows = _csv_rows(file, header, quoted=not _is_unquoted_tsv(file, header))
    # The rows of a .tsv file are written back as .csv, where a spreadsheet expects no tabs.
    is_tsv = header.separator == "\t" and ".csv" not in file.name.lower()
    return table_records(header.cells, rows, fields, separator="," if is_tsv else header.separator)


def _find_header(file: Content, fields: Vocabulary) -> _HeaderLine:
    """The first line that names the required fields, under any separator."""
    separators, number = _SEPARATORS, 0
    rows: list[tuple[str, list[str]]] = []
    titles: list[str] = []
    for number, line in enumerate(islice(file.lines(), limits.MAX_LINES_ABOVE_HEADER + 1), 1):
        if line.strip() and is_json(line):
            raise DataError(f"{file.name}: JSON starts on line {number}, below other text; remove that text")
        if declared := _EXCEL_SEPARATOR.fullmatch(line):
            separators = declared[1] + _SEPARATORS
            continue
        for separator in separators if len(line) <= _LONGEST_HEADER else "":
            with suppress(csv.Error):
                spaced = 0 < line.count(separator) == line.count(f"{separator} ")
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=spaced), [])
                # In a table of one column, a title looks like any row.
                if fields.is_header(cells) and (len(cells) > 1 or not titles):
                    report_titles(file, titles)
                    return _HeaderLine(number, separator, cells, spaced)
                if len(cells) > 1:
                    rows.append((f"line {number}", cells))
        if line.strip(f'{separators}" \r\n'):
            titles.append(line[:100])
    raise no_header(file.name, rows, number <= limits.MAX_LINES_ABOVE_HEADER, fields)


def _csv_rows(file: Content, header: _HeaderLine, quoted: bool) -> Iterator[tuple[str, list[str]]]:
    """Each row below the header, with the line that it starts on."""
    line, size = header.line + 1, 0

    def lines() -> Iterator[str]:
        nonlocal size
        for text in islice(file.lines(), header.line, None):
            size += len(text)
            if size > limits.MAX_RECORD_CHARACTERS:
                raise DataError(f"{file.name}: line {line}: {limits.too_long()}, or close its quote")
            yield text

    reader = csv.reader(
        lines(),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=header.spaced,
        strict=True,
    )
    try:
        for cells in reader:
            yield f"line {line}", cells
            line, size = header.line + reader.line_num + 1, 0
    except csv.Error as error:
        # After a stray quote there is no telling where the next row starts, so this cannot be skipped.
        cause = str(error).replace("\t", "tab")
        raise DataError(
            f'{file.name}: line {line}: the quotes do not pair up ({cause}); write a quote inside a quoted cell as ""'
        ) from None


def _is_unquoted_tsv(file: Content, header: _HeaderLine) -> bool:
    """Scripts often join cells with tabs and quote nothing, so a quote that opens a cell is then part of its text.

    That is so if every line is a whole row, and some cell opens with a quote as no quoted cell would.
    """
    if header.separator != "\t":
        return False
    has_bare_quote = False
    for _, cells in _csv_rows(file, header, quoted=False):
        if len(cells) != len(header.cells) and any(cells):
            return False
        has_bare_quote = has_bare_quote or any(cell[:1] == '"' and not _is_quoted(cell) for cell in cells)
    return has_bare_quote


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")


def no_header(name: str, rows: Sequence[tuple[str, list[str]]], is_whole: bool, fields: Vocabulary) -> DataError:
    """Explain why none of the first rows, each given with its place, is a header."""
    place, cells = max(rows, key=lambda row: len(_fields_in(row[1], fields)), default=("", []))
    found = _fields_in(cells, fields)
    lacking = [field for field in fields.required if field not in found]
    advice = f"for other column names, pass {argument('columns', dict.fromkeys(fields.required, 'NAME'))}"
    if found and lacking and len(cells) > 1:
        return DataError(f"{name}: {place}: {fields.missing(lacking[0], cells)}")
    limit = "" if is_whole else f" (at most {limits.MAX_LINES_ABOVE_HEADER} lines may stand above it)"
    names = " and ".join(fields.required)
    return DataError(f"{name} is not JSON or Parquet, nor a table whose header names {names}{limit}; {advice}")


def report_titles(content: Content, titles: Sequence[str]) -> None:
    if titles:
        content.warn(f"left out {counted(len(titles), 'line')} above the header, such as {titles[0].strip()[:60]!r}")


def table_records(
    header: list[str],
    rows: Iterable[tuple[str, list[Any]]],
    fields: Vocabulary,
    values_of: Callable[[list[Any]], list[Any]] = list,
    separator: str = ",",
) -> Iterator[Record]:
    """Each row under the header's names. Empty rows are passed over."""
    names = [cell.strip() for cell in header]
    fields.keys(tuple(names))
    blank = "" if fields.all_text else None
    # Where a missing cell is the same as an empty one, a row may end after the last column that it must have.
    needed = [
        at for at, name in enumerate(names) if name and (blank is None or fields.field_of(name) in fields.required)
    ]
    own_names, named = _distinct(names), max((at + 1 for at, name in enumerate(names) if name), default=0)

    def own_row(cells: list[Any]) -> OwnRow:
        row = _stored_row(own_names if len(cells) <= len(names) else _distinct(names + [""] * len(cells)), named, cells)
        row.separator = separator
        return row

    for place, stored in rows:
        try:
            cells = values_of(stored)
        except Malformed as error:
            yield place, "", Malformed(str(error), own_row(stored))
            continue
        first = str(cells[0]) if cells else ""
        if not first.strip() and not any(str(cell).strip() for cell in cells):
            continue
        # Tables that were joined end to end repeat their header.
        if len(header) > 1 and first.removeprefix("\ufeff") == header[0] and cells[1:] == header[1:]:
            continue
        if len(cells) <= max(needed, default=0) or any(cells[len(names) :]):
            fault = f"{counted(len(cells), 'cell')} under a header of {len(names)}"
            yield place, "", Malformed(f"{fault}; check the row's quotes and separators", own_row(stored))
            continue
        cells += [""] * (len(names) - len(cells))
        record = {name: blank if cell == "" else cell for name, cell in zip(names, cells, strict=False) if name}
        if fields.keeps_rows:
            record = TableRow(record)
            record.stored = own_row(stored)
        yield place, "", record


def _distinct(names: list[str]) -> list[str]:
    """Give a column that has no name, or an earlier column's, a name that ends in its number."""
    given = set(names)
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        own = name
        while not own or own in distinct or (own != name and own in given):
            own = f"{own or 'column'}_{number}"
        distinct[own] = None
    return list(distinct)


def _stored_row(names: list[str], named: int, cells: list[Any]) -> OwnRow:
    """Name the cells, up to the last that has a name or a value."""
    width = max([named, *(at + 1 for at, cell in enumerate(cells) if cell != "")])
    values = chain(map(whole, cells), repeat(""))
    return OwnRow({name: None if cell == "" else cell for name, cell in zip(names[:width], values, strict=False)})


def whole(cell: Any) -> Any:
    """A workbook stores even a whole number as a float."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def _fields_in(cells: list[str], fields: Vocabulary) -> set[str | None]:
    return {fields.field_of(cell) for cell in cells} - {None}
