"""What a person rejected, discarded or marked as something else is never gold, and never means "no answer"."""

import json
from itertools import count, product

import pytest

from bridge import DataError
from squad_data.examples import Gold
from squad_data.features.cache import prepare
from squad_data.settings import FeatureSettings
from squad_data.sources import open_source, sharding
from tests.squad_data.checkpoints.support import letters
from tests.squad_data.sources.samples import frame, lines, notes, read, saved, table
from tests.squad_data.sources.test_tools import short_rows, short_table
from tests.squad_data.sources.test_workbooks import archive

TEXT = "The mill in Tilden opened in 1874. Mara Voss bought it in 1902."
ASKED = {"text": TEXT, "question": "When did the mill open?"}
YEAR, BUYER, SENTENCE = ("1874", 29), ("Mara Voss", 35), (TEXT[:34], 0)
NONE, UNLABELLED = Gold.UNANSWERABLE, Gold.UNLABELLED
TASKS = count()


def gold(source, **options):
    return [row.answers or row.gold for row in read(source, **options)]


def parquet(records):
    return frame(records).to_parquet()


def span(answer, label="Answer"):
    text, start = answer
    return {"start": start, "end": start + len(text), "label": label}


def result(answer, label="Answer", control="label", target="text"):
    place = span(answer)
    value = {"start": place["start"], "end": place["end"], "text": answer[0], "labels": [label]}
    return {"from_name": control, "to_name": target, "type": "labels", "value": value}


def choice(text, control="kind"):
    return {"from_name": control, "to_name": "text", "type": "choices", "value": {"choices": [text]}}


def tasks(*results, **data):
    return [{"id": at, "data": ASKED | data, "annotations": [{"result": one}]} for at, one in enumerate(results)]


def prodigy(spans, verdict="accept", **more):
    return ASKED | {"spans": spans, "answer": verdict, "_input_hash": 1, "_task_hash": next(TASKS)} | more


def doccano(spans):
    return {"id": next(TASKS), **ASKED, "label": [list(one.values()) for one in spans]}


def doccano_with_relations(spans):
    entities = [{"label": one["label"], "start_offset": one["start"], "end_offset": one["end"]} for one in spans]
    return {"id": next(TASKS), **ASKED, "entities": entities, "relations": []}


def argilla(*responses, name="marks"):
    values, statuses = zip(*responses, strict=True) if responses else (None, None)
    users = [f"user {at}" for at in range(len(responses))] or None
    parts = {"": values, ".status": statuses, ".users": users}
    own = {f"{name}.responses{part}": value and list(value) for part, value in parts.items()}
    return {"id": "a", "status": "completed", "context": TEXT, "question": "When?", **own}


def nested_argilla(spans, status="completed"):
    responses = {"marks": [{"value": spans, "user_id": "u"}]}
    return {"id": "a", "fields": ASKED, "suggestions": {}, "responses": responses, "status": status}


def first_argilla(spans, status="submitted"):
    value = {key: [one[key] for one in spans] for key in ("start", "end", "label")}
    responses = [{"user_id": "u", "value": value, "status": status}]
    return ASKED | {"marks": responses, "marks-suggestion": None, "marks-suggestion-metadata": {"agent": None}}


def label_studio(spans):
    return tasks([result((TEXT[one["start"] : one["end"]], one["start"]), one["label"]) for one in spans])[0]


TOOLS = [label_studio, prodigy, doccano, doccano_with_relations, nested_argilla, first_argilla]
TOOLS.append(lambda spans: argilla((spans, "submitted")))
LABEL_STUDIO_SAVES = [json.dumps, lambda given: json.dumps(list(short_rows(given))), short_table]


@pytest.mark.parametrize(
    ("tool", "save"), [*product(TOOLS, [lines, json.dumps]), *product([prodigy, first_argilla, TOOLS[-1]], [parquet])]
)
def test_only_spans_labelled_as_answers_are_answers(tool, save, tmp_path):
    marked = [[span(BUYER, "Person")], [span(SENTENCE, "Evidence"), span(YEAR)], [], [span(YEAR, "Wrong answer")]]
    path = saved(tmp_path, save([tool(spans) for spans in marked]))
    assert gold(path) == [UNLABELLED, [YEAR], NONE, UNLABELLED]
    assert notes(path)["remarks"] == 3
    assert gold(path, columns={"answer_text": "Person"})[:2] == [[BUYER], UNLABELLED]


@pytest.mark.parametrize("tool", TOOLS)
def test_labels_that_do_not_say_which_is_the_answer(tool):
    one, two = tool([span(YEAR, "Jahr")]), tool([span(BUYER, "Name")])
    assert (gold([one]), notes([one])["unsettled:Jahr"]) == ([[YEAR]], 0)
    assert (gold([one, two]), notes([one, two])["unsettled:Jahr"]) == ([[YEAR], [BUYER]], 1)
    assert gold([one, two], columns={"answer_text": "Jahr"}) == [[YEAR], UNLABELLED]


def test_the_labels_of_the_whole_file_decide_even_where_it_is_large(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", 500)
    path = saved(tmp_path, lines([prodigy([span(YEAR)])] + [prodigy([span(BUYER, "Person")]) for _ in range(2000)]))
    assert gold(path) == [[YEAR]] + [UNLABELLED] * 2000


@pytest.mark.parametrize("save", LABEL_STUDIO_SAVES)
def test_label_studio_with_two_questions(save, tmp_path):
    first, second = result(YEAR, control="answer"), result(BUYER, control="answer2")
    path = saved(tmp_path, save(tasks([second, first], [second], [first], question2="Who bought it?")))
    assert gold(path) == [[YEAR], UNLABELLED, [YEAR]]
    assert {code.lower(): count for code, count in notes(path).items()}["other_question:question2"] == 3
    for named in {}, {"answer_text": "answer2"}:
        assert gold(path, columns={"question": "question2"} | named) == [[BUYER], [BUYER], UNLABELLED]


def test_a_label_may_name_the_question_and_a_translation_shares_its_answers():
    assert gold(tasks([result(BUYER, "Answer 2"), result(YEAR)], question2="Who?")) == [[YEAR]]
    assert gold(tasks([result(YEAR)], question_de="Wann?"), columns={"question": "question_de"}) == [[YEAR]]


@pytest.mark.parametrize("save", LABEL_STUDIO_SAVES)
def test_a_span_in_the_question_is_no_answer(save, tmp_path):
    focus = result(("mill", 13), target="question")
    assert gold(saved(tmp_path, save(tasks([focus, result(YEAR)], [focus])))) == [[YEAR], UNLABELLED]


def test_a_span_in_another_field_is_no_answer_even_if_the_context_has_it_there():
    assert gold(tasks([result(("The mill", 0), target="title"), result(YEAR)], title="The mill")) == [[YEAR]]


@pytest.mark.parametrize(
    ("verdict", "stands"),
    [
        ({"reviews": [{"id": 1, "accepted": False}]}, False),
        ({"last_action": "rejected"}, False),
        ({"reviews": [{"id": 10, "accepted": True}, {"id": 9, "accepted": False}]}, True),
        ({"reviews": [{"accepted": False}], "last_action": "fixed_and_accepted"}, True),
    ],
)
def test_label_studio_reviews(verdict, stands):
    given = tasks([result(BUYER)], [], [result(BUYER)])
    for task in given:
        task["annotations"][0] |= verdict
    given[2]["annotations"].append({"result": [result(YEAR)], "ground_truth": True})
    assert gold(given) == ([[BUYER], NONE, [YEAR, BUYER]] if stands else [UNLABELLED, UNLABELLED, [YEAR]])
    assert notes(given)["turned_down"] == (0 if stands else 3)


def test_a_choice_means_no_answer_only_if_it_says_so():
    said = [[choice("No answer")], [choice("No", "answerable")], [choice("Unanswerable"), result(BUYER)]]
    given = tasks([choice("Yes")], [choice("Keine")], [choice("Yes"), result(YEAR)], *said)
    assert gold(given) == [UNLABELLED, UNLABELLED, [YEAR], NONE, NONE, NONE]
    assert (notes(given)["only_choice:Yes"], notes(given)["contradicted"]) == (1, 1)
    assert gold(given, no_answer_text="keine")[1] == NONE
    row = ASKED | {"id": 1, "annotation_id": 1, "annotator": 1}
    assert gold([row | {"kind": "Yes"}, row | {"id": 2, "label": [result(YEAR)["value"]]}]) == [UNLABELLED, [YEAR]]


@pytest.mark.parametrize("columns", [{}, {"context": "text"}, {"context": "text", "answers": "spans"}])
def test_prodigys_verdicts(columns):
    given = [prodigy([span(YEAR)]), prodigy([span(BUYER)], "reject"), prodigy([], "ignore")]
    given.append(prodigy([span(BUYER) | {"answer": "reject"}]))
    assert gold(given, columns=columns) == [[YEAR], UNLABELLED, UNLABELLED, UNLABELLED]
    assert notes(given, columns=columns)["turned_down"] == 2


def test_prodigy_as_a_check_of_imported_or_typed_answers():
    for field, columns in ("answer_text", {}), ("user_input", {"answer_text": "user_input"}):
        given = [ASKED | {field: "1874", "answer": verdict, "_task_hash": verdict} for verdict in ("accept", "reject")]
        assert gold(given, columns=columns) == [[("1874", -1)], UNLABELLED]


@pytest.mark.parametrize("save", [lines, table, parquet])
@pytest.mark.parametrize("columns", [{}, {"answers": "answer.responses"}, {"answer_text": "answer.responses"}])
def test_argillas_statuses(save, columns, tmp_path):
    responses = [[("1902", "discarded"), ("1874", "submitted")], [("1902", "draft")], [("", "discarded")], []]
    path = saved(tmp_path, save([argilla(*one, name="answer") | {"answer.suggestion": "Tilden"} for one in responses]))
    assert gold(path, columns=columns) == [[("1874", -1)], UNLABELLED, UNLABELLED, UNLABELLED]
    assert notes(path, columns=columns)["turned_down"] == 3


def test_argillas_other_forms_and_imported_answers():
    assert gold([nested_argilla([span(YEAR)], "pending"), first_argilla([span(YEAR)], "discarded")]) == [UNLABELLED] * 2
    rated = [argilla((5, status), name="rating") | {"answer": "1874"} for status in ("submitted", "discarded")]
    assert gold(rated) == [[("1874", -1)], UNLABELLED]


@pytest.mark.parametrize(("second", "expected"), [(YEAR, [YEAR, YEAR]), (BUYER, UNLABELLED)])
def test_argillas_json_does_not_say_which_response_was_discarded(second, expected):
    record = nested_argilla([span(YEAR)])
    record["responses"]["marks"].append({"value": [span(second)], "user_id": "v"})
    assert (gold([record]), notes([record])["no_status"]) == ([expected], second == BUYER)


@pytest.mark.parametrize(
    ("control", "label"), [("answer", "Evidence"), ("answer", "Wrong answer"), ("evidence", "Answer")]
)
def test_what_is_named_as_something_else_is_no_answer_under_any_other_name(control, label):
    given = tasks([result(BUYER, label, control)])
    name = control if label == "Answer" else label
    assert (gold(given), notes(given)[f"only_other:{name}"]) == ([UNLABELLED], 1)
    assert gold(given, columns={"answer_text": name}) == [[BUYER]]
    assert gold(tasks([result(YEAR, "Question 1", "answer")])) == [[YEAR]]


def test_a_rating_or_a_category_does_not_make_a_question_unanswerable():
    rated = [[{"from_name": "kind", "value": value}] for value in ({"rating": 1}, {"taxonomy": [["Bad", "Vague"]]})]
    given = tasks([result(YEAR)], *rated)
    assert (gold(given), notes(given)["only_choice:Vague"]) == ([[YEAR], UNLABELLED, UNLABELLED], 1)
    sorted_out = [doccano_with_relations([]) | {"cats": [name]} for name in ("Vague", "No answer")]
    assert gold([doccano_with_relations([span(YEAR)]), *sorted_out]) == [[YEAR], UNLABELLED, NONE]


def test_a_verdict_on_an_answer_is_not_the_answer():
    def judged(name, verdict):
        return argilla((verdict, "submitted"), name=name) | {"answer": "1874"}

    upheld = [judged("is_correct_answer", "yes"), judged("rate_answer", 4), judged("has_answer", "yes")]
    assert gold([*upheld, judged("is_hard", "no")]) == [[("1874", -1)]] * 4
    refuted = [judged("is_correct_answer", "no"), judged("verdict", "Incorrect")]
    assert (gold(refuted), notes(refuted)["rejected"]) == ([UNLABELLED] * 2, 2)
    assert gold([judged("has_answer", "no"), argilla((4, "submitted"), name="model_answer")]) == [NONE, UNLABELLED]


def test_argillas_suggestions_are_read_if_the_user_names_them():
    record = argilla(name="answer") | {"answer.suggestion": "1874"}
    assert gold([record], columns={"answer_text": "answer.suggestion"}) == [[("1874", -1)]]


def test_prodigys_offsets_count_in_the_text_that_was_shown():
    record = prodigy([span(("1874", 35))], text=f"When? {TEXT}", context=TEXT)
    assert gold([record]) == [[("1874", 35)]]


def test_named_entities_do_not_fill_a_blank_answer():
    given = [doccano_with_relations([span(BUYER, "PER")]) | {"answers": answers} for answers in ([], ["1874"])]
    assert (gold(given), notes(given)["only_other:PER"]) == ([UNLABELLED, [("1874", -1)]], 1)


def test_ordinary_data_is_not_taken_for_a_tools():
    plain = {"id": 1, "context": TEXT, "question": "When?"}
    entities = [[35, 44, "PER"]]
    assert gold([plain | {"answer": "accept", "spans": [span(BUYER)]}]) == [[("accept", -1)]]
    assert gold([plain | {"answer": "1874", "_task_hash": 1, "text": "a", "label": 1}]) == [[("1874", -1)]]
    assert gold([{"id": 1, **ASKED, "entities": entities}], columns={"context": "text"}) == [UNLABELLED]
    tagged = {"id": 1, **ASKED, "answer": "1874", "entities": entities}
    assert gold([tagged], columns={"context": "text"}) == [[("1874", -1)]]
    for record in tagged, {"id": 1, **ASKED, "label": ["sport"]}:
        with pytest.raises(DataError, match="no context among"):
            read([record])


@pytest.mark.parametrize(
    ("name", "expected", "note"),
    [
        ("ls_two_questions.json", [[YEAR], UNLABELLED], "other_question:question2"),
        ("ls_label_names.json", [[YEAR], [BUYER]], "remarks"),
        ("ls_rejected.json", [[("Ghent", 15)]], "turned_down"),
        ("prodigy_reject.jsonl", [[YEAR], UNLABELLED, UNLABELLED], "turned_down"),
        ("doccano_label.jsonl", [[YEAR], [BUYER]], None),
        ("doccano_entities.jsonl", [[YEAR]], None),
        ("argilla_spans.jsonl", [[YEAR]], None),
        ("line_numbers.jsonl", [[("2", -1), ("3", -1)]], "maybe_positions"),
    ],
)
def test_the_shared_cases(name, expected, note, shared):
    assert gold(shared / "cases" / name) == expected
    assert note is None or notes(shared / "cases" / name)[note]


@pytest.mark.parametrize("truth", [[], [choice("No answer")]])
def test_a_ground_truth_of_no_answer_stands_against_other_annotators(truth):
    given = tasks([result(YEAR)], [result(BUYER)], [result(BUYER)])
    given[1]["annotations"].append({"result": truth, "ground_truth": True})
    given[2]["annotations"].append({"result": truth})
    assert (gold(given), notes(given)["overruled"]) == ([[YEAR], NONE, [BUYER]], 1)


@pytest.mark.parametrize("shard_characters", [100, 2_000_000])
@pytest.mark.parametrize("text", ["text", "data"])
def test_doccanos_file_for_each_member_gives_each_document_once(tmp_path, monkeypatch, text, shard_characters):
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", shard_characters)
    marked = {"admin": [[], [], []], "ann": [[YEAR], [], []], "bob": [[SENTENCE], [BUYER], []]}
    files = {
        f"{member}.jsonl": lines(
            {"id": at, text: TEXT, "question": "When?", "label": [list(span(one).values()) for one in answers]}
            for at, answers in enumerate(own)
        )
        for member, own in marked.items()
    }
    path = saved(tmp_path, archive(files))
    for source in path, [saved(tmp_path, content, name) for name, content in files.items()]:
        assert gold(source) == [[YEAR, SENTENCE], [BUYER], NONE]
    assert gold(path, columns={"context": text})[:2] == [[YEAR, SENTENCE], [BUYER]]
    assert notes(path) == {"same_task": 6, "taken_as_unanswerable": 1}


def test_annotators_files_are_joined_by_their_tasks_in_any_order(tmp_path):
    files = [{1: [YEAR], 2: []}, {9: []}, {4: [BUYER], 3: []}, {3: [SENTENCE], 2: [BUYER]}]
    paths = [
        saved(tmp_path, lines(doccano(list(map(span, own))) | {"id": at} for at, own in file.items()), f"{n}.jsonl")
        for n, file in enumerate(files)
    ]
    assert gold(paths) == [[YEAR], [BUYER], [BUYER], [SENTENCE], UNLABELLED]


@pytest.mark.filterwarnings("ignore::bridge.DataWarning")
def test_the_questions_of_joined_files_are_not_put_down_to_the_first_alone(tmp_path):
    paths = [
        saved(tmp_path, lines(doccano([span(YEAR)]) | {"id": at} for at in ids), f"{name}.jsonl")
        for name, ids in {"train": [1, 2], "other": [7], "dev": [2, 3]}.items()
    ]
    expected = [(f"{paths[0]} and 1 more", 3), (str(paths[1]), 1)]
    for _built_and_then_cached in range(2):
        assert list(prepare(open_source(paths), letters(), FeatureSettings()).files) == expected


def test_one_shared_task_does_not_make_an_unmarked_file_unanswerable(tmp_path):
    paths = [
        saved(tmp_path, lines(doccano(spans) | {"id": at} for at in ids), f"{name}.jsonl")
        for name, ids, spans in [("train", [1, 2, 3], [span(YEAR)]), ("test", [3, 4, 5], [])]
    ]
    assert gold(paths) == [[YEAR]] * 3 + [UNLABELLED] * 3


def test_a_batch_that_nobody_has_marked_is_not_joined_to_another(tmp_path):
    paths = [saved(tmp_path, lines([doccano(spans)]), f"{at}.jsonl") for at, spans in enumerate([[span(YEAR)], []])]
    assert gold(paths) == [[YEAR], UNLABELLED]


def test_prodigys_sessions_give_each_task_once_and_a_shared_hash_joins_no_other_question():
    first = [prodigy([span(YEAR)], _task_hash=1), prodigy([span(YEAR)], "reject", _task_hash=1, question="Who?")]
    second = [prodigy([span(BUYER)], _task_hash=1, question="Who?"), prodigy([span(SENTENCE)], _task_hash=1)]
    assert gold(first + second) == [[YEAR, SENTENCE], [BUYER]]
    assert (notes(first + second)["same_task"], notes(first + second)["turned_down"]) == (2, 1)


def test_label_studios_rows_of_one_task_need_not_be_neighbours():
    row = ASKED | {"annotation_id": 1, "annotator": 1}
    marked = [(1, YEAR), (2, BUYER), (1, SENTENCE)]
    assert gold([row | {"id": at, "label": [result(one)["value"]]} for at, one in marked]) == [
        [YEAR, SENTENCE],
        [BUYER],
    ]
