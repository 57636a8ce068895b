"""Named arrays as `.npy` files: written shard by shard, joined in flat memory, and opened memory-mapped."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .artifacts import Stage
from .checksums import FileRecord, file_blocks, write_file
from .errors import DataError, first_line
from .ragged import Array


def raw_bytes(array: Array) -> memoryview:
    """C order, little-endian, without a copy where it already is."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def npy_blocks(array: Array) -> list[bytes | memoryview]:
    return [_npy_header(array.dtype, array.shape), raw_bytes(array)]


def write_npy(path: str | Path, array: Array) -> FileRecord:
    return write_file(path, npy_blocks(array))


def open_npy(path: Path) -> Array:
    """Memory-mapped and read-only. Nothing is ever unpickled."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))  # type: ignore[no-untyped-call,unused-ignore]
    except Exception as error:  # numpy's header parser lets errors of many kinds through
        raise DataError(f"{path} is not a readable .npy array: {first_line(error)}") from None


def part_path(stage: Stage, name: str, index: int) -> Path:
    return stage.work / f"{index}-{name.removesuffix('.npy')}.npy"


def write_parts(stage: Stage, index: int, arrays: Mapping[str, Array]) -> dict[str, FileRecord]:
    """One shard's piece of each array, as `ShardResult.files`."""
    paths = {name: part_path(stage, name, index) for name in arrays}
    return {f"work/{path.name}": write_npy(path, arrays[name]) for name, path in paths.items()}


def join_parts(stage: Stage, names: Iterable[str], shards: int, threads: int = 1) -> dict[str, FileRecord]:
    """Join each array's pieces along the first axis, into `NAME.npy` in `stage.out`.

    A name with another extension is a plain file, whose pieces are its bytes.
    """

    def join(name: str) -> tuple[str, FileRecord]:
        parts = [part_path(stage, name, index) for index in range(shards)]
        file = name if "." in name else f"{name}.npy"
        return file, write_file(stage.out / file, _joined_blocks(parts, with_header=file.endswith(".npy")))

    with ThreadPoolExecutor(threads) as pool:
        return dict(pool.map(join, names))


def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    fields = {"descr": dtype.newbyteorder("<").str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)  # type: ignore[no-untyped-call,unused-ignore]
    return header.getvalue()


def _joined_blocks(parts: Sequence[Path], with_header: bool) -> Iterator[bytes]:
    headers = []
    for part in parts:
        with open(part, "rb") as file:
            np.lib.format.read_magic(file)  # type: ignore[no-untyped-call,unused-ignore]
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)  # type: ignore[no-untyped-call,unused-ignore]
            headers.append((shape[0], file.tell()))
    if with_header:
        yield _npy_header(dtype, (sum(length for length, _ in headers), *shape[1:]))
    for part, (_, start) in zip(parts, headers, strict=True):
        yield from file_blocks(part, start)
