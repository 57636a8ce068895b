"""Published checkpoints against what PyTorch gave for them. Needs keras-hub."""

import numpy as np
import pytest

from squad_data.keras import SpanModel
from tests.squad_data.checkpoints.support import questions_in, roberta_reference


@pytest.mark.parametrize("count", [6, pytest.param(203, marks=pytest.mark.slow)])
def test_roberta_gives_the_answers_and_odds_of_pytorch(shared, count):
    reference = roberta_reference(shared)
    questions, ids = questions_in(shared / "data/squad2_dev_half.json"), list(reference["predictions"])[:count]
    model = SpanModel.from_checkpoint("deepset/roberta-base-squad2")
    answers = model.answer(
        *([questions[id][field] for id in ids] for field in ("question", "context")), null_threshold=0
    )
    assert len(answers) == count
    assert [answer.text for answer in answers] == [reference["predictions"][id] for id in ids]
    odds = [reference["null_odds"][id] for id in ids]
    np.testing.assert_allclose([answer.null_odds for answer in answers], odds, rtol=0, atol=0.005)
