import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import DataError, from_numpy


def test_dense_arrays_are_not_copied_and_workers_can_share_the_stream():
    array = np.arange(12).reshape(6, 2)
    stream = from_numpy(array, batch_size=4)
    assert np.shares_memory(next(iter(stream)).arrays["column_0"], array)
    assert next(pickle.loads(pickle.dumps(stream)).batches(1)).arrays["column_0"].tolist() == [[8, 9], [10, 11]]


def test_byte_order_and_text_are_made_plain():
    found = from_numpy(
        {"n": np.arange(2, dtype=">i4"), "text": [b"a\0", "é"], "pair": [["a", "b"], ["c", "d"]]}
    ).arrays()
    assert (found["n"].dtype, found["n"].tolist()) == (np.int32, [0, 1])
    assert (found["text"].tolist(), found["pair"].tolist()) == ([b"a\0", "é".encode()], [[b"a", b"b"], [b"c", b"d"]])


@given(st.lists(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=2), max_size=5), st.integers(1, 6))
def test_nested_lists_are_padded_on_every_axis(rows, limit):
    rows = [*rows, [[1]]]
    expected = np.full((len(rows), 2, 3), -1)
    for number, row in enumerate(rows):
        for place, inner in enumerate(row):
            expected[number, place, : len(inner)] = inner
    found = from_numpy({"x": rows}, pad_to={"x": (2, 3)}, pad_value=-1, limit=limit).arrays()["x"]
    np.testing.assert_array_equal(found, expected[:limit], strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.arange(2), "b": np.arange(3)}, "differ in their number of rows"),
        ({"a": 1}, "column 'a' is of type int"),
        ({"a": []}, "no rows"),
        ({}, "no columns"),
        ({"a": [1, None]}, "row 1: column 'a' has a missing value"),
        ({"a": ["x", 1]}, "column 'a' has a value of type int"),
        ({"a": [[1], 2]}, "column 'a' mixes lists"),
        ({"a": [2**63 + 1, -1]}, "column 'a'"),
        ({"a": [2**53 + 1, 0.5]}, "column 'a'"),
        ({"a": np.ones(2, complex)}, "column 'a' holds complex128"),
        ({"a": np.ma.masked_equal([1, 2], 2)}, "column 'a' has masked"),
        ({"a_b": [1], "a": {"b": [2]}}, "two columns would be named 'a_b'"),
    ],
)
def test_what_cannot_be_columns_is_refused(arrays, message):
    with pytest.raises(DataError, match=message):
        from_numpy(arrays)


def test_numbers_kept_as_objects_are_numbers():
    found = from_numpy(np.array([[1, 2], [3, 4]], object)).arrays()["column_0"]
    np.testing.assert_array_equal(found, np.array([[1, 2], [3, 4]]), strict=True)
