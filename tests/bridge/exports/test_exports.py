import os
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridge
from bridge import BridgeError, DataError, DataWarning, SettingsError
from bridge.exports import writer
from bridge.exports.layouts import builtin_layouts, load_layout
from tests.helpers import tree
from tests.runners import EVERY_WAY, run_device

ROWS = 47
OWN_LAYOUT = """
file_name: own_{i}.bin
batch_size: 5
inputs:
  - {folder: first, column: x, dtype: float16}
gather:
  - {file: labels.npy, column: [label, y], dtype: int8}
"""


def data_for(layout):
    destinations = [destination for destination in layout.inputs + layout.gather if not destination.is_text]
    return {
        destination.columns[0]: np.arange(ROWS * 3).reshape(ROWS, 3) + 1000 * at
        for at, destination in enumerate(destinations)
    }


def simple():
    return bridge.from_numpy({"x": np.arange(ROWS * 2).reshape(ROWS, 2), "y": np.arange(ROWS)}, batch_size=4)


@pytest.fixture
def results(tmp_path):
    bridge.export(simple(), tmp_path / "out")
    return run_device(tmp_path / "out", tmp_path / "results", lambda x, y: [x.astype("f4"), y.astype("f4")])


def test_a_short_batch_before_the_last_is_never_filled(tmp_path):
    batches = [bridge.Batch(0, {"x": np.arange(3)}, 3), bridge.Batch(1, {"x": np.arange(3, 7)}, 4)]
    spec = (bridge.Column("x", np.dtype("int64"), ()),)
    stream = bridge.BatchStream(spec, 4, lambda start: iter(batches[start:]), count=2, random_access=True)
    with pytest.raises(DataError, match="batch 0 is short"):
        bridge.export(stream, tmp_path / "out")
    for regrouped in (stream.rebatch(4), replace(stream, count=None)):
        bridge.export(regrouped, tmp_path / "out", overwrite=True)
        assert bridge.read_export(tmp_path / "out")["x"].tolist() == list(range(7))


def test_the_built_in_layouts_are_the_six_that_runners_expect(tmp_path):
    names = {}
    for name in builtin_layouts():
        bridge.export(bridge.from_numpy(data_for(load_layout(name)), batch_size=4), tmp_path / name, layout=name)
        files = sorted((tmp_path / name).glob("*/*_0.bin"))
        names[name] = files[0].name, " ".join(file.parent.name for file in files), files[0].stat().st_size
    assert names == {
        "squad": ("squad_bs4_0.bin", "00_input_ids 01_attention_mask 02_token_type_ids", 48),
        "mindspore-bert": ("squad_bs4_0.bin", "00_data 01_data 02_data 03_data", 48),
        "modelzoo-bert": ("Bert_0.bin", "input_ids input_mask segment_ids", 24),
        "tinybert": ("tinybert_bs4_0.bin", "00_input_ids 01_token_type_id 02_input_mask", 48),
        "speech": ("speech_bs4_0.bin", "00_data 01_data 02_data 03_data 04_data 05_data", 48),
        "mass": ("gigaword_bs_4_0.bin", "00_source_eos_ids 01_source_eos_mask target_eos_ids", 48),
    }


@pytest.mark.parametrize("layout", builtin_layouts())
@pytest.mark.parametrize(("runner", "suffix"), EVERY_WAY)
def test_every_row_comes_back_in_its_place(tmp_path, layout, runner, suffix):
    data = data_for(load_layout(layout))
    previous = os.umask(0o002)
    try:
        file_format = "npy" if suffix == "npy" else "bin"
        manifest = bridge.export(
            bridge.from_numpy(data, batch_size=4), tmp_path / "out", layout=layout, format=file_format
        )
    finally:
        os.umask(previous)
    assert manifest["batches"] > 10
    run_device(tmp_path / "out", tmp_path / "results", lambda *inputs: [x.astype("f4") for x in inputs], runner, suffix)
    outputs = bridge.read_results(tmp_path / "out", tmp_path / "results")
    np.testing.assert_array_equal(outputs, [data[folder.columns[0]] for folder in load_layout(layout).model_inputs])
    np.testing.assert_equal(bridge.read_export(tmp_path / "out"), data)


def test_without_a_layout_every_column_is_kept_text_included(tmp_path):
    data = {"a/b": np.array([True, False, True]), "name": np.array([b"\xff", b"two\nlines", "é".encode()], object)}
    bridge.export(bridge.from_numpy(data, batch_size=2), tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["00_a_b", "manifest.json", "name.jsonl"]
    np.testing.assert_equal(bridge.read_export(tmp_path / "out"), data)


def test_a_users_layout_sets_names_dtypes_and_batch_size(tmp_path):
    (tmp_path / "own.yaml").write_text(OWN_LAYOUT)
    bridge.export(simple(), tmp_path / "out", layout=tmp_path / "own.yaml")
    assert np.fromfile(tmp_path / "out/first/own_9.bin", "<f2").tolist() == [90, 91] + [92, 93] * 4
    assert (np.load(tmp_path / "out/labels.npy").shape, np.load(tmp_path / "out/labels.npy").dtype) == ((10, 5), "i1")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("own_{i}", "own.v1_{i}", "has a dot"),
        ("own_{i}", "own", "batch number"),
        ("own_{i}", "a/{i}", "only letters"),
        ("own_{i}", "x{i}{B:03d}", "only letters"),
        ("first", "../first", "plain name"),
        ("first", "/first", "plain name"),
        ("first", "in.bin", "misread"),
        ("first", "labels.npy", "used twice"),
        ("labels.npy", "labels", "must end in"),
        ("float16", "object", "not a numeric dtype"),
        ("dtype: int8", "dtpye: int8", "did you mean 'dtype'"),
        ("batch_size: 5", "batch_size: yes", "must be a number"),
        ("column: x", "column: z", "needs the column 'z'"),
        ("batch_size: 5", "batch_size: !!python/name:os.getcwd", "not valid YAML"),
        ("batch_size: 5", "batch_size: &a [*a, *a]", "expands to more"),
    ],
)
def test_a_layout_that_would_be_misread_is_refused(tmp_path, old, new, message):
    (tmp_path / "own.yaml").write_text(OWN_LAYOUT.replace(old, new))
    with pytest.raises(BridgeError, match=message):
        bridge.export(simple(), tmp_path / "out", layout=tmp_path / "own.yaml")
    assert os.listdir(tmp_path) == ["own.yaml"]


@given(st.integers(0, len(OWN_LAYOUT)), st.integers(0, 12), st.text("{}[]:,-&*!?|\n 0.i\0é", max_size=5))
def test_any_layout_file_gives_a_layout_or_our_error(tmp_path_factory, at, length, patch):
    path = tmp_path_factory.mktemp("fuzz") / "own.yaml"
    path.write_text(OWN_LAYOUT[:at] + patch + OWN_LAYOUT[at + length :])
    try:
        assert load_layout(path).inputs
    except BridgeError as error:
        assert "\n" not in str(error)


def test_shards_and_workers_change_no_byte(tmp_path, monkeypatch):
    (tmp_path / "own.yaml").write_text(OWN_LAYOUT)
    bridge.export(simple(), tmp_path / "one", layout=tmp_path / "own.yaml", workers=1)
    monkeypatch.setattr(writer, "MAX_SHARD_BATCHES", 3)
    bridge.export(simple(), tmp_path / "many", layout=tmp_path / "own.yaml", workers=4)
    assert tree(tmp_path / "one") == tree(tmp_path / "many")


def test_a_dropped_remainder_is_counted(tmp_path):
    with pytest.warns(DataWarning, match="last 3 rows"):
        manifest = bridge.export(simple(), tmp_path / "out", remainder="drop")
    assert (manifest["rows"], manifest["dropped_rows"], len(bridge.read_export(tmp_path / "out")["y"])) == (44, 3, 44)
    with pytest.raises(DataError, match="47 rows, too few for a batch of 50"):
        bridge.export(simple(), tmp_path / "none", remainder="drop", batch_size=50)


@pytest.mark.parametrize("name", ["manifest.json", "../notes.txt", "a/b/notes.txt"])
def test_an_attachment_may_not_take_our_name_or_leave_the_folder(tmp_path, name):
    with pytest.raises(SettingsError, match=name):
        bridge.export(simple(), tmp_path / "out", attachments={name: b""})


def test_a_value_that_does_not_fit_the_layout_leaves_nothing(tmp_path):
    data = {"input_ids": np.array([[1], [2**40]]), "attention_mask": np.ones((2, 1))}
    with pytest.raises(DataError, match="does not fit int32"):
        bridge.export(bridge.from_numpy(data), tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_reading_an_export_notices_a_changed_file(results):
    (results.parent / "out/01_y/data_bs4_3.bin").write_bytes(bytes(32))
    with pytest.raises(DataError, match=r"data_bs4_3\.bin is changed"):
        bridge.read_export(results.parent / "out")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "data_bs4_10_1.bin").unlink(), "data_bs4_10_1.bin is missing"),
        (lambda folder: (folder / "data_bs4_12_0.bin").touch(), "from another export"),
        (lambda folder: (folder / "data_bs4_2_0.txt").touch(), "from two runs"),
        (lambda folder: (folder / "data_bs4_2_0.bin").write_bytes(bytes(16)), "data_bs4_2_0.bin has 16 bytes"),
        (lambda folder: (folder / "data_bs4_2_0.bin").write_bytes(bytes(15)), "data_bs4_2_0.bin has 15 bytes"),
        (lambda folder: os.renames(folder / "data_bs4_2_0.bin", folder / "new/data_bs4_2_0.bin"), "holds 2 runs"),
    ],
)
def test_results_that_do_not_match_are_an_error(results, damage, message):
    damage(results)
    with pytest.raises(DataError, match=re.escape(message)):
        bridge.read_results(results.parent / "out", results)


def test_each_output_can_have_its_own_dtype(results):
    assert bridge.read_results(results.parent / "out", results, dtype=["f4", "f2"])[1].shape == (ROWS, 2)
    with pytest.raises(SettingsError, match="2 outputs"):
        bridge.read_results(results.parent / "out", results, dtype=["f4"])


def test_a_pickled_result_is_not_loaded(results):
    (results / "data_bs4_0_0.bin").unlink()
    np.save(results / "data_bs4_0_0.npy", np.array([{}] * 4))
    with pytest.raises(DataError, match="not a readable"):
        bridge.read_results(results.parent / "out", results)


@pytest.mark.parametrize("suffix", ["bin", "npy", "txt"])
def test_any_result_file_gives_arrays_or_our_error(tmp_path, suffix):
    bridge.export(simple(), tmp_path / "out", batch_size=ROWS)
    run_device(tmp_path / "out", tmp_path / "results", lambda x, _: [x.astype("f4")], "ais_bench", suffix)
    path = next(tmp_path.glob(f"results/*/*.{suffix}"))
    original, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(150):
        at = random.integers(140)
        path.write_bytes(original[:at] + random.bytes(random.integers(3)) + original[at + random.integers(3) :])
        try:
            assert len(bridge.read_results(tmp_path / "out", tmp_path / "results")[0]) == ROWS
        except DataError as error:
            assert path.name in str(error)


def test_a_key_that_hides_an_earlier_one_is_pointed_out(tmp_path):
    (tmp_path / "own.yaml").write_text(OWN_LAYOUT + "batch_size: 6\n")
    with pytest.warns(DataWarning, match="line 8: batch_size is set again"):
        assert load_layout(tmp_path / "own.yaml").batch_size == 6
