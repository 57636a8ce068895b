"""A model's signature: the names, dtypes and shapes of what it takes and gives, read from an ONNX file's graph.

`onnx.load` reads the weights that a file holds, and needs twice its size in memory. Here the file is walked as
protocol buffer fields, the tensors' values are stepped over unread, and onnx parses what is left.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from ..arguments import as_path
from ..errors import DataError, SettingsError, argument, first_line, require

# Exporters put these between an input and its embedding lookup, and between a table and its lookup.
_PASS_IDS_ON = {"Add", "Cast", "Clip", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Where"}
_PASS_TABLES_ON = {"Cast", "DequantizeLinear", "Identity"}
# For each lookup operator, the places of its ids and its table among its inputs.
_LOOKUPS = {"Gather": (1, 0), "EmbedLayerNormalization": (0, 2), "QEmbedLayerNormalization": (0, 2)}
_INT8_PRODUCTS = {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"}
_DTYPES = {"float": "float32", "double": "float64"}
_DEVICE_FORMATS = {
    ".mindir": "a MindSpore model (MindIR)",
    ".air": "a MindSpore model for atc (AIR)",
    ".om": "a model that atc has compiled for Ascend",
}

# These are field numbers of onnx.proto. A dict is a message to look into, and None is a field to leave out.
_TENSOR = dict.fromkeys((4, 5, 6, 7, 9, 10, 11))
_GRAPH = {5: _TENSOR, 1: {5: {5: _TENSOR}}}  # initializer, and node.attribute.t
_MODEL = {7: _GRAPH}
_VARINT, _FIXED_BYTES, _SIZED = 0, {1: 8, 5: 4}, 2
_SMALL_BYTES = 4096


@dataclass(frozen=True)
class Tensor:
    """One input or output of a model."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    """A free axis is its name or None. The whole is None if the model does not state the rank."""

    def size(self, axis: int) -> int | None:
        """Give the size of an axis, or None if it is free or absent."""
        size = self.shape[axis] if self.shape and axis < len(self.shape) else None
        return size if isinstance(size, int) else None

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(self.size(axis) in (None, n) for axis, n in enumerate(shape))


@dataclass(frozen=True)
class Signature:
    """What a model takes and gives, in the order that a runner binds them."""

    path: Path
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    metadata: Mapping[str, str] = field(default_factory=dict, repr=False)
    table_rows: Mapping[str, int] = field(default_factory=dict)
    """The rows of the embedding table that an input indexes, for the inputs where one was found."""
    weights_fault: str | None = None
    """A message, if a file of external weights is missing or cut."""
    positions: int | None = None
    """The longest row that the model has position embeddings for, if the graph shows it."""
    is_int8: bool = False
    """Whether it has been quantized for ONNX Runtime on a CPU."""

    def fixed_size(self, axis: int) -> int | None:
        """Give the size that the model's inputs fix for an axis, or None if it is free."""
        return next(filter(None, (tensor.size(axis) for tensor in self.inputs)), None)

    def outputs_for(self, shapes: Iterable[tuple[int, ...]]) -> list[dict[str, Any]]:
        """Describe the outputs as JSON, for inputs of these shapes. An axis that these do not settle is None."""
        pairs = zip(self.inputs, shapes, strict=True)
        sizes = {axis: n for tensor, shape in pairs for axis, n in zip(tensor.shape or (), shape, strict=False) if axis}
        return [
            {
                "name": tensor.name,
                "dtype": tensor.dtype,
                "shape": tensor.shape and [sizes.get(axis) if isinstance(axis, str) else axis for axis in tensor.shape],
            }
            for tensor in self.outputs
        ]


def read_signature(model: Signature | str | os.PathLike[str]) -> Signature:
    """Read an ONNX file's signature, without loading its weights."""
    if isinstance(model, Signature):
        return model
    if not isinstance(model, str | os.PathLike):
        raise SettingsError(f"{argument('model')} is the path of an ONNX file, not a {type(model).__name__}")
    path = as_path(model)
    if path.suffix == ".keras":
        raise SettingsError(f"{path} is not ONNX, which devices take; `squad-data convert` makes an ONNX file of it")
    if kind := _DEVICE_FORMATS.get(path.suffix.lower()):
        raise DataError(
            f"{path} is {kind}, and only an ONNX file can be read or run here; to write its input files, give "
            f"`export` no {argument('model')}, but {argument('layout')}, or {argument('inputs')} and "
            f"{argument('dtype')}"
        )
    proto = read_graph(path)
    graph = proto.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if _is_constant(node)}
    # Old exporters list the weights among the inputs too.
    inputs = tuple(_tensor(value) for value in graph.input if value.name not in constants)
    if not inputs or not graph.output or not proto.opset_import:
        raise DataError(f"{path} is not a whole ONNX model: it has no inputs, outputs or operator set")
    tables = {name: tensor.dims[0] for name, tensor in constants.items() if len(tensor.dims) == 2}
    table_rows = _table_rows(graph, inputs, tables)
    return Signature(
        path,
        inputs,
        tuple(map(_tensor, graph.output)),
        {entry.key: entry.value for entry in proto.metadata_props},
        table_rows,
        _weights_fault(path, constants.values()),
        table_rows.get("position_ids") or _sliced_table_rows(graph, tables, constants),
        any(node.op_type in _INT8_PRODUCTS for node in graph.node),
    )


def _is_constant(node: Any) -> bool:
    return bool(node.op_type == "Constant" and node.output and node.attribute)


def _tensor(value: Any) -> Tensor:
    tensor = value.type.tensor_type
    names = {number: name.lower() for name, number in require("onnx", "onnx").TensorProto.DataType.items()}
    dtype = names.get(tensor.elem_type, "undefined")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else axis.dim_param or None for axis in tensor.shape.dim)
    return Tensor(value.name, _DTYPES.get(dtype, dtype), shape if tensor.HasField("shape") else None)


def _table_rows(graph: Any, inputs: Iterable[Tensor], tables: dict[str, int]) -> dict[str, int]:
    """Follow each input to the lookup that it feeds. ONNX lists a node after those that it reads, so one pass does."""
    origins = {tensor.name: tensor.name for tensor in inputs}
    found: dict[str, int] = {}
    for node in graph.node:
        reads = dict(enumerate(node.input))
        if node.op_type in _LOOKUPS:
            ids, table = (reads.get(place) for place in _LOOKUPS[node.op_type])
            if ids in origins and table in tables:
                found.setdefault(origins[ids], tables[table])
        if node.op_type in _PASS_TABLES_ON and reads.get(0) in tables:
            tables |= dict.fromkeys(node.output, tables[reads[0]])
        sources = {origins[name] for name in node.input if name in origins}
        if node.op_type in _PASS_IDS_ON and len(sources) == 1:
            origins |= dict.fromkeys(node.output, sources.pop())
    return found


def _sliced_table_rows(graph: Any, tables: Mapping[str, int], constants: Mapping[str, Any]) -> int | None:
    """Find the position table of a model that takes `table[:length]`, and give its number of rows."""
    slices = (node.input for node in graph.node if node.op_type == "Slice" and len(node.input) == 3)
    return next((tables[table] for table, _, end in slices if table in tables and end not in constants), None)


def _weights_fault(path: Path, tensors: Iterable[Any]) -> str | None:
    for tensor in tensors:
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            file = path.parent / str(place.get("location"))
            end = sum(int(place[key]) for key in ("offset", "length") if str(place.get(key)).isdecimal())
            if not os.path.isfile(file) or file.stat().st_size < end:
                state = "cut short" if os.path.isfile(file) else "missing"
                return f"{path} keeps its weights in {file}, which is {state}; copy the two together"
    return None


def read_graph(path: Path) -> Any:
    """Give the `onnx.ModelProto`, in which large tensors have a name and a shape but no values."""
    from google.protobuf.message import DecodeError

    onnx = require("onnx", "onnx")
    try:
        with open(path, "rb") as file:
            return onnx.ModelProto.FromString(_copy_message(file, os.fstat(file.fileno()).st_size, _MODEL))
    except OSError as error:
        advice = "" if path.suffix == ".onnx" else "; if it is a checkpoint, `squad-data convert` makes an ONNX file"
        raise DataError(f"cannot read the model {path}: {error.strerror}{advice}") from None
    except (DecodeError, ValueError) as error:
        raise DataError(f"{path} is damaged, or is not an ONNX model: {first_line(error)}") from None


def _copy_message(file: BinaryIO, end: int, fields: dict[int, Any]) -> bytes:
    """Copy the message that lies between the file's position and `end`, less the fields to leave out."""
    kept = bytearray()
    while file.tell() < end:
        key = _read_varint(file)
        number, kind = key >> 3, key & 7
        if number and kind == _VARINT:
            kept += _varint(key) + _varint(_read_varint(file))
            continue
        if kind != _SIZED and kind not in _FIXED_BYTES:
            raise ValueError("it is in another format")
        size = _read_varint(file) if kind == _SIZED else _FIXED_BYTES[kind]
        if file.tell() + size > end:
            raise ValueError("it ends too soon")
        if number not in fields or size <= _SMALL_BYTES:
            content = file.read(size)
        elif fields[number] is None:
            file.seek(size, os.SEEK_CUR)
            continue
        else:
            content = _copy_message(file, file.tell() + size, fields[number])
        kept += _varint(key) + (_varint(len(content)) if kind == _SIZED else b"") + content
    return bytes(kept)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("it ends too soon")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
