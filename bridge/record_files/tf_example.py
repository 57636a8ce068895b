"""Parse many `tf.train.Example` records into columns at once.

numpy steps through all the records together, in the one plain encoding that writers use. A record in any other valid
encoding is first rewritten in that form by the protobuf library, which also decides what is invalid.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..adapters.values import Locate
from ..errors import DataError, suggest
from ..ragged import Array, Ragged, offsets_of

MAX_FEATURES = 10_000
"""The most features in one record."""
EMPTY, BYTES, FLOAT, INT64 = range(4)
"""The kinds of feature. The last three are also their field numbers."""
KIND_NAMES = ("nothing", "bytes", "floats", "integers")

_LENGTH_DELIMITED = 2
_MAX_LENGTH_BYTES = 4
_MAX_VARINT_BYTES = 10
_VARINT_BYTES_IN_32_BITS = 4
_SLACK = bytes(8)


@dataclass(frozen=True, eq=False)
class ParsedExamples:
    """Every feature of some records. `start` and `stop` bound its list message in `data`."""

    data: bytes
    count: int
    names: list[str]
    name: Array
    record: Array
    kind: Array
    start: Array
    stop: Array
    locate: Locate

    def kinds(self) -> dict[str, int]:
        """Each column's kind in the first record that has it."""
        kinds = {}
        for number, name in enumerate(self.names):
            found = self.kind[self.name == number]
            kinds[name] = int(found[np.argmax(found != EMPTY)])
        return kinds

    def first_record_with(self, name: str) -> int:
        return int(self.record[self.name == self.names.index(name)].min())

    def column(self, name: str, kind: int) -> Ragged:
        """Give each record's list. Integers come in a narrow dtype if they fit one, which spares two wide copies."""
        own = np.flatnonzero(self.name == (self.names.index(name) if name in self.names else -1))
        if len(own) < self.count:
            record = int(np.setdiff1d(np.arange(self.count), self.record[own])[0])
            others = [self.names[number] for number in self.name[self.record == record]]
            raise DataError(f"{self.locate(record)}: there is no column {name!r}; {suggest(name, others)}")
        own = own[np.argsort(self.record[own], kind="stable")]
        start, stop = self.start[own], self.stop[own]
        for record in np.flatnonzero((self.kind[own] != kind) & (start < stop))[:1].tolist():
            found = KIND_NAMES[self.kind[own[record]]]
            raise DataError(f"{self.locate(record)}: column {name!r} holds {found}, not {KIND_NAMES[kind]}")
        if kind == BYTES:
            return _strings(self.data, start, stop)
        start = np.where(start < stop, _fields(np.frombuffer(self.data, np.uint8), start)[1], stop)
        packed = _joined(self.data, start, stop)
        if kind == FLOAT:
            return Ragged.from_lengths(packed.view("<f4"), (stop - start) // 4)
        return _varints(packed, offsets_of(stop - start), self.locate)


def parse_examples(records: Sequence[bytes], locate: Locate) -> ParsedExamples:
    features, unusual = _scan(records, locate)
    if unusual.any():
        records = [_rewritten(record, row, locate) if unusual[row] else record for row, record in enumerate(records)]
        features, unusual = _scan(records, locate)
    if unusual.any():
        raise DataError(f"{locate(int(unusual.argmax()))}: it has a feature without a name, or over {MAX_FEATURES:,}")
    return features


@functools.cache
def example_class() -> Any:
    """Build the `tf.train.Example` message class with the protobuf library alone."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    types = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (name, value_type) in enumerate(zip(("bytes_list", "float_list", "int64_list"), types, strict=True), 1):
        values = field(name="value", number=1, type=value_type, label=field.LABEL_REPEATED)
        file.message_type.add(name=name, field=[values])
        feature.field.add(name=name, number=number, type_name=f".{name}", oneof_index=0)
    features = file.message_type.add(name="Features")
    features.nested_type.add(
        name="FeatureEntry",
        options={"map_entry": True},
        field=[
            field(name="key", number=1, type=field.TYPE_STRING),
            field(name="value", number=2, type_name=".Feature"),
        ],
    )
    features.field.add(name="feature", number=1, type_name=".Features.FeatureEntry", label=field.LABEL_REPEATED)
    file.message_type.add(name="Example", field=[field(name="features", number=1, type_name=".Features")])
    # A pool of our own cannot clash with TensorFlow's.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _fields(data: Array, at: Array) -> tuple[Array, Array, Array]:
    """The length-delimited field at each position: its number (0 if it is anything else), its start and its stop."""
    tag = data.take(at, mode="clip")
    length, start, more = np.zeros(len(at), np.int64), at + 1, np.ones(len(at), bool)
    for place in range(_MAX_LENGTH_BYTES):
        byte = data.take(start, mode="clip")
        length |= (byte & 0x7F).astype(np.int64) * more << 7 * place
        start, more = start + more, more & (byte > 0x7F)
        if not more.any():
            break
    return np.where((tag & 0x87 == _LENGTH_DELIMITED) & ~more, tag >> 3, 0), start, start + length


def _scan(records: Sequence[bytes], locate: Locate) -> tuple[ParsedExamples, Array]:
    """Give the features, and flag each record that is not in the plain encoding. If any is, ignore the features."""
    content = b"".join([*records, _SLACK])
    data = np.frombuffer(content, np.uint8)
    bounds = offsets_of(np.fromiter(map(len, records), np.int64, len(records)))
    ends = bounds[1:]
    number, at, stop = _fields(data, bounds[:-1])
    unusual = ((number != 1) | (stop != ends)) & (bounds[:-1] < ends)
    active = np.flatnonzero(~unusual & (at < ends))
    entries = [np.empty((3, 0), np.int64)]
    while len(active) and len(entries) <= MAX_FEATURES:
        number, start, stop = _fields(data, at[active])
        sound = (number == 1) & (stop <= ends[active])
        unusual[active[~sound]] = True
        entries.append(np.stack([active, start, stop])[:, sound])
        at[active] = stop
        active = active[sound & (stop < ends[active])]
    unusual[active] = True
    record, start, end = np.concatenate(entries, axis=1)

    key_number, key_start, key_stop = _fields(data, start)
    value_number, value_start, value_stop = _fields(data, key_stop)
    sound = (key_number == 1) & (value_number == 2) & (value_stop == end)
    kind, start, stop = _fields(data, value_start)
    has_list = value_start < end
    sound &= ~has_list | ((kind >= BYTES) & (kind <= INT64) & (stop == end))
    kind, start = np.where(has_list, kind, EMPTY), np.where(has_list, start, end)
    number, first, last = _fields(data, start)
    whole_values = np.where(kind == FLOAT, (last - first) % 4 == 0, data.take(last - 1, mode="clip") < 0x80)
    sound &= (start == end) | (kind == BYTES) | ((number == 1) & (last == end) & whole_values)
    several = np.flatnonzero(sound & (kind == BYTES) & (start < end) & ((number != 1) | (last != end)))
    for entry in several.tolist():
        sound[entry] = _string_bounds(content, int(start[entry]), int(end[entry])) is not None
    unusual[record[~sound]] = True

    keys, name = _distinct(data, np.where(sound, key_start, 1), np.where(sound, key_stop, 1))
    pairs = np.sort(record * len(keys) + name)
    unusual[pairs[1:][pairs[1:] == pairs[:-1]] // max(len(keys), 1)] = True
    names = [key.decode("utf-8", "surrogateescape") for key in keys]
    garbled = [number for number, key in enumerate(keys) if key.decode("utf-8", "replace").encode() != key]
    unusual[record[np.isin(name, garbled)]] = True
    return ParsedExamples(content, len(records), names, name, record, kind, start, end, locate), unusual


def _rewritten(record: bytes, row: int, locate: Locate) -> bytes:
    """Encode a record again with the protobuf library, which writes the plain encoding."""
    from google.protobuf.message import DecodeError

    try:
        example = example_class().FromString(record)
    except (DecodeError, UnicodeDecodeError):
        raise DataError(f"{locate(row)}: it is not a tf.train.Example") from None
    plain: bytes = example.SerializeToString()
    example.DiscardUnknownFields()
    # Not `ByteSize`, which protobuf's pure-Python build caches.
    if len(example.SerializeToString()) < len(plain):
        raise DataError(f"{locate(row)}: it has fields that a tf.train.Example has not; a SequenceExample is not read")
    return plain


def _distinct(data: Array, start: Array, stop: Array) -> tuple[list[bytes], Array]:
    """Give the distinct keys among these ranges, and each range's number among them."""
    keys: list[bytes] = []
    numbers, lengths = np.empty(len(start), np.int64), stop - start
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        own = np.flatnonzero(lengths == length)
        # numpy has no strings of length 0, so each key is read with a zero byte before it.
        found = sliding_window_view(data, length + 1)[start[own] - 1]
        found[:, 0] = 0
        _, first, number = np.unique(found.view(f"S{length + 1}").ravel(), return_index=True, return_inverse=True)
        numbers[own] = len(keys) + number
        keys += [key[1:].tobytes() for key in found[first]]
    return keys, numbers


def _joined(data: bytes, start: Array, stop: Array) -> Array:
    """Give the bytes of these ranges, end to end."""
    if np.ptp(stop - start) == 0:
        return sliding_window_view(np.frombuffer(data, np.uint8), int(stop[0] - start[0]))[start].ravel()
    parts = [data[first:last] for first, last in zip(start.tolist(), stop.tolist(), strict=True)]
    return np.frombuffer(b"".join(parts), np.uint8)


def _string_bounds(data: bytes, at: int, end: int) -> list[tuple[int, int]] | None:
    """Where the values of a bytes list lie, or None if it holds anything else."""
    bounds = []
    while at < end:
        length = 0
        for place, byte in enumerate(data[at + 1 : at + 1 + _MAX_LENGTH_BYTES]):
            length |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        if byte > 0x7F or data[at] != 1 << 3 | _LENGTH_DELIMITED:
            return None
        at += place + 2 + length
        bounds.append((at - length, at))
    return bounds if at == end else None


def _strings(data: bytes, start: Array, stop: Array) -> Ragged:
    rows = [_string_bounds(data, *bounds) or () for bounds in zip(start.tolist(), stop.tolist(), strict=True)]
    values = np.fromiter((data[first:last] for row in rows for first, last in row), object)
    return Ragged.from_lengths(values, np.fromiter(map(len, rows), np.int64, len(rows)))


def _varints(packed: Array, offsets: Array, locate: Locate) -> Ragged:
    """Seven bits a byte, lowest first; a value's last byte is below 128. `offsets` bounds each row's bytes."""
    if not len(packed) or packed.max() < 0x80:
        return Ragged(packed, offsets)
    more = packed > 0x7F
    # Each byte takes in the bytes that follow it in its value; the first bytes then hold the values.
    digits = packed & 0x7F
    values: Array = digits.astype(np.uint32)
    going_on = more
    for place in range(1, _MAX_VARINT_BYTES + 1):
        if not going_on.any():
            break
        if place == _MAX_VARINT_BYTES:
            record = int(np.searchsorted(offsets, going_on.argmax(), side="right")) - 1
            raise DataError(f"{locate(record)}: it is not a tf.train.Example; an integer has over 64 bits")
        if place == _VARINT_BYTES_IN_32_BITS:
            values = values.astype(np.uint64)
        going_on = going_on[:-1]
        values[:-place] |= (digits[place:] * going_on).astype(values.dtype) << values.dtype.type(7 * place)
        going_on = going_on & more[place:]
    firsts = np.flatnonzero(np.concatenate([[True], ~more[:-1]]))
    return Ragged(values.take(firsts).view(f"i{values.itemsize}"), np.searchsorted(firsts, offsets))
