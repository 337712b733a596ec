"""What a plan is made of. All of it pickles, and none of it holds a connection or a credential."""

from typing import Any, Literal, NamedTuple, get_args

import msgspec
from bson import MaxKey, MinKey

from shardlab.common.connections import Document
from shardlab.keys.shard_key import KeyDocument

Partitioner = Literal[
    "single", "sample", "paginate-by-count", "paginate-by-size", "sharded", "split-vector", "auto-bucket"
]
PARTITIONERS: tuple[Partitioner, ...] = get_args(Partitioner)

# One value for each field of the key. A hashed field's value is its hash.
KeyValues = tuple[Any, ...]


class Cut(NamedTuple):
    """Where a partition starts, and the shard that owns all of it, if one is known to."""

    values: KeyValues
    shard: str | None = None


class KeyIndex(msgspec.Struct, frozen=True):
    """An index with exactly one entry per document. Its first `width` fields are the key."""

    name: str
    pattern: KeyDocument
    width: int

    @property
    def key(self) -> KeyDocument:
        return dict(list(self.pattern.items())[: self.width])

    @property
    def first_field(self) -> str:
        return next(iter(self.pattern))

    @property
    def last_value(self) -> MinKey | MaxKey:
        """The value of the first field that the index puts last."""
        return MinKey() if self.pattern[self.first_field] == -1 else MaxKey()

    def bound(self, prefix: Document) -> Document:
        """The first possible entry that starts with `prefix`."""
        return {field: MaxKey() if kind == -1 else MinKey() for field, kind in self.pattern.items()} | prefix

    def named(self, values: KeyValues) -> Document:
        return dict(zip(self.key, values, strict=True))

    def starts_at(self, values: KeyValues) -> bool:
        return self.bound(self.named(values)) == self.bound({})


class Scan(msgspec.Struct, frozen=True):
    """What the partitions of one plan share."""

    collection: str
    query: Document
    index: KeyIndex | None
    through_router: bool


class Partition(msgspec.Struct, frozen=True):
    """The keys from `lower` up to, but not including, `upper`, in index order. None is an open end."""

    index: int
    lower: Document | None
    upper: Document | None
    shard: str | None
    hosts: tuple[str, ...]
    _scan: Scan


class PartitionPlan(msgspec.Struct, frozen=True):
    """`partitioner` and `key` are those that were used. Where they are not as asked, `notes` says why."""

    collection: str
    partitioner: Partitioner
    key: KeyDocument | None
    partitions: tuple[Partition, ...]
    notes: tuple[str, ...]
