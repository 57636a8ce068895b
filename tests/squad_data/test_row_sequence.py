"""`train_rows` and `predict_rows`. tests/slow/test_pytorch_rows.py gives them to the real loaders."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from bridge import DataWarning, SettingsError
from squad_data import SquadDataModule, Synthetic
from squad_data.batching.rows import INPUTS, LABELS
from tests.helpers import DISTILBERT, question

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")

DATA = Synthetic(count=101, max_words=150, unanswerable=0.1)


def module(train=DATA, **options):
    return SquadDataModule(train, train, **{"max_length": 64, "stride": 16} | options)


def values(rows):
    return [{key: array.tolist() for key, array in row.items()} for row in rows]


def stacked(rows):
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}


@pytest.mark.parametrize("options", [{}, {"negative_rate": 0.25}, {"num_shards": 2, "shard_id": 1}, {"seed": 3}])
def test_the_rows_are_the_streams_in_the_same_order(options):
    dm, one_by_one = module(**options), module(batch_size=1, **options)
    for epoch in (0, 1):
        np.testing.assert_equal(stacked(dm.train_rows(epoch)), one_by_one.train_stream(epoch).arrays())
    assert values(dm.train_rows()) == values(dm.train_rows(0)) != values(dm.train_rows(1))
    np.testing.assert_equal(stacked(dm.predict_rows()), one_by_one.predict_stream().arrays())


def test_it_is_a_sequence_of_int64_arrays():
    rows = module().train_rows()
    listed = values(rows)
    assert len(listed) == len(rows) > 256
    assert values([rows[0], rows[np.int32(5)], rows[-1], rows[-len(rows)]]) == [listed[at] for at in (0, 5, -1, 0)]
    for part in (slice(3, 9), slice(None, None, -7), slice(-2, 10**6), slice(0, 0)):
        assert (len(rows[part]), values(rows[part])) == (len(listed[part]), listed[part])
    for outside in (len(rows), -len(rows) - 1):
        with pytest.raises(IndexError):
            rows[outside]
    with pytest.raises(TypeError):
        rows["input_ids"]
    shapes = {key: (type(array), array.dtype, array.shape) for key, array in rows[0].items()}
    assert shapes == {key: (np.ndarray, np.int64, (64,) if key in INPUTS else ()) for key in INPUTS + LABELS}


@pytest.mark.parametrize("options", [{"remainder": "pad"}, {"batch_size": 10_000}, {"buckets": (32, 48)}])
def test_how_the_module_batches_changes_nothing(options):
    dm = module(**options)
    assert values(dm.train_rows()) == values(module().train_rows())
    assert values(dm.predict_rows()) == values(module().predict_rows())
    assert len(dm.train_rows()) == dm.account().rows


def test_a_question_with_no_label_is_predicted_but_not_trained_on():
    dm = module([question("Ada wrote it.", "Ada"), question("Ada wrote it.", "Grace", id="unplaced", start=0)])
    assert (len(dm.train_rows()), len(dm.predict_rows())) == (1, 2)


def test_shards_are_equally_long_and_say_what_they_leave_out():
    three = [question(f"Ada wrote part {number}.", "Ada", id=str(number)) for number in range(3)]
    with pytest.warns(DataWarning, match="leaves out 1 of 3 training rows"):
        first, second = (values(module(three, num_shards=2, shard_id=host).train_rows()) for host in range(2))
    assert len(first) == len(second) == 1
    assert first != second


def test_the_keys_are_the_models():
    assert list(module(tokenizer=DISTILBERT).train_rows()[0]) == ["input_ids", "attention_mask", *LABELS]
    assert list(module(keys="keras-hub").predict_rows()[0]) == ["token_ids", "padding_mask", "segment_ids"]


def test_a_pickle_holds_no_tokens():
    rows = module().train_rows(1)
    pickled = pickle.dumps(rows)
    assert len(pickled) < 8 * len(rows) + 2000
    assert values(pickle.loads(pickled)) == values(rows)
    assert repr(pickle.loads(pickled)) == repr(rows)


@pytest.mark.parametrize("buckets", [(), (32, 48)])
def test_logits_in_batches_of_any_size_are_scored(buckets):
    dm = module(Synthetic(count=20, max_words=150), buckets=buckets)
    labels = {tuple(row["input_ids"]): [row[name] for name in LABELS] for row in dm.train_rows()}
    wanted = np.array([labels[tuple(row["input_ids"])] for row in dm.predict_rows()])
    start, end = np.eye(64)[wanted.T] * np.where(wanted[:, :1] > 0, 10, 0)
    batches = [{"start_logits": start[at : at + 7], "end_logits": end[at : at + 7]} for at in range(0, len(start), 7)]
    assert dm.score(batches)["exact"] == dm.score((start, end))["exact"] == 100


@pytest.mark.parametrize("method", ["train_rows", "predict_rows"])
def test_a_packed_module_is_refused(method):
    with pytest.raises(SettingsError, match="without pack=True"):
        getattr(module(pack=True), method)()


def test_the_advice_to_pad_says_which_losses_can_take_filler():
    caveat = 'remainder="pad" .* transformers\' own does not'
    with pytest.warns(DataWarning, match=caveat):
        module(batch_size=200).train_stream()
    with pytest.raises(SettingsError, match=caveat):
        module(batch_size=10_000).train_stream()


def test_no_framework_is_imported():
    module().account()
    code = f"""
import sys
from squad_data import SquadDataModule, Synthetic
SquadDataModule({DATA!r}, max_length=64, stride=16).train_rows()[0]
print(*sorted({{"tensorflow", "keras", "torch", "jax", "mindspore"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
