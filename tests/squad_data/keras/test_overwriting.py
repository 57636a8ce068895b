"""`train --overwrite` keeps the earlier model until the new run has one."""

import shutil

import pytest

import bridge
from squad_data.checkpoints.folders import read_checkpoint
from tests.helpers import tree
from tests.squad_data.keras.support import STORED_RUN
from tests.squad_data.keras.test_fine_tuning import train

pytestmark = pytest.mark.filterwarnings("ignore::bridge.DataWarning", "ignore:__array__ implementation")

OTHER_RUN = {"epochs": 1, "seed": 5, "overwrite": True, "save_seconds": 0}


def stop_after_a_save(out):
    def stop(run):
        if run.step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(out, on_progress=stop, **OTHER_RUN)


def test_a_stopped_run_leaves_the_earlier_model_and_resumes(tmp_path):
    out, steps = shutil.copytree(STORED_RUN, tmp_path / "out"), []
    earlier = {name: content for name, content in tree(out).items() if name not in ("manifest.json", "resume.bin")}
    stop_after_a_save(out)
    assert earlier.items() <= tree(out).items()
    assert bridge.verify(out) == []
    train(out, on_progress=lambda run: steps.append(run.step), **OTHER_RUN)
    assert steps[0] == 1
    assert tree(out) == tree(train(tmp_path / "unbroken", **OTHER_RUN).folder)


def test_a_damaged_earlier_model_neither_passes_as_whole_nor_stops_the_run(tmp_path):
    out, steps = shutil.copytree(STORED_RUN, tmp_path / "out"), []
    (out / "model.safetensors").write_bytes((out / "model.safetensors").read_bytes()[:-900] + bytes(900))
    (out / "tokenizer_config.json").unlink()
    stop_after_a_save(out)
    with pytest.raises(bridge.DataError, match="is damaged"):
        read_checkpoint(out)
    train(out, on_progress=lambda run: steps.append(run.step), **OTHER_RUN)
    assert (steps[0], bridge.verify(out)) == (1, [])
