import gzip
import json
import struct
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import BridgeError, DataError, DataWarning, SettingsError, from_tfrecord
from bridge.record_files import tfrecord
from bridge.record_files.tf_example import BYTES, FLOAT, INT64, MAX_FEATURES, parse_examples
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.checksums import write_file
from tests.bridge.record_files.records import json_mutations, mutations, tf_example, write_tfrecord

ROWS = [{"ids": [row, 300 * row, -row, 2**40], "score": [row / 4], "text": [b"t%d\0" % row]} for row in range(10)]
SCHEMA = {
    "datasetType": "TF",
    "columns": {"score": {"type": "float32", "rank": 0}, "ids": {"type": "int64", "rank": 2, "shape": [2, -1]}},
}


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(tfrecord, "GROUP_BYTES", 200)


@pytest.fixture
def path(tmp_path):
    return write_tfrecord(tmp_path / "data.tfrecord", ROWS)


def read(files, **options):
    return {name: array.tolist() for name, array in from_tfrecord(files, **options).arrays().items()}


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def saved(path, document):
    path.with_name("schema.json").write_text(json.dumps(document))
    return path.with_name("schema.json")


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def entry(name, feature):
    return field(1, field(1, name) + field(2, feature))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_compression_is_told_by_content(tmp_path, compression):
    assert read(write_tfrecord(tmp_path / "data", ROWS, compression)) == columns(ROWS)


def test_joined_gzip_files_are_read_whole(path):
    path.write_bytes(gzip.compress(path.read_bytes()) * 2)
    assert read(path) == columns(ROWS * 2)


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_file_that_starts_like_a_compressed_one(tmp_path, length):
    row = {"text": [b"x" * (2 * length - len(tf_example({"text": [b"x" * length]})))]}
    path = write_tfrecord(tmp_path / "data", [row])
    assert path.read_bytes()[:2] == struct.pack("<H", length)
    assert read(path) == columns([row])


def test_files_are_read_in_natural_order_and_a_files_own_name_is_no_pattern(tmp_path):
    files = [write_tfrecord(tmp_path / f"part[a]*-{n}", [{"n": [n]}] * 2 * bool(n)) for n in (10, 0, 2, 1)]
    assert read(files) == {"n": [[1], [1], [2], [2], [10], [10]]}
    with pytest.raises(SettingsError, match="given twice"):
        read([*files, files[0]])


@pytest.mark.parametrize("schema", [None, SCHEMA, {"columns": [{"name": "ids", "type": "float64", "rank": 0}]}])
def test_mindspore_reads_the_same(path, schema):
    from mindspore.dataset import TFRecordDataset

    file = schema and str(saved(path, schema))
    names = None if schema else ["ids", "score"]
    dataset = TFRecordDataset([str(path)], file, names, shuffle=False).batch(len(ROWS))
    (theirs,) = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    ours = from_tfrecord(path, schema=file, columns=names).arrays()
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        np.testing.assert_array_equal(array, theirs[name], strict=True)


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "i": st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**29), max_size=40),
                "f": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
                "é": st.lists(st.binary(max_size=200), max_size=3),
            }
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_values_that_tensorflow_writes_come_back(rows):
    features = parse_examples([tf_example(row) for row in rows], str)
    for name, kind in (("i", INT64), ("f", FLOAT), ("é", BYTES)):
        lists = features.column(name, kind)
        assert [lists[number].tolist() for number in range(len(rows))] == [row[name] for row in rows]


@pytest.mark.parametrize(
    "features",
    [
        entry(b"a", field(3, b"\x08\x01\x08\x02")),
        entry(b"a", field(3, field(1, b"\x01") + field(1, b"\x02"))),
        entry(b"a", field(3, field(1, b"\x09"))) + entry(b"a", field(3, field(1, b"\x01\x02"))),
        field(1, field(2, field(3, field(1, b"\x01\x02"))) + field(1, b"a")),
    ],
    ids=["unpacked", "in two parts", "key repeated", "value before key"],
)
def test_other_valid_encodings(tmp_path, features):
    assert read(write_tfrecord(tmp_path / "data", [{"a": [5, 6]}, field(1, features)])) == {"a": [[5, 6], [1, 2]]}


def test_changed_records_give_tensorflows_values_or_our_error():
    import tensorflow as tf

    agreed = 0
    for record in mutations(tf_example({**ROWS[3], "words": [b"a", b"", b"bc"]}), 1500):
        with suppress(DataError):
            features = parse_examples([record], str)
            ours = {name: features.column(name, kind or INT64)[0] for name, kind in features.kinds().items()}
            theirs = tf.train.Example.FromString(record).features.feature
            assert ours.keys() == set(theirs)
            for name, values in ours.items():
                kind = theirs[name].WhichOneof("kind")
                expected = np.array(list(getattr(theirs[name], kind).value) if kind else [], values.dtype)
                np.testing.assert_array_equal(values, expected)
            agreed += 1
    assert agreed > 100


def test_every_flipped_byte_and_every_cut_names_the_file_and_record(tmp_path):
    path = write_tfrecord(tmp_path / "data", ROWS[:5])
    content = path.read_bytes()
    ends = np.cumsum([len(tf_example(row)) + 16 for row in ROWS[:5]])
    for at in range(len(content)):
        flipped = content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        for damaged in [flipped] if at in (0, *ends) else [flipped, content[:at]]:
            path.write_bytes(damaged)
            with pytest.raises(DataError, match=f"data, record {np.searchsorted(ends, at, 'right')}: "):
                read(path)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_cut_or_changed_compressed_file_never_gives_other_rows(tmp_path, compression):
    path = write_tfrecord(tmp_path / "data", ROWS, compression)
    content = path.read_bytes()
    for at in range(1, len(content)):
        path.write_bytes(content[:at])
        with pytest.raises(DataError, match=r"data, record \d+: .*cut"):
            read(path)
    for changed in mutations(content, 200):
        path.write_bytes(changed)
        with suppress(DataError):
            assert read(path) == columns(ROWS)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"idz": [1, 2]}, "it has a column 'idz', which earlier records lack"),
        ({}, "there is no column 'ids'"),
        ({"ids": [1.0, 2.0]}, "column 'ids' holds floats, not integers"),
        ({"ids": [1]}, "column 'ids' has length 1, where earlier rows have 2"),
        (b"plain text", "it is not a tf.train.Example"),
        (field(1, entry(b"ids", field(3, field(1, b"\xff" * 10 + b"\1")))), "it is not a tf.train.Example"),
        (field(1, entry(b"ids", field(3, field(1, b"\1\2")))) + field(2, b""), "SequenceExample"),
    ],
)
def test_an_odd_record_is_named_within_its_own_file(tmp_path, odd, message):
    good = [{"ids": [1, 2]}] * 17
    with pytest.raises(DataError, match=f"b, record 17: .*{message}"):
        read([write_tfrecord(tmp_path / "a", good), write_tfrecord(tmp_path / "b", [*good, odd, *good])])


def test_a_list_that_is_empty_at_first_takes_its_kind_from_later_records(tmp_path):
    path = write_tfrecord(tmp_path / "data", [field(1, entry(b"x", b"")), {"x": [0.5]}])
    assert read(path, pad_to={"x": 2}) == {"x": [[0, 0], [0.5, 0]]}


def test_limits(tmp_path):
    length = struct.pack("<Q", tfrecord.MAX_RECORD_BYTES + 1)
    (tmp_path / "huge").write_bytes(gzip.compress(length + tfrecord.framed(length)[-4:]))
    with pytest.raises(DataError, match=r"record 0: it has 67,108,865 bytes, and the limit"):
        read(tmp_path / "huge")
    with pytest.raises(DataError, match=r"record 0: .*10,000"):
        read(write_tfrecord(tmp_path / "wide", [{str(name): [1] for name in range(MAX_FEATURES + 1)}]))


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "has no rows"), (b'{"question": "?"}', "not a TFRecord file"), (None, "No such")]
)
def test_files_that_hold_no_records(tmp_path, content, message):
    if content is not None:
        (tmp_path / "data").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path / "data")


def test_a_file_that_changes_midway_is_an_error(path):
    stream = from_tfrecord(path)
    batches = iter(stream)
    next(batches)
    write_tfrecord(path, ROWS[::-1] * 2)
    for unread in (batches, stream):
        with pytest.raises(DataError, match="changed while in use"):
            list(unread)


@pytest.mark.parametrize("hashed", [True, False])
def test_new_permissions_or_a_hard_link_are_no_change(path, monkeypatch, hashed):
    if not hashed:
        monkeypatch.setattr("bridge.record_files.files.MAX_FINGERPRINTED_BYTES", 0)
    stream = from_tfrecord(path)
    batches = iter(stream)
    next(batches)
    path.chmod(0o400)
    path.with_name("link").hardlink_to(path)
    assert len(list(batches)) + 1 == len(list(stream)) == len(ROWS)


@pytest.mark.parametrize(
    "name", ["~/data", "~/data/*.tfrecord", "~/**/part-*", ["~/data/part-10.tfrecord", "~/data/*2.*"]]
)
def test_home_folders_and_patterns(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "data").mkdir()
    for number in (10, 2):
        write_tfrecord(tmp_path / f"data/part-{number}.tfrecord", [{"n": [number]}])
    assert read(name) == {"n": [[2], [10]]}
    with pytest.raises(DataError, match="matches no file"):
        read("~/*.absent")


def test_the_fingerprint_follows_content_and_settings_but_not_the_name(path):
    other = path.with_name("other")
    other.write_bytes(path.read_bytes())
    assert from_tfrecord(path).fingerprint == from_tfrecord(other).fingerprint
    settings = [{}, {"limit": 2}, {"batch_size": 2}, {"columns": ["ids"]}, {"schema": saved(path, SCHEMA)}]
    settings += [{"pad_to": {"ids": 5}, "pad_value": value} for value in (0, 1)]
    streams = [from_tfrecord(path, **one) for one in settings] + [from_tfrecord(write_tfrecord(other, ROWS[::-1]))]
    assert len({stream.fingerprint for stream in streams}) == len(streams)


def test_a_schemas_row_count_never_caps_the_rows(path):
    with pytest.warns(DataWarning, match="numRows 4, but the files hold 10"):
        assert len(read(path, schema=saved(path, {**SCHEMA, "numRows": 4}))["ids"]) == 10


def test_a_schema_can_make_bytes_numbers(path):
    schema = saved(path, {"columns": {"text": {"type": "uint8", "rank": 1}}})
    assert read(path, schema=schema) == {"text": [list(row["text"][0]) for row in ROWS]}


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"ids": {"type": "int32"}}, "record 0: column 'ids' has the value 1099511627776, which does not fit int32"),
        ({"score": {"type": "int32"}}, "record 1: column 'score' has the value 0.25"),
        ({"ids": {"type": "int64", "shape": [3]}}, r"record 0: column 'ids' has 4 values.*\[3\]"),
        ({"ids": {"type": "string"}}, "record 0: column 'ids' holds numbers, not text"),
        ({"ids": {"type": "int46"}}, "schema.json, column 'ids': unknown type"),
        ({"id": {"type": "int64"}}, "record 0: there is no column 'id'; did you mean 'ids'"),
    ],
)
def test_a_schema_that_does_not_fit(path, declared, message):
    with pytest.raises(DataError, match=message):
        read(path, schema=saved(path, {"columns": declared}))


def test_any_schema_gives_a_result_or_our_error(path):
    texts = [json.dumps(one).encode() for one in json_mutations(SCHEMA)]
    refused = 0
    for text in [*texts, *mutations(json.dumps(SCHEMA).encode(), 100), b"[" * 10**5, b" " * (2 << 20)]:
        path.with_name("schema").write_bytes(text)
        try:
            assert all(len(rows) == 10 for rows in read(path, schema=path.with_name("schema")).values())
        except BridgeError:
            refused += 1
    assert 100 < refused < len(texts) + 100


def test_tensorflow_reads_what_we_write(tmp_path):
    import tensorflow as tf

    arrays = {
        "ids": np.arange(1200, dtype=np.int32).reshape(300, 2, 2) - 5,
        "score": np.arange(300) / 4,
        "flag": np.arange(300) > 7,
        "text": np.array([f"é{row}" for row in range(300)]),
    }
    write_file(tmp_path / "data", tfrecord_blocks(arrays))
    types = {"ids": ([2, 2], tf.int64), "score": ([], tf.float32), "flag": ([], tf.int64), "text": ([], tf.string)}
    (records,) = tf.data.TFRecordDataset(str(tmp_path / "data")).batch(999)
    parsed = tf.io.parse_example(records, {name: tf.io.FixedLenFeature(*kind) for name, kind in types.items()})
    for name, array in {**arrays, "text": np.char.encode(arrays["text"])}.items():
        assert parsed[name].numpy().tolist() == array.tolist()
    with pytest.raises(DataError, match="number of rows"):
        list(tfrecord_blocks({"a": np.arange(2), "b": np.arange(3)}))


def test_no_framework_is_imported(path):
    code = "import bridge, sys; bridge.from_tfrecord(sys.argv[1]).arrays(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True).stdout
    assert not {"tensorflow", "mindspore", "pandas", "pyarrow"} & set(modules.split())
