"""Load the Hugging Face tokenizer that a handler's settings name, in any of the ways that MindFormers allows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..arguments import as_path
from ..errors import DataError, SettingsError, argument, warn
from ..tokenizers.definition import TokenizerDefinition, load_tokenizer
from .recipe import Options, Step, setting

_ADVICE = f"pass {argument('tokenizer')} with the model's Hugging Face name or folder"
# Under any other name, a vocabulary may differ from the one that transformers would load from its folder.
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")


def tokenizer_for(step: Step, model_dir: str | None, options: Options) -> TokenizerDefinition:
    """Load a step's tokenizer. Only the caller's options can allow remote code, never a config."""
    given = step.settings.get("tokenizer")
    if options.tokenizer:
        tokenizer = load_tokenizer(options.tokenizer, trust_remote_code=options.trust_remote_code)
        own = tokenizer.special_tokens.get("eos_token")
        if isinstance(given, dict) and (wanted := given.get("eos_token")) and wanted != own:
            warn(f"{step.place}: the end token is the given tokenizer's {own!r}, and not the config's {wanted!r}")
        return tokenizer
    block = {} if isinstance(given, str) else setting(step.settings, "tokenizer", dict, step.place) or {}
    name = _tokenizer_name(step, block, model_dir)
    try:
        tokenizer = load_tokenizer(name, trust_remote_code=options.trust_remote_code)
    except DataError as error:
        raise DataError(f"{step.place}: {str(error).rstrip('.')}; or {_ADVICE}") from None
    for role in ("eos_token", "pad_token"):
        if token := setting(block, role, str, step.place):
            tokenizer = _with_token(tokenizer, role, token, step.place)
    return tokenizer


def _tokenizer_name(step: Step, block: Mapping[str, Any], model_dir: str | None) -> str:
    key = "tokenizer" if isinstance(step.settings.get("tokenizer"), str) else "tokenizer_name"
    if name := (setting(step.settings, key, str, step.place) or "").strip():
        if "/" in name or Path(name).is_dir():
            return name
        raise SettingsError(f"{step.place}: {name!r} is a name in MindFormers' own list of models; {_ADVICE}")
    if folder := setting({**step.settings, **block}, "pretrained_model_dir", str, step.place):
        return folder
    if vocabulary := setting(block, "tokenizer_file" if block.get("tokenizer_file") else "vocab_file", str, step.place):
        path = as_path(vocabulary)
        if not path.is_file():
            raise DataError(f"{step.place}: the tokenizer file {path} does not exist; correct the path, or {_ADVICE}")
        if path.name not in _VOCABULARIES or not path.with_name("tokenizer_config.json").is_file():
            raise SettingsError(
                f"{step.place}: {path} is not part of a Hugging Face tokenizer folder, with a tokenizer_config.json "
                f"that names its rules and special tokens; {_ADVICE}"
            )
        return str(path.parent)
    if model_dir:
        return model_dir
    raise SettingsError(f"{step.place} needs a tokenizer; {_ADVICE}")


def _with_token(tokenizer: TokenizerDefinition, role: str, token: str, place: str) -> TokenizerDefinition:
    token_id = tokenizer.backend().token_to_id(token)
    if token_id is None:
        if role == "pad_token":
            return tokenizer
        raise SettingsError(f"{place}: the {role} {token!r} is not in {tokenizer.name}; correct it, or {_ADVICE}")
    tokens, ids = {**tokenizer.special_tokens, role: token}, {**tokenizer.special_ids, role: token_id}
    return replace(tokenizer, special_tokens=tokens, special_ids=ids)
