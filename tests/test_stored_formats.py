"""Folders that earlier releases wrote, in tests/stored/, must open whole for ever. Never write them again.

A new format version gets a folder of its own beside them.
"""

import gzip
import json
import math
import shutil

import datasets
import pytest

import bridge
from bridge.exports.reader import ExportFolder
from bridge.storage.manifest import FORMAT_VERSIONS, read_manifest
from squad_data import Answerer
from tests.helpers import CHECKOUT

STORED = CHECKOUT / "tests/stored/v1"
FOLDERS = sorted(path.parent for path in STORED.parent.rglob("manifest.json"))
SHAPED = STORED.parent / "shaped-by-model"
CARRYING = STORED.parent / "carrying-rules"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def as_lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def test_every_kind_that_users_keep_has_a_fixture():
    assert {read_manifest(folder)["kind"] for folder in FOLDERS} == FORMAT_VERSIONS.keys() - {
        "features",
        "onnx",
        "tokenizer",
    }


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_it_verifies_and_a_newer_version_is_refused_by_name(cli, tmp_path, folder):
    cli("verify", folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    newer = shutil.copytree(folder, tmp_path / "newer")
    (newer / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    for command in ("verify", "inspect"):
        assert f"{manifest['kind']} format version 99" in cli(command, newer, status=1).err


@pytest.mark.parametrize("name", ["export", "export-packed"])
def test_an_export_opens_and_scores(cli, tmp_path, name):
    assert as_lists(bridge.read_export(STORED / name)) == EXPECTED[name]
    assert "Row 0" in cli("inspect", STORED / name).out
    cli("score", STORED / name, STORED / f"{name}-results", "--predictions", tmp_path / "answers.json")
    assert json.loads((tmp_path / "answers.json").read_text()) == EXPECTED[f"{name}-answers"]


@pytest.mark.parametrize(("export", "results"), [("export-v2", "export-v2-results"), ("buckets-v1", "results-v1")])
def test_an_export_that_records_its_models_outputs_scores_by_them(cli, tmp_path, export, results):
    assert "Row 2" in cli("inspect", SHAPED / export, "--row", 2).out
    scored = cli("score", SHAPED / export, SHAPED / results, "--predictions", tmp_path / "answers.json")
    assert "other input files" not in scored.err
    assert json.loads((tmp_path / "answers.json").read_text()) == json.loads((SHAPED / "answers.json").read_text())


def test_a_zoo_export_that_does_not_list_its_models_inputs_takes_them_from_the_layout(cli, tmp_path):
    cli("export", "synthetic:count=1", "--out", tmp_path / "out", "--layout", "mindspore-bert")
    manifest = read_manifest(tmp_path / "out")
    del manifest["model_inputs"]
    assert len(ExportFolder.of(tmp_path / "out", manifest).model_inputs) == 3


def test_the_tfrecords_open():
    assert as_lists(bridge.from_tfrecord(STORED.glob("tfrecord/*.tfrecord")).arrays()) == EXPECTED["tfrecord"]


def test_the_packed_folder_opens(cli):
    assert as_lists(bridge.from_packed(STORED / "pack").arrays()) == EXPECTED["pack"]
    assert datasets.load_from_disk(str(STORED / "pack")).to_dict()["labels"] == EXPECTED["pack"]["labels"]
    cli("inspect", STORED / "pack")


def test_a_model_and_an_export_that_carry_rules_open(cli, tmp_path):
    """The model states no order, reads line breaks as spaces, always answers, and has a span limit of its own."""
    (tmp_path / "model.onnx").write_bytes(gzip.decompress((CARRYING / "model-v2.onnx.gz").read_bytes()))
    for model in map(Answerer, (CARRYING / "model-v2", tmp_path / "model.onnx")):
        own = model.preprocessing
        assert (own.knows_order, own.settings.line_breaks) == (False, "space")
        assert (own.null_threshold, own.max_answer_length) == (math.inf, 40)
        assert model.answer("who?", "a is b.").null_odds == pytest.approx(-0.9246, abs=1e-3)
    assert "a later gold answer" in cli("inspect", CARRYING / "export-v3", "--row", 2).out
    printed = cli("score", CARRYING / "export-v3", CARRYING / "results", "--predictions", tmp_path / "answers.json").out
    assert "own --null-threshold=inf" in printed
    assert (tmp_path / "answers.json").read_text() == (CARRYING / "answers.json").read_text()


def test_buckets_of_version_3_exports_open(cli, tmp_path):
    folder, answers = CARRYING / "buckets-of-v3", tmp_path / "answers.json"
    assert "a later gold answer" in cli("inspect", folder, "--row", 1).out
    assert "own --null-threshold=inf" in cli("score", folder, f"{folder}-results", "--predictions", answers).out
    assert answers.read_text() == (CARRYING / "buckets-answers.json").read_text()
