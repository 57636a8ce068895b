"""Imports go one way, and nothing heavy loads until it is needed."""

import ast
import functools
import graphlib
import importlib.util
import os
import re
import subprocess
import sys

import pytest

from tests.helpers import CHECKOUT, PROGRAM, SMALL

FRAMEWORKS = {"tensorflow", "keras", "mindspore", "datasets", "transformers", "pandas", "scipy", "distributed"}
FRAMEWORKS |= {"onnx", "onnxruntime"}
# Each imports only from those before it.
BRIDGE = (
    "progress errors arguments ragged casting ordering storage stream workers reading tokenizers models adapters "
    "packing exports record_files recipes"
)
SQUAD_DATA = (
    "settings notes examples normalization display sources alignment tokenization features batching "
    "checkpoints evaluation audit loaded_model device module keras graphcore conversion inference "
    "commands"
)
LAYERS = [*(f"bridge.{name}" for name in BRIDGE.split()), *(f"squad_data.{name}" for name in SQUAD_DATA.split())]
BOTTOM = {"bridge": "errors", "squad_data": "settings"}
SOURCES = {
    ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("bridge", "squad_data")
    for path in (CHECKOUT / package).rglob("*.py")
}


def imports(module):
    """The project's modules that this one imports: at its top, inside functions or only for type checking."""
    package = module if SOURCES[module].name == "__init__.py" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            found |= {name if (name := f"{base}.{alias.name}") in SOURCES else base for alias in node.names}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return found & SOURCES.keys()


def test_imports_go_one_way():
    # A package's own `__init__` names its public objects for type checkers, and loads them only when they are used.
    graph = {module: imports(module) for module in SOURCES if "." in module}
    assert "bridge.stream" in graph["squad_data.batching.rows"]
    graphlib.TopologicalSorter(graph).prepare()
    upward = [(module, name) for module in graph for name in graph[module] if layer(name) > layer(module)]
    assert upward == []


def test_answering_needs_no_device_code():
    answering = [module for module in SOURCES if re.match(r"squad_data\.(inference|loaded_model|conversion)", module)]
    assert "squad_data.inference.answerer" in answering
    assert "squad_data.device" not in packages_of(name for module in answering for name in imports(module))


def layer(module):
    """A package's own `__init__` loads its names lazily, so it stands at the bottom."""
    package, _, rest = module.partition(".")
    return LAYERS.index(f"{package}.{rest.partition('.')[0]}") if rest else LAYERS.index(f"{package}.{BOTTOM[package]}")


def test_the_architecture_page_lists_the_layers():
    page = (CHECKOUT / "docs/architecture.md").read_text()
    assert re.findall(r"`(\w+)(?:/|\.py)`", page.partition("## Layers")[2].partition("\n## ")[0]) == [
        name.partition(".")[2] for name in LAYERS
    ]


@functools.cache
def names_in(module):
    nodes = ast.walk(ast.parse(SOURCES[module].read_text()))
    return {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute | ast.Name)}


def users_of(*names):
    return {module for module in SOURCES if names_in(module) & set(names)}


def packages_of(modules):
    return {".".join(module.split(".")[:2]) for module in modules}


def test_only_the_command_layer_prints():
    assert packages_of(users_of("print", "click", "sys.stdout")) == {"squad_data.commands"}
    assert packages_of(users_of("tqdm", "sys.stderr")) == {"squad_data.commands", "bridge.progress"}


def test_users_files_are_parsed_in_one_layer():
    parsers = users_of("csv.reader", "gzip.open", "zipfile.ZipFile", "pq.ParquetFile", "calamine")
    assert packages_of(parsers) == {"bridge.reading"}


def texts_in(module):
    """The strings that a module's code holds, less its docstrings."""
    nodes = list(ast.walk(ast.parse(SOURCES[module].read_text())))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and id(node) not in docstrings]
    return [text for text in constants if isinstance(text, str)]


def test_the_bridge_does_not_name_the_package_above_it():
    bridge = [path for module, path in SOURCES.items() if module.startswith("bridge")]
    assert [path.name for path in bridge if re.search("squad_data|SquadDataModule", path.read_text())] == []


def test_no_library_message_names_a_flag():
    naming = {module for module in SOURCES if re.search(r"(?<![\w-])--[a-z]", " ".join(texts_in(module)))}
    assert packages_of(naming) == {"squad_data.commands"}


def test_data_is_never_parsed_as_python():
    """numpy's .npy readers do that too, and on Python 3.11 it fails at random when two threads do it."""
    npy_readers = ("np.load", "np.lib.format.open_memmap", "np.lib.format.read_array_header_1_0")
    assert users_of("ast", "eval", "exec", *npy_readers) == {"bridge.recipes.handlers"}


def loaded_by(*arguments):
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in finished.stderr.splitlines()}


def test_help_loads_nothing_heavy():
    loaded = loaded_by("--help")
    assert "click" in loaded
    assert not loaded & {*FRAMEWORKS, "numpy", "pyarrow"}


def test_the_main_job_loads_no_framework(cli, tmp_path):
    cli("synth", "--out", tmp_path / "data.json", "--count", 200)
    cli("prepare", "synthetic:count=1")
    loaded = loaded_by("export", tmp_path / "data.json", "--out", tmp_path / "out", *SMALL)
    assert "tokenizers" in loaded
    assert not loaded & FRAMEWORKS
    assert not loaded_by("prepare", tmp_path / "data.json", *SMALL[:4]) & {*FRAMEWORKS, "tokenizers", "pyarrow"}


def test_a_users_own_bridge_file_is_named(tmp_path):
    (tmp_path / "bridge.py").write_text("")
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    finished = subprocess.run(
        [sys.executable, "-c", "import squad_data"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert f"{tmp_path / 'bridge.py'} hides" in finished.stderr


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    import bridge

    monkeypatch.setitem(sys.modules, "mindspore", None)
    with pytest.raises(bridge.MissingExtraError, match=r'pip install ".*\[mindspore\]"'):
        bridge.from_mindspore(None)


@pytest.mark.parametrize(("words", "expected"), [("squad-data ver", "verify"), ("squad-data export --str", "--stride")])
def test_shell_completion(words, expected):
    asking = {"_SQUAD_DATA_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert subprocess.check_output(PROGRAM, env=os.environ | asking, text=True).split() == [f"plain,{expected}"]
