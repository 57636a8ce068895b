"""`save_pretrained`, and what a model knows of its span head. Needs keras-hub."""

import gzip
import json
import os
import subprocess
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest

from bridge import DataError, DataWarning, SettingsError
from squad_data import SquadDataModule, Synthetic, convert
from squad_data.keras import SpanModel
from squad_data.keras.backbones import dropouts_of
from tests.helpers import BERT, DISTILBERT, question, squad_file
from tests.squad_data.checkpoints.support import FAMILIES, STORED, expected, letters, run, stored_rows
from tests.squad_data.keras.support import compiled, scrambled, stored_model, tiny_backbone


def unzipped(name, folder):
    (folder / "model.keras").write_bytes(gzip.decompress((STORED / f"{name}.keras.gz").read_bytes()))
    return folder / "model.keras"


def logits_of_folder(folder, inputs):
    """The ONNX graph reads a folder as transformers does, which test_convert.py checks."""
    done = convert(folder, folder.with_suffix(".onnx"), pack="sequence_ids" in inputs, tokenizer=letters())
    return run(done.path, inputs)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_folder_has_the_family_and_the_logits_of_its_source(family, tmp_path):
    stored_model(family).save_pretrained(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/config.json").read_bytes())["model_type"] == family
    inputs, logits = expected(family)
    np.testing.assert_allclose(logits_of_folder(tmp_path / "saved", inputs), logits, atol=5e-5)


@pytest.mark.filterwarnings("ignore:the tokenizer letters has 59 tokens, and the model has 20:bridge.DataWarning")
@pytest.mark.parametrize("name", ["released-bert", "released-distilbert-packed", "roberta-with-tokenizer"])
def test_keras_files_of_earlier_releases_are_saved_with_their_logits(name, cli, tmp_path):
    flags = ["--format", "transformers", "--tokenizer", STORED / "saved-roberta-v1", "--stride", 1]
    cli("convert", unzipped(name, tmp_path), "--out", tmp_path / "saved", *flags)
    inputs, logits = stored_rows(STORED / f"{name}.npz")
    np.testing.assert_allclose(logits_of_folder(tmp_path / "saved", inputs), logits, atol=5e-5)


def failing_fit(model, *batch):
    with pytest.raises(ZeroDivisionError):
        model.fit(*batch, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)])


def fit_with_a_frozen_head(model, *batch):
    model.head.trainable = False
    model.fit(*batch, verbose=0)


@pytest.mark.parametrize("train", [SpanModel.fit, SpanModel.train_on_batch, failing_fit, fit_with_a_frozen_head])
def test_a_saved_threshold_lasts_until_training_of_any_kind(train, tmp_path):
    model = compiled(keras.saving.load_model(unzipped("roberta-with-threshold", tmp_path)))
    found = model.preprocessing
    assert (found.settings.stride, found.settings.order, found.null_threshold) == (3, "context-first", -1.5)
    model.run_eagerly = True
    train(model, expected("roberta")[0], [np.zeros(3), np.ones(3)])
    assert (model.preprocessing.settings, model.preprocessing.null_threshold) == (found.settings, None)
    model.save_pretrained(tmp_path / "saved")
    assert "null_threshold" not in (tmp_path / "saved/config.json").read_text()


def test_saving_and_quantizing_keep_the_threshold(tmp_path):
    SpanModel.from_checkpoint(STORED / "saved-roberta-v1").save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.head.quantize("int8")
    assert model.preprocessing.null_threshold == -1.5


def test_a_head_of_several_layers_is_trained_and_saved(tmp_path):
    head = keras.Sequential([keras.layers.Dropout(0.1), keras.layers.Dense(2)])
    backbone = stored_model.__wrapped__("roberta").backbone  # Training must not change the one that tests share.
    model, inputs = compiled(SpanModel(backbone, head=head)), expected("roberta")[0]
    model.run_eagerly = True
    model.fit(inputs, [np.zeros(3), np.ones(3)], verbose=0)
    model.save(tmp_path / "model.keras")
    assert model.head_trained


def test_a_preset_is_converted_once_it_has_a_tokenizer(cli, tmp_path):
    backbone = tiny_backbone()
    backbone.save_to_preset(str(tmp_path / "preset"))
    with pytest.raises(SettingsError, match="does not know its tokenizer"):
        SpanModel(backbone).save_pretrained(tmp_path / "saved")
    cli("convert", tmp_path / "preset", "--out", tmp_path / "saved", "--format", "transformers", "--tokenizer", BERT)
    with pytest.warns(DataWarning, match="the span head is new"):
        loaded = SpanModel.from_checkpoint(tmp_path / "saved", tokenizer=BERT)
    inputs = {name: np.ones((1, 5), np.int32) for name in backbone.input}
    np.testing.assert_array_equal(loaded.backbone(inputs)["sequence_output"], backbone(inputs)["sequence_output"])


@pytest.mark.filterwarnings(r"ignore:Layer \w+ does not have a `quantize` method implemented:UserWarning")
def test_a_model_that_keras_has_quantized_is_refused(tmp_path):
    model = SpanModel.from_checkpoint(STORED / "checkpoints/xlm-roberta", tokenizer=letters())
    model.backbone.quantize("int8")
    with pytest.raises(DataError, match="that Keras has quantized"):
        model.save_pretrained(tmp_path / "saved")
    assert not os.listdir(tmp_path)


def test_a_keras_file_keeps_its_family_and_warns_until_its_head_changes(cli, tmp_path):
    source = squad_file(tmp_path / "dev.json", [question("Ada wrote it.", "Ada", "Who?")])
    SpanModel(stored_model("camembert").backbone).save(tmp_path / "new.keras")
    for path in (tmp_path / "new.keras", unzipped("camembert-untrained", tmp_path)):
        model = keras.saving.load_model(path)
        with pytest.warns(DataWarning, match="is untrained"):
            model.answer("Who?", "Ada wrote it.")
    SquadDataModule(validation=source, tokenizer=letters(), max_length=24).export(tmp_path / "in")
    assert "model.keras is untrained" in cli("run", tmp_path / "in", "--model", path, "--out", tmp_path / "out").err
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        scrambled(model).answer("Who?", "Ada wrote it.")
        convert(model, tmp_path / "saved", format="transformers")
    assert "CamembertForQuestionAnswering" in (tmp_path / "saved/config.json").read_text()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:synthetic.*(fit no window|hold no answer):bridge.DataWarning")
def test_pytorch_gives_our_logits_for_each_family_after_training(tmp_path):
    """`make test-pytorch` runs this. Every other family is trained on packed rows."""
    if not (python := os.environ.get("TORCH_PYTHON")):
        pytest.skip("TORCH_PYTHON does not name a Python that has PyTorch and transformers")
    sources = {family: (STORED / "checkpoints" / family, letters()) for family in FAMILIES}
    # The real ones have the three kinds of tokenizer, and ALBERT starts with no span head.
    real = (DISTILBERT, "deepset/roberta-base-squad2", "albert/albert-base-v2")
    sources |= {name.partition("/")[2]: (name, None) for name in real}
    for number, (name, (source, tokenizer)) in enumerate(sources.items()):
        model = SpanModel.from_checkpoint(source, tokenizer=tokenizer, packed=number % 2 == 1)
        model, before = compiled(model, keras.optimizers.SGD(0.05 if tokenizer else 1e-4)), model.head.get_weights()[0]
        windows = {"max_length": 30, "stride": 2, "max_question_length": 8, "batch_size": 2, "pack": model.packed}
        data = SquadDataModule(Synthetic(20), tokenizer=model.preprocessing.tokenizer, keys=model, **windows)
        model.fit(data.train_dataset(), steps_per_epoch=3, verbose=0)
        assert not np.array_equal(model.head.get_weights()[0], before)
        model.save_pretrained(tmp_path / name)

        subprocess.run([python, Path(__file__).with_name("pytorch_logits.py"), tmp_path / name], check=True)
        inputs, logits = stored_rows(tmp_path / f"{name}.npz")
        assert inputs["input_ids"][0].tolist() == encoded(model, "Who?", "Ada wrote it, in Zürich.")
        is_real = inputs["attention_mask"] > 0
        ours = np.stack(SpanModel(model.backbone, head=model.head)(inputs))
        np.testing.assert_allclose(ours[:, is_real], logits[:, is_real], rtol=0, atol=1e-3)
        print(f"{name}: {np.abs(ours - logits)[:, is_real].max():.1e}")


def encoded(model, *pair):
    return model.preprocessing.tokenizer.backend().encode(*pair).ids


def test_a_stored_keras_file_keeps_its_rules_and_each_rate_of_dropout(tmp_path):
    model = keras.saving.load_model(unzipped("carrying-rules", tmp_path))
    own, rates = model.preprocessing, dropouts_of(model.backbone)
    assert (own.knows_order, own.null_threshold, own.max_answer_length) == (False, np.inf, 40)
    assert (rates["attention"], rates["output"]) == (0.2, 0.1)
    assert model.answer("who?", "a is b.").null_odds == pytest.approx(-0.9246, abs=1e-3)
