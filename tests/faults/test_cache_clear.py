import subprocess

import pytest

import bridge
from bridge.workers import shards
from tests.helpers import PROGRAM


@pytest.mark.parametrize("job", ["export"], indirect=True)
def test_clearing_the_cache_leaves_what_an_export_is_using(job, cli, monkeypatch):
    clear = [*PROGRAM, "cache", "clear", "--cache-dir", job.folder / "cache"]
    finished, warnings = shards._finished, []

    def clear_midway(stage, index):
        if index == 1 and stage.kind == "export":
            warnings.append(subprocess.run(clear, capture_output=True, text=True, check=True).stderr)
        return finished(stage, index)

    monkeypatch.setattr(shards, "_finished", clear_midway)
    cli(*job.arguments)
    assert bridge.verify(job.folder / "out") == []
    assert "a running program is using" in warnings[0]
    cli(*clear[2:])
    assert list(job.outputs()) == ["out"]
