"""The module's tf.data sets and streams, with the real TensorFlow and Keras. keras-hub is not needed here."""

import threading
import warnings
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

import bridge
from bridge import DataError, DataWarning, SettingsError
from squad_data import SquadDataModule, Synthetic
from squad_data.batching.rows import INPUTS, LABELS, Rows
from tests.helpers import DISTILBERT, SMALL, question, tree

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")

TRAIN, VALIDATION = Synthetic(count=60, max_words=90), Synthetic(count=21, seed=1, unanswerable=0.2)


def module(train=TRAIN, validation=VALIDATION, **options):
    return SquadDataModule(train, validation, **{"max_length": 64, "stride": 16, "batch_size": 4} | options)


def steps(dataset):
    """Each step's labelled rows, as hashable values without padding."""
    return [
        [
            (ids[ids > 0].tobytes(), start.tobytes())
            for ids, start in zip(inputs["input_ids"], labels["start_positions"], strict=True)
            if (start >= 0).any()
        ]
        for inputs, labels, *_ in dataset.as_numpy_iterator()
    ]


def rows(dataset):
    return Counter(row for step in steps(dataset) for row in step)


def tiny_model(length=64, width=32):
    ids, types = (keras.Input((length,), dtype="int32", name=name) for name in ("input_ids", "token_type_ids"))
    # The optimizer updates the whole table at each step, so it is folded small.
    tokens = keras.layers.Embedding(4001, width)(ids % 4001) + keras.layers.Embedding(2, width)(types)
    asked = keras.layers.Dense(width)(keras.ops.mean(tokens[:, 1:5], axis=1, keepdims=True))
    logits = keras.layers.Dense(2)(keras.layers.Conv1D(width, 3, padding="same", activation="tanh")(tokens) * asked)
    outputs = {name: logits[..., at] for at, name in enumerate(LABELS)}
    model = keras.Model({"input_ids": ids, "token_type_ids": types}, outputs)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), dict.fromkeys(LABELS, loss))
    return model


def test_a_tiny_keras_model_learns_the_synthetic_task():
    keras.utils.set_random_seed(0)
    model = tiny_model()
    dm = module(Synthetic(1500, max_words=35), Synthetic(100, seed=1, max_words=35), batch_size=32, keys=model)
    before = dm.score(model.predict(dm.predict_dataset(), verbose=0))
    model.fit(dm.train_dataset(), validation_data=dm.validation_dataset(), epochs=5, verbose=0, shuffle=False)
    after = dm.score(model.predict(dm.predict_dataset(), verbose=0))
    assert before["f1"] < 20
    assert after["f1"] > 80


def test_shapes_are_static_and_counts_known():
    dm = module()
    count = dm.account("validation").rows
    for dataset, batches in (
        (dm.train_dataset(), dm.account().rows // 4),
        (dm.validation_dataset(), -(-count // 4)),
        (dm.predict_dataset(), -(-count // 4)),
    ):
        assert all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(dataset.element_spec))
        assert int(dataset.cardinality()) == batches == sum(1 for _ in dataset)
    assert dm.steps_per_epoch == dm.account().rows // 4


def test_the_inputs_are_exactly_the_models_keys():
    def keys(**options):
        return {name: spec.dtype.name for name, spec in module(**options).predict_dataset().element_spec.items()}

    assert tuple(keys()) == INPUTS
    assert tuple(keys(tokenizer=DISTILBERT)) == INPUTS[:2]
    assert tuple(keys(keys="keras-hub")) == ("token_ids", "padding_mask", "segment_ids")
    assert tuple(keys(keys={"words": "input_ids"})) == ("words",)
    inputs = [keras.Input((64,), dtype="int64", name="token_ids"), keras.Input((64,), dtype="bool", name="input_mask")]
    assert keys(keys=keras.Model(inputs, inputs[0] + 1)) == {"token_ids": "int64", "input_mask": "bool"}
    with pytest.raises(SettingsError, match="pass keys as a dict"):
        keys(keys=["pixels"])
    for dtype in ("float16", "bfloat16", "int16"):
        narrow = keras.Input((64,), dtype=dtype, name="input_ids")
        with pytest.raises(SettingsError, match=f"'input_ids' is {dtype}"):
            keys(keys=keras.Model(narrow, narrow * 2))
    for nothing, message in (([], "at least one"), (keras.Sequential(), "does not declare")):
        with pytest.raises(SettingsError, match=message):
            keys(keys=nothing)
    with pytest.raises(SettingsError, match="position_ids"):
        keys(keys=["input_ids"], pack=True)


def test_each_pass_is_the_next_seeded_epoch_and_a_peek_is_not(monkeypatch):
    monkeypatch.setattr("squad_data.batching.tf_data._TOKENS_PER_BLOCK", 5 * 4 * 64)
    dm = module(remainder="pad")
    dataset = dm.train_dataset()
    next(iter(dataset))
    first, second = steps(dataset), steps(dataset)
    assert first != second
    assert first + second == steps(module(remainder="pad").train_dataset(epochs=2))
    assert second == steps(dm.train_dataset(start_step=dm.steps_per_epoch))
    assert first != steps(module(remainder="pad", seed=1).train_dataset())
    assert rows(dataset) == rows(dataset)
    assert rows(dataset).total() == dm.account().rows


@pytest.mark.parametrize("options", [{"remainder": "pad"}, {"buckets": (40, 56), "negative_rate": 0.5}, {"pack": True}])
def test_resuming_at_any_step_gives_the_unbroken_runs_batches(options):
    dm = module(Synthetic(count=10), batch_size=5, **options)

    def batches(**start):
        return list(dm.train_dataset(epochs=2, **start).as_numpy_iterator())

    unbroken = batches()
    assert len(unbroken) == 2 * dm.steps_per_epoch > 2
    for step in range(1, len(unbroken)):
        np.testing.assert_equal(batches(start_step=step), unbroken[step:])
    with pytest.raises(SettingsError, match="pass epochs="):
        dm.train_dataset(start_step=1)


@pytest.mark.parametrize("options", [{}, {"buckets": (40, 56)}, {"pack": True}])
def test_hosts_get_equal_steps_and_no_row_twice(options):
    hosts = [module(num_shards=3, shard_id=host, remainder="pad", **options).train_dataset() for host in range(3)]
    assert len({len(steps(host)) for host in hosts}) == 1
    assert sum(map(rows, hosts), Counter()) == rows(module(remainder="pad", **options).train_dataset())


def test_rows_that_fill_no_batch_are_counted():
    dm = module(batch_size=50)
    with pytest.warns(DataWarning, match=f"{dm.account().rows % 50} of {dm.account().rows} training rows"):
        dm.train_dataset()
    with pytest.raises(SettingsError, match="fewer than one step"):
        module(batch_size=5000).train_dataset()


def test_buckets_shorten_batches_and_cut_no_token():
    dataset = module(buckets=(32, 48), remainder="pad").train_dataset()
    assert {inputs["input_ids"].shape[1] for inputs, _ in dataset} == {32, 48, 64}
    assert rows(dataset) == rows(module(remainder="pad").train_dataset())


def test_the_negative_rate_keeps_every_answer_and_draws_the_rest_anew():
    null = np.int32(0).tobytes()
    everything = rows(module(remainder="pad").train_dataset())
    negatives = Counter({row: count for row, count in everything.items() if row[1] == null})
    dataset = module(negative_rate=0.25, remainder="pad").train_dataset()
    first, second = rows(dataset), rows(dataset)
    assert first != second
    assert first - negatives == second - negatives == everything - negatives
    assert (first & negatives).total() == round(negatives.total() / 4)


def test_unplaced_answers_are_evaluated_but_not_trained_on():
    data = [question("Paris is big.", "Paris"), question("Paris is old.", "Rome", start=0)]
    dm = module(data, data, batch_size=1)
    with pytest.warns(DataWarning, match="unplaced.*: 1"):
        assert dm.steps_per_epoch == 1
    assert [weights.numpy().tolist() for *_, weights in dm.validation_dataset()] == [[2], [0]]


def test_filler_rows_do_not_change_the_reported_loss():
    model = tiny_model()
    losses = [
        model.evaluate(module(batch_size=size, keys=model).validation_dataset(), verbose=0, return_dict=True)["loss"]
        for size in (1, 32)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize("pack", [False, True])
def test_the_bridge_gives_the_command_lines_bytes(cli, tmp_path, pack, monkeypatch):
    monkeypatch.setattr("squad_data.batching.tf_data._TOKENS_PER_BLOCK", 3 * 4 * 64)
    cli("export", "synthetic:count=21,seed=1,unanswerable=0.2", "--out", tmp_path / "cli", *SMALL, *["--pack"] * pack)
    dm = module(pack=pack)
    expected = {
        name.partition("_")[0] + name.rpartition("_")[2]: data
        for name, data in tree(tmp_path / "cli").items()
        if ".bin" in name
    }
    for route, stream in {"tf": bridge.from_tf(dm.predict_dataset()), "numpy": dm.predict_stream()}.items():
        manifest = bridge.export(stream, tmp_path / route)
        files = tree(tmp_path / route)
        del files["manifest.json"]
        assert {name.partition("_")[0] + name.rpartition("_")[2]: files[name] for name in files} == expected
        assert manifest["rows"] == len(bridge.read_export(tmp_path / "cli")["input_ids"])
        assert pack or set(files) < set(tree(tmp_path / "cli"))


def test_streams_hold_the_same_epochs_as_the_data_set():
    dm = module()
    for step, (inputs, labels) in enumerate(dm.train_dataset(epochs=2).as_numpy_iterator()):
        epoch, index = divmod(step, dm.steps_per_epoch)
        np.testing.assert_equal(next(dm.train_stream(epoch).batches(index)).arrays, inputs | labels)


def test_tfrecords_hold_every_training_row_once(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("squad_data.device.tfrecords.TOKENS_PER_FILE", 64 * 40)
    cli("prepare", "synthetic:count=60,max_words=90", *SMALL[:4], "--tfrecord", tmp_path / "records")
    cli("verify", tmp_path / "records")
    files = sorted(map(str, (tmp_path / "records").glob("*.tfrecord")))
    schema = {name: tf.io.FixedLenFeature([64] if name in INPUTS else [], tf.int64) for name in INPUTS + LABELS}
    parsed = tf.data.TFRecordDataset(files).batch(7).map(lambda records: tf.io.parse_example(records, schema))
    narrowed = parsed.map(lambda batch: ({name: tf.cast(value, tf.int32) for name, value in batch.items()},) * 2)
    assert len(files) > 1
    assert rows(narrowed) == rows(module(remainder="pad").train_dataset())


def test_numpy_integers_are_whole_numbers_and_booleans_are_not():
    dm = module(Synthetic(count=np.int64(60), max_words=90), batch_size=np.int32(4), max_length=np.int64(64))
    resumed = dm.train_dataset(epochs=np.int64(1), start_step=np.int64(3))
    assert steps(resumed) == steps(module().train_dataset())[3:]
    one_bucket = module(buckets=np.int64(32), remainder="pad").train_dataset(epochs=1)
    assert {inputs["input_ids"].shape[1] for inputs, _ in one_bucket} == {32, 64}
    assert steps(one_bucket) == steps(module(buckets=[32], remainder="pad").train_dataset())
    for wrong in (
        {"batch_size": True},
        {"negative_rate": "0.5"},
        {"buckets": 65},
        {"sheet": 0},
        {"no_answer_text": ["a"]},
    ):
        with pytest.raises(SettingsError):
            module(**wrong)


def test_a_host_whose_last_batch_is_all_filler_still_fits_its_bucket():
    data = [question("word " * 300, "absent", start=0), *[question("Paris is big.", "Paris")] * 9]
    dm = module(data, num_shards=2, shard_id=1, remainder="pad", buckets=(32,))
    assert list(map(len, steps(dm.train_dataset()))) == [4, 0]


@pytest.mark.parametrize("remainder", ["drop", "pad"])
def test_the_training_set_crosses_the_bridge_as_rows(remainder):
    dm = module(batch_size=7, remainder=remainder)
    np.testing.assert_equal(bridge.from_tf(dm.train_dataset()).arrays(), dm.train_stream().arrays())


def test_filler_is_followed_through_a_map_or_loud():
    dm = module(batch_size=8, remainder="pad")
    as_is = tf.autograph.experimental.do_not_convert
    for dataset, role in ((dm.train_dataset(), "train"), (dm.validation_dataset(), "validation")):
        assert dm.account(role).rows % 8
        copied = dataset.map(as_is(lambda *parts: parts))
        assert len(bridge.from_tf(copied).arrays()["input_ids"]) == dm.account(role).rows
        flipped = dataset.map(as_is(lambda *parts: tf.nest.map_structure(lambda column: column[::-1], parts)))
        with pytest.raises(DataError, match="moved the rows"):
            bridge.from_tf(flipped).arrays()
    with pytest.warns(DataWarning, match="one epoch at a time"):
        bridge.from_tf(dm.train_dataset(epochs=2))


def test_an_epoch_so_short_that_a_look_can_count_says_so():
    dm = module(Synthetic(count=4, max_words=20))
    with pytest.warns(DataWarning, match="an epoch of 1 step, a look"):
        dm.train_dataset()
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        exact = dm.train_dataset(epochs=2)
    assert steps(exact) == steps(exact)


def test_only_the_first_block_is_gathered_while_a_step_waits(monkeypatch):
    monkeypatch.setattr("squad_data.batching.tf_data._TOKENS_PER_BLOCK", 5 * 4 * 64)
    dm, gather, threads = module(), Rows.gather, []
    train, predict = dm.train_dataset().repeat(2), dm.predict_dataset()

    def noted(*arguments):
        threads.append(threading.current_thread().name)
        return gather(*arguments)

    monkeypatch.setattr(Rows, "gather", noted)
    for dataset in (predict, train):
        threads.clear()
        list(dataset)
        ahead = [name.startswith("squad-data") for name in threads]
        assert len(ahead) > 1
        assert ahead.count(False) == 1


def test_no_batch_waits_in_a_buffer_of_tensorflows():
    """TensorFlow logs a warning for each batch that waits long in a buffer."""
    dm = module()
    for dataset in (dm.train_dataset(), dm.validation_dataset(), dm.predict_dataset()):
        graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
        operations = {node.op for part in (graph.node, *(f.node_def for f in graph.library.function)) for node in part}
        assert "UnbatchDataset" in operations
        assert not [name for name in operations if name.startswith(("Prefetch", "Parallel"))]


def test_a_dataset_dict_is_read_by_role_and_through_its_transform():
    import datasets

    splits = {"train": ["Oslo"] * 2, "validation": ["Bern"]}
    both = datasets.DatasetDict({role: datasets.Dataset.from_dict({"city": cities}) for role, cities in splits.items()})
    both.set_transform(lambda batch: {"context": batch["city"], "question": ["Where?"] * len(batch["city"])})
    dm = module(both, both)
    assert (dm.account("train").questions, dm.account("validation").questions) == (2, 1)


def test_buckets_that_fill_no_short_batch_keep_each_rows_logits_its_own():
    rows = [question("word " * at + "Paris" + " word" * (40 - at), "Paris", id=str(at)) for at in range(10)]
    dm = SquadDataModule(validation=[*rows, question("In Paris", "Paris")], max_length=64, batch_size=4, buckets=(32,))
    paris = dm.preprocessing.tokenizer.backend().token_to_id("paris")
    logits = [9.0 * (batch["input_ids"] == paris) for batch in dm.predict_dataset(buckets=True).as_numpy_iterator()]
    assert dm.score(logits, logits)["f1"] == 100


def test_no_data_set_starts_the_tuner_that_holds_up_the_end_of_a_pass():
    dm = SquadDataModule("synthetic:count=40", "synthetic:count=8,seed=1", batch_size=4)
    for dataset in (dm.train_dataset(), dm.validation_dataset(), dm.predict_dataset()):
        assert dataset.options().autotune.enabled is False
