"""Answer every question of a source in shards, here or on a cluster, and write the answers and the report.

The features and each shard's answers wait in a hidden folder, so that memory stays flat and a killed run picks up.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bridge.errors import SettingsError, warn
from bridge.ragged import Array
from bridge.storage.atomic import Stage, atomic_files, staged
from bridge.storage.checksums import fingerprint_of, write_file
from bridge.workers.shards import Compute, ShardResult, run_shards

from .. import __version__
from ..display.tables import TABLE_ENDINGS
from ..evaluation import ScoreOptions
from ..evaluation.answer_files import write_by_id
from ..evaluation.answers import Predictions, warn_of_long_answers
from ..evaluation.decoding import ranked
from ..evaluation.grading import AnswerKey, Grading, Submission
from ..evaluation.report import ScoreReport
from ..evaluation.span_edges import evidence
from ..features.cache import cache_folder, prepare
from ..features.columns import Features
from ..loaded_model import LoadedModel, RunOptions, parts_of, warn_of_cut_questions
from ..sources import Source
from ..sources.documents import DocumentQuestions
from .answer_table import AnswerCells, ShardAnswer, write_answer_table
from .answerer import Answerer
from .document_page import write_document_page

_ENDINGS = (*TABLE_ENDINGS, ".json")

_loading = threading.Lock()
_worker_models: dict[str, LoadedModel] = {}


@dataclass(frozen=True)
class Predicted:
    """What `predict` found."""

    report: ScoreReport
    counts: dict[str, int]
    """The `questions`, those with `no_answer`, their `windows`, and the `skipped_windows` among those."""
    null_threshold: float | None
    """The threshold that was used. With None, the best span was always the answer."""


def check_answers_path(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise SettingsError(f"the answers file {path} must end in one of {', '.join(_ENDINGS)}")


def predict(
    source: Source,
    key: AnswerKey,
    answerer: Answerer,
    options: ScoreOptions,
    running: RunOptions,
    compute: Compute,
    *,
    out: Path | None,
    report: Path | None,
    cache_dir: Path | None,
) -> Predicted:
    """Write `out` and `report`, whole or not at all. Unfinished work is kept beside them, or else in the cache."""
    model = answerer.loaded_model
    options, preprocessing = model.scoring(options), model.preprocessing
    run = fingerprint_of([__version__, source.fingerprint, answerer.fingerprint, repr(options), asdict(running)])
    first = out or report
    scratch = first.with_name(f"{first.name}.shards") if first else cache_folder(cache_dir) / "answers" / run[:32]
    with staged(scratch, "answers", fingerprint=run) as stage, atomic_files(filter(None, (out, report))):
        features = prepare(source, preprocessing.tokenizer, preprocessing.settings, stage.work, compute)
        warn_of_cut_questions(features.account.questions_cut, preprocessing.settings)
        warn_of_long_answers(features, options)
        if (empty := np.flatnonzero(features.columns["context_ids_lengths"][features.columns["context"]] == 0)).size:
            example = features.ragged("id_text").text(empty[0])
            warn(f"questions whose context has no text, such as {example}, which get no answer: {empty.size:,}")
        load = partial(_worker_model, answerer.fingerprint, answerer.load) if compute.scheduler else lambda: model
        work, parts = partial(_answer_shard, load, features, options, running), parts_of(features, running.max_windows)
        # On this machine the model itself spreads a shard's windows over the cores.
        where = Compute(1, compute.scheduler)
        shards = run_shards(work, parts, stage, where, label="Answering", unit="questions", total=len(key.gold))

        def answers() -> Iterator[ShardAnswer]:
            for index in range(len(shards)):
                rows = json.loads((stage.root / _file(index)).read_bytes())
                yield from (ShardAnswer(AnswerCells(*cells), *places) for cells, *places in rows)

        threshold = None if options.null_threshold == np.inf else options.null_threshold
        grading = Grading(key, _submission(answers(), threshold), options)
        texts, scored = grading.submission.final_texts, ScoreReport(grading, model=answerer.name)
        if out and out.suffix.lower() in TABLE_ENDINGS:
            write_answer_table(out, source, AnswerCells._fields, (answer.cells for answer in answers()))
        elif out:
            write_by_id(out, key.ids(), texts)
        if report and report.suffix.lower() == ".html" and isinstance(source, DocumentQuestions):
            write_document_page(report, source, key.ids(), answers(), answerer.name)
        elif report:
            scored.save(report)
    counts = {"questions": len(texts), "no_answer": texts.count(""), "windows": features.account.rows}
    return Predicted(scored, counts | {"skipped_windows": sum(shard.info["skipped"] for shard in shards)}, threshold)


def _worker_model(fingerprint: str, load: Callable[..., LoadedModel]) -> LoadedModel:
    """A cluster's worker keeps the last model for all its threads, each of which has one core."""
    with _loading:
        if fingerprint not in _worker_models:
            _worker_models.clear()
            _worker_models[fingerprint] = load(workers=1)
        return _worker_models[fingerprint]


def _answer_shard(
    load: Callable[[], LoadedModel],
    features: Features,
    options: ScoreOptions,
    running: RunOptions,
    stage: Stage,
    index: int,
    questions: range,
) -> ShardResult:
    """Write a `ShardAnswer` for each question."""
    found = Predictions(ranked(load().spans(features, questions, options, running), options), options)
    contexts = features.columns["context"][questions.start : questions.stop].tolist()
    texts = {context: features.ragged("context_text").text(context) for context in set(contexts)}
    rows = []
    for answer, context in zip(found.answers(), contexts, strict=True):
        given = answer.text, answer.start, answer.end, answer.probability
        if not answer.candidates:
            rows.append(ShardAnswer(AnswerCells(*given, "", None, None, ""), -1, -1))
            continue
        (best,) = answer.candidates
        around, at = evidence(texts[context], best.start, best.end)
        rows.append(ShardAnswer(AnswerCells(*given, around, best.score, answer.null_odds, best.text), best.start, at))
    file = write_file(stage.root / _file(index), [json.dumps(rows).encode()])
    return ShardResult({_file(index): file}, len(questions), {"skipped": int(found.decoded.skipped_windows.sum())})


def _file(index: int) -> str:
    return f"work/{index}.answers.json"


def _submission(answers: Iterable[ShardAnswer], threshold: float | None) -> Submission:
    """Keep what scores and reports need, which is not the evidence."""
    rows = [(one.best_span, at, one.probability, one.prediction_score, one.null_odds) for one, at, _ in answers]
    texts, starts, probabilities, scores, odds = zip(*rows, strict=True)
    null_odds = None if threshold is None else _filled(odds, float(np.finfo(np.float32).max))
    return Submission(
        texts, null_odds, threshold or 0.0, None, None, np.array(starts), probabilities, _filled(scores, -np.inf)
    )


def _filled(numbers: Sequence[float | None], blank: float) -> Array:
    return np.asarray(np.nan_to_num(np.array(numbers, float), nan=blank))
