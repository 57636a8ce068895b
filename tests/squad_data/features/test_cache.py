import json
import shutil

import numpy as np
import pytest

from bridge import DataError, DataWarning
from bridge.tokenizers.definition import load_tokenizer
from bridge.workers.shards import Compute
from squad_data.batching.rows import INPUTS, LABELS, Rows
from squad_data.features.cache import cache_folder, prepare
from squad_data.features.columns import Features
from squad_data.settings import FeatureSettings
from squad_data.sources import open_source, sharding
from tests.helpers import BERT, ROBERTA, question, squad_file, tree


def prepared(source, cache, tokenizer=BERT, workers=None, **settings):
    return prepare(open_source(source), load_tokenizer(tokenizer), FeatureSettings(**settings), cache, Compute(workers))


@pytest.fixture
def data(tmp_path):
    return squad_file(tmp_path / "data.json", [question("Paris is big.", "Paris")])


def test_the_key_is_the_content_the_tokenizer_and_every_setting(tmp_path, data):
    first = prepared(data, tmp_path)
    written = (first.folder / "manifest.json").stat().st_mtime_ns
    assert prepared(shutil.copy(data, tmp_path / "copy.json"), tmp_path).folder == first.folder
    assert (first.folder / "manifest.json").stat().st_mtime_ns == written
    assert isinstance(first.columns["context_ids"].base, np.memmap)
    changes = [
        {"tokenizer": ROBERTA},
        {"max_length": 300},
        {"stride": 100},
        {"max_question_length": 9},
        {"order": "context-first"},
        {"alignment": "strict"},
    ]
    folders = {first.folder, *(prepared(data, tmp_path, **change).folder for change in changes)}
    data.write_text(data.read_text().replace("big", "old"))
    assert len(folders | {prepared(data, tmp_path).folder}) == len(changes) + 2


@pytest.mark.parametrize("name", ["context_ids.npy", "window_start.npy", "manifest.json"])
@pytest.mark.parametrize("damage", ["cut", "altered", "deleted"])
def test_a_damaged_cache_is_noticed_and_rebuilt(tmp_path, data, name, damage):
    folder = prepared(data, tmp_path).folder
    whole = tree(folder)
    (folder / name).write_bytes(whole[name][:-3] + (b"" if damage == "cut" else b"\1\1\1"))
    if damage == "deleted":
        (folder / name).unlink()
    with pytest.warns(DataWarning, match="damaged"):
        assert tree(prepared(data, tmp_path).folder) == whole


def test_a_newer_cache_is_refused_and_kept(tmp_path, data):
    path = prepared(data, tmp_path).folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(DataError, match="features format version 99"):
        prepared(data, tmp_path)
    assert "99" in path.read_text()


def test_shards_change_no_row_and_workers_no_byte(tmp_path, monkeypatch):
    source, small = (
        "synthetic:count=90,unanswerable=0.2,wrong_offsets=0.3",
        {"max_length": 48, "stride": 12, "max_question_length": 20},
    )
    whole = prepared(source, tmp_path / "whole", **small)
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 7)
    one, many = (prepared(source, tmp_path / str(count), workers=count, **small) for count in (1, 5))
    assert tree(one.folder) == tree(many.folder)
    assert (whole.account, whole.gold_answers()) == (many.account, many.gold_answers())
    np.testing.assert_equal(*(Rows(each).gather(np.arange(len(whole)), INPUTS + LABELS) for each in (whole, many)))


def test_features_know_their_files_under_the_names_at_hand(tmp_path):
    rows = [question("Paris is big.", "Paris")]
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        paths = [squad_file(tmp_path / folder / f"{count}.json", rows * count) for count in (2, 1)]
        features = prepared(paths, tmp_path)
        assert features.files == ((str(paths[0]), 2), (str(paths[1]), 1))
    assert len(list((tmp_path / "features").iterdir())) == 1
    assert Features.open(features.folder, features.description()).files == (("2.json", 2), ("1.json", 1))
    namesakes = prepared([tmp_path / "one/2.json", paths[0]], tmp_path)
    assert namesakes.description()["source_files"] == [["one/2.json", 2], ["two/2.json", 2]]
    assert Features.open(features.folder, prepared(paths[0], tmp_path).description()).files == ()


def test_where_the_cache_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SQUAD_DATA_CACHE", "variable")
    (tmp_path / "data_cache").mkdir()
    assert (str(cache_folder("option")), str(cache_folder())) == ("option", "variable")
    monkeypatch.delenv("SQUAD_DATA_CACHE")
    assert str(cache_folder()) == "data_cache"
    (tmp_path / "data_cache").rmdir()
    assert cache_folder().name == "squad-data"


def test_list_and_clear_cover_leftovers_and_nothing_of_the_users(cli, tmp_path, data):
    cache = tmp_path / "cache"
    folder = prepared(data, cache).folder
    shutil.copytree(folder, folder.with_name(f".{'0' * 32}.partial") / "stage")
    (cache / "features" / "notes.txt").write_text("mine")
    listed = cli("cache", "list", "--cache-dir", cache, "--json").json
    assert [entry["bytes"] for entry in listed] == [sum(map(len, tree(folder).values()))] * 2
    assert "interrupted" in cli("cache", "list", "--cache-dir", cache).out
    assert cli("cache", "clear", "--cache-dir", cache, "--json").json == listed
    assert [path.name for path in cache.glob("*/*")] == ["notes.txt"]
