"""Run a recipe: load, apply the handlers in order, and pack."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from ..errors import DataError, SettingsError, argument, counted, require, warn
from ..models.tokenizer_files import TokenizerDefinition
from ..packing.samples import TOKEN_COLUMNS, OutcomeCount, count_notes, outcome_lines, total_outcomes
from ..packing.settings import PackSettings
from ..packing.tables import count_padded, rows_of
from ..packing.writer import Target, write_packed, write_records
from ..reading.records import lookup
from ..storage.atomic import check_target
from ..storage.manifest import Manifest
from .columns import find_columns, holder_of
from .config import PACKING
from .encoding import Encoder
from .loading import as_questions, load, loads_questions, quiet_and_uncached
from .recipe import Options, Recipe, Step
from .steps import ADGEN, METHODS, call_method, chosen_rows, rename_adgen
from .templates import HANDLERS, SQUAD
from .tokenizer_blocks import tokenizer_for
from .user_handlers import check_not_shadowed, find_handler, run_handler
from .verdicts import VERDICT_FIELDS

Apply = Callable[[Any], Any]

_BUILT_IN = {ADGEN: rename_adgen, **dict.fromkeys(METHODS, call_method)}


def run_recipe(recipe: Recipe, options: Options, target: Target) -> Manifest:
    """Run a recipe and return the manifest. Whatever can be checked without the data is checked before loading."""
    check_target(target.folder, "pack", overwrite=target.overwrite)
    for step in recipe.steps:
        if step.template or step.is_one_of(_BUILT_IN):
            check_not_shadowed(step, options.register_path)
    tokenizers = {step.place: tokenizer_for(step, recipe.model_dir, options) for step in recipe.steps if step.template}
    tokenizer = list(tokenizers.values())[-1] if tokenizers else _named_tokenizer(options)
    settings = _settings(recipe, options, tokenizer)
    # A template that comes last runs in the shards, and so on the workers.
    last = recipe.steps[-1] if recipe.steps and recipe.steps[-1].template else None
    early = [(step, _prepared(step, recipe, options, tokenizers)) for step in recipe.steps if step is not last]

    with quiet_and_uncached():
        dataset = load(recipe, options)
        details: dict[str, Any] = {"records": len(dataset), "handlers": [step.name for step in recipe.steps]}
        if recipe.generation:
            details["mindformers"] = asdict(recipe.generation)
        for step, apply in early:
            before, dataset = len(dataset), apply(dataset)
            if len(dataset) < before and step.name not in METHODS:
                warn(f"{step.name} removed {before - len(dataset):,} of {counted(before, 'record')}")
        if tokenizer:
            details["tokenizer_sha256"] = tokenizer.fingerprint
            details["tokenizer_revision"] = tokenizer.revision
        with _naming(recipe):
            if settings is None:
                return write_records(dataset, replace(target, details=details))
            encoder = None
            if last:
                dataset, encoder = _with_encoder(dataset, last, tokenizers[last.place], recipe, options)
            elif tokenizers:
                # The user's columns apply once: in the template if there is one, and else to the tokens.
                options = replace(options, columns={})
            target = replace(target, details=details, tokenizer_json=tokenizer.backend_json if tokenizer else None)
            return _pack(dataset, encoder, recipe, settings, options, target)


def _pack(
    dataset: Any, encoder: Encoder | None, recipe: Recipe, settings: PackSettings, options: Options, target: Target
) -> Manifest:
    if not encoder and set(options.columns.values()) - set(dataset.column_names):
        dataset = dataset.flatten()
    columns = encoder.columns if encoder else _token_columns(dataset.column_names, options.columns)
    if not encoder and settings.mode == "single" and (others := set(dataset.column_names) - set(columns.values())):
        warn(f"only input_ids and labels are written, and not {', '.join(sorted(others))}")
    if not encoder and "attention_mask" in dataset.column_names and (padded := count_padded(dataset)):
        warn(
            f"attention_mask marks padding in {padded:,} of {counted(len(dataset), 'sample')}, and it is packed like "
            "any token; tokenize without padding"
        )
    details = {
        **target.details,
        "template": encoder.template.name if encoder else None,
        "columns": columns,
        "row_handlers": [[step.name, repr(step.settings)] for step in recipe.row_steps],
    }
    return write_packed(
        dataset.select_columns(sorted({str(holder_of(name, dataset.column_names)) for name in columns.values()})),
        settings,
        replace(target, details=details),
        encode=encoder or tuple(columns.values()),
        ignore_token=recipe.ignore_token,
        choose_rows=partial(chosen_rows, recipe.row_steps),
    )


def _named_tokenizer(options: Options) -> TokenizerDefinition | None:
    """Load the tokenizer that was named for data tokenized elsewhere, so that `inspect` can show its text."""
    return tokenizer_for(Step("", {}, argument("tokenizer")), None, options) if options.tokenizer else None


def _settings(recipe: Recipe, options: Options, tokenizer: TokenizerDefinition | None) -> PackSettings | None:
    is_single = recipe.packing is not None and recipe.packing.get("mode") == "single"
    unused = set(options.packing) - ({"seed"} if options.sample else set())
    unused -= {"seq_length", "overlong"} if is_single else set()
    if unused and (recipe.packing is None or is_single):
        raise SettingsError(f"{argument(min(unused))} needs a {PACKING} in the config")
    if recipe.packing is None:
        return None
    ids = tokenizer.special_ids if tokenizer else {}
    values = {"pad_token": ids.get("pad_token", ids.get("eos_token", 0)), **recipe.packing, **options.packing}
    if "seq_length" not in values:
        raise SettingsError(f"the length of a row is not set; pass {argument('seq_length')}, or set it in the config")
    if "seq_length" in options.packing:
        values.pop("max_sample_length", None)
    if values.get("mode") == "truncate" and (unused := {"planner", "overlong"} & set(options.packing)):
        raise SettingsError(f"{argument(min(unused))} has no effect in truncate mode, which cuts where a row ends")
    if values.get("shifted") is False:
        values["seq_length"] += 1
    return PackSettings(**values)


def _prepared(step: Step, recipe: Recipe, options: Options, tokenizers: dict[str, TokenizerDefinition]) -> Apply:
    if step.template:
        return partial(_tokenized, step=step, tokenizer=tokenizers[step.place], recipe=recipe, options=options)
    if step.is_one_of(_BUILT_IN):
        return partial(_BUILT_IN[step.name], step=step)
    home = find_handler(step, options.register_path, [*_BUILT_IN, *HANDLERS, PACKING])
    tokenizer = partial(tokenizer_for, step, recipe.model_dir, options)
    folder = str(options.register_path)
    return lambda dataset: run_handler(dataset, step, home, folder, recipe.packing_mode, tokenizer)


def _with_encoder(
    dataset: Any, step: Step, tokenizer: TokenizerDefinition, recipe: Recipe, options: Options
) -> tuple[Any, Encoder]:
    assert step.template
    renamed = options.columns_of(step)
    if step.template is SQUAD:
        dataset, renamed = dataset if loads_questions(recipe) else as_questions([dataset], None, step, options), {}
    template, present = step.template, dataset.column_names
    aliases = {field: alias for field, alias in template.aliases if alias in present and field not in present}
    # A column that is read as another field passes no verdict, and an empty name switches an optional field off.
    free = {name.strip().lower() for name in present if name not in renamed.values()}
    if renamed.get(template.reply or "", "").strip().lower() == "chosen":
        free.discard("rejected")
    optional = [
        *template.optional,
        *(field for field in VERDICT_FIELDS if template.reply and field in {*free, *renamed}),
    ]
    off = {field for field in optional if renamed.get(field) == ""}
    renamed = {field: name for field, name in (aliases | renamed).items() if field not in off}
    columns = find_columns(present, template.required, renamed, [field for field in optional if field not in off])
    for name in template.left_out:
        if name in present and name not in columns.values():
            warn(f"the column {name!r} is left out, since the {template.name} layout has no place for it")
    for field, name in columns.items():
        if name not in present and not _has_nested(dataset.select_columns(holder_of(name, present)), name):
            raise DataError(f"no record has {name!r}; correct {argument('columns', {field: name})}")
    return dataset, Encoder(template, tokenizer, columns)


def _has_nested(dataset: Any, name: str) -> bool:
    tables = dataset.with_format("arrow").iter(256)
    return any(lookup(row, name) is not None for table in tables for row in rows_of(table))


def _tokenized(dataset: Any, step: Step, tokenizer: TokenizerDefinition, recipe: Recipe, options: Options) -> Any:
    """Apply a template here and now, since the handlers that follow it need a data set."""
    import pyarrow as pa

    dataset, encoder = _with_encoder(dataset, step, tokenizer, recipe, options)
    notes: list[dict[str, OutcomeCount]] = []

    def encode(table: Any, indices: list[int]) -> Any:
        samples = encoder(table, indices[0])
        notes.append(count_notes(samples, indices[0], samples.ids.lengths > 0))
        offsets = samples.ids.offsets.astype("int32")
        lists = [pa.ListArray.from_arrays(offsets, values) for values in (samples.ids.values, samples.labels)]
        return pa.table(lists, names=TOKEN_COLUMNS)

    datasets = require("datasets", "hf")
    tokenized = dataset.with_format("arrow").map(
        encode,
        batched=True,
        with_indices=True,
        remove_columns=dataset.column_names,
        new_fingerprint=datasets.fingerprint.generate_random_fingerprint(),
    )
    for line in outcome_lines(total_outcomes(notes), len(dataset)):
        warn(line)
    return tokenized.with_format(None)


def _token_columns(present: list[str], renamed: Mapping[str, str]) -> dict[str, str]:
    if "actual_seq_len" in present:
        raise DataError("it is packed already; pack the data that it was made from")
    if "input_ids" not in present and "input_ids" not in renamed:
        raise DataError(
            f"it is not tokenized: its columns are {', '.join(present)}, without input_ids; "
            f"pass {argument('template')}, or add a handler that tokenizes"
        )
    return find_columns(present, TOKEN_COLUMNS, renamed)


@contextmanager
def _naming(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        after = " (after its handlers)" if any(not step.template for step in recipe.steps) else ""
        raise DataError(f"{recipe.source}{after}: {error}") from None
