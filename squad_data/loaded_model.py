"""Texts in, answers out, over any model's forward function. `Answerer` and `SpanModel.answer` both work through this.

Questions go through in small parts, so that memory stays flat. A part's windows are sorted by length, so that a batch
needs next to no padding.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any, TypedDict, overload

import numpy as np

from bridge.arguments import settle_whole
from bridge.errors import DataError, counted, warn
from bridge.ragged import Array, offsets_of
from bridge.stream import Arrays
from bridge.tokenizers.unknown_tokens import UnknownTokens

from .alignment import align
from .batching.rows import FILLER, Rows
from .evaluation import ScoreOptions
from .evaluation.answers import Answer, Predictions
from .evaluation.decoding import LogitBlock, WindowSpans, ranked, window_spans
from .evaluation.model_outputs import usable
from .examples import Examples, Gold, Question
from .features.build import count_unknown, featurize, template_for, tokenize_examples
from .features.columns import Features
from .features.pair_template import PairTemplate
from .features.preprocessing import Preprocessing
from .features.retrieval import best_windows
from .settings import DEFAULT_MAX_WINDOWS_PER_ROW, FeatureSettings

if TYPE_CHECKING:
    from typing_extensions import Unpack

Texts = str | Sequence[str]

_QUESTIONS_PER_SHARD = 1024
# This is about 100 full windows, or a minute of one core's time for a model of RoBERTa's size.
_TOKENS_PER_PART = 25_000
# In one short text, an emoji or two are a high share of the tokens, though the model suits the language.
_FEW_UNKNOWN_TOKENS = 10


@dataclass(frozen=True)
class RunOptions:
    """How a model goes through the windows. `answer` documents the first two fields, and `window_spans` the last."""

    batch_size: int | None = None
    max_windows: int | None = None
    whole_spans: bool = True

    def __post_init__(self) -> None:
        settle_whole(self, "batch_size")
        settle_whole(self, "max_windows")


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A model that is ready to run. It keeps nothing between calls, so threads may share it.

    Attributes:
        forward: Gives the start and the end logits of a batch of rows.
        inputs: The columns that `forward` takes.
        preprocessing: How texts become its rows.
        batch_size: The rows in a batch, unless the caller chooses.
        fixed_batch: Whether the model takes only batches of that size.
        fixed_length: Whether it takes only rows of full length.
        runs_at_once: How many batches run at the same time, each in a thread.
    """

    forward: Callable[[Arrays], Sequence[Array]]
    inputs: Collection[str]
    preprocessing: Preprocessing
    batch_size: int = 8
    fixed_batch: bool = False
    fixed_length: bool = False
    runs_at_once: int = 1
    template: PairTemplate = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "template", template_for(self.preprocessing.tokenizer, self.preprocessing.settings))

    def scoring(self, options: ScoreOptions) -> ScoreOptions:
        """Fill in the model's own threshold and span limit. Labels have no say, so with neither the threshold is 0."""
        own = self.preprocessing
        return options.for_model(0.0 if own.null_threshold is None else own.null_threshold, own.max_answer_length)

    def spans_of_texts(
        self, question: Texts, context: Texts, options: ScoreOptions, running: RunOptions
    ) -> Iterator[tuple[Examples, WindowSpans]]:
        """Pair the texts, and give each part's best spans with its shard. Then warn of text that was not read."""
        pairs, cut, unknown = _paired(question, context), 0, UnknownTokens()
        tokenizer, settings = self.preprocessing.tokenizer, self.preprocessing.settings
        for first in range(0, len(pairs), _QUESTIONS_PER_SHARD):
            examples = _examples(pairs[first : first + _QUESTIONS_PER_SHARD], first)
            tokens = tokenize_examples(examples, tokenizer, settings)
            features = featurize(examples, align(examples), tokens, settings, self.template)
            for questions in parts_of(features, running.max_windows):
                yield examples, self.spans(features, questions, options, running)
            cut += features.account.questions_cut
            unknown += count_unknown(features, tokenizer)
        warn_of_cut_questions(cut, settings)
        if unknown.count > _FEW_UNKNOWN_TOKENS:
            unknown.warn_if_high("the questions and contexts", tokenizer.name)

    def spans(self, features: Features, questions: range, options: ScoreOptions, running: RunOptions) -> WindowSpans:
        """Run the model on these questions' windows, and give each window's best spans."""
        windows = best_windows(features, questions, running.max_windows)
        # Attention costs the square of a row's length, so windows share a row only where it cannot be cut short.
        is_packed = "sequence_ids" in self.inputs
        rows = Rows.of(features, windows, DEFAULT_MAX_WINDOWS_PER_ROW if is_packed and self.fixed_length else None)
        if is_packed and not self.fixed_length:
            rows = replace(rows, windows_per_row=1)
        lengths = np.full(len(rows), rows.length) if self.fixed_length else features.lengths(windows)
        size = self.batch_size if self.fixed_batch else running.batch_size or self.batch_size
        with closing(self._logits(rows, lengths, size)) as blocks:
            return window_spans(rows, blocks, options, running.whole_spans)

    def _logits(self, rows: Rows, lengths: Array, size: int) -> Generator[LogitBlock, None, None]:
        # The longest go first, so that the runtime's memory is allocated once and no thread ends long after another.
        order = np.argsort(-lengths, kind="stable")
        batches = [order[first : first + size] for first in range(0, len(order), size)]

        def run(batch: Array) -> LogitBlock:
            filled = np.pad(batch, (0, size - len(batch)), constant_values=FILLER) if self.fixed_batch else batch
            logits = self.forward(rows.gather(filled, list(self.inputs), int(lengths[batch[0]])))
            start, end = (usable(side[: len(batch)], "the model's logits") for side in logits)
            return batch, start, end

        pool = ThreadPoolExecutor(self.runs_at_once)
        try:
            yield from pool.map(run, batches) if min(self.runs_at_once, len(batches)) > 1 else map(run, batches)
        finally:
            pool.shutdown(cancel_futures=True)


def parts_of(features: Features, max_windows: int | None) -> list[range]:
    """Cut the questions into runs that each take a model some seconds. The cuts depend only on the data."""
    columns, settings = features.columns, features.settings
    tokens = columns["context_ids_lengths"][columns["context"]] + columns["question_ids_lengths"].astype(np.int64)
    if max_windows:
        tokens = np.minimum(tokens, max_windows * settings.max_length)
    firsts = np.flatnonzero(np.diff(offsets_of(tokens)[:-1] // _TOKENS_PER_PART, prepend=-1)).tolist()
    return list(starmap(range, pairwise([*firsts, len(tokens)])))


def warn_of_cut_questions(count: int, settings: FeatureSettings) -> None:
    if count:
        warn(f"questions cut to {settings.max_question_length} tokens: {count:,}")


class _AnswerOptions(TypedDict, total=False):
    null_threshold: float | None
    max_answer_length: int | None
    n_best: int
    separate: bool
    max_windows: int | None
    batch_size: int | None


class AnswersQuestions:
    """The `answer` method of `Answerer` and of `SpanModel`."""

    def _loaded(self) -> LoadedModel:
        raise NotImplementedError

    # A text is also a sequence of texts, so the first form must come first.
    @overload
    def answer(self, question: str, context: str, **options: Unpack[_AnswerOptions]) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, question: Texts, context: Texts, **options: Unpack[_AnswerOptions]) -> list[Answer]: ...
    def answer(
        self,
        question: Texts,
        context: Texts,
        *,
        null_threshold: float | None = None,
        max_answer_length: int | None = None,
        n_best: int = 1,
        separate: bool = False,
        max_windows: int | None = None,
        batch_size: int | None = None,
    ) -> Answer | list[Answer]:
        """Give the `Answer` to a question, from a context of any length. Lists give a list of answers.

        Args:
            question: A question, or a list of them. An answer's id is its place in that list.
            context: A context, or a list of them. One text goes with every entry of the other list.
            null_threshold: Answer "" where the no-answer odds are above this, so `math.inf` always answers. The
                default is the model's own, or else 0.
            max_answer_length: The most tokens in an answer. The default is the model's own, or else 30.
            n_best: How many spans to keep in each answer's `candidates`.
            separate: Whether those are separate places in the context, and not also variants of one.
            max_windows: Read only this many windows of a context, those whose tokens best match the question.
            batch_size: The windows to run at once, unless the model fixes that. The default is 1 in ONNX Runtime on a
                CPU, and else 8.

        Example:
            answer = model.answer("Where is the Louvre?", "The Louvre is a museum in Paris.")
            print(answer.text, answer.start, answer.end, answer.probability)
        """
        model, answers = self._loaded(), list[Answer]()
        options = model.scoring(ScoreOptions(max_answer_length, null_threshold, n_best=n_best, separate=separate))
        for _, spans in model.spans_of_texts(question, context, options, RunOptions(batch_size, max_windows)):
            answers += Predictions(ranked(spans, options), options).answers()
        return answers[0] if isinstance(question, str) and isinstance(context, str) else answers


def _paired(question: Texts, context: Texts) -> list[tuple[str, str]]:
    """Pair two lists of one length, or one text with each of a list."""
    questions, contexts = _texts("question", question), _texts("context", context)
    if isinstance(question, str):
        questions *= len(contexts)
    elif isinstance(context, str):
        contexts *= len(questions)
    if len(questions) != len(contexts):
        raise DataError(
            f"got {counted(len(questions), 'question')} and {counted(len(contexts), 'context')}; "
            "give lists of one length, or one text for all"
        )
    return list(zip(questions, contexts, strict=True))


def _texts(name: str, values: Any) -> list[str]:
    texts = list(values) if np.iterable(values) and not isinstance(values, str | bytes | dict) else [values]
    for text in texts:
        if not isinstance(text, str):
            raise DataError(f"a {name} must be text, not {type(text).__name__}")
    return list(map(str, texts))


def _examples(pairs: Sequence[tuple[str, str]], first: int) -> Examples:
    """Make a shard of pairs, whose ids count on from `first`."""
    contexts: dict[str, int] = {}
    context_index = [contexts.setdefault(context, len(contexts)) for _, context in pairs]
    questions = [Question(str(number), "", "", text, Gold.UNLABELLED) for number, (text, _) in enumerate(pairs, first)]
    return Examples.of(questions, list(contexts), context_index)
