"""Published checkpoints as ONNX files: their answers against PyTorch's, and their logits when rounded to float16."""

import json
from itertools import product

import numpy as np
import pytest

from bridge import DataWarning
from bridge.models.float16 import Float16Rehearsal
from bridge.models.signature import read_signature
from squad_data import SquadDataModule, convert
from squad_data.checkpoints import onnx_graph
from squad_data.checkpoints.onnx_file import carried_by
from tests.helpers import BERT, CHECKOUT, DEBERTA, DISTILBERT, MULTILINGUAL, XLMR
from tests.squad_data.checkpoints.support import questions_in, run

TRAINED = (DISTILBERT, "deepset/roberta-base-squad2")
ENCODERS = (BERT, MULTILINGUAL, XLMR, "albert/albert-base-v2", DEBERTA)


@pytest.fixture(scope="module")
def packed_distilbert(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    yield convert(DISTILBERT, path, pack=True, batch_size=1, max_length=384).path
    path.unlink()


@pytest.mark.parametrize("count", [4, pytest.param(24, marks=pytest.mark.slow)])
def test_distilbert_converted_for_packed_rows_gives_the_answers_of_pytorch(
    packed_distilbert, shared, tmp_path, cli, count
):
    reference = json.loads((shared / "reference/distilbert_xquad_en/predictions.json").read_bytes())
    # They come from different articles, so that packed neighbours differ.
    chosen = list(questions_in(shared / "data/xquad.en.json").values())[::48][:count]
    source, inputs, results, answers = (tmp_path / name for name in ("q.json", "in", "out", "a.json"))
    source.write_text(json.dumps(chosen))
    cli("export", source, "--model", packed_distilbert, "--out", inputs)
    rows = cli("run", inputs, "--model", packed_distilbert, "--out", results, "--json").json["rows"]
    assert rows < SquadDataModule(validation=source, tokenizer=DISTILBERT).account("validation").rows
    cli("score", inputs, results, "--predictions", answers)
    assert json.loads(answers.read_bytes()) == {row["id"]: reference[row["id"]] for row in chosen}


def rehearse(path):
    """Give the largest error in a real token's logit, and the nodes that overflowed."""
    model = read_signature(path)
    names = [tensor.name for tensor in model.inputs]
    data = SquadDataModule(
        validation=CHECKOUT / "examples/help_desk.csv",
        columns={"context": "Article"},
        tokenizer=carried_by(model).tokenizer,
        batch_size=model.inputs[0].size(0) or 2,
        pack="sequence_ids" in names,
    )
    with pytest.warns(DataWarning, match="help_desk.csv: answers unplaced"):
        batch = next(iter(data.predict_stream())).arrays
    inputs = {name: batch[name] for name in names}
    rehearsal = Float16Rehearsal(model)
    errors = np.abs(np.stack(rehearsal.predict(list(inputs.values()))) - run(path, inputs))
    return errors[:, inputs["attention_mask"] > 0].max(), rehearsal.overflows


def test_distilbert_stays_within_the_float16_bound(packed_distilbert):
    error, overflows = rehearse(packed_distilbert)
    assert 0 < error < 0.1
    assert not overflows


@pytest.mark.slow
def test_the_same_graph_without_its_scale_breaks_the_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "_STREAM_SCALE", 1)
    error, overflows = rehearse(convert(DISTILBERT, tmp_path / "model.onnx", batch_size=1).path)
    assert error > 1
    assert overflows[0].in_layer_norm


@pytest.mark.slow
@pytest.mark.parametrize(("name", "packed"), [*product(TRAINED, [False]), *product(TRAINED + ENCODERS, [True])])
def test_other_checkpoints_stay_within_the_bound(name, packed, tmp_path):
    error, overflows = rehearse(convert(name, tmp_path / "model.onnx", pack=packed).path)
    (tmp_path / "model.onnx").unlink()
    print(f"{name}, {'packed' if packed else 'plain'}: {error:.3f}")
    assert 0 < error < 0.1
    assert not overflows
