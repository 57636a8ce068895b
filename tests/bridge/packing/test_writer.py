import os
import tempfile
from pathlib import Path

import datasets
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from bridge import DataError, DataWarning, SettingsError, verify
from bridge.packing import tables, writer
from bridge.packing.settings import PackSettings
from bridge.packing.writer import Target, write_packed, write_records
from bridge.workers.shards import Compute
from tests.packing_support import contents, pieces_of, tokenized, unpacked

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")

samples = st.lists(st.lists(st.tuples(st.integers(0, 2**31 - 1), st.booleans()), max_size=30), max_size=25)
few_examples = hypothesis_settings(max_examples=30)  # each writes and reads a folder
LEARNABLE = [(1, False), (2, True)]


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writer, "TOKEN_SLICE_BYTES", 1000)
    monkeypatch.setattr(writer, "TOKENS_PER_FILE", 200)
    monkeypatch.setattr("bridge.packing.rows.TOKENS_PER_TABLE", 70)
    monkeypatch.setattr(tables, "BYTES_PER_MAP", 3000)


def packed(drawn, settings):
    """The manifest, the rows, the pieces, and each sample's ids with its labels shifted once."""
    ids = [[token for token, _ in sample] for sample in [LEARNABLE, *drawn]]
    labels = [[token if learned else -100 for token, learned in sample] for sample in [LEARNABLE, *drawn]]
    with tempfile.TemporaryDirectory() as folder:
        dataset = datasets.Dataset.from_dict({"input_ids": ids, "labels": labels})
        manifest = write_packed(dataset, settings, Target(f"{folder}/out"))
        rows = datasets.load_from_disk(f"{folder}/out").to_list()
    pieces = pieces_of(rows)
    for row in rows:
        padding = settings.seq_length - row["actual_seq_len"][-1]
        assert row["input_ids"][row["actual_seq_len"][-1] :] == [settings.pad_token] * padding
        assert row["labels"][row["actual_seq_len"][-1] :] == [-100] * padding
        assert len(row["actual_seq_len"]) <= (settings.max_per_row or settings.seq_length)
    lost = sum(tally["tokens_lost"] for tally in manifest["outcomes"].values())
    assert manifest["packed_tokens"] == sum(len(piece) for piece, _ in pieces) == sum(map(len, ids)) - lost
    dropped = [tally["samples"] for name, tally in manifest["outcomes"].items() if name not in ("cut", "split")]
    assert manifest["packed_samples"] + sum(dropped) == len(ids)
    return rows, pieces, [(own, [*targets[1:], -100]) for own, targets in zip(ids, labels, strict=True)]


@pytest.mark.parametrize(("planner", "overlong"), [("best-fit", "drop"), ("optimal", "cut"), ("in-order", "split")])
@few_examples
@given(samples, st.integers(2, 24), st.none() | st.integers(1, 3))
def test_unpacking_gives_the_input_back(planner, overlong, drawn, length, cap):
    settings = PackSettings(length, planner=planner, overlong=overlong, max_per_row=cap, pad_token=7)
    _, pieces, source = packed(drawn, settings)
    expected = {
        "drop": [sample for sample in source if len(sample[0]) <= length],
        "cut": [(ids[:length], [*labels[:length][:-1], -100]) for ids, labels in source],
        "split": [
            (ids[at : at + length], labels[at : at + length]) for ids, labels in source for at in range(0, 30, length)
        ],
    }[overlong]
    expected = [piece for piece in expected if set(piece[1]) - {-100}]
    assert pieces == expected if planner == "in-order" else sorted(pieces) == sorted(expected)


@given(samples, st.integers(2, 12), st.none() | st.integers(1, 3))
def test_truncate_mode_keeps_every_token_and_label_and_pads_only_at_the_end(drawn, length, cap):
    rows, pieces, source = packed(drawn, PackSettings(length, mode="truncate", max_per_row=cap))
    source = [sample for sample in source if set(sample[1]) - {-100}]
    for column in (0, 1):
        assert [v for piece in pieces for v in piece[column]] == [v for sample in source for v in sample[column]]
    assert all(set(labels[:-1]) <= {-100, *ids} for ids, labels in pieces)
    assert all(row["actual_seq_len"][-1] == length or len(row["actual_seq_len"]) == cap for row in rows[:-1])


def test_labels_that_came_shifted_are_not_shifted_again(tmp_path):
    plain = tokenized([5, 9, 4])
    shifted = plain.map(lambda sample: {"labels": [*sample["labels"][1:], -100]})
    assert not write_packed(plain, PackSettings(10), Target(tmp_path / "a"))["labels_came_shifted"]
    assert write_packed(shifted, PackSettings(10), Target(tmp_path / "b"))["labels_came_shifted"]
    assert unpacked(tmp_path / "a") == unpacked(tmp_path / "b")
    mixed = datasets.concatenate_datasets([plain, shifted.take(1)])
    with pytest.warns(DataWarning, match="1 of 4 samples kept, though their labels differ .* record 4"):
        write_packed(mixed, PackSettings(10), Target(tmp_path / "c"))


def test_shuffling_is_that_of_datasets_and_reads_a_saved_shuffled_data_set(tmp_path):
    tokenized([5, 0, 9, 30, 4, 7] * 20).save_to_disk(tmp_path / "source", num_shards=3)
    dataset = datasets.load_from_disk(tmp_path / "source")
    write_packed(dataset, PackSettings(16, planner="in-order", shuffle=True, seed=3), Target(tmp_path / "a"))
    write_packed(dataset.shuffle(seed=3), PackSettings(16, planner="in-order"), Target(tmp_path / "b"))
    assert unpacked(tmp_path / "a") == unpacked(tmp_path / "b")


@few_examples
@given(st.lists(st.integers(0, 119), min_size=1, max_size=150))
def test_any_selection_of_records_is_packed_and_saved_in_its_own_order(chosen):
    dataset = tokenized([5, 2, 9, 16, 4, 7] * 20).select(chosen)
    with tempfile.TemporaryDirectory() as folder:
        write_packed(dataset, PackSettings(16, planner="in-order"), Target(f"{folder}/packed"))
        write_records(dataset, Target(f"{folder}/saved"))
        assert [ids for ids, _ in unpacked(f"{folder}/packed")] == dataset[:]["input_ids"]
        assert datasets.load_from_disk(f"{folder}/saved")[:] == dataset[:]


@pytest.mark.parametrize(
    ("ids", "labels", "message"),
    [
        ([1, 2], [1], "record 2 has 2 tokens and 1 label;"),
        ([1, -2], [1, 2], "record 2: input_ids holds -2"),
        ([1, 2**31], [1, 2], "record 2: input_ids holds 2147483648"),
        ([1, 2], [-1, 2], "record 2: labels holds -1"),
        ([1, 2], None, "record 2 has no labels"),
        ([1, 2], [None, 2], "record 2: labels holds a null"),
        ([1, 2], [1.5, 2], "must hold lists of integers"),
    ],
)
def test_bad_tokens_are_refused_and_leave_nothing(tmp_path, ids, labels, message):
    table = datasets.table.InMemoryTable.from_pydict({"input_ids": [[1, 2], ids], "labels": [[1, 2], labels]})
    with pytest.raises(DataError, match=message):
        write_packed(datasets.Dataset(table), PackSettings(8), Target(tmp_path / "out"))
    assert not list(tmp_path.iterdir())


def test_losing_every_sample_is_an_error(tmp_path):
    with pytest.raises(DataError, match="nothing is left to pack: 2 of 2 samples dropped: too long"):
        write_packed(tokenized([9, 9]), PackSettings(8), Target(tmp_path / "out"))


@pytest.mark.parametrize("bad", [{"seq_length": 1}, {"mode": "trunc"}, {"pad_token": -1}, {"ignore_token": 0}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(SettingsError):
        PackSettings(**{"seq_length": 8, **bad})


def test_more_samples_in_a_row_than_the_compressed_mask_takes_is_a_warning(tmp_path):
    with pytest.warns(DataWarning, match="max_per_row=128"):
        write_packed(tokenized([2] * 129), PackSettings(300), Target(tmp_path / "out"))


def test_the_bytes_depend_on_neither_the_workers_nor_the_path(tmp_path):
    for workers in (1, 3):
        target = Target(tmp_path / f"out{workers}", compute=Compute(workers))
        assert len(write_packed(tokenized(range(2, 60)), PackSettings(64), target)["data_files"]) > 3
    assert contents(tmp_path / "out1") == contents(tmp_path / "out3")
    assert verify(tmp_path / "out1") == []


def interrupted(monkeypatch, function, *arguments):
    real = getattr(writer, function)

    def stop_at_the_third(*values):
        if values[-2] == 2:
            raise KeyboardInterrupt
        return real(*values)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, function, stop_at_the_third)
        write_packed(*arguments)


@pytest.mark.parametrize("function", ["_tokenize_shard", "_assemble_shard"])
@pytest.mark.parametrize("change", [None, "data", "order", "settings"])
def test_a_run_is_picked_up_only_with_the_same_data_and_settings(tmp_path, monkeypatch, recwarn, function, change):
    interrupted(monkeypatch, function, tokenized(range(2, 60)), PackSettings(64), Target(tmp_path / "out"))
    assert not (tmp_path / "out").exists()
    again = tokenized(range(2, 60), seed=int(change == "data")), PackSettings(64, seed=42 + (change == "settings"))
    again = again[0].shuffle(seed=1) if change == "order" else again[0], again[1]
    write_packed(*again, Target(tmp_path / "out"))
    assert any("picked up" in str(warning.message) for warning in recwarn) == (change is None)
    write_packed(*again, Target(tmp_path / "unbroken"))
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")
    assert sorted(os.listdir(tmp_path)) == ["out", "unbroken"]


@pytest.mark.parametrize("change", ["replace", "cut", "delete"])
def test_a_source_that_changes_midway_is_an_error(tmp_path, monkeypatch, change):
    for name, seed in (("source", 0), ("other", 1)):
        tokenized(range(2, 60), seed).save_to_disk(tmp_path / name)
    path, other = (next((tmp_path / name).glob("*.arrow")) for name in ("source", "other"))
    if change == "cut":
        other.write_bytes(other.read_bytes()[:500])
    real = writer._tokenize_shard

    def change_it(*values):
        if values[-2] == 0:
            path.unlink() if change == "delete" else other.replace(path)
        return real(*values)

    monkeypatch.setattr(writer, "_tokenize_shard", change_it)
    with pytest.raises(DataError, match="deleted while in use" if change == "delete" else "changed while in use"):
        write_packed(datasets.load_from_disk(tmp_path / "source"), PackSettings(64), Target(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_slices_stay_small_where_long_records_stand_together():
    dataset = tokenized([2] * 500 + [60] * 20)
    found = [piece.table() for piece in tables.slices(dataset, 1000)]
    assert max(table.nbytes for table in found) <= 2000
    assert [row for table in found for row in table.to_pylist()] == dataset.to_list()


def test_records_are_saved_as_they_are_without_the_feature_name_that_old_releases_lack(tmp_path):
    records = [{"turns": [{"from": "human", "ids": [n, 2]}], "tags": ["a"], "_id": n} for n in range(100)]
    write_records(datasets.Dataset.from_list(records), Target(tmp_path / "out"))
    assert datasets.load_from_disk(tmp_path / "out").to_list() == records
    assert not any(b'"List"' in Path(path).read_bytes() for path in (tmp_path / "out").iterdir())
