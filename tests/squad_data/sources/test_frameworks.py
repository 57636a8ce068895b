import json

import numpy as np
import pandas as pd
import pytest

from bridge.errors import DataError, DataWarning, SettingsError
from squad_data.sources import open_source
from squad_data.sources.libraries import load_tfds
from squad_data.sources.squad_writer import write_squad
from squad_data.sources.synthetic import Synthetic
from tests.squad_data.sources.samples import ROWS, flat, frame, lines, nested, read, saved, through_parquet
from tests.tfds_folder import prepare_tfds_squad


@pytest.mark.parametrize(
    "make",
    [
        flat,
        nested,
        frame,
        lambda: iter(flat()),
        lambda: frame().to_dict("list"),
        lambda: frame().set_index("id"),
        lambda: frame().convert_dtypes(),
        lambda: through_parquet(frame()),
    ],
)
def test_python_objects(make):
    source = open_source(make())
    assert source.fingerprint
    assert open_source(source) is source
    assert read(source) == ROWS


@pytest.mark.parametrize("column", [tuple, np.array, pd.Series])
def test_no_column_of_a_dict_is_passed_over(column):
    texts = {"context": ["a b a", "c d"], "question": ["Which?", "What?"]}
    labels = {"id": [7, 8], "answer": ["a", ""], "answer_start": [4, -1], "is_impossible": [False, True]}
    assert read(texts | {key: column(values) for key, values in labels.items()}) == read(texts | labels)
    with pytest.raises(DataError, match="'answers' must be a list"):
        read(texts | {"answers": {"text": column(["a", "d"]), "answer_start": column([4, 2])}})


def test_other_objects_are_refused():
    with pytest.raises(SettingsError, match="not int"):
        open_source(7)
    with pytest.raises(DataError, match="no questions"):
        read([])


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hub")
    return datasets


def test_hugging_face_objects(datasets):
    data = datasets.Dataset.from_list(flat())
    assert read(data) == read(data.with_format("pandas")) == read(data.to_iterable_dataset()) == ROWS
    assert read(data.select([4, 1])) == [ROWS[4], ROWS[1]]
    assert read(datasets.DatasetDict(train=data.select([1]), dev=data), split="dev") == ROWS


def test_saved_hugging_face_data_sets(datasets, tmp_path):
    data, folder = datasets.Dataset.from_list(flat()), tmp_path / "saved"
    datasets.DatasetDict(train=data.select([1]), dev=data).save_to_disk(folder, num_shards={"train": 1, "dev": 6})
    assert read(folder, split="dev") == read(folder / "dev") == read(f"hf:{folder}", split="dev") == ROWS
    assert open_source(folder / "dev").fingerprint != open_source(folder / "train").fingerprint
    with pytest.raises(SettingsError, match="one of dev, train"):
        read(folder)
    with pytest.raises(SettingsError, match="did you mean 'train'"):
        read(folder, split="trian")
    saved(folder / "dev", {"_data_files": [{"filename": "../train/data-00000-of-00001.arrow"}]}, "state.json")
    with pytest.raises(DataError, match="outside its folder"):
        read(folder / "dev")


def test_a_repository_through_load_dataset(datasets, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    saved(repository, lines(flat()), "train.jsonl")
    saved(repository, lines(flat()[3:]), "validation.jsonl")
    assert read(f"hf:{repository}", split="validation") == ROWS[3:]
    assert read(f"hf:{repository}:default", split="train[:2]") == ROWS[:2]
    with pytest.raises(DataError, match="cannot be loaded"):
        read(f"hf:{repository}", split="test")


@pytest.fixture
def no_download(monkeypatch):
    import tensorflow_datasets as tfds

    def refuse(*_arguments):
        raise ConnectionError("no network")

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", refuse)


@pytest.mark.usefixtures("no_download")
def test_tfds_data_that_cannot_be_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.warns(DataWarning, match="tfds downloads it"), pytest.raises(DataError, match="no network"):
        read("tfds:squad", split="train")


@pytest.mark.usefixtures("no_download")
@pytest.mark.parametrize(("config", "unanswerable"), [("v1.1", 0), ("v2.0", 0.4)])
def test_a_prepared_tfds_folder(config, unanswerable, tmp_path, monkeypatch):
    train, dev = Synthetic(20, unanswerable=unanswerable), Synthetic(12, seed=1, unanswerable=unanswerable)
    write_squad(open_source(train).shards(), tmp_path / "train.json")
    write_squad(open_source(dev).shards(), tmp_path / "dev.json")
    assert json.loads((tmp_path / "dev.json").read_text())["version"] in config
    folder = prepare_tfds_squad(tmp_path / "tfds", tmp_path / "train.json", tmp_path / "dev.json", config)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    name = "tfds:squad" if config == "v1.1" else "tfds:squad/v2.0"

    assert sorted(read(name, split="validation")) == sorted(read(dev))
    assert sorted(read(folder, split="train")) == sorted(read(train))
    assert len(read(name, split="train[:5]")) == 5
    with pytest.raises(SettingsError, match="one of train, validation"):
        read(name)

    raw = load_tfds(f"squad/{config}", tmp_path / "tfds")
    assert read(raw["train"]) == read(raw, split="train") == read(name, split="train")
    shuffled = open_source(raw["train"].shuffle(20, seed=0))
    assert shuffled.fingerprint
    wrong = {"batched": raw["train"].batch(1), "never ends": raw["train"].repeat(), "not shuffled": shuffled}
    wrong["without .repeat"] = raw["train"].repeat().filter(lambda _: True)
    for cause, source in wrong.items():
        with pytest.raises(DataError, match=cause):
            read(source)
