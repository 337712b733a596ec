"""What the model is asked: for which workload, how many shards, and how much data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardlab.errors import ShardlabError
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.joins import Schemas
from shardlab.workload.operation import Shape

GB = 1024**3
DEFAULT_SHARDS, MOST_SHARDS = 16, 64
# With no size given, a key must hold to the first, and is warned of unless it holds to the second.
DEFAULT_SIZE, DEFAULT_HORIZON = 100 * GB, 2048 * GB
ONE_SERVER = 256 * GB  # So much is easy for one server to hold, back up and copy.
_UNITS = "KMGTP"
_SIZE = re.compile(rf"\s*(\d{{1,9}}(?:\.\d+)?)\s*([{_UNITS}])(?:i?B)?\s*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Goal:
    collection: str = "data.documents"  # As the shapes name it.
    shapes: Sequence[Shape] = ()  # Those of other collections and views count where they reach this one.
    schemas: Schemas = field(default_factory=dict)  # Of those others.
    keys: Sequence[ShardKey] = ()  # Judged whether or not the search comes upon them.
    search: bool = True
    most_searched: int = 120
    for_shards: int = DEFAULT_SHARDS
    size: int | None = None  # Of the collection in production, in bytes.

    def __post_init__(self) -> None:
        if not 2 <= self.for_shards <= MOST_SHARDS:
            raise ShardlabError(f"--for-shards must be from 2 to {MOST_SHARDS}, not {self.for_shards}.")


def parse_size(text: str | int) -> int:
    """Bytes, from a size such as 2TB. A unit is 1,024 of the one below, as in MongoDB."""
    if isinstance(text, int) and text > 0:
        return text
    if (found := _SIZE.fullmatch(str(text))) and float(found[1]):
        return max(1, round(float(found[1]) * 1024 ** (_UNITS.index(found[2].upper()) + 1)))
    raise ShardlabError(
        f"--size {text} is not a size. Write a number above 0 and a unit, as in 500GB or 1.5TB."
    )
