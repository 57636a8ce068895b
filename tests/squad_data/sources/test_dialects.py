"""Real exports give the right label, a count, or a refusal that names the cause."""

import json

import numpy as np
import pytest

from bridge import DataError
from squad_data.alignment import Reason, align
from squad_data.examples import Gold
from squad_data.settings import ReadOptions
from squad_data.sources import open_source
from tests.squad_data.sources.samples import frame, notes, read, saved, table

CONTEXT = "Ada met Bo in Bern. Later Bo left Bern."
ANGLE = "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"
SAVES = [json.dumps, table]


def row(context=CONTEXT, **fields):
    return {"id": "1", "context": context, "question": "Which?", **fields}


def spans(*pairs):
    return [{"text": text, "answer_start": start} for text, start in pairs]


def shard(source, **options):
    (examples,) = open_source(source, ReadOptions(**options)).shards()
    return examples


def task(text, *values, key="text"):
    results = [{"from_name": "answer", "value": value} for value in values]
    return {"id": 1, "data": {key: text, "question": "Which?"}, "annotations": [{"result": results}]}


def short_form(text, *values, key="text"):
    return {"id": 1, key: text, "question": "Which?", "annotation_id": 1, "annotator": 1, "label": list(values)}


LABEL_STUDIO_EXPORTS = [
    lambda *given, **key: json.dumps([task(*given, **key)]),
    lambda *given, **key: json.dumps([short_form(*given, **key)]),
    lambda *given, **key: table([short_form(*given, **key)]),
]


@pytest.mark.parametrize("start", [0, 120, 300, 305, 330, 580, 900])
def test_haystack_snippets(start, tmp_path):
    document = "Bern " * 300
    snippet = document[max(0, start - 300) : start + 304]
    path = saved(tmp_path, table([row(snippet, text="Bern", answer_start=start, answer_category="")]))
    assert read(path)[0].answers == [("Bern", min(start, 300))]
    assert notes(path)["snippet"] == (start > 300)
    whole = [row(document, text="Bern", answer_start=start, answer_category="")]
    assert (read(whole)[0].answers, notes(whole)) == ([("Bern", start)], {})


@pytest.mark.parametrize(
    ("given", "start", "text"),
    [(f"{ANGLE}=", 2, "<="), ("=", 2, "<="), ("x = 4", 0, "x <= 4"), (f"{ANGLE}a", 11, f"{ANGLE}a"), ("=", 3, "=")],
)
@pytest.mark.parametrize("margin", [0, 1000])
def test_haystack_less_than_signs(given, start, text, margin):
    context = "x <= 4 and " + ANGLE + "a"
    answer = {"text": given, "answer_start": start + margin, "answer_id": 1}
    # Far into a document, a table's snippet has the answer at 300.
    lead = min(margin, 300 - start)
    for record, at in (
        (row("." * margin + context, answers=[answer]), start + margin),
        (row("." * lead + context, **answer), start + lead),
    ):
        assert read([record])[0].answers == [(text, at)]
        assert notes([record])["less_than"] == (text != given)


def test_haystacks_angle_quote_after_conversion_to_plain_squad():
    given = {"text": [f"{ANGLE}=", f"{ANGLE}a"], "answer_start": [2, 11]}
    records = [row(f"x <= 4 and {ANGLE}a", answers=given)]
    assert (read(records)[0].answers, notes(records)["less_than"]) == ([("<=", 2), (f"{ANGLE}a", 11)], 1)


def test_haystack_feedback():
    label = {"question": "Where?", "answer": "Bern", "is_correct_answer": True, "offset_start_in_doc": 34}
    assert read([{"context": CONTEXT, "qas": label}])[0].answers == [("Bern", 34)]


@pytest.mark.parametrize("category", ["YES", "NO"])
@pytest.mark.parametrize(
    ("text", "start", "gold", "note"),
    [("Bo left", 26, Gold.ANSWERABLE, "yes_no_passage"), ("", None, Gold.UNLABELLED, "yes_no_unmarked")],
)
def test_haystack_yes_and_no_are_counted_and_never_unanswerable(category, text, start, gold, note):
    answer = {"text": text, "answer_start": start, "answer_category": category}
    for record in (row(**answer), row(answers=[answer], is_impossible=False)):
        records = [record, row(answer="Ada")]
        assert (read(records)[0].gold, notes(records)[note]) == (gold, 1)


@pytest.mark.parametrize("export", LABEL_STUDIO_EXPORTS)
@pytest.mark.parametrize(
    ("context", "start", "end", "expected"),
    [
        ("😀😀 in Bern now", 8, 12, ("Bern", 6)),
        ("😀😀 in Bern now", 6, 10, ("Bern", 6)),
        ("😀 Bern", 3, 7, ("Bern", 2)),
        ("😀他在北京工作", 4, 6, ("北京", 3)),
        ("in Bern 😀", 3, 7, ("Bern", 3)),
        ("upload/download is slow", 19, 23, ("slow", 19)),
        ("https://example.org is slow", 23, 27, ("slow", 23)),
    ],
)
def test_label_studio_spans_with_no_text(export, context, start, end, expected, tmp_path):
    path = saved(tmp_path, export(context, {"start": start, "end": end, "labels": ["Answer"]}))
    assert (read(path)[0].answers, shard(path).textless) == ([expected], [0])


def test_answers_with_no_text_are_told_from_the_others():
    mixed = [{"text": "none"}, {"text": "Ada", "start": 0}, {"start": 8, "end": 10}]
    examples = shard([row(answer="Bo"), row(), row(answers=mixed)], no_answer_text="none")
    assert (examples.answer_texts, examples.textless) == (["Bo", "Ada", "Bo"], [2])
    assert align(examples).reasons[1:].tolist() == [Reason.EXACT, Reason.UNCHECKED]


@pytest.mark.parametrize("export", LABEL_STUDIO_EXPORTS)
@pytest.mark.parametrize("text", [{}, {"text": "Bern"}])
@pytest.mark.parametrize(
    "address",
    ["/data/upload/3/a1-notes.txt", "/data/local-files/?d=my notes", "s3://bucket/a", "https://example.org/1"],
)
def test_label_studio_without_the_document(export, text, address, tmp_path):
    with pytest.raises(DataError, match="the document is not in the export"):
        read(saved(tmp_path, export(address, {"start": 2, "end": 6, "labels": ["Answer"], **text})))


@pytest.mark.parametrize("export", LABEL_STUDIO_EXPORTS)
@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [("Bo", 9, ("Bo", 28)), ("& Bo", 7, ("&amp; <b>Bo", 19)), ("Bo", 8, ("Bo", -1)), ("Bo", None, ("Bo", -1))],
)
def test_label_studio_hypertext(export, text, start, expected, tmp_path):
    page = "<h1>Bo</h1><p>Ada,\n&amp; <b>Bo</b></p>"
    value = {"start": "/p[1]/text()[1]", "end": "/p[1]", "startOffset": 0, "text": text, "hypertextlabels": ["A"]}
    offsets = {} if start is None else {"globalOffsets": {"start": start, "end": start + len(text)}}
    path = saved(tmp_path, export(page, value | offsets, key="html"))
    assert (read(path)[0].answers, notes(path)) == ([expected], {"in_html": 1})
    with pytest.raises(DataError, match="HyperText span has no text"):
        read(saved(tmp_path, export(page, value | {"text": None})))


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"answer": "Bern", "start": "(34, 38)"}, [("Bern", 34)]),
        ({"answer": "Bern", "start": [34, 38]}, [("Bern", 34)]),
        ({"answer": ["Bern", "Bo"], "start": "[(34, 38), (26, 28)]"}, [("Bern", 34), ("Bo", 26)]),
        ({"answer": ["Bo", "Bern"], "start": [26, 34]}, [("Bo", 26), ("Bern", 34)]),
        ({"answers": [{"text": "Bern", "offset": [34, 38]}]}, [("Bern", 34)]),
        ({"answers": {"text": ["Bern"], "answer_start": [[34, 38]]}}, [("Bern", 34)]),
        ({"answer": "", "start": "(0, 0)"}, []),
    ],
)
def test_start_and_end_pairs(save, fields, expected, tmp_path):
    assert read(saved(tmp_path, save([row(**fields)])))[0].answers == expected


def test_mrqa_as_tfds_has_it():
    import tensorflow as tf
    import tensorflow_datasets as tfds
    from tensorflow_datasets.text.mrqa.mrqa import MRQA

    def detected(text, *starts):
        places = [{"start": start, "end": start + len(text) - 1} for start in starts]
        return {"text": text, "char_spans": places, "token_spans": places}

    tokens = [{"tokens": "Ada", "offsets": 0}]
    example = {"subset": "Own", "context": CONTEXT, "qid": "q", "question": "Which?", "answers": ["Bern", "Ada"]}
    example |= {"context_tokens": tokens, "question_tokens": tokens}
    example["detected_answers"] = [detected("Bern", 34, 14), detected("Ada", 0)]
    features = MRQA.DEFAULT_FEATURES
    dataset = tf.data.Dataset.from_tensors(features.serialize_example(example)).map(features.deserialize_example)
    for source in (dataset, list(tfds.as_numpy(dataset))):
        assert read(source) == [("q", "", CONTEXT, "Which?", Gold.ANSWERABLE, [("Bern", 34), ("Ada", 0)])]


def test_mrqa_spans_as_one_object_of_arrays():
    places = {"start": np.array([[34], [0]]), "end": np.array([[37], [2]])}
    detected = {"text": np.array([b"Bern", b"Ada"], object), "char_spans": places}
    assert read([row(detected_answers=detected)])[0].answers == [("Bern", 34), ("Ada", 0)]


@pytest.mark.parametrize("columns", [{}, {"answers": "answer"}, {"answers": "answer", "answer_text": "spans"}])
def test_drop(columns):
    empty = {"number": "", "date": {"day": "", "year": ""}, "spans": []}
    changes = [{"spans": ["Ada", "Bo"]}, {"number": "0"}, {"date": {"year": "1990"}}, {}]
    records = [row(answer=empty | change) for change in changes]
    rows = read(records, columns=columns)
    assert [one.gold for one in rows] == [Gold.ANSWERABLE, *[Gold.UNLABELLED] * 3]
    assert (notes(records)["not_a_span"], notes(records)["separate"]) == (2, 1)


def test_an_empty_list_inside_any_other_object_is_counted():
    assert notes([row(answers={"text": [], "count": 3}), row(answer="Bo")]) == {"taken_as_unanswerable": 1}


@pytest.mark.parametrize("columns", [{}, {"context": "document_text"}])
@pytest.mark.parametrize("annotations", [[{"short_answers": [], "yes_no_answer": "NONE"}], {"long_answer": []}])
def test_natural_questions_is_refused_by_name(columns, annotations):
    record = {"document_text": CONTEXT, "question_text": "which", "annotations": annotations}
    with pytest.raises(DataError, match="format of Natural Questions"):
        read([record], columns=columns)
    assert read([record | row(answer="Bo")])[0].answers == [("Bo", -1)]


@pytest.mark.parametrize("field", ["context", "question"])
@pytest.mark.parametrize("cell", [list, repr, json.dumps, lambda tokens: str(np.array(tokens))])
def test_lists_of_tokens_are_refused(field, cell):
    record = row(answers={"text": [], "answer_start": []}) | {field: cell(["It", "is", "."])}
    with pytest.raises(DataError, match=f"the {field} is a list of tokens"):
        read([record])


def test_a_printed_list_of_passages_is_counted_and_other_brackets_are_text():
    assert notes([row("['It is here.', 'It is not.']"), row('["Ada"] met Bo')]) == {"printed_list": 1}


@pytest.mark.parametrize("marker", ["CANNOTANSWER", "ANSWERNOTFOUND"])
def test_markers(marker):
    none, real = (marker, len(CONTEXT) + 1), ("Ada", 0)
    given = [[none], [real], [real, none], [none, real, real]]
    qas = [{"id": "1", "question": "Which?", "answers": spans(*pairs)} for pairs in given]
    source = [{"context": f"{CONTEXT} {marker}", "qas": qas}]
    assert notes(source)[f"maybe_marker:{marker}"] == 3
    assert [one[4:] for one in read(source, no_answer_text=marker)] == [(2, []), (1, [real]), (2, []), (1, [real] * 2)]
    assert notes(source, no_answer_text=marker) == {"marked": 2, "outvoted": 1}


@pytest.mark.parametrize(
    ("word", "note"),
    [("None", "maybe_marker:None"), ("-", "maybe_marker:-"), ("No", "yes_or_no")],
)
def test_a_word_that_may_be_no_span_gets_a_notice_unless_an_offset_points_at_it(word, note):
    context = "It is well-known that no cause was found, none at all."
    pointed_at = row(context, answer=word, answer_start=context.rindex(word.lower()))
    assert notes([row(answer=word), row(context, answer=word), pointed_at]) == {note: 2}


def test_the_notice_names_the_flag(cli, tmp_path):
    path = saved(tmp_path, [row(f"{CONTEXT} CANNOTANSWER", answer="CANNOTANSWER")])
    assert "pass --no-answer-text CANNOTANSWER" in cli("prepare", path).out
    assert cli("prepare", path, "--no-answer-text", "CANNOTANSWER", "--json").json["unanswerable"] == 1


@pytest.mark.parametrize("save", [*SAVES, lambda records: frame(records).to_parquet()])
@pytest.mark.parametrize(
    "blank", [{"answer": ""}, {"answer": " "}, {"answers": None}, {"answers": []}, {"answer": "", "start": 0}]
)
@pytest.mark.parametrize(
    ("choice", "gold", "note"),
    [
        ("unlabelled", Gold.UNLABELLED, "blank_unlabelled"),
        ("unanswerable", Gold.UNANSWERABLE, "blank_unanswerable"),
    ],
)
def test_blank_answers_mean_what_the_user_says(save, blank, choice, gold, note, tmp_path):
    path = saved(tmp_path, save([row(**blank)]))
    assert (read(path, blank_answer=choice)[0].gold, notes(path, blank_answer=choice)) == (gold, {note: 1})


def test_what_a_file_says_outright_is_not_a_blank_answer():
    said = [row(answer="", is_impossible=True), row(answers={"text": [], "answer_start": []}), row(answer="Bo")]
    assert [one.gold for one in read(said, blank_answer="unlabelled")] == [2, 2, 1]
    said = [row(), row(answer="", is_impossible=False), row(answer="", start=8)]
    assert [one.gold for one in read(said, blank_answer="unanswerable")] == [0, 1, 1]


@pytest.mark.parametrize(
    ("pairs", "count"),
    [
        ([("Ada", 0), ("Bo", 8), ("Bern", 14)], 1),
        ([("Bern", -1), ("Ada", -1)], 1),
        ([("Bern", 14), ("in Bern", 11)], 0),
        ([("Bern", 14), ("Bern.", 34)], 0),
        ([("Bern", 14), ("Ada", -1)], 0),
        ([("Bern", -1), ("Berne", -1)], 0),
    ],
)
def test_separate_answers_are_counted(pairs, count):
    records = [row(answer="Ada"), row(), row(answers=spans(*pairs))]
    assert (read(records)[2].answers, notes(records)["separate"]) == (pairs, count)


@pytest.mark.parametrize("save", SAVES)
def test_line_numbers_get_a_notice_and_numbers_that_fit_do_not(save, tmp_path):
    def counted(*answers):
        path = saved(
            tmp_path, save([row("At Mill Road 2.\nOpen from 9.\nShut at 17.", answers=one) for one in answers])
        )
        return notes(path)["maybe_positions"]

    assert counted([2, 3], [1], [2]) == 3
    assert counted([2], [9, 17], [3]) == counted([3], ["Mill Road"], ["Open"]) == 0


def test_the_ids_and_questions_of_cmrc_and_drop():
    cmrc = {"context_id": "c", "context_text": CONTEXT, "qas": [{"query_id": "c_0", "query_text": "Who?"}]}
    assert read([cmrc])[0][:4] == ("c_0", "", CONTEXT, "Who?")
    drop = {"passage": CONTEXT, "qa_pairs": [{"question": "Who?", "query_id": "f37e"}]}
    assert read([drop], columns={"qas": "qa_pairs"})[0].id == "f37e"
    assert read([row(query_id="other")])[0].id == "1"


DROP_COLUMNS = {"qas": "qa_pairs", "answers": "answer", "answer_text": "spans"}
NESTED_COLUMNS = {"context": "text", "question": "meta.question", "answers": "spans"}


@pytest.mark.parametrize(
    ("name", "options", "expected", "note"),
    [
        ("haystack_snippet.csv", {}, [("Leeds", 300)], "snippet"),
        ("haystack_angle.json", {}, [("<=", 8), ("List<Name>", 50)], "less_than"),
        ("haystack_feedback.json", {}, [("Leeds", 35)], None),
        ("ls_notext_url.json", {}, "the document is not in the export", None),
        ("ls_hypertext.json", {}, [("1974", 40)], "in_html"),
        ("cannotanswer.json", {}, [("Ghent", 19), ("CANNOTANSWER", 26)], "maybe_marker:CANNOTANSWER"),
        ("cannotanswer.json", {"no_answer_text": "CANNOTANSWER"}, [("Ghent", 19), Gold.UNANSWERABLE], "marked"),
        ("multispan.json", {}, [("Ines", 25)], "separate"),
        ("drop_number.json", {"columns": DROP_COLUMNS}, [("Mora", 30), Gold.UNLABELLED], "not_a_span"),
        ("token_lists.csv", {}, "list of tokens", None),
        ("span_pair.csv", {"columns": {"answer_start": "indices"}}, [("Ghent", 9)], None),
        ("nested_question.json", {"columns": NESTED_COLUMNS}, [("Ghent", 9)], None),
    ],
)
def test_the_shared_cases(name, options, expected, note, shared):
    path = shared / "cases" / name
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            read(path)
        return
    examples, rows = shard(path, **options), read(path, **options)
    alignment = align(examples)
    trained = [
        (one.context[alignment.starts[at] : alignment.ends[at]], alignment.starts[at]) if at >= 0 else one.gold
        for one, at in zip(rows, alignment.chosen, strict=True)
    ]
    assert trained == expected
    assert note is None or examples.notes[note]
