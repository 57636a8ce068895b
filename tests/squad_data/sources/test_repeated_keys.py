"""A JSON object may give a key twice, and parsers then keep only the last value."""

import json

import pytest

from bridge.errors import DataError
from tests.squad_data.sources.samples import FORMS, ROWS, articles, flat, lines, notes, read, saved, table


def twice(text, key, value):
    before, found, after = text.rpartition(f'"{key}":')
    assert found
    return f'{before}"{key}": {value}, {found}{after}'


@pytest.mark.parametrize(
    ("form", "key", "value"),
    [
        *(("nested", key, "[]") for key in ("qas", "answers", "context", "text")),
        ("nested", "paragraphs", '{"context": "c", "qas": []}'),
        ("articles as lines", "paragraphs", "[]"),
        ("flat", "answer_start", "[1]"),
        ("lines", "question", '"Why?"'),
        ("dict of lists", "question", "[]"),
        ("pandas index", "question", '"Why?"'),
    ],
)
def test_a_field_with_two_values_is_refused(form, key, value, tmp_path):
    with pytest.raises(DataError, match=f"has the key '{key}' twice"):
        read(saved(tmp_path, twice(FORMS[form](), key, value)))


@pytest.mark.parametrize("quote", "'\"")
def test_in_a_cell(quote, tmp_path):
    cell = "{'text': ['a'], 'text': [], 'answer_start': []}".replace("'", quote)
    with pytest.raises(DataError, match="line 2: one object has the key 'text' twice"):
        read(saved(tmp_path, table([{"context": "a", "question": "?", "answers": cell}])))


def test_it_can_be_skipped_and_is_counted(tmp_path):
    path = saved(tmp_path, twice(lines(flat()), "answers", "[]"))
    assert (read(path, on_error="skip"), notes(path, on_error="skip")["skipped"]) == (ROWS[:-1], 1)


def test_what_loses_nothing_is_read(tmp_path):
    first, second = (json.dumps([article]) for article in articles())
    second = twice(second, "id", '"b", "note": 1, "note": 2')
    assert read(saved(tmp_path, f'{{"data": {first}, "data": {second}}}')) == ROWS


def test_an_answers_file_says_so(cli, tmp_path):
    given = saved(tmp_path, '{"b": "wrong", "b": "1990"}', "answers.json")
    outcome = cli("score", "--predictions", given, "--gold", saved(tmp_path, flat()[-1:]), "--json")
    assert "differing entries for 1 id, such as 'b'" in outcome.err and outcome.json["exact"] == 100
