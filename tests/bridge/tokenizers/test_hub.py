"""Revisions, offline use and gated repositories, in a private Hugging Face cache."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from bridge import DataError
from bridge.tokenizers import definition as definition_module
from bridge.tokenizers.definition import load_tokenizer
from tests.helpers import CHECKOUT

OLD, NEW = "a" * 40, "b" * 40


def files_of(commit):
    """A repository without a tokenizer.json, whose two commits differ in the id of "Oak"."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(["Oak", "Elm"] if commit == OLD else ["Elm", "Oak"])]
    return {
        "config.json": json.dumps({"model_type": "bert"}),
        "tokenizer_config.json": json.dumps({"do_lower_case": False}),
        "vocab.txt": "\n".join(words),
    }


class Hub(BaseHTTPRequestHandler):
    """Serves `org/open`, with the tag v1 behind main, and the gated `org/gated`."""

    def do_GET(self):
        parts = self.path.partition("?")[0].split("/")
        asked = next((parts[at + 1] for at, part in enumerate(parts) if part in ("resolve", "revision")), "main")
        commit = {"main": NEW, "v1": OLD, OLD: OLD, NEW: NEW}.get(asked)
        status, error, body = 200, None, "[]"
        if commit is None:
            status, error = 404, "RevisionNotFound"
        elif "api" in parts:
            body = "[]" if "tree" in parts else json.dumps({"id": "org/open", "sha": commit, "siblings": []})
        elif "gated" in parts:
            status, error = 401, "GatedRepo"
        elif (body := files_of(commit).get(parts[-1], "")) == "":
            status, error = 404, "EntryNotFound"
        self.send_response(status)
        headers = {"X-Error-Code": error, "X-Repo-Commit": commit, "ETag": hashlib.sha256(body.encode()).hexdigest()}
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


LOAD_EACH = """
import json, sys
from bridge import BridgeError
from bridge.tokenizers.definition import load_tokenizer

def outcome(name):
    try:
        tokenizer = load_tokenizer(name)
        return [tokenizer.revision, tokenizer.backend().token_to_id("Oak")]
    except BridgeError as error:
        return str(error)

print(json.dumps({name: outcome(name) for name in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    """The HF_HOME that some loads from a loopback hub left, and their outcomes. The client reads HF_ENDPOINT once."""
    home = tmp_path_factory.mktemp("home")
    names = ["org/open@v1", "org/open", f"org/open@{OLD}", "org/open@v9", "org/gated"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": str(home), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "127.0.0.1"}
        output = subprocess.check_output([sys.executable, "-c", LOAD_EACH, *names], env=environment, cwd=CHECKOUT)
        server.shutdown()
    return home, json.loads(output)


@pytest.fixture
def repository(downloaded, tmp_path, monkeypatch):
    """The repository's folder in a copy of that cache, with the network off."""
    shutil.copytree(downloaded[0], tmp_path / "home", symlinks=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home/hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "home/assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "home/hub/models--org--open"


def test_a_revision_is_pinned_and_its_commit_recorded(downloaded):
    _, outcomes = downloaded
    assert outcomes["org/open@v1"] == outcomes[f"org/open@{OLD}"] == [OLD, 5]
    assert outcomes["org/open"] == [NEW, 6]
    assert "has no branch, tag or commit 'v9'" in outcomes["org/open@v9"]


def test_a_gated_repository_asks_for_a_login(downloaded):
    assert "log in with `hf auth login`" in downloaded[1]["org/gated"]


def test_a_used_tokenizer_outlasts_a_download_that_moves_main(repository, monkeypatch):
    before, newest = load_tokenizer("org/open"), "c" * 40
    snapshot = repository / "snapshots" / newest
    snapshot.mkdir()
    (snapshot / "config.json").write_text(files_of(newest)["config.json"])
    (repository / "refs/main").write_text(newest)
    for rules in (definition_module._RULES_VERSION, "after an upgrade"):
        monkeypatch.setattr(definition_module, "_RULES_VERSION", rules)
        after = load_tokenizer("org/open")
        assert (after.revision, after.fingerprint) == (NEW, before.fingerprint)

    for name, content in files_of(newest).items():
        (snapshot / name).write_text(content)
    after = load_tokenizer("org/open")
    assert (after.revision, after.fingerprint) == (newest, before.fingerprint)


def test_another_revision_never_stands_in(repository):
    assert load_tokenizer("org/open@v1").revision == OLD
    shutil.rmtree(repository / "snapshots" / NEW)
    with pytest.raises(DataError, match="cannot load"):
        load_tokenizer("org/open")
