import json
import os
import shlex

import numpy as np
import pytest

import bridge
from bridge.exports.layouts import load_layout
from squad_data.commands.export_report import report_export
from tests.helpers import DISTILBERT, SMALL, question, squad_file, tree

SOURCE = "synthetic:count=30,wrong_offsets=0.5"


def folders(out):
    return sorted(path.name for path in out.iterdir() if path.name != "scoring")


def test_an_export_has_inputs_labels_and_an_account(cli, tmp_path):
    out = tmp_path / "my inputs"
    text = cli("export", SOURCE, "--out", out, *SMALL[:4], "--batch-size", 32).out
    summary = cli("export", SOURCE, "--out", out, *SMALL[:4], "--overwrite", "--json").json
    assert (summary["questions"], summary["unplaced"]) == (30, 0)
    assert 5 < summary["repaired"] < 25
    assert f"{summary['padding_share']:.1%}" in text
    assert "input_ids:32,64;attention_mask:32,64;token_type_ids:32,64" in text
    command = shlex.split(text.splitlines()[-1])
    assert all(os.path.isdir(path) for path in command[command.index("--input") + 1].split(","))

    assert np.load(out / "start_positions.npy").shape == (summary["batches"], 32)
    last = np.fromfile(out / f"00_input_ids/squad_bs32_{summary['batches'] - 1}.bin", "<i4").reshape(32, 64)
    assert summary["rows"] % 32
    assert (last[summary["rows"] % 32 :] == bridge.read_export(out)["input_ids"][-1]).all()
    assert 1 - bridge.read_export(out)["attention_mask"].mean() == pytest.approx(summary["padding_share"])


def test_an_export_that_is_mostly_padding_says_how_to_cut_it(cli, tmp_path):
    assert "--buckets 4" in cli("export", SOURCE, "--out", tmp_path / "long").out
    assert "--buckets 4" not in cli("export", SOURCE, "--out", tmp_path / "short", *SMALL[:4]).out
    assert "--buckets 4" not in cli("export", SOURCE, "--out", tmp_path / "bucketed", "--buckets", 2).out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "00_input_ids 01_attention_mask 02_token_type_ids"),
        (["--tokenizer", DISTILBERT], "00_input_ids 01_attention_mask"),
        (["--columns", "attention_mask,input_ids"], "00_attention_mask 01_input_ids"),
        (["--inputs", "input_ids,input_mask,segment_ids"], "00_input_ids 01_input_mask 02_segment_ids"),
        (["--tokenizer", DISTILBERT, "--pack"], "00_input_ids 01_attention_mask 02_position_ids 03_sequence_ids"),
    ],
)
def test_the_folders_are_the_models_inputs_and_data_without_answers_has_no_labels(cli, tmp_path, options, expected):
    (tmp_path / "test.json").write_text(json.dumps([{"context": "Paris is big.", "question": "What is?"}]))
    cli("export", tmp_path / "test.json", "--out", tmp_path / "out", *options)
    assert folders(tmp_path / "out") == [*expected.split(), "manifest.json"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.json"], 1, "missing.json"),
        (["broken.json"], 1, "broken.json"),
        ([SOURCE, "--alignment", "strict"], 1, "not at offset"),
        ([SOURCE, "--tokenizer", "./nowhere"], 1, "nowhere"),
        ([SOURCE, "--max-length", "100", "--stride", "128"], 2, "leave out --stride"),
        ([SOURCE, "--layout", "sqad"], 2, "did you mean 'squad'"),
        ([SOURCE, "--layout", "mass"], 2, "no column 'src'"),
        ([SOURCE, "--inputs", "input_id"], 2, "did you mean 'input_ids'"),
        ([SOURCE, "--inputs", "attention_mask,input_mask"], 2, "--inputs names the same column twice"),
        ([SOURCE, "--pack", "--layout", "mindspore-bert"], 2, "position_ids"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.json").write_text('{"data": [{"paragraphs": [')
    outcome = cli("export", *arguments, "--out", "out", status=status)
    assert (outcome.out, outcome.err.count("\n")) == ("", 1)
    assert message in outcome.err
    assert os.listdir() == ["broken.json"]


@pytest.mark.parametrize(("layout", "taken"), [("mindspore-bert", 3), ("speech", 2), ("mass", 2), ("tinybert", 3)])
def test_the_printed_lines_name_only_the_folders_that_the_model_takes(capsys, tmp_path, layout, taken):
    layout = load_layout(layout)
    data = {folder.columns[0]: np.ones((2, 3), "i4") for folder in layout.inputs + layout.gather if not folder.optional}
    report_export(
        tmp_path / "out", bridge.export(bridge.from_numpy(data, batch_size=2), tmp_path / "out", layout=layout)
    )
    text = capsys.readouterr().out
    command = shlex.split(text.splitlines()[-1])
    assert command[command.index("--input") + 1].split(",") == [
        f"{tmp_path}/out/{f.path}" for f in layout.inputs[:taken]
    ]
    assert text.count(";") - ("batch size 1;" in text) == taken - 1
    assert ("batch size 1" in text) == (layout.name == "mindspore-bert")


def test_the_same_data_gives_the_same_bytes_from_any_path_and_cache(cli, tmp_path):
    for name in "ab":
        data = squad_file(tmp_path / f"{name}.json", [question("Paris is big.", "Paris")])
        cli("export", data, "--out", tmp_path / name, "--cache-dir", tmp_path / f"cache-{name}")
    assert tree(tmp_path / "a") == tree(tmp_path / "b")


def test_verify_names_each_problem_and_exits_1(cli, tmp_path):
    cli("export", SOURCE, "--out", tmp_path / "out", *SMALL)
    assert cli("verify", tmp_path / "out", "--json").json["whole"]
    (tmp_path / "out/00_input_ids/squad_bs4_1.bin").rename(tmp_path / "out/00_input_ids/\x1b[2J.bin")
    assert cli("verify", tmp_path / "out", status=1).out.splitlines() == [
        "missing: 00_input_ids/squad_bs4_1.bin",
        "extra: 00_input_ids/\\x1b[2J.bin",
    ]


@pytest.mark.parametrize("options", [[], ["--pack"]])
def test_inspect_marks_the_answer_and_keeps_text_as_text(cli, tmp_path, options):
    data = squad_file(tmp_path / "data.json", [question("In \x1b[31m Paris, it rains.", "Paris", "Where\u202e?")])
    cli("export", data, "--out", tmp_path / "out", *options)
    text = cli("inspect", tmp_path / "out").out
    assert "In \\x1b[31m [[Paris]], it rains" in text
    assert "Where\\u202e?" in text
    shown = cli("inspect", tmp_path / "out", "--json").json
    assert shown["columns"]["input_ids"][shown["windows"][0]["positions"][0]] == 3000
    assert "rows 0 to 0" in cli("inspect", tmp_path / "out", "--row", 1, status=1).err


def test_inspect_shows_any_export(cli, tmp_path):
    bridge.export(
        bridge.from_numpy({"x": np.arange(6).reshape(3, 2), "name": np.array(["a", "é", "c"])}), tmp_path / "out"
    )
    assert cli("inspect", tmp_path / "out", "--row", 1, "--json").json["columns"] == {"x": [2, 3], "name": "é"}


def test_an_optional_column_of_a_layout_is_kept_where_it_exists(cli, tmp_path):
    destinations = [
        {"folder": name, "column": name, "optional": True} for name in ("unique_ids", "input_mask", "absent")
    ]
    (tmp_path / "own.yaml").write_text(json.dumps({"file_name": "x{i}", "inputs": destinations}))
    cli("export", SOURCE, "--out", tmp_path / "out", "--layout", tmp_path / "own.yaml")
    assert folders(tmp_path / "out") == ["input_mask", "manifest.json", "unique_ids"]
