"""Runs every `sh` and `python` block of the manual: a page's blocks in order, in one empty folder.

A block that begins with `# file: NAME` is saved instead. Blocks of `make` commands belong to `make test-installs`,
which runs them in a fresh clone.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN_BLOCKS = """
import json, pathlib, subprocess, sys
namespace = {"__name__": "__main__"}
for language, code in json.loads(sys.argv[1]):
    if code.startswith("# file: "):
        path = pathlib.Path(code.split()[2])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code, encoding="utf-8")
    elif language == "sh":
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
    else:
        exec(code, namespace)
"""


def runnable_blocks(page):
    blocks = BLOCK.findall(page.read_text())
    return [block for block in blocks if block[0] in ("sh", "python") or block[1].startswith("# file: ")]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable_blocks(page)], ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-c", RUN_BLOCKS, json.dumps(runnable_blocks(page))]
    finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    prose = BLOCK.sub("", page.read_text())
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose):
        assert (page.parent / target).exists(), target
    for target in re.findall(r"(?:^|`)make ([a-z-]+)", page.read_text(), re.MULTILINE):
        assert f"\n{target}:" in (CHECKOUT / "Makefile").read_text(), target
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()
