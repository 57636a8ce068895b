import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from squad_data.commands import run

# Tests reach no outside host, apart from model downloads by name.
os.environ.update(NO_GCE_CHECK="true", HF_UPDATE_DOWNLOAD_COUNTS="0", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(ORT_DISABLE_TELEMETRY="1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files with a few long tests go first, so that no worker is left alone with one at the end."""
    long = ("tests/test_docs", "tests/squad_data/keras/", "tests/test_", "tests/faults/")
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in long])


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference outputs."""
    if not os.environ.get("SQUAD_DATA_SHARED"):
        pytest.skip("SQUAD_DATA_SHARED is not set to the folder of public data and reference outputs")
    return Path(os.environ["SQUAD_DATA_SHARED"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SQUAD_DATA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command in this process and check its exit status: `cli("verify", folder, status=1).out`."""

    def call(*arguments, status=0):
        capsys.readouterr()
        outcome = Outcome(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return call
