"""Texts in, answers out, over any model's forward function. `Answerer` and `SpanModel.answer` both work through this.

All of it happens in memory. Windows are sorted by length, so that a batch needs next to no padding.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypedDict, overload

import numpy as np

from bridge.arguments import check_whole
from bridge.errors import DataError, counted, warn
from bridge.progress import Advance
from bridge.ragged import Array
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
from .features.pair_template import PairTemplate
from .features.preprocessing import Preprocessing
from .settings import DEFAULT_MAX_ANSWER_LENGTH, DEFAULT_MAX_WINDOWS_PER_ROW

if TYPE_CHECKING:
    from typing_extensions import Unpack

Texts = str | Sequence[str]

_QUESTIONS_PER_SHARD = 1024
# In one short text, an emoji or two are a high share of the tokens, though the model suits the language.
_FEW_UNKNOWN_TOKENS = 10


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

    def spans_of_texts(
        self, question: Texts, context: Texts, options: ScoreOptions, batch_size: int | None
    ) -> Iterator[tuple[Examples, WindowSpans]]:
        """Pair the texts, and give each shard of the pairs with its windows' best spans."""
        pairs, size = _paired(question, context), _QUESTIONS_PER_SHARD
        shards = (_examples(pairs[first : first + size], first) for first in range(0, len(pairs), size))
        return self.spans(
            shards, "the questions and contexts", options, batch_size, allowed_unknown=_FEW_UNKNOWN_TOKENS
        )

    def spans(
        self,
        shards: Iterable[Examples],
        name: str,
        options: ScoreOptions,
        batch_size: int | None,
        advance: Advance = lambda _done: None,
        allowed_unknown: int = 0,
    ) -> Iterator[tuple[Examples, WindowSpans]]:
        """Give each shard with its windows' best spans, and then warn of text that the model could not read.

        `name` is what a warning calls the text, and `advance` counts questions.
        """
        size = self.batch_size if batch_size is None or self.fixed_batch else check_whole("batch_size", batch_size, 1)
        tokenizer, cut, unknown = self.preprocessing.tokenizer, 0, UnknownTokens()
        for examples in shards:
            rows = self._rows(examples)
            with closing(self._logits(rows, size, advance)) as blocks:
                spans = window_spans(rows, blocks, options.max_answer_length, options.n_best)
            cut += rows.features.account.questions_cut
            unknown += count_unknown(rows.features, tokenizer)
            yield examples, spans
        if cut:
            warn(f"questions cut to {self.preprocessing.settings.max_question_length} tokens: {cut:,}")
        if unknown.count > allowed_unknown:
            unknown.warn_if_high(name, tokenizer.name)

    def _rows(self, examples: Examples) -> Rows:
        # The model never sees the labels, so no time goes into placing them.
        nothing = np.zeros(len(examples), np.int64)
        unlabelled = replace(
            examples, gold=nothing, answer_counts=nothing, answer_texts=[], answer_starts=nothing[:0], textless=()
        )
        tokens = tokenize_examples(unlabelled, self.preprocessing.tokenizer, self.preprocessing.settings)
        features = featurize(unlabelled, align(unlabelled), tokens, self.preprocessing.settings, self.template)
        if "sequence_ids" not in self.inputs:
            return Rows(features)
        # Attention costs the square of a row's length, so windows share a row only where it cannot be cut short.
        if self.fixed_length:
            return Rows.of(features, windows_per_row=DEFAULT_MAX_WINDOWS_PER_ROW)
        return Rows(features, windows_per_row=1)

    def _logits(self, rows: Rows, size: int, advance: Advance) -> Generator[LogitBlock, None, None]:
        numbers = np.arange(len(rows))
        lengths = np.full(len(rows), rows.length) if self.fixed_length else rows.features.lengths(numbers)
        # The longest go first, so that the runtime's memory is allocated once and no thread ends long after another.
        order = np.argsort(-lengths, kind="stable")
        batches = [order[first : first + size] for first in range(0, len(order), size)]

        def run(batch: Array) -> LogitBlock:
            filled = np.pad(batch, (0, size - len(batch)), constant_values=FILLER) if self.fixed_batch else batch
            logits = self.forward(rows.gather(filled, list(self.inputs), int(lengths[batch[0]])))
            start, end = (usable(side[: len(batch)], "the model's logits") for side in logits)
            return batch, start, end

        pool = ThreadPoolExecutor(self.runs_at_once)
        questions, shown = rows.features.account.questions, 0
        try:
            blocks = pool.map(run, batches) if min(self.runs_at_once, len(batches)) > 1 else map(run, batches)
            for done, block in enumerate(blocks, 1):
                yield block
                advance((reached := questions * done // len(batches)) - shown)
                shown = reached
        finally:
            pool.shutdown(cancel_futures=True)


class _AnswerOptions(TypedDict, total=False):
    null_threshold: float | None
    max_answer_length: int
    n_best: int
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
        max_answer_length: int = DEFAULT_MAX_ANSWER_LENGTH,
        n_best: int = 1,
        batch_size: int | None = None,
    ) -> Answer | list[Answer]:
        """Give the `Answer` to a question, from a context of any length. Lists give a list of answers.

        Args:
            question: A question, or a list of them. An answer's id is its place in that list.
            context: A context, or a list of them. One text goes with every entry of the other list.
            null_threshold: Answer "" where the no-answer odds are above this; 0 suits a model trained on SQuAD 2.0.
                The default is the model's own. If it has none, the best span is always the answer.
            max_answer_length: The most tokens in an answer.
            n_best: How many spans to keep in each answer's `candidates`.
            batch_size: The windows to run at once, unless the model fixes that. The default is 1 in ONNX Runtime on a
                CPU, and else 8.

        Example:
            answer = model.answer("Where is the Louvre?", "The Louvre is a museum in Paris.")
            print(answer.text, answer.start, answer.end, answer.probability)
        """
        model, options = self._loaded(), ScoreOptions(max_answer_length, null_threshold, n_best=n_best)
        options = options.with_default_threshold(model.preprocessing.null_threshold)
        answers: list[Answer] = []
        for _, spans in model.spans_of_texts(question, context, options, batch_size):
            answers += Predictions(ranked(spans, options.n_best), options).answers()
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
