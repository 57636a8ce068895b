import json
import os
import threading
import zipfile

import pytest

from bridge.errors import DataError, SettingsError
from squad_data.examples import Gold
from squad_data.sources import json_cursor, open_source, sharding
from tests.squad_data.sources.samples import (
    FORMS,
    ROWS,
    flat,
    gzipped,
    lines,
    nested,
    notes,
    read,
    saved,
    table,
    zipped,
)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_questions_in_the_same_shards(form, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", 100)
    path = saved(tmp_path, FORMS[form]())
    assert read(path) == ROWS
    assert [len(shard) for shard in open_source(path).shards()] == [3, 3]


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
    assert notes(paths) == {"files with no questions, passed over": 1}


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
    with pytest.raises(SettingsError, match="--split with one of dev, train"):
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
        assert notes(path, on_error="skip") == {"malformed records skipped": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no questions"),
        ('{"data": []}', "holds no questions"),
        ('{"q1": "an answer"}', "no context among: q1.*--column context=NAME"),
        (json.dumps(flat()) + " oops", "other text after the JSON"),
        ('{"context": ["a", "b"], "question": ["c"]}', "columns do not have the same rows"),
        ("review,question\nx,y\n", "line 1: no context among: review, question"),
        ("// ours\n" + json.dumps(nested(), indent=1), "JSON starts on line 2"),
        ('[{"data": [], "context": "c", "question": "q"}]', "'question' follows a list of records"),
        ("just some words\n", "not JSON or Parquet, nor a table"),
        ("context,question,question\na,b,c\n", "both 'question' and 'question'"),
        ('context,question\n"a\nb",c\nd,e,f\n', "line 4: 3 cells under a header of 2"),
        ("context,question,answer\na,b\n", "line 2: 2 cells under a header of 3"),
        ('context,question\na,b\n"c,d\ne,f\n', "line 3: the quotes do not pair up"),
        ("context,question\ncafé,b\n".encode("cp1252"), "not UTF-8 text, near .*caf.*save it as UTF-8"),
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


def test_wrong_paths_are_explained(tmp_path):
    saved(tmp_path, "[]", "train.json")
    with pytest.raises(DataError, match=r"did you mean 'train\.json'"):
        open_source(tmp_path / "trian.json")
    with pytest.raises(DataError, match="name the files in it"):
        open_source(tmp_path)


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
