"""Whether a server logged every operation, or only some."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

_QUICK_MILLISECONDS = 10
# As the profile command sets them, or the options at the start.
_SETTINGS = re.compile(r'"(?:to|operationProfiling)": ?\{.*')
_THRESHOLD = re.compile(r'"(?:slowms|slowOpThresholdMs)": ?(-?\d{1,10})')
_SELECTION = re.compile(r'"(?:sampleRate|slowOpSampleRate)": ?0|"filter": ?["{]')
# A log may start and end with a few slow operations, from before and after all were logged.
_COVERED_SHARE = 0.9


class Switch(NamedTuple):
    time: datetime
    logs_all: bool


class Period(NamedTuple):
    start: datetime
    end: datetime


def fully_logged(switches: Iterable[Switch]) -> Period | None:
    """From the first server's being told to log all, until the next stop after the last of them."""
    ordered = sorted(switches)
    if not (on := [each.time for each in ordered if each.logs_all]):
        return None
    off = (each.time for each in ordered if each.time > on[-1])
    return Period(on[0], next(off, datetime.max.replace(tzinfo=UTC)))


class Coverage:
    def __init__(self) -> None:
        self._operations = self._quick = 0
        self._logs_all = self._is_selecting = self._has_paused = self._has_gap = False
        # The times of the first and last operation, and of those that show that all were being logged.
        self._span: list[datetime] = []
        self._covered: list[datetime] = []

    def note_settings(self, record: str) -> bool | None:
        """Whether the server logs all from here on, if the record tells."""
        if (settings := _SETTINGS.search(record)) and (threshold := _THRESHOLD.search(settings[0])):
            logged_all, self._logs_all = self._logs_all, int(threshold[1]) <= 0
            self._is_selecting = bool(_SELECTION.search(settings[0]))
            self._has_paused |= logged_all and not self._logs_all and bool(self._covered)
            return self._logs_all
        return None

    def note_operation(self, time: datetime, milliseconds: float) -> None:
        self._operations += 1
        self._span[1:] = (time,)
        # While a server logs every operation, its log is fair even if all of them are slow.
        self._quick += self._logs_all or milliseconds < _QUICK_MILLISECONDS
        if self._logs_all or milliseconds < 1:
            self._covered[1:] = (time,)
            self._has_gap |= self._has_paused or self._is_selecting

    @property
    def has_only_slow(self) -> bool:
        return self._quick < self._operations / 50

    @property
    def is_partial(self) -> bool:
        if not self._operations:
            return False
        return self._has_gap or _seconds(self._covered) < _COVERED_SHARE * _seconds(self._span) - 1


def _seconds(times: list[datetime]) -> float:
    return (times[-1] - times[0]).total_seconds() if times else -math.inf
