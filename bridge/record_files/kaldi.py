"""Matrices in Kaldi archives: float, double, the three compressed forms, and text.

A location is `file.ark:offset` and names a file, whatever it looks like: nothing is run or unpickled.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

import numpy as np

from ..casting import cast_exactly
from ..errors import DataError
from ..ragged import Array
from ..reading.inputs import InputFile

MAX_MATRIX_VALUES = 1 << 25
"""Over an hour of 80 features every 10 ms."""
MAX_TEXT_MATRIX_BYTES = 64 << 20

_FLOAT = np.float32


def split_location(location: str) -> tuple[str, int]:
    """Give the file's name and the matrix's offset, which is 0 for a file that holds just one matrix."""
    if location.strip().endswith("|") or location.strip().startswith("|") or location == "-":
        raise DataError(f"{location!r} is a command, and commands are never run; write its output with copy-feats")
    if location.endswith("]"):
        raise DataError(f"{location!r} selects part of a matrix, which is not read; write that part with copy-feats")
    match = re.fullmatch(r"(.+):([0-9]{1,18})", location, re.DOTALL)
    return (match[1], int(match[2])) if match else (location, 0)


def read_matrix(source: InputFile, offset: int) -> Array:
    """Read one matrix as a float32 `(frames, features)` array."""
    with source.opened() as file:
        try:
            if offset >= source.size:
                raise DataError(f"the file ends at byte {source.size:,}; copy it again, or correct the offset")
            file.seek(offset)
            head = file.read(64)
            if head.lstrip().startswith(b"["):
                file.seek(offset + head.index(b"[") + 1)
                return _text(file)
            mark = head[: head.find(b" ") + 1]
            if mark not in _READERS:
                kind = "a pickle, and pickles are never loaded" if head[0] == 0x80 or head[:3] == b"PKL" else ""
                raise DataError(
                    f"this is {kind or 'not the start of a Kaldi matrix'}; name a matrix in a Kaldi archive"
                )
            file.seek(offset + len(mark))
            with np.errstate(all="ignore"):
                return _READERS[mark](file)
        except DataError as error:
            raise DataError(f"{source.name}:{offset}: {error}") from None


def _take(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise DataError("the file is cut inside this matrix; copy it again")
    return data


def _array(file: BinaryIO, dtype: str, rows: int, columns: int) -> Array:
    _check_size(rows, columns)
    return np.frombuffer(_take(file, rows * columns * np.dtype(dtype).itemsize), dtype).reshape(rows, columns)


def _check_size(rows: int, columns: int) -> None:
    if min(rows, columns) < 0 or max(rows, 1) * max(columns, 1) > MAX_MATRIX_VALUES:
        raise DataError(f"the matrix claims {rows:,} by {columns:,} values, and the limit is {MAX_MATRIX_VALUES:,}")


def _plain(dtype: str, file: BinaryIO) -> Array:
    row_width, rows, column_width, columns = struct.unpack("<bibi", _take(file, 10))
    if (row_width, column_width) != (4, 4):
        raise DataError("the matrix's header is damaged; copy the file again")
    return cast_exactly(_array(file, dtype, rows, columns), np.dtype(_FLOAT), "the matrix")


def _compressed_header(file: BinaryIO) -> tuple[np.float32, np.float32, int, int]:
    least, span, rows, columns = struct.unpack("<ffii", _take(file, 16))
    _check_size(rows, columns)
    return _FLOAT(least), _FLOAT(span), rows, columns


def _evenly_compressed(dtype: str, file: BinaryIO) -> Array:
    least, span, rows, columns = _compressed_header(file)
    step = _FLOAT(float(span) * (1 / np.iinfo(dtype).max))
    return least + _array(file, dtype, rows, columns).astype(_FLOAT) * step


def _compressed_by_quartiles(file: BinaryIO) -> Array:
    """Each column has its least value, two quartiles and its greatest; a byte is a place between two of them."""
    least, span, rows, columns = _compressed_header(file)
    marks = least + span * _FLOAT(1 / 65535) * _array(file, "<u2", columns, 4).astype(_FLOAT)
    codes = _array(file, "u1", columns, rows)
    part = (codes > 64).astype(np.uint8) + (codes > 192)
    low, gap = np.take_along_axis(marks, part, 1), np.take_along_axis(np.diff(marks), part, 1)
    # Kaldi multiplies in float and then scales in double; the same steps give the same bits.
    above = gap * (codes - np.array([0, 64, 192], _FLOAT)[part]) * np.array([1 / 64, 1 / 128, 1 / 63])[part]
    matrix: Array = (low + above).T.astype(_FLOAT)
    return matrix


def _text(file: BinaryIO) -> Array:
    lines, left = [b""], MAX_TEXT_MATRIX_BYTES
    while b"]" not in lines[-1]:
        lines.append(file.readline(left))
        left -= len(lines[-1])
        if not lines[-1]:
            raise DataError(f"the text matrix is cut, or is larger than the limit of {MAX_TEXT_MATRIX_BYTES:,} bytes")
    lines[-1] = lines[-1].partition(b"]")[0]
    rows = [line.decode("latin-1") for line in lines if line.strip()]
    try:
        matrix = np.loadtxt(rows, ndmin=2, comments=None) if rows else np.empty((0, 0))
    except ValueError:
        raise DataError("the text matrix has something other than numbers, or rows of different lengths") from None
    return cast_exactly(matrix, np.dtype(_FLOAT), "the matrix")


_READERS: dict[bytes, Callable[[BinaryIO], Array]] = {
    b"\0BFM ": partial(_plain, "<f4"),
    b"\0BDM ": partial(_plain, "<f8"),
    b"\0BCM ": _compressed_by_quartiles,
    b"\0BCM2 ": partial(_evenly_compressed, "<u2"),
    b"\0BCM3 ": partial(_evenly_compressed, "u1"),
}
