import warnings
from collections import namedtuple
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import tensorflow as tf

from bridge import Batch, BatchStream, DataError, DataWarning, SettingsError, from_numpy, from_tf, to_tf
from squad_data import SquadDataModule, Synthetic

pytestmark = pytest.mark.filterwarnings("error::bridge.DataWarning")
Dataset = tf.data.Dataset
as_is = tf.autograph.experimental.do_not_convert
IDS = np.arange(40).reshape(10, 4)
Pair = namedtuple("Pair", "right left")


def slices(structure=IDS):
    return Dataset.from_tensor_slices(structure)


def generated(items, shape):
    return Dataset.from_generator(lambda: items, output_signature=tf.TensorSpec(shape, tf.int64))


def values(stream):
    return stream.arrays()[stream.names[0]].tolist()


@as_is
def same(element):
    return element


@pytest.mark.parametrize(
    ("structure", "names"),
    [
        ((IDS, IDS + 1), ["column_0", "column_1"]),
        (({"z": IDS, "a": IDS + 1}, IDS + 2), ["z", "a", "column_1"]),
        ({"x": {"b": IDS, "a": IDS + 1}, "y": (IDS + 2,)}, ["x_b", "x_a", "y_0"]),
        (({"ids": IDS}, {"ids": IDS + 1}), ["column_0_ids", "column_1_ids"]),
        (Pair(IDS, IDS + 1), ["right", "left"]),
    ],
)
def test_nested_elements_become_named_columns_in_their_own_order(structure, names):
    for stream in (from_tf(slices(structure)), from_tf(slices(structure).batch(3)), from_numpy(structure)):
        found = [(name, array.tolist()) for name, array in stream.arrays().items()]
        assert found == [(name, (IDS + number).tolist()) for number, name in enumerate(names)]


@pytest.mark.parametrize(
    ("build", "size"),
    [
        (lambda: slices(), 1),
        (lambda: slices().map(same).cache().prefetch(1), 1),
        (lambda: slices().batch(4), 4),
        (lambda: slices().batch(16), 16),
        (lambda: slices().batch(5, drop_remainder=True).map(same, num_parallel_calls=2).take(9), 5),
        (lambda: slices().padded_batch(4), 4),
        (lambda: slices().batch(4).unbatch(), 1),
        (lambda: slices().batch(4).rebatch(3), 3),
        (lambda: slices(IDS[:3]).batch(4).concatenate(slices(IDS[3:]).batch(4)), 4),
        (lambda: Dataset.zip(slices().batch(4), slices().batch(4)), 4),
        (lambda: generated(IDS, (4,)).batch(4), 4),
        (lambda: generated(IDS, None).batch(4), 4),
    ],
)
def test_batching_is_read_from_the_pipeline(build, size):
    stream = from_tf(build())
    assert (stream.batch_size, values(stream)) == (size, IDS.tolist())


def test_batching_that_nothing_shows_is_never_guessed_in_silence():
    batches = [IDS[:5], IDS[5:]]
    with pytest.raises(SettingsError, match=r"cannot tell .*'column_0'.*batched=True"):
        from_tf(generated(batches, (None, 4)))
    with pytest.warns(DataWarning, match="for one row; pass batched=True"):
        assert from_tf(generated(batches, (5, 4))).spec[0].shape == (5, 4)
    with pytest.raises(SettingsError, match="cannot tell"):
        from_tf(slices().batch(5).map(tf.transpose))
    with pytest.raises(DataError, match="first axis of at most 5"):
        values(from_tf(slices().batch(5).map(lambda batch: tf.reshape(batch, [-1]))))
    assert values(from_tf(generated(batches, (None, 4)), batched=True)) == IDS.tolist()
    assert values(from_tf(generated(batches, None), batched=False)) == [batch.tolist() for batch in batches]
    with pytest.raises(DataError, match="do not share a first axis"):
        from_tf(Dataset.range(3), batched=True)


def test_an_endless_data_set_needs_a_limit():
    for endless in (slices().repeat(), slices().batch(3).repeat().unbatch()):
        with pytest.raises(SettingsError, match="for ever"):
            from_tf(endless)
        assert (
            values(from_tf(endless, limit=12))
            == values(from_tf(endless.take(12)))
            == [*IDS.tolist(), *IDS[:2].tolist()]
        )


def test_only_a_data_set_that_surely_never_ends_is_refused():
    ends = Dataset.range(3)
    hidden = ends.batch(2).repeat().filter(as_is(lambda _: True)).unbatch()
    mixed = Dataset.sample_from_datasets([hidden, ends.repeat()])
    for endless in (hidden, mixed, ends.concatenate(Dataset.counter()), Dataset.zip(hidden, Dataset.random()).batch(2)):
        with pytest.raises(SettingsError, match="for ever"):
            from_tf(endless)
    chosen = Dataset.choose_from_datasets([ends.repeat(), ends.repeat()], Dataset.range(2).repeat(4))
    for finite, rows in (
        (chosen, 8),
        (chosen.map(same).repeat(2).batch(3), 16),
        (Dataset.zip(hidden, ends), 3),
        (Dataset.sample_from_datasets([hidden, ends], [0.0, 1.0], stop_on_empty_dataset=True), 3),
    ):
        assert len(values(from_tf(finite))) == rows


@pytest.mark.parametrize("batch", [same, lambda rows: rows.batch(2)])
def test_sparse_and_doubly_ragged_columns(batch):
    ragged = tf.ragged.constant([[[1], [2, 3]], [], [[4]]])
    words = tf.ragged.constant([["a"], ["b", "c"], []]).to_sparse()
    dataset = batch(slices({"spans": ragged, "words": words}))
    found = from_tf(dataset, pad_to={"spans": (2, 2), "words": 3}, pad_value={"spans": -1}).arrays()
    assert found["spans"].tolist() == [[[1, -1], [2, 3]], [[-1, -1], [-1, -1]], [[4, -1], [-1, -1]]]
    assert found["words"].tolist() == [[b"a", b"", b""], [b"b", b"c", b""], [b"", b"", b""]]
    with pytest.raises(DataError, match="column 'spans' is ragged or sparse"):
        from_tf(dataset)


def test_parsed_variable_length_features():
    from tests.bridge.record_files.records import tf_example

    records = slices([tf_example({"ids": range(1, size)}) for size in (2, 4, 1)])
    dataset = records.map(lambda record: tf.io.parse_single_example(record, {"ids": tf.io.VarLenFeature(tf.int64)}))
    assert values(from_tf(dataset, pad_to={"ids": 3}, pad_value=9)) == [[1, 9, 9], [1, 2, 3], [9, 9, 9]]
    with pytest.raises(DataError, match="column 'ids' is ragged or sparse"):
        from_tf(dataset)


def test_a_source_that_cannot_rewind_is_read_whole_once_and_then_refused():
    stream = from_tf(generated(iter(range(600)), ()))
    assert values(stream) == list(range(600))
    with pytest.raises(DataError, match="only once"):
        values(stream)


def test_faults_of_the_data_set_become_ours(tmp_path):
    with pytest.raises(DataError, match=r"failed at or after row 0: .*absent"):
        from_tf(tf.data.TFRecordDataset(str(tmp_path / "absent")))
    with pytest.raises(DataError, match="no rows"):
        from_tf(slices().take(0))
    with pytest.raises(DataError, match="not a tensor"):
        from_tf(slices().window(2))
    with pytest.raises(SettingsError, match="not a ndarray"):
        from_tf(IDS)


@pytest.mark.parametrize(("remainder", "rows", "count"), [("pad", 4, 3), ("drop", 4, 2), ("keep", None, 3)])
def test_to_tf_states_the_shapes_and_count_that_are_known(remainder, rows, count):
    dataset = to_tf(from_numpy({"z": IDS, "a": list("abcdefghij")}).rebatch(4, remainder))
    expected = [("z", tf.TensorSpec((rows, 4), tf.int64)), ("a", tf.TensorSpec((rows,), tf.string))]
    assert (list(dataset.element_spec.items()), dataset.cardinality()) == (expected, count)


def test_filler_is_followed_through_later_steps_or_warned_of():
    assert values(from_tf(padded().map(same).prefetch(1))) == IDS.tolist()
    assert values(from_tf(padded().unbatch().batch(3))) == IDS.tolist()
    assert values(from_tf(padded().take(2))) == IDS[:8].tolist()
    with pytest.warns(DataWarning, match="filler rows .* count as real"):
        from_tf(padded().shuffle(3))
    with pytest.warns(DataWarning, match="after its Filter step"):
        from_tf(padded().filter(as_is(lambda batch: batch["ids"][0, 0] > 0)))
    assert len(values(from_tf(to_tf(from_numpy(IDS).rebatch(5)).repeat(2)))) == 20


def padded(known_length=True):
    source = from_numpy(IDS) if known_length else from_tf(generated(IDS, (4,)), batched=False)
    return to_tf(source.rename({"column_0": "ids"}).rebatch(4))


def mapped(dataset, function):
    return dataset.map(as_is(lambda batch: {"ids": function(batch["ids"])}))


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: mapped(rows, lambda ids: ids[ids[:, 0] != 4]),
        lambda rows: mapped(rows, lambda ids: ids[ids[:, 0] != 4]).unbatch().batch(4),
        lambda rows: mapped(rows, lambda ids: tf.concat([ids, ids], 0)).take(9),
        lambda rows: mapped(rows, lambda ids: ids[ids[:, 0] != 4]).take(9),
        lambda rows: rows.batch(3),
    ],
)
@pytest.mark.parametrize("known_length", [True, False])
def test_a_step_that_changes_the_number_of_rows_lets_no_filler_through(change, known_length):
    with pytest.raises(DataError, match="filler rows cannot be"):
        values(from_tf(change(padded(known_length))))


@pytest.mark.parametrize("known_length", [True, False])
def test_a_step_that_keeps_rows_in_place_is_followed(known_length):
    roots = mapped(padded(known_length), lambda ids: tf.sqrt(tf.cast(ids, tf.float32)))
    np.testing.assert_allclose(values(from_tf(roots.unbatch().batch(3))), np.sqrt(IDS), rtol=1e-6)
    assert values(from_tf(mapped(padded(known_length), same).take(2))) == IDS[:8].tolist()
    assert values(from_tf(mapped(padded(known_length).unbatch(), same).take(11))) == IDS.tolist()


@pytest.mark.parametrize("known_length", [True, False])
def test_one_column_that_tells_the_rows_apart_vouches_for_the_others(known_length):
    def noisy(batch):
        return batch | {"noise": tf.random.uniform([4]), "constant": tf.zeros([4])}

    assert values(from_tf(padded(known_length).map(as_is(noisy)))) == IDS.tolist()
    with pytest.warns(DataWarning, match="left out 2 filler rows by their place"):
        assert len(values(from_tf(padded(known_length).map(as_is(noisy)), columns=["noise", "constant"]))) == 10


@pytest.mark.parametrize("order", [order for order in permutations(range(4)) if 0 not in order[:2]][::3])
def test_a_map_that_moves_a_real_row_into_the_fillers_place_is_refused(order):
    moved = padded().map(as_is(lambda batch: {"constant": tf.zeros([4]), "ids": tf.gather(batch["ids"], order)}))
    for stream in (from_tf(moved, limit=10), from_tf(moved)):
        with pytest.raises(DataError, match="moved the rows of the last batch"):
            values(stream)
    with pytest.raises(DataError, match="moved the rows of the last batch"):
        values(from_tf(moved.unbatch()))


@pytest.mark.parametrize(("real", "label"), [(1, 7), (3, 7), (3, 0)])
def test_a_real_row_may_not_change_places_with_a_filler_row_that_lacks_only_its_label(real, label):
    rows = {"ids": IDS[np.minimum(np.arange(4), real - 1)], "label": np.where(np.arange(4) < real, label, -1)}
    dataset = to_tf(BatchStream(from_numpy(rows).spec, 4, lambda _: iter([Batch(0, rows, real)]), 1, real, full=True))
    assert from_tf(dataset.map(same)).arrays()["label"].tolist() == [label] * real
    order = [*range(real - 1), *reversed(range(real - 1, 4))]
    swapped = dataset.map(as_is(lambda batch: {name: tf.gather(column, order) for name, column in batch.items()}))
    with pytest.raises(DataError, match="moved the rows of the last batch"):
        from_tf(swapped).arrays()


def test_the_modules_validation_data_may_be_one_hot_encoded_and_masked_at_random():
    dm = SquadDataModule(validation=Synthetic(count=9, seed=1), max_length=64, stride=16, batch_size=8)
    rows = dm.account("validation").rows
    assert rows % 8

    def one_hot(inputs, labels, weights):
        return inputs, {name: tf.one_hot(label, 64) for name, label in labels.items()}, weights

    def masked(inputs, *rest):
        return inputs | {"input_ids": tf.where(tf.random.uniform((8, 64)) < 0.15, 103, inputs["input_ids"])}, *rest

    assert from_tf(dm.validation_dataset().map(as_is(one_hot))).arrays()["start_positions"].shape == (rows, 64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "left out . filler row")
        assert len(values(from_tf(dm.validation_dataset().map(as_is(masked))))) == rows


def test_filler_between_real_rows_is_refused():
    stream = from_numpy(IDS).rebatch(4)
    with pytest.raises(DataError, match="filler rows between real ones"):
        values(from_tf(to_tf(replace(stream, read=lambda start: reversed(list(stream))))))
