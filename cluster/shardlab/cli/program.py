"""The `shardlab` command. It loads one task, and Invoke only for Invoke's own flags, to start quickly."""

import importlib
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from itertools import chain

from shardlab import __version__
from shardlab.cli import tasks
from shardlab.cli.command import Command
from shardlab.cli.overview import tasks_help
from shardlab.cli.process import guard_streams
from shardlab.common.wording import did_you_mean
from shardlab.errors import run_hint


def product_commands() -> list[Command]:
    return list(_each_command())


def main(*extra: Command) -> None:
    """`extra` are tasks beside the product's."""
    guard_streams()
    words, commands = sys.argv[1:] or ["--help"], chain(extra, _each_command())
    if words[0] in ("--version", "-V"):
        print("shardlab", __version__)
    elif words[0] in ("--help", "-h", "help") and words[1:]:
        print(_named(words[1], commands).help())
    elif words[0] in ("--help", "-h", "help"):
        print(tasks_help({command.name: command.description for command in commands}))
    elif words[0].startswith("-"):
        _run_with_invoke(list(commands))
    else:
        _named(words[0], commands).run()


def _each_command() -> Iterator[Command]:
    names = [found.name for found in pkgutil.iter_modules(tasks.__path__)]
    for name in sorted(names, key=lambda name: name != "cluster"):  # `up` and `uri` wait for no other.
        module = importlib.import_module(f"{tasks.__name__}.{name}")
        yield from (value for value in vars(module).values() if isinstance(value, Command))


def _named(name: str, commands: Iterator[Command]) -> Command:
    known = []
    for command in commands:
        if command.name == name:
            return command
        known.append(command.name)
    sys.exit(f"There is no task {name!r}.{did_you_mean(name, known, str)} See: {run_hint('--help')}")


def _run_with_invoke(commands: Sequence[Command]) -> None:
    from invoke.program import Program

    from shardlab.cli.invoke_tasks import as_collection

    Program(namespace=as_collection(commands), name="shardlab", binary="shardlab").run()
