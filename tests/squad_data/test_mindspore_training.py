from collections import Counter

import mindspore
import numpy as np
import pytest
from mindspore import nn

import bridge
from squad_data import SquadDataModule, Synthetic

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning")


def module(**options):
    return SquadDataModule(Synthetic(320, max_words=30), max_length=48, stride=8, keys=["input_ids"], **options)


class StartLoss(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embedding, self.loss = nn.Embedding(30522, 1), nn.SoftmaxCrossEntropyWithLogits(True, "mean")

    def construct(self, input_ids, start_positions, end_positions):
        return self.loss(self.embedding(input_ids).squeeze(-1), start_positions)


def test_a_tiny_mindspore_network_trains_on_the_module():
    mindspore.set_seed(0)
    network = StartLoss()
    trainer = nn.TrainOneStepCell(network, nn.Adam(network.trainable_params(), learning_rate=0.2))

    # Compiled, because MindSpore 2.10's first eager operation fails on numpy 2.
    @mindspore.jit
    def step(ids, start, end):
        return trainer(ids, start, end)

    epochs = bridge.to_mindspore(module().train_stream).create_tuple_iterator(num_epochs=3)
    losses = [np.mean([float(step(*batch)) for batch in epochs]) for _ in range(3)]
    assert losses[-1] < losses[0] / 2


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
