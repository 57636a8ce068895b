"""A program that follows the manual keeps working: every name, argument and flag that the manual shows exists."""

import importlib
import inspect
import re

from docs import make_commands
from squad_data import Answerer, SquadDataModule
from squad_data.commands import program
from squad_data.keras import SpanModel
from tests.helpers import CHECKOUT

MANUAL = "\n".join(page.read_text() for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))])
MODULES = ("squad_data.graphcore", "squad_data.keras", "squad_data", "bridge.recipes", "bridge")
OBJECTS = {name: importlib.import_module(name) for name in MODULES}
OBJECTS |= {"dm": SquadDataModule, "answerer": Answerer, "SpanModel": SpanModel}
# These are entries of an ONNX file's metadata.
NOT_PYTHON = {("squad_data", "preprocessing"), ("squad_data", "untrained_head"), ("bridge", "md")}


def test_the_names_exist():
    shown = set(re.findall(rf"(?<![\w/.])({'|'.join(map(re.escape, OBJECTS))})\.(\w+)", MANUAL))
    for module, names in re.findall(r"from ((?:squad_data|bridge)[\w.]*) import ([\w, ]+)", MANUAL):
        shown |= {(module, name) for name in re.findall(r"\w+", names)}
    assert len(shown) > 30
    assert {(owner, name) for owner, name in shown if not hasattr(OBJECTS[owner], name)} <= NOT_PYTHON


def test_the_arguments_exist():
    callables = {name: getattr(owner, name) for owner in OBJECTS.values() for name in getattr(owner, "__all__", ())}
    del callables["export"]  # Alone, that name is the module's method.
    callables |= {
        f"{name}.{member}": getattr(OBJECTS[name], member) for name in OBJECTS for member in dir(OBJECTS[name])
    }
    calls = [
        (callables[name], given) for name, given in re.findall(r"([\w.]+)\(([^()]*)\)", MANUAL) if name in callables
    ]
    assert len(calls) > 30
    for function, given in calls:
        parameters = inspect.signature(function).parameters
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            assert set(re.findall(r"(?:^|, |\n +)(\w+)=", given)) <= parameters.keys(), function


def test_the_flags_exist():
    flags = {
        name: {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
        for name, command in make_commands.commands(program)
    }
    anywhere = set().union(*flags.values())
    shown = re.findall(rf"(?:squad-data |`)(?:({'|'.join(flags)}) |(?=--))([^`\n]*)", MANUAL)
    assert len(shown) > 100
    for command, rest in shown:
        assert set(re.findall(r"--[a-z][\w-]*", rest)) <= flags.get(command, anywhere), (command, rest)
