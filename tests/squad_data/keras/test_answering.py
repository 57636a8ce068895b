"""`model.answer`, and what a model knows of its data. Needs keras-hub."""

import os
import warnings
from dataclasses import replace

import numpy as np
import pytest

from bridge import DataError, DataWarning
from squad_data import Answerer, SquadDataModule
from squad_data.keras import SpanModel
from tests.helpers import question
from tests.squad_data.keras.support import STORED, compiled, letters, stacked, stored_model

QUESTIONS = ["Who?", "Why not?", "Who?"]
CONTEXTS = ["Ada wrote it. " * 6 + "Then Émile read it aloud, twice.", "Because.", "  A café owner did."]


def data(model, **changes):
    rows = [question(context, context.split()[0], text) for text, context in zip(QUESTIONS, CONTEXTS, strict=True)]
    rows = [row | {"id": str(number)} for number, row in enumerate(rows)]
    settings = vars(model.preprocessing.settings) | {"tokenizer": letters(), "batch_size": 16, "remainder": "pad"}
    return SquadDataModule(rows, rows, **settings | changes)


@pytest.mark.parametrize("packed", [False, True])
def test_answers_are_those_of_the_module_with_no_cache_entry_and_no_warning(packed, tmp_path, monkeypatch):
    plain = stored_model("roberta")
    dm, model = data(plain), SpanModel(plain.backbone, head=plain.head, packed=True) if packed else plain
    assert dm.account().rows > 2 * len(QUESTIONS)
    expected = dm.answers(*plain(stacked(dm.predict_dataset())), n_best=2)
    monkeypatch.setenv("SQUAD_DATA_CACHE", str(tmp_path))
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        found = model.answer(QUESTIONS, CONTEXTS, n_best=2, batch_size=3)
    assert not os.listdir(tmp_path)
    for answer, wanted, context in zip(found, expected, CONTEXTS, strict=True):
        assert (answer.id, answer.start, answer.end) == (wanted.id, wanted.start, wanted.end)
        assert answer.text == context[answer.start : answer.end] != ""
        assert answer.probability == pytest.approx(wanted.probability, abs=1e-5)
        assert len(answer.candidates) == 2


def test_an_answerer_gives_the_same_from_the_keras_file(tmp_path):
    model = stored_model("roberta")
    model.save(tmp_path / "model.keras")
    found = Answerer(tmp_path / "model.keras", cache_dir=tmp_path).answer(QUESTIONS, CONTEXTS)
    assert [(one.start, one.end, one.probability) for one in found] == [
        (one.start, one.end, pytest.approx(one.probability, abs=1e-5)) for one in model.answer(QUESTIONS, CONTEXTS)
    ]


def test_one_text_goes_with_each_of_a_list():
    model = stored_model("roberta")
    alone = [model.answer("Who?", context).text for context in CONTEXTS]
    assert [answer.text for answer in model.answer("Who?", np.array(CONTEXTS))] == alone
    assert [answer.text for answer in model.answer(["Who?"] * 2, CONTEXTS[0])] == [alone[0]] * 2
    assert model.answer([], []) == model.answer([], "Ada.") == []


def test_there_may_be_no_answer():
    model = stored_model("roberta")
    for answer in (model.answer("Who?", "Ada.", null_threshold=-1e9), model.answer("Who?", "")):
        assert (answer.text, answer.start, answer.end) == ("", None, None)


def test_bad_input_is_named_and_a_cut_question_is_counted():
    model = stored_model("roberta")
    with pytest.raises(DataError, match="2 questions and 3 contexts"):
        model.answer(QUESTIONS[:2], CONTEXTS)
    with pytest.raises(DataError, match="a context must be text, not float"):
        model.answer("Who?", ["Ada.", float("nan")])
    with pytest.warns(DataWarning, match=r"questions cut to \d+ tokens: 1"):
        model.answer("Who " * 20, "Ada.")


def test_data_that_was_made_another_way_is_announced_and_training_teaches_the_model():
    model = compiled(SpanModel.from_checkpoint(STORED / "checkpoints/camembert", tokenizer=letters()))
    cased, reversed_ = data(model, tokenizer=letters(False), stride=3), data(model, order="context-first")
    alike = data(model, tokenizer=replace(letters(), name="a copy", model_max_length=99))
    for role in ("train", "validation"):
        with pytest.warns(DataWarning, match="15% of the tokens are unknown to cased letters"):
            cased.account(role)
    other_tokenizer = "comes from the tokenizer cased letters, and the model's is letters"
    with pytest.warns(DataWarning, match=other_tokenizer):
        model.predict(cased.predict_dataset(), verbose=0)
    with pytest.warns(DataWarning, match="the data is context-first, and the model expects question-first"):
        model.evaluate(reversed_.validation_dataset(), verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        model.predict(alike.predict_dataset(), verbose=0)
    with pytest.warns(DataWarning, match=other_tokenizer):
        model.fit(cased.train_dataset(epochs=1), verbose=0)
    assert (model.preprocessing.tokenizer.name, model.preprocessing.settings.stride) == ("cased letters", 3)
