import json
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.checksums import write_file
from tests.bridge.record_files.records import write_mindrecord

IDS = np.arange(20).reshape(5, 4)


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("data.tfrecord", tfrecord_blocks({"ids": IDS, "mask": IDS % 2, "score": IDS[:, 0] / 8}))


def exported(cli, *arguments):
    summary = cli("export-records", *arguments, "--out=out", "--overwrite", "--json").json
    return [(entry["path"], entry["dtype"], entry["shape"]) for entry in summary["inputs"]]


def test_columns_dtypes_and_batch_size(cli):
    options = ["--columns=score,mask,ids", "--dtype=mask=bool", "--dtype=int32", "--batch-size=2"]
    assert exported(cli, "data.tfrecord", *options) == [
        ("00_score", "float32", [2, 1]),
        ("01_mask", "bool", [2, 4]),
        ("02_ids", "int32", [2, 4]),
    ]
    assert bridge.read_export("out")["ids"].tolist() == IDS.tolist()


def test_a_layout_reads_only_its_columns_under_new_names(cli):
    write_file("more.tfrecord", tfrecord_blocks({"ids": IDS, "mask": IDS % 2}))
    options = ["--layout=squad", "--rename=ids=input_ids", "--rename=mask=attention_mask"]
    assert [path for path, *_ in exported(cli, ".", *options)] == ["00_input_ids", "01_attention_mask"]
    assert len(bridge.read_export("out")["input_ids"]) == 10


def test_mindrecord_and_saved_data_sets(cli):
    from datasets import Dataset, DatasetDict

    rows = [[1], [2, 3], [4]]
    write_mindrecord(Path("mind"), [{"x": np.array(row)} for row in rows], {"x": {"type": "int64", "shape": [-1]}})
    DatasetDict(train=Dataset.from_dict({"x": [[9]]}), test=Dataset.from_dict({"x": rows})).save_to_disk("saved")
    for source in (["mind"], ["saved", "--split=test"], ["saved/test"]):
        exported(cli, *source, "--pad-to=x=2", "--pad-value=x=-100", "--limit=2")
        assert bridge.read_export("out")["x"].tolist() == [[1, -100], [2, 3]]
    assert "--split with one of test, train" in cli("export-records", "saved", "--out=b", status=2).err


def test_a_packed_folder(cli):
    from datasets import Dataset

    Dataset.from_dict({"input_ids": [[1, 2, 3], [4, 5]], "labels": [[1, 2, 3], [4, 5]]}).save_to_disk("tokens")
    handlers = [{"type": "PackingHandler", "seq_length": 8}]
    loader = {"path": "tokens", "load_func": "load_from_disk", "packing": "pack", "handler": handlers}
    Path("pack.yaml").write_text(json.dumps({"train_dataset": {"data_loader": loader}}))
    cli("pack", "--config=pack.yaml", "--save_path=packed")
    for more in ([], ["--limit=1"]):
        exported(cli, "packed", "--columns=position_ids", *more)
        expected = bridge.from_packed("packed").arrays()["position_ids"]
        assert bridge.read_export("out")["position_ids"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--columns=idz", 1, "did you mean 'ids'"),
        ("--dtype=score=int32", 1, "does not fit int32"),
        ("--dtype=int33", 2, "not a numeric dtype"),
        ("--layout=mass", 1, "needs the column 'src'"),
        ("--pad-to=ids=3", 1, "record 0: column 'ids' has length 4"),
        ("--split=train", 2, "--split is for"),
        ("absent", 1, "cannot read absent"),
    ],
)
def test_a_refusal_writes_nothing(cli, option, status, message):
    assert message in cli("export-records", "data.tfrecord", option, "--out=out", status=status).err
    assert [file.name for file in Path().iterdir()] == ["data.tfrecord"]


def test_a_seeded_sample_and_its_first_rows(cli):
    write_file("many.tfrecord", tfrecord_blocks({"n": np.arange(200)[:, None]}))

    def kept(*options):
        exported(cli, "many.tfrecord", "--batch-size=7", *options)
        return bridge.read_export("out")["n"].ravel().tolist()

    sample = kept("--sample=0.2")
    assert 20 < len(sample) < 60
    assert sample == sorted(set(sample)) != kept("--sample=0.2", "--seed=1")
    assert kept("--sample=0.2", "--limit=9") == sample[:9]


def test_preprocess_takes_a_limit(cli):
    columns = dict.fromkeys(("input_ids", "input_mask", "segment_ids", "label_ids"), IDS)
    write_file("eval.tfrecord", tfrecord_blocks(columns))
    outcome = cli("preprocess", "tinybert", "--eval_data_dir=eval.tfrecord", "--batch_size=1", "--limit=3")
    assert "kept 3 of the 3 rows" in outcome.err
    assert bridge.read_export("preprocess_Result")["input_ids"].tolist() == IDS[:3].tolist()
