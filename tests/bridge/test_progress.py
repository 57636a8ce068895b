import re
import sys

import pytest

import squad_data
from bridge import progress
from bridge.errors import warn
from squad_data.commands.console import reporting


@pytest.mark.parametrize(
    ("place", "shown", "expected"),
    [("terminal", True, True), ("notebook", True, True), ("log", True, False), ("terminal", False, False)],
)
def test_a_python_caller_sees_a_bar_where_someone_is_watching(place, shown, expected, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_shown", True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    squad_data.show_progress(shown)
    assert list(progress.each("Counting", 5, "sheep", 3)) == [range(3), range(3, 5)]
    out, err = capsys.readouterr()
    assert (out, "Counting" in err) == ("", expected)


def test_a_warning_starts_on_a_clear_line_and_not_behind_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_shown", True)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with reporting(), progress.task("Counting", 5, "sheep"):
        warn("one is a goat")
    assert re.search(r"Counting.*\r +\rwarning: one is a goat\n", capsys.readouterr().err)
