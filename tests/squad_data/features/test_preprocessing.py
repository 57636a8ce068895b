from dataclasses import replace

import pytest

from bridge import DataError
from bridge.tokenizers.definition import load_tokenizer
from squad_data.features.preprocessing import Choices, Preprocessing
from squad_data.settings import FeatureSettings
from tests.helpers import BERT, DISTILBERT


def of(tokenizer=BERT, **settings):
    return Preprocessing(load_tokenizer(tokenizer), FeatureSettings(**settings))


@pytest.mark.parametrize("knows_order", [True, False])
def test_it_is_read_back_whole(knows_order):
    written = replace(of(stride=7), knows_order=knows_order)
    read = Preprocessing.from_json(written.as_json())
    assert read.tokenizer.fingerprint == written.tokenizer.fingerprint
    assert replace(read, tokenizer=written.tokenizer) == written


@pytest.mark.parametrize(
    ("text", "message"), [("{", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 99}', "newer")]
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(DataError, match=f"model.onnx .*{message}"):
        Preprocessing.from_json(text, "model.onnx")


def test_tokenizers_are_alike_when_their_ids_are():
    assert of("google-bert/bert-base-cased").tokenizes_like(load_tokenizer(DISTILBERT))
    assert not of().tokenizes_like(load_tokenizer(DISTILBERT))


def test_a_models_stride_stands_while_its_length_does():
    own = of(max_length=128, stride=80, max_question_length=24)
    assert Choices().resolve(own) == Choices(max_length=128, stride=80).resolve(own) == own
    assert Choices(max_length=100).resolve(own).settings == FeatureSettings(100, 36, 24)


def test_stored_settings_that_a_long_question_would_break_are_fitted():
    assert Choices().resolve(of(max_length=160)).settings == FeatureSettings(160, 46)
