"""The commands as Invoke tasks, for `invoke TASK`, `--list` and completion."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from invoke.collection import Collection
from invoke.parser.argument import Argument
from invoke.tasks import Task

from shardlab.cli.command import Command


class _InvokeTask(Task[Callable[..., None]]):
    """Invoke only has to accept the words. The command reads them itself, as it does without Invoke."""

    def __init__(self, command: Command) -> None:
        self._command = command
        super().__init__(command.body, name=command.name, positional=())

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        # Positional arguments are declared as text too: Invoke's own conversion ends in a traceback.
        arguments = [
            Argument(
                names=[flag.name.replace("_", "-")],
                attr_name=flag.name if "_" in flag.name else None,
                # Every flag gathers a list, since Invoke would fail on a second --name.
                kind=str if flag.positional else bool if flag.kind is bool else list,
                default=None if flag.positional or flag.kind is bool else [],
                help=flag.description,
                positional=flag.positional and self._command.expects(flag),
            )
            for flag in self._command.flags
        ]
        # Invoke has no repeated positional argument, so it is told of one for each word.
        further = range(1, len(self._command.repeated_words()))
        return arguments + [Argument(names=[f"word{number}"], positional=True) for number in further]

    def __call__(self, *args: Any, **given: Any) -> Any:
        # Invoke turns byte-code caching off, which would recompile the package on every command.
        sys.dont_write_bytecode = False
        if Path(sys.argv[0]).name in ("invoke", "inv"):
            os.environ.setdefault("SHARDLAB_PROGRAM", "invoke")
        self._command.run(dry=args[0].config.run.dry)


def as_collection(commands: Iterable[Command]) -> Collection:
    return Collection(*map(_InvokeTask, commands))
