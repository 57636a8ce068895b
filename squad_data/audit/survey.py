"""Audit a source from its cached features: misplaced answers, failed checks, and the best score a model can reach."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from bridge.errors import OutputError
from bridge.ragged import Array, offsets_of, owners, ranges
from bridge.tokenizers.definition import TokenizerDefinition
from bridge.workers.shards import Compute

from ..alignment import Alignment, Reason
from ..evaluation.metrics import question_scores
from ..examples import Gold
from ..features.cache import prepare
from ..features.columns import AuditColumns, Features
from ..features.windows import NO_TOKEN, cut_windows, has_room, held_answers
from ..normalization import check_language, language_hint
from ..settings import FeatureSettings
from ..sources import Source
from ..sources.splitting import context_key
from .report import MAX_FINDINGS, CheckResult, Excerpt, Finding, Length, Report, shortened

_USUAL_LENGTHS = (128, 256, 384, 512)


def survey(
    source: Source,
    tokenizer: TokenizerDefinition,
    settings: FeatureSettings,
    *,
    max_answer_length: int,
    language: str | None = None,
    against: Source | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
) -> Report:
    """Audit a source. This prepares its features, unless the cache has them, and leaves them there for training."""
    check_language(language)
    other_shards = against.shown_shards("Reading the other split") if against else ()
    elsewhere = {context_key(text) for shard in other_shards for text in shard.contexts}
    with ExitStack() as stack:
        try:
            features = prepare(source, tokenizer, settings, cache_dir, compute)
        except OutputError:
            if cache_dir:
                raise
            # An audit asks for no cache, so it must also work where the usual one cannot be written, as in CI.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            features = prepare(source, tokenizer, settings, scratch, compute)

        cached = _CachedAnswers(features)
        failing = _failing_questions(cached, max_answer_length)
        if against:
            failing["shared_contexts"] = list(_shared(cached, elsewhere))
        reasons = cached.stored.reasons
        answers = Counter({Reason(value): int(count) for value, count in enumerate(np.bincount(reasons)) if count})
        contexts = features.ragged("context_text")
        return Report(
            source=source.name,
            tokenizer=tokenizer.name,
            settings=features.settings,
            account=features.account,
            answers=answers,
            findings={reason: list(_findings(cached, reason)) for reason in answers if reason != Reason.EXACT},
            checks={name: CheckResult.of(ids) for name, ids in failing.items()},
            reachable=_reachable_scores(cached, max_answer_length, language),
            lengths=list(_lengths(cached, tokenizer.model_max_length)),
            token_counts={
                "Contexts": Counter(features.columns["context_ids_lengths"].tolist()),
                "Questions": Counter(cached.stored.uncut_question_lengths.tolist()),
                "Answers": Counter(features.answer_lengths().tolist()),
            },
            hint=None if language else language_hint(map(contexts.text, range(len(contexts)))),
            has_offsets=cached.stored.has_offsets,
        )


class _CachedAnswers:
    """Every answer of a source, as the cache holds it. Texts are decoded only for the few that need a look."""

    def __init__(self, features: Features) -> None:
        assert features.folder is not None
        self.features, self.stored = features, AuditColumns.open(features.folder)
        self.questions = owners(features.columns["answer_counts"])
        """Each answer's question."""
        self.contexts = features.columns["context"][self.questions]
        """Each answer's context."""
        starts, ends = self.stored.placed_spans.T
        confident = features.settings.alignment == "confident"
        self.alignment = Alignment.of(
            starts, ends, self.stored.reasons, self.questions, features.columns["gold"], confident
        )
        # Neighbouring answers share a context, and it may be a long one.
        self.context = lru_cache(maxsize=16)(features.ragged("context_text").text)

    @cached_property
    def ids(self) -> list[str]:
        return self.features.ragged("id_text").texts()

    def characters(self, answers: Array, tokens: Array) -> Array:
        """Give `(answers, 2)`: where a first and a last token start and end in each answer's context."""
        first, last = tokens.T + self.features.ragged("context_ids").offsets[self.contexts[answers]]
        spans = self.features.columns["context_spans"]
        return np.column_stack([spans[first, 0], spans[last, 1]])

    def slices(self, answers: Array, spans: Array) -> list[str]:
        """Give the text of a span of each answer's context, without the space that a token may have before it."""
        places = np.column_stack([self.contexts[answers], spans]).tolist()
        return [self.context(context)[start:end].strip() for context, start, end in places]


def _lengths(cached: _CachedAnswers, longest: int | None) -> Iterator[Length]:
    """Cut windows at the user's length and the usual ones, with the stride scaled down where rows are shorter."""
    features = cached.features
    settings, columns, special_count = features.settings, features.columns, features.template.special_count
    questions, contexts = columns["question_ids_lengths"], columns["context_ids_lengths"][columns["context"]]
    is_placed = columns["answer_tokens"][:, 0] != NO_TOKEN
    placed, usable = np.count_nonzero(is_placed), cached.alignment.usable & is_placed[cached.questions]
    for length in sorted({settings.max_length, *(usual for usual in _USUAL_LENGTHS if usual <= (longest or usual))}):
        stride = min(settings.stride, settings.stride * length // settings.max_length)
        tried = replace(settings, max_length=length, stride=stride)
        if not has_room(replace(tried, max_question_length=int(questions.max(initial=1))), special_count):
            continue  # A length that is too short for some question stays out of the comparison.
        windows = cut_windows(questions, contexts, tried, special_count)
        held = held_answers(windows, cached.questions[usable], cached.stored.placed_tokens[usable])[:, 0] != NO_TOKEN
        rows, tokens = len(held), int((windows.length + questions[windows.question] + special_count).sum())
        in_no_window = placed - np.count_nonzero(np.bincount(windows.question[held]))
        yield Length(length, stride, rows, 1 - tokens / (rows * length), int(in_no_window))


def _findings(cached: _CachedAnswers, reason: Reason) -> Iterator[Finding]:
    features, stored = cached.features, cached.stored
    for answer in np.flatnonzero(stored.reasons == reason)[:MAX_FINDINGS].tolist():
        question, text = cached.questions[answer], features.ragged("answer_text").text(answer)
        context = cached.context(cached.contexts[answer])
        offset, (start, end) = int(stored.given_starts[answer]), stored.placed_spans[answer].tolist()
        given = Excerpt.of(context, offset, offset + len(text)) if 0 <= offset < len(context) else None
        placed = Excerpt.of(context, start, end) if start >= 0 else None
        asked = features.ragged("question_text").text(question)
        yield Finding(shortened(cached.ids[question]), shortened(asked), shortened(text), offset, start, given, placed)


def _failing_questions(cached: _CachedAnswers, max_answer_length: int) -> dict[str, list[str]]:
    """Give the ids of the questions that fail each check, going by the answer that they are trained on."""
    features, alignment = cached.features, cached.alignment
    tokens = features.columns["answer_tokens"]
    placed = tokens[:, 0] != NO_TOKEN
    held = np.zeros(len(tokens), bool)
    held[features.columns["window_question"][features.holds_answer(np.arange(len(features)))]] = True

    chosen = alignment.chosen[placed]
    covered, widths = cached.characters(chosen, tokens[placed]), (alignment.ends - alignment.starts)[chosen]
    wider = np.flatnonzero(covered[:, 1] - covered[:, 0] > widths)
    trimmed = np.fromiter(map(len, cached.slices(chosen[wider], covered[wider])), np.int64)
    overhanging = np.zeros(len(tokens), bool)
    overhanging[cached.questions[chosen[wider]]] = trimmed > widths[wider]

    def ids(flagged: Array) -> list[str]:
        return [cached.ids[question] for question in np.flatnonzero(flagged).tolist()]

    return {
        "unplaced": ids((features.columns["gold"] == Gold.ANSWERABLE) & ~placed & ~alignment.left_out),
        "repeated_ids": list(_repeated(cached.ids)),
        "questions_cut": ids(cached.stored.uncut_question_lengths > features.settings.max_question_length),
        "in_no_window": ids(placed & ~held),
        "too_long": ids(tokens[:, 1] - tokens[:, 0] >= max_answer_length),
        "off_token_boundaries": ids(overhanging),
    }


def _repeated(ids: list[str]) -> Iterator[str]:
    seen: set[str] = set()
    for key in ids:
        if key in seen:
            yield key
        seen.add(key)


def _shared(cached: _CachedAnswers, elsewhere: set[bytes]) -> Iterator[str]:
    """Yield the first question's id for each context that is in `elsewhere`. A match is removed, to count only once."""
    for context, question in enumerate(np.unique(cached.features.columns["context"], return_index=True)[1]):
        if (key := context_key(cached.context(context))) in elsewhere:
            elsewhere.remove(key)
            yield cached.ids[question]


def _reachable_scores(cached: _CachedAnswers, max_answer_length: int, language: str | None) -> dict[str, float] | None:
    """Give the EM and F1 of a perfect model that answers in whole tokens from one window."""
    features, stored = cached.features, cached.stored
    gold, counts = features.columns["gold"], features.columns["answer_counts"]
    if (gold == Gold.UNLABELLED).all():
        return None
    answers = np.flatnonzero(stored.placed_tokens[:, 0] != NO_TOKEN)
    questions = cached.questions[answers]
    tokens = _within_a_window(features, questions, stored.placed_tokens[answers], max_answer_length)
    spans = cached.characters(answers, tokens)

    # A question scores in full if a model can give each of its gold texts as it stands. Only the rest are scored.
    is_whole = (stored.reasons[answers] == Reason.EXACT) & (spans == stored.placed_spans[answers]).all(axis=1)
    is_perfect = np.bincount(questions[is_whole], minlength=len(gold)) == counts
    others, doubtful = np.flatnonzero(~is_perfect), ~is_perfect[questions]
    # Any question may also be answered with nothing.
    predicted_for = np.concatenate([questions[doubtful], others])
    predictions = cached.slices(answers[doubtful], spans[doubtful]) + [""] * len(others)
    texts = features.ragged("answer_text").take(ranges(offsets_of(counts)[others], counts[others])).texts()
    bounds = offsets_of(counts[others]).tolist()
    golds = [texts[bounds[other] : bounds[other + 1]] for other in others.searchsorted(predicted_for).tolist()]

    best = np.column_stack([is_perfect, is_perfect]).astype(np.float64)
    np.maximum.at(best, predicted_for, np.column_stack(question_scores(golds, predictions, language)))
    exact, f1 = (100 * best[gold != Gold.UNLABELLED].mean(axis=0)).tolist()
    return {"exact": exact, "f1": f1}


def _within_a_window(features: Features, questions: Array, tokens: Array, longest: int) -> Array:
    """Give `(answers, 2)`: the first and last token of the longest part of each answer that one window holds."""
    counts = np.bincount(features.columns["window_question"])
    tried = counts[questions]
    windows, answers = ranges(offsets_of(counts)[questions], tried), owners(tried)
    starts = features.columns["window_start"][windows].astype(np.int64)
    first = np.maximum(tokens[answers, 0], starts)
    last = np.minimum(tokens[answers, 1], starts + features.columns["window_length"][windows] - 1)
    best = np.lexsort((first - last, answers))[offsets_of(tried)[:-1]]
    return np.column_stack([first[best], np.minimum(last[best], first[best] + longest - 1)])
