"""Commands for the user to paste, aimed at the cluster that the message is about."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from shardlab.errors import run_hint

DEFAULT_CLUSTER = "default"
URI_VARIABLE = "SHARDLAB_URI"
# None is a cluster known by its connection string, and "$SHARDLAB_URI" the one in that variable.
FROM_VARIABLE = f"${URI_VARIABLE}"
_cluster: ContextVar[str | None] = ContextVar("cluster", default=DEFAULT_CLUSTER)


@contextmanager
def hints_for(name: str | None) -> Iterator[None]:
    """For code that has only a client, and so cannot know the cluster's name."""
    token = _cluster.set(name)
    try:
        yield
    finally:
        _cluster.reset(token)


def hint(task: str, name: str | None = None, /, **flags: object) -> str:
    """Values are quoted for the shell, and True makes a bare flag. `name` wins over `hints_for`."""
    name = name or _cluster.get()
    if name is None:
        flags["uri"] = "URI"  # The real one may hold a password.
    elif name == FROM_VARIABLE:
        pass  # The variable aims the pasted command too.
    elif name != DEFAULT_CLUSTER or os.environ.get("SHARDLAB_NAME") or os.environ.get(URI_VARIABLE):
        flags["name"] = name
    return task_line(task, flags)


def task_line(task: str, flags: Mapping[str, object]) -> str:
    """With just these flags, so it names no cluster by itself."""
    words = [task]
    for flag, value in flags.items():
        given = (
            "" if value is True else ("=" if str(value).startswith("-") else " ") + shlex.quote(str(value))
        )
        words.append(f"--{flag.replace('_', '-')}{given}")
    return run_hint(" ".join(words))
