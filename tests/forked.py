"""Running a printed command in a forked process, which starts quickly and can be killed half-way."""

import multiprocessing
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from pymongo import monitoring

from shardlab.cli.program import main

KILLED = -signal.SIGKILL
_CHANGES = {
    *("insert", "update", "delete", "create", "drop", "createIndexes", "dropIndexes", "collMod", "applyOps"),
    *("enableSharding", "setAllowMigrations", "clearJumboFlag", "moveRange", "movePrimary", "compact"),
}
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["pytest", "shardlab.diagnosis.repairs.repairing", "shardlab.reports.diagnosis"]
)


class _Killer(monitoring.CommandListener):
    def __init__(self, changes):
        self.left = changes

    started = failed = lambda self, event: None

    def succeeded(self, event):
        self.left -= event.command_name in _CHANGES
        if not self.left:
            os.kill(os.getpid(), signal.SIGKILL)


def _run(words, environment, output, kill_at):
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    if kill_at:
        monitoring.register(_Killer(kill_at))
    sys.argv = words
    main()


def run_forked(command, uri=None, *, kill_at=None):
    """The exit code, and all that it printed. `uri` takes the place of URI."""
    words = [uri if word == "URI" else word for word in shlex.split(command)]
    with tempfile.NamedTemporaryFile() as output:
        process = _FORKS.Process(target=_run, args=(words, dict(os.environ), output.name, kill_at))
        process.start()
        process.join(400)
        process.kill()
        said = Path(output.name).read_text()
    assert process.exitcode is not None and "Traceback" not in said and "Unexpected" not in said, said
    return process.exitcode, said
