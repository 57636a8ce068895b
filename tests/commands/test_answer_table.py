"""`predict` gives back every row and cell of the user's as it came, or counts what it could not keep."""

import csv
import datetime
import json
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from bridge import DataError
from squad_data.examples import Gold
from tests.squad_data.inference.support import tiny
from tests.squad_data.sources.samples import lines, notes, read, saved
from tests.squad_data.sources.test_workbooks import archive

KILN, LINK = "The kiln is in Ghent.", "https://example.org/t/42"
# LibreOffice saved the .ods and the .xls, and SheetJS the .xlsb.
# Row 2 has a zip code and a link, row 3 has #N/A as its answer, and row 4 has only errors.
OTHER_WORKBOOKS = [Path(__file__).parent / "workbooks" / name for name in ("cells.ods", "cells.xls", "cells.xlsb")]
NUMBERS = [
    (2134, "00000", "02134"),
    (0.125, "0.0%", "12.5%"),
    (1.5, "h:mm", "12:00"),
    (1.5, "[h]:mm", "36:00"),
    (1234567890123450, "General", "1234567890123450"),
    (5551234567, "(000) 000-0000", "(555) 123-4567"),
    (-1234.5, '#,##0.00 "€"', "-1,234.50 €"),
    (45000, "d mmm yyyy", "15 Mar 2023"),
    (45000.75, 'dd.mm.yyyy "a.d." h.mm', "15.03.2023 a.d. 18.00"),
    (45000.9998, "yyyy-mm-dd hh:mm", "2023-03-15 23:59"),
    (5, "[$-409]0.00", "5.00"),
    (-5, '[>=1000]#,##0,"K";0', "-5"),
    (0.5, "0.##%", "0.5"),
    (45000, 14, "2023-03-15"),
    (20230315, "d mmm yyyy", "20230315"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture
def predict(cli, model, tmp_path):
    def call(source, ending, *options):
        out = tmp_path / f"out{ending}"
        return out, cli("predict", source, "--model", model, "--out", out, *options).err

    return call


def csv_rows(path, **dialect):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, **dialect))


def sheet_rows(path):
    return list(openpyxl.load_workbook(path, data_only=True).active.iter_rows())


@pytest.fixture
def styled(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["question", "context", "link", "made link", "lookup", *map(str, range(len(NUMBERS)))])
        sheet.write_row(1, 0, ["Where?", KILN])
        sheet.write_url(1, 2, LINK, None, "ticket")
        sheet.write_formula(1, 3, f'=HYPERLINK("{LINK}","ticket")', None, "ticket")
        sheet.write_formula(1, 4, "=NA()", None, "#N/A")
        for column, (number, code, _) in enumerate(NUMBERS, 5):
            sheet.write_number(1, column, number, book.add_format({"num_format": code}))
    return tmp_path / "in.xlsx"


@pytest.mark.filterwarnings("ignore:Cell .* is marked as a date")
def test_a_workbooks_cells_keep_their_values_formats_and_links(predict, styled):
    out, warned = predict(styled, ".xlsx")
    before, after = sheet_rows(styled)[1], sheet_rows(out)[1]
    assert [(cell.value, cell.data_type, cell.number_format) for cell in after[: len(before)]] == [
        (cell.value, cell.data_type, cell.number_format) for cell in before
    ]
    assert [cell.hyperlink.target for cell in after[2:4]] == [LINK, LINK] and "cells written" not in warned


def test_csv_has_what_the_sheet_shows_and_json_has_the_values_and_both_count_the_rest(predict, styled):
    out, warned = predict(styled, ".csv")
    assert csv_rows(out)[1][2 : 5 + len(NUMBERS)] == ["ticket", "ticket", "#N/A", *(text for _, _, text in NUMBERS)]
    assert "without their link: 2" in warned and "(.xlsx keeps both): 10" in warned
    out, warned = predict(styled, ".jsonl")
    assert [json.loads(out.read_text())[name] for name in ("lookup", "0", "1")] == ["#N/A", 2134, 0.125]
    assert "without their link: 2" in warned and "without their number format: 10" in warned


def test_a_date_counted_from_1904_stays_the_same_day(predict, tmp_path):
    day = datetime.datetime(2024, 2, 29)
    with xlsxwriter.Workbook(tmp_path / "in.xlsx", {"date_1904": True, "default_date_format": "d mmm yyyy"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["question", "context", "day"])
        sheet.write_row(1, 0, ["Where?", KILN, day])
    assert sheet_rows(predict(tmp_path / "in.xlsx", ".xlsx")[0])[1][2].value == day
    assert csv_rows(predict(tmp_path / "in.xlsx", ".csv")[0])[1][2] == "29 Feb 2024"


@pytest.mark.parametrize("path", OTHER_WORKBOOKS, ids=lambda path: path.suffix)
def test_other_kinds_of_workbook_keep_their_errors_and_what_they_show(predict, path):
    with pytest.raises(DataError, match=r"row 4: the cell in column A holds #DIV/0!"):
        read(path)
    assert [row.gold for row in read(path, on_error="skip")] == [Gold.ANSWERABLE, Gold.UNLABELLED]
    _, first, second, third = csv_rows(predict(path, ".csv", "--on-error", "skip")[0])
    assert (first[3], second[2], third[:2]) == ("02134", "#N/A", ["#DIV/0!"] * 2)
    out, warned = predict(path, ".xlsx", "--on-error", "skip")
    code, link = sheet_rows(out)[1][3:5]
    assert (code.value, link.value, link.hyperlink.target) == (2134, "ticket", LINK)
    is_lost = path.suffix == ".ods"
    assert (code.number_format != "00000", "without their number format: 1" in warned) == (is_lost, is_lost)


def test_a_link_that_cannot_be_read_costs_no_format_and_no_error(predict, tmp_path):
    book = zipfile.ZipFile(OTHER_WORKBOOKS[-1])
    members = {name: book.read(name).replace(LINK.encode(), b"?a=1&b=2") for name in book.namelist()}
    out, warned = predict(saved(tmp_path, archive(members)), ".csv", "--on-error", "skip")
    assert (csv_rows(out)[1][3], csv_rows(out)[2][2]) == ("02134", "#N/A") and "links and formats may be lost" in warned


@pytest.mark.parametrize(("cell", "message"), [("#REF!", "#REF!"), ("=A2", "a formula with no saved value")])
def test_an_error_or_an_unsaved_formula_is_never_a_blank(predict, tmp_path, cell, message):
    book, path = openpyxl.Workbook(), tmp_path / "in.xlsx"
    rows = [["Where?", KILN, "Ghent", cell], ["Who?", KILN, cell], [cell, cell]]
    for row in [["question", "context", "answer", "answer_start"], *rows]:
        book.active.append(row)
    book.save(path)
    with pytest.raises(DataError, match=f"sheet 'Sheet', row 4: the cell in column A holds {message}"):
        read(path)
    assert [row.answers or row.gold for row in read(path, on_error="skip")] == [[("Ghent", -1)], Gold.UNLABELLED]
    assert notes(path, on_error="skip")["error_cell"] == 1
    out, _ = predict(path, ".xlsx", "--on-error", "skip")
    assert [one.value for one in sheet_rows(out)[3][:2]] == [cell, cell]


def test_a_formula_that_gives_an_empty_text_is_a_blank(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["question", "context", "answer"], ["Where?", KILN, "Ghent"], ["Who?", KILN]]):
            sheet.write_row(at, 0, row)
        sheet.write_formula(2, 2, '=""', None, "none")
    with zipfile.ZipFile(tmp_path / "in.xlsx") as book:
        members = {name: book.read(name).replace(b"<v>none</v>", b"<v></v>") for name in book.namelist()}
    assert [row.gold for row in read(saved(tmp_path, archive(members)))] == [Gold.ANSWERABLE, Gold.UNANSWERABLE]


@pytest.mark.parametrize(
    ("name", "given", "written"), [("a.csv", ";", ";"), ("a.csv", "\t", "\t"), ("a.tsv", "\t", ",")]
)
def test_a_csv_file_comes_back_with_its_own_separator(predict, tmp_path, name, given, written):
    source = saved(tmp_path, f"question|context|price\nWhere?|{KILN}|1,50\n".replace("|", given), name)
    assert csv_rows(predict(source, ".csv")[0], delimiter=written)[1][:3] == ["Where?", KILN, "1,50"]


def test_skipped_rows_come_back_in_their_places_with_no_answer(predict, tmp_path):
    rows = [",Lost.", f"Where?,{KILN}", "Why?,Too,many", f"Who?,{KILN}", "Short?"]
    out, _ = predict(saved(tmp_path, "\n".join(["question,context", *rows])), ".csv", "--on-error", "skip")
    header, *found = csv_rows(out)
    assert [",".join(row[:3]).rstrip(",") for row in found] == rows and header[2:4] == ["column_3", "prediction"]
    assert [any(row[3:]) for row in found] == [False, True, False, True, False]


def test_so_do_a_broken_line_and_the_questions_of_a_broken_paragraph(predict, tmp_path):
    paragraphs = [{"context": KILN, "qas": [{"question": "Where?"}, {"id": 7}]}, {"qas": [{"question": "Who?"}]}]
    out, _ = predict(saved(tmp_path, lines(paragraphs) + '{"cut\n'), ".jsonl", "--on-error", "skip")
    found = [json.loads(line) for line in out.read_text().splitlines()]
    assert [row["question"] or row["id"] or row["unread"] for row in found] == ["Where?", 7, "Who?", '{"cut']
    assert [row["prediction"] is not None for row in found] == [True, False, False, False]
