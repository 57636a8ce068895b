import csv
import gzip
import json
import os
import zipfile
from pathlib import Path

import datasets
import pytest

from bridge import DataError, DataWarning, SettingsError
from bridge.packing.tables import rows_of
from bridge.reading import limits
from bridge.recipes import loading
from bridge.recipes.config import read_recipe, recipe_for
from bridge.recipes.recipe import Options
from tests.packing_support import write_config, write_jsonl


def loaded(data=None, split=None, **loader):
    """The texts of DATA, or of a config with these keys."""
    if data:
        recipe = recipe_for([data], "text", split, Options())
    else:
        recipe = read_recipe(
            Path(write_config({**loader, "split": split, "handler": [{"type": "TextDataHandler"}]})), Options()
        )
    with loading.quiet_and_uncached():
        return [row["text"] for row in rows_of(loading.load(recipe, Options()).with_format("arrow")[:])]


def write_parts(**parts):
    Path("data").mkdir()
    for name, values in parts.items():
        write_jsonl(f"data/{name}.jsonl", [{"text": value} for value in values])
    return "data"


def test_a_folder_is_read_in_natural_order_and_a_config_as_mindformers_reads_it():
    write_parts(**{f"[part]-{number}": [f"n{number}"] for number in (1, 2, 10)})
    assert loaded("data") == ["n1", "n2", "n10"]
    for loader in ({"path": "data"}, {"path": "json", "data_dir": "data"}, {"path": "json", "data_files": "data/*"}):
        assert loaded(**loader) == datasets.load_dataset(**loader)["train"][:]["text"] == ["n1", "n10", "n2"]


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ({"data_dir": "data"}, "left out 1 of 2 data files in data, such as more.jsonl"),
        ({"data_files": {"train": ["data/*", "date/*"]}}, r"date/\* in data_files matches no file"),
        ({"data_files": ["data/*", "data/more.jsonl"]}, "names 1 file more than once"),
    ],
)
def test_files_that_a_config_misses_or_repeats_are_counted(loader, message):
    write_parts(train=["a"], more=["b"])
    with pytest.warns(DataWarning, match=message):
        loaded(path="json", **loader)


@pytest.mark.parametrize(
    "later",
    [["2020-01-02"], [1, "007"], [4.5, 1], [None, "null", '"a"'], [{"b": None, "a": 1}, {"c": [1, "x"]}], [10**30]],
)
@pytest.mark.parametrize("first", [[], ["a"] * 70, [None] * 70])
def test_json_values_are_loaded_as_they_were_written(first, later):
    write_parts(a=first, b=later)
    assert repr(loaded("data")) == repr(loaded(path="json", data_files="data/*")) == repr(first + later)


def test_a_handler_gets_plain_types_and_no_added_key():
    records = [{"day": "2020-01-02", "score": 1.5, "span": {"at": 1}, "meta": {key: 1}} for key in "ab"]
    recipe = read_recipe(Path(write_config({"path": "json", "data_files": write_jsonl("a.jsonl", records)})), Options())
    dataset = loading.load(recipe, Options())
    assert list(dataset) == records
    assert dataset.flatten().column_names == ["day", "score", "span.at", "meta"]


def test_a_split_may_be_a_slice_or_a_sum():
    write_parts(train=["a", "b", "c", "d"], dev=["e"])
    for split, expected in {"train[1:3]": "bc", "validation+train[:50%]": "eab", "train[-1:]": "d"}.items():
        assert loaded("data", split) == loaded(path="data", split=split) == list(expected)


def test_a_configs_field_and_encoding():
    Path("a.json").write_bytes('{"about": 1, "rows": [{"text": "é", "data": [1]}, {"text": "b"}]}'.encode("cp1252"))
    assert loaded(path="json", data_files="a.json", field="rows", encoding="cp1252") == ["é", "b"]


def test_a_hub_name_may_have_a_config():
    write_parts(a=["a"], b=["b"])
    configs = "- {config_name: one, data_files: a.jsonl, default: true}\n- {config_name: two, data_files: b.jsonl}"
    Path("data/README.md").write_text(f"---\nconfigs:\n{configs}\n---\n")
    assert loaded("hf:data:two") == ["b"]
    with pytest.warns(DataWarning, match="left out 1 of 2"):
        assert loaded("data") == ["a"]


@pytest.mark.filterwarnings("error::bridge.DataWarning")
def test_what_a_config_passes_over_on_purpose_is_no_fault():
    write_parts(train=["a"], test=["2020-01-02"])
    assert loaded("data") == loaded(path="json", data_files=[{"split": "train", "path": "data/train.jsonl"}]) == ["a"]
    Path("data/README.md").write_text("---\nconfigs:\n- {config_name: one, data_files: train.jsonl}\n---\n")
    assert loaded(path="data", name="one") == ["a"]
    Path("a.csv").write_text('"Best" texts\ntext\na\n')
    assert loaded(path="csv", data_files="a.csv", skiprows=[0]) == ["a"]


def test_a_configs_table_keeps_its_text_and_its_numbers():
    Path("a.csv").write_text("Text,rank\n007,2\n")
    handlers = [{"type": "sort", "column_names": "rank"}, {"type": "TextDataHandler"}]
    recipe = read_recipe(Path(write_config({"path": "csv", "data_files": "a.csv", "handler": handlers})), Options())
    assert loading.load(recipe, Options()).to_list() == [{"Text": "007", "rank": 2}]


@pytest.mark.parametrize("options", [{}, {"sep": ";"}])
@pytest.mark.parametrize("content", ['text\n"open\nlost\nclose" x\n', "text;text\na;b\n", "text;id\na;b;1\n"])
def test_a_table_that_would_lose_text_is_refused_with_or_without_loader_options(content, options):
    Path("a.csv").write_text(content)
    with pytest.raises(DataError, match=r"quotes do not pair|expected after|two columns|more cells|3 cells"):
        loaded(path="csv", data_files="a.csv", **options)


def test_loader_options_allow_a_long_cell():
    csv.field_size_limit(131_072)
    Path("a.csv").write_text(f"text;id\n{'a' * 200_000};1\n")
    assert loaded(path="csv", data_files="a.csv", sep=";") == ["a" * 200_000]


def test_titles_are_counted_and_a_single_column_has_none():
    Path("a.csv").write_text("sep=~\nNotes\n~\ntext~id\na~1\ntext\n")
    with pytest.warns(DataWarning, match="left out 1 line above the header, such as 'Notes'"):
        assert loaded("a.csv") == ["a", "text"]
    Path("a.csv").write_text("words\nfirst\ntext\nlast\n")
    with pytest.raises(DataError, match="header names text"):
        loaded("a.csv")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_cells_stay_in_their_columns_under_any_line_end(end):
    Path("a.csv").write_bytes(end.join(["text,note", '"a\rb\nc",d', "", ",e", " f,g"]).encode())
    assert loaded("a.csv") == loaded(path="csv", data_files="a.csv") == ["a\rb\nc", "", " f"]


@pytest.mark.parametrize("name", ["a.zip", "zip://a.csv::a.zip"])
def test_a_table_in_an_archive_keeps_its_text(name):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", "text\n007\n")
    assert loaded(path="csv", data_files=name.replace("::", f"::{Path.cwd()}/")) == ["007"]


def test_a_new_file_with_an_old_date_is_not_served_from_the_cache():
    for text in ("old", "new"):
        os.utime(write_jsonl("copy", [{"text": text}]), (0, 0))
        os.replace("copy", "a.jsonl")
        assert loaded(path="text", data_files="a.jsonl") == [json.dumps({"text": text})]


def test_a_file_that_changes_while_it_is_loaded_is_an_error(monkeypatch):
    monkeypatch.setattr(loading, "dataset_of_parts", lambda *_, **__: write_jsonl("a.jsonl", [{"text": "longer"}]))
    with pytest.raises(DataError, match="changed while in use"):
        loaded(write_jsonl("a.jsonl", [{"text": "a"}]))


def test_a_saved_data_set_is_not_read_as_its_files():
    datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": ["a"]})).save_to_disk("saved")
    with pytest.raises(SettingsError, match="load_from_disk"):
        loaded(path="saved")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n' * 100_000), "expands to over 200 times"),
        ("a.csv", gzip.compress(b"text\n" * 100_000), "expands to over 200 times"),
        ("a.txt", b"a\n" + b"a" * 3000, "line 2: one record is over the limit"),
        ("a.jsonl", b'{"text": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
        ("a.json", b"[" * 100_000 + b"]" * 100_000, "nested too deeply"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n')[:-6], "cut or damaged"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b",}\n', "a.jsonl: line 3: not valid JSON"),
        ("a.json", b'[\n{"text": "a"}\n{"text": "b"}]', "a.json: line 3, column 1: not valid JSON"),
        ("a.txt", b"", "holds no records"),
        ("a.csv", "text\né\n".encode("latin-1"), "a.csv does not decode as UTF-8"),
    ],
    ids=[
        "bomb",
        "hidden bomb",
        "long line",
        "deep record",
        "deep list",
        "cut",
        "bad line",
        "bad list",
        "empty",
        "encoding",
    ],
)
def test_hostile_and_damaged_files_are_refused(monkeypatch, name, content, message):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_RECORD_CHARACTERS", 2000 if name == "a.txt" else 10**6)
    Path(name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        loaded(name)


def test_a_value_too_deep_for_arrow_is_kept_as_json():
    deep = "[" * 100 + "]" * 100
    Path("a.jsonl").write_text(f'{{"text": {deep}}}\n' * 2)
    assert json.dumps(loaded("a.jsonl")) == f"[{deep}, {deep}]"


def test_a_parquet_bomb_is_refused(monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1000)
    pq.write_table(pa.table({"text": ["a" * 1_000_000]}), "a.parquet", compression="zstd")
    with pytest.raises(DataError, match="expands to over"):
        loaded("a.parquet")


def test_one_conversation_is_no_table_and_a_table_may_hold_conversations():
    def rows(name, template):
        recipe = recipe_for([name], template, None, Options())
        return rows_of(loading.load(recipe, Options()).with_format("arrow")[:])

    turn = {"role": "user", "content": "a"}
    record = {"prompt": [turn, turn, turn], "completion": [turn]}
    assert rows(write_jsonl("a.jsonl", [record]), "completion") == [record]
    assert len(rows(write_jsonl("a.json", [{"prompt": ["a", "b"], "completion": ["c", "d"]}]), "completion")) == 2
    Path("a.csv").write_text("messages\n[]\n")
    assert rows("a.csv", "chat") == [{"messages": "[]"}]
