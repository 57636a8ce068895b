"""The `tf.train.Example` message, built with the protobuf library alone."""

from __future__ import annotations

import functools
from typing import Any

LIST_FIELDS = ("bytes_list", "float_list", "int64_list")
"""A feature's field numbers 1, 2 and 3."""


@functools.cache
def example_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    types = (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)
    for number, (name, value_type) in enumerate(zip(LIST_FIELDS, types, strict=True), 1):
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
