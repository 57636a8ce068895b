"""`SquadDataModule`: question-answering data in, batches out, logits scored."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from bridge.arguments import check_choice, check_whole
from bridge.errors import SettingsError, argument, counted, warn
from bridge.ragged import Array
from bridge.stream import BatchStream
from bridge.workers.shards import Compute

from .batching import tf_data
from .batching.epochs import PAD_ADVICE, Epochs
from .batching.model_keys import Key, has_fixed_length, model_keys
from .batching.row_sequence import RowSequence
from .batching.row_text import RowText, row_text
from .batching.rows import LABELS, Rows
from .evaluation import Rules, ScoreOptions
from .evaluation.answers import Answer, Predictions, warn_of_long_answers, warn_of_repeated_ids
from .evaluation.model_outputs import array_blocks
from .evaluation.report import ScoreReport
from .features.account import Account, negative_rate_advice, shown_irregularities
from .features.cache import prepare
from .features.columns import Features
from .features.preprocessing import Choices, Preprocessing
from .settings import (
    DEFAULT_MAX_ANSWER_LENGTH,
    DEFAULT_MAX_WINDOWS_PER_ROW,
    AlignmentMode,
    BatchSettings,
    BlankAnswer,
    FeatureSettings,
    LineBreaks,
    OnError,
    Order,
    ReadOptions,
    Remainder,
    SplitBy,
    SplitSettings,
)
from .sources import Source, has_splits, open_source
from .sources.splitting import Split, count_shared

if TYPE_CHECKING:
    from bridge.exports.layouts import Layout
    from bridge.models.input_names import Inputs
    from bridge.storage.manifest import Manifest

    from .audit.report import Report

Role = Literal["train", "validation"]
ROLES: tuple[Role, ...] = get_args(Role)


class SquadDataModule:
    """Gives a training job its batches, and scores the model's outputs.

    Features are built, or found in the cache, when first needed. Whatever is repaired, cut or left out is reported as
    a `bridge.DataWarning`, and `account` has the counts.

    Args:
        train: A file, a folder, a pattern or a list of them; `hf:NAME` or `tfds:NAME`; or data in memory, such as a
            list of dicts, a DataFrame, a Hugging Face or tf.data set, or a `Synthetic`.
        validation: The data to predict and score, in the same forms. It need not have answers.
        validation_share: Hold out this share of `train` as the validation data, as `squad-data split` does.
        split_by: "context" keeps each context on one side of that split, and "title" each title too.
        tokenizer: A hub name, a folder, a BERT vocab.txt or a fast transformers tokenizer. The default is BERT's.
        max_length: The tokens in a row. The default is 384, or the tokenizer's limit if that is lower.
        stride: The tokens that neighbouring windows share. The default is 128, or less in a short row.
        max_question_length: Longer questions are cut, and counted. The default is 64, or less in a short row.
        order: "question-first", the default, or "context-first", as the model was trained.
        line_breaks: "keep", the default, gives the tokenizer's own ids. "space" reads a single line break as a space.
        alignment: For answers that are not at their offset: "repair", "confident" to train on no guess, or "strict".
        batch_size: The rows in a step, on this host.
        seed: Decides the shuffling, the `sample` and the `validation_share`.
        keys: The inputs' names: "huggingface", "keras-hub", a Keras model, a list, or a dict of name to column.
        remainder: Training rows that fill no batch sit that epoch out ("drop"), or get filler rows labelled -1 ("pad"),
            which the loss must ignore. `SpanLoss` does, and transformers' own loss does not.
        negative_rate: The share of windows without an answer to train on, drawn anew each epoch (once, if packed).
        buckets: Lengths, such as `(128, 256)`. Each training batch is then only as long as its bucket.
        pack: Put several windows in each row, for a model that can keep them apart.
        max_windows_per_row: The most windows in a packed row.
        num_shards: The hosts that share the training. Each gets as many steps, and no row goes to two.
        shard_id: This host's number, from 0.
        splits: The split that each role reads, as in `{"validation": "test"}`. The default is the role's name.
        columns: The source's name for a field, as in `{"context": "review"}`.
        on_error: "raise" stops at a malformed record, and "skip" counts it.
        sheet: The sheet of a workbook.
        encoding: The encoding of every text file. The default is UTF-8.
        no_answer_text: An answer with this text means that the question has none.
        blank_answer: Whether an empty answer means "unanswerable" or "unlabelled".
        limit: Read only this many questions of each source.
        sample: Keep this share of each source's questions.
        cache_dir: The feature cache. The default is $SQUAD_DATA_CACHE, ./data_cache or the user's cache folder.
        workers: The shards to prepare at once. The default is the number of cores, up to 16.
        scheduler: The address of a Dask cluster to prepare on.
        trust_remote_code: Let the tokenizer run code that came with it.

    Example:
        dm = SquadDataModule("questions.xlsx", validation_share=0.1, batch_size=16)
        model.fit(dm.train_dataset(), epochs=2, shuffle=False)
        dm.score(model.predict(dm.predict_dataset()))["f1"]
    """

    def __init__(
        self,
        train: Any = None,
        validation: Any = None,
        *,
        validation_share: float | None = None,
        split_by: SplitBy = SplitSettings.by,
        tokenizer: Any = None,
        max_length: int | None = None,
        stride: int | None = None,
        max_question_length: int | None = None,
        order: Order | None = None,
        line_breaks: LineBreaks | None = None,
        alignment: AlignmentMode = FeatureSettings.alignment,
        batch_size: int = BatchSettings.batch_size,
        seed: int = BatchSettings.seed,
        keys: Any = "huggingface",
        remainder: Remainder = BatchSettings.remainder,
        negative_rate: float = BatchSettings.negative_rate,
        buckets: Sequence[int] = (),
        pack: bool = False,
        max_windows_per_row: int = DEFAULT_MAX_WINDOWS_PER_ROW,
        num_shards: int = 1,
        shard_id: int = 0,
        splits: Mapping[Role, str] | None = None,
        columns: Mapping[str, str] | None = None,
        on_error: OnError = ReadOptions.on_error,
        sheet: str | None = None,
        encoding: str | None = None,
        no_answer_text: str | None = None,
        blank_answer: BlankAnswer | None = None,
        limit: int | None = None,
        sample: float | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if validation_share is None and split_by != SplitSettings.by:
            raise SettingsError("split_by= goes with validation_share=")
        self._choices = Choices(
            tokenizer, max_length, stride, max_question_length, order, line_breaks, alignment, trust_remote_code
        )
        buckets = buckets if isinstance(buckets, Iterable) else [buckets]
        buckets = [check_whole("each bucket", bucket, 1, self.settings.max_length) for bucket in buckets]
        windows_per_row = max_windows_per_row if pack else None
        self._keys = keys
        self._batching = BatchSettings(
            batch_size, seed, remainder, negative_rate, tuple(buckets), windows_per_row, num_shards, shard_id
        )
        reading = ReadOptions(
            None, columns or {}, on_error, sheet, encoding, no_answer_text, blank_answer, limit, sample, seed
        )
        held_out = None if validation_share is None else SplitSettings(validation_share, by=split_by, seed=seed)
        self._sources = _open_sources(train, validation, reading, splits or {}, held_out)
        self._first_role: Role = "train" if "train" in self._sources else "validation"
        self._tokenizer = self._choices.loaded_tokenizer
        self._max_windows_per_row = max_windows_per_row or DEFAULT_MAX_WINDOWS_PER_ROW
        self._cache_dir, self._compute = cache_dir, Compute(workers, scheduler)
        self._prepared: dict[Role, Features] = {}

    def __repr__(self) -> str:
        counts = {role: f" ({counted(one.account.questions, 'question')})" for role, one in self._prepared.items()}
        roles = ", ".join(f"{role} {one.name!r}{counts.get(role, '')}" for role, one in self._sources.items())
        shape = f"{'packed ' if self._batching.windows_per_row else ''}batches of {self.batch_size}"
        return f"<SquadDataModule: {roles}; {shape} x {self.settings.max_length}; {self._tokenizer.name}>"

    @property
    def settings(self) -> FeatureSettings:
        """The window settings, with those that were left out filled in."""
        return self.preprocessing.settings

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """The tokenizer and window settings of this module's rows, which a `SpanModel` keeps when it trains on them."""
        return replace(self._choices.resolve(), knows_order=True)

    @property
    def batch_size(self) -> int:
        """The rows in a step, on this host."""
        return self._batching.batch_size

    @property
    def steps_per_epoch(self) -> int:
        """The training batches in an epoch, which is the same on every shard."""
        return self._epochs.steps

    def account(self, role: Role = "train") -> Account:
        """Prepare the "train" or the "validation" data, and count what became of every question.

        Example:
            dm.account("validation").rows
        """
        return self._features(role).account

    def audit(
        self,
        role: Role | None = None,
        *,
        max_answer_length: int = DEFAULT_MAX_ANSWER_LENGTH,
        language: str | None = None,
    ) -> Report:
        """Report on the data as `squad-data audit` does, with the contexts that the other role has too.

        Args:
            role: "train" or "validation". The default is the training data, if there is any.
            max_answer_length: The longest answer that the model will be allowed, in tokens.
            language: Score as MLQA does for this language, such as "zh".

        Example:
            dm.audit().write_html("audit.html")  # a notebook shows dm.audit() as it is
        """
        from .audit.survey import survey

        source = self._source(role or self._first_role)
        return survey(
            source,
            self._tokenizer,
            self.settings,
            max_answer_length=max_answer_length,
            language=language,
            against=next((other for other in self._sources.values() if other is not source), None),
            cache_dir=self._cache_dir,
            compute=self._compute,
        )

    def inspect(self, row: int = 0, role: Role | None = None) -> RowText:
        """Show a row as text with its label marked, as `squad-data inspect` does.

        Args:
            row: Counted from 0, before any shuffling.
            role: "train" or "validation". The default is the training data, if there is any.

        Example:
            print(dm.inspect(7))
        """
        features = self._features(role := role or self._first_role)
        packed_training = role == "train" and self._batching.windows_per_row
        rows = self._rows if role == "validation" else self._epochs.rows if packed_training else Rows(features)
        row = check_whole("row", row, 0, len(rows) - 1)
        return RowText(row, len(rows), row_text(rows, row))

    def export(
        self,
        out: str | os.PathLike[str],
        *,
        model: str | os.PathLike[str] | None = None,
        batch_size: int | None = None,
        layout: Layout | str | os.PathLike[str] | None = None,
        inputs: Inputs | None = None,
        dtype: str | None = None,
        buckets: int | Sequence[int] | None = None,
        format: Literal["bin", "npy"] = "bin",
        overwrite: bool = False,
    ) -> Manifest:
        """Write the validation rows as a device's input files, as `squad-data export` does, and give the manifest.

        Args:
            out: The folder to write, which `squad-data score` takes with the device's results.
            model: An ONNX file. It decides the inputs, and the settings that this module was not given.
            batch_size: The rows in a file. The default is the module's or, with a model, its fixed size or else 32.
            layout: The name or the file of another folder layout.
            inputs: The columns to write, or a dict of the model's input names to columns.
            dtype: The inputs' type, if the model does not decide it.
            buckets: A number of row lengths to choose, or the lengths themselves.
            format: "bin" or "npy".
            overwrite: Replace an earlier export.

        Example:
            dm.export("inputs", model="model.onnx")
        """
        from .device.export import QuestionExportOptions, export_questions

        # The training batch size must not overrule a model's, and the usual 32 must not overrule a layout's.
        if batch_size is None and model is None and self.batch_size != BatchSettings.batch_size:
            batch_size = self.batch_size
        options = QuestionExportOptions(
            layout=layout,
            model=model,
            inputs=inputs,
            batch_size=batch_size,
            format=format,
            overwrite=overwrite,
            dtype=dtype,
            buckets=buckets,
            pack=bool(self._batching.windows_per_row),
            max_windows_per_row=self._max_windows_per_row,
        )
        source = self._source("validation")
        rows, manifest = export_questions(source, out, self._choices, options, self._cache_dir, self._compute)
        if "validation" not in self._prepared:
            self._warn_of_data("validation", rows.features)
        return manifest

    def train_dataset(self, *, epochs: int | None = None, start_step: int = 0, keys: Any = None) -> Any:
        """Give a tf.data set of `(inputs, labels)`. Each whole pass over it is the next epoch, in a new order.

        Args:
            epochs: Run through this many epochs in one pass instead, the same each time.
            start_step: Resume here, with the batches of an unbroken run. Inside an epoch it needs `epochs`.
            keys: Other names for the inputs than the module's.

        Example:
            model.fit(dm.train_dataset(), epochs=2, shuffle=False)
        """
        start_step = check_whole("start_step", start_step, 0)
        epochs = None if epochs is None else check_whole("epochs", epochs, 1)
        dataset = tf_data.train_dataset(self._epochs, self._keys_for(self._epochs.rows, keys), epochs, start_step)
        return self._with_preprocessing(dataset, self._span_limit)

    def validation_dataset(self, *, keys: Any = None) -> Any:
        """Give a tf.data set of `(inputs, labels, weights)`, in which filler and unplaced rows count for nothing.

        Args:
            keys: Other names for the inputs than the module's.

        Example:
            model.evaluate(dm.validation_dataset())
        """
        rows = self._rows
        return self._with_preprocessing(tf_data.validation_dataset(rows, self._keys_for(rows, keys), self.batch_size))

    def predict_dataset(self, *, keys: Any = None, buckets: bool = False) -> Any:
        """Give a tf.data set of the validation inputs, in file order. The last batch repeats its last row.

        Args:
            keys: Other names for the inputs than the module's.
            buckets: Order and shorten the batches by the module's `buckets`, unless `keys` is a model of fixed length.
                `score` tells this order by the outputs' lengths, so do not pad them.

        Example:
            dm.score([model.predict_on_batch(batch) for batch in dm.predict_dataset(buckets=True)])
        """
        if not isinstance(buckets, bool):
            raise SettingsError("give the lengths to the module, as in buckets=(128, 256), and pass buckets=True here")
        rows, chosen = self._rows, self._keys if keys is None else keys
        lengths = self._batching.buckets if buckets and not has_fixed_length(chosen) else ()
        return self._with_preprocessing(
            tf_data.predict_dataset(rows, model_keys(chosen, rows), self.batch_size, lengths)
        )

    def train_stream(self, epoch: int = 0) -> BatchStream:
        """Give an epoch's inputs and labels as numpy batches of full length. Epochs count from 0.

        Example:
            dataset = bridge.to_mindspore(dm.train_stream)  # a new order each epoch
        """
        order = self._epochs.order(check_whole("epoch", epoch, 0))
        return self._stream(self._epochs.rows, LABELS, order.rows.ravel())

    def predict_stream(self) -> BatchStream:
        """Give the validation inputs as numpy batches of full length, in file order.

        Example:
            dm.score([session.run(None, batch.arrays) for batch in dm.predict_stream()])
        """
        return self._stream(self._rows, (), None)

    def train_rows(self, epoch: int = 0) -> RowSequence:
        """Give an epoch's rows, in its order, as dicts of int64 inputs and labels, for PyTorch, Trainer or Grain.

        The loader makes the batches, so `batch_size`, `remainder` and `buckets` do not apply: every row has the full
        length, and none is filler. A packed module is refused.

        Args:
            epoch: Counted from 0. It decides the order, and which windows `negative_rate` draws.

        Example:
            loader = torch.utils.data.DataLoader(dm.train_rows(epoch), batch_size=16, num_workers=2)
        """
        self._refuse_packed("train_rows")
        epoch = check_whole("epoch", epoch, 0)
        epochs = Epochs(self._features("train"), replace(self._batching, batch_size=1, remainder="drop", buckets=()))
        if epochs.left_over:
            warn(
                f"each epoch leaves out {epochs.left_over:,} of {counted(epochs.row_count, 'training row')}, drawn "
                "anew each time, so that every shard has as many"
            )
        return self._sequence(epochs.rows, LABELS, epochs.order(epoch).rows.ravel())

    def predict_rows(self) -> RowSequence:
        """Give the validation inputs as `train_rows` does, in file order. `score` takes the model's logits for them.

        Example:
            dm.score(trainer.predict(dm.predict_rows()).predictions)["f1"]
        """
        self._refuse_packed("predict_rows")
        return self._sequence(self._rows, (), np.arange(len(self._rows)))

    def score(
        self,
        start_logits: Any,
        end_logits: Any = None,
        *,
        max_answer_length: int | None = None,
        null_threshold: float | None = None,
        language: str | None = None,
        rules: Rules = "2.0",
    ) -> dict[str, float]:
        """Give the official scores of the model's outputs for the validation data, with or without the filler rows.

        Args:
            start_logits: A `(rows, length)` array. Alone, it is the whole output: a pair, a dict of `start_positions`
                and `end_positions` (or `start_logits` and `end_logits`), or a `(rows, length, 2)` array. A list of the
                batches' outputs may stand for any of these.
            end_logits: The end logits, if they come apart.
            max_answer_length: The longest answer, in tokens. The default is 30.
            null_threshold: Odds above it mean "no answer". The default is 0, but as in SQuAD 1.1, labelled data with no
                unanswerable question always gets a span, with a warning where that changes an answer.
            language: Normalize answers as MLQA does for this language, such as "zh".
            rules: The official script to agree with, "2.0" or "1.1".

        Example:
            dm.score(model.predict(dm.predict_dataset()))["f1"]
        """
        options = ScoreOptions(max_answer_length, null_threshold, language, rules, probabilities=False)
        return self._predictions(start_logits, end_logits, options).scores()

    def answers(
        self,
        start_logits: Any,
        end_logits: Any = None,
        *,
        max_answer_length: int | None = None,
        null_threshold: float | None = None,
        n_best: int = 1,
        separate: bool = False,
    ) -> list[Answer]:
        """Give an `Answer` for each validation question, in file order.

        Args:
            n_best: The spans in each answer's `candidates`.
            separate: Whether those are separate places in the context. The other arguments are those of `score`.

        Example:
            {answer.id: answer.text for answer in dm.answers(model.predict(dm.predict_dataset()))}
        """
        options = ScoreOptions(max_answer_length, null_threshold, n_best=n_best, separate=separate)
        predictions = self._predictions(start_logits, end_logits, options)
        warn_of_repeated_ids(predictions.ids())
        return predictions.answers()

    def report(
        self,
        start_logits: Any,
        end_logits: Any = None,
        *,
        max_answer_length: int | None = None,
        null_threshold: float | None = None,
        language: str | None = None,
        rules: Rules = "2.0",
    ) -> ScoreReport:
        """Give each question's gold, answer and scores, as `squad-data score --report` does. See `score` for arguments.

        Example:
            report = dm.report(model.predict(dm.predict_dataset()))  # a notebook shows it as a page
            pandas.DataFrame(report.rows).sort_values("f1")
        """
        options = ScoreOptions(max_answer_length, null_threshold, language, rules)
        return ScoreReport(self._predictions(start_logits, end_logits, options).graded())

    def _source(self, role: Role) -> Source:
        check_choice("the role", role, ROLES)
        if role not in self._sources:
            share = " or validation_share=" if role == "validation" else ""
            raise SettingsError(f"this module has no {role} data; pass {role}={share}")
        return self._sources[role]

    def _features(self, role: Role) -> Features:
        """Prepare a role's data when it is first needed, and warn of what was found only then."""
        source = self._source(role)
        if role not in self._prepared:
            features = prepare(source, self._tokenizer, self.settings, self._cache_dir, self._compute)
            self._prepared[role] = features
            self._warn_of_data(role, features)
            if len(self._prepared) == len(ROLES):
                _warn_of_shared_contexts(self._prepared["train"], self._prepared["validation"])
        return self._prepared[role]

    def _warn_of_data(self, role: Role, features: Features) -> None:
        """Count whatever was repaired, cut or left out, and point at settings that do not suit the data."""
        name, counts = self._sources[role].name, shown_irregularities(features.account, role)
        if role == "train" and features.account.unlabelled:
            counts["questions without labels, not trained on"] = features.account.unlabelled
        if counts:
            warn(f"{name}: " + "; ".join(f"{phrase}: {count:,}" for phrase, count in counts.items()))
        advice = negative_rate_advice(features.account, argument("negative_rate", 0.2))
        if advice and role == "train" and self._batching.negative_rate == 1:
            warn(f"{name}: {advice}")
        if self._batching.buckets and len(features):
            shortest = int(features.lengths(np.arange(len(features))).min())
            if empty := [bucket for bucket in self._batching.buckets if bucket < shortest]:
                warn(
                    f"{name}: the shortest row has {shortest:,} tokens, so none fits {argument('buckets', empty)}; "
                    "a module's buckets are lengths, such as (128, 256), and not a count"
                )

    @cached_property
    def _rows(self) -> Rows:
        return Rows.of(self._features("validation"), windows_per_row=self._batching.windows_per_row)

    @cached_property
    def _epochs(self) -> Epochs:
        epochs = Epochs(self._features("train"), self._batching)
        if epochs.left_over:
            warn(
                f"each epoch leaves out {epochs.left_over:,} of {counted(epochs.row_count, 'training row')}, too few "
                f"for a batch and drawn anew each time; {PAD_ADVICE}"
            )
        return epochs

    @cached_property
    def _span_limit(self) -> int | None:
        """The tokens in the longest answer that is trained on, if the usual limit would rule that out."""
        longest = int(np.diff(self._features("train").columns["window_answer"]).max()) + 1
        return longest if longest > DEFAULT_MAX_ANSWER_LENGTH else None

    def _with_preprocessing(self, dataset: Any, span_limit: int | None = None) -> Any:
        """A `SpanModel` reads this attribute, to learn or check how the rows were made."""
        dataset.preprocessing = replace(self.preprocessing, max_answer_length=span_limit)
        return dataset

    def _keys_for(self, rows: Rows, keys: Any) -> tuple[Key, ...]:
        return model_keys(self._keys if keys is None else keys, rows)

    def _stream(self, rows: Rows, labels: Sequence[str], order: Any) -> BatchStream:
        keys = self._keys_for(rows, None)
        stream = rows.stream([*(key.column for key in keys), *labels], self.batch_size, order)
        return stream.rename({key.column: key.name for key in keys})

    def _sequence(self, rows: Rows, labels: Sequence[str], numbers: Array) -> RowSequence:
        inputs = {key.name: key.column for key in self._keys_for(rows, None)}
        return RowSequence(rows, numbers, inputs | {label: label for label in labels})

    def _refuse_packed(self, method: str) -> None:
        # Trainer drops the inputs that a model does not name, so a row's windows would silently attend to each other.
        if self._batching.windows_per_row:
            raise SettingsError(
                f"{method}() is for models that take one window a row, as transformers' do; make the module without "
                "pack=True, or take packed numpy batches from train_stream() and predict_stream()"
            )

    def _predictions(self, start: Any, end: Any, options: ScoreOptions) -> Predictions:
        blocks = array_blocks(self._rows, self.batch_size, start, end, self._batching.buckets)
        predictions = Predictions.of(self._rows, blocks, options)
        warn_of_long_answers(self._rows.features, options)
        if (convention := predictions.convention()) and (predictions.decoded.null_odds > 0).any():
            warn(convention)
        return predictions


def split_of(source: Any, role: Role, splits: Mapping[Role, str]) -> str | None:
    """A source that has splits is read at the one named like its role, unless `splits` names another."""
    return splits.get(role, role if has_splits(source) else None)


def _open_sources(
    train: Any, validation: Any, reading: ReadOptions, splits: Mapping[Role, str], held_out: SplitSettings | None
) -> dict[Role, Source]:
    """Open the sources that were given. With `held_out`, both roles are sides of the training source."""
    if held_out and (train is None or validation is not None):
        raise SettingsError("validation_share= holds out a part of train=, so give train= and no validation=")
    if train is None and validation is None:
        raise SettingsError("give train=, validation= or both")
    for role in splits:
        check_choice("a key of splits", role, ROLES)
    sources = {
        role: open_source(source, replace(reading, split=split_of(source, role, splits)))
        for role, source in zip(ROLES, (train, validation), strict=True)
        if source is not None
    }
    if held_out is None:
        return sources
    split = Split(sources["train"], held_out)
    return {role: split.side(role) for role in ROLES}


def _warn_of_shared_contexts(train: Features, validation: Features) -> None:
    shared, total = count_shared(validation.ragged("context_text").texts(), train.ragged("context_text").texts())
    if shared:
        warn(
            f"the training data also has {shared:,} of the {counted(total, 'validation context')}, so the scores "
            f"will be too high; {argument('validation_share')} splits one source with none on both sides"
        )
