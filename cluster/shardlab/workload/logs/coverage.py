"""Whether a server logged every operation, or only some."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

# No slowms above 0 lets an operation into the log that is quicker than this.
_QUICK_MILLISECONDS = 1
# As the profile command sets them, or the options at the start.
_SETTINGS = re.compile(r'"(?:to|operationProfiling)": ?\{.*')
_THRESHOLD = re.compile(r'"(?:slowms|slowOpThresholdMs)": ?(-?\d{1,10})')
_SAMPLE_RATE = re.compile(r'"(?:sampleRate|slowOpSampleRate)": ?(\d+(?:\.\d+)?(?:e-\d{1,2})?)')
_FILTER = re.compile(r'"filter": ?["{]')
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
    if not (on := [switch.time for switch in ordered if switch.logs_all]):
        return None
    off = (switch.time for switch in ordered if switch.time > on[-1])
    return Period(on[0], next(off, datetime.max.replace(tzinfo=UTC)))


class Coverage:
    def __init__(self, logs_all: bool = False) -> None:
        self._operations = self._quick = 0
        self._logs_all = logs_all
        self._is_selecting = self._has_paused = self._has_gap = False
        self.sample_rate = 1.0  # The server's present setting.
        self.sample_rates: set[float] = set()  # All under which it logged an operation.
        # The times of the first and last operation, and of those that show that all were being logged.
        self._span: list[datetime] = []
        self._covered: list[datetime] = []

    def note_settings(self, record: str) -> bool | None:
        """Whether the server logs all from here on, if the record tells."""
        if (settings := _SETTINGS.search(record)) and (threshold := _THRESHOLD.search(settings[0])):
            logged_all, self._logs_all = self._logs_all, int(threshold[1]) <= 0
            rate, has_filter = _SAMPLE_RATE.search(settings[0]), bool(_FILTER.search(settings[0]))
            self.sample_rate = float(rate[1]) if rate and not has_filter else 1.0
            self._is_selecting = has_filter or self.sample_rate < 1
            self._has_paused |= logged_all and not self._logs_all and bool(self._covered)
            return self._logs_all
        return None

    def note_operation(self, time: datetime, milliseconds: float) -> None:
        self._operations += 1
        self.sample_rates.add(self.sample_rate)
        self._span[1:] = (time,)
        # While a server logs every operation, its log is fair even if all of them are slow.
        self._quick += self._logs_all or milliseconds < _QUICK_MILLISECONDS
        if self._logs_all or milliseconds < _QUICK_MILLISECONDS:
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
