"""Options that several commands share, each defined once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, get_args

import click

from bridge.arguments import as_path

from ..settings import (
    DEFAULT_TOKENIZER,
    AlignmentMode,
    BlankAnswer,
    FeatureSettings,
    LineBreaks,
    OnError,
    Order,
    ReadOptions,
)

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class _Path(click.Path):
    """A shell leaves the `~` of `--out=~/inputs` as it is, so it is expanded here."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return as_path(super().convert(value, param, ctx))


PATH = _Path()
POSITIVE = click.IntRange(min=1)

json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else.")
overwrite_flag = click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
cache_dir_option = click.option(
    "--cache-dir", type=PATH, help="The cache's folder. Default: $SQUAD_DATA_CACHE, ./data_cache, or the user's cache."
)
sources_argument = click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)


def pairs(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Turn the values of a repeatable NAME=VALUE option into a dict."""
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not of the form NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


def together(*options: Decorator) -> Decorator:
    """Add several options, which reach the command one by one."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def bundle(argument: str, build: Callable[..., Any], **options: Decorator) -> Decorator:
    """Add several options, and pass the command one object built from them, as `argument`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_bundle(*args: Any, **values: Any) -> Any:
            built = build(**{name: values.pop(name) for name in options})
            return command(*args, **values, **{argument: built})

        return together(*options.values())(with_bundle)

    return decorate


def _compute(workers: int | None, scheduler: str | None) -> Any:
    from bridge.workers.shards import Compute

    return Compute(workers, scheduler)


compute_options = bundle(
    "compute",
    _compute,
    workers=click.option("--workers", type=POSITIVE, help="The cores to use. Default: all, up to 16 to prepare."),
    scheduler=click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, over shared storage."),
)

sheet_option = click.option("--sheet", metavar="NAME", help="The sheet of a workbook.")
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The encoding of every text file, such as cp1252. Default: UTF-8."
)
on_error_option = functools.partial(
    click.option,
    "--on-error",
    type=click.Choice(get_args(OnError)),
    help="Stop at a malformed record, or skip and count it.",
)
no_answer_text_option = click.option(
    "--no-answer-text", metavar="TEXT", help="An answer with this text means that the question has none."
)
blank_answer_option = click.option(
    "--blank-answer",
    type=click.Choice(get_args(BlankAnswer)),
    help="What an empty answer means: the context has none, or nobody has labelled it yet.",
)

read_options = bundle(
    "reading",
    ReadOptions,
    split=click.option("--split", help="The split of a tfds:, hf: or saved data set."),
    columns=click.option(
        "--column",
        "columns",
        metavar="FIELD=NAME",
        multiple=True,
        callback=pairs,
        help="Read a field from another name, as in context=review or question=meta.text. Repeatable.",
    ),
    on_error=on_error_option(default=ReadOptions.on_error),
    sheet=sheet_option,
    encoding=encoding_option,
    no_answer_text=no_answer_text_option,
    blank_answer=blank_answer_option,
    limit=click.option("--limit", type=POSITIVE, metavar="N", help="Read only the first N questions."),
    sample=click.option("--sample", type=float, metavar="SHARE", help="Keep a random share of the questions, as 0.1."),
    seed=click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed draws the same questions."),
)


tokenizer_option = click.option(
    "--tokenizer",
    help="A hub NAME[@REVISION], a folder or a BERT vocab.txt; end it in :cased or :uncased to set the case. "
    f"Default: the model's own, else {DEFAULT_TOKENIZER}.",
)
trust_flag = click.option("--trust-remote-code", is_flag=True, help="Let the tokenizer run code that came with it.")
alignment_option = click.option(
    "--alignment",
    type=click.Choice(get_args(AlignmentMode)),
    default=FeatureSettings.alignment,
    help="For answers that are not at their offset: repair them, repair but train on no guess, or stop.",
)


def _window_option(name: str, kind: Any, help: str, note: str = "") -> Decorator:
    default = f"Default: the model's own, else {getattr(FeatureSettings, name)}{note}."
    return click.option(f"--{name.replace('_', '-')}", type=kind, help=f"{help} {default}")


_WINDOWS = {
    "tokenizer": tokenizer_option,
    "max_length": _window_option("max_length", int, "Tokens in a row."),
    "stride": _window_option("stride", int, "Tokens that neighbouring windows share.", "; less in a short row"),
    "max_question_length": _window_option(
        "max_question_length", int, "Longer questions are cut, and counted.", "; less in a short row"
    ),
    "order": _window_option("order", click.Choice(get_args(Order)), "As the model was trained."),
    "line_breaks": click.option(
        "--line-breaks",
        type=click.Choice(get_args(LineBreaks)),
        help="Give the model a single line break as it is, or as a space. Default: the model's own, else space; with "
        "no model, keep.",
    ),
}
window_options = together(*_WINDOWS.values())


def _choices(**chosen: Any) -> Any:
    from ..features.preprocessing import Choices

    return Choices(**chosen)


choice_options = bundle("choices", _choices, **_WINDOWS, alignment=alignment_option, trust_remote_code=trust_flag)
