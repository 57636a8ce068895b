"""The exports of MRQA, Haystack and Label Studio, with their quirks."""

import csv
import json

import pytest

from bridge import DataError
from squad_data.alignment import Reason, align
from squad_data.examples import Gold
from squad_data.sources import open_source
from tests.squad_data.sources.samples import lines, notes, read, saved, table

CONTEXT = "It cost 2.50 in 1990, said agent 007."


@pytest.mark.parametrize("header", [[], [{"header": {"dataset": "Own", "split": "dev"}}]])
def test_mrqa(header, tmp_path):
    detected = [
        {"text": "AGENT 007", "char_spans": [[27, 35], [0, 1]], "token_spans": [[7, 8], [0, 0]]},
        {"char_spans": [[16, 19]]},
    ]
    qa = {"id": "other", "qid": "q1", "question": "Who?", "detected_answers": detected, "answers": ["spy", "1990"]}
    path = saved(tmp_path, lines([*header, {"id": "", "context": CONTEXT, "context_tokens": [["It", 0]], "qas": [qa]}]))
    (row,) = read(path)
    assert (row.id, row.answers) == ("q1", [("AGENT 007", 27), ("1990", 16), ("spy", -1)])
    assert notes(path)["unaccepted"] == 1
    assert not notes({"context": CONTEXT, "qas": [qa | {"answers": ["the agent 007", "1990"]}]})["unaccepted"]


def test_mrqa_as_hugging_face_flattens_it():
    detected = {"text": ["1990"], "char_spans": [{"start": [16], "end": [19]}]}
    record = {"context": CONTEXT, "question": "When?", "detected_answers": detected, "answers": ["1990"]}
    assert read([record])[0].answers == [("1990", 16)]


def test_haystack(tmp_path):
    ids = {"answer_id": 1, "document_id": 2, "question_id": 3}
    answer = {**ids, "text": "1990", "answer_start": 16, "answer_end": 20, "answer_category": None}
    qa = {"question": "When?", "id": 3, "answers": [answer], "is_impossible": False}
    export = {"data": [{"paragraphs": [{"qas": [qa], "context": CONTEXT, "document_id": 2}]}]}
    label = {
        "id": "3",
        "query": "When?",
        "document": {"content": CONTEXT},
        "answer": {"answer": "1990", "offsets_in_document": [{"start": 16, "end": 20}]},
        "no_answer": False,
    }
    for content in (export, table([{**answer, "question": "When?", "context": CONTEXT}]), [label]):
        assert read(saved(tmp_path, content)) == [("3", "", CONTEXT, "When?", Gold.ANSWERABLE, [("1990", 16)])]


@pytest.mark.parametrize("start", [0, -1, None])
def test_haystack_says_no_answer_with_a_category(start, tmp_path):
    answer = {"text": "", "answer_start": start, "answer_category": "NOT_GIVEN"}
    qa = {"question": "Why?", "id": 3, "answers": [answer], "is_impossible": False}
    for content in ([{"context": CONTEXT, "qas": [qa]}], table([{**answer, "question": "Why?", "context": CONTEXT}])):
        assert read(saved(tmp_path, content))[0].gold == Gold.UNANSWERABLE
    qa["answers"].append({"text": "1990", "answer_start": 16, "answer_category": "SHORT"})
    assert read([{"context": CONTEXT, "qas": [qa]}])[0][4:] == (Gold.ANSWERABLE, [("1990", 16)])


def test_haystack_offsets_that_count_from_the_start_of_a_longer_document():
    (examples,) = open_source([{"text": "1990", "answer_start": 2280, "question": "?", "context": CONTEXT}]).shards()
    alignment = align(examples)
    assert (alignment.starts.tolist(), alignment.reasons.tolist()) == ([16], [Reason.FOUND])


def test_haystack_labels_that_are_wrong_blank_or_only_about_the_document():
    label = {"id": "1", "query": "When?", "document": {"content": CONTEXT}, "is_correct_answer": True}
    labels = [
        label | {"answer": {"answer": "1990"}},
        label | {"answer": {"answer": "1990"}, "is_correct_answer": False},
        label | {"answer": {"answer": "", "offsets_in_document": [{"start": 0, "end": 0}]}},
        label | {"answer": None},
    ]
    assert [row.gold for row in read(labels)] == [Gold.ANSWERABLE, Gold.UNLABELLED, Gold.UNANSWERABLE, Gold.UNLABELLED]
    assert notes(labels)["rejected"] == 1


TEXT = "It opened\r\nin Bern, in C:\\new."


def span(start, end, text=None):
    return {"start": start, "end": end, **({"text": text} if text else {}), "labels": ["Answer"]}


def task(*annotations, number=4):
    predictions = [{"result": [{"from_name": "answer", "value": span(0, 2, "It")}]}]
    data = {"text": TEXT, "question": "Where?"}
    return {"id": number, "annotations": list(annotations), "predictions": predictions, "data": data}


def made(flags=(), **controls):
    results = [{"from_name": name, "value": value} for name, values in controls.items() for value in values]
    return {"result": results, "was_cancelled": False, **dict.fromkeys(flags, True)}


def short_rows(tasks):
    """A row for each annotation, or for a task with none. A control that marks nothing has no key."""
    for one in tasks:
        for annotation in one["annotations"] or [None]:
            row = {**one["data"], "id": one["id"], "annotator": 1, "annotation_id": annotation and 9, "lead_time": 1.5}
            for result in annotation["result"] if annotation else ():
                row.setdefault(result["from_name"], []).append(result["value"])
            yield row


def short_table(tasks):
    rows = list(short_rows(tasks))
    names = sorted({name for row in rows for name in row})
    return table(
        [{name.title().replace("_", " "): row.get(name) for name in names} for row in rows],
        quoting=csv.QUOTE_NONNUMERIC,
    )


@pytest.mark.parametrize("control", ["answer", "label"])
@pytest.mark.parametrize("save", [json.dumps, lambda tasks: json.dumps(list(short_rows(tasks))), short_table])
def test_label_studio_gives_the_same_in_every_export(save, control, tmp_path):
    cases = [
        ([[span(14, 18, "Bern")], [], [span(11, 18)]], Gold.ANSWERABLE, [("Bern", 14), ("in Bern", 11)]),
        ([[span(3, 13, r"opened\n\nin")]], Gold.ANSWERABLE, [("opened\r\nin", 3)]),
        ([[span(3, 12, r"opened\nin")]], Gold.ANSWERABLE, [("opened\nin", 3)]),
        ([[span(23, 29, r"C:\new")]], Gold.ANSWERABLE, [(r"C:\new", 23)]),
        ([[]], Gold.UNANSWERABLE, []),
        ([], Gold.UNLABELLED, []),
    ]
    tasks = [task(*(made(**{control: spans}) for spans in case[0]), number=at) for at, case in enumerate(cases)]
    expected = [(str(at), "", TEXT, "Where?", *case[1:]) for at, case in enumerate(cases)]
    path = saved(tmp_path, save(tasks))
    assert read(path) == read(path, columns={"answer_text": control}) == expected


BERN, IT = span(14, 18, "Bern"), span(0, 2, "It")


@pytest.mark.parametrize(
    ("annotation", "columns", "texts", "remarks"),
    [
        (made(comment=[{"text": ["odd"]}], answer2=[{"text": ["there"]}], label=[BERN]), {}, ["Bern", "there"], 1),
        (made(level=[{"choices": ["easy"]}], evidence=[IT], answer=[BERN]), {}, ["Bern"], 1),
        (made(evidence=[IT], answer=[BERN]), {"answer_text": "evidence"}, ["It"], 1),
        (made(comment=[{"text": ["Bern"]}]), {}, [], 1),
        (made(reply=[{"text": ["Bern"]}]), {"answer_text": "reply"}, ["Bern"], 0),
        (made(["was_cancelled"], answer=[BERN]), {}, [], 0),
        (made(["skipped"], answer=[BERN]), {}, [], 0),
    ],
)
def test_what_label_studio_stores_beside_the_answers_is_not_one(annotation, columns, texts, remarks, tmp_path):
    path = saved(tmp_path, task(annotation))
    (row,) = read(path, columns=columns)
    assert ([text for text, _ in row.answers], row.gold) == (texts, Gold.ANSWERABLE if texts else Gold.UNLABELLED)
    assert notes(path, columns=columns)["remarks"] == remarks


ANNOTATED = {"context": TEXT, "question": "Where?", "annotation_id": 1, "annotator": 1, "lead_time": 2.0}


@pytest.mark.parametrize(
    ("labels", "gold", "expected", "remarks"),
    [
        ({"answer": "Bern", "is_impossible": True}, Gold.UNANSWERABLE, [], 0),
        ({"answer_text": "Bern", "answer_start": 14}, Gold.ANSWERABLE, [("Bern", 14)], 0),
        ({"answer": "It", "label": [BERN]}, Gold.ANSWERABLE, [("Bern", 14)], 1),
        ({"answer_comment": "hard", "label": [BERN]}, Gold.ANSWERABLE, [("Bern", 14)], 0),
        ({"final_answer": "Bern"}, Gold.UNLABELLED, [], 1),
        ({"answers": [{"text": "Bern", "answer_start": 14}]}, Gold.UNLABELLED, [], 1),
    ],
)
@pytest.mark.parametrize("save", [json.dumps, table])
def test_labels_beside_label_studios_columns_stand_or_are_counted(save, labels, gold, expected, remarks, tmp_path):
    path = saved(tmp_path, save([ANNOTATED | labels]))
    assert (*read(path)[0][4:], notes(path)["remarks"]) == (gold, expected, remarks)


def test_spans_beside_a_rows_own_labels_need_a_choice():
    rows = [ANNOTATED | {"answer": "It", "answer_start": 0, "label": [BERN]}]
    with pytest.raises(DataError, match="spans in 'label' and labels of its own"):
        read(rows)
    chosen = [read(rows, columns={"answer_text": name})[0].answers for name in ("answer", "label")]
    assert chosen == [[("It", 0)], [("Bern", 14)]]


@pytest.mark.parametrize("save", [json.dumps, table])
def test_label_studio_without_a_lead_time(save, tmp_path):
    row = {"text": TEXT, "question": "Where?", "annotation_id": 1, "annotator": 1, "label": [BERN]}
    assert read(saved(tmp_path, save([row])))[0].answers == [("Bern", 14)]


def test_two_annotator_columns_are_no_ambiguity(tmp_path):
    row = {"context": TEXT, "question": "Where?", "answer": "Bern", "Annotator": "a", "Annotator #": 1}
    assert read(saved(tmp_path, table([row])))[0].answers == [("Bern", -1)]


@pytest.mark.parametrize("empty", [[], {"text": [], "answer_start": []}])
def test_an_answer_beside_an_empty_list_stands_if_the_context_has_it(empty):
    rows = [{"context": TEXT, "question": "Where?", "answers": empty, "answer": text} for text in ("Bern", "No Answer")]
    assert [row[4:] for row in read(rows)] == [(Gold.ANSWERABLE, [("Bern", -1)]), (Gold.UNANSWERABLE, [])]
    assert notes(rows)["beside_empty"] == notes(rows)["beside_empty_ignored"] == 1
