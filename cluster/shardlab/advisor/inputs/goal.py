"""What the model is asked: for how many shards, how much data, and which keys."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.balancer import DEFAULT_CHUNK_SIZE_MB
from shardlab.workload.refusals import Version

GB = 1024**3
DEFAULT_SHARDS, MOST_SHARDS = 16, 64
# With no size given, one collection is judged for the first of these, and a whole database for the second.
COLLECTION_SIZE, DATABASE_SIZE = 100 * GB, 2048 * GB
ONE_SERVER = 256 * GB  # So much is easy for one server to hold, back up and copy.
FRESH_SHARE = 0.2
_UNITS = "KMGTP"
_SIZE = re.compile(rf"\s*(\d{{1,9}}(?:\.\d+)?)\s*([{_UNITS}])(?:i?B)?\s*", re.IGNORECASE)


class GivenSizes(NamedTuple):
    """In bytes, as --size gives them."""

    total: int | None
    by_collection: dict[str, int]

    @classmethod
    def parse(cls, given: str | int | Sequence[str | int] | Mapping[str, str | int] | None) -> "GivenSizes":
        if isinstance(given, Mapping):
            pairs = list(given.items())
        else:
            words = [given] if isinstance(given, str | int) else given or []
            pairs = []
            for word in words:  # Such as "shop.orders=500GB", or "2TB" for the whole database.
                if isinstance(word, str):
                    collection, _, amount = word.rpartition("=")
                    pairs.append((collection, amount))
                else:
                    pairs.append(("", word))
        sizes: dict[str, int] = {}
        for name, size in pairs:
            if name.strip() in sizes:
                raise ShardlabError(f"--size gives the size of {name or 'the database'} twice. Give it once.")
            sizes[name.strip()] = parse_size(size)
        return cls(sizes.pop("", None), sizes)


@dataclass(frozen=True, kw_only=True)
class Goal:
    for_shards: int = DEFAULT_SHARDS
    sizes: GivenSizes = field(default_factory=lambda: GivenSizes(None, {}))
    version: Version = (8, 0)  # What MongoDB refuses depends on it.
    memory: int | None = None  # The bytes of each shard's cache, where they are known.
    only: str | None = None  # The one collection that is asked about. Work on others then does not count.
    keys: Mapping[str, Sequence[ShardKey]] = field(default_factory=dict)  # To judge in any case.
    search: bool = True  # Whether to look for other keys too.
    chunk_size_mb: int = DEFAULT_CHUNK_SIZE_MB
    fresh_share: float = FRESH_SHARE  # The newest part of each sample, which stands for future inserts.

    def __post_init__(self) -> None:
        if not 2 <= self.for_shards <= MOST_SHARDS:
            raise ShardlabError(f"--for-shards must be from 2 to {MOST_SHARDS}, not {self.for_shards}.")


def parse_size(text: str | int, flag: str = "--size") -> int:
    """Bytes, from a size such as 2TB. A unit is 1,024 of the one below, as in MongoDB."""
    if isinstance(text, int) and text > 0:
        return text
    if (found := _SIZE.fullmatch(str(text))) and float(found[1]):
        unit_bytes: int = 1024 ** (_UNITS.index(found[2].upper()) + 1)
        return max(1, round(float(found[1]) * unit_bytes))
    raise ShardlabError(
        f"{flag} {text} is not a size. Write a number above 0 and a unit, as in 500GB or 1.5TB."
    )
