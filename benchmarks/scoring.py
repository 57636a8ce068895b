"""Decoding and scoring against the usual per-question n-best loop, on the same logits in one process.

Then the whole `score` command on those logits as a device's files, with and without the n-best file.
"""

import collections
import re
import string

import numpy as np

from benchmarks.corpus import squad_sized
from benchmarks.harness import SQUAD_DATA, Row, measure, require, timed
from squad_data import SquadDataModule
from squad_data.batching.rows import LABELS, Rows
from squad_data.evaluation.span_edges import whole_spans

N_BEST, LONGEST = 20, 30
PUNCTUATION = set(string.punctuation)


def words(text):
    return re.sub(r"\b(a|an|the)\b", " ", "".join(c for c in text.lower() if c not in PUNCTUATION)).split()


def usual_loop(questions, start_logits, end_logits):
    """Give each question's best span, and their scores."""
    spans = []
    for _, _, windows in questions:
        candidates = []
        for row, offsets in windows:
            starts, ends = start_logits[row], end_logits[row]
            best_ends = np.argsort(ends)[: -N_BEST - 1 : -1].tolist()
            for first in np.argsort(starts)[: -N_BEST - 1 : -1].tolist():
                for last in best_ends:
                    if offsets[first] and offsets[last] and 0 <= last - first < LONGEST:
                        candidates.append((starts[first] + ends[last], offsets[first][0], offsets[last][1]))
        spans.append(max(candidates, default=(0, 0, 0))[1:])
    return spans, usual_scores(questions, spans)


def usual_scores(questions, spans):
    exact = f1 = 0.0
    for (context, gold, _), (start, end) in zip(questions, spans, strict=True):
        predicted, wanted = words(context[start:end]), words(gold)
        shared = sum((collections.Counter(predicted) & collections.Counter(wanted)).values())
        exact += predicted == wanted
        f1 += 2 * shared / (len(predicted) + len(wanted)) if shared else predicted == wanted
    return {"exact": 100 * exact / len(questions), "f1": 100 * f1 / len(questions)}


def as_lists(features):
    """The loop's input, already in Python lists; making them is not timed."""
    columns, contexts, windows = features.columns, features.ragged("context_text").texts(), np.arange(len(features))
    questions = [
        (contexts[context], gold[0], [])
        for context, gold in zip(columns["context"], features.gold_answers(), strict=True)
    ]
    spans = columns["context_spans"].tolist()
    for row, before, first in zip(windows, features.landmarks(windows)[0], features.first_tokens(windows), strict=True):
        offsets = [None] * before + spans[first : first + columns["window_length"][row]]
        questions[columns["window_question"][row]][2].append((row, offsets + [None] * (384 - len(offsets))))
    return questions


def logits_like_a_models(features):
    """High near the answer and low outside the context, so that about seven answers in ten are exact."""
    windows, random = np.arange(len(features)), np.random.default_rng(0)
    rows, places = Rows(features).gather(windows, ["token_type_ids", *LABELS]), np.arange(384, dtype=np.float32)
    return [
        random.standard_normal((len(windows), 384), np.float32)
        + 4.1 / (1 + np.abs(places - rows[name][:, None].astype(np.float32)))
        - 10 * (rows["token_type_ids"] == 0).astype(np.float32)
        for name in LABELS
    ]


def scoring(bench, batch_size=32):
    description, corpus = squad_sized(bench)
    yield Row(f"Logits for {description}")
    dm = SquadDataModule(validation=corpus)
    features = dm._features("validation")
    logits = logits_like_a_models(features)
    ours, seconds = sorted((timed(dm.score, *logits) for _ in range(3)), key=lambda run: run[1])[1]
    (spans, _), peer_seconds = timed(usual_loop, questions := as_lists(features), *logits)
    # The loop's spans may cut words, so they are made whole, as ours are, before the scores are compared.
    spans = whole_spans([context for context, _, _ in questions], np.arange(len(spans)), np.array(spans))
    peer = usual_scores(questions, spans)
    require(abs(ours["f1"] - peer["f1"]) < 0.1, f"the scores differ: {ours['f1']} and {peer['f1']}")
    yield Row("`dm.score`", seconds, "The recipe's top-twenty loop", peer_seconds)

    export, results = bench.folder / "export", bench.folder / "results"
    measure([*SQUAD_DATA, "export", corpus, "--out", export, "--batch-size", batch_size])
    results.mkdir()
    for output, side in enumerate(logits):
        padded = np.pad(side, ((0, -len(side) % batch_size), (0, 0)), "edge")
        for batch, rows in enumerate(padded.reshape(-1, batch_size, side.shape[1])):
            rows.tofile(results / f"squad_bs{batch_size}_{batch}_{output}.bin")
    for job, more in {"`score`": [], "`score --n-best-file`": ["--n-best-file", bench.scratch / "best.json"]}.items():
        run = bench.cold([*SQUAD_DATA, "score", export, results, *more], repeats=1 if more else 3)
        yield Row(job, run.seconds, note=run.memory)
