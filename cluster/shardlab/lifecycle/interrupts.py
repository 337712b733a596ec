"""Keeping Ctrl-C from cutting a repair short."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from shardlab.progress import SILENT, Progress


@contextmanager
def uninterrupted(progress: Progress = SILENT) -> Iterator[None]:
    """SIGINT and SIGTERM take effect when the block ends, so every wait inside it needs a deadline."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []

    def hold(number: int, frame: object) -> None:
        held.append(number)
        progress.say("Putting the cluster back in order first")

    handlers = {number: signal.signal(number, hold) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if held:
        signal.raise_signal(held[0])
