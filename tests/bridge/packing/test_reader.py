import contextlib
import pickle
import random

import datasets
import numpy as np
import pytest

import bridge
from bridge.packing import writer
from bridge.packing.reader import read_row
from bridge.packing.settings import PackSettings
from bridge.packing.writer import Target, write_packed
from bridge.storage.checksums import record_of
from bridge.storage.manifest import read_manifest, write_manifest
from tests.packing_support import tokenized


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "TOKENS_PER_FILE", 200)
    monkeypatch.setattr("bridge.packing.rows.TOKENS_PER_TABLE", 70)
    write_packed(tokenized(range(2, 33)), PackSettings(32), Target(tmp_path / "packed"))
    return tmp_path / "packed"


def test_the_stream_adds_the_loss_mask_and_position_ids(tmp_path):
    source = datasets.Dataset.from_dict({"input_ids": [[5, 6, 7], [8, 9]], "labels": [[-100, -100, 7], [8, 9]]})
    write_packed(source, PackSettings(7, planner="in-order", max_per_row=3), Target(tmp_path / "out"))
    assert {name: array.tolist() for name, array in bridge.from_packed(tmp_path / "out").arrays().items()} == {
        "input_ids": [[5, 6, 7, 8, 9, 0, 0]],
        "labels": [[-100, 7, -100, 9, -100, -100, -100]],
        "loss_mask": [[0, 1, 0, 1, 0, 0, 0]],
        "position_ids": [[0, 1, 2, 0, 1, 0, 1]],
        "actual_seq_len": [[3, 5, 7]],
    }


def test_reading_starts_at_any_batch_on_any_worker(folder):
    stream = pickle.loads(pickle.dumps(bridge.from_packed(folder, 3)))
    stored = datasets.load_from_disk(folder)[:]["labels"]
    for start in range(stream.count + 1):
        batches = list(stream.batches(start))
        assert [batch.index for batch in batches] == list(range(start, stream.count))
        assert [row for batch in batches for row in batch.arrays["labels"].tolist()] == stored[3 * start :]
    assert [(c.dtype, c.shape) for c in stream.spec] == [(a.dtype, a.shape[1:]) for a in stream.arrays().values()]


def test_rows_reach_bin_files(folder, tmp_path):
    stream = bridge.from_packed(folder, 4)
    bridge.export(stream, tmp_path / "bins")
    np.testing.assert_equal(bridge.read_export(tmp_path / "bins"), stream.arrays())


@pytest.mark.parametrize("framework", ["tf", "mindspore"])
def test_rows_reach_the_frameworks(folder, framework):
    stream = bridge.from_packed(folder, 4)
    if framework == "tf":
        batches = list(bridge.to_tf(stream).as_numpy_iterator())
    else:
        batches = list(bridge.to_mindspore(stream).create_dict_iterator(num_epochs=1, output_numpy=True))
    np.testing.assert_equal({n: np.concatenate([batch[n] for batch in batches]) for n in stream.names}, stream.arrays())


def test_a_changed_file_is_refused(folder):
    path = folder / "data-00001.arrow"
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    with pytest.raises(bridge.DataError, match="is changed"):
        bridge.from_packed(folder)


def test_rows_that_are_not_packed_are_refused(tmp_path):
    write_packed(tokenized([4]), PackSettings(8, mode="single"), Target(tmp_path / "out"))
    with pytest.raises(bridge.DataError, match="is not packed"):
        bridge.from_packed(tmp_path / "out")


def test_any_folder_with_a_consistent_manifest_gives_rows_or_our_error(folder):
    generator, original = random.Random(0), read_manifest(folder)
    del original["manifest_sha256"]
    files = original.pop("files")
    path = folder / "data-00000.arrow"
    content = path.read_bytes()
    odd = [None, -1, 0, 10**12, "x", [], {}, {"../x": 1}, {"seq_length": 5}, {"seq_length": "5"}]
    for attempt in range(400):
        damaged, details = bytearray(content), dict(original)
        if attempt % 4:
            damaged[generator.randrange(len(damaged))] = generator.randrange(256)
        else:
            details[generator.choice(["rows", "data_files", "settings", "most_per_row"])] = generator.choice(odd)
        path.write_bytes(damaged)
        write_manifest(folder, "pack", details, (files | {path.name: record_of(path)}).items())
        with contextlib.suppress(bridge.BridgeError):
            assert len(bridge.from_packed(folder).arrays()["labels"]) == original["rows"]
        with contextlib.suppress(bridge.BridgeError):
            assert read_row(folder, read_manifest(folder), 1)
