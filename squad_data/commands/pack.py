"""`pack`: tokenize a data set and pack it into rows of one length."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from bridge.errors import counted

from . import options
from .console import say, say_json, say_table
from .options import PATH, POSITIVE


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


_packing_options = options.bundle(
    "packing",
    _given,
    seq_length=click.option("--seq-length", type=POSITIVE, help="Tokens in a row."),
    mode=click.option(
        "--mode",
        type=click.Choice(["pack", "truncate"]),
        help="Keep samples whole (the default), or join them all and cut wherever a row ends.",
    ),
    planner=click.option(
        "--planner",
        type=click.Choice(["best-fit", "optimal", "in-order"]),
        help="How samples are grouped. Default: best-fit. MindFormers groups them in-order.",
    ),
    overlong=click.option(
        "--overlong", type=click.Choice(["drop", "cut", "split"]), help="For samples longer than a row. Default: drop."
    ),
    max_per_row=click.option("--max-per-row", type=POSITIVE, help="The most samples in one row."),
    seed=click.option(
        "--seed",
        type=click.IntRange(min=0),
        help="Decides the order of the rows (default 42) and the sample (default 0).",
    ),
)


@click.command()
@click.argument("data", nargs=-1)
@click.option("--config", type=PATH, help="A MindFormers YAML config, in place of DATA.")
@click.option(
    "--mindformers",
    metavar="RELEASE",
    help="The MindFormers that will train, such as 1.6 or 2.1. Default: told from the config.",
)
@click.option("--out", "--save_path", "out", type=PATH, default="packed_data", help="The folder to write.")
@click.option("--register_path", "--register-path", metavar="DIR", help="The folder of your own handlers' modules.")
@click.option(
    "--template",
    metavar="NAME",
    help="alpaca, code-alpaca, deepseek-coder, chat, completion, text or squad. Leave out for tokenized DATA.",
)
@click.option("--tokenizer", help="A fast Hugging Face tokenizer: hub name or folder. It overrides a config's.")
@click.option("--split", help="The split of DATA. Default: train.")
@click.option(
    "--column",
    "columns",
    metavar="FIELD=NAME",
    multiple=True,
    callback=options.pairs,
    help="Read a field from another column, as in output=response. Repeatable.",
)
@click.option("--limit", type=POSITIVE, help="Load only this many records, counted after sampling.")
@click.option(
    "--sample",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="Load this share of the records, at random.",
)
@options.sheet_option
@options.encoding_option
@options.bundle(
    "meanings",
    _given,
    on_error=options.on_error_option(),
    no_answer_text=options.no_answer_text_option,
    blank_answer=options.blank_answer_option,
)
@_packing_options
@options.trust_flag
@options.compute_options
@options.overwrite_flag
@options.json_flag
def command(
    data: tuple[str, ...],
    config: Path | None,
    out: Path,
    template: str | None,
    split: str | None,
    meanings: dict[str, Any],
    compute: Any,
    overwrite: bool,
    as_json: bool,
    **choices: Any,
) -> None:
    """Tokenize and pack a data set, for MindFormers.

    DATA is one or more files (JSON, JSON Lines, CSV, Excel, text, Parquet), folders, patterns, saved data sets or
    hf:NAME. Options override a config.
    """
    if bool(data) == bool(config):
        raise click.UsageError("give either DATA or --config")
    if config and (template or split):
        raise click.UsageError("--template and --split go with DATA; a config names its own handlers and split")

    from bridge.packing.writer import Target
    from bridge.recipes.config import read_recipe, recipe_for
    from bridge.recipes.recipe import Options
    from bridge.recipes.run import run_recipe
    from bridge.recipes.templates import TEMPLATES

    from ..sources.instructions import squad_template

    squad = squad_template(**meanings)
    chosen = Options(**choices, templates={**TEMPLATES, squad.name: squad})
    recipe = read_recipe(config, chosen) if config else recipe_for(data, template, split, chosen)
    if meanings and all(step.template is not squad for step in recipe.steps):
        raise click.UsageError("--on-error, --no-answer-text and --blank-answer go with the squad template")
    # Standard output is for the result, so what a user's handler prints goes beside the warnings.
    with redirect_stdout(sys.stderr):
        manifest = run_recipe(recipe, chosen, Target(out, overwrite, compute))
    if as_json:
        say_json(manifest)
    else:
        say(f"Wrote {counted(manifest['rows'], 'row')} to {out}")
        say_table(summary_of(manifest))
        _say_how_to_train(manifest, out)


def _say_how_to_train(manifest: dict[str, Any], folder: Path) -> None:
    from bridge.recipes.config import EARLY, LATER, training_keys

    if not (settings := manifest["settings"]):
        return
    known = manifest.get("mindformers")
    say("To train, remove `handler` from your data_loader, and every key that loads the old data, such as `path`,")
    say("`data_files` and `split`. Keep the keys that steer training, such as `shuffle` and `create_*`, and set these:")
    for release in [known["release"]] if known else [EARLY, LATER]:
        keys = training_keys(release, str(folder), is_packed=settings["mode"] != "single")
        section = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
        say_table([(f"MindFormers {release:<{len(LATER)}}", f"data_loader: {{{section}}}")])


def summary_of(manifest: dict[str, Any]) -> list[tuple[str, object]]:
    """Give the report's lines, which say where every sample and token went."""
    lines: list[tuple[str, object]] = [("records loaded", manifest["records"])]
    if known := manifest.get("mindformers"):
        reason = f"since {known['evidence']}" if known["evidence"] else "assumed; name yours with --mindformers"
        lines.append(("MindFormers", f"{known['release']}, {reason}"))
    if not (settings := manifest["settings"]):
        return lines
    samples, outcomes = manifest["samples"], manifest["outcomes"]
    # These samples are dropped before they are tokenized, so the count of tokens stands after them.
    untokenized = [name for name in ("empty", "unwanted") if name in outcomes]
    if untokenized:
        lines += [("samples", f"{samples:,}"), *(_outcome_line(name, outcomes[name]) for name in untokenized)]
        samples -= sum(outcomes[name]["samples"] for name in untokenized)
    lines.append(("tokenized" if untokenized else "samples", _with_tokens(samples, manifest["tokens"])))
    lines += [_outcome_line(name, tally) for name, tally in outcomes.items() if name not in untokenized]
    if left_out := manifest["planned_rows"] - manifest["rows"]:
        tokens = manifest["planned_tokens"] - manifest["packed_tokens"]
        lines.append(("rows that later handlers left out", _with_tokens(left_out, tokens)))
    lines.append(("written", _with_tokens(manifest["packed_samples"], manifest["packed_tokens"])))
    if manifest["labels_came_shifted"]:
        lines.append(("labels", "came shifted, and were not shifted again"))
    lines.append(("fill", f"{manifest['fill']:.2%} of {settings['seq_length']:,} tokens a row"))
    if settings["mode"] != "single":
        bound, rows = manifest["lower_bound"], manifest["planned_rows"]
        excess = f"{rows - bound:,} more ({rows / bound - 1:.2%})"
        lines.append(("lower bound", f"{counted(bound, 'row')}; this plan has {excess}"))
    return lines


def _outcome_line(name: str, tally: dict[str, int]) -> tuple[str, str]:
    from bridge.packing.samples import OUTCOMES

    lost = f", losing {counted(tally['tokens_lost'], 'token')}" if tally["tokens_lost"] else ""
    return OUTCOMES[name].partition(" (")[0], f"{tally['samples']:,}{lost}"


def _with_tokens(count: int, tokens: int) -> str:
    return f"{count:,}, with {counted(tokens, 'token')}"
