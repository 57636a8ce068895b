"""What to load, what to do to it and how to pack it, whether a config or the command line said so."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .templates import Template


@dataclass(frozen=True)
class Step:
    """A handler entry. It names a template, a `datasets` method or a user's handler."""

    name: str
    settings: Mapping[str, Any]
    place: str
    """Where it stands, for messages."""
    template: Template | None = None


@dataclass(frozen=True)
class Recipe:
    source: str
    """The data's name, for messages."""
    load_func: str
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
    is_config: bool = False
    """A config must load what MindFormers would: files in the order of `datasets`, and a table's numbers as numbers."""


@dataclass(frozen=True)
class Options:
    """What the command line adds to a recipe, or overrides."""

    tokenizer: str | None = None
    trust_remote_code: bool = False
    register_path: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    packing: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `PackSettings`."""
