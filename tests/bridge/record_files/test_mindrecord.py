import numpy as np
import pytest

from bridge import DataError, DataWarning, from_mindrecord
from tests.bridge.record_files.records import write_mindrecord

SCHEMA = {
    "n": {"type": "int32"},
    "ids": {"type": "int64", "shape": [-1]},
    "grid": {"type": "float32", "shape": [2, 2]},
    "text": {"type": "string"},
    "blob": {"type": "bytes"},
}
PAD = {"ids": 3}


def rows(count):
    return [
        {
            "n": n,
            "ids": np.arange(1 + n % 3),
            "grid": np.full((2, 2), n, "f4"),
            "text": f"é{n}",
            "blob": b"x\0" * (n + 1),
        }
        for n in range(count)
    ]


def test_every_kind_of_field_across_several_pages(tmp_path):
    data = rows(400)
    stream = from_mindrecord(write_mindrecord(tmp_path / "data", data, SCHEMA), pad_to=PAD, pad_value=-1)
    found = stream.arrays()
    assert (stream.rows, found["n"].dtype, found["n"].tolist()) == (400, np.int32, list(range(400)))
    assert found["ids"][:3].tolist() == [[0, -1, -1], [0, 1, -1], [0, 1, 2]]
    np.testing.assert_array_equal(found["grid"], np.stack([row["grid"] for row in data]), strict=True)
    assert found["text"].tolist() == [row["text"].encode() for row in data]
    assert found["blob"].ravel().tolist() == [row["blob"] for row in data]


def test_shards_are_read_one_after_another_and_indexes_are_passed_over(tmp_path):
    shards = write_mindrecord(tmp_path / "data", rows(25), SCHEMA, shards=12)
    with pytest.warns(DataWarning, match="11 unnamed shards of the set's 12"):
        each = [from_mindrecord(shard, columns=["n"]).arrays()["n"].tolist() for shard in shards[:2]]
    found = from_mindrecord(sorted(tmp_path.iterdir(), reverse=True), columns=["n"]).arrays()["n"].tolist()
    assert found[: len(each[0] + each[1])] == each[0] + each[1]
    assert sorted(found) == list(range(25))


def test_an_empty_shard_is_no_fault(tmp_path):
    assert from_mindrecord(write_mindrecord(tmp_path / "data", rows(2), SCHEMA, shards=3), pad_to=PAD).rows == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-3]), "data is cut"),
        (lambda path: path.write_bytes(b"something else"), "data is not a MindRecord file"),
        (lambda path: path.with_name("data.db").unlink(), "needs its index, data.db"),
        (lambda path: path.with_name("data.db").write_bytes(b"?" * 4096), r"MindSpore cannot read .*data: \S"),
        (lambda path: path.with_name("other.db").rename(path.with_name("data.db")), "data"),
        (lambda path: path.with_name("other").rename(path), "was written as other"),
    ],
)
def test_damage_names_the_file(tmp_path, damage, message):
    write_mindrecord(tmp_path / "other", rows(3), SCHEMA)
    (path,) = write_mindrecord(tmp_path / "data", rows(5), SCHEMA)
    damage(path)
    with pytest.raises(DataError, match=message):
        from_mindrecord(path, pad_to=PAD).arrays()


def test_a_ragged_or_differing_column_is_named(tmp_path):
    files = write_mindrecord(tmp_path / "a", rows(5), SCHEMA)
    with pytest.raises(DataError, match="a, record 1: column 'ids' has length 2"):
        from_mindrecord(files).arrays()
    files += write_mindrecord(tmp_path / "b", [{"n": 9}], {"n": {"type": "int32"}})
    with pytest.raises(DataError, match="differ in column"):
        from_mindrecord(files, pad_to=PAD)
    assert from_mindrecord(files, columns=["n"]).arrays()["n"].tolist() == [0, 1, 2, 3, 4, 9]
