"""Write arrays as a TFRecord file, without TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..casting import cast_exactly
from ..errors import DataError
from ..ragged import Array
from .example_proto import example_class
from .framing import framed

_ROWS_A_BLOCK = 256


def tfrecord_blocks(arrays: Mapping[str, Array]) -> Iterator[bytes]:
    """The bytes of a plain file with one `tf.train.Example` a row; the same arrays always give the same bytes.

    Each row is flattened. Integers and booleans are stored as int64, floats as float32, and text as UTF-8.
    """
    sizes = {name: len(array) for name, array in arrays.items()}
    if len(set(sizes.values())) > 1:
        raise DataError(f"the columns differ in their number of rows: {sizes}")
    new_example = example_class()
    for start in range(0, max(sizes.values(), default=0), _ROWS_A_BLOCK):
        lists = {name: _lists(name, array[start : start + _ROWS_A_BLOCK]) for name, array in arrays.items()}
        records = []
        for row in range(min(_ROWS_A_BLOCK, max(sizes.values()) - start)):
            example = new_example()
            features = example.features.feature
            for name, (field, rows) in lists.items():
                getattr(features[name], field).value.extend(rows[row])
            records.append(framed(example.SerializeToString(deterministic=True)))
        yield b"".join(records)


def _lists(name: str, array: Array) -> tuple[str, list[list[Any]]]:
    rows = array.reshape(len(array), array.size // len(array))
    if rows.dtype.kind in "OSU":
        return "bytes_list", [
            [text.encode() if isinstance(text, str) else text for text in row] for row in rows.tolist()
        ]
    field, dtype = ("float_list", "float32") if rows.dtype.kind == "f" else ("int64_list", "int64")
    return field, cast_exactly(rows, np.dtype(dtype), f"column {name!r}").tolist()
