"""`make test-installs`: the main job, in new environments outside the checkout. Only committed work is installed."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from squad_data import __version__
from tests.helpers import BERT, CHECKOUT, DISTILBERT, question, squad_file
from tests.onnx_models import save_model

pytestmark = pytest.mark.slow

TINY = CHECKOUT / "tests/stored/training-v1"
ROWS = [question(f"{a} is {b}.", b, "who?", id=a + b) for a in "abc" for b in "def"]
PERFECT_DEVICE = """
import os, numpy as np
os.mkdir("results")
for output, side in enumerate(["start", "end"]):
    for batch, labels in enumerate(np.load(f"inputs/{side}_positions.npy")):
        np.eye(384, dtype="f4")[labels].tofile(f"results/squad_bs32_{batch}_{output}.bin")
"""
ROUND_TRIP = """
import bridge, numpy as np, squad_data
dm = squad_data.SquadDataModule("dev.json", "dev.json")
back = bridge.from_{0}(bridge.to_{0}(dm.predict_stream())).arrays()
assert np.array_equal(back["input_ids"], dm.predict_stream().arrays()["input_ids"])
"""
MISSING = """
import bridge
try:
    bridge.from_{0}(None)
except bridge.MissingExtraError as error:
    assert 'pip install "squad-data[{0}]"' in str(error)
else:
    raise SystemExit("{0} is installed")
"""


def call(*command, cwd=None, status=0):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MAKEFLAGS", "VENV")}
    finished = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == status, finished.stdout[-2000:] + finished.stderr[-2000:]
    return finished.stderr if status else finished.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    call("git", "clone", "--quiet", CHECKOUT, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    call(sys.executable, "-m", "build", cwd=clone)
    return next(clone.glob("dist/*.whl"))


def test_the_wheel_ships_types_and_templates_and_no_more(wheel, clone):
    tracked = call("git", "ls-files", "bridge", "squad_data", cwd=clone).split()
    assert {"bridge/py.typed", "squad_data/py.typed", "squad_data/display/page.css"} < set(tracked)
    assert sorted(name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name) == sorted(tracked)


def test_make_demo_works_in_a_fresh_clone(clone):
    assert "Scored 200 questions" in call("make", "demo", cwd=clone)
    assert "<style>" in (clone / "demo/report.html").read_text()


@pytest.fixture
def install(wheel, clone, tmp_path):
    """Make an environment on a Python from the PATH, and give its `python` and `squad-data`."""
    python, uv = tmp_path / "env/bin/python", [sys.executable, "-m", "uv", "--quiet"]

    def make(version, extra, how="newest"):
        if not shutil.which(f"python{version}"):
            pytest.fail(f"put python{version} on the PATH")
        name = f"squad-data[{extra}]" if extra else "squad-data"
        if how == "pip from git":
            call(f"python{version}", "-m", "venv", tmp_path / "env")
            call(python, "-m", "pip", "install", "--quiet", "--no-compile", f"{name} @ git+file://localhost{clone}")
        else:
            call("make", "build/lowest.txt", cwd=clone)
            pins = ["-c", clone / "build/lowest.txt"] if how == "lowest" else []
            call(*uv, "venv", "--python", shutil.which(f"python{version}"), tmp_path / "env")
            call(*uv, "pip", "install", "--python", python, *pins, f"{name} @ {wheel.as_uri()}")
        return python, python.with_name("squad-data")

    yield make
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_a_model_is_trained_and_answers(version, install, tmp_path):
    _, program = install(version, "keras")
    squad_file(tmp_path / "data.json", ROWS)
    call(program, "train", "data.json", "--model", TINY, "--out", "trained", "--epochs", 1, cwd=tmp_path)
    assert "Scored 9 questions" in call(program, "predict", "data.json", "--model", "trained", cwd=tmp_path)


@pytest.mark.parametrize(
    ("version", "left_out"), [("3.10", {"keras-hub"}), ("3.11", set()), ("3.12", set()), ("3.13", {"mindspore"})]
)
def test_all_leaves_out_only_what_a_python_lacks(version, left_out, wheel, tmp_path):
    (tmp_path / "wanted.txt").write_text(f"squad-data[all] @ {wheel.as_uri()}")
    pins = call(sys.executable, "-m", "uv", "pip", "compile", "--python-version", version, tmp_path / "wanted.txt")
    found = {line.partition("==")[0] for line in pins.splitlines()}
    assert {"tensorflow", "keras-hub", "onnxruntime", "mindspore", "datasets", "distributed"} - found == left_out


@pytest.mark.parametrize(
    ("version", "extra", "how"),
    [
        ("3.10", "", "pip from git"),
        ("3.15", "", "newest"),
        ("3.10", "onnx", "newest"),
        ("3.14", "onnx", "newest"),
        ("3.10", "tf", "lowest"),
        ("3.10", "mindspore", "lowest"),
    ],
)
def test_the_main_job_runs(version, extra, how, install, clone, tmp_path):
    python, program = install(version, extra, how)
    assert call(program, "--version").split() == ["squad-data", __version__]
    for arguments in (
        "synth --out dev.json --count 300",
        f"export dev.json --out inputs --tokenizer {DISTILBERT} --cache-dir cache",
        "verify inputs",
        "split dev.json --out sides",
        "graphcore sides/train.json sides/validation.json --out for-ipu",
        "audit dev.json --html report.html",
        "prepare dev.json --tfrecord records --cache-dir cache",
        "export-records records/train-00000-of-00001.tfrecord --out from-records --layout squad",
    ):
        call(program, *arguments.split(), cwd=tmp_path)
    call(python, "-c", PERFECT_DEVICE, cwd=tmp_path)
    scores = call(program, "score", "inputs", "results", "--json", "--report", "scores.html", cwd=tmp_path)
    assert '"exact": 100.0' in scores
    standalone = (clone / "squad_data/graphcore/standalone.py").read_text()
    assert (tmp_path / "for-ipu/load_squad_data.py").read_text() == standalone

    save_model(tmp_path / "model.onnx")
    with_model = [
        f"export dev.json --model model.onnx --tokenizer {BERT} --buckets 128,384 --out shaped --cache-dir cache",
        "run shaped --model model.onnx --out reference",
        "score shaped reference --reference reference --min-retained 1",
    ]
    convert, lacking = f"convert {DISTILBERT} --out converted.onnx", {"convert best.keras --out best.onnx": "keras"}
    predict = f"predict dev.json --model {DISTILBERT} --limit 5 --out answers.xlsx --cache-dir cache"
    if extra == "onnx":
        assert "Scored 300 questions" in [call(program, *line.split(), cwd=tmp_path) for line in with_model][-1]
        assert "Wrote converted.onnx" in call(program, *convert.split(), cwd=tmp_path)
        assert "Wrote the answers" in call(program, *predict.split(), cwd=tmp_path)
    else:
        lacking = dict.fromkeys(
            [convert, predict, with_model[0], "run inputs --model model.onnx --out reference"], "onnx"
        )
    for arguments, needed in lacking.items():
        assert f'pip install "squad-data[{needed}]"' in call(program, *arguments.split(), cwd=tmp_path, status=1)
    for framework in ("tf", "mindspore"):
        call(python, "-c", (ROUND_TRIP if framework == extra else MISSING).format(framework), cwd=tmp_path)
