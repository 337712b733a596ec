"""A typed function as a task: its words, its cluster, and one message if it fails.

The words are read here and not by argparse or click. Both refuse `--auth=false` and repeat a stray password
in their errors, and argparse takes the value in `--server-arg --quiet` for a flag.
"""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from shardlab.cli.flags import Flag, call_with, flags_of
from shardlab.cli.overview import flags_help
from shardlab.cli.process import guard_streams, prepare_for_task
from shardlab.common.hints import DEFAULT_CLUSTER, FROM_VARIABLE, URI_VARIABLE, hint, hints_for
from shardlab.common.passwords import MASK
from shardlab.common.versions import OLDEST, spelled
from shardlab.common.wording import did_you_mean, printable
from shardlab.errors import ShardlabError, run_hint

# With these a task runs until it is stopped, as it is once nobody reads its output.
_ENDLESS_WITH = ("follow", "watch")
# By this name, a task's client looks up the oldest MongoDB that it may talk to.
RUNNING_TASK: ContextVar[str | None] = ContextVar("task", default=None)


class Exit(Exception):
    """Ends a task with this exit code, after any message."""

    def __init__(self, message: str = "", code: int = 1) -> None:
        super().__init__(message)
        self.message, self.code = message, code


class Command:
    """Positional-only parameters are positional arguments; see `flags_of` for the rest."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.body = function
        self.name = function.__name__.rstrip("_").replace("_", "-")
        self.description = inspect.getdoc(function) or ""
        if self.name in OLDEST:
            self.description += f"\n\nWith --uri it needs MongoDB {spelled(OLDEST[self.name])} or later."

    @cached_property
    def flags(self) -> list[Flag]:
        return list(flags_of(self.body))

    @cached_property
    def _takes_value(self) -> dict[str, bool]:
        return {"--" + flag.name.replace("_", "-"): flag.kind is not bool for flag in self.flags}

    def help(self) -> str:
        return flags_help(self.name, self.description, self.flags)

    def run(self, *, dry: bool = False) -> None:
        """With the words that follow its name on this process's command line."""
        if {"--help", "-h"} & set(_own_words()):
            print(self.help())
            return
        with _one_message_on_failure():
            if dry or "--dry" in self._other_words():
                self._refuse(f"{self.name} has no dry run, so --dry is refused.")
            self._refuse_foreign_words()
            given = self._given()
            result_stream = sys.stderr if self._prints_a_file(given) else sys.stdout
        RUNNING_TASK.set(self.name)
        prepare_for_task(endless=any(given.get(flag) for flag in _ENDLESS_WITH))
        with (
            hints_for(self._choose_cluster(given)),
            _one_message_on_failure(),
            redirect_stdout(result_stream),
        ):
            call_with(self.body, given)

    def _prints_a_file(self, given: dict[str, Any]) -> bool:
        """Then standard output is that file's alone."""
        printed = [flag.spelling for flag in self.flags if flag.is_written and given.get(flag.name) == "-"]
        takers = [*printed, "--json"] if given.get("json") else printed
        if len(takers) > 1:
            self._refuse(f"{takers[0]} - and {takers[1]} would both print to standard output. Name a file.")
        return bool(printed)

    def _given(self) -> dict[str, Any]:
        """By flag: its last text, a list of them if it repeats, or True for a bare switch."""
        given: dict[str, Any] = {}
        by_spelling = dict(zip(self._takes_value, self.flags, strict=True))
        for spelling, text in self._flags_and_values():
            if spelling:
                flag = by_spelling[spelling]
                value = True if flag.kind is bool and not text else text
                given[flag.name] = [*given.get(flag.name, ()), value] if flag.repeats else value
        words = self._other_words()
        for flag in (flag for flag in self.flags if flag.positional):
            if flag.repeats:
                given[flag.name], words = [*given.get(flag.name, ()), *words], []
            elif words and flag.name not in given:
                given[flag.name] = words.pop(0)
            if given.get(flag.name) in (None, []) and flag.default is not None:
                self._refuse(f"{flag.spelling} is required: {flag.help[0].lower()}{flag.description[1:]}.")
        for word in words:
            # An unquoted password with a space in it ends in a word of its own.
            shown = word if "://" in word else re.sub(r"(?s).*@", f"{MASK}@", word)
            self._refuse(f"{self.name} does not take {shown!r} without a flag before it.")
        return given

    def _choose_cluster(self, given: dict[str, Any]) -> str | None:
        """The first there is of --uri, --name, SHARDLAB_NAME, the default lab cluster and SHARDLAB_URI."""
        if given.get("uri") is not None:
            return None
        name: str | None = given.get("name") or os.environ.get("SHARDLAB_NAME")
        takes_uri = any(flag.name == "uri" for flag in self.flags) and not any(
            given.get(flag.name) for flag in self.flags if flag.instead_of_uri
        )
        if not takes_uri or not os.environ.get(URI_VARIABLE) or given.get("name"):
            return name or DEFAULT_CLUSTER
        from shardlab.lifecycle.state import cluster_folder

        # The variable may be meant for pytest, so it never takes a task away from a lab cluster.
        if name or cluster_folder(DEFAULT_CLUSTER).exists():
            name = name or DEFAULT_CLUSTER
            print(f"Using the lab cluster {name!r}. For another: --uri env:{URI_VARIABLE}", file=sys.stderr)
        else:
            print(f"Using the cluster in {URI_VARIABLE}", file=sys.stderr)
            given["uri"] = os.environ[URI_VARIABLE]
        return name or FROM_VARIABLE

    def _refuse_foreign_words(self) -> None:
        for flag, value in self._flags_and_values():
            if flag and value in self._takes_value:  # Invoke takes it for that flag, even after an =.
                self._refuse(f"{flag} needs a value, and {value} is a flag that shardlab manages itself.")
        for word in self._other_words():
            if (spelling := word.partition("=")[0]) in self._takes_value:
                self._refuse(f"{spelling} needs a value.")
            elif word.startswith("-") and word != "-":
                close = did_you_mean(spelling, self._takes_value, str)
                shown = "-p" if word.startswith("-p") and not close else spelling  # As in -pSECRET.
                self._refuse(f"{self.name} has no flag {shown}.{close}")

    def _flags_and_values(self) -> Iterator[tuple[str | None, str]]:
        """The words after the task's name. One that is no complete flag of the task's comes with None."""
        own = _own_words()
        words = iter(own[own.index(self.name) + 1 :] if self.name in own else ())
        for word in words:
            spelling, equals, attached = word.partition("=")
            takes_value = self._takes_value.get(spelling)
            value = next(words, None) if takes_value and not equals else attached
            yield (None, word) if takes_value is None or value is None else (spelling, value)

    def _other_words(self) -> list[str]:
        return [word for flag, word in self._flags_and_values() if flag is None]

    def expects(self, positional: Flag) -> bool:
        """An argument whose default is None may be left out."""
        return positional.default is not None or any(word[:1] != "-" for word in self._other_words())

    def repeated_words(self) -> list[str]:
        """Those for the last positional argument, if it is a list."""
        positional = [flag for flag in self.flags if flag.positional]
        if not (positional and positional[-1].repeats):
            return []
        return [word for word in self._other_words() if not word.startswith("-")][len(positional) - 1 :]

    def _refuse(self, why: str) -> None:
        raise ShardlabError(f"{why} Nothing was changed. See: {run_hint(self.name + ' --help')}")


def command(function: Callable[..., None]) -> Command:
    return Command(function)


def words_after_dashes() -> list[str]:
    """What follows `--`, exactly. Invoke's `remainder` loses the quoting."""
    return sys.argv[len(_own_words()) + 2 :]


def _own_words() -> list[str]:
    words = sys.argv[1:]
    return words[: words.index("--")] if "--" in words else words


@contextmanager
def _one_message_on_failure() -> Iterator[None]:
    try:
        yield
        guard_streams().check_delivered()
        return
    except KeyboardInterrupt:
        message, code = "Interrupted.", 130
    except BrokenPipeError:
        message, code = "", 141
    except Exit as ending:
        message, code = ending.message, ending.code
    except Exception as error:
        if os.environ.get("SHARDLAB_DEBUG") == "1":
            raise
        message, code = printable(_explain(error)), 1
    if message:
        print(message, file=sys.stderr)
    sys.exit(code)


def _explain(error: Exception) -> str:
    if isinstance(error, ShardlabError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    from pymongo.errors import ConnectionFailure, PyMongoError

    from shardlab.common.waiting import brief

    if isinstance(error, ConnectionFailure):
        return f"Cannot reach MongoDB: {brief(error)}. For a lab cluster, see: {hint('status')}"
    if isinstance(error, PyMongoError):
        return f"MongoDB refused: {brief(error)}"
    return f"Unexpected {type(error).__name__}: {error}. Run again with SHARDLAB_DEBUG=1 for the traceback."
