"""The command line. One file a command: options in, one library call, report out.

Command files import the library inside their functions, so that `--help` loads nothing heavy.
"""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from bridge.arguments import check_working_folder
from bridge.errors import BridgeError, SettingsError

from .. import __version__
from .console import error, reporting

COMMAND_GROUPS = {
    "Use and train a model": ("predict", "train", "convert"),
    "Check and prepare data": ("audit", "split", "prepare", "synth"),
    "Evaluate on a device": ("export", "run", "score", "compare"),
    "Feed other toolkits": ("pack", "graphcore", "preprocess", "export-records"),
    "Look after outputs": ("inspect", "verify", "cache"),
}
"""The headings of `--help`, everyday work first. A command exists only once it is named here."""
COMMANDS = tuple(name for names in COMMAND_GROUPS.values() for name in names)
BAD_DATA, BAD_USAGE = 1, 2
SIGNALLED = 128
"""As in a shell, a run that a signal stopped exits with this plus the signal's number."""


class _Stopped(KeyboardInterrupt):
    """A signal asked the run to end. It unwinds as Ctrl-C does, which keeps finished shards and nothing else."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f".{cmd_name.replace('-', '_')}", __name__).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, names in COMMAND_GROUPS.items():
            rows = [(name.ljust(width), self.get_command(ctx, name)) for name in names]
            with formatter.section(heading):
                formatter.write_dl([(name, command.get_short_help_str(limit=100)) for name, command in rows if command])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(__version__, prog_name="squad-data", message="%(prog)s %(version)s")
def program() -> None:
    """Question-answering data in, fixed-shape batches out, device results scored."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. This is the one place where errors become messages."""
    try:
        with reporting(), _naming_a_deleted_working_folder():
            status = program.main(arguments, prog_name="squad-data", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as problem:
        problem.show()
        return problem.exit_code
    except (click.Abort, KeyboardInterrupt) as problem:
        error("interrupted; run the same command again, which picks up any work that was saved")
        cause = problem.__cause__ or problem
        return SIGNALLED + int(cause.args[0] if isinstance(cause, _Stopped) else signal.SIGINT)
    except BrokenPipeError:
        return BAD_DATA  # The reader has left, as `head` does, and wants no message.
    except BridgeError as problem:
        error(str(problem))
        return BAD_USAGE if isinstance(problem, SettingsError) else BAD_DATA
    except OSError as problem:
        error(f"{problem.filename}: {problem.strerror}" if problem.filename else str(problem))
        return BAD_DATA
    except MemoryError:
        error(f"out of memory; {_memory_advice(sys.argv[1:] if arguments is None else arguments)}")
        return BAD_DATA
    return status if isinstance(status, int) else 0


@contextmanager
def _naming_a_deleted_working_folder() -> Iterator[None]:
    """Any library may ask for the working folder, and the error that it then gets names no file."""
    try:
        yield
    except FileNotFoundError as problem:
        if not problem.filename:
            check_working_folder()
        raise


def _memory_advice(arguments: Sequence[str]) -> str:
    """Name only the options that the user's command has."""
    command: click.Command = program
    for word in arguments:
        if isinstance(command, click.Group):
            command = command.get_command(click.Context(command), word) or command
    flags = {flag for option in command.params for flag in option.opts}
    ways = [way for way in ("a smaller --batch-size", "fewer --workers") if way.split()[-1] in flags]
    return f"try {' or '.join(ways)}" if ways else "use a machine with more, or give the command less data"


def main() -> None:
    # Reading makes millions of short-lived containers and no cycles, so frequent collections only cost time.
    gc.set_threshold(100_000)
    # Workers give up the GIL at every native call, and by default wait 5 ms for the reader to hand it back.
    sys.setswitchinterval(0.0005)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed before the program started.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has set it to be ignored.
            signal.signal(number, _stop)
    try:
        status = run()
    except OSError:  # Not even the error could be shown.
        status = BAD_DATA
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python would try again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # spares the last sweep over everything that was imported
    sys.exit(status)


def _stop(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second signal ends the run at once.
    raise _Stopped(number)
