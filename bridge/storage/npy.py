"""Named arrays as `.npy` files: written shard by shard, joined in flat memory, and opened memory-mapped."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError, first_line
from ..ragged import Array
from .atomic import Stage
from .checksums import FileRecord, file_blocks, write_file

_MAX_HEADER_BYTES = 10_000
_PREAMBLE = re.compile(rb"\x93NUMPY(?:\x01\x00(..)|[\x02\x03]\x00(....))", re.DOTALL)
_FIELDS = [
    re.compile(rf"""['"]{name}['"]\s*:\s*{value}""", re.ASCII)
    for name, value in {
        "descr": r"""['"]([<>|=]?[biufcmMSU]\d+(?:\[\w+\])?)['"]""",
        "fortran_order": "(True|False)",
        "shape": r"\(([\d\s,L]*)\)",
    }.items()
]


@dataclass(frozen=True)
class _Header:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    size: int


def raw_bytes(array: Array) -> memoryview:
    """Give the bytes in C order, little-endian, without a copy where it already is."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def npy_blocks(array: Array) -> list[bytes | memoryview]:
    return [_npy_header(array.dtype, array.shape), raw_bytes(array)]


def write_npy(path: str | Path, array: Array) -> FileRecord:
    return write_file(path, npy_blocks(array))


def open_npy(path: Path) -> Array:
    """Open an array memory-mapped and read-only. Nothing is ever unpickled."""
    try:
        header = _read_header(path)
        order: Any = "F" if header.fortran_order else "C"
        return np.asarray(np.memmap(path, header.dtype, "r", header.size, header.shape, order))
    except (OSError, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"{path} is not a readable .npy array: {first_line(error)}") from None


def part_path(stage: Stage, name: str, index: int | str) -> Path:
    return stage.work / f"{index}-{name.removesuffix('.npy')}.npy"


def write_parts(stage: Stage, index: int | str, arrays: Mapping[str, Array]) -> dict[str, FileRecord]:
    """Write one shard's piece of each array, and give the files for `ShardResult.files`."""
    paths = {name: part_path(stage, name, index) for name in arrays}
    return {f"work/{path.name}": write_npy(path, arrays[name]) for name, path in paths.items()}


def join_parts(stage: Stage, names: Iterable[str], shards: int) -> None:
    """Join the pieces of each array, as `joined_part` does, and note the files for the manifest."""
    for name in names:
        stage.note(joined_part(stage, range(shards), name))


def joined_part(stage: Stage, shards: Iterable[int | str], name: str) -> dict[str, FileRecord]:
    """Join these shards' pieces of an array along the first axis, into `NAME.npy` in `stage.out`, and give the file.

    A name with another extension is a plain file, whose pieces are its bytes.
    """
    parts, file = [part_path(stage, name, index) for index in shards], name if "." in name else f"{name}.npy"
    return {file: write_file(stage.out / file, _joined_blocks(parts, with_header=file.endswith(".npy")))}


def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": dtype.newbyteorder("<").str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)  # type: ignore[no-untyped-call,unused-ignore]
    return header.getvalue()


def _read_header(path: Path) -> _Header:
    """numpy's own reader calls `ast.parse`, which on Python 3.11 fails at random when two threads are in it.

    A lock of ours would not help, because the other thread may be anyone's, such as one that formats a traceback.
    """
    with open(path, "rb") as file:
        start = file.read(_MAX_HEADER_BYTES)
    if not (preamble := _PREAMBLE.match(start)):
        raise ValueError("it does not start as one")
    size = preamble.end() + int.from_bytes(preamble[1] or preamble[2], "little")
    text = start[preamble.end() : size].decode("latin-1")
    fields = [found[1] for field in _FIELDS if (found := field.search(text))]
    if size > len(start) or len(fields) < len(_FIELDS):
        raise ValueError("its header is cut, or describes neither numbers nor text")
    descr, fortran_order, shape = fields
    return _Header(np.dtype(descr), tuple(map(int, re.findall(r"\d+", shape))), fortran_order == "True", size)


def _joined_blocks(parts: Sequence[Path], with_header: bool) -> Iterator[bytes]:
    headers = [_read_header(part) for part in parts]
    if with_header:
        yield _npy_header(headers[-1].dtype, (sum(header.shape[0] for header in headers), *headers[-1].shape[1:]))
    for part, header in zip(parts, headers, strict=True):
        yield from file_blocks(part, header.size)
