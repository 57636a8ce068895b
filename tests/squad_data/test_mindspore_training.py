import re
import subprocess
import sys
from collections import Counter

import pytest

import bridge
from squad_data import SquadDataModule, Synthetic
from tests.helpers import CHECKOUT

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")


def module(**options):
    return SquadDataModule(Synthetic(320, max_words=30), max_length=48, stride=8, keys=["input_ids"], **options)


def test_the_example_trains_in_graph_mode_and_prints_its_scores():
    # In a process of its own, since the mode is global.
    example = subprocess.run([sys.executable, CHECKOUT / "examples/train_mindspore.py"], capture_output=True, text=True)
    assert example.returncode == 0, example.stderr
    exact, f1 = map(float, re.search(r"^EM ([\d.]+), F1 ([\d.]+)$", example.stdout, re.MULTILINE).groups())
    assert 60 < exact <= f1


def test_devices_share_each_epoch_without_overlap():
    def epochs(dm):
        passes = bridge.to_mindspore(dm.train_stream).create_tuple_iterator(num_epochs=2, output_numpy=True)
        return [[row.tobytes() for ids, *_ in passes for row in ids] for _ in range(2)]

    whole = epochs(module(batch_size=32))
    first, second = (epochs(module(batch_size=16, num_shards=2, shard_id=device)) for device in range(2))
    assert whole[0] != whole[1]
    for epoch in range(2):
        assert len(first[epoch]) == len(second[epoch])
        assert Counter(first[epoch] + second[epoch]) == Counter(whole[epoch])
