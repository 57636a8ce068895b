"""`Features`: the stored columns, and windows put together from them on demand. `AuditColumns` are stored beside them.

Each context's and question's tokens are stored once, unpadded; a window is three numbers. A ragged column `x` has its
lengths in `x_lengths`, so that shards join by plain concatenation.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from bridge.ragged import Array, Ragged, offsets_of, ranges
from bridge.storage.manifest import Manifest, trusting_manifest
from bridge.storage.npy import open_npy

from ..examples import Gold
from ..settings import FeatureSettings
from .account import Account, stored_account
from .pair_template import CONTEXT, QUESTION, PairTemplate
from .windows import NO_TOKEN, Windows, held_answers

NO_LABEL = -1

_RAGGED = ("context_text", "context_ids", "id_text", "question_text", "question_ids", "answer_text")
COLUMNS = (
    *_RAGGED,
    *(f"{name}_lengths" for name in _RAGGED),
    "context_spans",  # per context token: its characters
    "context",  # per question: the index of its context
    "gold",  # per question: a `Gold`
    "outcome",  # per question: an alignment `Reason`
    "answer_counts",  # per question: how many gold texts it has
    "answer_tokens",  # per question: the first and last context token of its first answer, or `NO_TOKEN`
    "window_question",
    "window_start",
    "window_length",
    "window_answer",  # the same for the first answer that the window holds whole
)
FILES = tuple(f"{name}.npy" for name in COLUMNS)
WINDOW_ANSWER_FILE = "window_answer.npy"
"""Exports before version 3 lack it, since they were labelled by each question's first answer alone."""


@dataclass(frozen=True, eq=False)
class Features:
    columns: Mapping[str, Array]
    settings: FeatureSettings
    template: PairTemplate
    account: Account
    key: str = ""
    """The hash of the data, the tokenizer and the settings. It is empty for a shard in memory."""
    folder: Path | None = None
    files: tuple[tuple[str, int], ...] = ()
    """The name and the number of questions of each source file, in order. An export of one file does not keep it."""
    _ragged: dict[str, Ragged] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def open(cls, folder: Path, description: Manifest) -> Features:
        """Memory-map a folder whose files the caller has checked."""
        with trusting_manifest(folder):
            settings, account = FeatureSettings(**description["settings"]), stored_account(description["account"])
            template = PairTemplate.from_json(description["template"])
            files = tuple((str(name), int(count)) for name, count in description.get("source_files", ()))
            names = [name for name in FILES if name != WINDOW_ANSWER_FILE or (folder / name).exists()]
            columns = {name.removesuffix(".npy"): open_npy(folder / name) for name in names}
            if "window_answer" not in columns:
                windows = Windows(*(columns[f"window_{name}"] for name in ("question", "start", "length")))
                firsts = columns["answer_tokens"]
                columns["window_answer"] = held_answers(windows, np.arange(len(firsts)), firsts)
            return cls(columns, settings, template, account, description["key"], folder.absolute(), files)

    def description(self) -> dict[str, Any]:
        """What `open` needs, for an export's manifest."""
        settings, template, account = asdict(self.settings), self.template.as_json(), asdict(self.account)
        description: dict[str, Any] = {"key": self.key, "settings": settings, "template": template, "account": account}
        if len(self.files) > 1:
            # A manifest holds no path, so a name keeps only the folders that tell it from the others.
            paths = [Path(name).absolute().parts for name, _ in self.files]
            levels = zip(*(path[:-1] for path in paths), strict=False)
            shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
            names = ["/".join(path[shared:]) for path in paths]
            if len(set(names)) == len({path[-1] for path in paths}):
                names = [path[-1] for path in paths]
            description["source_files"] = [[name, count] for name, (_, count) in zip(names, self.files, strict=True)]
        return description

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker maps the same files instead of receiving their content.
        if self.folder is None:
            return Features, (self.columns, self.settings, self.template, self.account)
        return Features.open, (self.folder, self.description() | {"source_files": self.files})

    def __len__(self) -> int:
        """Count the windows."""
        return len(self.columns["window_question"])

    def ragged(self, name: str) -> Ragged:
        if name not in self._ragged:
            self._ragged[name] = Ragged.from_lengths(self.columns[name], self.columns[f"{name}_lengths"])
        return self._ragged[name]

    def gold_answers(self) -> list[tuple[str, ...]]:
        """Give each question's gold texts, as the source had them."""
        texts, bounds = tuple(self.ragged("answer_text").texts()), offsets_of(self.columns["answer_counts"]).tolist()
        return [texts[start:stop] for start, stop in pairwise(bounds)]

    def answer_lengths(self) -> Array:
        """Count the tokens of each question's first placed answer, where it has one."""
        first, last = self.columns["answer_tokens"].T
        return np.asarray((last - first + 1)[first != NO_TOKEN])

    def part_lengths(self, windows: Array) -> Array:
        """Count the tokens in each of the template's parts, as `(windows, parts)`."""
        lengths = np.ones((len(windows), len(self.template.parts)), np.int64)
        questions = self.columns["window_question"][windows]
        lengths[:, self.template.parts.index(QUESTION)] = self.columns["question_ids_lengths"][questions]
        lengths[:, self.template.parts.index(CONTEXT)] = self.columns["window_length"][windows]
        return lengths

    def lengths(self, windows: Array) -> Array:
        questions = self.columns["question_ids_lengths"][self.columns["window_question"][windows]]
        lengths: Array = self.columns["window_length"][windows] + questions + np.int64(self.template.special_count)
        return lengths

    def landmarks(self, windows: Array) -> tuple[Array, Array]:
        """Give where the context begins in each unpadded window, and where "no answer" points."""
        lengths = self.part_lengths(windows)
        context_part, null_part = self.template.parts.index(CONTEXT), self.template.null_part
        return lengths[:, :context_part].sum(axis=1), lengths[:, :null_part].sum(axis=1)

    def first_tokens(self, windows: Array) -> Array:
        """Give each window's first context token, as an index into `context_ids` and `context_spans`."""
        contexts = self.columns["context"][self.columns["window_question"][windows]]
        first: Array = self.ragged("context_ids").offsets[contexts] + self.columns["window_start"][windows]
        return first

    def window_offsets(self, questions: range) -> Array:
        """Give each question's first window, and then the window after the last question's."""
        owners = self.columns["window_question"]
        return np.searchsorted(owners, np.arange(questions.start, questions.stop + 1, dtype=owners.dtype))

    def cut_edges(self, windows: Array) -> tuple[Array, Array]:
        """Give whether the context goes on before each window, and whether it goes on after it."""
        contexts = self.columns["context"][self.columns["window_question"][windows]]
        start = self.columns["window_start"][windows]
        end = start + self.columns["window_length"][windows]
        return start > 0, end < self.columns["context_ids_lengths"][contexts]

    def place_texts(self, windows: Array, starts: Array, ids: Array) -> None:
        """Write the windows' question and context tokens into flat `ids`, each window at its place in `starts`."""
        lengths = self.part_lengths(windows)
        questions = self.ragged("question_ids").offsets[self.columns["window_question"][windows]]
        sources = (QUESTION, "question_ids", questions), (CONTEXT, "context_ids", self.first_tokens(windows))
        for text, column, first in sources:
            part = self.template.parts.index(text)
            targets = starts + lengths[:, :part].sum(axis=1)
            ids[ranges(targets, lengths[:, part])] = self.columns[column].take(ranges(first, lengths[:, part]))

    def has_label(self, windows: Array) -> Array:
        """An unlabelled question or an unplaced answer gives no label, since "no answer" would be a wrong one."""
        questions = self.columns["window_question"][windows]
        unanswerable = self.columns["gold"][questions] == Gold.UNANSWERABLE
        labelled: Array = unanswerable | (self.columns["answer_tokens"][questions, 0] != NO_TOKEN)
        return labelled

    def holds_answer(self, windows: Array) -> Array:
        return np.asarray(self.columns["window_answer"][windows, 0] != NO_TOKEN)

    def labels(self, windows: Array) -> Array:
        """Give the start and end within each unpadded window, as `(windows, 2)`, or `NO_LABEL`."""
        context_at, null_at = self.landmarks(windows)
        inside = self.columns["window_answer"][windows] + (context_at - self.columns["window_start"][windows])[:, None]
        labels = np.where(self.holds_answer(windows)[:, None], inside, null_at[:, None])
        return np.where(self.has_label(windows)[:, None], labels, NO_LABEL)


@dataclass(frozen=True, eq=False)
class AuditColumns:
    """What the cache keeps beside the features, so that an audit need not read the source again. Exports omit it."""

    # One entry an answer, whether or not it is trained on
    given_starts: Array
    """The offset as the source gave it."""
    placed_spans: Array
    """`(answers, 2)`: its start and end in characters, or -1."""
    placed_tokens: Array
    """`(answers, 2)`: its first and last context token, or `NO_TOKEN`."""
    reasons: Array

    # One entry a question
    uncut_question_lengths: Array

    @classmethod
    def open(cls, folder: Path) -> AuditColumns:
        """Memory-map a cache entry whose files the caller has checked."""
        return cls(*(open_npy(folder / name) for name in AUDIT_FILES))

    @property
    def has_offsets(self) -> bool:
        """Whether the source gives an offset for any answer."""
        return bool(self.given_starts.max(initial=-1) >= 0)


AUDIT_COLUMNS = tuple(column.name for column in fields(AuditColumns))
AUDIT_FILES = tuple(f"{name}.npy" for name in AUDIT_COLUMNS)
