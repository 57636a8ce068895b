"""Build features from examples: `featurize` makes one shard in memory, and `build_features` a whole source on disk.

Workers write each shard's columns as files of their own, which are joined once all shards are done.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from bridge.ragged import Array, Ragged, owners, positions
from bridge.storage.atomic import Stage
from bridge.storage.checksums import FileRecord
from bridge.storage.npy import joined_part, open_npy, part_path, write_parts
from bridge.tokenizers.definition import TokenizerDefinition
from bridge.tokenizers.unknown_tokens import UnknownTokens
from bridge.workers.shards import Closing, Compute, ShardResult, run_shards

from ..alignment import REPAIRS, Alignment, Reason, align
from ..examples import Examples, Gold
from ..settings import FeatureSettings
from ..sources import Source
from ..sources.sharding import Job, named, shards_in
from ..tokenization import Tokens, tokenize
from .account import Account
from .columns import AUDIT_COLUMNS, COLUMNS, AuditColumns, Features
from .pair_template import PairTemplate
from .windows import NO_TOKEN, check_room, covering_tokens, cut_windows, held_answers

_BY_POSITION = ("context", "window_question", "id_text", "id_text_lengths")
"""The columns that depend on what comes before a shard. Workers write them under `_LOCAL`, for the join to finish."""
_LOCAL = "local_"
# A process takes half a second to start, so with less of the source than this, threads are as quick.
_BYTES_A_PROCESS, _FEWEST_PROCESSES = 4_000_000, 4


def template_for(tokenizer: TokenizerDefinition, settings: FeatureSettings) -> PairTemplate:
    """Give the row's template, after refusing settings under which windows could not move on."""
    template = PairTemplate.of(tokenizer, settings.order)
    check_room(settings, template.special_count)
    return template


def tokenize_examples(
    examples: Examples, tokenizer: TokenizerDefinition, settings: FeatureSettings
) -> tuple[Tokens, Tokens]:
    """Give the tokens of each distinct context, and of each question without its outer whitespace."""
    texts = [*examples.contexts, *map(str.strip, examples.questions)]
    return tokenize(tokenizer, texts, unwrap=settings.line_breaks == "space").split(len(examples.contexts))


def featurize(
    examples: Examples,
    alignment: Alignment,
    tokens: tuple[Tokens, Tokens],
    settings: FeatureSettings,
    template: PairTemplate,
) -> Features:
    """Give one shard's features in memory, with the audit's columns among them. Its account has repairs by code."""
    contexts, questions = tokens
    question_lengths = np.minimum(questions.lengths, settings.max_question_length)
    windows = cut_windows(question_lengths, contexts.lengths[examples.context_index], settings, template.special_count)
    answer_contexts = np.repeat(examples.context_index, examples.answer_counts)
    placed_tokens = covering_tokens(contexts, answer_contexts, alignment.starts, alignment.ends)
    # Index -1, for a question with no chosen answer, reads the appended row.
    answer_tokens = np.vstack([placed_tokens, [NO_TOKEN, NO_TOKEN]])[alignment.chosen]
    placed, asked = answer_tokens[:, 0] != NO_TOKEN, owners(examples.answer_counts)
    usable = alignment.usable & placed[asked]
    window_answers = held_answers(windows, asked[usable], placed_tokens[usable])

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
        "window_answer": window_answers,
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

    held = windows.question[window_answers[:, 0] != NO_TOKEN]
    labelled = _count((placed | (examples.gold == Gold.UNANSWERABLE))[windows.question])
    outcomes = np.bincount(alignment.outcomes[placed], minlength=max(Reason) + 1)
    account = Account(
        questions=len(examples),
        unanswerable=_count(examples.gold == Gold.UNANSWERABLE),
        unlabelled=_count(examples.gold == Gold.UNLABELLED),
        repairs={reason.name.lower(): int(outcomes[reason]) for reason in sorted(REPAIRS) if outcomes[reason]},
        unplaced=_count((examples.gold == Gold.ANSWERABLE) & ~placed & ~alignment.left_out),
        in_no_window=_count(placed) - _count(np.bincount(held)),
        questions_cut=_count(questions.lengths > question_lengths),
        rows=len(windows.question),
        tokens=int((windows.length + question_lengths[windows.question] + template.special_count).sum()),
        guesses_left_out=_count(alignment.left_out),
        unchecked=int(outcomes[Reason.UNCHECKED]),
        labelled_windows=labelled,
        windows_without_answer=labelled - len(held),
    )
    return Features(columns, settings, template, account)


def count_unknown(features: Features, tokenizer: TokenizerDefinition) -> UnknownTokens:
    """Count over each question and its context."""
    in_contexts = UnknownTokens.among(tokenizer, features.ragged("context_ids"), features.columns["context"])
    return in_contexts + UnknownTokens.among(tokenizer, features.ragged("question_ids"))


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
        notes, files = Counter[str](), Counter[int]()
        for result in results:
            notes.update(result.info["notes"])
            files.update(dict(result.info["files"]))
        shards = [shard for result in results for shard in result.info["shards"]]
        account = Account.total(shard["account"] for shard in shards)
        source.conclude(notes, files, account.unlabelled)
        has_offsets = any(shard["has_offsets"] for shard in shards)
        found_by_text = 0 if has_offsets else account.repairs.get(Reason.FOUND.name.lower(), 0)
        built["account"] = asdict(replace(account, found_by_text=found_by_text, notes=dict(source.note_counts)))
        built["file_questions"] = [file.questions for file in source.file_counts]
        named = zip(source.file_counts, source.file_names, strict=False)
        built["file_endings"] = [file.name.removeprefix(name) for file, name in named]  # Such as " and 2 more".
        # The largest column goes first, so that no worker is left with it at the end.
        names = sorted(COLUMNS + AUDIT_COLUMNS, key=lambda name: not name.startswith("context_"))
        return [partial(_joined_column, stage, shards, name) for name in names]

    processes = _worker_process_count(1000 * total if total and unit == "kB" else 0, tokenizer)
    run_shards(
        work, source.jobs(), stage, compute, label="Preparing", unit=unit, total=total, processes=processes, then=join
    )
    return built


def _worker_process_count(source_bytes: int, tokenizer: TokenizerDefinition) -> int:
    """Give 0 for threads. Decoding holds the interpreter lock, so large sources need processes to use many cores."""
    # Each process must load the tokenizer, so a large one raises the threshold.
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
    """Write the columns of each of a job's shards, and give their counts."""
    (job, amount), notes, files = measured, Counter[str](), Counter[int]()
    written: dict[str, FileRecord] = {}
    shards = []
    for number, examples in enumerate(shards_in(job)):
        notes.update(examples.notes)
        files.update(examples.parts.tolist())
        if len(examples):
            alignment = align(examples, settings.alignment == "strict", settings.alignment == "confident")
            features = featurize(
                examples, alignment, tokenize_examples(examples, tokenizer, settings), settings, template
            )
            key = f"{index}.{number}"
            columns = {_LOCAL + name if name in _BY_POSITION else name: one for name, one in features.columns.items()}
            written |= write_parts(stage, key, columns)
            unknown = count_unknown(features, tokenizer)
            account = asdict(replace(features.account, text_tokens=unknown.total, unknown_tokens=unknown.count))
            has_offsets = bool(examples.answer_starts.max(initial=-1) >= 0)
            shards.append(
                {"key": key, "contexts": len(examples.contexts), "account": account, "has_offsets": has_offsets}
            )
    return ShardResult(written, amount, {"shards": shards, "notes": dict(notes), "files": list(files.items())})


def _joined_column(stage: Stage, shards: list[dict[str, Any]], name: str) -> dict[str, FileRecord]:
    """Join a column's parts, after shifting each shard's local indices to global ones and filling in missing ids."""

    def local(column: str, key: str) -> Array:
        return open_npy(part_path(stage, _LOCAL + column, key))

    contexts = questions = 0
    for shard in shards if name in _BY_POSITION else ():
        column = local(name, key := shard["key"])
        if not name.startswith("id_text"):
            column = column + np.int32(contexts if name == "context" else questions)
        elif not (lengths := local("id_text_lengths", key)).all():
            ids = Ragged.from_texts(named(Ragged.from_lengths(local("id_text", key), lengths).texts(), questions))
            column = ids.values if name == "id_text" else ids.lengths.astype(np.int32)
        write_parts(stage, key, {name: column})
        contexts, questions = contexts + shard["contexts"], questions + shard["account"]["questions"]
    return joined_part(stage, [shard["key"] for shard in shards], name)


def _count(mask: Array) -> int:
    return int(np.count_nonzero(mask))
