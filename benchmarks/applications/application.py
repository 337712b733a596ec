"""What the applications share. Each has a reference plan beside it, written before any advice was seen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256
from itertools import accumulate
from random import Random
from typing import ClassVar

from bson import ObjectId
from pymongo.database import Database
from pymongo.errors import OperationFailure

from shardlab.common.connections import Document

Mix = dict[Callable[[], object], float]
_WORDS = [
    "the",
    "order",
    "was",
    "late",
    "please",
    "check",
    "thanks",
    "works",
    "again",
    "today",
    "blue",
    "size",
]


class Application(ABC):
    # Enough for about a second of one server's CPU time.
    requests: ClassVar[int]
    # What `plan` is told. None is the real size: a missing index would cost more on more data.
    size: ClassVar[str | None] = "2TB"
    has_right_indexes: ClassVar[bool] = True
    database_suffixes: ClassVar[tuple[str, ...]] = ("",)  # Each follows the name of `db`.
    source_shards: ClassVar[int] = 0  # 0 if it runs on one server today.

    def __init__(self, db: Database[Document]) -> None:
        self.db = db
        self.random = Random(0)

    @abstractmethod
    def load(self) -> None:
        """Build the indexes, and write a history."""

    @abstractmethod
    def mix(self) -> Mix:
        """Each kind of request, with its weight."""

    def serve(self, count: int, seed: int) -> int:
        """Serve requests, and return how many the server refused."""
        self.random.seed(seed)
        mix, refused = self.mix(), 0
        for request in self.random.choices(list(mix), list(mix.values()), k=count):
            try:
                request()
            except OperationFailure:
                refused += 1
        return refused

    def popular(self, count: int) -> int:
        """A number below `count`. As with real customers, a few are far busier than the rest."""
        return self.random.choices(range(count), cum_weights=_popularity(count))[0]

    def text(self, words: int) -> str:
        return " ".join(self.random.choices(_WORDS, k=words))

    def object_id(self, made: datetime) -> ObjectId:
        return ObjectId(ObjectId.from_datetime(made).binary[:4] + self.random.randbytes(8))

    def ids(self, collection: str) -> list[object]:
        """Stands for the links that users hold."""
        return [each["_id"] for each in self.db[collection].find({}, {"_id": 1}).sort("_id")]


def now() -> datetime:
    return datetime.now(UTC)


def history(count: int, days: int) -> Iterator[datetime]:
    """Evenly spaced times, the oldest first, that end now."""
    end, step = now(), timedelta(days=days) / count
    return (end - step * left for left in range(count, 0, -1))


def token(kind: str, number: int) -> str:
    """An id that looks random, and is the same in every run."""
    return f"{kind}_{sha256(f'{kind}{number}'.encode()).hexdigest()[:12]}"


@cache
def _popularity(count: int) -> list[float]:
    return list(accumulate(rank**-0.5 for rank in range(1, count + 1)))
