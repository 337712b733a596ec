"""The one polling loop, and the one way to do things side by side."""

import time
from collections.abc import Callable, Iterable
from contextvars import copy_context
from typing import TypeVar

from shardlab.errors import DeadlineError

T = TypeVar("T")
R = TypeVar("R")

# To make or index a collection is mostly to wait for the disk, and several can share that wait.
COLLECTIONS_AT_ONCE = 8


def wait_until(
    probe: Callable[[], T | None],
    what: str,
    *,
    seconds: float,
    interval: float = 0.05,
    retry_on: tuple[type[Exception], ...] = (),
    check: Callable[[], None] = lambda: None,
) -> T:
    """Return the probe's first truthy result.

    `what` completes "waiting for ...". Errors in `retry_on` mean "not yet". `check` runs after each
    miss, and raises when further waiting is pointless.
    """
    deadline = time.monotonic() + seconds
    while True:
        last_error = None
        try:
            if result := probe():
                return result
        except retry_on as error:
            last_error = error
        check()
        if time.monotonic() >= deadline:
            cause = f" Last answer: {brief(last_error)}" if last_error else ""
            raise DeadlineError(f"Gave up after {seconds:g} s waiting for {what}.{cause}") from last_error
        time.sleep(interval)


def brief(error: BaseException) -> str:
    """An error's message without the dump that pymongo appends to it."""
    message = str(error)
    for tail in (", full error:", " (configured timeouts:", ", Timeout:"):
        message = message.partition(tail)[0]
    return message


def side_by_side(work: Callable[[T], R], items: Iterable[T], *, at_once: int | None = None) -> list[R]:
    """Run `work` on every item at once. All finish before the first failure is raised.

    With `at_once`, only so many run at a time, and a failure or Ctrl-C keeps the rest from starting.
    """
    from concurrent.futures import ThreadPoolExecutor

    pending = list(items)
    pool = ThreadPoolExecutor(max_workers=at_once or max(1, len(pending)))
    try:
        futures = [pool.submit(copy_context().run, work, item) for item in pending]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=at_once is not None)
