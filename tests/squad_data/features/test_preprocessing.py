import json

import pytest

from bridge import DataError
from bridge.tokenizers.definition import load_tokenizer
from squad_data.features.preprocessing import Preprocessing
from squad_data.settings import FeatureSettings
from tests.helpers import BERT, DISTILBERT


def of(tokenizer=BERT, **settings):
    return Preprocessing(load_tokenizer(tokenizer), FeatureSettings(**settings))


def test_it_is_read_back_whole_and_later_fields_are_ignored():
    written = of(stride=7, order="context-first")
    stored = json.loads(written.as_json())
    stored["tokenizer"]["later"] = stored["settings"]["later"] = stored["later"] = 1
    del stored["tokenizer"]["revision"]
    read = Preprocessing.from_json(json.dumps(stored))
    assert (read.tokenizer.fingerprint, read.settings) == (written.tokenizer.fingerprint, written.settings)


@pytest.mark.parametrize(
    ("text", "message"), [("{", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 2}', "newer")]
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(DataError, match=f"model.onnx .*{message}"):
        Preprocessing.from_json(text, "model.onnx")


def test_tokenizers_are_alike_when_their_ids_are():
    assert of("google-bert/bert-base-cased").tokenizes_like(of(DISTILBERT))
    assert not of().tokenizes_like(of(DISTILBERT))


def test_settings_shrink_only_where_a_shorter_row_needs_it():
    assert of().with_length(256).settings == FeatureSettings(max_length=256)
    short = of().with_length(128).settings
    assert 0 < short.stride < 128 - 3 - short.max_question_length
