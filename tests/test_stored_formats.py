"""Folders that earlier releases wrote, in tests/stored/, must open whole for ever. Never write them again.

A new format version gets a folder of its own beside them.
"""

import json
import shutil

import datasets
import pytest

import bridge
from bridge.exports.reader import ExportFolder
from bridge.storage.manifest import FORMAT_VERSIONS, read_manifest
from squad_data.batching.rows import INPUTS, LABELS, Rows
from squad_data.features.columns import AuditColumns, Features
from tests.helpers import CHECKOUT

STORED = CHECKOUT / "tests/stored/v1"
FOLDERS = sorted(path.parent for path in STORED.parent.rglob("manifest.json"))
SHAPED = STORED.parent / "shaped-by-model"
CACHED = next(STORED.glob("cache/features/*"))
EXPECTED = json.loads((STORED / "expected.json").read_text())


def as_lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def test_every_kind_that_users_keep_has_a_fixture():
    assert {read_manifest(folder)["kind"] for folder in FOLDERS} == FORMAT_VERSIONS.keys() - {"tokenizer"}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_it_verifies_and_a_newer_version_is_refused_by_name(cli, tmp_path, folder):
    cli("verify", folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    newer = shutil.copytree(folder, tmp_path / "newer")
    (newer / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    for command in ("verify", "inspect"):
        assert f"{manifest['kind']} format version 99" in cli(command, newer, status=1).err


def test_the_cache_opens(cli):
    rows = Rows(Features.open(CACHED, read_manifest(CACHED, "features")))
    assert as_lists(rows.stream(INPUTS + LABELS, 2).arrays()) == EXPECTED["export"]
    assert "rows of dev.json" in cli("cache", "list", "--cache-dir", STORED / "cache").out


def test_the_cache_with_an_audits_columns_opens():
    folder = STORED.parent / "features-with-audit"
    features, audit = Features.open(folder, read_manifest(folder, "features")), AuditColumns.open(folder)
    rows = Rows(features).stream(INPUTS + LABELS, 1).arrays()
    assert rows["input_ids"].tolist() == [[101, 2040, 1029, 102, 2009, 2003, 15262, 1012, 102, 0, 0, 0]]
    assert (rows["start_positions"].tolist(), rows["end_positions"].tolist()) == ([6], [6])
    assert (audit.given_starts.tolist(), audit.placed_spans.tolist()) == ([4], [[6, 9]])


def test_the_cache_that_stores_notes_by_code_opens():
    (folder,) = STORED.parent.glob("cache-0.2/features/*")
    notes = Features.open(folder, read_manifest(folder, "features")).account.notes
    assert notes == {"questions with no id, named by their position": 1, "answers stored as numbers, read as text": 1}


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


def test_only_an_export_that_a_model_shaped_needs_version_2(cli, tmp_path):
    manifest = cli("export", "synthetic:count=1", "--out", tmp_path / "out", "--json").json
    assert manifest["format_version"] == 1
    # The first release refuses any other key in these.
    first, now = (each["details"]["squad"] for each in (read_manifest(STORED / "export"), manifest))
    assert all(first[part].keys() == now[part].keys() for part in ("account", "settings", "template"))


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
