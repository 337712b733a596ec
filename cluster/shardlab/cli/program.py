"""The task collection, and the `shardlab` command that runs it."""

import importlib
import pkgutil
import sys

from invoke.collection import Collection
from invoke.program import Program

from shardlab.cli import tasks
from shardlab.cli.command import Command


def product_commands() -> list[Command]:
    modules = (
        importlib.import_module(found.name)
        for found in pkgutil.iter_modules(tasks.__path__, tasks.__name__ + ".")
    )
    return [value for module in modules for value in vars(module).values() if isinstance(value, Command)]


def all_tasks(*extra: Command) -> Collection:
    return Collection(*product_commands(), *extra)


def main() -> None:
    version = None
    if {"--version", "-V"} & set(sys.argv[1:2]):
        from importlib import metadata

        version = metadata.version("shardlab")
    Program(namespace=all_tasks(), name="shardlab", binary="shardlab", version=version).run()
