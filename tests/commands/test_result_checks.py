"""`score` names the usual faults of a device's results, and compares a run with a reference."""

import numpy as np
import pytest

import bridge
from bridge.exports.reader import Export
from squad_data.commands import run
from tests.helpers import DISTILBERT, SMALL, question, squad_file
from tests.onnx_models import save_left_padded_model
from tests.runners import run_device

SOURCE = "synthetic:count=150"


def write(out, results, outputs):
    """Save whole outputs, in the export's row order, as each batch's files."""
    results.mkdir()
    for bucket, batch, rows in Export.open(out).each_batch():
        for number, output in enumerate(outputs):
            filled = output[np.pad(rows, (0, bucket.batch_size - len(rows)), "edge")]
            filled[:, : bucket.manifest.get("length")].tofile(results / f"{bucket.stem(batch)}_{number}.bin")
    return results


def trained_logits(out):
    """Like a real model's: noise about -6, padding that is not masked, and peaks at the labels."""
    export, random = bridge.read_export(out), np.random.default_rng(0)
    sides = random.normal(-6, 2, (2, *export["input_ids"].shape)).astype("f4")
    for side, name in zip(sides, ("start_positions", "end_positions"), strict=True):
        labels = export[name].reshape(len(side), -1)
        rows, windows = np.nonzero(labels >= 0)
        side[rows, labels[rows, windows]] = random.normal(8, 1, len(rows))
    return sides


def bfloat16(logits):
    return (logits.view("u4") >> 16).astype("u2")


@pytest.fixture(scope="module", params=["made here", "DistilBERT"])
def case(request, tmp_path_factory):
    """An export at batch size 8, and right start and end logits for it."""
    out = tmp_path_factory.mktemp("checks") / "out"
    if request.param == "made here":
        assert run(["export", SOURCE, "--out", str(out), "--batch-size=8", "--max-length=256"]) == 0
        return out, *trained_logits(out)
    shared = request.getfixturevalue("shared")
    source = str(shared / "data/xquad.en.json")
    assert run(["export", source, "--out", str(out), "--batch-size=8", "--tokenizer", DISTILBERT, "--limit=200"]) == 0
    stored, rows = np.load(shared / "reference/distilbert_xquad_en/logits.npz"), Export.open(out).rows
    # The stored padding is masked, and a device's is not.
    sides = [stored[f"{side}_logits"][:rows].astype("f4") for side in ("start", "end")]
    return out, *(np.where(side < -1000, np.float32(-11), side) for side in sides)


FAULTS = {
    "swapped": (lambda s, e: [e, s], "seem to be swapped", ["--outputs", "1,0"]),
    "swapped in one": (lambda s, e: [np.stack([e, s], 2)], "seem to be swapped", ["--outputs", "1,0"]),
    "blank end": (lambda s, e: [s, 0 * e], "end logits are the same for every token", None),
    "copied end": (lambda s, e: [s, s], "a copy of the start logits", None),
    "one batch": (lambda *both: [side[np.arange(len(side)) % 8] for side in both], "repeat another's", None),
    "shifted": (lambda *both: [np.roll(side, 8, 0) for side in both], "out of order or from another export", None),
    "transposed": (lambda s, e: [np.stack([s, e], 1)], "(B, 2, L)", ["--transposed"]),
    "bfloat16": (lambda s, e: [bfloat16(s), bfloat16(e)], "look like bfloat16", ["--dtype", "bfloat16"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_and_the_advice_mends_it(cli, case, tmp_path, fault):
    (out, start, end), (broken, message, advice) = case, FAULTS[fault]
    results = write(out, tmp_path / "results", broken(start, end))
    warning = cli("score", out, results).err
    assert (message in warning, warning.count("\n")) == (True, 1), warning
    if advice:
        assert f"pass {' '.join(advice)}" in warning
        mended = cli("score", out, results, *advice, "--json")
        assert (mended.err, mended.json["f1"] > 75) == ("", True)


def test_swapped_halves_beside_another_output_are_not_blamed_on_the_order_of_outputs(cli, case, tmp_path):
    out, start, end = case
    results = write(out, tmp_path / "results", [np.stack([end, start], 2), start[:, :1]])
    assert cli("score", out, results, "--outputs", 0).err.endswith(
        "output 0 of the model give the start logits first\n"
    )


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_right_results_get_no_warning(cli, case, tmp_path, dtype):
    out, *sides = case
    for name, outputs in {"two": sides, "one": [np.stack(sides, 2)]}.items():
        assert cli("score", out, write(out, tmp_path / name, [each.astype(dtype) for each in outputs])).err == ""


@pytest.mark.parametrize("kind", ["packed", "left-padded", "unanswerable", "tiny", "one row a batch"])
def test_no_kind_of_export_gives_a_false_alarm(cli, tmp_path, kind):
    out, source, options = tmp_path / "out", "synthetic:count=40", SMALL
    if kind == "left-padded":
        options = ["--batch-size", 4, "--model", save_left_padded_model(tmp_path / "model.onnx")]
    if kind == "tiny":
        source = squad_file(tmp_path / "data.json", [question("It is in Paris.", "Paris")] * 2)
    more = {"packed": ["--pack"], "one row a batch": ["--batch-size", 1]}.get(kind, [])
    cli("export", f"{source},unanswerable=0.6" if kind == "unanswerable" else source, "--out", out, *options, *more)
    sides = trained_logits(out)
    for dtype in ("f4", "f2"):
        outcome = cli("score", out, write(out, tmp_path / dtype, sides.astype(dtype)), "--json")
        assert (outcome.err, outcome.json["f1"] > 90) == ("", True)
    if kind in ("packed", "left-padded"):
        assert "swapped" in cli("score", out, write(out, tmp_path / "swapped", sides[::-1])).err


@pytest.mark.parametrize(
    ("suffix", "outputs"), [("bin", "two"), ("bin", "one"), ("bin", "f2"), ("npy", "two"), ("txt", "one")]
)
def test_int32_files_for_an_int64_model_get_the_explanation(cli, tmp_path, suffix, outputs):
    def model(ids, *_):
        assert (ids.dtype, ids.shape) == ("int64", (4, 64))
        both = np.random.default_rng(0).normal(-5, 2, (4, 64, 2)).astype("f2" if outputs == "f2" else "f4")
        return [both] if outputs == "one" else [both[..., 0], both[..., 1]]

    cli("export", "synthetic:count=5", "--out", tmp_path / "out", *SMALL)
    results = run_device(tmp_path / "out", tmp_path / "results", model, "ais_bench", suffix, takes="int64")
    error = cli("score", tmp_path / "out", results, status=1).err
    assert "the model takes int64 and the inputs are int32" in error
    assert "--dtype int64" in error


def test_a_run_is_compared_with_its_reference_over_real_tokens(cli, case, tmp_path):
    out, start, end = case
    real = bridge.read_export(out)["attention_mask"] == 1
    worse = np.where(real, start, -20)
    # Row 0 is the only window of a question that the reference answers rightly.
    worse[0] = np.where(real[0], -start[0], -20)
    reference, results = (
        write(out, tmp_path / "reference", [start, end]),
        write(out, tmp_path / "results", [worse, end]),
    )
    found = cli("score", out, results, "--reference", reference, "--min-retained", 0.9, "--json").json
    starts, ends = found["reference"]["outputs"]
    a, b = start[real].astype("f8"), worse[real].astype("f8")
    assert starts["cosine"] == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    assert starts["largest_error"] == pytest.approx(np.abs(a - b).max())
    assert ([row["row"] for row in starts["worst_rows"]], ends["largest_error"]) == ([0], 0)
    assert found["reference"]["retained"] == found["f1"] / cli("score", out, reference, "--json").json["f1"] < 1
    (change,) = found["reference"]["changed_answers"]

    failed = cli("score", out, results, "--reference", reference, "--min-retained", 0.999, status=1)
    assert f"{change['id']}: {change['reference']!r} became" in failed.out
    assert "under --min-retained 0.999" in failed.err
    cli("score", out, reference, "--reference", reference, "--min-retained", 1)
    cli("score", out, results, "--min-retained", 0.99, status=2)
    cli("score", out, results, "--reference", reference, "--min-retained", 99, status=2)


@pytest.mark.parametrize(("word", "is_fault"), [("საქართველო", True), ("ประเทศ", False), ("대한민국", False)])
def test_a_start_inside_a_word_is_a_fault_only_where_answers_are_whole_words(cli, tmp_path, word, is_fault):
    letters = sorted(set(word))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens), "utf-8")
    rows = [question(word, word, word[0], id=str(number)) for number in range(8)]
    source, out = squad_file(tmp_path / "data.json", rows), tmp_path / "out"
    cli("export", source, "--out", out, "--tokenizer", f"{tmp_path / 'vocab.txt'}:cased", *SMALL)
    start, end = trained_logits(out)
    scored = cli("score", out, write(out, tmp_path / "results", [np.roll(start, 1, axis=1), end]))
    assert ("within a word" in scored.err) == is_fault
