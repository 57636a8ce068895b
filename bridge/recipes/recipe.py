"""A recipe says what `pack` loads, which steps it applies, and how it packs. `config.py` makes one for `run.py`."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..errors import SettingsError
from ..packing.settings import IGNORE
from .rendering import Template
from .templates import TEMPLATES

_KINDS = {int: "a whole number", bool: "true or false", str: "text", dict: "`key: value` settings"}

Value = TypeVar("Value")


@dataclass(frozen=True)
class Step:
    """A handler entry. It names a template, a `datasets` method or a user's handler."""

    name: str
    settings: Mapping[str, Any]
    place: str
    """Where it stands, for messages."""
    template: Template | None = None

    def is_one_of(self, built_in: Container[str]) -> bool:
        """Whether it is one of these built-in handlers. With `auto_register`, any name means the user's own."""
        return self.name in built_in and "auto_register" not in self.settings


@dataclass(frozen=True)
class Generation:
    """Which generation of MindFormers' data loader the output is for."""

    release: str
    evidence: str | None
    """What showed it, or None where it is assumed."""


@dataclass(frozen=True)
class Recipe:
    source: str
    """The data's name, for messages."""
    load_func: str | None
    """A config's `load_func`. It is None for the data that the command line names."""
    load_arguments: Mapping[str, Any]
    steps: tuple[Step, ...] = ()
    packing: Mapping[str, Any] | None = None
    """Arguments of `PackSettings`. None saves the records as the steps leave them."""
    row_steps: tuple[Step, ...] = ()
    """`datasets` methods that follow the packing."""
    packing_mode: str | None = None
    """The loader's `packing`, which users' handlers of the 1.6 kind are given."""
    model_dir: str | None = None
    """The config's `pretrained_model_dir`."""
    generation: Generation | None = None
    """The MindFormers that the output is for, where a config or the user says so."""
    ignore_token: int = IGNORE
    """A label that marks a token as not counting in data that comes tokenized, besides -100."""


@dataclass(frozen=True)
class Options:
    """What the command line adds to a recipe, or overrides."""

    tokenizer: str | None = None
    trust_remote_code: bool = False
    register_path: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    packing: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `PackSettings`."""
    sheet: str | None = None
    encoding: str | None = None
    limit: int | None = None
    """The most records to load, counted after sampling."""
    sample: float | None = None
    """The share of the records to load, drawn with the `seed` in `packing`, or else with 0."""
    mindformers: str | None = None
    """The release that will train, such as "1.6". Without it, a config's keys tell."""
    templates: Mapping[str, Template] = field(default_factory=TEMPLATES.copy)
    """The templates to choose from, by name. A caller may add its own."""

    @property
    def templates_by_handler(self) -> dict[str, Template]:
        return {template.handler: template for template in self.templates.values() if template.handler}

    def columns_of(self, step: Step) -> dict[str, str]:
        """The column of each field that the step's `columns` or the command line names."""
        renamed = {**(setting(step.settings, "columns", dict, step.place) or {}), **self.columns}
        return {str(name): str(column) for name, column in renamed.items()}


def setting(settings: Mapping[str, Any], key: str, kind: type[Value], place: str) -> Value | None:
    """Give a config's value for a key, or None. One of another type is an error that names the place."""
    value = settings.get(key)
    if value is not None and type(value) is not kind:
        raise SettingsError(f"{place}: `{key}` must be {_KINDS[kind]}, not {value!r:.60}")
    if kind is str and "\0" in str(value):
        raise SettingsError(f"{place}: `{key}` holds a null character; remove it")
    return value
