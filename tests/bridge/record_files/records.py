"""Record files for tests, written by the frameworks themselves."""

import numpy as np


def tf_example(row):
    import tensorflow as tf

    def feature(values):
        values = list(values)
        if values and isinstance(values[0], bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
        if values and isinstance(values[0], float | np.floating):
            return tf.train.Feature(float_list=tf.train.FloatList(value=values))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    features = tf.train.Features(feature={name: feature(values) for name, values in row.items()})
    return tf.train.Example(features=features).SerializeToString()


def write_tfrecord(path, rows, compression=""):
    """A row is a dict of lists, or a record's bytes."""
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            writer.write(row if isinstance(row, bytes) else tf_example(row))
    return path


def write_mindrecord(path, rows, schema, shards=1):
    from mindspore.mindrecord import FileWriter

    writer = FileWriter(str(path), shards)
    writer.set_header_size(1 << 15)
    writer.set_page_size(1 << 15)
    writer.add_schema(schema)
    writer.write_raw_data(rows)
    writer.commit()
    return [path] if shards == 1 else sorted(file for file in path.parent.glob(f"{path.name}*") if file.suffix != ".db")


def mutations(content, count, seed=0):
    """Copies with a few bytes changed, dropped or added, or with the end cut off."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        changed = bytearray(content)
        for _ in range(random.integers(1, 4)):
            at = int(random.integers(len(changed) + 1))
            removed = len(changed) if random.random() < 0.1 else int(random.integers(2))
            changed[at : at + removed] = random.bytes(int(random.integers(2)))
        yield bytes(changed)


def json_mutations(document):
    """Copies with one value, at any depth, removed or replaced by one of every other kind."""
    yield from (None, True, -1, 0, 10**30, 1.5, "", "x", "\0", [], [[]], [-1, -1], [10**9], {}, {"name": 1})
    keys = document if isinstance(document, dict) else range(len(document)) if isinstance(document, list) else ()
    for key in keys:
        without = document.copy()
        del without[key]
        yield without
        for value in json_mutations(document[key]):
            changed = document.copy()
            changed[key] = value
            yield changed
