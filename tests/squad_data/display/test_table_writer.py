"""Tables come back as they were written, in other people's readers, and text is never a formula."""

import csv
import datetime
import json
import os
import subprocess
import sys
import warnings
from decimal import Decimal

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from bridge import DataWarning
from squad_data.display import tables
from squad_data.display.tables import write_table
from tests.helpers import CHECKOUT

FORMULAS = ["=1+1", " =1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "-", "{=A1}", "<r><t>x</t></r>", "http://a.example/"]


def written(path, cells):
    """Write one column, and give the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        write_table(path, ["=name", "last"], ([cell, 0] for cell in cells))
    return [str(one.message).removeprefix(f"{path}: ") for one in caught]


def first_column(path):
    return [row[0] for row in openpyxl.load_workbook(path).active.iter_rows()]


@settings(max_examples=25)
@given(st.lists(st.text(st.sampled_from("=+-@ \t\r\n\x00\x1b<>&\"',aé😀"), min_size=1), min_size=1, max_size=8))
def test_any_text_comes_back(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("table")
    for ending in (".xlsx", ".csv", ".jsonl"):
        written(folder / f"t{ending}", texts)
    assert [(cell.data_type, unescape(cell.value)) for cell in first_column(folder / "t.xlsx")[1:]] == [
        ("s", text) for text in texts
    ]
    assert [json.loads(line)["=name"] for line in (folder / "t.jsonl").read_bytes().splitlines()] == texts
    with open(folder / "t.csv", encoding="utf-8-sig", newline="") as file:
        cells = [row[0].replace(r"\x00", "\x00") for row in csv.reader(file)][1:]
    assert all(cell in (text, f"'{text}") for cell, text in zip(cells, texts, strict=True))
    assert not any(cell.lstrip(" ").startswith(("=", "+", "@", "\t", "\r", "\n")) for cell in cells)


def test_a_nul_in_a_csv_file_is_escaped_and_counted(tmp_path):
    (warning,) = [one for one in written(tmp_path / "t.csv", ["a\0", "b"]) if "NUL" in one]
    assert warning.endswith(": 1")
    assert rb"a\x00," in (tmp_path / "t.csv").read_bytes()


def test_formulas_stay_text_and_negative_numbers_stay_as_they_are(tmp_path):
    assert written(tmp_path / "t.xlsx", FORMULAS) == []
    cells = first_column(tmp_path / "t.xlsx")
    assert [(cell.data_type, cell.value, cell.hyperlink) for cell in cells] == [
        ("s", text, None) for text in ["=name", *FORMULAS]
    ]
    (warning,) = written(tmp_path / "t.csv", [*FORMULAS, "-5", "-1,5", -2])
    assert warning.endswith(": 8")
    with open(tmp_path / "t.csv", encoding="utf-8-sig", newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == [*(f"'{text}" for text in ["=name", *FORMULAS[:7]]), *FORMULAS[7:], "-5", "-1,5", "-2"]


def test_values_keep_their_type_or_else_their_digits(tmp_path):
    noon = datetime.datetime(2024, 2, 29, 12, 30)
    kept = [7, 0.1, True, "007", noon, noon.time(), datetime.timedelta(hours=30), None]
    changed = {
        2**60: str(2**60),
        Decimal("1.50"): 1.5,
        np.float32(2): 2,
        float("nan"): None,
        float("inf"): "inf",
        noon.date(): noon.replace(hour=0, minute=0),
        noon.replace(tzinfo=datetime.timezone.utc): "2024-02-29 12:30:00+00:00",
        datetime.date(1850, 1, 2): "1850-01-02",
        b"caf\xc3\xa9": "café",
        ("a", np.int64(1)): '["a", 1]',
    }
    assert written(tmp_path / "t.xlsx", [*kept, *changed]) == []
    found = [cell.value for cell in first_column(tmp_path / "t.xlsx")[1:]]
    assert [(type(one), one) for one in found] == [(type(one), one) for one in [*kept, *changed.values()]]
    written(tmp_path / "t.jsonl", [*kept, *changed])
    for line in (tmp_path / "t.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_what_a_workbook_cannot_hold_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_SHEET_ROWS", 5)
    found = written(tmp_path / "t.xlsx", ["a" * 32_767, "a" * 32_768, "😀" * 20_000, "a\x1bb", "a\ud83d"])
    assert [(warning.split()[:3], warning.split()[-1]) for warning in found] == [
        (["cells", "cut", "to"], "2"),
        (["cells", "with", "control"], "1"),
        (["further", "sheets,", "since"], "1"),
        (["cells", "with", "half"], "1"),
    ]
    first, second = ([row[0] for row in sheet.values] for sheet in openpyxl.load_workbook(tmp_path / "t.xlsx"))
    assert first[1:4] == ["a" * 32_767, "a" * 32_767, "😀" * 16_383]
    assert second == ["=name", "a\\ud83d"]


def test_a_full_disk_is_one_error_and_leaves_nothing(tmp_path):
    program = """
import pathlib, resource, sys, xlsxwriter
from bridge import OutputError
from squad_data.display.tables import write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
try:
    write_table(pathlib.Path(sys.argv[1]), ["name"], [["text"]])
except OutputError as error:
    print(error)
"""
    command = [sys.executable, "-B", "-c", program, tmp_path / "t.xlsx"]
    finished = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
    assert ("too large" in finished.stdout, finished.stderr, os.listdir(tmp_path)) == (True, "", [])
