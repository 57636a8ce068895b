"""A module's training and validation data: opened at once, prepared when first needed, and warned about once."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from bridge.arguments import check_choice
from bridge.errors import SettingsError, counted, warn
from bridge.models.tokenizer_files import TokenizerDefinition
from bridge.workers.shards import Compute

from .features.account import Account
from .features.cache import prepare
from .features.columns import Features
from .settings import FeatureSettings, ReadOptions, SplitSettings
from .sources import Source, has_splits, open_source
from .sources.splitting import Split, count_shared

Role = Literal["train", "validation"]
ROLES: tuple[Role, ...] = get_args(Role)


def open_roles(
    train: Any, validation: Any, reading: ReadOptions, splits: Mapping[Role, str], held_out: SplitSettings | None
) -> dict[Role, Source]:
    """Open the sources that were given. With `held_out`, both roles are sides of the training source."""
    if held_out and (train is None or validation is not None):
        raise SettingsError("validation_share= holds out a part of train=, so give train= and no validation=")
    if train is None and validation is None:
        raise SettingsError("give train=, validation= or both")
    for role in splits:
        check_choice("a key of splits", role, ROLES)
    sources = {
        role: open_source(source, replace(reading, split=split_of(source, role, splits)))
        for role, source in zip(ROLES, (train, validation), strict=True)
        if source is not None
    }
    if held_out is None:
        return sources
    split = Split(sources["train"], held_out)
    return {role: split.side(role) for role in ROLES}


def split_of(source: Any, role: Role, splits: Mapping[Role, str]) -> str | None:
    """A source that has splits is read at the one named like its role, unless `splits` names another."""
    return splits.get(role, role if has_splits(source) else None)


@dataclass(eq=False)
class RoleData:
    sources: Mapping[Role, Source]
    tokenizer: TokenizerDefinition
    settings: FeatureSettings
    cache_dir: str | os.PathLike[str] | None
    compute: Compute
    prepared: dict[Role, Features] = field(default_factory=dict)

    @property
    def first_role(self) -> Role:
        return "train" if "train" in self.sources else "validation"

    def source(self, role: Role) -> Source:
        check_choice("the role", role, ROLES)
        if role not in self.sources:
            share = " or validation_share=" if role == "validation" else ""
            raise SettingsError(f"this module has no {role} data; pass {role}={share}")
        return self.sources[role]

    def features(self, role: Role) -> Features:
        source = self.source(role)
        if role not in self.prepared:
            self.prepared[role] = prepare(source, self.tokenizer, self.settings, self.cache_dir, self.compute)
            self.warn_of(role, self.prepared[role].account)
            if len(self.prepared) == len(ROLES):
                self._warn_of_shared_contexts()
        return self.prepared[role]

    def warn_of(self, role: Role, account: Account) -> None:
        """Count whatever was repaired, cut or left out."""
        counts = account.irregularities()
        if role == "train" and account.unlabelled:
            counts["questions without labels, not trained on"] = account.unlabelled
        if counts:
            warn(f"{self.sources[role].name}: " + "; ".join(f"{phrase}: {count:,}" for phrase, count in counts.items()))

    def _warn_of_shared_contexts(self) -> None:
        texts = {role: features.ragged("context_text").texts() for role, features in self.prepared.items()}
        shared, total = count_shared(texts["validation"], texts["train"])
        if shared:
            warn(
                f"the training data also has {shared:,} of the {counted(total, 'validation context')}, so the scores "
                "will be too high; validation_share= splits one source with none on both sides"
            )
