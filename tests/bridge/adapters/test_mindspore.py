import mindspore
import numpy as np
import pytest
from mindspore import dataset as ds
from mindspore import nn

from bridge import DataError, DataWarning, SettingsError, from_mindspore, from_numpy, from_tf, to_mindspore, to_tf
from tests.bridge.record_files.records import write_tfrecord

pytestmark = pytest.mark.filterwarnings("error::bridge.DataWarning")
IDS = np.arange(40).reshape(10, 4)


def slices():
    return ds.NumpySlicesDataset({"ids": IDS}, shuffle=False)


def values(stream):
    return stream.arrays()["ids"].tolist()


def steps(dataset):
    return [batch[0].tolist() for batch in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


@pytest.mark.parametrize(
    ("build", "size"),
    [
        (slices, 1),
        (lambda: slices().batch(4), 4),
        (lambda: slices().batch(16), 16),
        (lambda: slices().padded_batch(4).map(lambda ids: ids, "ids").take(5), 4),
    ],
)
def test_batching_is_read_from_the_pipeline(build, size):
    stream = from_mindspore(build())
    assert (stream.batch_size, values(stream)) == (size, IDS.tolist())


def test_a_generators_batching_is_never_guessed_in_silence():
    dataset = ds.GeneratorDataset([(IDS[:5],), (IDS[5:],)], ["ids"], shuffle=False)
    with pytest.warns(DataWarning, match="for one row"):
        assert from_mindspore(dataset).spec[0].shape == (5, 4)
    assert values(from_mindspore(dataset, batched=True)) == IDS.tolist()


def test_an_endless_data_set_needs_a_limit():
    for endless in (slices().repeat().batch(3), slices().repeat().take(12)):
        with pytest.raises(SettingsError, match="for ever"):
            from_mindspore(endless)
    expected = [*IDS.tolist(), *IDS[:2].tolist()]
    assert values(from_mindspore(slices().repeat(), limit=12)) == expected


def test_ragged_rows_batched_by_mindspore_are_refused(tmp_path):
    path = write_tfrecord(tmp_path / "data", [{"ids": [1, 2]}, {"ids": [3]}])
    dataset = ds.TFRecordDataset([str(path)], columns_list=["ids"], shuffle=False)
    with pytest.raises(DataError, match=r"different shapes.*pad_to"):
        from_mindspore(dataset.batch(2))
    assert values(from_mindspore(dataset, pad_to={"ids": 2})) == [[1, 2], [3, 0]]


def test_a_limit_stops_the_reading_of_batched_records(tmp_path):
    path = write_tfrecord(tmp_path / "data", [{"ids": [1, 2]}] * 2000 + [{"ids": [3]}] * 3)
    dataset = ds.TFRecordDataset([str(path)], columns_list=["ids"], shuffle=False).batch(3)
    assert values(from_mindspore(dataset, limit=1)) == [[1, 2]]
    with pytest.raises(DataError, match="different shapes"):
        values(from_mindspore(dataset))


def test_a_failing_source_gives_its_own_cause():
    def rows():
        yield (np.array(1),)
        raise KeyError("the cause")

    with pytest.raises(DataError, match="the cause"):
        values(from_mindspore(ds.GeneratorDataset(rows, ["ids"])))


@pytest.mark.parametrize("shards", [2, 3, 7])
@pytest.mark.parametrize("random_access", [True, False])
def test_shards_take_equal_steps_and_lose_no_row(shards, random_access):
    stream = from_numpy({"ids": np.arange(19)}, batch_size=4)
    with pytest.warns(DataWarning, match=f"{shards} shards cannot share 5 batches evenly"):
        datasets = [
            to_mindspore(stream if random_access else stream.rebatch(4), num_shards=shards, shard_id=shard)
            for shard in range(shards)
        ]
    taken = [steps(dataset) for dataset in datasets]
    assert (
        {len(batches) for batches in taken} == {dataset.get_dataset_size() for dataset in datasets} == {-(-5 // shards)}
    )
    assert {row for batches in taken for batch in batches for row in batch} == set(range(19))
    real = [row for dataset in datasets[:5] for row in values(from_mindspore(dataset))]
    assert sorted(real) == list(range(19))


def test_what_mindspore_cannot_take_is_refused():
    with pytest.raises(SettingsError, match="shard_id"):
        to_mindspore(from_numpy(IDS), num_shards=2, shard_id=2)
    with pytest.raises(RuntimeError, match="ends in a zero byte"):
        steps(to_mindspore(from_numpy([b"a\0"])))
    growing = to_mindspore(lambda epoch: from_numpy(IDS[: 2 + epoch]))
    steps(growing)
    with pytest.raises(RuntimeError, match="epoch 1 has 3 batches"):
        steps(growing)


def test_filler_is_followed_through_a_map_or_loud():
    def padded(remainder="pad"):
        return to_mindspore(from_numpy({"ids": IDS}).rebatch(4, remainder))

    assert values(from_mindspore(padded().map(lambda ids: ids + 1, "ids"))) == (IDS + 1).tolist()
    with pytest.raises(DataError, match="filler rows cannot be told"):
        values(from_mindspore(padded().map(lambda ids: ids[1:], "ids")))
    with pytest.raises(DataError, match="moved the rows"):
        values(from_mindspore(padded().map(lambda ids: ids[::-1].copy(), "ids")))
    with pytest.warns(DataWarning, match="filler rows .* count as real"):
        from_mindspore(padded().shuffle(3))
    assert sorted(values(from_mindspore(padded("keep").shuffle(3)))) == IDS.tolist()


def test_each_epoch_has_its_own_filler():
    dataset = to_mindspore(lambda epoch: from_numpy({"ids": IDS[: (8, 5, 7)[epoch]]}).rebatch(4))
    stream = from_mindspore(dataset.project(["ids"]))
    assert [len(values(stream)) for _ in range(3)] == [8, 5, 7]


def test_only_an_iterator_moves_the_epoch_on_and_a_loop_of_epochs_gets_no_warning():
    dataset = to_mindspore(lambda epoch: from_numpy({"ids": [epoch]}))
    dataset.output_shapes(), dataset.output_types(), dataset.get_dataset_size()
    assert steps(dataset) == [[0]]
    assert steps(dataset.map(lambda ids: ids, "ids")) == [[1]]


def test_tensorflow_feeds_mindspore():
    assert values(from_mindspore(to_mindspore(from_tf(to_tf(from_numpy({"ids": IDS}).rebatch(4)))))) == IDS.tolist()


def test_a_network_learns_from_a_new_order_each_epoch():
    inputs = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)
    targets = inputs @ np.array([[2], [-3]], np.float32)
    orders = [np.random.default_rng(epoch).permutation(32) for epoch in range(12)]
    seen = []

    class Watch(mindspore.train.Callback):
        def on_train_step_end(self, run_context):
            seen.append(run_context.original_args().train_dataset_element[0].asnumpy())

    network = nn.Dense(2, 1, weight_init="zeros", has_bias=False)
    model = mindspore.train.Model(network, nn.MSELoss(), nn.SGD(network.trainable_params(), 0.1))
    dataset = to_mindspore(lambda epoch: from_numpy((inputs[orders[epoch]], targets[orders[epoch]]), batch_size=8))
    dataset.output_shapes(), dataset.output_types()
    model.train(8, dataset, callbacks=Watch(), dataset_sink_mode=False)
    np.testing.assert_array_equal(np.concatenate(seen), inputs[np.concatenate(orders[:8])])
    np.testing.assert_allclose(network.weight.asnumpy(), [[2, -3]], atol=0.1)
