"""Checkpoints from a loopback hub: one commit for every file, a proxy that refuses, and advice."""

import hashlib
import json
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bridge import BridgeError
from squad_data import Answerer, convert
from tests.helpers import question
from tests.squad_data.checkpoints.support import STORED, carried, letters

OLD, NEW = "a" * 40, "b" * 40


def files_of(commit):
    """The commits differ in their weights, and in the ids of "a" and "b". Neither has a tokenizer.json."""
    folder = STORED / "checkpoints" / ("bert" if commit == OLD else "electra")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *("ab" if commit == OLD else "ba"), "is", "who", "?"]
    return {
        **{name: (folder / name).read_bytes() for name in ("config.json", "model.safetensors")},
        "tokenizer_config.json": json.dumps({"do_lower_case": True, "tokenizer_class": "BertTokenizer"}).encode(),
        "vocab.txt": "\n".join(words).encode(),
    }


class Hub(BaseHTTPRequestHandler):
    """Serves any repository, in the way that its name says. As a proxy, it refuses."""

    def do_GET(self):
        parts = self.path.partition("?")[0].split("/")
        repository = parts[parts.index("org") + 1] if "org" in parts else ""
        asked = next((parts[at + 1] for at, part in enumerate(parts) if part in ("resolve", "revision")), "main")
        commit = {"main": self.server.main, "refs%2Fpr%2F3": NEW}.get(asked, asked)
        status, error, body = 200, None, b""
        if repository in ("gated", "private"):
            status, error = 401, "GatedRepo" if repository == "gated" else "RepoNotFound"
        elif "api" in parts:
            body = b"[]" if "tree" in parts else json.dumps({"id": "org/any", "sha": commit, "siblings": []}).encode()
        elif parts[-1] not in files_of(commit) or (repository, commit, parts[-1]) == ("bin", OLD, "model.safetensors"):
            status, error = 404, "EntryNotFound"
        else:
            body = files_of(commit)[parts[-1]]
            if repository.startswith("moving") and self.command == "GET":
                self.server.main = NEW
        self.send_response(status)
        headers = {"X-Error-Code": error, "X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            if value:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def do_CONNECT(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub(server):
    server.main = OLD
    return server


def client(server, home, scheme):
    """Call functions in a process of their own, since the hub client reads its settings once. https is proxied."""
    address = f"127.0.0.1:{server.server_port}"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
                patch.delenv(name)
            settings = {"HF_HOME": str(home), "HF_ENDPOINT": f"{scheme}://{address}", "HF_HUB_DISABLE_TELEMETRY": "1"}
            for name, value in (settings | {"https_proxy": f"http://{address}"}).items():
                patch.setenv(name, value)
            pool.submit(int).result()
        yield lambda function, *given, **more: pool.submit(function, *given, **more).result()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def online(server, home):
    yield from client(server, home, "http")


@pytest.fixture(scope="module")
def refused(server, home):
    yield from client(server, home, "https")


def loaded(name, **options):
    """The id of "a", which tells the tokenizer's commit, and a probability, which also follows the weights."""
    answerer = Answerer(name, **options)
    return answerer.preprocessing.tokenizer.backend().token_to_id("a"), answerer.answer("who?", "a is b").probability


@pytest.mark.parametrize(("name", "tokenizer"), [("org/one", None), ("org/two", "org/two:uncased")])
def test_new_weights_get_the_new_tokenizer(hub, online, name, tokenizer):
    assert online(loaded, name, tokenizer=tokenizer)[0] == 5
    hub.main = NEW
    found = online(loaded, name, tokenizer=tokenizer)
    assert (found[0], found) == (6, online(loaded, "org/new"))


def test_an_update_between_two_downloads_changes_nothing(hub, online, tmp_path):
    expected = online(loaded, "org/old")
    assert (online(loaded, "org/moving-one"), hub.main) == (expected, NEW)
    hub.main = OLD
    online(convert, "org/moving-two", tmp_path / "model.onnx")
    assert loaded(tmp_path / "model.onnx") == expected
    assert carried(tmp_path / "model.onnx").tokenizer.name == "org/moving-two"


def trained_type(name, out):
    from squad_data.keras import fine_tune

    rows = [question("a is b", "b", "who?")]
    fine_tune(rows, rows, model=name, out=out, epochs=1, batch_size=1)
    return json.loads((out / "config.json").read_bytes())["model_type"]


@pytest.mark.slow
def test_both_of_trainings_readings_are_of_one_commit(hub, online, tmp_path):
    assert (online(trained_type, "org/moving-three", tmp_path / "out"), hub.main) == ("bert", NEW)


def test_a_warm_cache_works_behind_a_proxy_that_refuses(hub, online, refused, tmp_path):
    expected = online(loaded, "org/warm")
    assert refused(loaded, "org/warm") == refused(loaded, "org/warm", cache_dir=tmp_path) == expected
    assert refused(loaded, f"org/warm@{OLD}", tokenizer="org/warm") == expected
    with pytest.raises(BridgeError, match="a proxy refused the connection"):
        refused(loaded, "org/cold")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("org/gated", "accept its terms .* `hf auth login`"),
        ("org/private", "if the repository is private, log in"),
        ("org/bin", "pytorch_model.bin.* as org/bin@refs/pr/N$"),
    ],
)
def test_a_repository_that_cannot_be_read_gets_its_own_advice(hub, online, name, advice):
    with pytest.raises(BridgeError, match=advice):
        online(loaded, name)


def test_the_pull_request_that_the_advice_names_works(hub, online):
    assert online(loaded, "org/bin@refs/pr/3")[0] == 6


def test_a_folder_with_only_an_onnx_file_is_told_to_name_it(tmp_path):
    file = convert(STORED / "checkpoints/bert", tmp_path / "model.onnx", tokenizer=letters()).path
    with pytest.raises(BridgeError, match=f"name the file {file}$"):
        Answerer(tmp_path)
    (tmp_path / "config.json").write_bytes(files_of(OLD)["config.json"])
    with pytest.raises(BridgeError, match=f"name the file {file}, with `tokenizer="):
        Answerer(tmp_path)
