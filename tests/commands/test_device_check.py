"""The check at the end of the device route: the float16 rehearsal, the limits, and ais_bench's folders."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

import bridge
import squad_data
from squad_data.commands import pack, score
from tests.helpers import CHECKOUT, SMALL
from tests.onnx_models import numpy_logits, save_model
from tests.runners import run_device

SOURCE = "synthetic:count=60,max_words=40"
MODEL = ["--model", "model.onnx"]
LATER = "2026_01_02-03_09_00"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("model.onnx")


def manuals_gate():
    return re.search(r"--reference reference (--min.*)", (CHECKOUT / "docs/ascend.md").read_text())[1].split()


def with_layer_norm(scale):
    """Normalize the logits along the row, after multiplying them by `scale`."""
    model = onnx.load("model.onnx")
    at = next(at for at, step in enumerate(model.graph.node) if step.output == ["embedded"])
    model.graph.node[at].output[0] = "raw"
    steps = [
        node("Constant", [], ["scale"], value_float=scale),
        node("Mul", ["raw", "scale"], ["scaled"]),
        node("ReduceMean", ["scaled"], ["mean"], axes=[1]),
        node("Sub", ["scaled", "mean"], ["deviation"]),
        node("Mul", ["deviation", "deviation"], ["squares"]),
        node("ReduceMean", ["squares"], ["variance"], axes=[1]),
        # ONNX Runtime 1.20's Sqrt turns infinity into NaN, and this overflow must be one that no NaN shows.
        node("Constant", [], ["half"], value_float=0.5),
        node("Pow", ["variance", "half"], ["spread"]),
        node("Div", ["deviation", "spread"], ["embedded"]),
    ]
    for step in reversed(steps):
        model.graph.node.insert(at + 1, step)
    onnx.save(model, "model.onnx")


@pytest.mark.parametrize("overflows", [False, True])
def test_the_rehearsal_and_the_manuals_gate_catch_an_overflow_and_pass_right_results(cli, overflows):
    with_layer_norm(90.0 if overflows else 1.0)
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL)
    cli("run", "in", *MODEL, "--out", "reference")
    rehearsal = cli("run", "in", *MODEL, "--out", "half", "--precision", "float16")
    assert ("squares (Mul in a layer norm), which reaches" in rehearsal.err) == overflows
    assert ("--precision_mode_v2" in rehearsal.out, "squad-data convert" in rehearsal.out) == (overflows, overflows)
    gated = cli("score", "in", "half", "--reference", "reference", *manuals_gate(), status=int(overflows))
    assert ("under --min-cosine" in gated.err, "over --max-changed" in gated.err) == (overflows, overflows)
    assert "likely cause is precision" not in gated.err
    assert ("likely cause is precision" in cli("score", "in", "half", "--reference", "reference").err) == overflows


@pytest.mark.filterwarnings("ignore::bridge.DataWarning")
def test_the_limits_in_python_fail_just_past_their_value(cli):
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL)
    cli("run", "in", *MODEL, "--out", "reference")
    run_device(Path("in"), Path("results"), lambda *x: [side.round() for side in numpy_logits(*x)])

    def scored(**limits):
        return squad_data.score_export("in", "results", reference="reference", **limits)

    share, cosine = len((plain := scored()).changed_answers) / 60, min(each.cosine for each in plain.differences)
    assert plain.failures == scored(max_changed=share, min_cosine=cosine).failures == []
    similarity, changes = scored(max_changed=share - 0.001, min_cosine=cosine + 1e-9).failures
    assert ("min_cosine" in similarity, "max_changed" in changes) == (True, True)
    for mistake in ({"min_cosine": 0.9}, {"reference": "reference", "max_changed": 2}):
        with pytest.raises(bridge.SettingsError):
            squad_data.score_export("in", "results", **mistake)


def test_equal_runs_pass_the_strictest_limits_and_nan_is_no_limit(cli):
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL)
    cli("run", "in", *MODEL, "--out", "reference")
    for scale in (1.0, 1.2, 1.4, 1.6):
        run_device(Path("in"), Path(f"{scale}"), lambda *x, scale=scale: [side * scale for side in numpy_logits(*x)])
        cli("score", "in", scale, "--reference", scale, "--min-cosine=1", "--max-changed=0", "--min-retained=1")
    for limit in ("--min-cosine", "--max-changed", "--min-retained"):
        assert f"{limit} must be" in cli("score", "in", "1.0", "--reference=reference", limit, "nan", status=2).err
    assert "--min-cosine must be" in cli("compare", "in", "1.0", "reference", "--min-cosine=nan", status=2).err


def test_a_better_model_is_not_called_faulty(cli):
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL)
    cli("run", "in", *MODEL, "--out", "poor")
    sides = [np.load(f"in/{side}_positions.npy").ravel() for side in ("start", "end")]
    places = iter(np.stack(sides, 1))

    def knowing(ids, _mask):
        labels = np.array([next(places, (0, 0)) for _ in ids])
        return [9 * np.eye(ids.shape[1], dtype="f4")[side] for side in labels.T]

    run_device(Path("in"), Path("good"), knowing)
    better = cli("score", "in", "good", "--reference", "poor")
    assert (": better)" in better.out, "suspect" in better.err, "precision" in better.err) == (True, False, False)
    assert "likely cause is precision" in cli("score", "in", "poor", "--reference", "good").err


@pytest.fixture
def buckets(cli):
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL, "--buckets", 2)
    cli("run", "in", *MODEL, "--out", "reference")
    return sorted(Path("in").glob("length_*"))


def ais_bench(bucket, model=numpy_logits, **options):
    run_device(bucket, Path("results"), model, "ais_bench", **options)


def wrong(*inputs):
    return numpy_logits(*inputs)[::-1]


def agreed(cli, export="in"):
    outcome = cli("score", export, "results", "--reference", "reference", "--min-cosine=0.999999", "--json")
    assert outcome.json["reference"]["changed_answers"] == []
    return outcome


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("devices", "share"), [([""], True), (["device0", "device1"], True), (["device0_0", "device3_1"], False)]
)
def test_every_folder_shape_scores_and_gives_the_devices_time(cli, buckets, named, devices, share):
    seconds = 0
    for at, bucket in enumerate(buckets, 1):
        name = bucket.name if named else f"2026_01_02-03_0{at}_00"
        ais_bench(bucket, name=name, devices=devices, share=share, milliseconds=10 * at)
        batches = len(os.listdir(bucket / "00_input_ids"))
        seconds += 0.01 * at * (-(-batches // len(devices)) if share else batches)
    assert agreed(cli).json["device"] == pytest.approx({"seconds": seconds, "questions_per_second": 60 / seconds})
    assert f"{60 / seconds:,.1f} questions a second" in cli("score", "in", "results").out
    next(Path("results").rglob("*_summary.json" if share else "device0_0_summary.json")).write_text("{")
    assert "device" not in agreed(cli).json


def test_devices_that_began_a_second_apart_are_one_run(cli):
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL)
    cli("run", "in", *MODEL, "--out", "reference")
    ais_bench(Path("in"), devices=["device0", "device1"])
    os.renames("results/2026_01_02-03_04_05/device0", "results/2026_01_02-03_04_06/device0")
    agreed(cli)
    assert "only its share" in cli("score", "in", "results/2026_01_02-03_04_05/device1", status=1).err


def test_every_devices_copy_of_the_results_must_meet_the_limits(cli, buckets):
    for bucket in buckets:
        ais_bench(bucket, name=bucket.name, devices=["device0", "device1"], share=False)
    assert "differs from" not in agreed(cli).err
    ais_bench(
        buckets[0],
        lambda *inputs: [logits * np.float32(1.000001) for logits in numpy_logits(*inputs)],
        name=buckets[0].name,
        devices=["device2"],
    )
    assert re.search("device2/.* differs from .*device0/", agreed(cli).err)
    ais_bench(buckets[1], wrong, name=buckets[1].name, devices=["device3"])
    for limit in "--min-cosine=0.9999", "--max-changed=0":
        errors = cli("score", "in", "results", "--reference", "reference", limit, status=1).err
        assert set(re.findall("error: (.*?),", errors)) == {"on device3"}
    cli("compare", "in", "reference", "results", "--min-cosine=0.9999", status=1)


def test_so_must_the_copy_of_a_device_that_began_a_second_earlier(cli):
    cli("export", SOURCE, *MODEL, "--out", "in", *SMALL)
    cli("run", "in", *MODEL, "--out", "reference")
    ais_bench(Path("in"), wrong, name="2026_01_02-03_04_04", devices=["device1"])
    ais_bench(Path("in"), devices=["device0"])
    cli("score", "in", "results", "--reference", "reference", "--min-cosine=0.9999", status=1)


def test_a_bucket_that_is_run_again_counts_by_its_latest_run(cli, buckets):
    ais_bench(buckets[0], wrong)
    ais_bench(buckets[1])
    ais_bench(buckets[0], name=LATER)
    os.symlink(LATER, "results/latest")
    os.symlink(".", "results/here")
    assert f"was run 2 times; using results/{LATER}" in agreed(cli).err
    os.rename(f"results/{LATER}", "results/again")
    assert "move all but one elsewhere" in cli("score", "in", "results", status=1).err


def test_lengths_that_share_a_folder_have_no_time(cli, buckets):
    for bucket in buckets:
        ais_bench(bucket)
    assert "device" not in agreed(cli).json


def test_the_printed_lines_begin_with_run_and_give_each_length_a_folder(cli):
    printed = cli("export", SOURCE, *MODEL, "--out", "in", *SMALL, "--buckets", 2)
    first, *_, short, long = (shlex.split(line) for line in printed.out.splitlines() if " --model" in line)
    assert (printed.err, first[:2]) == ("", ["squad-data", "run"])
    cli(*first[1:])
    for words, bucket in zip((short, long), sorted(Path("in").glob("length_*")), strict=True):
        assert words[words.index("--output_dirname") + 1] == bucket.name
        assert words[words.index("--output") + 1] not in ("results", first[-1])


def test_what_ascends_tools_refuse_gets_a_warning(cli):
    assert "for its ' '" in cli("export", SOURCE, *MODEL, "--out", "my inputs", *SMALL).err
    save_model("my model.onnx", names=("input_ids", "a;b"))
    Path("npu_results").mkdir()
    Path("npu_results").chmod(0o755)
    printed = cli("export", SOURCE, "--model", "my model.onnx", "--out=in", *SMALL, "--inputs=input_ids,attention_mask")
    assert "--model my_model.om" in printed.out
    assert all(part in printed.err for part in ("my model.onnx for its ' '", "chmod 750", "input name 'a;b'"))


@pytest.mark.parametrize(("suffix", "kind"), [("mindir", "MindIR"), ("om", "compiled for Ascend"), ("air", "AIR")])
def test_a_devices_model_file_is_named_for_what_it_is(cli, suffix, kind):
    shutil.copy(__file__, f"model.{suffix}")
    error = cli("export", SOURCE, "--model", f"model.{suffix}", "--out", "in", status=1).err
    assert (kind in error, "--layout, or --inputs and --dtype" in error, "damaged" in error) == (True, True, False)


@pytest.mark.parametrize("name", ["team/model", "."])
def test_a_checkpoint_in_place_of_an_onnx_file_is_sent_to_convert(cli, name):
    assert "`squad-data convert`" in cli("export", SOURCE, "--model", name, "--out", "in", status=1).err


def test_results_in_place_of_their_export_are_named(cli):
    cli("export", SOURCE, *SMALL, *MODEL, "--out", "in")
    cli("run", "in", *MODEL, "--out", "reference")
    assert "give the export that the results were made from" in cli("score", "reference", "in", status=1).err


@pytest.mark.parametrize(("command", "arguments"), [(score, []), (pack, ["a", "--out=b"])])
def test_advice_on_memory_names_only_the_commands_own_options(cli, monkeypatch, command, arguments):
    def exhausted(**_):
        raise MemoryError

    monkeypatch.setattr(command.command, "callback", exhausted)
    error = cli(command.__name__.rpartition(".")[2], *arguments, status=1).err
    assert ("out of memory" in error, re.findall("--[a-z-]+", error)) == (True, ["--workers"] * (command is pack))
