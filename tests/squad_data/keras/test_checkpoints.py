"""Each family against the logits that transformers gave, and saved models against their own. Needs keras-hub."""

import gzip

import keras
import numpy as np
import pytest

from bridge import DataWarning, SettingsError
from squad_data.keras import SpanModel
from tests.helpers import BERT
from tests.squad_data.checkpoints.support import (
    FAMILIES,
    STORED,
    changed_checkpoint,
    expected,
    packed_together,
    stored_rows,
)
from tests.squad_data.keras.support import stored_model, tiny_backbone


@pytest.mark.filterwarnings("error::bridge.DataWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_plain_and_packed_rows_have_the_logits_of_transformers(family):
    model, (inputs, logits) = stored_model(family), expected(family)
    np.testing.assert_allclose(model(inputs), logits, atol=2e-5)
    inputs, logits = packed_together(inputs, logits)
    np.testing.assert_allclose(SpanModel(model.backbone, head=model.head, packed=True)(inputs), logits, atol=2e-5)


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "albert", "deberta-v2"])
def test_a_saved_model_keeps_what_the_config_chose(family, tmp_path):
    model, (inputs, logits) = stored_model(family), expected(family)
    SpanModel(model.backbone, head=model.head).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(inputs), logits, atol=2e-5)
    assert loaded.preprocessing.as_json() == model.preprocessing.as_json()


@pytest.mark.parametrize("name", ["released-bert", "released-distilbert-packed", "roberta-with-tokenizer"])
def test_stored_models_load_with_the_logits_that_they_had(name, tmp_path):
    (tmp_path / "model.keras").write_bytes(gzip.decompress((STORED / f"{name}.keras.gz").read_bytes()))
    model, (inputs, logits) = keras.saving.load_model(tmp_path / "model.keras"), stored_rows(STORED / f"{name}.npz")
    np.testing.assert_allclose(model(inputs), logits, atol=1e-5)
    if name.startswith("released"):
        with pytest.raises(SettingsError, match="does not know its tokenizer"):
            model.answer("Who?", "Ada.")
    else:
        assert (
            model.answer("Who?", "Ada wrote it.").text == stored_model("roberta").answer("Who?", "Ada wrote it.").text
        )


@pytest.mark.parametrize(("family", "cause"), [("roberta", "has one$"), ("camembert", "with only its first; to train")])
def test_a_roberta_refuses_a_tokenizer_with_two_token_types(family, cause):
    with pytest.raises(SettingsError, match=f"gives two token types, and .*{cause}"):
        SpanModel.from_checkpoint(STORED / "checkpoints" / family, tokenizer=BERT)


def test_a_bare_encoder_under_old_names_loads_and_says_what_it_lacks(tmp_path):
    def old(tensors):
        rename = {name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta") for name in tensors}
        return {rename[name].removeprefix("bert."): tensors[name] for name in tensors if name.startswith("bert.")}

    with pytest.warns(DataWarning) as caught:
        model = SpanModel.from_checkpoint(changed_checkpoint(tmp_path, tensors=old))
    said = " ".join(str(warning.message) for warning in caught)
    assert "the span head is new" in said
    assert "has no tokenizer" in said
    assert model.preprocessing is None
    model.head.set_weights(stored_model("bert").head.get_weights())
    inputs, logits = expected("bert")
    np.testing.assert_allclose(model(inputs), logits, atol=2e-5)


def test_a_keras_hub_preset_loads_with_a_new_head(tmp_path):
    backbone = tiny_backbone("DistilBert")
    backbone.save_to_preset(str(tmp_path))
    with pytest.warns(DataWarning, match="the span head is new"):
        model = SpanModel.from_checkpoint(tmp_path)
    np.testing.assert_array_equal(model.backbone.token_embedding.embeddings, backbone.token_embedding.embeddings)
