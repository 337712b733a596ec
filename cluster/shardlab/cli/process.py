"""The process around a task: its output streams, its signals and its exit."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
from functools import cache
from typing import Any, TextIO

from shardlab.common.passwords import remember_password, without_passwords
from shardlab.errors import ShardlabError


class _Outlet(io.FileIO):
    """A stream whose failure is only noted, so that the work and its clean-up go on."""

    failure: OSError | None = None
    stops_the_task = False

    def write(self, content: Any) -> int:
        if self.failure is None:
            try:
                return super().write(content)
            except OSError as error:
                self.failure = error
                if self.stops_the_task:
                    raise SystemExit(128 + signal.SIGPIPE) from None
        return len(content)

    def check_delivered(self) -> None:
        sys.stdout.flush()
        if self.failure is None:
            return
        if self.failure.errno in (errno.EPIPE, errno.EIO):
            raise BrokenPipeError
        raise ShardlabError(f"The work is done, but its result was not printed: {self.failure.strerror}.")


class _Messages(io.TextIOWrapper):
    """Masks passwords in all that reaches stderr, be it Invoke's error, a warning or a traceback."""

    def write(self, text: str) -> int:
        super().write(without_passwords(text))
        return len(text)


@cache
def guard_streams() -> _Outlet:
    """Returns stdout's outlet."""
    settings = (value for name, value in os.environ.items() if name.startswith("SHARDLAB_"))
    for argument in (*sys.argv[1:], *settings):
        remember_password(argument)
    # After `>&-`, the next file to be opened would take the stream's place.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    stdout = _Outlet(1, "w", closefd=False)
    sys.stdout = _as_text(io.TextIOWrapper, stdout, sys.stdout)
    sys.stderr = _as_text(_Messages, _Outlet(2, "w", closefd=False), sys.stderr)
    return stdout


def prepare_for_task(*, endless: bool) -> None:
    guard_streams().stops_the_task = endless
    signal.signal(signal.SIGTERM, _unwind)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _unwind)
    # Searching the libraries' objects for cycles, as they load and again at exit, is a fifth of a short task.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _as_text(kind: type[io.TextIOWrapper], outlet: _Outlet, original: TextIO | None) -> io.TextIOWrapper:
    by_line = bool(getattr(original, "line_buffering", False) or getattr(original, "write_through", False))
    encoding = original.encoding if original else "utf-8"
    # A letter that the locale lacks is spelled out, so that no name in a user's data can end a task.
    return kind(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=by_line)


def _unwind(number: int, frame: object) -> None:
    """Like Ctrl-C, so that clean-up runs."""
    # A closing terminal may hang up twice, and the second must not end the clean-up.
    if signal.getsignal(signal.SIGHUP) is _unwind:
        signal.signal(signal.SIGHUP, lambda number, frame: None)
    sys.exit(128 + number)
