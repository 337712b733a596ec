"""The failures a user is meant to read."""

import os
import sys
from pathlib import Path


class ShardlabError(Exception):
    """Says what failed, why, and what to do. The command line prints it with no traceback."""


class DeadlineError(ShardlabError):
    """Something did not happen in the time allowed."""


def run_hint(task: str) -> str:
    """Spell a task the way this user runs tasks, for advice in a message."""
    program = "invoke" if Path(sys.argv[0]).name in ("invoke", "inv") else "shardlab"
    return f"{os.environ.get('SHARDLAB_PROGRAM', program)} {task}"
