"""The public interface of whichever shardlab is importable, one fact to a line.

Run this file to write fixtures/released_interface.txt: the facts of the last release whose names its manual
shows. Later code may only add to them.
"""

import importlib
import inspect
import re
import tempfile
import types
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

from last_release import check_out, run_released
from shardlab import pytest_plugin
from shardlab.cli.program import product_commands

MODULES = ["shardlab", "shardlab.errors", "shardlab.progress", "shardlab.partitioning"]
SPARK = "shardlab.partitioning.spark"
FIXTURE = Path(__file__).parent / "fixtures/released_interface.txt"


def facts():
    for task in product_commands():
        yield f"task {task.name}"
        yield from (f"task {task.name} {fact}" for flag in task.flags for fact in _flag(flag))
    pytest_plugin.pytest_addoption(parser := Mock())
    yield from (f"pytest option {call.args[0]}" for call in parser.getgroup().addoption.call_args_list)
    yield from (f"pytest ini key {call.args[0]}" for call in parser.addini.call_args_list)
    for name, value in vars(pytest_plugin).items():
        if "fixture" in type(value).__name__.lower() and not name.startswith("_"):
            yield f"pytest fixture {name}"
    for module in map(importlib.import_module, [*MODULES, SPARK] if find_spec("pyspark") else MODULES):
        own = [name for name, value in vars(module).items() if _is_own(name, value, module)]
        for name in getattr(module, "__all__", own):
            yield from _member(f"{module.__name__}.{name}", getattr(module, name))


def documented_facts(folder):
    """Those of the last release, which is checked out in `folder` for this."""
    check_out(folder, "cluster", "docs", "README.md")
    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
    code += "import released_interface; print(*released_interface.facts(), sep='\\n')"
    pages = [folder / "README.md", *(folder / "docs").glob("*.md")]
    manual = "\n".join(page.read_text() for page in pages if page.name != "architecture.md")
    as_code = " ".join(re.findall(r"(?s)```.*?```|`[^`]*`", manual))
    # A flag such as --for-shards also names the argument for_shards.
    shown = set(re.findall(r"\w+", f"{as_code} {as_code.replace('--', ' ').replace('-', '_')}"))
    return sorted({fact for fact in run_released(folder, code).splitlines() if _names_in(fact) <= shown})


def _names_in(fact):
    """The names by which a program relies on a fact about Python. The manual lists all tasks and options."""
    if not fact.startswith("shardlab"):
        return set()
    path, parameter = re.match(r"([\w.]+)(?:\((\w+))?", fact).groups()
    return {*path.split("."), parameter} - {None, "self"}


def _flag(flag):
    yield flag.spelling
    if flag.variable:
        yield f"{flag.spelling} from {flag.variable}"


def _is_own(name, value, module):
    return not name.startswith("_") and getattr(value, "__module__", None) == module.__name__


def _member(path, value):
    yield path
    if inspect.isclass(value):
        yield from (
            f"{path} is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception)
        )
        for name in dir(value):
            owner = next(base for base in value.__mro__ if name in vars(base))
            if owner.__module__.startswith("shardlab") and not name.startswith("_") and name != "state":
                yield from _member(f"{path}.{name}", getattr(value, name))
    elif isinstance(value, types.FunctionType | types.MethodType):
        yield from _parameters(path, inspect.signature(value).parameters.values())


def _parameters(path, parameters):
    """Types are left out, since they may narrow. A parameter may be added if it has a default."""
    required = []
    for position, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{path}(**)"
            continue
        yield f"{path}({parameter.name}) " + (
            "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        )
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        elif isinstance(parameter.default, str | int | float | None):
            yield f"{path}({parameter.name}={parameter.default!r})"
    yield f"{path} needs ({', '.join(required)})"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        FIXTURE.write_text("\n".join(documented_facts(Path(scratch))) + "\n")
