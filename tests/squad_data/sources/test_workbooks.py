"""Merged cells, stray cells and typed cells, in each kind of workbook."""

import datetime
import io
import struct
import zipfile
from contextlib import nullcontext
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from openpyxl.utils import range_boundaries

from bridge.errors import DataError, DataWarning
from bridge.reading.cells import Styled
from squad_data.examples import Gold
from tests import packing_support

from .samples import read, saved, workbook

tokenizer, in_private_folder = packing_support.tokenizer, packing_support.in_private_folder
pytestmark = pytest.mark.filterwarnings("error::bridge.DataWarning")

HEADER, KILN = ["context", "question", "answer"], "The kiln is in Ghent. Anna built it."
WHERE, WHO = (KILN, "Where?", [("Ghent", -1)]), (KILN, "Who?", [("Anna", -1)])


def archive(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return out.getvalue()


def xlsx(cells, merges):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for (row, column), text in cells.items():
        book.active.cell(row + 1, column + 1, text)
    for top, left, bottom, right in merges:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(out)
    return out.getvalue()


def xlsx_with_no_stated_range(cells, merges):
    book = zipfile.ZipFile(io.BytesIO(xlsx(cells, merges)))
    return archive({name: book.read(name).replace(b"<dimension ", b"<other ") for name in book.namelist()})


def ods(cells, merges):
    """As in LibreOffice's files, a run of empty cells or rows is one element."""

    def empty_cells(count):
        return f'<table:table-cell table:number-columns-repeated="{count}"/>' if count else ""

    def empty_rows(count):
        rows = f'<table:table-row table:number-rows-repeated="{count}">{empty_cells(1024)}</table:table-row>'
        return rows if count else ""

    spans = {
        (top, left): f' table:number-rows-spanned="{end - top + 1}" table:number-columns-spanned="{right - left + 1}"'
        for top, left, end, right in merges
    }
    body, height = "", 0
    for row in sorted({row for row, _ in cells}):
        body, height, width = body + empty_rows(row - height) + "<table:table-row>", row + 1, 0
        for column in sorted(column for at, column in cells if at == row):
            body += f"{empty_cells(column - width)}<table:table-cell{spans.get((row, column), '')} "
            body += f'office:value-type="string"><text:p>{cells[row, column]}</text:p></table:table-cell>'
            width = column + 1
        body += f"{empty_cells(16384 - width)}</table:table-row>"
    names = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = f'<table:table table:name="Sheet">{body}{empty_rows(1048576 - height)}</table:table>'
    content = f"<office:document-content {names}><office:body>{table}</office:body></office:document-content>"
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return archive({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def xlsb(cells, merges, from_1904=False):
    """A cell that is a pair is a number and its format. The second sheet is a chart."""

    def record(kind, body=b""):
        return b"".join(bytes([n] if n < 128 else [n & 127 | 128, n >> 7]) for n in (kind, len(body))) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    bottom, right = map(max, zip(*cells, strict=True))
    sheet = record(129) + record(148, struct.pack("<4I", 0, bottom, 0, right)) + record(145)
    codes = [value[1] for value in cells.values() if isinstance(value, tuple)]
    for (row, column), value in sorted(cells.items()):
        sheet += record(0, struct.pack("<I13x", row))
        if isinstance(value, tuple):
            sheet += record(5, struct.pack("<IId", column, 1 + codes.index(value[1]), value[0]))
        else:
            sheet += record(6, struct.pack("<I4x", column) + text(value))
    keys = range(164, 164 + len(codes))
    styles = record(615, struct.pack("<I", len(codes)))
    styles += b"".join(record(44, struct.pack("<H", key) + text(code)) for key, code in zip(keys, codes, strict=True))
    styles += record(626, struct.pack("<I", 1)) + record(47, bytes(16)) + record(617, struct.pack("<I", 1 + len(codes)))
    styles += b"".join(record(47, struct.pack("<2xH12x", key)) for key in (0, *keys))
    sheet += record(146) + record(177, struct.pack("<I", len(merges)))
    sheet += b"".join(record(176, struct.pack("<4I", top, end, left, right)) for top, left, end, right in merges)
    book = record(153, struct.pack("<I8x", from_1904))
    book += record(156, bytes(8) + text("rId1") + text("Sheet"))
    book += record(156, bytes(8) + text("rId2") + text("Chart")) + record(144) + record(132)
    relations = '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin"/>'
    relations += '<Relationship Id="rId2" Target="chartsheets/sheet1.bin"/></Relationships>'
    members = {"[Content_Types].xml": "", "xl/workbook.bin": book, "xl/_rels/workbook.bin.rels": relations}
    members["xl/chartsheets/sheet1.bin"] = record(129) + record(130)
    return archive(members | {"xl/styles.bin": styles, "xl/worksheets/sheet1.bin": sheet + record(178) + record(130)})


@pytest.fixture(params=[xlsx, xlsx_with_no_stated_range, ods, xlsb])
def questions(request):
    def call(rows, merged="", **more):
        cells = {(at, column): text for at, row in enumerate(rows) for column, text in enumerate(row) if text}
        cells |= {
            (row - 1, left - 1): text for name, text in more.items() for left, row, *_ in [range_boundaries(name)]
        }
        merges = [(t - 1, left - 1, b - 1, r - 1) for left, t, r, b in map(range_boundaries, merged.split())]
        return [(row.context, row.question, row.answers) for row in read(saved(Path(), request.param(cells, merges)))]

    return call


def test_a_record_that_is_merged_over_two_rows_is_one_question(questions):
    rows = [HEADER, [KILN, "Where?", "Ghent"], [], [KILN, "Who?", "Anna"], []]
    assert questions(rows, "A2:A3 B2:B3 C2:C3 A4:A5 B4:B5 C4:C5") == [WHERE, WHO]


def test_a_merged_context_serves_each_of_its_questions_and_may_have_a_spare_row(questions):
    rows = [HEADER, [KILN, "Where?", "Ghent"], [], ["", "Who?", "Anna"], [], ["Other", "What?", "Other"]]
    assert questions(rows, "A2:A5") == [WHERE, WHO, ("Other", "What?", [("Other", -1)])]


def test_a_blank_row_under_a_merge_in_an_unused_column_is_no_record(questions):
    rows = [[*HEADER, "topic"], [KILN, "Where?", "Ghent", "Kilns"], [], [KILN, "Who?", "Anna"]]
    assert questions(rows, "D2:D4") == [WHERE, WHO]


def test_a_merged_answer_serves_each_of_its_questions(questions):
    rows = [HEADER, [KILN, "Where?", "Ghent"], [KILN, "Which city?"]]
    assert questions(rows, "C2:C3") == [WHERE, (KILN, "Which city?", [("Ghent", -1)])]


def test_merges_across_and_both_ways(questions):
    rows = [["context", "context", "question", "answer"], [KILN, "", "Where?", "Ghent"], ["unseen", "", "Who?", "Anna"]]
    assert questions(rows, "A1:B1 A2:B3") == [WHERE, WHO]


def test_a_remark_beside_a_merged_record_is_counted_and_is_no_question(questions):
    rows = [[*HEADER, "remarks"], [KILN, "Where?", "Ghent", "fine"], ["", "", "", "checked"]]
    with pytest.warns(DataWarning, match="left out 1 row with text only in unused columns .* row 3"):
        assert questions(rows, "A2:A3 B2:B3 C2:C3") == [WHERE]


def test_a_header_may_be_two_rows_tall(questions):
    rows = [[*HEADER, "Review"], ["", "", "", "by", "date"], [KILN, "Where?", "Ghent", "me", "today"]]
    assert questions(rows, "A1:A2 B1:B2 C1:C2 D1:E1") == [WHERE]


@pytest.mark.parametrize(
    "names", [("answer", "text", "start"), ("Gold", "answer", "start"), ("answer", "1st", "start")]
)
def test_a_header_may_name_fields_on_two_levels(questions, names):
    rows = [["context", "question", names[0]], ["", "", *names[1:]], [KILN, "Where?", "Ghent", "15"]]
    assert questions(rows, "A1:A2 B1:B2 C1:D1") == [(KILN, "Where?", [("Ghent", 15)])]


@pytest.mark.parametrize(("cell", "line"), [("XFD1", "column"), ("XFD900", "column"), ("F1048576", "row")])
def test_a_stray_cell_that_would_fill_the_memory_is_named(questions, cell, line):
    with pytest.raises(DataError, match=f"sheet 'Sheet': the cell {cell} lies far .* delete its {line}$"):
        questions([HEADER, *[["a", "b", "a"]] * 400], **{cell: "x"})


@pytest.mark.parametrize("cell", ["XFD1", "A20000"])
def test_a_stray_space_that_costs_little_is_passed_over(questions, cell):
    assert questions([HEADER, [KILN, "Where?", "Ghent"]], **{cell: " "}) == [WHERE]


def test_neither_a_far_format_nor_another_sheets_stray_cell_is_in_the_way():
    book = openpyxl.load_workbook(io.BytesIO(workbook(Notes=[["a"]], Data=[HEADER, [KILN, "Where?", "Ghent"]])))
    book["Data"]["XFD9000"].number_format, book["Notes"]["XFD9000"] = "0%", "x"
    book.save("a.xlsx")
    assert len(read("a.xlsx", sheet="Data")) == 1
    with pytest.raises(DataError, match="sheet 'Notes': the cell XFD9000"):
        read("a.xlsx")


def test_truth_values_are_read_as_the_sheet_shows_them():
    rows = [[*HEADER, "is_impossible"], ["It is TRUE.", "Is it?", True, False], ["It is.", "Who?", None, True]]
    found = read(saved(Path(), workbook(Data=rows)))
    assert [(row.gold, row.answers) for row in found] == [(Gold.ANSWERABLE, [("TRUE", -1)]), (Gold.UNANSWERABLE, [])]


def formatted(header, *rows):
    """Save a workbook, in which a cell that is a pair is a value and its format."""
    book = openpyxl.Workbook()
    for line, row in enumerate([header, *rows], 1):
        for column, cell in enumerate(row, 1):
            value, code = cell if isinstance(cell, tuple) else (cell, "General")
            book.active.cell(line, column, value).number_format = code
    book.save("a.xlsx")
    return "a.xlsx"


def test_an_id_is_read_as_it_is_shown_unless_that_rounds_it():
    ids = [(7, "000"), (123456, "000-000"), (7, '"Q"0'), 7, (7, "@"), (1.2, "0"), (123456789012, "0.00E+00")]
    found = read(formatted(["id", *HEADER], *([one, KILN, "Where?", "Ghent"] for one in ids)))
    assert [row.id for row in found] == ["007", "123-456", "Q7", "7", "7", "1.2", "123456789012"]


@pytest.mark.parametrize(
    ("context", "cell", "start", "expected"),
    [
        ("Room 7 is where agent 007 lives.", (7, "000"), None, ("007", -1)),
        ("Room 7 is where agent 007 lives.", (7, "000"), 5, ("7", 5)),
        ("Room 7 has the code 1007.", (7, "000"), None, ("7", -1)),
        ("It cost $1,200.", (1200, '"$"#,##0'), 8, ("$1,200", 8)),
        ("It cost 1200.", (1200, "#,##0.00"), None, ("1200", -1)),
        ("From 2.46 to 2.5.", (2.46, "0.0"), None, ("2.46", -1)),
        ("It fell on 5 May 1990.", (datetime.date(1990, 5, 5), "d mmmm yyyy"), None, ("5 May 1990", -1)),
        ("It fell on 5 May 1990.", (datetime.date(1990, 5, 5), "d mmmm yyyy"), 3, ("5 May 1990", 3)),
        ("From 5 to -5.", (-5, "0;[Red]0"), None, ("-5", -1)),
        ("From 5 to (5).", (-5, "0;(0)"), None, ("(5)", -1)),
        ("It fell on 1990-05-05.", (datetime.date(1990, 5, 5), "d mmmm yyyy"), None, ("1990-05-05", -1)),
    ],
)
def test_an_answer_is_read_as_it_is_shown_if_the_context_has_that(context, cell, start, expected):
    row = [context, "What?", cell, (start, '0" chars"'), (0, '"Y";;"0 = no"')]
    with pytest.warns(DataWarning, match="as a date") if isinstance(cell[0], datetime.date) else nullcontext():
        assert read(formatted([*HEADER, "answer_start", "is_impossible"], row))[0].answers == [expected]


@pytest.mark.parametrize(("days", "from_1904"), [(32998, False), (31536, True)])
def test_a_binary_workbook_is_read_as_it_is_shown(days, from_1904):
    rows = [["id", *HEADER], [(7, "000"), "It fell on 5 May 1990.", "When?", (days, "d mmmm yyyy")]]
    cells = {(at, column): cell for at, row in enumerate(rows) for column, cell in enumerate(row)}
    with pytest.warns(DataWarning, match="as a date"):
        (found,) = read(saved(Path(), xlsb(cells, [], from_1904)))
    assert (found.id, found.answers) == ("007", [("5 May 1990", -1)])


@pytest.mark.parametrize(("values", "expected"), [((), Gold.UNLABELLED), ((None, 1), Gold.ANSWERABLE)])
def test_the_zero_that_is_saved_for_every_formula_is_no_answer(values, expected):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for line, row in enumerate([HEADER, ["From 0 to 1.", "From?", "=1-1"], ["From 0 to 1.", "To?"]]):
            sheet.write_row(line, 0, row)
        sheet.write_formula(2, 2, "=2-1", *values)
    assert [row.gold for row in read("a.xlsx")] == [expected] * 2


def test_a_result_in_one_column_does_not_vouch_for_the_zeros_of_another():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, [*HEADER, "id", "is_impossible"])
        sheet.write_row(1, 0, ["From 0 to 1.", "To?", "=2-1"])
        sheet.write_formula(1, 3, "=ROW()", None, 2)
        sheet.write_formula(1, 4, "=1=2", None, False)
    assert [(row.id, row.gold) for row in read("a.xlsx")] == [("2", Gold.UNLABELLED)]


@pytest.mark.parametrize("field", ["id", "title"])
@pytest.mark.parametrize(("cell", "fault"), [("#N/A", "#N/A"), ("=ROW()", "a formula with no saved value; recalc")])
def test_an_error_is_no_id_or_title(field, cell, fault):
    with pytest.raises(DataError, match=f"row 2: the {field} is {fault}"):
        read(formatted([field, *HEADER], [cell, KILN, "Where?", "Ghent"]))


def test_the_text_that_opendocument_saves_loses_its_padding_and_never_its_sign():
    assert [Styled(value, text=text).shown() for value, text in [(7, " 007 "), (-5, "5")]] == ["007", -5]


def test_pack_learns_cells_as_they_are_shown(cli, tokenizer):
    outputs = [(0.12, "0%"), (7, "000"), (1 / 3, "0.00"), 0.5, True, "007"]
    options = ["--template", "alpaca", "--tokenizer", tokenizer, "--seq-length", 1024, "--planner", "in-order"]
    cli("pack", formatted(["instruction", "output"], *(["So?", one] for one in outputs)), *options, "--out", "out")
    learned = [labels.removesuffix("</s>").strip() for _, labels in packing_support.texts("out")]
    assert learned == ["12%", "007", "0.33", "0.5", "TRUE", "007"]
