"""Holds the manual to the program.

Every `sh` and `python` block is run, a page's blocks in order, in one empty folder. A block that begins with
`# file: NAME` is saved instead. Transcripts of real models are checked by the slow tests.
"""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from docs import make_commands
from tests.helpers import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for target in re.findall(r"(?:^|`)make ([a-z-]+)", page.read_text(), re.MULTILINE):
        assert f"\n{target}:" in (CHECKOUT / "Makefile").read_text(), target
    assert page.name == "README.md" or f"]({page.relative_to(CHECKOUT)}" in PAGES[0].read_text()


def test_pages_that_the_code_names_exist():
    for folder in ("bridge", "squad_data", "examples", "benchmarks"):
        for source in (CHECKOUT / folder).rglob("*.py"):
            for name in re.findall(r"docs/[\w-]+\.md", source.read_text()):
                assert (CHECKOUT / name).exists(), source


def test_the_command_reference_is_current():
    assert make_commands.PAGE.read_text() == make_commands.page(), "renew it with `python -m docs.make_commands`"


@pytest.mark.slow
def test_the_readme_shows_real_output(cli, tmp_path, monkeypatch):
    (transcript,) = [code for _, code in BLOCK.findall(PAGES[0].read_text()) if code.startswith("$ ")]
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    monkeypatch.chdir(tmp_path)
    for step in transcript.split("$ squad-data ")[1:]:
        command, _, shown = step.partition("\n")
        printed = cli(*shlex.split(command)).out
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…\n"))), printed, re.DOTALL), printed


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```pycon" in page.read_text()], ids=lambda page: page.name)
def test_the_page_shows_a_real_answer(page):
    session = "\n".join(code for language, code in BLOCK.findall(page.read_text()) if language == "pycon")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(session, {}, page.name, None, 0))
    assert result.attempted
    assert not result.failed
