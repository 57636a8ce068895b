"""What is released keeps working. `public_surface.txt` pins every public name, parameter and flag.

To add to the surface, run `python -m tests.test_public_surface`. It only ever adds lines.
"""

import dataclasses
import importlib
import inspect
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import click

from squad_data.commands import program
from tests.helpers import CHECKOUT

PINNED = CHECKOUT / "tests/public_surface.txt"
MODULES = ("squad_data", "squad_data.keras", "squad_data.graphcore", "bridge", "bridge.recipes")
# Not exported by name, but handed to users.
RESULTS = (
    "squad_data.features.account.Account",
    "squad_data.conversion.Conversion",
    "squad_data.evaluation.decoding.Span",
    "squad_data.device.export_scores.ExportScores",
    "squad_data.device.export_scores.ScoredRun",
    "squad_data.device.classification.ClassScores",
    "bridge.exports.running.Run",
    "bridge.models.float16.Overflow",
    "bridge.exports.comparison.Difference",
    "bridge.packing.plan.Plan",
    "bridge.storage.manifest.Problem",
)


def parameters(name, function):
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        how = f"at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else parameter.kind.description
        yield f"{name}: {parameter.name}{default}, {how}"


def members(name, value):
    if not inspect.isclass(value):
        yield from parameters(name, value)
        return
    yield f"{name}({', '.join(base.__name__ for base in value.__bases__)})"
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        yield f"{name}.{field.name}"
    for attribute, member in vars(value).items():
        if attribute in ("__init__", "__call__") or not attribute.startswith("_"):
            method = getattr(value, attribute)
            yield from (
                parameters(f"{name}.{attribute}", method)
                if inspect.isroutine(method) and not hasattr(member, "attrname")
                else [f"{name}.{attribute}"]
            )


def flags(name, command):
    yield name
    for parameter in command.params:
        default = (
            parameter.default
            if isinstance(parameter.default, str | int | float) and not getattr(parameter, "is_flag", False)
            else None
        )
        for flag in parameter.opts:
            yield f"{name} {flag}" + " (required)" * parameter.required + ("" if default is None else f" = {default}")
            yield from (f"{name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from flags(f"{name} {child}", command.get_command(context, child))


def surface():
    names = [f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__]
    lines = set(flags("squad-data", program))
    for path in [*names, *RESULTS]:
        module, _, name = path.rpartition(".")
        lines.update(members(path if path in names else name, getattr(importlib.import_module(module), name)))
    return lines


def test_the_public_surface_is_the_pinned_one():
    # In a new process, since Keras rewrites a model class's bases once the class has been used.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        pinned, found = set(PINNED.read_text().splitlines()), fresh.submit(surface).result()
    assert sorted(pinned - found) == [], "these are released, and must keep working"
    assert sorted(found - pinned) == [], "these are new; if they are meant to be public, pin them"


if __name__ == "__main__":
    earlier = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface().union(earlier))))
