import json
import os
import pickle
import threading
import zipfile
from datetime import date

import pytest

from bridge.errors import DataError, DataWarning, SettingsError
from bridge.reading import json_cursor
from bridge.reading.inputs import InputFile
from bridge.reading.parts import parts_of
from squad_data.examples import Gold
from squad_data.sources import has_splits, open_source, sharding
from squad_data.sources.dialects import fields_for
from tests.squad_data.sources.samples import (
    FORMS,
    ROWS,
    flat,
    frame,
    gzipped,
    has_titles_and_other_sheets,
    lines,
    nested,
    notes,
    read,
    saved,
    table,
    workbook,
    zipped,
)


@has_titles_and_other_sheets
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_questions_whole_and_in_pieces(form, tmp_path, monkeypatch):
    path = saved(tmp_path, FORMS[form]())
    assert read(path) == ROWS
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", 100)
    assert read(path) == ROWS


@pytest.mark.parametrize("form", ["indented", "sorted keys", "flat", "pandas columns", "pandas split", "utf-16"])
def test_a_block_may_end_anywhere(form, tmp_path, monkeypatch):
    path = saved(tmp_path, FORMS[form]())
    for size in range(1, 60):
        monkeypatch.setattr(json_cursor, "BLOCK_CHARACTERS", size)
        assert read(path) == ROWS


@pytest.mark.parametrize("block", [7, 1 << 20])
def test_a_syntax_error_has_its_line_and_column(block, tmp_path, monkeypatch):
    monkeypatch.setattr(json_cursor, "BLOCK_CHARACTERS", block)
    text = json.dumps(nested(), indent=1).replace('"When?"', "When?")
    with pytest.raises(json.JSONDecodeError) as expected:
        json.loads(text)
    with pytest.raises(DataError, match=f"line {expected.value.lineno}, column {expected.value.colno}: not valid"):
        read(saved(tmp_path, text))


@pytest.mark.parametrize("form", ["nested", "sorted keys", "pandas columns", "gzip", "zip", "parquet"])
def test_a_cut_file_is_an_error_even_when_skipping(form, tmp_path):
    content = FORMS[form]()
    for size in [*range(1, len(content), 37), len(content) - 1]:
        with pytest.raises(DataError):
            read(saved(tmp_path, content[:size]), on_error="skip")


def test_lone_surrogates_are_kept(tmp_path):
    rows = [ROWS[1]._replace(context=ROWS[1].context + "\ud83d")]
    assert read(saved(tmp_path, nested(rows))) == rows


def test_several_files_are_read_in_the_order_given(tmp_path):
    paths = saved(tmp_path, table(flat()[:2]), "z"), saved(tmp_path, "[]", "m"), saved(tmp_path, nested(ROWS[2:]), "a")
    assert read(tuple(map(str, paths))) == ROWS
    assert notes(paths)["empty_files"] == 1


def test_a_pipe_can_be_read_again(tmp_path):
    pipe, content = tmp_path / "pipe", FORMS["gzip"]()
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=(content,))
    writer.start()
    source = open_source(pipe)
    writer.join()
    assert source.fingerprint == open_source(saved(tmp_path, content)).fingerprint
    assert read(source) == read(source) == ROWS


def test_splits_in_one_archive_are_not_joined(tmp_path):
    path = saved(tmp_path, zipped({"train-v2.json": json.dumps(flat()[:4]), "dev-v2.json": json.dumps(flat()[4:])}))
    with pytest.raises(SettingsError, match="split=` with one of dev, train"):
        read(path)
    assert read(path, split="dev") == ROWS[4:]


def test_tsv_with_nothing_quoted_keeps_its_quotes(tmp_path):
    text = 'context\tquestion\tanswer\n"Stop" he said\tWhat?\t"Stop"\n"Open end\tWhich?\tend\n'
    assert [(row.context, row.answers) for row in read(saved(tmp_path, text))] == [
        ('"Stop" he said', [('"Stop"', -1)]),
        ('"Open end', [("end", -1)]),
    ]


def test_spaces_after_separators_are_dropped_only_if_the_header_has_them(tmp_path):
    assert read(saved(tmp_path, 'question, context\nWhy?, "a, b"\n'))[0].context == "a, b"
    assert read(saved(tmp_path, "question,context\nWhy?, a\n"))[0].context == " a"


def test_a_split_that_has_no_effect_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="has no splits"):
        read(saved(tmp_path, flat()), split="train")


@pytest.mark.parametrize(
    "names",
    [
        ("train.json", "eval.json"),
        ("training.json", "testing.json"),
        ("trainset.json", "devset.json"),
        ("squad_train.json", "squadDev.json"),
        ("train_test/train.json", "train_test/test.json"),
        ("train_data/train.json", "train_data/dev.json"),
    ],
)
def test_an_archives_splits_are_never_joined_however_they_are_spelled(tmp_path, names):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in names:
            archive.writestr(name, json.dumps([{"context": name, "question": "Which?"}]))
    with pytest.raises(SettingsError, match="several splits"):
        read(tmp_path / "data.zip")
    assert [row.context for row in read(tmp_path / "data.zip", split="train")] == [names[0]]


def test_csv_answers_as_columns(tmp_path):
    text = (
        "ID;Context;Question;Answer Text;Answer Start\n01;NA or null;A?;NA;0.0\n02;NA or null;B?;null;\n03;x;C?;;-1\n"
    )
    assert [(row.id, row.gold, row.answers) for row in read(saved(tmp_path, text))] == [
        ("01", Gold.ANSWERABLE, [("NA", 0)]),
        ("02", Gold.ANSWERABLE, [("null", -1)]),
        ("03", Gold.UNANSWERABLE, []),
    ]


def test_a_cell_may_be_longer_than_the_csv_default(tmp_path):
    rows = [ROWS[1]._replace(context=ROWS[1].context + "x" * 200_000)]
    assert read(saved(tmp_path, table(flat(rows)))) == rows


def test_a_broken_line_is_named_or_skipped(tmp_path):
    whole = lines(flat()).split("\n")
    for broken in (0, 2):
        path = saved(tmp_path, "\n".join(line[:20] if at == broken else line for at, line in enumerate(whole)))
        with pytest.raises(DataError, match=f"data: line {broken + 1}: not valid JSON"):
            read(path)
        assert read(path, on_error="skip") == ROWS[:broken] + ROWS[broken + 1 :]
        assert notes(path, on_error="skip")["skipped"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no questions"),
        ('{"data": []}', "holds no questions"),
        ('{"q1": "an answer"}', "no context among: q1.*columns="),
        (json.dumps(flat()) + " oops", "other text after the JSON"),
        ('{"context": ["a", "b"], "question": ["c"]}', "columns do not have the same rows"),
        ("review,question\nx,y\n", "line 1: no context among: review, question"),
        ("// ours\n" + json.dumps(nested(), indent=1), "JSON starts on line 2"),
        ('[{"data": [], "context": "c", "question": "q"}]', "'question' follows a list of records"),
        ("Notes\n" * 101 + "context,question\na,b\n", "at most 100 lines may stand above"),
        ("just some words\n", "not JSON or Parquet, nor a table"),
        ("context,question,question\na,b,c\n", "both 'question' and 'question'"),
        ('context,question\n"a\nb",c\nd,e,f\n', "line 4: 3 cells under a header of 2"),
        ("context,question,answer\na,b\n", "line 2: 2 cells under a header of 3"),
        ('context,question\na,b\n"c,d\ne,f\n', "line 3: the quotes do not pair up"),
        ("context,question\ncafé,b\n".encode("cp1252"), "does not decode as UTF-8, near .*caf.*encoding="),
        (zipped({"[Content_Types].xml": ""}), "Excel"),
        (gzipped(gzipped("[]")), "archive inside an archive"),
        (b"\x80\x04\x95", "pickle"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("\n<!DOCTYPE html>", "web page"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_is_explained(content, message, tmp_path):
    with pytest.raises(DataError, match=message) as error:
        read(saved(tmp_path, content))
    assert str(error.value).startswith(str(tmp_path / "data"))


def test_folders_patterns_and_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "set [1]" / "more").mkdir(parents=True)
    saved(folder, lines(flat()[2:]), "part-10.jsonl")
    saved(folder, table(flat()[:2]), "part-2.csv")
    for name in (".DS_Store", "~$part-2.xlsx", "README.md"):
        saved(folder, b"\0", name)
    assert read("~/set [1]") == read("~/set*/**/part-*") == ROWS
    saved(folder, "print()", "make.py")
    with pytest.warns(DataWarning, match="left out 1 of 3 files in .*, such as make.py"):
        assert read(folder) == ROWS


def test_another_form_of_a_file_is_not_read_beside_it(tmp_path):
    files = {"qa.csv": table(flat()), "qa.xlsx": b"never read", "qa.jsonl.gz": b"never read"}
    for name, content in files.items():
        saved(tmp_path, content, name)
    with pytest.warns(DataWarning, match="left out 2 of 3 files"):
        assert read(tmp_path) == ROWS
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "qa.csv", "qa.csv")
        archive.write(tmp_path / "qa.xlsx", "codebook.xlsx")
    with pytest.warns(DataWarning, match="left out 1 of 2 files"):
        assert read(tmp_path / "all.zip") == ROWS


def test_splits_in_one_folder_are_not_joined(tmp_path):
    saved(tmp_path, flat()[:4], "train.json")
    assert not has_splits(tmp_path)
    saved(tmp_path, flat()[4:], "dev.json")
    assert has_splits(tmp_path)
    with pytest.raises(SettingsError, match="one of dev, train"):
        read(tmp_path)
    assert read(tmp_path, split="dev") == read(tmp_path, split="validation") == ROWS[4:]


def test_paths_mix_with_data_in_python(tmp_path):
    path = saved(tmp_path, flat()[:2])
    source = open_source([str(path), frame(flat()[2:3]), flat()[3:4], *flat()[4:]])
    assert read(source) == ROWS
    counts = [(count.name, count.questions) for count in source.file_counts]
    assert counts == [(str(path), 2), ("the DataFrame", 1), ("the list", 1), ("the list", 2)]
    assert read([*flat(), "a stray text"], on_error="skip") == ROWS


def test_a_title_is_reported_once_however_often_the_file_is_read(tmp_path):
    with pytest.warns(DataWarning, match="left out 1 line above the header") as caught:
        read(saved(tmp_path, "Ours\ncontext,question,answer\nabc,Why?,\nabc,Which?,b\n"))
    assert len(caught) == 1


def test_another_encoding_is_named(tmp_path):
    path = saved(tmp_path, "context,question\ncafé €,b\n".encode("cp1252"))
    assert read(path, encoding="cp1252")[0].context == "café €"
    assert read(saved(tmp_path, FORMS["csv with bom"]()), encoding="utf8") == ROWS
    with pytest.raises(SettingsError, match="names no text encoding"):
        read(path, encoding="hex")


def test_a_workbooks_sheet_is_chosen_and_never_guessed(tmp_path):
    header = ["context", "question"]
    path = saved(tmp_path, workbook(Train=[header, ["a", "b"]], Dev=[header, ["c", "d"], ["e"]]))
    assert read(path, sheet="Train")[0].context == "a"
    with pytest.raises(SettingsError, match="one of Train, Dev"):
        read(path)
    with pytest.raises(SettingsError, match="did you mean 'Train'"):
        read(path, sheet="train")
    with pytest.raises(DataError, match="sheet 'Dev', row 3: the question is empty"):
        read(path, sheet="Dev")


@pytest.mark.parametrize(("header", "hidden"), [(["text", "Frage"], ()), (["context", "question"], ["More"])])
def test_a_sheet_that_is_left_out_is_named(header, hidden, tmp_path):
    book = workbook(hidden=hidden, Data=[["context", "question"], ["a", "b"]], More=[header, ["c", "d"]], Empty=[])
    with pytest.warns(DataWarning, match="left out 1 other sheet with rows, such as 'More'"):
        assert len(read(saved(tmp_path, book))) == 1


def test_a_pattern_passes_over_the_lock_file_of_an_open_workbook(tmp_path):
    saved(tmp_path, b"\x05owner", "~$b.xlsx")
    saved(tmp_path, workbook(Data=[["context", "question"], ["a", "b"]]), "b.xlsx")
    assert len(read(f"{tmp_path}/*.xlsx")) == 1


def test_a_workbooks_numbers_dates_and_merged_cells(tmp_path):
    header, context = ["id", "context", "question", "answer", "start"], "It cost 2.50 in 1990."
    rows = [header, [1, context, "Cost?", 2.5, 8], [2, None, "Year?", 1990, 16], [3, None, "Day?", date(1990, 1, 2)]]
    with pytest.warns(DataWarning, match="1 cell stored as a date or time, such as 1990-01-02"):
        found = read(saved(tmp_path, workbook(merged=["B2:B4"], Data=rows)))
    assert [(row.id, row.context, row.answers) for row in found[:2]] == [
        ("1", context, [("2.50", 8)]),
        ("2", context, [("1990", 16)]),
    ]


@has_titles_and_other_sheets
@pytest.mark.parametrize("form", ["zip", "workbook"])
def test_a_part_can_travel_to_another_process(form, tmp_path):
    parts = parts_of(InputFile.of(saved(tmp_path, FORMS[form]())))
    records = [
        [record for part in some for record in part.records(fields_for({}))]
        for some in (parts, pickle.loads(pickle.dumps(parts)))
    ]
    assert records[0] == records[1] and len(records[0]) == len(ROWS)


def test_wrong_paths_are_explained(tmp_path):
    saved(tmp_path, "[]", "train.json")
    with pytest.raises(DataError, match=r"did you mean 'train\.json'"):
        open_source(tmp_path / "trian.json")
    with pytest.raises(DataError, match="matches no file"):
        open_source(tmp_path / "*.csv")
    (tmp_path / "empty").mkdir()
    with pytest.raises(DataError, match="holds no data files"):
        open_source(tmp_path / "empty")


@pytest.mark.parametrize(
    ("name", "questions", "unanswerable"),
    [
        *((f"xquad.{language}.json", 1190, 0) for language in ("en", "zh", "ar")),
        ("squad2_dev_half.json", 6078, 3168),
        ("covidqa.json", 1327, 0),
        ("cmrc2018_dev.json", 3219, 0),
        ("squad_it_test.json.gz", 7609, 0),
        ("squad_es_v2_dev.json", 7134, 3256),
        ("arcd.json", 1395, 0),
    ],
)
def test_public_files_load_whole(shared, name, questions, unanswerable):
    import gzip

    path = shared / "data" / name
    document = json.loads(gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes())
    expected = [
        (str(qa["id"]), article.get("title", ""), paragraph["context"], qa["question"])
        for article in document["data"]
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"]
    ]
    rows = read(path)
    assert [row[:4] for row in rows] == expected
    assert (len(rows), sum(row.gold == Gold.UNANSWERABLE for row in rows)) == (questions, unanswerable)


def test_several_splits_get_advice_for_a_command_and_for_a_module(tmp_path):
    for name in ("train.json", "dev.json"):
        saved(tmp_path, nested(), name)
    with pytest.raises(SettingsError, match=r"pass `split=` with one of dev, train \(SquadDataModule takes splits=\)"):
        open_source(tmp_path)
