"""Whichever way a record is decoded, and wherever a file is cut, the questions, counts and errors are the same."""

import json
import pickle
import random

import pytest

from bridge.errors import DataError
from bridge.reading import arrow_files, json_cursor
from squad_data.settings import ReadOptions
from squad_data.sources import open_source, questions, sharding
from tests.squad_data.sources.samples import ROWS, arrow, flat, frame, gzipped, lines, nested, rows_of, saved, table

ODD = (None, "", 0, -7, True, False, 1.0, float("nan"), [], {}, "x", "['a', 'b']", "\ud800", 'é"\\', 1 << 70)


def outcome(source, **options):
    source = open_source(source, ReadOptions(**options))
    try:
        shards = list(source.shards())
    except DataError as error:
        return str(error)
    return rows_of(shards), source.note_counts, source.file_counts


def changed(value):
    """Give the value with one thing in it replaced or removed, in every way."""
    yield from ODD
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        for other in (*changed(value[key]), ...):
            copy = value.copy()
            copy[key] = other
            if other is ...:
                del copy[key]
            yield copy


def damaged(text, draw):
    """Give the text with a key repeated, perhaps behind quotes that hide it from a count, or with a character wrong."""
    at = draw.choice([at for at, character in enumerate(text) if character == "{"]) + 1
    key = text[at:].split('"')[1]
    repeated = f'{text[:at]}"{key}": "other", {text[at:]}'
    at = draw.randrange(len(text))
    wrong = text[:at] + draw.choice(['"', "\\", "}", ",", "\t", "\n", ""]) + text[at + 1 :]
    return draw.choice([repeated, repeated.replace('?"', "?" + "\\u0022" * 4 + '"', 1), wrong])


def test_the_fast_path_agrees_with_the_general_reader(tmp_path, monkeypatch):
    draw, article = random.Random(0), nested()["data"][0]
    cases = []
    for whole in (article, article["paragraphs"][0], flat()[0], flat()[2]):
        records = list(changed(whole))
        texts = [json.dumps(record) for record in draw.sample(records, min(len(records), 150))]
        for text in [*texts, *(damaged(json.dumps(whole), draw) for _ in range(60))]:
            good = json.dumps(whole, indent=draw.choice([None, 1]), ensure_ascii=False)
            content = draw.choice([f'{{"data": [{good},\n {text}, {good}]}}', f"{json.dumps(whole)}\n{text}\n"])
            cases.append((saved(tmp_path, content, str(len(cases))), draw.choice(["raise", "skip"])))
    cases = [(source, {"on_error": on_error}) for source, on_error in cases]
    for options in ({}, {"blank_answer": "unanswerable"}, {"blank_answer": "unlabelled"}):
        cases += [([record, *flat()], options) for record in changed(flat()[1])]
    cases += [([record, *flat()], {}) for record in changed(flat()[0])]
    quick = [outcome(source, **options) for source, options in cases]
    assert any("twice" in found for found in quick if isinstance(found, str))
    monkeypatch.setattr(questions, "plain_questions", lambda _record, _title: None)
    monkeypatch.setattr(json_cursor.Cursor, "undecoded", lambda _cursor: None)
    for (source, options), found in zip(cases, quick, strict=True):
        assert outcome(source, **options) == found, source


@pytest.mark.parametrize("content", [nested(), flat(), lines(flat()), arrow(flat())], ids=range(4))
def test_clean_records_take_the_fast_path(content, tmp_path, monkeypatch):
    monkeypatch.delattr(questions._Reader, "_record")
    assert outcome(saved(tmp_path, content))[0] == ROWS


def test_whole_number_ids_take_the_fast_path(tmp_path, monkeypatch):
    monkeypatch.delattr(questions._Reader, "_record")
    document = nested(ROWS[1:3])
    for number, entry in enumerate(document["data"][0]["paragraphs"][0]["qas"]):
        entry["id"] = number
    assert [row.id for row in outcome(saved(tmp_path, document))[0]] == ["0", "1"]


def rows(count=60, **changes):
    """Give rows of which some have no id, no answer or no label, with the given ones in place of others."""
    found = [dict(flat()[1], id=f"q{at}", question=f"Why {at}?") for at in range(count)]
    for row in found[5::7]:
        row["id"] = None
    for row in found[count // 2 :]:
        row["answers"] = {"text": [], "answer_start": []}
    found[-3]["answers"] = None
    return [changes.get(f"at{at}", row) for at, row in enumerate(found)]


def cut_small(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", 700)
    monkeypatch.setattr(json_cursor, "BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(arrow_files, "BATCH_ROWS", 4)


BAD = {"id": "bad", "context": None, "question": "?"}
TASK = {"id": 1, "annotation_id": 1, "annotator": 1, "question": "?", "text": "a red fox " * 20, "answer": None}
SOURCES = {
    "lines": lambda: [lines(rows())],
    "document": lambda: [{"data": rows()}],
    "articles": lambda: [{"data": nested()["data"] * 9}],
    "parquet": lambda: [frame(rows()).to_parquet(row_group_size=7, use_dictionary=False)],
    "table": lambda: [table(flat() * 9)],
    "several": lambda: [gzipped(lines(rows())), [], rows()[40:42], rows()[:2], arrow(rows(), rows=9)],
    "labels come last": lambda: [lines(rows()), lines(rows()[::-1]), flat()],
    "no labels": lambda: [lines(rows()[30:] * 2)],
    "bad record": lambda: [lines(rows(at41=BAD, at50=BAD))],
    "bad record, then a cut": lambda: [json.dumps(rows(at58=BAD))[:-9]],
    "bad record, then a bad file": lambda: [rows(at59=BAD), b"PAR1 and not Parquet"],
    "bad records at the end": lambda: [lines(rows() + [BAD] * 200)],
    "only bad records": lambda: [lines(rows()), lines([BAD] * 200)],
    "rows of one task": lambda: [[dict(TASK, id=at // 7, annotation_id=at) for at in range(70)]],
}


@pytest.mark.parametrize("options", [{}, {"on_error": "skip"}, {"columns": {"title": "topic"}}], ids=str)
@pytest.mark.parametrize("name", SOURCES)
def test_pieces_give_what_the_whole_gives(name, options, tmp_path, monkeypatch):
    paths = [saved(tmp_path, content, str(at)) for at, content in enumerate(SOURCES[name]())]
    whole = outcome(paths, **options)
    cut_small(monkeypatch)
    assert outcome(paths, **options) == whole


def test_a_column_around_the_records_counts_as_seen_by_a_worker(tmp_path, monkeypatch):
    paths = [saved(tmp_path, {"docs": nested()["data"]}, name) for name in "ab"]
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", paths[0].stat().st_size + 500)
    assert outcome(paths, columns={"data": "docs"})[0] == ROWS * 2


@pytest.mark.parametrize("name", ["lines", "document", "articles", "parquet", "table", "several"])
def test_a_job_is_read_without_its_files(name, tmp_path, monkeypatch):
    paths = [saved(tmp_path, content, str(at)) for at, content in enumerate(SOURCES[name]())]
    whole = outcome(paths)[0]
    cut_small(monkeypatch)
    jobs = pickle.loads(pickle.dumps([job for job, _ in open_source(paths).jobs()]))
    for path in paths:
        path.unlink()
    assert len(jobs) > 2 and all(isinstance(job, sharding.Pieces) for job in jobs)
    assert [text for job in jobs for shard in sharding.shards_in(job) for text in shard.questions] == [
        row.question for row in whole
    ]
