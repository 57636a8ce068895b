"""`Answerer`: a model's name in, answers out."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from bridge.arguments import as_path, check_choice, check_whole
from bridge.errors import DataError, SettingsError, argument
from bridge.models.runtimes import onnx_runtime
from bridge.models.signature import read_signature
from bridge.reading.inputs import InputFile
from bridge.storage.checksums import fingerprint_of

from ..evaluation import ScoreOptions
from ..features.preprocessing import Choices, Preprocessing
from ..loaded_model import AnswersQuestions, LoadedModel, RunOptions, Texts
from ..settings import FeatureSettings, LineBreaks, Order
from .model_cache import converted
from .onnx_model import load_model
from .pipeline import ranked_results, spans_per_window


class Answerer(AnswersQuestions):
    """Answers questions with a trained model. It needs only the `onnx` extra, and threads may share it.

    Args:
        model: A Hugging Face name with an optional `@REVISION`, a transformers folder or, with Keras installed, a
            .keras file. These are converted once, and kept in the cache. An ONNX file is used as it is.
        tokenizer: The model's tokenizer, where it does not carry one, as in an ONNX file from another tool.
        quantize: "int8" is faster on a CPU, and changes a few answers.
        provider: ONNX Runtime's execution provider, such as "cuda". The default is the CPU.
        max_length: The tokens in a window. This and the next four default to the model's own.
        stride: The tokens that neighbouring windows share.
        max_question_length: Longer questions are cut, and counted.
        order: Whether the model was trained with the question or the context first.
        line_breaks: "space" gives the model a single line break as a space, and "keep" gives it the text as it is.
        workers: The cores to use. The default is all that the process's affinity and its container allow.
        cache_dir: Where converted models are kept. The default is $SQUAD_DATA_CACHE, ./data_cache or the user's cache.

    Example:
        answerer = Answerer("deepset/roberta-base-squad2")
        answerer.answer("Where is the Louvre?", "The Louvre is a museum in Paris.").text
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        tokenizer: Any = None,
        quantize: Literal["int8"] | None = None,
        provider: str | None = None,
        max_length: int | None = None,
        stride: int | None = None,
        max_question_length: int | None = None,
        order: Order | None = None,
        line_breaks: LineBreaks | None = None,
        workers: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise SettingsError(f"{argument('model')} is a Hugging Face name or a path, not a {type(model).__name__}")
        if quantize is not None:
            check_choice("quantize", quantize, ["int8"])
        self.name, path = os.fspath(model), as_path(model)
        choices = Choices(tokenizer, max_length, stride, max_question_length, order, line_breaks)
        onnx_runtime()
        if path.is_file() and (path.suffix == ".safetensors" or path.name in ("config.json", "pytorch_model.bin")):
            raise DataError(f"{model} is one file of a checkpoint; give its folder, {path.parent}")
        if not (path.suffix == ".onnx" or (path.is_file() and path.suffix != ".keras")):
            self._signature = converted(self.name, quantize, tokenizer, cache_dir, self)
            choices = replace(choices, tokenizer=None)
        elif quantize:
            raise SettingsError(f"{argument('quantize')} needs the checkpoint that {model} was converted from")
        else:
            self._signature = read_signature(path)
        file = InputFile.of(self._signature.path)
        # A cluster's worker loads its own copy with this.
        self.load = partial(load_model, replace(self._signature, path=file.path), self.name, choices, provider)
        self.loaded_model = self.load(workers)
        identity, own = [str(file.path), file.size, file.stamp.modified_ns], self.preprocessing
        self.fingerprint = fingerprint_of([*identity, provider, own.tokenizer.fingerprint, own.stated_settings()])

    def __repr__(self) -> str:
        return f"Answerer({self.name!r})"

    @property
    def preprocessing(self) -> Preprocessing:
        """The tokenizer and window settings in use, and the model's own no-answer threshold if it has one."""
        return self.loaded_model.preprocessing

    def _loaded(self) -> LoadedModel:
        return self.loaded_model

    def __call__(
        self,
        question: Any,
        context: Texts | None = None,
        *,
        top_k: int = 1,
        handle_impossible_answer: bool = False,
        max_answer_len: int = 15,
        align_to_words: bool = True,
        max_seq_len: int | None = None,
        doc_stride: int | None = None,
        max_question_len: int | None = None,
        batch_size: int | None = None,
        topk: int | None = None,
        truncation: Any = None,
        padding: Any = None,
    ) -> Any:
        """Answer as the question-answering pipeline of transformers did, with dicts of score, start, end and answer.

        As there, a list that would have one entry is given as that entry.

        Args:
            question: A question or a list of them. Alone, it is a dict of `question` and `context`, or a list of such.
            context: A context, or a list of them.
            top_k: How many results to give for each question.
            handle_impossible_answer: Whether "no answer" is a result too. Its text is "", and its start and end are 0.
            max_answer_len: The most tokens in an answer.
            align_to_words: Whether an answer grows to whole words.
            max_seq_len: The `max_length` for this call.
            doc_stride: The `stride` for this call. With `max_seq_len`, the default is half of that, up to 128.
            max_question_len: The `max_question_length` for this call.
            batch_size: As for `answer`.
            topk: The pipeline's earlier name for `top_k`.
            truncation: This and `padding` change nothing, since the whole context is always read.

        Example:
            answerer(question="Where is the Louvre?", context="The Louvre is a museum in Paris.")["answer"]
        """
        if context is None:
            question, context = _from_dicts(question)
        model = self.loaded_model
        if max_seq_len is not None and doc_stride is None:
            doc_stride = min(check_whole("max_seq_len", max_seq_len, 1) // 2, FeatureSettings.stride)
        if (max_seq_len, doc_stride, max_question_len) != (None, None, None):
            chosen = Choices(None, max_seq_len, doc_stride, max_question_len)
            limits = {"fixed_length": self._signature.fixed_size(1), "positions": self._signature.positions}
            model = replace(model, preprocessing=chosen.resolve(model.preprocessing, self.name, **limits))
        top_k = check_whole("top_k", top_k if topk is None else topk, 1)
        count = spans_per_window(top_k, align_to_words)
        options = ScoreOptions(check_whole("max_answer_len", max_answer_len, 1), n_best=count)
        backend = model.preprocessing.tokenizer.backend() if align_to_words else None
        parts = model.spans_of_texts(question, context, options, RunOptions(batch_size, whole_spans=False))
        found = [
            _unwrapped(results[:top_k])
            for examples, spans in parts
            for results in ranked_results(examples, spans, backend, handle_impossible_answer)
        ]
        return _unwrapped(found)


def _from_dicts(given: Any) -> tuple[list[str], list[str]]:
    pairs: list[Any] = [given] if isinstance(given, Mapping | str) else list(given)
    if not all(isinstance(pair, Mapping) and {"question", "context"} <= pair.keys() for pair in pairs):
        raise DataError("give question= and context=, or dicts that have both")
    return [pair["question"] for pair in pairs], [pair["context"] for pair in pairs]


def _unwrapped(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else results
