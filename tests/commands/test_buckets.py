import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridge
from bridge.exports.buckets import plan_buckets
from tests.helpers import DISTILBERT, SMALL
from tests.onnx_models import numpy_logits, save_left_padded_model, save_model
from tests.runners import run_device

SOURCE = "synthetic:count=20"


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 3), st.integers(1, 3))
def test_no_way_to_share_out_the_rows_wastes_less(lengths, size, count):
    lengths = np.array(lengths)
    plan = plan_buckets(lengths, size, count)
    assert len(plan) <= count
    assert sorted(np.concatenate(list(plan.values()))) == list(range(len(lengths)))
    assert all(lengths[rows].max() <= length for length, rows in plan.items())

    def tokens(labels):
        groups = [[n for n, label in zip(lengths.tolist(), labels, strict=True) if label == own] for own in set(labels)]
        return sum(-(-len(group) // size) * max(group) for group in groups)

    least = min(map(tokens, itertools.product(range(count), repeat=len(lengths))))
    assert sum(-(-len(rows) // size) * length for length, rows in plan.items()) == least


def test_buckets_that_save_nothing_say_so(cli, tmp_path):
    printed = cli("export", SOURCE, "--out", tmp_path / "out", *SMALL, "--buckets", "64,").out
    assert "Buckets save nothing" in printed and "times fewer" not in printed


@pytest.mark.parametrize("apart", [False, True])
def test_a_runner_takes_each_bucket_and_the_commands_take_the_whole(cli, tmp_path, apart):
    plain, out, results = tmp_path / "plain", tmp_path / "out", tmp_path / "results"
    cli("export", SOURCE, "--out", plain, *SMALL)
    run_device(plain, tmp_path / "plain-results", lambda ids, mask, _: numpy_logits(ids, mask))
    cli("score", plain, tmp_path / "plain-results", "--predictions", tmp_path / "plain.json")
    assert "times fewer than at length 64" in cli("export", SOURCE, "--out", out, *SMALL, "--buckets", "40,41").out
    buckets = sorted(out.glob("length_*"))
    assert [bucket.name for bucket in buckets] == ["length_40", "length_64"]
    for bucket in buckets:
        place = results / bucket.name if apart else results
        if results.exists():
            assert f"no results for {bucket}" in cli("score", out, results, status=1).err
        run_device(bucket, place, lambda ids, mask, _: numpy_logits(ids, mask), "ais_bench")
    cli("score", out, results, "--predictions", tmp_path / "buckets.json")
    assert (tmp_path / "buckets.json").read_text() == (tmp_path / "plain.json").read_text()

    for row in (0, 5):
        whole, short = (cli("inspect", folder, "--row", row, "--json").json for folder in (plain, out))
        assert short["windows"] == whole["windows"]
        assert np.trim_zeros(short["columns"]["input_ids"]) == np.trim_zeros(whole["columns"]["input_ids"])
    with pytest.raises(bridge.DataError, match="several lengths"):
        bridge.read_export(out)
    cli("verify", out)
    cli("export", SOURCE, "--out", plain, *SMALL, "--buckets", 2, "--overwrite")
    next(buckets[0].glob("00_*/*")).unlink()
    assert "missing: length_40/00_input_ids/" in cli("verify", out, status=1).out


def test_left_padded_rows_keep_their_answers_and_labels_in_buckets(cli, tmp_path):
    model, answers = save_left_padded_model(tmp_path / "model.onnx"), []
    for name, buckets in {"plain": [], "buckets": ["--buckets", 3]}.items():
        out, results = tmp_path / name, tmp_path / f"{name}-results"
        cli("export", SOURCE, "--model", model, "--out", out, "--batch-size", 4, *buckets)
        cli("run", out, "--model", model, "--out", results)
        cli("score", out, results, "--predictions", tmp_path / f"{name}.json")
        answers.append((tmp_path / f"{name}.json").read_text())
    assert answers[0] == answers[1]
    shortest = min(out.glob("length_*"))
    shown = cli("inspect", out, "--row", np.load(out / "row_numbers.npy")[0], "--json").json
    assert f"length_{len(shown['columns']['input_ids'])}" == shortest.name != "length_64"
    assert shown["windows"][0]["positions"][0] == shown["columns"]["start_positions"]


@pytest.mark.parametrize(
    ("options", "message"), [("2 --pack", "do not go with"), ("48", "give a list"), ("32,65", "from 1 to 64")]
)
def test_buckets_that_cannot_work_are_refused(cli, tmp_path, options, message):
    assert message in cli("export", SOURCE, "--out", tmp_path, *SMALL, "--buckets", *options.split(), status=2).err


def test_four_buckets_on_xquad_save_tokens_and_change_no_answer(cli, shared, tmp_path):
    model = save_model(tmp_path / "model.onnx", rows=28_996)
    options = [shared / "data/xquad.en.json", "--model", model, "--tokenizer", DISTILBERT, "--batch-size", 8, "--json"]
    tokens, answers = [], []
    for name, more in {"plain": [], "buckets": ["--buckets", 4]}.items():
        out, results, file = (tmp_path / f"{name}{end}" for end in ("", "-results", ".json"))
        summary = cli("export", *options, "--out", out, *more).json
        tokens.append(sum(path.stat().st_size for path in out.rglob("00_input_ids/*")) // 8)
        cli("run", out, "--model", model, "--out", results)
        cli("score", out, results, "--predictions", file)
        answers.append(json.loads(file.read_text()))
    assert summary["times_fewer_tokens"] == tokens[0] / tokens[1] >= 1.7
    assert answers[0] == answers[1]
