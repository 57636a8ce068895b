"""Write the folder that takes Graphcore's rows to a machine where this package cannot be installed.

Each part (a split, real or generated) has its examples as JSON and each column as little-endian int32, all in gzip.
`standalone.py` reads them, and travels in the folder.
"""

from __future__ import annotations

import gzip
import json
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import DataError, SettingsError, argument
from bridge.storage.atomic import Stage, staged
from bridge.storage.manifest import Manifest
from bridge.tokenizers.definition import TokenizerDefinition
from bridge.tokenizers.unknown_tokens import UnknownTokens

from ..examples import Examples, Gold, unique_ids
from ..features.pair_template import PairTemplate
from ..module import split_of
from ..settings import ReadOptions
from ..sources import Source, open_source
from . import standalone
from .loader import generated_source
from .rows import Questions, answer_span, report_losses, row_length, rows_of

MODULE_FILE = "load_squad_data.py"


def write_folder(
    train: Any,
    validation: Any,
    out: str | os.PathLike[str],
    tokenizer: TokenizerDefinition,
    max_length: int,
    reading: ReadOptions,
    *,
    overwrite: bool = False,
) -> Manifest:
    """Write the folder and give its manifest. `reading.split` names the validation split."""
    template = PairTemplate.of(tokenizer, "context-first")
    length = row_length(max_length, None, template.special_count, "max_length")
    if length > (limit := tokenizer.model_max_length or length):
        raise SettingsError(f"{tokenizer.name} takes at most {limit:,} tokens; use {argument('max_length', limit)}")
    splits: Mapping[Any, str] = {"validation": reading.split} if reading.split else {}
    sources = {
        "train": open_source(train, replace(reading, split=split_of(train, "train", splits))),
        "validation": open_source(validation, replace(reading, split=split_of(validation, "validation", splits))),
        **{f"generated-{split}": generated_source(split) for split in standalone.SPLITS},
    }
    with staged(out, "graphcore", overwrite=overwrite) as stage:
        parts = {part: _write_part(stage, part, one, tokenizer, template, length) for part, one in sources.items()}
        stage.write(MODULE_FILE, [Path(standalone.__file__).read_bytes()])
        names = {"tokenizer": tokenizer.name, "tokenizer_revision": tokenizer.revision}
        return stage.publish({**names, "max_length": length, "parts": parts})


def _write_part(
    stage: Stage, part: str, source: Source, tokenizer: TokenizerDefinition, template: PairTemplate, length: int
) -> dict[str, Any]:
    examples: dict[str, list[Any]] = defaultdict(list)
    files: dict[str, list[bytes]] = defaultdict(list)
    with_rows: list[int] = []
    labelled, unknown = 0, UnknownTokens()
    for shard in source.shown_shards(f"Preparing {part}"):
        questions = _labelled_questions(shard)
        labelled += len(questions.keys)
        if len(questions.keys):
            rows = rows_of(questions, tokenizer, template, length, part.endswith("validation"))
            unknown += rows.unknown
            with_rows += (rows.keys + len(examples["id"])).tolist()
            # gzip reads members that follow each other as one stream, so only one shard is ever held uncompressed.
            for name, column in (columns := rows.inputs | rows.labels).items():
                files[name].append(_compressed(column.astype("<i4").tobytes()))
        _add_examples(examples, shard)

    # The generated parts are in English, whatever the user's tokenizer is made for.
    if not part.startswith("generated"):
        unknown.warn_if_high(source.name, tokenizer.name)
    if not labelled:
        raise DataError(f"{source.name} has no labelled question, and Graphcore's script needs answers")
    if not with_rows:
        raise DataError(f"{part}: no answer fits in a row of {length} tokens; raise {argument('max_length')}")
    count, notes = len(examples["id"]), source.notes
    report_losses(part, count, len(with_rows), unlabelled=count - labelled)
    # Graphcore's postprocessing finds a row's context by its id.
    ids = list(map(str, range(count))) if part.startswith("generated") else unique_ids(examples["id"])
    if part == "validation" and ids != examples["id"]:
        notes["repeated ids numbered"] = len(ids) - len(set(examples["id"]))
    examples.update(id=ids, row_ids=[ids[number] for number in with_rows])

    stage.folder(part)
    stage.write(f"{part}/examples.json.gz", [_compressed(json.dumps(examples).encode())])
    for name, blocks in files.items():
        stage.write(f"{part}/{name}.gz", blocks)
    shapes = {name: [len(with_rows), *column.shape[1:]] for name, column in columns.items()}
    return {"questions": count, "rows": len(with_rows), "notes": notes, "shapes": shapes}


def _labelled_questions(shard: Examples) -> Questions:
    """The questions that have an answer or are known to have none, keyed by their place in the shard."""
    context_of, starts = shard.context_index.tolist(), shard.answer_starts.tolist()
    spans = [
        answer_span(id, shard.contexts[context], shard.answer_texts[first:stop], starts[first:stop])
        for id, context, (first, stop) in zip(shard.ids, context_of, pairwise(shard.answer_offsets), strict=True)
    ]
    places = np.flatnonzero((shard.gold == Gold.UNANSWERABLE) | [span is not None for span in spans])
    texts, spans = [shard.questions[place] for place in places], [spans[place] for place in places]
    return Questions(places, shard.contexts, shard.context_index[places], texts, spans)


def _add_examples(examples: dict[str, list[Any]], shard: Examples) -> None:
    examples["context"] += (shard.context_index + len(examples["contexts"])).tolist()
    examples["contexts"] += shard.contexts
    examples["id"] += shard.ids
    examples["title"] += shard.titles
    examples["question"] += shard.questions
    examples["answer_count"] += shard.answer_counts.tolist()
    examples["answer_text"] += shard.answer_texts
    examples["answer_start"] += shard.answer_starts.tolist()


def _compressed(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=1, mtime=0)
