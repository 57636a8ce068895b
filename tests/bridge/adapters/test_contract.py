"""What every adapter must do alike. Each source is built by its own framework from the same rows."""

import numpy as np
import pytest

import bridge
from bridge import DataError, SettingsError

ROWS = 11
DATA = {
    "tokens": np.arange(ROWS * 4, dtype=np.int64).reshape(ROWS, 4) - 3,
    "audio": np.linspace(-1, 1, ROWS * 6, dtype=np.float32).reshape(ROWS, 3, 2),
    "label": np.arange(ROWS, dtype=np.int32),
    "flag": np.arange(ROWS) % 3 == 0,
    "id": np.array([f"q{row}é问" for row in range(ROWS)]),
}
EXPECTED = {**DATA, "id": np.array([text.encode() for text in DATA["id"]], object)}
RAGGED = {"words": [np.arange(1, 2 + row % 4) for row in range(ROWS)], "label": DATA["label"]}


def rows_of(data):
    return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]


def tf_rows(data):
    import tensorflow as tf

    signature = {
        name: tf.TensorSpec((None,) if isinstance(rows, list) else rows.shape[1:], tf.constant(rows[0]).dtype)
        for name, rows in data.items()
    }
    return tf.data.Dataset.from_generator(lambda: rows_of(data), output_signature=signature)


def tf_batches(data):
    dataset = tf_rows(data)
    return dataset.ragged_batch(3) if "words" in data else dataset.batch(3)


def mindspore_rows(data):
    from mindspore.dataset import GeneratorDataset

    rows = [tuple(map(np.asarray, row.values())) for row in rows_of(data)]
    return GeneratorDataset(rows, list(data), shuffle=False)


def mindspore_batches(data):
    return mindspore_rows(data).batch(1 if "words" in data else 3)


def huggingface(data):
    from datasets import Dataset

    return Dataset.from_dict(data)


SOURCES = {
    "numpy": lambda data, **options: bridge.from_numpy(data, **options),
    "tf rows": lambda data, **options: bridge.from_tf(tf_rows(data), **options),
    "tf batches": lambda data, **options: bridge.from_tf(tf_batches(data), **options),
    "mindspore rows": lambda data, **options: bridge.from_mindspore(mindspore_rows(data), **options),
    "mindspore batches": lambda data, **options: bridge.from_mindspore(mindspore_batches(data), **options),
    "huggingface": lambda data, **options: bridge.from_huggingface(huggingface(data), **options),
    "huggingface streamed": lambda data, **options: bridge.from_huggingface(
        huggingface(data).to_iterable_dataset(), **options
    ),
}
ROUND_TRIPS = {
    "tf": lambda stream: bridge.from_tf(bridge.to_tf(stream)),
    "mindspore": lambda stream: bridge.from_mindspore(bridge.to_mindspore(stream)),
}


@pytest.fixture(params=SOURCES)
def source(request):
    return SOURCES[request.param]


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert (found[name].dtype, found[name].tolist()) == (array.dtype, array.tolist()), name


def test_columns_keep_their_order_dtypes_shapes_and_values(source):
    stream = source(DATA, batch_size=4)
    assert stream.spec == tuple(bridge.Column(name, rows.dtype, rows.shape[1:]) for name, rows in EXPECTED.items())
    assert [(batch.index, batch.rows) for batch in stream] == [(0, 4), (1, 4), (2, 3)]
    assert_same(stream.arrays(), EXPECTED)
    assert stream.rows in (None, ROWS)


def test_reading_starts_at_any_batch(source):
    stream = source(DATA, batch_size=4)
    for start in (2, 0, 1, 3):
        labels = [label for batch in stream.batches(start) for label in batch.arrays["label"]]
        assert labels == list(range(start * 4, ROWS))


def test_columns_and_limit_choose_what_is_read(source):
    found = source(DATA, columns=["label", "tokens"], limit=5).arrays()
    assert_same(found, {"label": DATA["label"][:5], "tokens": DATA["tokens"][:5]})
    assert_same(source(RAGGED, columns=["label"], limit=99).arrays(), {"label": DATA["label"]})
    with pytest.raises(DataError, match="no column 'token'; did you mean 'tokens'"):
        source(DATA, columns=["token"])


@pytest.mark.filterwarnings("error::bridge.DataWarning")
@pytest.mark.parametrize("bound", ["SUSPECT_ROWS", "SUSPECT_BYTES"])
def test_a_large_source_that_states_no_end_gets_one_warning(bound, monkeypatch):
    from mindspore.dataset import GeneratorDataset

    def generated(data, **options):
        return bridge.from_mindspore(
            GeneratorDataset(lambda: zip(data["label"][:, None], strict=True), ["x"]), batched=False, **options
        )

    monkeypatch.setattr(f"bridge.adapters.intake.{bound}", 4)
    for make in (SOURCES["tf batches"], SOURCES["huggingface streamed"], generated):
        with pytest.warns(bridge.DataWarning, match="if it repeats for ever") as caught:
            make(DATA).arrays()
        assert sum(warning.category is bridge.DataWarning for warning in caught) == 1
        make(DATA, limit=99).arrays()
    for name in ("huggingface", "mindspore rows"):
        SOURCES[name](DATA).arrays()


def test_ragged_rows_are_padded_to_a_stated_length(source):
    words = source(RAGGED, pad_to={"words": 5}, pad_value=-1).arrays()["words"]
    assert words.tolist() == [[*row, *[-1] * (5 - len(row))] for row in RAGGED["words"]]


def test_ragged_rows_are_otherwise_refused_by_name(source):
    with pytest.raises(DataError, match=r"column 'words' .*pad_to"):
        source(RAGGED).arrays()


def test_a_row_is_never_cut_to_the_stated_length(source):
    with pytest.raises(DataError, match="row 3: column 'words' has length 4"):
        source(RAGGED, pad_to={"words": 3}).arrays()


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"limit": 0},
        {"columns": "words"},
        {"pad_to": 4},
        {"pad_to": {"words": 0}},
        {"pad_to": {"words": 10**12}},
        {"pad_to": {"words": 4, "label": 2}},
        {"pad_to": {"words": 4}, "pad_value": 0.5},
        {"pad_to": {"words": 4}, "pad_value": {"label": 1}},
    ],
)
def test_settings_that_cannot_work_are_refused(options):
    with pytest.raises(SettingsError):
        bridge.from_numpy(RAGGED, **options)


def test_every_source_exports_the_same_bytes(source, tmp_path):
    def exported(make, name):
        stream = make(DATA, batch_size=4).select("tokens", "audio", "label", "flag").cast({"tokens": "int32"})
        bridge.export(stream, tmp_path / name)
        return {path.relative_to(tmp_path / name): path.read_bytes() for path in (tmp_path / name).rglob("*.bin")}

    files = exported(source, "ours")
    assert len(files) == 12
    assert files == exported(SOURCES["numpy"], "plain")


@pytest.mark.parametrize("remainder", ["pad", "keep"])
@pytest.mark.parametrize("start", ["numpy", "tf rows"], ids=["known length", "unknown length"])
@pytest.mark.parametrize("through", ROUND_TRIPS)
def test_filler_stays_filler_on_a_round_trip(through, start, remainder):
    back = ROUND_TRIPS[through](SOURCES[start](DATA).rebatch(4, remainder))
    assert back.batch_size == 4
    assert_same(back.arrays(), EXPECTED)


@pytest.mark.parametrize("through", ROUND_TRIPS)
def test_a_single_padded_batch_keeps_its_size_on_a_round_trip(through):
    back = ROUND_TRIPS[through](bridge.from_numpy(DATA).rebatch(16))
    assert (back.batch_size, back.rows) == (16, ROWS)
