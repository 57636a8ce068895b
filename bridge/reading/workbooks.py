"""Read an Excel or OpenDocument workbook as records: choose the sheet, find its header, and fill merged cells.

The sheets are held in memory while they are read. A record has its cells as the sheet shows them.
"""

from __future__ import annotations

import datetime
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ..errors import DataError, SettingsError, argument, counted, first_line, suggest
from . import limits
from .cells import CellError, Shown, Styled, special_cells
from .records import Malformed, Record, Vocabulary
from .sheet_layout import Cell, Merge, checked_merges, letters
from .streams import Content
from .tables import no_header, report_titles, table_records, whole

_TIMES = datetime.date, datetime.time, datetime.timedelta


class _Sheet:
    """A sheet's rows. A merged range has its value in its first column, in each of its rows."""

    def __init__(self, rows: list[list[Any]], merges: Iterable[Merge]) -> None:
        self.rows, self.merges = rows, list(merges)
        self.carried: dict[int, set[int]] = {}
        """The columns of each row whose values come from a row above."""
        for (top, left), (bottom, right) in self.merges:
            for at, row in enumerate(rows[top : bottom + 1], top):
                # LibreOffice can keep what the covered cells held, though nobody sees it.
                row[left + 1 : right + 1] = [""] * len(row[left + 1 : right + 1])
                if at > top:
                    row[left : left + 1] = rows[top][left : left + 1]
                    self.carried.setdefault(at, set()).add(left)
        self.head = [list(map(str, row)) for row in rows[: limits.MAX_LINES_ABOVE_HEADER + 1]]

    def header(self, start: int, fields: Vocabulary) -> tuple[list[str], int]:
        """Give the names of the header that starts in this row, and the row after it.

        A header is as tall as its fields' merges. Its other columns may have a name on each level, as `answer` above
        `text` and `start`.
        """
        names, end = list(self.head[start]), start + 1
        used = set(_used(names, fields))
        while not used.isdisjoint(self.carried.get(end, ())):
            end += 1
        groups = {
            column: self.head[start][left]
            for (top, left), (_, right) in self.merges
            for column in (range(left, min(right + 1, len(names))) if top == start else ())
        }
        for column, name in enumerate(names):
            lower = (self.rows[at][column] for at in range(start + 1, end) if column not in self.carried[at])
            if below := " ".join(map(str, lower)).strip():
                both = f"{groups.get(column, name)} {below}".strip()
                names[column] = next(filter(fields.field_of, (both, name, below)), both)
        return names, end

    def own_columns(self, at: int) -> set[int]:
        """Give the columns in which a row that merges reach into has something of its own."""
        return {column for column, cell in enumerate(self.rows[at]) if str(cell).strip()} - self.carried[at]


def is_workbook(members: Iterable[str]) -> bool:
    """Whether a zip archive with these members is an office document."""
    return not {"[Content_Types].xml", "META-INF/manifest.xml"}.isdisjoint(members)


def workbook_records(content: Content, fields: Vocabulary) -> Iterator[Record]:
    """The rows of the sheet that was named, or else of the only visible one that has a header."""
    name, sheet, start = _table(content, fields)
    report_titles(content, [text for row in sheet.head[:start] if (text := " ".join(row).strip())])
    header, end = sheet.header(start, fields)
    used = set(_used(header, fields))
    # A row that only continues the merged fields above it is no record of its own.
    merged = {at: sheet.own_columns(at) for at in sheet.carried if at >= end}
    spare = {at for at, own in merged.items() if not own & used}
    if remarks := [at for at in spare if merged[at]]:
        content.warn(
            f"left out {counted(len(remarks), 'row')} with text only in unused columns beside a merged record, "
            f"such as {_place(name, min(remarks))}"
        )
    body = {at: row for at, row in enumerate(sheet.rows[end:], end) if at not in spare and row.count("") < len(row)}
    if dates := [row[at] for row in body.values() for at in used if isinstance(_unstyled(row[at]), _TIMES)]:
        content.warn(
            f"{counted(len(dates), 'cell')} stored as a date or time, such as {_value(dates[0], True)}; "
            "to keep what was typed, format such cells as text"
        )
    # A caller that takes more than text sees to the errors in its optional fields.
    needed = [at for at in sorted(used) if fields.all_text or fields.field_of(header[at].strip()) in fields.required]

    def values_of(row: list[Any]) -> list[Any]:
        for at in needed:
            if type(error := row[at]) is CellError:
                raise Malformed(f"the cell in column {letters(at)} holds {error.described()}")
        return [cell if type(cell) is str else _value(cell, fields.all_text) for cell in row]

    return table_records(header, ((_place(name, at), row) for at, row in body.items()), fields, values_of)


def _used(header: list[str], fields: Vocabulary) -> list[int]:
    """A caller that knows none of the columns may use any."""
    return [at for at, name in enumerate(header) if fields.field_of(name.strip())] or list(range(len(header)))


def _table(content: Content, fields: Vocabulary) -> tuple[str, _Sheet, int]:
    """Give the name of the sheet to read, the sheet, and the row of its header."""
    sheets, hidden = _sheets(content, fields)
    headers = {name: [at for at, row in enumerate(one.head) if fields.is_header(row)] for name, one in sheets.items()}
    tables = [name for name in sheets if headers[name]]
    if len(tables) > 1:
        raise SettingsError(
            f"{content.name} has data in several sheets; pass {argument('sheet')} with one of {', '.join(tables)}"
        )
    if not tables:
        rows = [(_place(name, at), row) for name, one in sheets.items() for at, row in enumerate(one.head)]
        raise no_header(content.name, rows, all(len(one.rows) == len(one.head) for one in sheets.values()), fields)
    (chosen,) = tables
    if others := [name for name, one in sheets.items() if one.rows and name != chosen] + hidden:
        content.warn(
            f"read the sheet {chosen!r}, and left out {counted(len(others), 'other sheet')} with rows, such as "
            f"{others[0]!r}; {argument('sheet')} chooses one"
        )
    return chosen, sheets[chosen], headers[chosen][0]


def _sheets(content: Content, fields: Vocabulary) -> tuple[dict[str, _Sheet], list[str]]:
    """Give the sheets that may be read, and the names of the hidden ones that have rows, unless a sheet was named."""
    import python_calamine as calamine

    merges: dict[str, list[Merge]] = {}
    with content.binary(seekable=True) as file:
        if file.read(2) == b"PK":
            archive = zipfile.ZipFile(file)
            if not is_workbook(archive.namelist()):
                raise DataError(f"{content.name} is an archive inside an archive; unpack it")
            content.check_expansion(sum(member.file_size for member in archive.infolist()))
            merges = checked_merges(archive, content.sheet)
        file.seek(0)
        try:
            book = calamine.CalamineWorkbook.from_filelike(file)

            def sheet(name: str) -> _Sheet:
                found = book.get_sheet_by_name(name)
                rows = found.to_python(skip_empty_area=False)
                _add_special_cells(rows, content, file, name, fields.keeps_rows)
                return _Sheet(rows, found.merged_cell_ranges or merges.get(name, ()))

            # A chart can be a sheet of its own, and calamine fails on that in an .xlsb file.
            tables = {
                one.name: one.visible for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet
            }
            if content.sheet is not None and content.sheet not in tables:
                raise SettingsError(f"{content.name} has no sheet {content.sheet!r}; {suggest(content.sheet, tables)}")
            if content.sheet:
                return {content.sheet: sheet(content.sheet)}, []
            names = [name for name, state in tables.items() if state == calamine.SheetVisibleEnum.Visible]
            hidden = [name for name in tables if name not in names and book.get_sheet_by_name(name).height]
            return {name: sheet(name) for name in names}, hidden
        except (calamine.CalamineError, OverflowError) as error:
            raise DataError(f"{content.name} cannot be read as an Excel workbook: {first_line(error)}") from None


def _add_special_cells(rows: list[list[Any]], content: Content, file: IO[bytes], sheet: str, every: bool) -> None:
    """Put the errors, formats and links into a sheet's rows."""
    found: list[tuple[Cell, CellError | Styled]] = []
    try:
        found.extend(special_cells(file, sheet, every))
    except Exception as error:  # xlrd raises errors of many kinds for files that calamine can read.
        # What was found before is kept. Links come last, and SheetJS writes one with an & as broken XML.
        content.warn(f"sheet {sheet!r}: links and formats may be lost, and errors read as blanks ({first_line(error)})")
    # A formula with no saved value may lie outside the cells that calamine gives.
    if errors := [at for at, cell in found if type(cell) is CellError]:
        rows += [[] for _ in range(len(rows), max(errors)[0] + 1)]
        width = max(len(rows[0]), *(column + 1 for _, column in errors))
        for cells in rows:
            cells += [""] * (width - len(cells))
    for (row, column), cell in found:
        if type(cell) is CellError:
            rows[row][column] = cell
        elif isinstance(cell, Styled) and row < len(rows) and column < len(rows[row]):
            if isinstance(held := rows[row][column], Styled):
                held.link = cell.link
            elif held != "" and type(held) is not CellError:
                cell.value, rows[row][column] = whole(held), cell


def _unstyled(cell: Any) -> Any:
    return cell.value if type(cell) is Styled else cell


def _value(cell: Any, as_text: bool) -> Any:
    if type(cell) is Styled:
        stored, text = _value(cell.value, as_text), cell.shown()
        if not isinstance(text, str) or text == str(stored) or _is_rounded(stored, text):
            return stored
        shown = Shown(text)
        shown.stored = stored
        return text if as_text else shown
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        # A workbook stores every number as a fraction, and shows 15 digits of it.
        cell = int(cell) if cell.is_integer() else float(f"{cell:.15g}")
    return cell if isinstance(cell, int | float) and not as_text else str(cell)


def _is_rounded(stored: Any, text: str) -> bool:
    """Rounding could make two ids alike, or an answer another number. A caller that takes only text gets it rounded."""
    digits = re.sub(r"\D", "", str(stored)).strip("0") or "0"
    return not isinstance(stored, str) and digits not in re.sub(r"\D", "", text)


def _place(sheet: str, at: int) -> str:
    return f"sheet {sheet!r}, row {at + 1}"
