"""Putting a collection's chunks where the balancer would, had the data been large enough to wake it."""

import threading
from collections import Counter
from collections.abc import Iterator

import bson
import numpy as np
from bson import MaxKey

from shardlab.advisor.inputs.spellings import ScenarioZone
from shardlab.advisor.model.chance import busiest_share
from shardlab.advisor.model.layout import KeyOrder
from shardlab.common.connections import Client, Document, Namespace
from shardlab.keys.bounds import full_bound
from shardlab.keys.shard_key import ShardKey
from shardlab.sharding.chunks import Chunk, list_chunks, move_range, split_at

# MongoDB's own division of a hashed key is kept unless a shard would get this much more than by the model.
_HASHED_TOLERANCE = 0.01
# A shard takes part in one migration at a time, and queueing here is quicker than being refused there.
_ONE_AT_A_TIME = threading.Lock()


class Placer:
    def __init__(self, client: Client, namespace: Namespace, key: ShardKey) -> None:
        self._client, self._namespace, self._key = client, namespace, key
        self.splits = self.moves = 0

    def spread(self, order: KeyOrder, shards: list[str]) -> None:
        """Give each shard an equal part of the history."""
        cuts = order.cuts(len(shards))
        if self._key.starts_hashed:
            load = history_by_shard(self._chunks(), order)
            modelled = np.add.reduceat(order.history_bytes, [0, *cuts])
            if busiest_share(load) <= busiest_share(modelled) + _HASHED_TOLERANCE:
                return
        ends = full_bound(self._key, {}), full_bound(self._key, {}, MaxKey())
        self.deal([ends[0], *order.bounds(cuts), ends[1]], shards)

    def deal(self, bounds: list[Document], shards: list[str]) -> None:
        """Put the range between each two neighbouring bounds on a shard of its own."""
        for bound in bounds:
            self.split(bound)
        with _ONE_AT_A_TIME:
            for chunk, shard in moves_needed(self._chunks(), bounds, shards):
                move_range(
                    self._client, self._namespace, chunk.min, chunk.max, shard, force=True, is_lab=True
                )
                self.moves += 1

    def split(self, bound: Document) -> None:
        if not all(isinstance(value, MaxKey) for value in bound.values()):
            with _ONE_AT_A_TIME:
                self.splits += split_at(self._client, self._namespace, bound)

    def _chunks(self) -> list[Chunk]:
        return list_chunks(self._client, self._namespace)


def moves_needed(chunks: list[Chunk], bounds: list[Document], shards: list[str]) -> list[tuple[Chunk, str]]:
    """Every bound is already a chunk's. Shards take their turns in the order that they hold chunks now."""
    parts: list[tuple[Chunk, int]] = []
    passed = 0
    for chunk in chunks:
        passed += passed < len(bounds) and same_bound(chunk.min, bounds[passed])
        if 0 < passed < len(bounds):
            parts.append((chunk, passed - 1))
    turns = list(dict.fromkeys([chunk.shard for chunk, _ in parts if chunk.shard in shards] + shards))
    return [(chunk, turns[part]) for chunk, part in parts if chunk.shard != turns[part]]


def history_by_shard(chunks: list[Chunk], order: KeyOrder) -> Counter[str]:
    load: Counter[str] = Counter()
    for chunk in chunks:
        load[chunk.shard] += int(order.history_bytes[order.values_within(chunk.min, chunk.max)].sum())
    return load


def zone_range(zone: ScenarioZone, key: ShardKey) -> tuple[Document, Document]:
    if not zone.match:
        return full_bound(key, zone.min), full_bound(key, zone.max)
    return full_bound(key, zone.match), full_bound(key, zone.match, MaxKey())


def zoned_ranges(
    client: Client, namespace: Namespace, key: ShardKey
) -> Iterator[tuple[Document, Document, str | None]]:
    """The whole of the key, in order: each pinned range with its zone, and the gaps between with None."""
    reached, end = full_bound(key, {}), full_bound(key, {}, MaxKey())
    for pinned in client.config.tags.find({"ns": str(namespace)}).sort("min"):
        if not same_bound(reached, pinned["min"]):
            yield reached, pinned["min"], None
        yield pinned["min"], pinned["max"], pinned["tag"]
        reached = pinned["max"]
    if not same_bound(reached, end):
        yield reached, end, None


def same_bound(one: Document, other: Document) -> bool:
    # Comparing the bytes as well catches NaN, which equals itself only in MongoDB.
    return one == other or bson.encode(one) == bson.encode(other)
