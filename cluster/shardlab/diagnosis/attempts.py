"""Every read is an attempt, with a time limit. One that fails is recorded, and the others go on."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import pymongo
from bson.errors import BSONError
from pymongo.errors import OperationFailure, PyMongoError

from shardlab.diagnosis.kinds import KINDS, FaultKind
from shardlab.diagnosis.results import Fault, NotChecked
from shardlab.sharding.duplicate_ids import SAMPLE_SECONDS
from shardlab.sharding.schemas import NOT_ALLOWED

T = TypeVar("T")

# A cluster that is this slow should be left in peace.
_MOST_TIMEOUTS = 3


class CannotCheck(Exception):
    """Raised by a check that cannot tell. Its message is a sentence without values."""


class Attempts:
    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self._skipped: dict[tuple[FaultKind, str], list[str]] = {}
        self._timeouts: Counter[tuple[FaultKind, ...]] = Counter()

    def make(
        self,
        read: Callable[[], T],
        kinds: Sequence[FaultKind],
        collection: object = None,
        *,
        role: str = "clusterMonitor",
        seconds: float = SAMPLE_SECONDS,
    ) -> T | None:
        """None if it failed, and then `kinds` count as not checked. `role` is what a refused user lacks."""
        try:
            if self._timeouts[tuple(kinds)] >= _MOST_TIMEOUTS:
                raise CannotCheck(f"Left out, after this check ran out of time {_MOST_TIMEOUTS} times.")
            with pymongo.timeout(seconds):
                return read()
        except CannotCheck as reason:
            self.skip(kinds, str(reason), collection)
        except BSONError:
            self.skip(kinds, "A document could not be decoded.", collection)
        except PyMongoError as error:
            self._timeouts[tuple(kinds)] += error.timeout
            self.skip(kinds, _why(error, role, seconds), collection)
        return None

    def check(
        self,
        faults: Iterator[Fault],
        kinds: Sequence[FaultKind],
        collection: object = None,
        *,
        role: str = "clusterMonitor",
        seconds: float = SAMPLE_SECONDS,
    ) -> None:
        """`faults` is a generator, so it reads inside the attempt. What it found before a failure stays."""
        self.make(partial(self.faults.extend, faults), kinds, collection, role=role, seconds=seconds)

    def skip(self, kinds: Iterable[FaultKind], why: str, collection: object = None) -> None:
        for kind in kinds:
            names = self._skipped.setdefault((kind, why), [])
            if collection is not None and str(collection) not in names:
                names.append(str(collection))

    @property
    def not_checked(self) -> list[NotChecked]:
        skipped = sorted(self._skipped, key=lambda reason: KINDS.index(reason[0]))
        return [NotChecked(kind, why, self._skipped[kind, why]) for kind, why in skipped]


def _why(error: PyMongoError, role: str, seconds: float) -> str:
    """Never the server's message, which repeats the command with its values."""
    if error.timeout:
        return f"No answer came within {seconds:g} s."
    if not isinstance(error, OperationFailure):
        return "The connection to mongos failed."
    if error.code in NOT_ALLOWED:
        if "requires authentication" in str(error):
            return "The cluster needs a login, and the connection string has none."
        return f"This user may not read it. It takes the role {role}."
    return f"MongoDB answered with the error {(error.details or {}).get('codeName', error.code)}."
