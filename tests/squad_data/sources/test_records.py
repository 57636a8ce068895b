import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import DataError, SettingsError
from squad_data.alignment import Reason, align
from squad_data.examples import Gold
from squad_data.notes import phrased
from squad_data.sources import open_source, sharding
from squad_data.sources.values import _numbers_in, parse_cell
from tests.helpers import interrupted_ast
from tests.squad_data.sources.samples import ROWS, flat, frame, nested, notes, read, saved, table

CONTEXT = "It cost 2.50 in 1990, said agent 007."
GOOD = {"answers": [{"text": "1990", "answer_start": 16}]}
NO_LISTS = {"answers": {"text": [], "answer_start": []}}


def asked(*variations):
    return [{"id": "q", "context": CONTEXT, "question": "What?", **variation} for variation in variations]


@pytest.mark.parametrize(
    ("fields", "answers"),
    [
        ({"answers": [{"text": "1990", "answer_start": "16"}]}, [("1990", 16)]),
        ({"answers": [{"Answer_Text": "1990", "answerStart": 16.0}]}, [("1990", 16)]),
        ({"answers": {"text": "1990", "answer_start": np.int32(16)}}, [("1990", 16)]),
        ({"answers": [{"text": "1990"}, {"text": "007", "answer_start": None}]}, [("1990", -1), ("007", -1)]),
        ({"answers": ["1990", "007"]}, [("1990", -1), ("007", -1)]),
        ({"answers": {"text": ["1990"], "answer_start": []}}, [("1990", -1)]),
        ({"answer": "1990", "answer_start": "1.6E+01"}, [("1990", 16)]),
        ({"answer": "1990", "answer_start": "1,016"}, [("1990", 1016)]),
        ({"answer": "1990", "answer_start": float("nan")}, [("1990", -1)]),
        ({"answer": "1990", "answer_start": 10**30}, [("1990", -1)]),
        ({"answer_text": ["1990", "007"], "answer_start": [16, 33]}, [("1990", 16), ("007", 33)]),
        ({"answers": [], "answer_text": "1990", "answer_start": 16}, [("1990", 16)]),
        ({"text": "1990", "answer_start": 16}, [("1990", 16)]),
        ({"answer": 1990.0}, [("1990", -1)]),
        ({"answer": 2.5, "answer_start": 8}, [("2.50", 8)]),
        ({"answer": 7, "answer_start": 33}, [("007", 33)]),
        ({"answers": [{"text": "", "answer_start": -1}]}, [("", -1)]),
        ({"answer": float("nan"), "answer_start": 16}, [("", 16)]),
        ({"answers": [], "is_impossible": "FALSE"}, [("", -1)]),
        ({**GOOD, "plausible_answers": [{"text": "007", "answer_start": 33}]}, [("1990", 16)]),
    ],
)
def test_shapes_of_an_answerable_question(fields, answers):
    (row,) = read(asked(fields))
    assert (row.gold, row.answers) == (Gold.ANSWERABLE, answers)


@pytest.mark.parametrize(
    ("variations", "gold", "note"),
    [
        ([{}, {}], [0, 0], None),
        ([{"answers": []}, NO_LISTS, {"answer": ""}, {"answers": None}], [0, 0, 0, 0], None),
        ([NO_LISTS, NO_LISTS, GOOD], [2, 2, 1], None),
        ([{"answers": []}, GOOD], [2, 1], "read as unanswerable"),
        ([{"answer": None}, GOOD], [2, 1], "read as unanswerable"),
        ([{"answers": [], "is_impossible": True, "plausible_answers": GOOD["answers"]}], [2], None),
        ([{"is_impossible": 1}], [2], None),
        ([{**GOOD, "is_impossible": True}], [2], "answers were ignored"),
        ([{"answers": [], "is_impossible": False}, GOOD], [1, 1], "marked answerable"),
        ([{}, GOOD], [0, 1], "unlabelled questions among"),
    ],
)
def test_gold_is_never_changed_silently(variations, gold, note, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 1)
    rows = read(asked(*variations))
    assert [row.gold for row in rows] == gold
    assert all(bool(row.answers) == (row.gold == Gold.ANSWERABLE) for row in rows)
    counts = phrased(notes(asked(*variations)))
    assert [(note in phrase, count) for phrase, count in counts.items()] == [(True, 1)] * bool(note)


@pytest.mark.parametrize(
    ("context", "number", "start", "text"),
    [
        ("It rose 15%, or 0.15 of all.", 0.15, 8, "15%"),
        ("It rose 15%, or 0.15 of all.", 0.15, 9, "15%"),
        ("It rose 15%, or 0.15 of all.", 0.15, None, "0.15"),
        ("It rose 15%.", 15, None, "15"),
        ("It rose 7.1 %.", 0.071, None, "7.1 %"),
        ("It cost $1,200.50.", 1200.5, None, "1,200.50"),
        ("Es kostet 1.200,50 Euro.", 1200.5, None, "1.200,50"),
        ("So p was .05 there.", 0.05, 9, ".05"),
        ("In 2019-2020 agent 007 left.", 2020, None, "2020"),
        ("In 2019-2020 agent 007 left.", 7, None, "007"),
        ("Some 1.5 million, or 100%.", 1, 5, "1"),
        ("See form F-007.", 7, 11, "007"),
        ("It fell to -5.", 50, None, "50"),
    ],
)
def test_a_number_is_spelled_as_the_context_has_it(context, number, start, text):
    (row,) = read(asked({"context": context, "answer": number, "answer_start": start}))
    assert row.answers[0][0] == text


@pytest.mark.parametrize(
    ("context", "number", "start", "text", "is_guess"),
    [
        ("Of the 1 million voters, 100% agreed.", 1, None, "1", True),
        ("There were 0 faults, so 0% failed.", 0, None, "0", True),
        ("Room 7 is where agent 007 lives.", 7, None, "7", True),
        ("Room 7 is where agent 007 lives.", 7, 22, "007", False),
        ("Room 7 is where agent 007 lives.", 7, 19, "007", True),
        ("Version 3.5 costs 3.50 euros.", 3.5, None, "3.5", True),
        ("Version 3.5 kostet 3,50 Euro.", 3.5, None, "3.5", True),
        ("It was 1,200, or 1200.00.", 1200, None, "1,200", True),
        ("It took 3 days and 3,000 men.", 3, None, "3", False),
        ("It took 5 days at 3.05 each.", 5, None, "5", False),
        ("It cost 3.00 euros.", 3, None, "3.00", False),
        ("Only agent 007 lives.", 7, None, "007", False),
    ],
)
def test_a_number_with_several_spellings_is_a_guess_unless_its_offset_decides(context, number, start, text, is_guess):
    (shard,) = open_source(asked({"context": context, "answer": number, "answer_start": start})).shards()
    placed = align(shard, confident=True)
    assert context[placed.starts[0] : placed.ends[0]] == text
    assert (placed.reasons[0] == Reason.GUESSED) == placed.left_out[0] == is_guess


def test_a_context_is_searched_for_numbers_once():
    _numbers_in.cache_clear()
    read(asked(*({"answer": number} for number in range(25))))
    assert _numbers_in.cache_info().misses == 1


def test_a_test_file_stays_unlabelled_beside_a_labelled_one(tmp_path):
    paths = saved(tmp_path, asked(GOOD), "dev"), saved(tmp_path, asked({"answers": []}), "test")
    assert [row.gold for row in read(paths)] == [Gold.ANSWERABLE, Gold.UNLABELLED]


def test_ids_are_text_and_missing_ones_follow_the_position(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 2)
    ids = [{"id": 0}, {"qid": 7.0}, {"Question ID": "x"}, {}, {"id": float("nan")}, {"id": ""}]
    records = [{"context": "c", "question": "q", **one} for one in ids]
    assert [row.id for row in read(records)] == ["0", "7", "x", "row-3", "row-4", "row-5"]
    assert notes(records) == {"made_up_ids": 3}


def test_an_answer_that_pandas_read_as_missing_does_not_become_unanswerable():
    import pandas as pd

    data = pd.read_csv(io.StringIO("context,question,answer,answer_start\nNone came,Who?,None,0\nx,Why?,,\n"))
    assert [row.gold for row in read(data)] == [Gold.ANSWERABLE, Gold.UNANSWERABLE]


@pytest.mark.parametrize("save", [json.dumps, table, lambda records: frame(records).to_parquet()])
def test_columns_by_other_names(save, tmp_path):
    records = [{"context": "decoy", "review": CONTEXT, "ask": "When?", "gold": "1990", "at": 16, "answers": "decoy"}]
    path = saved(tmp_path, save(records))
    columns = {"context": "review", "question": "ask", "answer_text": "gold", "answer_start": "at"}
    assert read(path, columns=columns)[0][2:] == (CONTEXT, "When?", Gold.ANSWERABLE, [("1990", 16)])
    with pytest.raises(DataError, match="no record has 'key'"):
        read(path, columns={**columns, "id": "key"})
    with pytest.raises(SettingsError, match="did you mean 'context'"):
        read(path, columns={"contxt": "review"})


@pytest.mark.parametrize("save", [json.dumps, table, lambda records: frame(records).to_parquet()])
def test_a_dotted_name_reads_a_nested_field(save, tmp_path):
    inner = {"body": CONTEXT, "ask": {"en": "When?"}, "gold": "1990"}
    path = saved(tmp_path, save([{"meta": inner, "a.b": "own", "a": {"b": "inner"}, "question": "decoy"}]))
    columns = {"context": "meta.body", "question": "meta.ask.en", "answer_text": "meta.gold", "id": "a.b"}
    assert read(path, columns=columns) == [("own", "", CONTEXT, "When?", Gold.ANSWERABLE, [("1990", -1)])]
    for field in ("question", "answer_text"):
        with pytest.raises(DataError, match=r"meta\.wrong"):
            read(path, columns=columns | {field: "meta.wrong"})


@pytest.mark.parametrize("save", [json.dumps, table, lambda records: frame(records).to_parquet()])
def test_a_dotted_name_reads_each_item_of_a_list(save, tmp_path):
    marks = [{"words": "1990", "at": 16}, {"words": "007", "at": 33}]
    path = saved(tmp_path, save(asked({"marks": marks}, {"marks": []})))
    rows = read(path, columns={"answer_text": "marks.words", "answer_start": "marks.at"})
    assert [row[4:] for row in rows] == [(Gold.ANSWERABLE, [("1990", 16), ("007", 33)]), (Gold.UNANSWERABLE, [])]
    with pytest.raises(DataError, match=r"no record has 'marks\.wrong'"):
        read(path, columns={"answer_text": "marks.wrong"})


def test_a_start_beside_an_answer_object_is_not_dropped():
    assert read(asked({"answer": {"text": "1990"}, "answer_start": 16}))[0].answers == [("1990", 16)]
    records = asked({"answers": {"text": ["1990"], "at": [16]}})
    assert read(records, columns={"answer_start": "answers.at"})[0].answers == [("1990", 16)]


def test_nested_keys_by_other_names(tmp_path):
    text = json.dumps(nested(), sort_keys=True)
    columns = {"data": "docs", "title": "topic", "qas": "asks", "context": "body", "answer_start": "at"}
    for field, name in columns.items():
        text = text.replace(f'"{field}"', f'"{name}"')
    assert read(saved(tmp_path, text), columns=columns) == ROWS


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"question": None}, "the question is empty"),
        ({"question": ["a"]}, "the question is a list, not text"),
        ({"answers": [{"text": "a", "answer_start": 1.5}]}, "1.5, not a whole number"),
        ({"answers": [{"text": "a", "answer_start": True}]}, "True, not a whole number"),
        ({"answers": {"text": ["a", "b"], "answer_start": [1]}}, "2 texts but 1 start;"),
        ({"answers": [{"words": "a"}]}, 'columns={"answer_text": "NAME"}'),
        ({"answers": "{'text': ['a', ..., 'b']}"}, "not a whole JSON or Python"),
        ({"is_impossible": "maybe"}, "not true or false"),
        ({"QID": 1, "Qid": 2}, "both 'QID' and 'Qid'"),
    ],
)
def test_a_malformed_question_is_placed_or_skipped(damage, cause, tmp_path):
    document = nested()
    document["data"][1]["paragraphs"][0]["qas"][2].update(damage)
    path = saved(tmp_path, document)
    with pytest.raises(DataError, match=rf"data: data\[1\]\.paragraphs\[0\]\.qas\[2\]: .*{cause}"):
        read(path)
    assert read(path, on_error="skip") == ROWS[:-1]
    assert notes(path, on_error="skip")["skipped"] == 1


def test_records_under_both_data_and_paragraphs_are_all_read():
    assert read({"paragraphs": flat()[:2], "data": flat()[2:]}) == ROWS


def test_a_skipped_paragraph_counts_each_of_its_questions():
    document = nested()
    document["data"][0]["paragraphs"][0]["context"] = None
    assert notes(document, on_error="skip") == {"skipped": 3}


def test_skipping_everything_gives_the_first_cause():
    with pytest.raises(DataError, match="row 0: no context among: review"):
        read([{"review": "x"}], on_error="skip")


@given(st.lists(st.text(), max_size=4), st.lists(st.integers(-5, 10**6), max_size=4))
def test_cells_read_back_as_python_and_numpy_print_them(texts, starts):
    value = {"text": texts, "answer_start": starts}
    arrays = {"text": np.array(texts, object), "answer_start": np.array(starts, np.int32)}
    assert parse_cell(repr(value)) == parse_cell(repr(arrays)) == parse_cell(json.dumps(value)) == value
    assert parse_cell(str(arrays["text"])) == texts


def test_code_in_a_cell_is_refused(tmp_path):
    with pytest.raises(DataError, match="not a whole JSON or Python"):
        read(asked({"answers": f"[{{'text': open({str(tmp_path / 'made')!r}, 'w')}}]"}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (r"['C:\data\中', 'a\\n\n']", ["C:\\data\\中", "a\\n\n"]),
        (r"['\xa0\u200b\U000e0001\0', b'\xc3\xa9']", ["\xa0\u200b\U000e0001\0", b"\xc3\xa9"]),
    ],
)
def test_escapes_in_a_cell_are_read_while_other_code_parses_python(cell, value):
    with interrupted_ast():
        assert parse_cell(cell) == value
