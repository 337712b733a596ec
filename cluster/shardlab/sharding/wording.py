"""Phrases that messages about sharding share."""

import shlex
import sys
from itertools import pairwise

from shardlab.errors import run_hint


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command_hint(task: str, **flags: object) -> str:
    """A command to paste: users' values are quoted for the shell, and True makes a bare flag."""
    words = [task]
    for name, value in (flags | _chosen_cluster()).items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(shlex.quote(str(value)))
    return run_hint(" ".join(words))


def _chosen_cluster() -> dict[str, object]:
    """The flag that chose the cluster, without which the hint would act on the default one."""
    words = [piece for word in sys.argv[1:] for piece in word.split("=", 1)]
    if "--uri" in words:
        return {"uri": "URI"}  # The real one may hold a password.
    name = dict(pairwise(words)).get("--name")
    return {"name": name} if name else {}
