"""A Hugging Face tokenizer, resolved once by transformers and then loaded without it.

transformers decides what a tokenizer's files mean, but importing it takes seconds. Its answer is kept beside the
downloaded files, in the Hugging Face assets cache, keyed on their content and on the version of transformers.
"""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import BridgeError, warn
from ..storage.atomic import claimed
from ..storage.checksums import fingerprint_of, record_of
from ..storage.manifest import MANIFEST, read_manifest, require_intact
from .loading import HUGGING_FACE_FILES, definition_fields, from_transformers, lowercases_by_accident
from .names import TokenizerName

# Raise it whenever the same files would give another definition, so that old ones are not reused.
_RULES_VERSION = 4
_BACKEND_FILE = "tokenizer.json"

_loading = threading.Lock()
_loaded: dict[str, Any] = {}


@dataclass(frozen=True, eq=False)
class TokenizerDefinition:
    """All that tokenizing needs, as plain data that can be sent to a worker."""

    name: str
    backend_json: bytes = field(repr=False)
    special_tokens: dict[str, str]
    """The special tokens by role, as in `{"eos_token": "</s>"}`."""
    special_ids: dict[str, int]
    """Their ids, by the same roles."""
    padding_side: str
    pad_type_id: int
    split_special_tokens: bool
    takes_type_ids: bool
    """Whether the model, not only the tokenizer, has `token_type_ids`."""
    model_max_length: int | None
    chat_template: str | None = field(repr=False)
    revision: str | None = None
    """The hub commit that the files came from; None for a folder or an object. It is not part of the fingerprint."""
    tool_use_template: str | None = field(default=None, repr=False)
    """The chat template for conversations that have tools. Stored fingerprints do not cover it, so none does."""

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the content alone: the same tokenizer under another name has the same one."""
        settings = {key: value for key, value in self._settings().items() if key != "tool_use_template"}
        return fingerprint_of([hashlib.sha256(self.backend_json).hexdigest(), settings])

    def backend(self) -> Any:
        """The `tokenizers.Tokenizer`, without padding or truncation. It is shared, so leave its settings alone."""
        with _loading:
            if self.fingerprint not in _loaded:
                from tokenizers import Tokenizer

                backend = Tokenizer.from_str(self.backend_json.decode())
                backend.encode_special_tokens = self.split_special_tokens
                _loaded[self.fingerprint] = backend
            return _loaded[self.fingerprint]

    def _settings(self) -> dict[str, Any]:
        apart = ("name", "revision", "backend_json")
        return {key: getattr(self, key) for key in self.__dataclass_fields__ if key not in apart}


def load_tokenizer(tokenizer: Any, *, trust_remote_code: bool = False) -> TokenizerDefinition:
    """Load a tokenizer. One that was used before needs no network.

        load_tokenizer("google-bert/bert-base-cased@main")

    Args:
        tokenizer: A hub name with an optional `@REVISION`, a folder, a BERT vocab.txt, or a transformers tokenizer.
            A name may end in `:cased` or `:uncased`.
        trust_remote_code: Whether the tokenizer may run code that came with it.
    """
    if isinstance(tokenizer, TokenizerDefinition):
        return tokenizer
    if not isinstance(tokenizer, str | os.PathLike):
        return _from_object(tokenizer)
    name = TokenizerName.parse(str(os.fspath(tokenizer)))
    try:
        definition, doubtful_case = _read_resolved(name, name.downloaded_commit(), trust_remote_code)
    except (BridgeError, OSError):
        definition, doubtful_case = _resolve(name, trust_remote_code)
    if doubtful_case:
        warn(
            f"the tokenizer {name.given} has a cased vocabulary, but lower-cases its text, as transformers does where "
            f"no file sets do_lower_case; say how the model was trained, with {name.given}:cased or :uncased"
        )
    return definition


def resolved_tokenizers_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "squad-data" / "tokenizers"


def _from_object(tokenizer: Any) -> TokenizerDefinition:
    given, files = str(getattr(tokenizer, "name_or_path", "")), {}
    with suppress(BridgeError, OSError):  # the folder that it was loaded from may be gone
        if given:
            name = TokenizerName.parse(given)
            files = name.files(name.downloaded_commit())
    given = given or type(tokenizer).__name__
    return TokenizerDefinition(given, **definition_fields(tokenizer, given, files))


def _resolve(name: TokenizerName, trust_remote_code: bool) -> tuple[TokenizerDefinition, bool]:
    """Give the definition, and whether its case is in doubt."""
    commit = _usable_commit(name)
    with suppress(BridgeError, OSError):
        return _read_resolved(name, commit, trust_remote_code)
    tokenizer = from_transformers(name, commit, trust_remote_code)
    commit = commit or name.downloaded_commit()
    files = name.files(commit)
    definition = TokenizerDefinition(name.given, **definition_fields(tokenizer, name.given, files), revision=commit)
    doubtful_case = lowercases_by_accident(tokenizer, name, files)
    details = {"name": name.given, "tokenizer": definition._settings(), "doubtful_case": doubtful_case}
    if commit:
        details |= {"hub": [name.location, name.revision], "commit": commit, "hub_files": sorted(files)}
    # This is only a shortcut: where it cannot be kept, the next run asks transformers again.
    with suppress(BridgeError, OSError), claimed(_resolved_folder(name, commit, trust_remote_code)) as claim:
        claim.remove_target()
        with claim.stage("tokenizer") as stage:
            stage.write(_BACKEND_FILE, [definition.backend_json])
            stage.publish(details)
    return definition, doubtful_case


def _usable_commit(name: TokenizerName) -> str | None:
    """The downloaded commit that has the whole tokenizer, if any. transformers fills a gap with defaults, silently.

    Downloading any file of a repository moves its branch to the newest commit, whose snapshot may then hold nothing
    but weights. The commit that was last used under this name serves until the tokenizer's files are there too.
    """
    current = name.downloaded_commit()
    if not name.revision or name.files(current).keys() >= HUGGING_FACE_FILES:
        return current
    uses = []
    for path in resolved_tokenizers_folder().glob(f"[!.]*/{MANIFEST}"):
        with suppress(BridgeError, OSError):
            manifest = read_manifest(path.parent, "tokenizer")
            location, revision = manifest.get("hub", (None, None))
            if location == name.location and (revision == name.revision or manifest["commit"] == current):
                uses.append((path.stat().st_mtime_ns, manifest["commit"], manifest["hub_files"]))
    if not uses:
        return None
    _, last, needed = max(uses)
    return next((commit for commit in (current, last) if name.files(commit).keys() >= set(needed)), None)


def _resolved_folder(name: TokenizerName, commit: str | None, trust_remote_code: bool) -> Path:
    files = {file: record_of(path) for file, path in name.files(commit).items()}
    # This file holds the version, and is quicker to reach than the installed packages' metadata.
    release = record_of(Path(getattr(find_spec("transformers"), "origin", "")))
    hub = name.revision and [name.location, name.revision, commit]
    key = fingerprint_of([_RULES_VERSION, files, release, hub, name.lowercase, trust_remote_code])
    return resolved_tokenizers_folder() / key[:32]


def _read_resolved(
    name: TokenizerName, commit: str | None, trust_remote_code: bool
) -> tuple[TokenizerDefinition, bool]:
    folder = _resolved_folder(name, commit, trust_remote_code)
    manifest = read_manifest(folder, "tokenizer")
    require_intact(folder, manifest, [_BACKEND_FILE])
    backend_json = (folder / _BACKEND_FILE).read_bytes()
    definition = TokenizerDefinition(name.given, backend_json, **manifest["tokenizer"], revision=commit)
    return definition, manifest["doubtful_case"]
