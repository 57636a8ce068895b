"""Which column is read as which field, and what the user is told about it."""

import json

import pytest

from bridge import DataError
from squad_data.examples import Gold
from squad_data.settings import ReadOptions
from squad_data.sources import open_source, sharding

from .samples import frame, lines, notes, read, saved, table
from .test_workbooks import archive

KILN = "The kiln is in Ghent, by the canal."
ASKED = {"question": "Where?", "context": KILN}
SAVES = [lines, json.dumps, lambda records: table(records, cell=str), lambda records: frame(records).to_parquet()]


def said(source, **options):
    source = open_source(source, ReadOptions(**options))
    list(source.shards())
    return {phrase: count for phrase, count in source.notes.items() if phrase.startswith("columns")}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize(
    ("record", "field", "one", "other"),
    [
        ({"Question": "Where?", "Document": "kiln.pdf", "Text": KILN}, "context", "Document", "Text"),
        ({"Question": "Where?", "Paragraph": 3, "Text": KILN}, "context", "Paragraph", "Text"),
        ({"Question": "Where?", "Paragraph": 3, "Passage": KILN}, "context", "Passage", "Paragraph"),
        ({"context": KILN, "query": "kiln", "question_text": "Where?"}, "question", "question_text", "query"),
    ],
)
def test_two_columns_that_could_be_one_field_are_both_named(tmp_path, save, record, field, one, other):
    path = saved(tmp_path, save([record] * 2))
    with pytest.raises(DataError, match=f"both '{one}' and '{other}' could be the {field}; choose with"):
        read(path)
    row, _ = read(path, columns={field: list(record)[-1]})
    assert (row.question, row.context) == ("Where?", KILN)


def test_a_fields_own_name_wins_and_text_beside_a_start_is_the_answer():
    assert said([ASKED | {"document": "kiln.pdf", "answer": "Ghent"}]) == {"columns not used (document)": 1}
    record = {"question": "Where?", "passage": KILN, "text": "Ghent", "answer_start": 15}
    assert read([record])[0].answers == [("Ghent", 15)]
    assert said([record]) == {"columns read under another name (passage as context, text as answer_text)": 2}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("shard_characters", [300, 2_000_000])
def test_unused_columns_are_named_once_and_with_the_option_if_there_are_no_labels(
    tmp_path, monkeypatch, save, shard_characters
):
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", shard_characters)
    path = saved(tmp_path, save([ASKED | {"ans_start": 15, "text": "Ghent"}] * 600))
    advice = 'if one has the answers, pass `columns={"answer_text": "NAME"}`'
    assert said(path) == {f"columns not used (ans_start, text; {advice})": 2}
    assert said(path, columns={"answer_text": "text"}) == {"columns not used (ans_start)": 1}
    assert said(path, columns={"answer_text": "text", "answer_start": "ans_start"}) == {}


def test_a_nested_question_without_labels_names_its_unused_keys():
    (phrase,) = said([{"context": KILN, "qas": [{"question": "Where?", "gold": "Ghent"}]}])
    assert phrase.startswith("columns not used (gold; if one has the answers")


@pytest.mark.parametrize(
    "more", [{"Start": "09:30"}, {"Start": 2020}, {"Start": "(late)"}, {"Start": "May", "answer": ""}]
)
def test_an_unrelated_start_column_leaves_a_file_unlabelled(more):
    assert [row.gold for row in read([ASKED | more])] == [Gold.UNLABELLED]


def test_an_empty_name_switches_a_field_off():
    (row,) = read([ASKED | {"answer": "Ghent", "Start": "09:30"}], columns={"answer_start": ""})
    assert row.answers == [("Ghent", -1)]


@pytest.mark.parametrize("name", ["docs/msa_00.txt", r"C:\Our files\Master agreement v1.2.PDF", "notes.md"])
def test_contexts_that_are_names_of_files_are_refused_or_counted(name):
    named = {"question": "Where?", "context": name}
    with pytest.raises(DataError, match=r"the list: the contexts are names of files.*`questions=`"):
        read([named, named, ASKED])
    assert notes([named, ASKED, ASKED | {"context": "It is in Ghent. See kiln.pdf"}])["file_names"] == 1
    assert notes([ASKED | {"context": "The data is in the file report.pdf"}])["file_names"] == 1
    with pytest.raises(DataError, match="both 'Document' and 'Text'"):
        read([{"Question": "Who?", "Document": "Lease A", "Text": "Ann signed it.", "Start": 2020}])


@pytest.mark.parametrize(
    "pairs", [[[15, "Ghent"], [22, "by the canal"]], [("Ghent", 15), ("by the canal", 22)], [15, "Ghent"]]
)
@pytest.mark.parametrize("cell", [list, json.dumps, str])
def test_answers_as_pairs_of_offset_and_text(pairs, cell):
    expected = [("Ghent", 15), ("by the canal", 22)][: 1 if pairs[0] == 15 else 2]
    assert read([ASKED | {"answers": cell(pairs)}])[0].answers == expected


def test_a_number_and_a_text_that_is_not_there_are_two_answers():
    assert read([ASKED | {"answers": [3, "Ghent"]}])[0].answers == [("3", -1), ("Ghent", -1)]


@pytest.mark.parametrize(
    ("name", "content"), [("data", b"%PDF-1.7\n\xe2\xe3"), ("a.doc", b"\xd0\xcf\x11\xe0"), ("a.docx", None)]
)
def test_a_pdf_or_word_file_is_to_be_converted(tmp_path, name, content):
    with pytest.raises(DataError, match="is a PDF or Word document; convert it to text first"):
        read(saved(tmp_path, content or archive({"[Content_Types].xml": "", "word/document.xml": ""}), name))
