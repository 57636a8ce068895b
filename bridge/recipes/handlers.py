"""Run the handlers of a config that are not templates: methods of `datasets.Dataset`, and users' own code.

A user's handler comes from a module in `register_path`, so code runs only from a folder that the user named. Its base
class has the shape of MindFormers' own, so that porting a handler changes one import.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..arguments import as_path
from ..errors import BridgeError, DataError, SettingsError, argument, first_line, require, suggest
from ..ragged import Array
from ..tokenizers.definition import TokenizerDefinition
from .recipe import Options, Recipe, Step, setting
from .tokenizer_blocks import tokenizer_for

ROW_METHODS = ("shuffle", "take", "skip", "shard")
# A config comes from outside, so it cannot reach the methods that write files or upload.
METHODS = (
    *ROW_METHODS,
    *("select", "sort", "repeat", "flatten", "flatten_indices", "add_column", "class_encode_column"),
    *("rename_column", "rename_columns", "remove_columns", "select_columns"),
)
ADGEN, PACKING = "AdgenInstructDataHandler", "PackingHandler"

_SHUFFLE_SEED = 42
_FOLDER = argument("register_path")
_PORTING = "docs/mindformers.md shows how to port a handler"
_current_tokenizer: ContextVar[Callable[[], Any]] = ContextVar("_current_tokenizer")
"""Loads the tokenizer of the handler that is running."""


class HandlerSettings(dict[str, Any]):
    """A handler's entry in the config. Keys are also attributes, and one that is absent is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = self.get(name)
        return HandlerSettings(value) if isinstance(value, dict) else value


class BaseInstructDataHandler:
    """The base of a handler that is ported from MindFormers.

    Define `format_func` and `tokenize_func`, or `handle(dataset)`, or `__call__(dataset)`. `pack` builds the handler
    from its entry in the config, which it keeps as `config`.

        class Shouting(BaseInstructDataHandler):
            def format_func(self, example):
                return example["text"].upper()

            def tokenize_func(self, text):
                ids = self.tokenizer(text)["input_ids"]
                return {"input_ids": ids, "labels": ids}
    """

    output_columns: Sequence[str] = ("input_ids", "labels")
    ignore_token_id = -100
    instruction_key, input_key, output_key = "instruction", "input", "output"
    user_role, assistant_role = "user", "assistant"

    def __init__(self, config: Mapping[str, Any] | None = None, **settings: Any) -> None:
        self.config = HandlerSettings({**(config or {}), **settings})
        self.packing = self.config.packing
        self.is_dynamic = bool(self.config.is_dynamic)
        for name in ("seq_length", "output_columns", "prompt_key", "ignore_token_id"):
            if self.config.get(name) is not None or not hasattr(self, name):
                setattr(self, name, self.config.get(name))

    @cached_property
    def tokenizer(self) -> Any:
        """The transformers tokenizer that `pack` was given, or else the one in the handler's own settings."""
        return _current_tokenizer.get()()

    @cached_property
    def pad_token_id(self) -> int:
        return int(self.tokenizer.pad_token_id or self.config.pad_token_id or 0)

    def format_func(self, example: Any) -> Any:
        """Turn one record into whatever `tokenize_func` takes."""
        return example

    def tokenize_func(self, messages: Any) -> Any:
        """Turn the result of `format_func` into a dict of columns, such as `input_ids` and `labels`."""
        raise NotImplementedError(f"{type(self).__name__} must define tokenize_func, handle or __call__")

    def handle(self, dataset: Any) -> Any:
        """Take a `datasets.Dataset` and return the handled one. By default, each record is formatted and tokenized."""
        dataset = dataset.map(lambda example: self.tokenize_func(self.format_func(example)))
        return dataset.remove_columns([name for name in dataset.column_names if name not in self.output_columns])


def handler_for(step: Step, recipe: Recipe, options: Options) -> Callable[[Any], Any]:
    """Give the function that applies a step to a data set. A user's handler is found now, and imported later."""
    if step.is_one_of([*METHODS, ADGEN]):
        return functools.partial(_call_method, step=step)
    folder = as_path(options.register_path).resolve() if options.register_path else None
    if folder and not folder.is_dir():
        raise SettingsError(f"{argument('register_path', options.register_path)} is not a folder")
    path, name = _find_user_handler(step, folder, [*METHODS, ADGEN, PACKING, *options.templates_by_handler])
    settings = {key: value for key, value in step.settings.items() if key != "auto_register"}

    def run(dataset: Any) -> Any:
        tokenizer = functools.cache(lambda: _for_transformers(tokenizer_for(step, recipe.model_dir, options)))
        with _running_user_code(str(folder), tokenizer):
            try:
                handler = getattr(_imported(path), name)
                if not hasattr(handler, "__mro__"):
                    result = handler(dataset, **settings)
                elif any("__call__" in vars(base) for base in handler.__mro__):
                    result = handler(**settings)(dataset)
                else:
                    config = HandlerSettings(settings, type=step.name)
                    result = handler(config, packing=recipe.packing_mode).handle(dataset)
            except BridgeError:
                raise
            except Exception as error:  # a user's code can raise anything
                raise _explained(error, step, path) from None
        if not isinstance(result, require("datasets", "hf").Dataset):
            raise DataError(
                f"{step.place}: {name} returned {type(result).__name__}, and must return a datasets.Dataset"
            )
        return result.with_format(None)

    return run


def check_not_shadowed(step: Step, register_path: str | None) -> None:
    """Refuse to run a built-in handler where the user has one of the same name."""
    for path in sorted(as_path(register_path).glob("*.py")) if register_path else ():
        if step.name in _defined_in(path):
            raise SettingsError(
                f"{step.place}: {step.name} is built in, and {path} defines it too; to run yours, add "
                f"auto_register: {path.stem}.{step.name}, and otherwise rename it"
            )


def chosen_rows(steps: Sequence[Step], count: int) -> Array:
    """Return the indices of the packed rows that these methods leave, in their order."""
    if not steps:
        return np.arange(count)
    rows = require("datasets", "hf").Dataset.from_dict({"row": np.arange(count)})
    for step in steps:
        rows = _call_method(rows, step)
    return np.array(rows[:]["row"], np.int64)


def _call_method(dataset: Any, step: Step) -> Any:
    method = getattr(dataset, "rename_columns" if step.name == ADGEN else step.name)
    valid = [name for name in inspect.signature(method).parameters if "file_name" not in name]
    for key in step.settings:
        if key not in valid:
            raise SettingsError(f"{step.place}: {step.name} has no setting {key!r}; {suggest(key, valid)}")
    arguments = dict(step.settings)
    if step.name == "shuffle" and arguments.get("seed") is None:
        arguments["seed"] = _SHUFFLE_SEED
    if step.name == "take" and isinstance(arguments.get("n"), int):
        arguments["n"] = min(arguments["n"], len(dataset))
    try:
        return method(**arguments)
    except Exception as error:  # `datasets` passes on the errors of numpy and Arrow
        kind = SettingsError if isinstance(error, TypeError) else DataError
        raise kind(f"{step.place}: {step.name} failed: {first_line(error)}") from None


def _find_user_handler(step: Step, folder: Path | None, built_in: Iterable[str]) -> tuple[Path, str]:
    """Return the file and the name of the step's handler. Nothing is run to find it."""
    if reference := setting(step.settings, "auto_register", str, step.place):
        *module, name = reference.split(".")
        if folder is None:
            raise SettingsError(f"{step.place}: auto_register needs {_FOLDER}, the folder that holds its module")
        if not module or not all(part.isidentifier() for part in [*module, name]):
            raise SettingsError(f"{step.place}: auto_register must be of the form module.Class, not {reference!r}")
        path = folder.joinpath(*module).with_suffix(".py")
        if not path.is_file():
            raise SettingsError(f"{step.place}: auto_register names {path}, which does not exist")
        if name not in (names := _defined_in(path)) and names:
            raise SettingsError(f"{step.place}: {path} does not define {name!r}; {suggest(name, names)}")
        return path, name
    defined = [(path, name) for path in (sorted(folder.glob("*.py")) if folder else []) for name in _defined_in(path)]
    found = [entry for entry in defined if entry[1] == step.name]
    if len(found) > 1:
        raise SettingsError(f"{step.place}: {found[0][0]} and {found[1][0]} both define it; choose with auto_register")
    if found:
        return found[0]
    if step.name == "LlavaInstructDataHandler":
        raise SettingsError(f"{step.place}: {step.name} is not built in; bring it with {_FOLDER} ({_PORTING})")
    hint = suggest(step.name, [*built_in, *(name for _, name in defined)])
    raise SettingsError(f"{step.place}: unknown handler {step.name!r}; {hint}")


def _defined_in(path: Path) -> list[str]:
    try:
        body = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError) as error:
        raise DataError(f"{path} is not valid Python: {first_line(error)}") from None
    return [node.name for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)]


def _imported(path: Path) -> Any:
    """Import a file under a name of its own, since a user's `json.py` must not replace another module."""
    spec = importlib.util.spec_from_file_location(f"_user_handlers_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _running_user_code(folder: str, tokenizer: Callable[[], Any]) -> Iterator[None]:
    """Give a handler what MindFormers would: its folder on the path and in REGISTER_PATH, and a tokenizer."""
    earlier, token = os.environ.get("REGISTER_PATH"), _current_tokenizer.set(tokenizer)
    os.environ["REGISTER_PATH"] = folder
    sys.path.append(folder)
    try:
        yield
    finally:
        _current_tokenizer.reset(token)
        with suppress(ValueError):
            sys.path.remove(folder)
        os.environ.pop("REGISTER_PATH", None)
        if earlier is not None:
            os.environ["REGISTER_PATH"] = earlier


def _for_transformers(tokenizer: TokenizerDefinition) -> Any:
    from transformers import PreTrainedTokenizerFast

    templates = {"default": tokenizer.chat_template, "tool_use": tokenizer.tool_use_template}
    chosen = templates if all(templates.values()) else tokenizer.chat_template
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend(), chat_template=chosen, **tokenizer.special_tokens
    )


def _explained(error: Exception, step: Step, path: Path) -> DataError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    where = f"{path}, line {lines[-1]}" if lines else str(path)
    if isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] == "mindformers":
        return DataError(
            f"{where} imports mindformers; import BaseInstructDataHandler from bridge.recipes ({_PORTING})"
        )
    return DataError(f"{where}: the handler {step.name} raised {type(error).__name__}: {first_line(error)}")
