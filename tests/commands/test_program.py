"""What all commands share: the list in `--help`, and the messages for faults of the machine."""

import importlib
import pkgutil
import sys
from pathlib import Path

import pytest

import bridge
from squad_data import commands
from squad_data.commands.console import say_table

DELETED = "the working folder has been deleted"


def test_help_lists_every_command_once_under_a_heading(cli):
    files = [file.name for file in pkgutil.iter_modules(commands.__path__)]
    written = [name for name in files if hasattr(importlib.import_module(f"squad_data.commands.{name}"), "command")]
    sections = [section.splitlines() for section in cli("--help").out.strip().split("\n\n")[3:]]
    assert [heading for heading, *_ in sections] == [f"{heading}:" for heading in commands.COMMAND_GROUPS]
    listed = [row.split()[0] for _, *rows in sections for row in rows if not row.startswith("   ")]
    assert sorted(name.replace("-", "_") for name in listed) == sorted(written)
    assert listed[:2] == ["predict", "train"]


@pytest.fixture
def in_deleted_folder(tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()


@pytest.mark.parametrize("arguments", ["synth --out data.json", "audit data.json", "verify inputs"])
def test_a_relative_path_in_a_deleted_working_folder(cli, in_deleted_folder, arguments):
    assert DELETED in cli(*arguments.split(), status=1).err


def test_another_library_that_asks_for_a_deleted_working_folder(cli, in_deleted_folder, monkeypatch, tmp_path):
    monkeypatch.setattr(commands.program.get_command(None, "verify"), "callback", lambda **_: Path.cwd())
    assert DELETED in cli("verify", tmp_path, status=1).err


def test_an_export_to_an_absolute_path_needs_no_working_folder(cli, in_deleted_folder, tmp_path):
    cli("export", "synthetic:count=1", "--out", tmp_path / "out", "--cache-dir", tmp_path / "cache")
    assert bridge.verify(tmp_path / "out") == []


def test_the_library_needs_the_working_folder_only_for_relative_paths(in_deleted_folder, tmp_path):
    with pytest.raises(bridge.DataError, match=DELETED):
        bridge.export(bridge.from_numpy([1]), "out")
    bridge.export(bridge.from_numpy([1]), tmp_path / "out")
    assert bridge.verify(tmp_path / "out") == []


def test_without_tensorflow_all_that_needs_a_span_model_names_the_keras_extra(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    for name in [name for name in sys.modules if name.startswith("squad_data.keras")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "best.keras").touch()
    with pytest.raises(bridge.MissingExtraError, match=r"\[keras\]"):
        from squad_data.keras import SpanModel  # noqa: F401
    cli("export", "synthetic:count=2", "--out", "inputs")
    for arguments in (
        "train synthetic:count=9 --model any --out trained",
        "convert best.keras --out best.onnx",
        "run inputs --model best.keras --out results",
    ):
        assert "[keras]" in cli(*arguments.split(), status=1).err


def test_a_long_note_does_not_push_the_other_values_aside(capsys):
    say_table([("rows", 3), ("a long note " * 8, 1), ("stride", 6)])
    assert capsys.readouterr().out.splitlines()[::2] == ["  rows    3", "  stride  6"]
