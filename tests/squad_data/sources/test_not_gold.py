"""What annotation tools store beside the answers does not become one."""

from squad_data.examples import Gold
from squad_data.sources import open_source

CONTEXT = "It opened in Bern."


def test_a_haystack_label_marked_wrong_is_unlabelled():
    label = {"query": "Where?", "document": {"content": CONTEXT}, "answer": {"answer": "Bern"}}
    (examples,) = open_source([label | {"is_correct_answer": right} for right in (True, False)]).shards()
    assert examples.gold.tolist() == [Gold.ANSWERABLE, Gold.UNLABELLED]
    assert [count for phrase, count in examples.notes.items() if "wrong answer" in phrase] == [1]


def test_a_label_studio_comment_is_not_an_answer():
    typed = [
        {"from_name": box, "value": {"text": [text]}} for box, text in (("comment", "odd"), ("answer2", "in Bern"))
    ]
    annotation = {"result": [*typed, {"value": {"start": 13, "end": 17, "text": "Bern"}}]}
    (examples,) = open_source([{"data": {"text": CONTEXT, "question": "Where?"}, "annotations": [annotation]}]).shards()
    assert examples.answer_texts == ["Bern", "in Bern"]
    assert [count for phrase, count in examples.notes.items() if "remarks" in phrase] == [1]
