"""Examples to features, one shard at a time. The same function runs on a thread and on a cluster's worker."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from bridge.errors import SettingsError, argument
from bridge.models.tokenizer_files import TokenizerDefinition
from bridge.ragged import Array, Ragged, positions
from bridge.storage.atomic import Stage
from bridge.storage.checksums import FileRecord
from bridge.storage.npy import joined_part, open_npy, part_path, write_parts
from bridge.workers.shards import Closing, Compute, ShardResult, run_shards

from ..alignment import REPAIRS, Alignment, Reason, align
from ..examples import Examples, Gold
from ..settings import FeatureSettings
from ..sources import Source
from ..sources.jobs import Job, Tally
from ..sources.sharding import named
from ..tokenization import Tokens, tokenize
from .account import Account
from .columns import AUDIT_COLUMNS, COLUMNS, AuditColumns, Features
from .pair_template import PairTemplate
from .windows import NO_TOKEN, check_room, covering_tokens, cut_windows, holds_answer

_BY_POSITION = ("context", "window_question", "id_text", "id_text_lengths")
"""The columns that depend on what comes before a job, which is known only when all jobs are done."""
_LOCAL = "local_"
# A process takes half a second to start, so with less of the source than this, threads are as quick.
_BYTES_A_PROCESS, _FEWEST_PROCESSES = 4_000_000, 4


def template_for(tokenizer: TokenizerDefinition, settings: FeatureSettings) -> PairTemplate:
    """Give the row's template, after refusing settings that no data could make work."""
    limit = tokenizer.model_max_length
    if limit is not None and settings.max_length > limit:
        raise SettingsError(
            f"a row of {settings.max_length:,} tokens is longer than the {limit:,} that {tokenizer.name} takes "
            f"(its model_max_length); use {argument('max_length', limit)}"
        )
    template = PairTemplate.of(tokenizer, settings.order)
    check_room(settings, template.special_count)
    return template


def tokenize_examples(examples: Examples, tokenizer: TokenizerDefinition) -> tuple[Tokens, Tokens]:
    """Give the tokens of each distinct context, and of each question without its outer whitespace."""
    texts = [*examples.contexts, *map(str.strip, examples.questions)]
    return tokenize(tokenizer, texts).split(len(examples.contexts))


def featurize(
    examples: Examples,
    alignment: Alignment,
    tokens: tuple[Tokens, Tokens],
    settings: FeatureSettings,
    template: PairTemplate,
) -> Features:
    """Give one shard's features in memory, with the audit's columns among them."""
    contexts, questions = tokens
    question_lengths = np.minimum(questions.lengths, settings.max_question_length)
    windows = cut_windows(question_lengths, contexts.lengths[examples.context_index], settings, template.special_count)
    homes = np.repeat(examples.context_index, examples.answer_counts)
    placed_tokens = covering_tokens(contexts, homes, alignment.starts, alignment.ends)
    # Index -1, for a question with no chosen answer, reads the appended row.
    answer_tokens = np.vstack([placed_tokens, [NO_TOKEN, NO_TOKEN]])[alignment.chosen]

    ragged = {
        "context_text": Ragged.from_texts(examples.contexts),
        "id_text": Ragged.from_texts(examples.ids),
        "question_text": Ragged.from_texts(examples.questions),
        "answer_text": Ragged.from_texts(examples.answer_texts),
        "context_ids": Ragged(contexts.ids, contexts.offsets),
        "question_ids": Ragged.from_lengths(
            questions.ids[positions(questions.lengths) < settings.max_question_length], question_lengths
        ),
    }
    integers = {
        **{f"{name}_lengths": column.lengths for name, column in ragged.items()},
        "context_spans": contexts.spans,
        "context": examples.context_index,
        "answer_counts": examples.answer_counts,
        "answer_tokens": answer_tokens,
        "window_question": windows.question,
        "window_start": windows.start,
        "window_length": windows.length,
    }
    for_audit = AuditColumns(
        given_starts=examples.answer_starts,
        placed_spans=np.column_stack([alignment.starts, alignment.ends]).astype(np.int32),
        placed_tokens=placed_tokens.astype(np.int32),
        reasons=alignment.reasons,
        uncut_question_lengths=questions.lengths.astype(np.int32),
    )
    columns = {
        **vars(for_audit),
        **{name: column.values for name, column in ragged.items()},
        **{name: column.astype(np.int32, copy=False) for name, column in integers.items()},
        "gold": examples.gold.astype(np.int8),
        "outcome": alignment.outcomes.astype(np.int8),
    }

    placed = answer_tokens[:, 0] != NO_TOKEN
    held = windows.question[holds_answer(windows.start, windows.length, answer_tokens[windows.question])]
    outcomes = np.bincount(alignment.outcomes[placed], minlength=max(Reason) + 1)
    account = Account(
        questions=len(examples),
        unanswerable=_count(examples.gold == Gold.UNANSWERABLE),
        unlabelled=_count(examples.gold == Gold.UNLABELLED),
        repairs={reason.label: int(outcomes[reason]) for reason in sorted(REPAIRS) if outcomes[reason]},
        unplaced=_count((examples.gold == Gold.ANSWERABLE) & ~placed & ~alignment.left_out),
        in_no_window=_count(placed) - _count(np.bincount(held)),
        questions_cut=_count(questions.lengths > question_lengths),
        rows=len(windows.question),
        tokens=int((windows.length + question_lengths[windows.question] + template.special_count).sum()),
        notes=dict(examples.notes),
        guesses_left_out=_count(alignment.left_out),
        unchecked=int(outcomes[Reason.UNCHECKED]),
    )
    return Features(columns, settings, template, account)


def build_features(
    source: Source,
    tokenizer: TokenizerDefinition,
    settings: FeatureSettings,
    stage: Stage,
    compute: Compute,
) -> dict[str, Any]:
    """Fill the stage with the columns of all shards, and give the manifest's template and counts."""
    template = template_for(tokenizer, settings)
    work = partial(_build_job, tokenizer, settings, template)
    total, unit = source.extent
    built: dict[str, Any] = {"template": template.as_json()}

    def join(results: list[ShardResult]) -> list[Closing]:
        tally, starts, contexts, questions = Tally(), {}, 0, 0
        for index, info in enumerate(result.info for result in results):
            tally.notes.update(info["notes"])
            tally.files.update(dict(info["files"]))
            if info["accounts"]:
                starts[index] = contexts, questions
                contexts, questions = contexts + info["contexts"], questions + Account.total(info["accounts"]).questions
        account = Account.total(account for result in results for account in result.info["accounts"])
        source.conclude(tally, account.unlabelled)
        built["account"] = asdict(Account.total([asdict(account), {"notes": tally.notes}]))
        built["file_questions"] = [file.questions for file in source.file_counts]
        # The largest column goes first, so that no worker is left with it at the end.
        names = sorted(COLUMNS + AUDIT_COLUMNS, key=lambda name: not name.startswith("context_"))
        return [partial(_joined_column, stage, starts, name) for name in names]

    processes = _processes_repaid(1000 * total if total and unit == "kB" else 0, tokenizer)
    run_shards(
        work, source.jobs(), stage, compute, label="Preparing", unit=unit, total=total, processes=processes, then=join
    )
    return built


def _processes_repaid(source_bytes: int, tokenizer: TokenizerDefinition) -> int:
    """Decoding holds the interpreter lock, so threads fill under two cores. But a process must load the tokenizer."""
    count = source_bytes // max(_BYTES_A_PROCESS, 2 * len(tokenizer.backend_json))
    return count if count >= _FEWEST_PROCESSES else 0


def _build_job(
    tokenizer: TokenizerDefinition,
    settings: FeatureSettings,
    template: PairTemplate,
    stage: Stage,
    index: int,
    measured: tuple[Job, int],
) -> ShardResult:
    """Write the columns of a job's shards as one part each. They count from the job's first context and question."""
    (job, amount), tally, contexts, questions = measured, Tally(), 0, 0
    shards, accounts = [], []
    for examples in job.shards(tally):
        alignment = align(examples, settings.alignment == "strict", settings.alignment == "confident")
        features = featurize(examples, alignment, tokenize_examples(examples, tokenizer), settings, template)
        shards.append({name: _moved(name, column, contexts, questions) for name, column in features.columns.items()})
        accounts.append(asdict(features.account))
        contexts, questions = contexts + len(examples.contexts), questions + len(examples)
    parts = {
        _LOCAL * (name in _BY_POSITION) + name: np.concatenate([one[name] for one in shards]) if shards[1:] else column
        for first in shards[:1]
        for name, column in first.items()
    }
    info = {"accounts": accounts, "contexts": contexts, "notes": dict(tally.notes), "files": list(tally.files.items())}
    return ShardResult(write_parts(stage, index, parts), amount, info)


def _joined_column(stage: Stage, starts: dict[int, tuple[int, int]], name: str) -> dict[str, FileRecord]:
    """Join a column's parts. `starts` has the numbers of contexts and of questions before each job that has any."""

    def local(column: str, index: int) -> Array:
        return open_npy(part_path(stage, _LOCAL + column, index))

    for index, (contexts, questions) in starts.items() if name in _BY_POSITION else ():
        column = _moved(name, local(name, index), contexts, questions)
        if name.startswith("id_text") and not (lengths := local("id_text_lengths", index)).all():
            ids = Ragged.from_texts(named(Ragged.from_lengths(local("id_text", index), lengths).texts(), questions))
            column = ids.values if name == "id_text" else ids.lengths.astype(np.int32)
        write_parts(stage, index, {name: column})
    return joined_part(stage, starts, name)


def _moved(name: str, column: Array, contexts: int, questions: int) -> Array:
    """Give a column as it is behind so many contexts and questions."""
    shift = {"context": contexts, "window_question": questions}.get(name)
    return column + np.int32(shift) if shift else column


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))
