"""The commands still work when what macOS or Windows lacks is taken away, in the program and in its children."""

import os
import subprocess
from pathlib import Path

import pytest

from tests import packing_support
from tests.helpers import PROGRAM, SMALL
from tests.packing_support import texts, write_jsonl

tokenizer, in_private_folder = packing_support.tokenizer, packing_support.in_private_folder

# filelock and shutil have their own code for each system, so they are loaded first.
MACOS = """
import filelock, os, resource
del os.sched_getaffinity
def refuse(*_):
    raise ValueError("current limit exceeds maximum limit")
resource.setrlimit = refuse
"""
WINDOWS = """
import filelock, os, shutil, signal, sys
for module, names in (
    (os, "pread pwrite sched_getaffinity chown fchown fork getuid statvfs O_DIRECTORY"),
    (signal, "SIGPROF SIGHUP SIGALRM SIGPIPE setitimer alarm ITIMER_PROF"),
):
    for name in names.split():
        delattr(module, name)
sys.modules["resource"] = sys.modules["fcntl"] = None
def rename(old, new, real=os.rename):
    if os.path.exists(new):
        raise FileExistsError(new)
    real(old, new)
os.rename = rename
"""


def run_as(system, *arguments):
    Path("site").mkdir(exist_ok=True)
    Path("site/sitecustomize.py").write_text(system + "open('started', 'a').write('.')")
    environment = os.environ | {"PYTHONPATH": os.path.abspath("site")}
    finished = subprocess.run([*PROGRAM, *map(str, arguments)], env=environment, capture_output=True, check=False)
    assert finished.returncode == 0, finished.stderr.decode()


@pytest.mark.parametrize("system", [MACOS, WINDOWS], ids=["macOS", "Windows"])
def test_chat_data_is_packed(system, tokenizer):
    turns = [{"role": "user", "content": "Colour?"}, {"role": "assistant", "content": "Red."}]
    data = write_jsonl("chat.jsonl", [{"messages": turns}] * 2)
    run_as(system, "pack", data, "--template", "chat", "--tokenizer", tokenizer, "--seq-length", 99, "--out", "out")
    assert [learned for _, learned in texts("out")] == ["Red.<|im_end|>"] * 2
    assert len(Path("started").read_text()) >= 2, "the child that renders must lack the same names"


def test_an_export_fills_an_empty_folder_and_is_replaced_and_the_cache_is_cleared_on_windows(cli):
    Path("out").mkdir()
    for count in (8, 12):
        run_as(WINDOWS, "export", f"synthetic:count={count}", "--out", "out", "--overwrite", *SMALL)
        cli("verify", "out")
    run_as(WINDOWS, "cache", "clear")
    assert Path("started").read_text() == "..."
