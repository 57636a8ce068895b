"""Write docs/commands.md from the program's own help: `python -m docs.make_commands`."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from squad_data.commands import export_report, options, program

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """\
# Commands

This page is generated from `squad-data COMMAND --help`. Options that several commands take are explained once, under
[shared options](#shared-options)."""
HELP_COLUMN, WIDTH = 32, 110
SHARED: dict[str, list[options.Decorator]] = {
    "reading": [options.read_options],
    "window": [options.window_options],
    "preparing": [options.alignment_option, options.trust_flag],
    "row": [export_report.row_selection_options],
    "worker": [options.compute_options],
    "cache": [options.cache_dir_option],
    "output": [options.overwrite_flag, options.json_flag],
}

Entry = tuple[str, str]


def commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")
        elif command:
            yield prefix + name, command


def entries(command: click.Command) -> list[Entry]:
    """Give each option's spelling and its help, with the default."""
    context = click.Context(command, show_default=True)
    found = []
    for option in command.params:
        if not isinstance(option, click.Option) or option.hidden:
            continue
        # The model zoo's flags work with underscores and with hyphens, and one spelling is enough here.
        twins = {name.replace("_", "-") for name in option.opts if "_" in name}
        names = [name for name in option.opts if name not in twins]
        spelling = ", ".join(names + option.secondary_opts)
        if not option.is_flag:
            spelling += "=" + option.make_metavar(context).removesuffix(" RANGE")
        default = option.get_help_extra(context).get("default")
        notes = [option.help, "Required." if option.required else default and f"Default: {default}."]
        found.append((spelling, " ".join(filter(None, notes))))
    return found


def shared_groups() -> dict[str, list[Entry]]:
    groups = {}
    for name, decorators in SHARED.items():
        holder = click.Command(name)
        for decorate in decorators:
            holder.params += click.command()(decorate(lambda: None)).params
        groups[name] = entries(holder)
    return groups


def listing(rows: list[Entry]) -> str:
    lines = []
    for spelling, text in rows:
        first, *rest = textwrap.wrap(text, WIDTH - HELP_COLUMN, break_on_hyphens=False) or [""]
        if len(spelling) + 2 > HELP_COLUMN:
            first, rest = "", [first, *rest]
        lines += [(spelling.ljust(HELP_COLUMN) + first).rstrip(), *(" " * HELP_COLUMN + line for line in rest)]
    return "\n".join(lines)


def page() -> str:
    groups = shared_groups()
    grouped = {row for members in groups.values() for row in members}
    parts = [INTRODUCTION]
    for name, command in commands(program):
        rows = entries(command)
        usage = ["squad-data", name, *command.collect_usage_pieces(click.Context(command))[1:]]
        for group, members in groups.items():
            if set(members) <= set(rows):
                usage.append(f"[{group}-options]")
                rows = [row for row in rows if row not in members]
        shared = [row for row in rows if row in grouped]
        usage += [f"[{spelling.partition('=')[0]}]" for spelling, _ in shared]
        synopsis = textwrap.fill(" ".join(usage), WIDTH, subsequent_indent="    ", break_on_hyphens=False)
        block = f"{synopsis}\n\n{listing([row for row in rows if row not in shared])}".strip()
        # A backspace marks a paragraph of usage lines, which the synopsis replaces.
        about = [text for text in inspect.cleandoc(command.help or "").split("\n\n") if "\b" not in text]
        parts += [f"## {name}", *about, f"```text\n{block}\n```"]
    blocks = [f"{name}-options\n{listing(members)}" for name, members in groups.items()]
    parts += ["## Shared options", "```text\n" + "\n\n".join(blocks) + "\n```"]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
