"""Run a recipe: load, apply the handlers in order, and pack."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from ..errors import DataError, SettingsError, argument, counted, require, warn
from ..packing.samples import TOKEN_COLUMNS, Outcomes, count_notes, outcome_lines, total_outcomes
from ..packing.settings import PackSettings
from ..packing.tables import count_records
from ..packing.writer import Target, write_packed, write_records
from ..ragged import Array
from ..storage.atomic import check_target
from ..storage.checksums import fingerprint_of
from ..storage.manifest import Manifest
from ..tokenizers.definition import TokenizerDefinition, load_tokenizer
from ..tokenizers.unknown_tokens import UnknownTokens
from .encoding import Encoder
from .fields import template_columns, token_columns, top_column, warn_of_unused
from .handlers import ADGEN, METHODS, PACKING, check_not_shadowed, chosen_rows, handler_for
from .loading import load, quiet_and_uncached, read_by_template, step_that_reads
from .recipe import Options, Recipe, Step
from .tokenizer_blocks import tokenizer_for


def run_recipe(recipe: Recipe, options: Options, target: Target) -> Manifest:
    """Run a recipe and return the manifest. Whatever can be checked without the data is checked before loading."""
    check_target(target.folder, "pack", overwrite=target.overwrite)
    for step in recipe.steps:
        if step.template or step.is_one_of([*METHODS, ADGEN]):
            check_not_shadowed(step, options.register_path)
    tokenizers = {step.place: tokenizer_for(step, recipe.model_dir, options) for step in recipe.steps if step.template}
    tokenizer = next(reversed(tokenizers.values()), None)
    if options.tokenizer and not tokenizer:
        # It is stored with data that was tokenized elsewhere, so that `inspect` can show the text.
        tokenizer = load_tokenizer(options.tokenizer, trust_remote_code=options.trust_remote_code)
    settings = _settings(recipe, options, tokenizer)
    # A template that comes last runs in the shards, and so on the workers.
    last = recipe.steps[-1] if recipe.steps and recipe.steps[-1].template else None
    earlier = [step for step in recipe.steps if step is not last]
    handlers = {step.place: handler_for(step, recipe, options) for step in earlier if not step.template}

    with quiet_and_uncached():
        dataset = load(recipe, options)
        details: dict[str, Any] = {"records": len(dataset), "handlers": [step.name for step in recipe.steps]}
        if recipe.generation:
            details["mindformers"] = asdict(recipe.generation)
        if tokenizer:
            details |= {"tokenizer_sha256": tokenizer.fingerprint, "tokenizer_revision": tokenizer.revision}
        if tokenizer and tokenizer.tool_use_template:
            details["tool_use_template_sha256"] = fingerprint_of(tokenizer.tool_use_template)
        target = replace(target, details=details, tokenizer_json=tokenizer.backend_json if tokenizer else None)
        for step in earlier:
            before = len(dataset)
            if step.template:
                dataset = _tokenize_now(*_with_encoder(dataset, step, tokenizers[step.place], recipe, options))
            else:
                dataset = handlers[step.place](dataset)
            if len(dataset) < before and step.name not in METHODS:
                warn(f"{step.name} removed {before - len(dataset):,} of {counted(before, 'record')}")
        try:
            if settings is None:
                return write_records(dataset, target)
            if last:
                dataset, encoder = _with_encoder(dataset, last, tokenizers[last.place], recipe, options)
                return _pack(dataset, encoder.columns, encoder, recipe, settings, target)
            # The user's columns apply once: in the template if there is one, and else to the tokens.
            dataset, columns = _with_token_columns(dataset, {} if tokenizers else options.columns, settings)
            return _pack(dataset, columns, None, recipe, settings, target)
        except DataError as error:
            after = " (after its handlers)" if handlers else ""
            raise DataError(f"{recipe.source}{after}: {error}") from None


def _pack(
    dataset: Any,
    columns: Mapping[str, str],
    encoder: Encoder | None,
    recipe: Recipe,
    settings: PackSettings,
    target: Target,
) -> Manifest:
    details = {
        **target.details,
        "template": encoder.template.name if encoder else None,
        "columns": columns,
        "row_handlers": [[step.name, repr(step.settings)] for step in recipe.row_steps],
    }
    return write_packed(
        dataset.select_columns(sorted({str(top_column(name, dataset.column_names)) for name in columns.values()})),
        settings,
        replace(target, details=details),
        encode=encoder or tuple(columns.values()),
        ignore_token=recipe.ignore_token,
        choose_rows=partial(chosen_rows, recipe.row_steps),
    )


def _settings(recipe: Recipe, options: Options, tokenizer: TokenizerDefinition | None) -> PackSettings | None:
    """Combine the recipe's packing settings with the user's. None means that the records are saved unpacked."""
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


def _with_encoder(
    dataset: Any, step: Step, tokenizer: TokenizerDefinition, recipe: Recipe, options: Options
) -> tuple[Any, Encoder]:
    """Give the records as the step's template takes them, and the encoder for them."""
    assert step.template
    if step.template.reader and not step_that_reads(recipe):
        dataset = read_by_template([dataset], None, step, options)
    # A template's own reader has applied the user's columns.
    renamed = {} if step.template.reader else options.columns_of(step)
    return dataset, Encoder(step.template, tokenizer, template_columns(dataset, step.template, renamed))


def _with_token_columns(dataset: Any, renamed: Mapping[str, str], settings: PackSettings) -> tuple[Any, dict[str, str]]:
    """Give tokenized records, and the columns of their ids and labels."""
    if set(renamed.values()) - set(dataset.column_names):
        dataset = dataset.flatten()
    columns = token_columns(dataset.column_names, renamed)
    # Packed rows have their own boundaries in place of a mask.
    used = {*columns.values(), *(() if settings.mode == "single" else ["attention_mask"])}
    warn_of_unused([name for name in dataset.column_names if name not in used])
    has_mask = "attention_mask" in dataset.column_names
    if has_mask and (padded := count_records(dataset, "attention_mask", _has_padding)):
        warn(
            f"attention_mask marks padding in {padded:,} of {counted(len(dataset), 'sample')}, and it is packed like "
            "any token; tokenize without padding"
        )
    return dataset, columns


def _has_padding(masks: Any) -> Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    flags = np.zeros(len(masks), bool)
    if hasattr(masks.type, "value_type") and pa.types.is_integer(masks.type.value_type):
        flags[pc.list_parent_indices(masks).filter(pc.equal(masks.flatten(), 0)).drop_null().to_numpy()] = True
    return flags


def _tokenize_now(dataset: Any, encoder: Encoder) -> Any:
    """Apply a template in this process, since the handlers that follow it need a data set."""
    import pyarrow as pa

    notes: list[Outcomes] = []
    unknown: list[UnknownTokens] = []

    def encode(table: Any, indices: list[int]) -> Any:
        samples = encoder(table, indices[0])
        notes.append(count_notes(samples, indices[0], samples.ids.lengths > 0))
        unknown.append(samples.unknown)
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
    if problem := sum(unknown, UnknownTokens()).problem(encoder.tokenizer.name):
        warn(problem)
    return tokenized.with_format(None)
