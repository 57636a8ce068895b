"""The pipeline's call keeps its results, but for two plain faults."""

from dataclasses import replace

import numpy as np
import pytest

from bridge.tokenizers.definition import load_tokenizer
from squad_data import Answerer
from tests.helpers import BERT, XLMR
from tests.onnx_models import save_model


def pointing_at(path, tokenizer, start, end, **options):
    """An `Answerer` whose best span runs from one token to another."""
    backend = load_tokenizer(tokenizer).backend()
    answerer = Answerer(save_model(path, rows=backend.get_vocab_size()), tokenizer=tokenizer, **options)

    def forward(rows):
        return [
            (rows["input_ids"] == backend.token_to_id(token)) * np.float32(9) + rows["input_ids"] * np.float32(1e-9)
            for token in (start, end)
        ]

    answerer.loaded_model = replace(answerer.loaded_model, forward=forward)
    return answerer


def test_a_windows_edge_cuts_no_number(tmp_path):
    answerer = pointing_at(tmp_path / "model.onnx", BERT, "$", "250", max_length=24, stride=0, max_question_length=4)
    assert answerer("Sum?", "one " * 15 + "$2,250,999 in all")["answer"] == "$2,250,999"
    assert answerer("Sum?", "one $2,250,999 in all")["answer"] == "$2,250"


@pytest.mark.parametrize(
    ("context", "answer"), [("会议将于下周三在北京举行", "北京"), ("鍵は東京に置いてあります", "東京")]
)
def test_text_without_spaces_is_not_one_word(tmp_path, context, answer):
    tokens = load_tokenizer(XLMR).backend().encode(context).tokens
    (token,) = [token for token in tokens if answer in token]
    answerer = pointing_at(tmp_path / "model.onnx", XLMR, token, token)
    assert answerer("?", context)["answer"] == answerer.answer("?", context).text == token
