"""What a tokenizer's name says, `NAME[@REVISION][:cased|:uncased]`, and where its files are on this machine."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import DataError

_CASES = {"cased": False, "uncased": True}
_COMMIT = re.compile("[0-9a-f]{40}")
_TOKENIZER_FILE = re.compile(r"token|vocab|merges|bpe|^(bert_)?config\.json$|\.(model|spm|jinja|py)$")


def split_revision(name: str) -> tuple[str, str | None]:
    """Split `NAME@REVISION` into the hub name and its branch, tag or commit. A path that exists is never split."""
    repository, _, revision = name.partition("@")
    return (repository, revision) if revision and not os.path.exists(name) else (name, None)


@dataclass(frozen=True)
class TokenizerName:
    """A tokenizer's name as the user gave it, taken apart."""

    given: str
    location: str
    """A folder, a vocabulary file or a hub repository."""
    revision: str | None
    """The branch, tag or commit of a hub repository; None for a path."""
    lowercase: bool | None
    """None where the name does not say."""

    @classmethod
    def parse(cls, given: str) -> TokenizerName:
        location, lowercase = os.path.expanduser(given), None
        head, _, case = location.rpartition(":")
        if head and case in _CASES and not os.path.exists(location):
            location, lowercase = head, _CASES[case]
        if os.path.isfile(location):
            path = Path(location)
            if path.suffix != ".txt":
                raise DataError(f"the tokenizer {location} is a file, and no vocab.txt; give the folder that holds it")
            if path.name == "vocab.txt" and path.with_name("tokenizer_config.json").exists():
                location = str(path.parent)  # that file says how to read the vocabulary
        if os.path.exists(location):
            return cls(given, location, None, lowercase)
        repository, revision = split_revision(location)
        if os.path.exists(repository) and revision:
            raise DataError(f"the tokenizer {repository} is on this machine, and only a hub name takes @{revision}")
        is_path = os.path.isabs(repository) or repository.startswith((".", "~")) or repository.count("/") > 1
        if is_path or repository.endswith(".txt"):
            raise DataError(f"the tokenizer {location} does not exist")
        return cls(given, repository, revision or "main", lowercase)

    def downloaded_commit(self) -> str | None:
        """The commit that the revision stands for in the hub cache; None for a path, or before any download."""
        if self.revision is None or _COMMIT.fullmatch(self.revision):
            return self.revision
        ref = self._hub_cache() / "refs" / self.revision
        return ref.read_text().strip() if ref.is_file() else None

    def files(self, commit: str | None) -> dict[str, Path]:
        """The files on this machine that bear on the tokenizer, by name. A hub repository's are those of `commit`."""
        if self.revision and not commit:
            return {}
        place = self._hub_cache() / "snapshots" / commit if commit else Path(self.location)
        if place.is_file():
            beside = place.with_name("bert_config.json")
            return {"vocab.txt": place} | ({beside.name: beside} if beside.is_file() else {})
        return {path.name: path for path in place.glob("*") if _TOKENIZER_FILE.search(path.name) and path.is_file()}

    def _hub_cache(self) -> Path:
        from huggingface_hub import constants

        return Path(constants.HF_HUB_CACHE) / f"models--{self.location.replace('/', '--')}"
